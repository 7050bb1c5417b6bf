"""Runs recordings through the pipeline's kernels and operators, with no server and no retention.

Rows come in any order, so they are first packed into records and distributed over buckets by
device. Each bucket is then sorted, processed and freed, which keeps memory near the records' size.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_processor.analytics.device import (
    create_device_states,
    get_open_records,
    update_device_states,
)
from stream_processor.batch.recorded_commands import RecordedCommands
from stream_processor.formats import REJECTED_COLUMNS, SampleBatch
from stream_processor.model.arrays import BoolArray, IntArray
from stream_processor.model.commands import Command, CorrectionCommand
from stream_processor.model.corrections import merge_correction
from stream_processor.model.districts import District
from stream_processor.model.erasures import ErasureIndex
from stream_processor.model.history import DeviceHistory, NoiseHistory
from stream_processor.model.records import (
    CHECK_IN_DTYPE,
    SAMPLE_DTYPE,
    SampleArray,
    compute_device_key,
    concatenate_records,
    select_records,
)
from stream_processor.model.results import Results
from stream_processor.model.samples import (
    IS_CHECK_IN,
    extract_check_ins,
    sort_by_device_and_time,
    to_sample_records,
)
from stream_processor.model.time_range import ALL_TIME, TimeRange
from stream_processor.queries.results import build_results, build_summary
from stream_processor.settings import Settings

BUCKET_COUNT = 16


def replay_batches(
    batches: Iterable[SampleBatch], settings: Settings, period: TimeRange = ALL_TIME
) -> Results:
    """Return the results of `batches` for one `period`."""
    return Replay(batches, settings).compute_results(period)


class Replay:
    """A recording after the per-device processing, from which any period can be computed."""

    def __init__(self, batches: Iterable[SampleBatch], settings: Settings) -> None:
        buffer = _RecordingBuffer()
        for batch in batches:
            buffer.add_batch(batch)
        self._settings = settings
        self.devices, self.noise_history = buffer.process_devices(settings)
        self._summary = build_summary(buffer.counts, settings)
        self.rejected = pl.concat(buffer.rejected)

    def compute_results(
        self, period: TimeRange, districts: Sequence[District] | None = None
    ) -> Results:
        results = build_results(
            self.devices, self.noise_history, self._settings, period, districts=districts
        )
        return replace(results, summary=self._summary)


class _SampleRows(NamedTuple):
    device_indices: NDArray[np.uint32]  # devices are numbered in order of appearance
    is_check_in: BoolArray
    samples: SampleArray

    def select_rows(self, indices: NDArray[np.intp]) -> _SampleRows:
        samples = select_records(self.samples, indices)
        return _SampleRows(self.device_indices[indices], self.is_check_in[indices], samples)


class _RecordingBuffer:
    def __init__(self) -> None:
        self.counts = Counter[str]()
        self.rejected = [REJECTED_COLUMNS.to_frame()]
        self._device_indices: dict[str, int] = {}
        self._buckets: list[list[_SampleRows]] = [[] for _ in range(BUCKET_COUNT)]
        self._check_ins: dict[tuple[int, int], tuple[object, ...]] = {}  # by device index and time
        self._commands: list[Command] = []
        self._early_receipts: list[pl.DataFrame] = []

    def add_batch(self, batch: SampleBatch) -> None:
        self.counts.update(rejected=len(batch.rejected), skipped=batch.skipped)
        self.rejected.append(batch.rejected)
        self._commands += batch.commands
        self._early_receipts.append(batch.early_receipts)
        devices, known = batch.samples["device"], self._device_indices
        if devices.is_empty():
            return
        indices = {device: known.setdefault(device, len(known)) for device in devices.unique()}
        rows = _SampleRows(
            devices.replace_strict(indices, return_dtype=pl.UInt32).to_numpy(),
            batch.samples.select(IS_CHECK_IN).to_series().to_numpy(),
            to_sample_records(batch.samples),
        )
        buckets = rows.device_indices % BUCKET_COUNT
        for bucket in {index % BUCKET_COUNT for index in indices.values()}:
            self._buckets[bucket].append(rows.select_rows(np.flatnonzero(buckets == bucket)))
        for device, time_ms, lat, lon, label in extract_check_ins(batch.samples):
            check_in = compute_device_key(device), time_ms, lat, lon, label, 0
            self._check_ins.setdefault((known[device], time_ms), check_in)

    def process_devices(self, settings: Settings) -> tuple[DeviceHistory, NoiseHistory]:
        devices = DeviceHistory({compute_device_key(name): name for name in self._device_indices})
        noise_history = NoiseHistory()
        commands = RecordedCommands.from_recording(self._commands, self._early_receipts)
        for command in commands.effective:
            key = compute_device_key(command.device)
            if isinstance(command, CorrectionCommand):
                devices.corrections[key] = merge_correction(
                    devices.corrections.get(key, []), command
                )
            elif command.offset_db is None:
                noise_history.overrides_db.pop(key, None)
            else:
                noise_history.overrides_db[key] = command.offset_db

        check_ins = []
        device_keys = np.array(list(devices.names), np.uint64)
        for (indices, is_check_in, samples), bounds in self._sort_buckets(commands.erasures):
            states = create_device_states(device_keys[indices[bounds[:-1]]])
            update = update_device_states(states, bounds, samples, settings)
            open_stays, open_days = get_open_records(states, settings)
            devices.stays += [update.stays, open_stays]
            devices.travel_points.append(update.travel_points)
            devices.exposure += [update.days, open_days]
            time_order = np.argsort(update.readings["time"])
            noise_history.readings.append(select_records(update.readings, time_order))
            check_in_keys = indices[is_check_in].tolist(), samples["time"][is_check_in].tolist()
            check_ins += [self._check_ins[key] for key in zip(*check_in_keys, strict=True)]
        devices.check_ins = np.array(check_ins, CHECK_IN_DTYPE)
        return devices, noise_history

    def _sort_buckets(self, erasures: ErasureIndex) -> Iterator[tuple[_SampleRows, IntArray]]:
        """Yield each bucket without its duplicate and erased rows, and its devices' bounds."""
        cutoffs_ms = np.array([erasures.get_cutoff_ms(device) for device in self._device_indices])
        for bucket in filter(None, self._buckets):
            rows = _SampleRows(
                np.concatenate([rows.device_indices for rows in bucket]),
                np.concatenate([rows.is_check_in for rows in bucket]),
                concatenate_records((rows.samples for rows in bucket), SAMPLE_DTYPE),
            )
            bucket.clear()
            times_ms = rows.samples["time"]
            retained = np.flatnonzero(times_ms > cutoffs_ms[rows.device_indices])
            order, bounds = sort_by_device_and_time(
                rows.device_indices[retained], times_ms[retained]
            )
            self.counts.update(
                rejected=len(times_ms) - len(retained),
                duplicates=len(retained) - len(order),
                accepted=len(order),
            )
            yield rows.select_rows(retained[order]), bounds
