"""Continues the devices' state snapshots with the samples that follow them."""

from typing import NamedTuple

import numpy as np

from stream_processor.analytics.device import update_device_states
from stream_processor.model.arrays import IntArray
from stream_processor.model.records import (
    DeviceStateArray,
    RecordArray,
    remove_sample_owners,
    select_records,
)
from stream_processor.model.samples import sort_by_device_and_time
from stream_processor.pipeline.result_rows import (
    ResultRows,
    collect_results,
)
from stream_processor.settings import Settings
from stream_processor.storage.repositories.device_states import (
    extract_states,
)


class DeviceRun(NamedTuple):
    states: DeviceStateArray
    results: ResultRows
    snapshot_states: DeviceStateArray


def sort_samples(samples: RecordArray) -> RecordArray:
    """Sort rows by device key and time, and keep the first of any duplicates."""
    _, device_indices = np.unique(samples["device"], return_inverse=True)
    return select_records(samples, sort_by_device_and_time(device_indices, samples["time"])[0])


def select_later_rows(rows: RecordArray, snapshots: RecordArray, field: str) -> RecordArray:
    """Return the `rows` after their device's one snapshot. `snapshots` are sorted by device."""
    own = find_first_rows(snapshots, rows) % len(snapshots)
    is_later = (snapshots["device"][own] == rows["device"]) & (rows[field] > snapshots["time"][own])
    return select_records(rows, is_later)


def run_devices(snapshots: RecordArray, samples: RecordArray, settings: Settings) -> DeviceRun:
    """Continue each of `snapshots` with its device's `samples`. Both are sorted by device."""
    states = extract_states(snapshots)
    bounds = np.append(find_first_rows(samples, snapshots), len(samples))
    update = update_device_states(states, bounds, remove_sample_owners(samples), settings)
    return DeviceRun(states, collect_results(update, states, settings), update.checkpoints)


def find_first_rows(sorted_rows: RecordArray, others: RecordArray) -> IntArray:
    return np.searchsorted(np.ascontiguousarray(sorted_rows["device"]), others["device"])
