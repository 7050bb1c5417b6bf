"""Tests of `Client`: snapshots, incremental updates, and recovery from missed events."""

import asyncio
import re
import sys
import uuid
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deploy.redis_config import READ_ONLY_COMMANDS
from edge_agent.errors import HubbubError
from stream_processor.storage import keys
from stream_processor.storage.base import WriteBatch
from stream_processor.storage.memory import MemoryStore
from stream_processor.storage.redis import RedisStore
from stream_processor.storage.repositories import public_views
from stream_processor.views import client as client_module
from stream_processor.views import publisher as publisher_module
from stream_processor.views.client import Client
from tests.support.result_factories import make_poi, publish_rows
from tests.support.servers import Redis


@pytest.fixture(autouse=True)
def short_read_timeout(monkeypatch):
    monkeypatch.setattr(client_module, "READ_TIMEOUT_S", 0.05)


@pytest.fixture
async def store(redis):
    store = RedisStore(redis.url, uuid.uuid4().hex)
    yield store
    await store.close()


class Follower:
    """Applies one update per call, so that a test can make it lag behind the stream."""

    def __init__(self, client):
        self.updates, self.pois = client.follow(["pois"]), {}

    async def apply_next_update(self):
        update = await asyncio.wait_for(anext(self.updates), 10)
        update.apply(self.pois)
        return update


async def test_follow_yields_a_snapshot_then_incremental_updates(store):
    await publish_rows(store, "pois", [make_poi("a"), make_poi("b")])
    follower = Follower(Client(store))
    assert (await follower.apply_next_update()).is_snapshot
    await publish_rows(store, "pois", [make_poi("c")], delete=["a"])
    update = await follower.apply_next_update()
    assert (update.is_snapshot, list(update.put), update.delete) == (False, ["c"], ["a"])
    assert follower.pois == await Client(store).snapshot("pois")
    assert set(follower.pois) == {"b", "c"}


async def test_large_change_is_published_in_chunks(store, monkeypatch):
    monkeypatch.setattr(publisher_module, "MAX_ITEMS_PER_COMMIT", 2)
    await publish_rows(store, "pois", [make_poi("old")])
    follower = Follower(Client(store))
    await follower.apply_next_update()
    start_id = await store.read_last_stream_id(keys.CHANGES)
    await publish_rows(store, "pois", [make_poi(name) for name in "abcde"], delete=["old"])
    assert len(await store.read_stream(keys.CHANGES, start_id, 0)) == 3
    assert not (await follower.apply_next_update()).is_snapshot
    assert set(follower.pois) == set("abcde")


async def test_trimmed_stream_triggers_a_new_snapshot(store, monkeypatch):
    monkeypatch.setattr(public_views, "MAX_CHANGE_EVENTS", 1)
    await publish_rows(store, "pois", [make_poi("a")])
    follower = Follower(Client(store))
    await follower.apply_next_update()
    await publish_rows(store, "pois", delete=["a"])
    await publish_rows(store, "pois", [make_poi("b")])
    assert (await follower.apply_next_update()).is_snapshot
    assert set(follower.pois) == {"b"}


@pytest.mark.parametrize("republished_ids", [[], ["b"]])
async def test_flushed_redis_is_detected(store, republished_ids):
    await publish_rows(store, "pois", [make_poi("a")])
    follower = Follower(Client(store))
    await follower.apply_next_update()
    await store.delete_all()
    await publish_rows(store, "pois", [make_poi(name) for name in republished_ids])
    await follower.apply_next_update()
    assert list(follower.pois) == republished_ids


async def test_follow_resumes_after_a_redis_restart(tmp_path):
    with Redis(tmp_path) as server:
        store = RedisStore(server.url, "city")
        async with Client.connect(server.url, "city") as client:
            follower = Follower(client)
            await follower.apply_next_update()
            server.kill()
            update_task = asyncio.create_task(follower.apply_next_update())
            await asyncio.sleep(0.1)
            assert not client.is_connected
            server.start()
            await publish_rows(store, "pois", [make_poi("a")])
            await update_task
            if not follower.pois:
                await follower.apply_next_update()
            assert client.is_connected
            assert list(follower.pois) == ["a"]
        await store.close()


async def test_unknown_format_version_is_rejected(store):
    follower = Follower(Client(store))
    await follower.apply_next_update()
    writes = WriteBatch()
    writes.append_counted(keys.CHANGES, (keys.PUBLIC_META, "seq"), (b'{"v":2,"seq":', b"}"), 10)
    await store.commit(writes)
    with pytest.raises(HubbubError, match="format 2"):
        await follower.apply_next_update()


id_sets = st.sets(st.sampled_from("abcd"))


@given(st.lists(st.tuples(id_sets, id_sets, st.booleans()), max_size=8))
def test_lagging_client_converges_to_the_published_state(steps):
    async def run():
        store = MemoryStore()
        follower = Follower(Client(store))
        await follower.apply_next_update()
        for visits, (put, delete, should_read) in enumerate([*steps, ({"z"}, set(), True)]):
            await publish_rows(
                store, "pois", [make_poi(name, visits=visits) for name in put], delete
            )
            if should_read and follower.pois != await Client(store).snapshot("pois"):
                await follower.apply_next_update()
        assert follower.pois == await Client(store).snapshot("pois")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(public_views, "MAX_CHANGE_EVENTS", 2)
        asyncio.run(run())


async def test_the_documented_dashboard_runs_with_the_public_account(tmp_path):
    markdown = (Path(__file__).parents[2] / "docs" / "redis.md").read_text()
    example = re.search(r"```python\n(.*?)```", markdown, re.DOTALL)[1]
    account = f"user public on >word ~{keys.build_prefix('hubbub')}public:* {READ_ONLY_COMMANDS}"
    with Redis(tmp_path, config=account) as server:
        store = RedisStore(server.url, "hubbub")
        await publish_rows(store, "pois", [make_poi("a", category="Bakery")])
        url = server.url.replace("//", "//public:word@")
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-uc", example, url, stdout=asyncio.subprocess.PIPE
        )
        try:
            assert b"Bakery" in await asyncio.wait_for(process.stdout.readline(), 30)
            await publish_rows(
                store, "pois", [make_poi("b", category="Library", visits=99)], delete=["a"]
            )
            line = await asyncio.wait_for(process.stdout.readline(), 30)
            assert b"Library" in line
            assert b"Bakery" not in line
        finally:
            process.kill()
            await process.wait()
            await store.close()
