"""The contract that every `Store` backend must meet."""

import asyncio

import pytest

from stream_processor.storage.base import VersionCheck, WriteBatch

pytestmark = pytest.mark.parametrize("server", ["memory", "redis"], indirect=True)
EVERY_BYTE = bytes(range(256))


def make_writes(method, *arguments):
    writes = WriteBatch()
    getattr(writes, method)(*arguments)
    return writes


async def test_a_commit_advances_its_versions_and_cannot_be_repeated(store):
    writes, checks = (
        make_writes("append_list", "list", b"once"),
        [VersionCheck("offsets", "0", 0, 2**52 + 1)],
    )
    assert await store.commit(writes, checks)
    assert not await store.commit(writes, checks)
    assert await store.read_lists(["list"]) == [[b"once"]]
    assert await store.read_hash("offsets") == {"0": str(2**52 + 1).encode()}


async def test_one_failed_check_rejects_the_whole_commit(store):
    checks = [VersionCheck("offsets", "0", 0, 5), VersionCheck("offsets", "1", 3, 5)]
    assert not await store.commit(make_writes("set_fields", "hash", {"a": b"1"}), checks)
    assert await store.read_hashes(["hash", "offsets"]) == [{}, {}]


async def test_hashes_hold_any_bytes_under_any_name(store):
    writes = make_writes(
        "set_fields", "hash", {"é *{x}": EVERY_BYTE, "n": 1_800_000_000_123, "x": ""}
    )
    writes.increment_field("hash", "n", 2)
    writes.delete_fields("hash", ["x", "absent"])
    await store.commit(writes)
    assert await store.read_hash("hash") == {"é *{x}": EVERY_BYTE, "n": b"1800000000125"}
    assert await store.read_fields("hash", ["x", "é *{x}"]) == [None, EVERY_BYTE]
    assert await store.read_fields("hash", []) == []


async def test_a_commit_may_be_large(store):
    fields = {str(number): b"v" for number in range(20_000)}
    await store.commit(make_writes("set_fields", "hash", fields))
    assert await store.read_hash("hash") == fields


@pytest.mark.parametrize(
    ("first", "last", "expected"), [(0, -1, b"abcd"), (0, -3, b"ab"), (0, -9, b""), (3, -1, b"d")]
)
async def test_lists_are_read_and_trimmed_with_the_same_indices(store, first, last, expected):
    for item in (b"a", b"b", b"c", b"d"):
        await store.commit(make_writes("append_list", "list", item))
    assert b"".join((await store.read_lists(["list"], first, last))[0]) == expected
    await store.commit(make_writes("trim_list", "list", first, last))
    assert b"".join((await store.read_lists(["list"]))[0]) == expected


async def test_many_keys_of_any_length_are_read_in_order(store):
    names, writes = [f"{number}:{'é' * (number % 150)}" for number in range(2500)], WriteBatch()
    for name in names[1:]:
        writes.append_list(f"list:{name}", EVERY_BYTE)
        writes.append_list(f"list:{name}", name.encode())
        writes.set_fields(f"hash:{name}", {name: EVERY_BYTE})
    assert await store.commit(writes)
    lists = await store.read_lists([f"list:{name}" for name in names], 1, -1)
    assert lists == [[], *([name.encode()] for name in names[1:])]
    hashes = await store.read_hashes([f"hash:{name}" for name in names])
    assert hashes == [{}, *({name: EVERY_BYTE} for name in names[1:])]


async def test_a_numbered_stream_continues_its_numbers_after_a_trim(store):
    for event in (b"a", b"b", b"c"):
        await store.commit(make_writes("append_numbered", "stream", "counter", event))
    assert await store.read_stream("stream", "1-0", 0, 1) == [("2-0", b"b")]
    await store.commit(make_writes("trim_numbered", "stream", 4))
    await store.commit(make_writes("append_numbered", "stream", "counter", b"d"))
    assert await store.read_stream("stream", "0-0", 0) == [("4-0", b"d")]
    assert await store.list_fields("counter") == ["last"]


async def test_a_stream_is_capped_and_wakes_its_reader(store):
    assert await store.read_last_stream_id("stream") == "0-0"
    arguments = "append_counted", "stream", ("counter", "n"), (b"<", b">"), 2
    for _ in range(3):
        await store.commit(make_writes(*arguments))
    entries = await store.read_stream("stream", "0-0", 0)
    assert [event for _, event in entries] == [b"<2>", b"<3>"]
    assert await store.read_last_stream_id("stream") == entries[-1][0]
    assert await store.read_stream("stream", entries[-1][0], 0.01) == []
    waiting = asyncio.create_task(store.read_stream("stream", entries[-1][0], 5))
    await asyncio.sleep(0.05)
    await store.commit(make_writes(*arguments))
    assert [event for _, event in await waiting] == [b"<4>"]


async def test_a_lease_has_one_holder_until_it_is_released_or_expires(store):
    assert await store.acquire_lease("lease", "a", 30)
    assert not await store.acquire_lease("lease", "b", 30)
    assert await store.acquire_lease("lease", "a", 0)
    assert await store.acquire_lease("lease", "b", 0.05)
    await asyncio.sleep(0.1)
    assert await store.acquire_lease("lease", "a", 30)


async def test_delete_all_empties_the_namespace(store):
    await store.commit(
        make_writes("append_list", "list", b"a"), [VersionCheck("offsets", "0", 0, 1)]
    )
    assert await store.delete_all()
    assert not await store.delete_all()
    assert await store.read_lists(["list"]) == [[]]
    assert await store.read_hash("offsets") == {}
