"""Converts format 1, which keeps all samples and results in Redis, to change batches.

Each commit appends some rows to the change stream and deletes the keys that they came from.
"""

import json
import zlib
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import batched, chain

import msgpack
import numpy as np

from stream_processor.analytics.device import DEVICE_STATE_DTYPE
from stream_processor.model.codecs import decode_records
from stream_processor.model.localtime import DAY_MS
from stream_processor.model.records import (
    RecordArray,
    anti_join_records,
    compute_device_key,
    concatenate_records,
    select_records,
)
from stream_processor.settings import Settings
from stream_processor.storage import keys
from stream_processor.storage.base import Store, WriteBatch, read_integer_hash
from stream_processor.storage.history import tables
from stream_processor.storage.history.changes import ChangeBatch
from stream_processor.storage.history.view import HistoryView
from stream_processor.storage.migrations import format_1_layouts as layouts
from stream_processor.storage.migrations.format_1_layouts import convert_records
from stream_processor.storage.migrations.format_1_totals import convert_totals
from stream_processor.storage.repositories.change_stream import ChangeStreamRepository
from stream_processor.storage.repositories.device_states import (
    DeviceStateRepository,
    NamedStates,
    build_snapshots,
    build_stored_states,
    extract_open_records,
)
from stream_processor.storage.repositories.erasures import ErasureRepository
from stream_processor.storage.repositories.namespace import Namespace
from stream_processor.storage.versions import STATE_PART_VERSIONS

DEVICES_PER_COMMIT = 500
HOURS_PER_COMMIT = 12
EVENTS_PER_COMMIT = 200


@dataclass
class _Conversion:
    """One commit's rows, by receive day, and its other writes."""

    writes: WriteBatch = field(default_factory=WriteBatch)
    names: dict[int, str] = field(default_factory=dict)
    is_backdated: bool = True
    _batches: dict[int, ChangeBatch] = field(default_factory=lambda: defaultdict(ChangeBatch))

    def add_rows(self, table: tables.Table, records: RecordArray, day: int | None = None) -> None:
        """Without `day`, each record's `received_day` counts."""
        days = records["received_day"] if day is None else np.full(len(records), day)
        for received_day in np.unique(days).tolist():
            self._batches[received_day].upsert_rows(table, records[days == received_day])

    def get_batch(self, day: int) -> ChangeBatch:
        return self._batches[day]

    def list_batches(self) -> list[ChangeBatch]:
        return [
            replace(batch, received_day=day, is_backdated=self.is_backdated, names=self.names)
            for day, batch in sorted(self._batches.items())
        ]


async def plan_commits(store: Store, namespace: Namespace) -> AsyncIterator[WriteBatch]:
    async for conversion in _convert_keys(store, namespace):
        for batch in conversion.list_batches():
            ChangeStreamRepository(store).append_batch(conversion.writes, batch)
        yield conversion.writes
    # Format 1 has only each device's cutoff: the request time, unless its clock was ahead.
    writes, cutoffs_ms = WriteBatch(), await read_integer_hash(store, keys.ERASURE_CUTOFFS)
    writes.set_fields(keys.APPLIED_ERASURES, {f"{ms}:{key}": 1 for key, ms in cutoffs_ms.items()})
    writes.set_fields(keys.META, {"state_versions": json.dumps(STATE_PART_VERSIONS)})
    if expired_days := await read_integer_hash(store, layouts.EXPIRED_DAYS):
        writes.set_fields(
            keys.EXPIRED_DAYS, {"first": min(expired_days), "last": max(expired_days)}
        )
    writes.delete_fields(keys.META, ["secret"])  # the key of the device hashes, which are gone
    writes.delete_fields(keys.OFFSETS, ["crowd"])
    writes.delete_fields(keys.PROGRESS, ["crowd_stage"])
    writes.delete_keys(layouts.EXPIRED_DAYS, layouts.CROWD_LEASE)
    yield writes


async def extend_view(store: Store, namespace: Namespace, view: HistoryView) -> HistoryView:
    """Add the rows that are still in format 1 to `view`, without changing the store."""
    batches = list(view.batches)
    async for conversion in _convert_keys(store, namespace):
        for batch in conversion.list_batches():
            batches.append(replace(batch, sequence=view.manifest.sequence + len(batches) + 1))
    return replace(view, batches=batches)


def decode_states(encoded: Sequence[bytes]) -> RecordArray:
    """Return stored states of format 1 in the current layout."""
    old = np.frombuffer(b"".join(encoded), layouts.STORED_STATE_DTYPE)
    states = convert_records(old["state"], DEVICE_STATE_DTYPE, missing_float=0)
    return build_stored_states(states, old["received_day"].tolist())


