"""The pipeline's counters, lag, stalls and gaps, as the operator sees them."""

import json
from typing import Any, NamedTuple

from edge_agent.rejections import get_rejection_message
from stream_processor.messaging.log import EventLog
from stream_processor.model.jobs import JOB_NAMES
from stream_processor.settings import Settings
from stream_processor.storage.base import Store
from stream_processor.storage.repositories.deferred_samples import DeferredSampleRepository
from stream_processor.storage.repositories.jobs import JobRepository
from stream_processor.storage.repositories.offsets import OffsetRepository
from stream_processor.storage.repositories.status import Progress, StatusRepository

MIN_STALL_TIMEOUT_S = 10
RECENT_BATCH_S = 10


class Backlog(NamedTuple):
    """The field names are those of the operator's status."""

    behind: int  # offsets still to read
    lag_s: float  # the slowest partition's delay from the bridge to the store
    stalled: list[str]  # the stages that have work waiting and make no progress


async def read_pipeline_status(store: Store) -> dict[str, Any]:
    """Return the counters, the rejections by message and by code, the gaps and the heartbeats."""
    repository = StatusRepository(store)
    outcomes, rejections = await repository.read_counters()
    gaps, progress = await repository.read_gaps(), await repository.read_progress()
    jobs = (await JobRepository(store).read_progress()).jobs
    heartbeats_s = {name: jobs[name].heartbeat_s for name in JOB_NAMES if name in jobs}
    return {
        "counters": dict(outcomes),
        "rejected": {get_rejection_message(code): count for code, count in rejections.items()},
        "rejected_by_code": dict(rejections),
        "gaps": gaps.counts,
        "lost_offsets": gaps.lost_offset_count,
        "recent_gaps": gaps.recent,
        "device_stage_at": progress.device_heartbeat_s,
        "crowd_stage_at": min(heartbeats_s.values(), default=None),
        "jobs_at": heartbeats_s,
    }


async def measure_backlog(store: Store, log: EventLog, settings: Settings, now_s: float) -> Backlog:
    """Compare the stored offsets with the log's end, at the Unix time `now_s`."""
    stalled_before_s = now_s - max(MIN_STALL_TIMEOUT_S, 2 * settings.failover_s)
    bounds = await log.get_bounds()
    positions = await OffsetRepository(store).read_positions(range(log.partitions))
    progress = await StatusRepository(store).read_progress()

    behind, stalled_offsets = 0, {}
    for partition, (start, end) in enumerate(bounds):
        offset = positions[partition].offset
        is_inactive = _get_last_activity_s(progress, partition) < stalled_before_s
        # An active partition's offset can pass bounds that were read earlier. An inactive one's
        # can do so only if the log was replaced.
        next_offset = start if offset > end and is_inactive else max(start, offset)
        behind += max(end - next_offset, 0)
        if offset != end and is_inactive:
            stalled_offsets[partition] = next_offset

    batches = progress.last_batches.values()
    newest_s = max((batch.committed_at_s for batch in batches), default=0)
    lags_s = [
        batch.committed_at_s - batch.received_ms / 1000
        for batch in batches
        if batch.committed_at_s > newest_s - RECENT_BATCH_S
    ]
    stalled = []
    if stalled_offsets:
        stalled.append("device")
        oldest_records = (await log.read_records(stalled_offsets)).values()
        lags_s += [now_s - _parse_received_s(record, now_s) for record in oldest_records]
    crowd = await JobRepository(store).read_progress()
    if any(
        not crowd.is_caught_up(name) and crowd.jobs[name].heartbeat_s < stalled_before_s
        if name in crowd.jobs
        else crowd.version.sequence > 0
        for name in JOB_NAMES
    ):
        stalled.append("crowd")
    return Backlog(behind, round(max([0.0, *lags_s]), 3), stalled)


def _get_last_activity_s(progress: Progress, partition: int) -> float:
    batch = progress.last_batches.get(partition)
    return max(batch.committed_at_s if batch else 0, progress.caught_up_at_s.get(partition, 0))


def _parse_received_s(record: bytes, default_s: float) -> float:
    try:
        return float(json.loads(record)["received"]) / 1000
    except ValueError, TypeError, KeyError, RecursionError:
        return default_s


async def is_device_stage_caught_up(store: Store, log: EventLog) -> bool:
    """Return whether the device stage has committed everything that is in the log."""
    positions = await OffsetRepository(store).read_positions(range(log.partitions))
    bounds = await log.get_bounds()
    is_read = all(position.offset == bounds[index].end for index, position in positions.items())
    return is_read and await DeferredSampleRepository(store).is_empty()


async def is_crowd_stage_caught_up(store: Store) -> bool:
    """Return whether the views and the files have all that the device stage has committed."""
    return all(map((await JobRepository(store).read_progress()).is_caught_up, JOB_NAMES))


async def is_caught_up(store: Store, log: EventLog) -> bool:
    """Return whether everything that is in the log has reached every result."""
    return await is_device_stage_caught_up(store, log) and await is_crowd_stage_caught_up(store)
