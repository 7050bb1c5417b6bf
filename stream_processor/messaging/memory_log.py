"""An in-memory event log for the demo. It has no groups: each consumer owns every partition."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Mapping, Sequence

from stream_processor.messaging.log import MAX_POLL_RECORDS, Bounds, LogBackend, LogBatch
from stream_processor.model.log_positions import get_partition
from stream_processor.model.log_records import LogEntry
from stream_processor.settings import NamespaceConfig

MAX_DEAD_LETTER_COUNT = 10_000


class MemoryLog:
    """Implements `EventLog`."""

    backend: LogBackend = "memory"

    def __init__(self, partitions: int = 1) -> None:
        self.partitions = partitions
        self.records: list[list[bytes]] = [[] for _ in range(partitions)]
        self.first_offsets = [0] * partitions
        self.dead_letters: deque[bytes] = deque(maxlen=MAX_DEAD_LETTER_COUNT)
        self.append_event = asyncio.Event()
        self._config: NamespaceConfig | None = None

    async def append(self, entries: Sequence[LogEntry]) -> None:
        for device, record in entries:
            self.records[get_partition(device, self.partitions)].append(record)
        self.append_event.set()
        self.append_event = asyncio.Event()

    async def append_dead_letters(self, entries: Sequence[LogEntry]) -> None:
        self.dead_letters.extend(dead_letter for _, dead_letter in entries)

    async def get_bounds(self) -> list[Bounds]:
        return [
            Bounds(start, start + len(records))
            for start, records in zip(self.first_offsets, self.records, strict=True)
        ]

    async def read_records(self, offsets: Mapping[int, int]) -> dict[int, bytes]:
        bounds = await self.get_bounds()
        return {
            partition: self.records[partition][offset - bounds[partition].start]
            for partition, offset in offsets.items()
            if offset in range(*bounds[partition])
        }

    async def read_config(self) -> NamespaceConfig | None:
        return self._config

    async def write_config(self, config: NamespaceConfig) -> None:
        self._config = config

    async def open_consumer(self, *, shared: bool) -> MemoryConsumer:
        return MemoryConsumer(self)

    async def close(self) -> None:
        pass


class MemoryConsumer:
    """Implements `LogConsumer`."""

    def __init__(self, log: MemoryLog) -> None:
        self._log = log
        self._offsets: dict[int, int] | None = None

    def get_owned_partitions(self) -> frozenset[int]:
        return frozenset(range(self._log.partitions))

    def seek(self, offsets: dict[int, int]) -> None:
        self._offsets = {**(self._offsets or {}), **offsets}

    async def poll(self, timeout_s: float) -> list[LogBatch] | None:
        if self._offsets is None:
            return None
        await asyncio.sleep(0)  # a busy consumer must not starve the other roles
        bounds = await self._log.get_bounds()
        if all(offset >= bounds[partition].end for partition, offset in self._offsets.items()):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._log.append_event.wait(), timeout_s)
        batches = []
        for partition, offset in self._offsets.items():
            retained, first_offset = (
                self._log.records[partition],
                self._log.first_offsets[partition],
            )
            start = max(0, offset - first_offset)
            if records := retained[start : start + MAX_POLL_RECORDS]:
                end = start + len(records)
                self._offsets[partition] = first_offset + end
                batches.append(
                    LogBatch(partition, records, first_offset + start, first_offset + end)
                )
        return batches

    async def release_offsets(self, offsets: dict[int, int]) -> None:
        for partition, offset in offsets.items():
            released_count = max(0, offset - self._log.first_offsets[partition])
            del self._log.records[partition][:released_count]
            self._log.first_offsets[partition] += released_count

    async def close(self) -> None:
        pass
