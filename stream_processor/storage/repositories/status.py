"""Counters, gaps, heartbeats and the progress of retention. None of them names a device."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, get_args

from pydantic_core import to_json

from edge_agent.rejections import RejectionCode
from stream_processor.model.log_positions import Gap, GapCause
from stream_processor.storage import keys
from stream_processor.storage.base import Store, WriteBatch, read_integer_hash

MAX_RECENT_GAPS = 50
OUTCOMES = ("accepted", "duplicates", "rejected", "skipped")
# Release 0.1.0 named a rejection's counter after its message, in Redis and the log. So rewording
# a message needs an entry here with the message of that release.
CODES_BY_COUNTER_NAME = {
    name: code for code in RejectionCode for name in (code.value, code.message)
}


class Counters(NamedTuple):
    outcomes: Counter[str]
    rejections: Counter[str]  # by `RejectionCode`, or by the stored name if it is not one


class GapSummary(NamedTuple):
    counts: dict[str, int]  # by cause
    lost_offset_count: int
    recent: list[dict[str, Any]]


class BatchProgress(NamedTuple):
    committed_at_s: float
    received_ms: int  # of the batch's newest record


class Progress(NamedTuple):
    """Times ending in `_s` are Unix seconds. The mappings are by partition."""

    last_batches: dict[int, BatchProgress]
    caught_up_at_s: dict[int, float]
    device_heartbeat_s: float | None


class StatusRepository:
    def __init__(self, store: Store) -> None:
        self._store = store

    def increment_counters(self, writes: WriteBatch, counts: Mapping[str, int]) -> None:
        """A name is an outcome, or a `RejectionCode.counter_name`."""
        for name, count in counts.items():
            writes.increment_field(keys.COUNTERS, name, count)

    async def read_counters(self) -> Counters:
        counters = Counters(Counter(dict.fromkeys(OUTCOMES, 0)), Counter())
        for name, count in (await self._store.read_hash(keys.COUNTERS)).items():
            outcome, _, reason = name.partition(":")
            counters.outcomes[outcome] += int(count)
            if reason:
                code = CODES_BY_COUNTER_NAME.get(reason, reason)
                counters.rejections[code] += int(count)
        return counters

    def add_gap(self, writes: WriteBatch, gap: Gap, now_ms: int) -> None:
        writes.increment_field(keys.GAP_COUNTERS, gap.cause, 1)
        writes.increment_field(keys.GAP_COUNTERS, "lost_offsets", gap.lost_offset_count)
        details = {"at": now_ms / 1000, **gap._asdict(), "message": str(gap)}
        writes.append_list(keys.RECENT_GAPS, to_json(details))
        writes.trim_list(keys.RECENT_GAPS, -MAX_RECENT_GAPS, -1)

    async def read_gaps(self) -> GapSummary:
        counts = await self._store.read_hash(keys.GAP_COUNTERS)
        (recent,) = await self._store.read_lists([keys.RECENT_GAPS])
        return GapSummary(
            {cause: int(counts.get(cause, 0)) for cause in get_args(GapCause)},
            int(counts.get("lost_offsets", 0)),
            [json.loads(gap) for gap in recent],
        )

    def set_batch_progress(
        self, writes: WriteBatch, partition: int, received_ms: int, now_ms: int
    ) -> None:
        progress = {"received_ms": received_ms, "at": now_ms / 1000}
        writes.set_fields(keys.PROGRESS, {str(partition): to_json(progress)})

    def set_device_heartbeat(
        self, writes: WriteBatch, caught_up_partitions: Iterable[int], now_ms: int
    ) -> None:
        fields = ["device_stage", *(f"caught_up:{partition}" for partition in caught_up_partitions)]
        writes.set_fields(keys.PROGRESS, dict.fromkeys(fields, to_json({"at": now_ms / 1000})))

    async def read_progress(self) -> Progress:
        (encoded,) = await self._store.read_hashes([keys.PROGRESS])
        stored = {field: json.loads(value) for field, value in encoded.items()}
        return Progress(
            {
                int(field): BatchProgress(value["at"], value["received_ms"])
                for field, value in stored.items()
                if field.isdigit()
            },
            {
                int(field.partition(":")[2]): value["at"]
                for field, value in stored.items()
                if field.startswith("caught_up:")
            },
            stored.get("device_stage", {}).get("at"),
        )

    async def read_expired_days(self) -> list[int]:
        """Return the first and last day whose results had expired in format 1, if any had."""
        return [int(day) for day in (await self._store.read_hash(keys.EXPIRED_DAYS)).values()]

    def set_retention_day(self, writes: WriteBatch, partition: int, day: int) -> None:
        writes.set_fields(keys.RETENTION_DAYS, {str(partition): day})

    async def read_retention_days(self, partition_count: int) -> list[int]:
        """Return the receive day up to which each partition's retention has run, or 0."""
        days = await read_integer_hash(self._store, keys.RETENTION_DAYS)
        return [days.get(partition, 0) for partition in range(partition_count)]
