"""The event log as a Redis Stream, for a deployment on one machine.

It has one partition, which belongs to the shared consumer that holds the lease.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Mapping, Sequence

from stream_processor.messaging.log import Bounds, LogBackend, LogBatch
from stream_processor.model.log_records import LogEntry
from stream_processor.runtime.errors import ServiceUnavailableError
from stream_processor.settings import NamespaceConfig, Settings
from stream_processor.storage.redis import RedisStore
from stream_processor.storage.redis_stream import LogStreamRepository
from stream_processor.storage.repositories.namespace import NamespaceRepository

RENEWALS_PER_LEASE = 5


class RedisLog:
    """Implements `EventLog`."""

    backend: LogBackend = "redis"
    partitions = 1

    def __init__(self, settings: Settings) -> None:
        self._store = RedisStore(settings.redis, settings.namespace, allow_oom=True)
        self._stream = LogStreamRepository(self._store)
        self._lease_s = settings.failover_s

    async def append(self, entries: Sequence[LogEntry]) -> None:
        await self._stream.append_records([record for _, record in entries])

    async def append_dead_letters(self, entries: Sequence[LogEntry]) -> None:
        await self._stream.append_dead_letters([record for _, record in entries])

    async def get_bounds(self) -> list[Bounds]:
        return [Bounds(*await self._stream.read_bounds())]

    async def read_records(self, offsets: Mapping[int, int]) -> dict[int, bytes]:
        return {
            partition: entry.records[-1]
            for partition, offset in offsets.items()
            for entry in await self._stream.read_entries(offset, max_count=1)
            if entry.offset == offset
        }

    async def read_config(self) -> NamespaceConfig | None:
        namespace = await NamespaceRepository(self._store).find_namespace()
        return namespace.config if namespace else None

    async def write_config(self, config: NamespaceConfig) -> None:
        """Do nothing: `read_config` reads the namespace itself, which is in the same Redis."""

    async def open_consumer(self, *, shared: bool) -> RedisConsumer:
        return RedisConsumer(self._stream, self._lease_s if shared else None)

    async def close(self) -> None:
        await self._store.close()


class RedisConsumer:
    """Implements `LogConsumer`. With `lease_s`, it reads only while it holds the lease."""

    def __init__(self, stream: LogStreamRepository, lease_s: float | None) -> None:
        self._stream, self._lease_s = stream, lease_s
        self._holder_id = secrets.token_hex(8)
        self._renewed_at_s = float("-inf")
        self._is_owner = False
        self._offset = 0

    def get_owned_partitions(self) -> frozenset[int]:
        return frozenset([0] if self._is_owner else [])

    def seek(self, offsets: dict[int, int]) -> None:
        self._offset = offsets.get(0, self._offset)

    async def poll(self, timeout_s: float) -> list[LogBatch] | None:
        if self._is_owner != (is_owner := await self._renew_lease()):
            self._is_owner = is_owner
            return None
        if not is_owner:
            await asyncio.sleep(timeout_s)
            return []
        entries = await self._stream.read_entries(self._offset, timeout_s)
        if not entries:
            return []
        # A batch ends before a deleted entry, so that the next batch reveals the gap.
        first_offset = entries[0].offset
        entries = [
            entry for offset, entry in enumerate(entries, first_offset) if entry.offset == offset
        ]
        self._offset = first_offset + len(entries)
        records = [record for entry in entries for record in entry.records]
        return [LogBatch(0, records, first_offset, self._offset)]

    async def _renew_lease(self) -> bool:
        if self._lease_s is None:
            return True
        if time.monotonic() - self._renewed_at_s < self._lease_s / RENEWALS_PER_LEASE:
            return self._is_owner
        is_owner = await self._stream.acquire_lease(self._holder_id, self._lease_s)
        self._renewed_at_s = time.monotonic()
        return is_owner

    async def release_offsets(self, offsets: dict[int, int]) -> None:
        await self._stream.trim_processed(offsets.get(0, 0))

    async def close(self) -> None:
        if self._lease_s is not None:
            with contextlib.suppress(ServiceUnavailableError):
                await self._stream.acquire_lease(self._holder_id, 0)
