"""The snapshot reader agrees with the Redis that wrote the snapshot."""

import itertools
import random

import pytest
from redis import Redis as RedisClient

from deploy.redis_recovery.rdb import read_snapshot
from edge_agent.errors import HubbubError
from tests.support.servers import Redis


def test_every_encoding_of_hashes_and_lists_is_decoded(tmp_path):
    integers = [sign * 2**bits + step for sign in (1, -1) for bits in range(63) for step in (0, -1)]
    sizes = [0, 63, 64, 125, 126, 4095, 4096, *range(16375, 16382), 70_000]
    values = [b"%d" % integer for integer in integers]
    values += [random.Random(size).randbytes(size) for size in sizes]
    values += [b"abc" * size for size in sizes]
    hashes = {b"small": {b"1": b"-5000", b"a": b"b"}, b"large": {value: value for value in values}}
    with Redis(tmp_path) as server, RedisClient.from_url(server.url) as client:
        client.rpush("list", *values)
        for key, fields in hashes.items():
            client.hset(key, mapping=fields)
        client.set("lease", "holder", ex=3600)
        client.xadd("stream", {"event": "text"})
        client.save()

    entries = {entry.key: entry for entry in read_snapshot(tmp_path / "dump.rdb")}
    assert entries.keys() == {b"list", b"lease", b"stream", *hashes}
    assert entries[b"list"].items == values
    for key, fields in hashes.items():
        assert dict(itertools.batched(entries[key].fields, 2, strict=True)) == fields


def test_unsupported_value_type_is_rejected_with_its_key(tmp_path):
    with Redis(tmp_path) as server, RedisClient.from_url(server.url) as client:
        client.sadd("members", "a")
        client.save()
    with pytest.raises(HubbubError, match="key b'members' has the unsupported value type"):
        list(read_snapshot(tmp_path / "dump.rdb"))