async def _convert_keys(store: Store, namespace: Namespace) -> AsyncIterator[_Conversion]:
    settings = Settings().model_copy(update=dict(namespace.config))
    for partition in range(namespace.partition_count):
        # A device that has been converted has no checkpoints.
        states = await store.read_hash(keys.build_states_key(partition))
        for devices in batched(states, DEVICES_PER_COMMIT, strict=False):
            checkpoints = await store.read_hashes(_build_keys(layouts.CHECKPOINTS, devices))
            pending = {name: days for name, days in zip(devices, checkpoints, strict=True) if days}
            if pending:
                stored = NamedStates(list(pending), decode_states([states[n] for n in pending]))
                conversion = await _convert_devices(store, stored, pending, settings)
                repository = DeviceStateRepository(store, namespace.partition_count)
                repository.set_states(conversion.writes, stored, [partition] * len(pending))
                yield conversion
    erasures = await ErasureRepository(store).read_index()

    def decode_readings(records: RecordArray) -> RecordArray:
        records = select_records(records, ~erasures.find_erased_readings(records))
        return convert_records(records, tables.READINGS.dtype)

    hours = await read_integer_hash(store, layouts.READING_HOURS)
    for chunk in batched(sorted(hours), HOURS_PER_COMMIT, strict=False):
        conversion, hour_keys = _Conversion(), [layouts.READINGS.format(hour=h) for h in chunk]
        conversion.names = await _read_names(store, namespace)
        for hour, chunks in zip(chunk, await store.read_lists(hour_keys), strict=True):
            readings = decode_readings(decode_records(chunks, layouts.READING_DTYPE))
            _add_readings(conversion.get_batch(hours[hour]), readings)
        conversion.writes.delete_keys(*hour_keys)
        conversion.writes.delete_fields(layouts.READING_HOURS, map(str, chunk))
        yield conversion
    # The queued events have readings that are newer than those. Their stays are stored already.
    (events,) = await store.read_lists([layouts.EVENT_QUEUE])
    for chunk_events in batched(map(msgpack.unpackb, events), EVENTS_PER_COMMIT, strict=False):
        conversion = _Conversion(names=await _read_names(store, namespace), is_backdated=False)
        records = np.frombuffer(
            b"".join(e["readings"] for e in chunk_events), layouts.READING_DTYPE
        )
        day = max(event["received_day"] for event in chunk_events)
        _add_readings(conversion.get_batch(day), decode_readings(records))
        conversion.writes.trim_list(layouts.EVENT_QUEUE, len(chunk_events), -1)
        yield conversion
    yield await _convert_crowd_results(store, settings)


def _build_keys(template: str, devices: Sequence[str]) -> list[str]:
    return [template.format(device=device) for device in devices]


async def _read_names(store: Store, namespace: Namespace) -> dict[int, str]:
    devices = await DeviceStateRepository(store, namespace.partition_count).list_devices()
    return {compute_device_key(device): device for device in devices}


def _add_readings(batch: ChangeBatch, readings: RecordArray) -> None:
    """Of two readings with the same device and time the later counts, and NaN retracts."""
    readings = select_records(readings, np.lexsort((readings["time"], readings["device"])))
    is_last = np.append(readings[["device", "time"]][1:] != readings[["device", "time"]][:-1], True)
    readings = select_records(readings, is_last[: len(readings)])
    is_retracted = np.isnan(readings["level_db"])
    batch.delete_rows(tables.READINGS, select_records(readings, is_retracted))
    batch.upsert_rows(tables.READINGS, select_records(readings, ~is_retracted))


async def _convert_devices(
    store: Store, states: NamedStates, checkpoints: dict[str, dict[str, bytes]], settings: Settings
) -> _Conversion:
    devices = states.devices
    conversion = _Conversion(names={compute_device_key(device): device for device in devices})
    open_records = extract_open_records(states.stored, settings)
    for table, template, dtype, still_open in (
        (tables.STAYS, layouts.STAYS, layouts.STAY_DTYPE, open_records[0]),
        (tables.EXPOSURE, layouts.EXPOSURE, layouts.EXPOSURE_DTYPE, open_records[1]),
    ):
        items = chain.from_iterable(await store.read_lists(_build_keys(template, devices)))
        closed = convert_records(np.frombuffer(b"".join(items), dtype), table.dtype)
        conversion.add_rows(table, closed)
        conversion.add_rows(table, anti_join_records(still_open, closed, table.time_field))
    for table, template, decode_row in (
        (tables.CHECK_INS, layouts.CHECK_INS, _decode_check_in),
        (tables.CORRECTIONS, layouts.CORRECTIONS, _decode_correction),
    ):
        hashes = await store.read_hashes(_build_keys(template, devices))
        rows = [
            (key, *decode_row(name, json.loads(value)))
            for key, fields in zip(conversion.names, hashes, strict=True)
            for name, value in fields.items()
        ]
        conversion.add_rows(table, np.array(rows, table.dtype))
    await _convert_samples(store, conversion, checkpoints)
    today = int(states.stored["received_day"].max())
    retention_days = await read_integer_hash(store, keys.RETENTION_DAYS)
    today = max(today, *retention_days.values(), 0)
    conversion.add_rows(tables.STATE_SNAPSHOTS, build_snapshots(states.stored, today), today)
    for template in layouts.DEVICE_KEYS:
        conversion.writes.delete_keys(*_build_keys(template, devices))
    return conversion


