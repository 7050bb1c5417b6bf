"""Applies one batch of samples to the device states, and collects what that changes.

Samples that are later than all of their device's earlier ones are applied at once, for every device
in one kernel call. Any other sample is a duplicate or is late, which only the history can tell. So
its device's samples are deferred, and do not delay the other devices.
"""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from stream_processor.analytics.device import (
    DEVICE_STATE_DTYPE,
    get_open_records,
    update_device_states,
)
from stream_processor.model.arrays import BoolArray, IntArray
from stream_processor.model.localtime import DAY_MS
from stream_processor.model.records import (
    CHECK_IN_DTYPE,
    SAMPLE_DTYPE,
    SampleArray,
    add_sample_owners,
    compute_device_key,
    concatenate_records,
    select_records,
)
from stream_processor.model.samples import (
    IS_CHECK_IN,
    extract_check_ins,
    sort_by_device_and_time,
    to_sample_records,
)
from stream_processor.pipeline.device.deferred_queue import DeferredQueue
from stream_processor.pipeline.device.state_cache import DeviceStateCache, RowArray
from stream_processor.pipeline.result_rows import add_results, collect_results
from stream_processor.settings import Settings
from stream_processor.storage.base import WriteBatch
from stream_processor.storage.history.changes import ChangeBatch
from stream_processor.storage.history.tables import CHECK_INS, SAMPLES, STATE_SNAPSHOTS
from stream_processor.storage.repositories.deferred_samples import CheckInFields, DeferredSamples
from stream_processor.storage.repositories.device_states import (
    build_snapshots,
    build_stored_states,
    extract_states,
)


class _Tracks(NamedTuple):
    """`samples[bounds[i]:bounds[i + 1]]` are the samples of cache row `rows[i]`, in time order."""

    rows: RowArray
    bounds: IntArray
    samples: SampleArray

    def select_devices(self, mask: BoolArray) -> _Tracks:
        if mask.all():
            return self
        counts = np.diff(self.bounds)
        samples = select_records(self.samples, np.repeat(mask, counts))
        return _Tracks(self.rows[mask], np.append(0, np.cumsum(counts[mask])), samples)


@dataclass
class BatchProcessor:
    """Adds to `cache`, `deferred`, `writes`, `changes` and `counts`. It commits nothing."""

    cache: DeviceStateCache
    deferred: DeferredQueue
    settings: Settings
    writes: WriteBatch
    changes: ChangeBatch
    counts: Counter[str]

    async def process_table(self, table: pl.DataFrame) -> None:
        """Apply a validated table with SAMPLE_COLUMNS."""
        check_ins = {}
        if table["label"].null_count() < len(table):
            indices = table.select(IS_CHECK_IN.arg_true()).to_series()
            check_ins = dict(
                zip(indices, (row[1:] for row in extract_check_ins(table)), strict=True)
            )
        await self._process_samples(table["device"].to_list(), to_sample_records(table), check_ins)

    async def process_entries(self, entries: Sequence[DeferredSamples]) -> None:
        """Apply samples that have been removed from `deferred`, in order of arrival."""
        devices: list[str] = []
        check_ins = {}
        for entry in entries:
            for check_in in entry.check_ins:
                index = int(np.searchsorted(entry.samples["time"], check_in[0]))
                check_ins[len(devices) + index] = check_in
            devices += [entry.device] * len(entry.samples)
        if devices:
            samples = concatenate_records((entry.samples for entry in entries), SAMPLE_DTYPE)
            await self._process_samples(devices, samples, check_ins)

    async def _process_samples(
        self, devices: list[str], samples: SampleArray, check_ins: dict[int, CheckInFields]
    ) -> None:
        """`check_ins` is by index into `samples`."""
        rows = self.cache.get_or_create_rows(devices)
        order, bounds = sort_by_device_and_time(rows, samples["time"])
        tracks = _Tracks(rows[order[bounds[:-1]]], bounds, select_records(samples, order))
        self.counts["duplicates"] += len(samples) - len(order)
        check_ins_by_device: dict[str, list[CheckInFields]] = {}
        is_kept = np.zeros(len(samples), np.bool_)
        is_kept[order] = True
        for row in filter(is_kept.__getitem__, check_ins):
            check_ins_by_device.setdefault(devices[row], []).append(check_ins[row])

        # On a thread, because a first run compiles for longer than Kafka waits for a heartbeat.
        is_applied = await asyncio.to_thread(self._apply_in_order_samples, tracks)
        for index in np.flatnonzero(~is_applied):
            device = self.cache.names[tracks.rows[index]]
            own_samples = tracks.samples[bounds[index] : bounds[index + 1]]
            own_check_ins = check_ins_by_device.pop(device, [])
            self.deferred.add_samples(
                self.writes, device, self.changes.received_day, own_samples, own_check_ins
            )
        check_in_rows = [
            (compute_device_key(device), *check_in, self.changes.received_day)
            for device, own_check_ins in check_ins_by_device.items()
            for check_in in own_check_ins
        ]
        self.changes.upsert_rows(CHECK_INS, np.array(check_in_rows, CHECK_IN_DTYPE))

    def _apply_in_order_samples(self, tracks: _Tracks) -> BoolArray:
        """Update the devices that need no reprocessing, and return a mask of them."""
        stored, today = self.cache.get_states(tracks.rows), self.changes.received_day
        last_times_ms = stored["state"].view(DEVICE_STATE_DTYPE)["last_time_ms"]
        first_times_ms = tracks.samples["time"][tracks.bounds[:-1]]
        is_in_order: BoolArray = first_times_ms > last_times_ms
        if deferred_devices := self.deferred.list_devices():
            is_in_order &= ~np.isin(tracks.rows, self.cache.get_or_create_rows(deferred_devices))
        while is_in_order.any():
            selected = tracks.select_devices(is_in_order)
            states = extract_states(select_records(stored, is_in_order))
            open_stays, _ = get_open_records(states, self.settings)
            update = update_device_states(states, selected.bounds, selected.samples, self.settings)
            if not update.needs_reprocessing.any():
                break
            is_in_order[np.flatnonzero(is_in_order)[update.needs_reprocessing]] = False
        else:
            return is_in_order

        self.cache.set_states(self.writes, selected.rows, build_stored_states(states, today))
        names = map(self.cache.names.__getitem__, selected.rows.tolist())
        self.changes.names.update(zip(states["device"].tolist(), names, strict=True))
        owners = states["device"].repeat(np.diff(selected.bounds))
        self.changes.upsert_rows(SAMPLES, add_sample_owners(selected.samples, owners, today))
        self.counts["accepted"] += len(selected.samples)
        add_results(self.changes, collect_results(update, states, self.settings), open_stays)
        # The kernel gives a snapshot before each UTC day. Each receive day needs one as well.
        needs_snapshot = is_in_order & (stored["received_day"] < today)
        needs_snapshot &= first_times_ms // DAY_MS == last_times_ms // DAY_MS
        for snapshot_states in (update.checkpoints, extract_states(stored[needs_snapshot])):
            snapshots = build_snapshots(build_stored_states(snapshot_states, today), today)
            self.changes.upsert_rows(STATE_SNAPSHOTS, snapshots)
        return is_in_order
