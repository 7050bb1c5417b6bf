"""Private queries about individual devices."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from edge_agent.rejections import RejectionCode
from edge_agent.schema import Correction
from stream_processor.analytics import noise
from stream_processor.analytics.device import DeviceTables
from stream_processor.analytics.device.exposure_revision import calibrate_exposure
from stream_processor.analytics.environment.evidence import CROWD_COLUMNS
from stream_processor.analytics.noise_map.parameters import Offsets
from stream_processor.analytics.noise_map.reference import add_to_calibrations
from stream_processor.model.corrections import decode_corrections
from stream_processor.model.history import DeviceHistory
from stream_processor.model.localtime import DAY_MS, to_datetime
from stream_processor.model.records import (
    RecordArray,
    SampleArray,
    compute_device_key,
    remove_sample_owners,
    select_records,
)
from stream_processor.model.time_range import ALL_TIME, MAX_TIME_MS, TimeRange
from stream_processor.queries.results import compute_device_tables
from stream_processor.settings import Settings
from stream_processor.storage.base import Store
from stream_processor.storage.history.columns import convert_to_frame
from stream_processor.storage.history.tables import (
    CHECK_INS,
    CORRECTIONS,
    EXPOSURE,
    REJECTIONS,
    SAMPLES,
    STAYS,
    TRAVEL_POINTS,
    Table,
)
from stream_processor.storage.history.view import HistoryView, Selection
from stream_processor.storage.history_reader import open_history
from stream_processor.storage.repositories.bundle import Repositories
from stream_processor.storage.repositories.noise import NoiseRepository
from stream_processor.storage.repositories.noise_map import NoiseMapRepository
from stream_processor.storage.repositories.public_views import PublicViewRepository
from stream_processor.views.features import decode_properties

MAX_FILTERED_DEVICES = 1000  # for more, reading every row is faster than selecting
SKIPPED_REASON = "the app sent a message that is not a position, such as a status or an event"
TRIP_MARGIN_MS = 7 * DAY_MS  # a trip that overlaps a period has its points within this of it


def read_device_rows(
    view: HistoryView, table: Table, names: dict[int, str], period: TimeRange = ALL_TIME
) -> RecordArray:
    """Return the rows of the devices in `names`, which is by device key. It blocks."""
    if len(names) <= MAX_FILTERED_DEVICES:
        return view.read_rows(table, Selection(period=period, device_keys=names))
    rows = view.read_rows(table, Selection(period=period))
    return select_records(rows, np.isin(rows["device"], np.fromiter(names, np.uint64, len(names))))


def read_device_history(
    view: HistoryView, devices: Sequence[str], period: TimeRange = ALL_TIME
) -> DeviceHistory:
    """Return all retained results of `devices`, with the travel points of `period`. It blocks."""
    names = {compute_device_key(device): device for device in devices}
    stays, exposure, check_ins, corrections = (
        read_device_rows(view, table, names) for table in (STAYS, EXPOSURE, CHECK_INS, CORRECTIONS)
    )
    history = DeviceHistory(names, [stays], [exposure], check_ins, decode_corrections(corrections))

    # Corrected legs of any time revise the other legs of their device.
    learning = {key: names[key] for key in corrections["device"][corrections["mode"] >= 0].tolist()}
    others = {key: name for key, name in names.items() if key not in learning}
    margin = TimeRange(
        max(period.start_ms - TRIP_MARGIN_MS, 0), min(period.end_ms + TRIP_MARGIN_MS, MAX_TIME_MS)
    )
    history.travel_points = [
        read_device_rows(view, TRAVEL_POINTS, selected, time_range)
        for selected, time_range in ((learning, ALL_TIME), (others, margin))
        if selected
    ]
    return history


async def query_device_tables(store: Store, settings: Settings, device: str) -> DeviceTables:
    """Return the tables of one device, which are empty if it is unknown."""
    view, calibration = await open_history(store), await query_calibrations(store, [device])
    poi_features = await PublicViewRepository(store).read_view("pois")

    def compute_tables() -> DeviceTables:
        pois = decode_properties(poi_features, CROWD_COLUMNS)
        return compute_device_tables(read_device_history(view, [device]), settings, pois=pois)

    tables = await asyncio.to_thread(compute_tables)
    return replace(tables, exposure=calibrate_exposure(tables.exposure, calibration))


async def query_corrections(store: Store, device: str) -> list[Correction]:
    """Return the device's corrections that are in effect, oldest first."""
    key, view = compute_device_key(device), await open_history(store)
    rows = await asyncio.to_thread(read_device_rows, view, CORRECTIONS, {key: device})
    return decode_corrections(rows).get(key, [])


async def query_rejections(store: Store, timezone: str, devices: Sequence[str]) -> pl.DataFrame:
    """Return `device`, `time`, `outcome`, `code`, `reason` and `count`, newest first."""
    names = {compute_device_key(device): device for device in devices}
    rows = await asyncio.to_thread(read_device_rows, await open_history(store), REJECTIONS, names)
    code, messages = pl.col("code"), {code.value: code.message for code in RejectionCode}
    return (
        convert_to_frame(rows)
        .select(
            device=pl.Series([names[key] for key in rows["device"].tolist()], dtype=pl.String),
            time=pl.col("time").dt.convert_time_zone(timezone),
            outcome=pl.when(code == "skipped").then(code).otherwise(pl.lit("rejected")),
            code=code,
            reason=pl.coalesce("reason", code.replace(messages | {"skipped": SKIPPED_REASON})),
            count="count",
        )
        .sort("time", "code", descending=[True, False])
    )


async def query_samples(store: Store, devices: Sequence[str]) -> dict[str, SampleArray]:
    """Return each device's retained samples, in order of time."""
    names = {compute_device_key(device): device for device in devices}
    rows = await asyncio.to_thread(read_device_rows, await open_history(store), SAMPLES, names)
    rows = select_records(rows, np.lexsort((rows["time"], rows["device"])))
    keys, samples = np.array(list(names), np.uint64), remove_sample_owners(rows)
    starts, ends = (np.searchsorted(rows["device"], keys, side) for side in ("left", "right"))
    return {name: samples[a:b] for name, a, b in zip(names.values(), starts, ends, strict=True)}


async def list_devices(store: Store) -> list[str]:
    """Return every device that has had a sample accepted, in no particular order."""
    return await (await Repositories.open(store)).states.list_devices()


async def query_last_seen(store: Store, timezone: str) -> pl.DataFrame:
    """Return each `device`, in order, with the time of its newest sample as `last_seen`."""
    last_times_ms = await (await Repositories.open(store)).states.read_last_times_ms()
    schema = {"device": pl.String, "last_seen": pl.Int64}
    table = pl.DataFrame(list(last_times_ms.items()), schema, orient="row")
    return table.with_columns(to_datetime(pl.col("last_seen"), timezone)).sort("device")


async def query_calibrations(store: Store, devices: Sequence[str]) -> pl.DataFrame:
    """Return the rows of `devices` in the `calibration` table that the live views use."""
    names = {compute_device_key(device): device for device in devices}
    offsets = Offsets.from_frame(await NoiseMapRepository(store).read_offsets())
    calibrations = add_to_calibrations(await NoiseRepository(store).read_calibrations(), offsets)
    is_selected = np.isin(calibrations["device"], np.fromiter(names, np.uint64, len(names)))
    return noise.build_calibration_table(calibrations[is_selected], names)