def _decode_check_in(time_ms: str, values: list[object]) -> tuple[object, ...]:
    return int(time_ms), *values  # lat, lon, label and receive day


def _decode_correction(_: str, values: list[object]) -> tuple[object, ...]:
    time_ms, indoor, public, *receipt = (-1 if value is None else value for value in values)
    return time_ms, indoor, public, False, *receipt, -1  # no `undo` and no `mode`


async def _convert_samples(
    store: Store, conversion: _Conversion, checkpoints: dict[str, dict[str, bytes]]
) -> None:
    """A checkpoint is the state before a device's samples of one UTC day."""
    device_days = [
        (name, day) for name in checkpoints for day in sorted(map(int, checkpoints[name]))
    ]
    stored = decode_states([zlib.decompress(checkpoints[n][str(day)]) for n, day in device_days])
    # Format 1 keeps a day for as long as any earlier day of the device.
    received_days = list(_accumulate_maximum(device_days, stored["received_day"].tolist()))
    snapshots = build_snapshots(stored, received_days)
    snapshots["received_day"] = received_days
    conversion.add_rows(tables.STATE_SNAPSHOTS, snapshots)

    sample_keys = [layouts.SAMPLES.format(day=day, device=device) for device, day in device_days]
    runs = [
        decode_records(run, layouts.SAMPLE_DTYPE) for run in await store.read_lists(sample_keys)
    ]
    samples = convert_records(concatenate_records(runs, layouts.SAMPLE_DTYPE), tables.SAMPLES.dtype)
    for name in ("device", "received_day"):
        samples[name] = snapshots[name].repeat([len(run) for run in runs])
    conversion.add_rows(tables.SAMPLES, samples)
    conversion.writes.delete_keys(*sample_keys)


def _accumulate_maximum(device_days: list[tuple[str, int]], values: list[int]) -> Iterator[int]:
    maxima: dict[str, int] = {}
    for (device, _), value in zip(device_days, values, strict=True):
        maxima[device] = max(value, maxima.get(device, 0))
        yield maxima[device]


async def _convert_crowd_results(store: Store, settings: Settings) -> _Conversion:
    conversion = _Conversion()
    received_days = await read_integer_hash(store, layouts.FINALIZED_DAYS)
    for day, chunk in (await store.read_hash(layouts.FINALIZED_CLUSTERS)).items():
        clusters = convert_records(
            decode_records([chunk], layouts.CLUSTER_DTYPE), tables.CLUSTERS.dtype
        )
        conversion.add_rows(tables.CLUSTERS, clusters, received_days[int(day)])
    totals = await store.read_hash(layouts.FINALIZED_TOTALS)
    intervals = convert_totals({int(day): totals[day] for day in totals}, settings)
    for last_day, records in intervals.items():
        conversion.add_rows(tables.MAP_AVERAGES, records, received_days[last_day])
    conversion.writes.delete_keys(
        layouts.FINALIZED_CLUSTERS, layouts.FINALIZED_TOTALS, layouts.FINALIZED_DAYS
    )
    for alert in (await store.read_hash(keys.build_view_key("alerts"))).values():
        values = json.loads(alert)["properties"] | {"device": 0}
        for name in ("start", "end"):
            values[name] = round(datetime.fromisoformat(values[name]).timestamp() * 1000)
        row = tuple(values.get(name) for name in tables.ALERTS.dtype.names or ())
        conversion.add_rows(
            tables.ALERTS, np.array([row], tables.ALERTS.dtype), values["end"] // DAY_MS
        )
    poi_ids = await store.read_hash(keys.build_view_key("pois"))
    conversion.writes.set_fields(keys.POI_IDS, dict.fromkeys(poi_ids, 1))
    return conversion
