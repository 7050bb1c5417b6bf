"""Merges deferred samples into their devices' histories.

Each device continues from the last state snapshot before its new samples. Its stored samples are
processed with and without the new ones, and the difference is written.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from stream_processor.analytics.device import LOOKBACK_MS
from stream_processor.model.records import (
    CHECK_IN_DTYPE,
    DeviceStateArray,
    RecordArray,
    add_sample_owners,
    anti_join_records,
    compute_device_key,
    concatenate_records,
    select_records,
)
from stream_processor.model.time_range import TimeRange
from stream_processor.pipeline.result_rows import (
    add_differences,
)
from stream_processor.pipeline.snapshot_runs import (
    find_first_rows,
    run_devices,
    select_later_rows,
    sort_samples,
)
from stream_processor.settings import Settings
from stream_processor.storage.history.changes import ChangeBatch
from stream_processor.storage.history.tables import CHECK_INS, SAMPLES, STATE_SNAPSHOTS, STAYS
from stream_processor.storage.history.view import HistoryView, Selection
from stream_processor.storage.repositories.deferred_samples import DeferredSamples
from stream_processor.storage.repositories.device_states import (
    NamedStates,
    StoredStateArray,
    build_snapshots,
    build_stored_states,
)


class Reprocessing(NamedTuple):
    changes: ChangeBatch
    states: NamedStates  # of the devices that had a sample accepted
    accepted_count: int
    duplicate_count: int
    expired: list[tuple[str, int]]  # the device and time of samples that no snapshot precedes


def reprocess_samples(
    view: HistoryView,
    entries: Mapping[str, Sequence[DeferredSamples]],
    current: StoredStateArray,
    settings: Settings,
    received_days: range,
) -> Reprocessing:
    """Return the changes that `entries`, by device, make. It blocks.

    Args:
        view: Must have everything that has been committed for these devices.
        current: The state of each device in `entries`, in the same order.
        received_days: The partitions whose samples may be processed again.
    """
    names = {compute_device_key(device): device for device in entries}
    queued = [(key, entry) for key, device in names.items() for entry in entries[device]]
    today = max(entry.received_day for _, entry in queued)
    changes = ChangeBatch(today, names=names)
    arrays = [add_sample_owners(entry.samples, key, today) for key, entry in queued]
    received = concatenate_records(arrays, SAMPLES.dtype)
    samples = sort_samples(received)
    period = TimeRange(int(samples["time"].min()), int(samples["time"].max()) + 1)
    selection = Selection(period=period, device_keys=names, received_days=received_days)
    samples = anti_join_records(samples, view.read_rows(SAMPLES, selection), "time")
    duplicate_count, expired = len(received) - len(samples), []
    states = NamedStates([], current[:0])
    if len(samples):
        snapshots = _read_snapshots(view, samples, build_snapshots(current, today), received_days)
        usable = select_records(snapshots, snapshots["oldest_sample_day"] >= received_days.start)
        is_expired = samples["time"] <= usable["time"][find_first_rows(usable, samples)]
        expired = [(names[key], ms) for key, ms in samples[is_expired][["device", "time"]].tolist()]
        samples = select_records(samples, ~is_expired)
    if len(samples):
        initial = _select_initial_snapshots(usable, samples)
        changes.delete_rows(STATE_SNAPSHOTS, select_later_rows(snapshots, initial, "time"))
        final_states = _merge_samples(view, changes, initial, samples, settings, received_days)
        devices = [names[key] for key in final_states["device"].tolist()]
        states = NamedStates(devices, build_stored_states(final_states, today))
        changes.upsert_rows(STATE_SNAPSHOTS, build_snapshots(states.stored, today))
        changes.upsert_rows(CHECK_INS, _select_check_ins(queued, samples, today))
    return Reprocessing(changes, states, len(samples), duplicate_count, expired)


def _read_snapshots(
    view: HistoryView, samples: RecordArray, current: RecordArray, received_days: range
) -> RecordArray:
    """Return the stored and `current` snapshots of the devices in `samples`, in order."""
    keys = np.unique(samples["device"])
    selection = Selection(device_keys=keys.tolist(), received_days=received_days)
    current = select_records(current, np.isin(current["device"], keys))
    current["oldest_sample_day"] = received_days.stop - 1  # no sample follows them
    stored = view.read_rows(STATE_SNAPSHOTS, selection)
    return sort_samples(concatenate_records([current, stored], STATE_SNAPSHOTS.dtype))


def _select_initial_snapshots(usable: RecordArray, samples: RecordArray) -> RecordArray:
    """Return each device's last snapshot that is LOOKBACK_MS before `samples`, or its first."""
    firsts = select_records(samples, np.unique(samples["device"], return_index=True)[1])
    indices = []
    for start, (key, time_ms) in zip(
        find_first_rows(usable, firsts).tolist(), firsts[["device", "time"]].tolist(), strict=True
    ):
        end = np.searchsorted(usable["device"], np.uint64(key), side="right")
        earlier_count = int(np.searchsorted(usable["time"][start:end], time_ms - LOOKBACK_MS))
        indices.append(start + max(earlier_count - 1, 0))
    return select_records(usable, np.array(indices))


def _merge_samples(
    view: HistoryView,
    changes: ChangeBatch,
    initial: RecordArray,
    samples: RecordArray,
    settings: Settings,
    received_days: range,
) -> DeviceStateArray:
    selection = Selection(
        period=TimeRange(int(initial["time"].min())),
        device_keys=initial["device"].tolist(),
        received_days=received_days,
    )
    stored = sort_samples(select_later_rows(view.read_rows(SAMPLES, selection), initial, "time"))
    merged = sort_samples(concatenate_records([stored, samples], SAMPLES.dtype))
    old, new = (run_devices(initial, rows, settings) for rows in (stored, merged))
    stored_stays = select_later_rows(view.read_rows(STAYS, selection), initial, "start")
    add_differences(changes, old.results, new.results, stored_stays)
    changes.upsert_rows(SAMPLES, samples)

    snapshots = build_snapshots(build_stored_states(new.snapshot_states, changes.received_day), 0)
    bounds = np.append(find_first_rows(merged, initial), len(merged)).tolist()
    for key, start, end in zip(initial["device"], bounds, bounds[1:], strict=False):
        own, is_own = merged[start:end], snapshots["device"] == key
        oldest_days = np.minimum.accumulate(own["received_day"][::-1])[::-1]
        next_rows = np.searchsorted(own["time"], snapshots["time"][is_own], side="right")
        snapshots["oldest_sample_day"][is_own] = oldest_days[next_rows]
    changes.upsert_rows(STATE_SNAPSHOTS, snapshots)
    return new.states


def _select_check_ins(
    queued: Sequence[tuple[int, DeferredSamples]], accepted: RecordArray, today: int
) -> RecordArray:
    """Return the check-ins whose own sample is the accepted one of its device and time."""
    rows = []
    if any(entry.check_ins for _, entry in queued):
        unclaimed = set(accepted[["device", "time"]].tolist())
        for key, entry in queued:
            rows += [(key, *row, today) for row in entry.check_ins if (key, row[0]) in unclaimed]
            unclaimed.difference_update((key, ms) for ms in entry.samples["time"].tolist())
    return np.array(rows, CHECK_IN_DTYPE)
