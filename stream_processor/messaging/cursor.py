"""Reads a log from stored positions, and detects records that the log has lost.

An offset is meaningful only in the log that issued it. A position therefore carries the checksum of
the record before it, which identifies the log: each record has its own receive timestamp. The
checksum is verified after a fetch and before its records are returned. If it differs, the log was
replaced or truncated, and reading restarts from the oldest retained record.
"""

import time
import zlib
from collections.abc import Mapping
from typing import NamedTuple

from stream_processor.messaging.log import Bounds, EventLog, LogBatch, LogConsumer
from stream_processor.model.log_positions import Gap, Position

IDLE_CHECK_INTERVAL_S = 3.0


class PollResult(NamedTuple):
    """Verified batches, gaps, and the new position of each partition that has either."""

    batches: list[LogBatch]
    gaps: list[Gap]
    positions: dict[int, Position]


class LogCursor:
    """Wraps a `LogConsumer`. After an exception or a rebalance, call `seek` before polling."""

    def __init__(self, log: EventLog, consumer: LogConsumer) -> None:
        self._log, self._consumer = log, consumer
        self._positions: dict[int, Position] = {}
        self._checked_at_s: dict[int, float] = {}

    def seek(self, positions: Mapping[int, Position]) -> None:
        """Read each owned partition from its entry in `positions`, or else from offset 0."""
        self._positions = {
            partition: positions.get(partition, Position())
            for partition in self._consumer.get_owned_partitions()
        }
        self._checked_at_s = dict.fromkeys(self._positions, float("-inf"))
        self._consumer.seek(
            {partition: position.offset for partition, position in self._positions.items()}
        )

    async def poll(self, timeout_s: float) -> PollResult | None:
        """Return the next records, or None if the owned partitions have changed."""
        polled = await self._consumer.poll(timeout_s)
        if polled is None:
            return None
        batches = {batch.partition: batch for batch in polled}
        gaps = await self._find_gaps(batches)
        positions = {gap.partition: Position(gap.resume_offset) for gap in gaps}
        self._positions |= positions
        misaligned = {
            partition
            for partition, batch in batches.items()
            if batch.first_offset != self._positions[partition].offset
        }
        to_seek = misaligned | positions.keys()
        self._consumer.seek({partition: self._positions[partition].offset for partition in to_seek})
        verified = [batch for partition, batch in batches.items() if partition not in to_seek]
        for batch in verified:
            positions[batch.partition] = Position(batch.next_offset, zlib.crc32(batch.records[-1]))
        self._positions |= positions
        return PollResult(verified, gaps, positions)

    async def _find_gaps(self, batches: Mapping[int, LogBatch]) -> list[Gap]:
        now_s, unverified = time.monotonic(), {}
        for partition, position in self._positions.items():
            batch = batches.get(partition)
            if batch is None and now_s < self._checked_at_s[partition] + IDLE_CHECK_INTERVAL_S:
                continue
            self._checked_at_s[partition] = now_s
            if not (batch and batch.is_continuous and batch.first_offset == position.offset):
                unverified[partition] = position
        if not unverified:
            return []
        bounds = await self._log.get_bounds()
        last_records = await self._log.read_records(
            {
                partition: offset - 1
                for partition, (offset, checksum) in unverified.items()
                if checksum is not None
            }
        )
        gaps = (
            _detect_gap(
                partition,
                position,
                bounds[partition],
                last_records.get(partition),
                batches.get(partition),
            )
            for partition, position in unverified.items()
        )
        return [gap for gap in gaps if gap is not None]


def _detect_gap(
    partition: int,
    position: Position,
    bounds: Bounds,
    last_record: bytes | None,
    batch: LogBatch | None,
) -> Gap | None:
    is_overwritten = last_record is not None and zlib.crc32(last_record) != position.checksum
    if is_overwritten or position.offset > bounds.end:
        return Gap(partition, "replaced", position.offset, bounds.start)
    next_available = batch.first_offset if batch else bounds.start
    if next_available > position.offset:
        return Gap(partition, "expired", position.offset, next_available)
    return None
