"""The Redis Streams that hold the log and the dead letters of a namespace without Kafka.

An entry holds several records. Entries have the ids 0-1, 0-2 and so on, and the entry with id `0-n`
is at offset `n - 1`.
"""

import time
from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

from redis.exceptions import ResponseError

from stream_processor.storage import keys
from stream_processor.storage.base import WriteBatch
from stream_processor.storage.redis import RedisStore, translate_redis_errors

RECORDS_PER_ENTRY = 200
MAX_ENTRIES_PER_READ = 250
MAX_DEAD_LETTERS = 10_000
PROCESSED_RETENTION_S = 86_400  # lets `hubbub record` be offline for a while
MEMORY_PRESSURE_SHARE = 0.8  # of `maxmemory`; above it, processed entries are deleted at once


class StreamEntry(NamedTuple):
    offset: int
    records: list[bytes]


def _parse_offset(entry_id: bytes) -> int:
    return int(entry_id[2:]) - 1


class LogStreamRepository:
    def __init__(self, store: RedisStore) -> None:
        self._store, self._client, self._key = store, store.client, store.prefix + keys.LOG

    async def append_records(self, records: Sequence[bytes]) -> None:
        """Append outside a commit, so that a Redis at `maxmemory` refuses the records."""
        pipeline = self._client.pipeline(transaction=False)
        for chunk in batched(records, RECORDS_PER_ENTRY, strict=False):
            pipeline.xadd(self._key, {"at": int(time.time()), "records": b"\n".join(chunk)}, "0-*")
        with translate_redis_errors():
            await pipeline.execute()

    async def append_dead_letters(self, records: Sequence[bytes]) -> None:
        """Append in a commit, so that a rejected record cannot keep a full log from draining."""
        writes, trimming = WriteBatch(), ("MAXLEN", "~", MAX_DEAD_LETTERS)
        for record in records[-MAX_DEAD_LETTERS:]:
            fields = "at", int(time.time()), "records", record
            writes.commands.append(("XADD", keys.DEAD_LETTERS, *trimming, "0-*", *fields))
        await self._store.commit(writes)

    async def read_bounds(self) -> tuple[int, int]:
        """Return the first retained offset, and the offset after the last one ever appended."""
        with translate_redis_errors():
            try:
                info = await self._client.xinfo_stream(self._key)
            except ResponseError as error:
                if "no such key" not in str(error):
                    raise
                return 0, 0
        end = _parse_offset(info["last-generated-id"]) + 1
        return _parse_offset(info["first-entry"][0]) if info["length"] else end, end

    async def read_entries(
        self, offset: int, timeout_s: float = 0, max_count: int = MAX_ENTRIES_PER_READ
    ) -> list[StreamEntry]:
        """Return the entries from `offset` on, waiting up to `timeout_s` if there is none."""
        block_ms = round(timeout_s * 1000) or None
        with translate_redis_errors():
            streams = await self._client.xread({self._key: f"0-{offset}"}, max_count, block_ms)
        return [
            StreamEntry(_parse_offset(entry_id), body[b"records"].split(b"\n"))
            for _, entries in streams
            for entry_id, body in entries
        ]

    async def trim_processed(self, offset: int) -> None:
        """Delete the entries before `offset` that have expired, or all under memory pressure."""
        client, expiry_s = self._client, time.time() - PROCESSED_RETENTION_S
        count = 1  # usually the oldest entry has not expired, and one read shows that
        with translate_redis_errors():
            memory = await client.info("memory")
            if 0 < MEMORY_PRESSURE_SHARE * memory["maxmemory"] < memory["used_memory"]:
                expiry_s = float("inf")
            while entries := await client.xrange(self._key, "-", f"0-{offset}", count):
                expired = [entry_id for entry_id, body in entries if int(body[b"at"]) < expiry_s]
                if not expired:
                    break
                first_kept_id = f"0-{_parse_offset(expired[-1]) + 2}"
                await client.xtrim(self._key, minid=first_kept_id, approximate=False)
                count = MAX_ENTRIES_PER_READ

    async def acquire_lease(self, holder: str, ttl_s: float) -> bool:
        """Acquire or renew the right to consume the log. A `ttl_s` of 0 releases it."""
        return await self._store.acquire_lease(keys.LOG_LEASE, holder, ttl_s)
