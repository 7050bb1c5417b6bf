"""The noise map of any period, from the intervals that the crowd stage has stored."""

import asyncio
import io
from dataclasses import replace

import numpy as np
import polars as pl

from edge_agent.errors import HubbubError
from stream_processor.analytics.noise.filters import compute_h3_cells
from stream_processor.analytics.noise_map.cells import (
    CitySummary,
    build_cell_table,
    build_hourly_series,
    build_period_table,
    covers_all_intervals,
)
from stream_processor.analytics.noise_map.runs import mark_first_rows
from stream_processor.analytics.noise_map.totals import CELL_TOTAL_DTYPE
from stream_processor.analytics.operators.alerts import select_public_alerts
from stream_processor.model.history import MapTables
from stream_processor.model.localtime import to_datetime
from stream_processor.model.map_records import INTERVAL_DTYPE, IntervalArray
from stream_processor.model.records import concatenate_records, select_records
from stream_processor.model.time_range import TimeRange
from stream_processor.model.views import View
from stream_processor.settings import Settings
from stream_processor.storage.base import Store
from stream_processor.storage.history.columns import convert_to_frame
from stream_processor.storage.history.map_statistics import read_intervals
from stream_processor.storage.history.tables import ALERTS, MAP_AVERAGES, MAP_INTERVALS
from stream_processor.storage.history.view import Selection
from stream_processor.storage.history_reader import open_history
from stream_processor.storage.repositories.noise import NoiseRepository
from stream_processor.storage.repositories.noise_map import NoiseMapRepository
from stream_processor.storage.repositories.public_views import PublicViewRepository


class PeriodTooLongError(HubbubError):
    """A period has more stored intervals than its caller allows."""


async def query_map_tables(store: Store, settings: Settings, period: TimeRange) -> MapTables | None:
    """Return the map's stored results, or None if the crowd stage has not computed any."""
    repository = NoiseMapRepository(store)
    if await repository.read_city() is None:
        return None
    cells = await query_cells(store, settings, period)
    return MapTables(cells, await repository.read_table("streets"), await repository.read_offsets())


async def query_cells(
    store: Store, settings: Settings, period: TimeRange, max_intervals: int | None = None
) -> pl.DataFrame:
    """Return the `noise_map` table of `period`.

    Raises:
        PeriodTooLongError: The files of `period` have more than `max_intervals` rows.
    """
    repository = NoiseMapRepository(store)
    city, open_intervals = (
        await repository.read_city() or CitySummary(),
        await repository.read_intervals(),
    )
    if covers_all_intervals(period, open_intervals, city):
        features = await PublicViewRepository(store).read_view("cells")
        return await asyncio.to_thread(_decode_cells, list(features.values()), settings)
    intervals = await _add_finalized(store, open_intervals, Selection(period=period), max_intervals)
    return await asyncio.to_thread(build_period_table, intervals, city, settings, period)


async def query_hourly_levels(
    store: Store, settings: Settings, cell: int, period: TimeRange
) -> pl.DataFrame:
    """Return `start`, `laeq_db`, `uncertainty_db` and `devices` for the public hours of `cell`."""
    repository = NoiseMapRepository(store)
    city, open_intervals = (
        await repository.read_city() or CitySummary(),
        await repository.read_intervals(cell),
    )
    intervals = await _add_finalized(store, open_intervals, Selection(period=period, cell=cell))
    series = await asyncio.to_thread(build_hourly_series, intervals, city, settings, period)
    return series.with_columns(to_datetime(pl.col("start"), settings.timezone))


async def query_cell_alerts(
    store: Store, settings: Settings, cell: int, period: TimeRange
) -> pl.DataFrame:
    """Return the public alerts that overlap `period` and are located in the map's `cell`."""
    view = await open_history(store)

    def read_alerts() -> pl.DataFrame:
        stored = convert_to_frame(view.read_rows(ALERTS, Selection(period=period)))
        lat, lon = stored["lat"].to_numpy(), stored["lon"].to_numpy()
        is_in_cell = compute_h3_cells(lat, lon, settings.noise.h3_resolution) == cell
        return select_public_alerts(stored.filter(is_in_cell), settings)

    return await asyncio.to_thread(read_alerts)


async def query_unfiltered_views(
    store: Store, settings: Settings
) -> dict[View, pl.DataFrame] | None:
    """Return the precomputed views without the privacy threshold, if the namespace has them."""
    if (views := await NoiseMapRepository(store).read_unfiltered_views()) is None:
        return None
    view = await open_history(store)

    def read_alerts() -> pl.DataFrame:
        stored = convert_to_frame(view.read_rows(ALERTS))
        return select_public_alerts(stored, settings.without_threshold())

    return views | {"alerts": await asyncio.to_thread(read_alerts)}


async def _add_finalized(
    store: Store, open_intervals: IntervalArray, selection: Selection, max_count: int | None = None
) -> IntervalArray:
    state, view = await NoiseRepository(store).read_state(), await open_history(store)
    selection = replace(selection, received_days=range(state.first_open_day))
    count = sum(
        view.estimate_row_count(table, selection) for table in (MAP_INTERVALS, MAP_AVERAGES)
    )
    if max_count is not None and count > max_count:
        raise PeriodTooLongError(
            f"the period has {count:,} stored intervals, but at most {max_count:,} are allowed:"
            " request a shorter one"
        )

    def merge_intervals() -> IntervalArray:
        """Until the next refit, a day that has just been finalized is among the open ones too."""
        finalized = read_intervals(view, selection)
        is_selected = selection.period.contains_time(open_intervals["start"])
        intervals = concatenate_records(
            [finalized, select_records(open_intervals, is_selected)], INTERVAL_DTYPE
        )
        is_kept = mark_first_rows(*(intervals[name] for name in ("cell", "start", "end")))
        is_kept[: len(finalized)] = True
        return select_records(intervals, is_kept)

    return await asyncio.to_thread(merge_intervals)


def _decode_cells(features: list[bytes], settings: Settings) -> pl.DataFrame:
    empty = build_cell_table(np.empty(0, CELL_TOTAL_DTYPE), CitySummary(), settings)
    if not features:
        return empty
    schema = {"properties": pl.Struct(empty.schema)}
    table = pl.read_ndjson(io.BytesIO(b"\n".join(features)), schema=schema)
    return table.unnest("properties").sort("cell")
