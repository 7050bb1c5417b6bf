"""The noise map's public routes: cells of any period, streets, a spot's history and stations."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Annotated, Any

import polars as pl
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from h3.api.basic_int import int_to_str, latlng_to_cell
from pydantic_core import to_json

from stream_processor.analytics.noise_map.cells import round_to_hours
from stream_processor.model.localtime import DAY_MS
from stream_processor.model.osm import OSM_CREDIT
from stream_processor.model.time_range import ALL_TIME, MAX_TIME_MS, TimeRange
from stream_processor.queries.noise_map import (
    PeriodTooLongError,
    query_cell_alerts,
    query_cells,
    query_hourly_levels,
)
from stream_processor.queries.stations import query_station_series
from stream_processor.storage.repositories.noise_map import NoiseMapRepository
from stream_processor.views.features import encode_lines, format_datetime_columns
from stream_processor.web.dependencies import AppStateDependency
from stream_processor.web.filters import BboxFilter, Pagination, TimeRangeQuery
from stream_processor.web.routes.public import FeatureCollection, FeatureQuery

MAX_INTERVALS = 3_000_000
MAX_HISTORY_DAYS, MAX_STATION_DAYS, DEFAULT_SERIES_DAYS = 400, 31, 7
MAX_WAITING_QUERIES = 32

router = APIRouter(tags=["public"])


@dataclass
class MapQueries:
    """Lets one query read the history at a time, and caches the encoded streets."""

    streets: pl.DataFrame | None = None
    streets_revision: bytes | None = None
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    _waiting_count: int = 0

    @asynccontextmanager
    async def wait_for_turn(self) -> AsyncIterator[None]:
        if self._waiting_count >= MAX_WAITING_QUERIES:
            raise HTTPException(429, "too many queries are waiting", {"Retry-After": "2"})
        self._waiting_count += 1
        try:
            async with self._lock:
                yield
        finally:
            self._waiting_count -= 1


async def _get_map_queries(request: Request) -> MapQueries:
    queries: MapQueries = request.app.state.map_queries
    return queries


MapQueriesDependency = Annotated[MapQueries, Depends(_get_map_queries)]


def _resolve_series_period(time_range: TimeRange, max_days: int, now_ms: int) -> TimeRange:
    """Return whole hours. The end defaults to now, and the start to a week before the end."""
    start_ms, end_ms = time_range.start_ms, time_range.end_ms
    if end_ms == MAX_TIME_MS:
        end_ms = now_ms
        if start_ms:
            end_ms = max(start_ms, min(end_ms, start_ms + max_days * DAY_MS))
    start_ms = start_ms or end_ms - DEFAULT_SERIES_DAYS * DAY_MS
    if end_ms - start_ms > max_days * DAY_MS:
        raise HTTPException(422, f"from and to must be at most {max_days} days apart")
    return round_to_hours(TimeRange(start_ms, end_ms))


def _list_rows(table: pl.DataFrame) -> list[dict[str, Any]]:
    return format_datetime_columns(table).to_dicts()


@router.get("/cells", response_model=FeatureCollection, name="cells")
async def list_cells(
    state: AppStateDependency,
    queries: MapQueriesDependency,
    query: FeatureQuery,
    time_range: TimeRangeQuery,
) -> Response:
    """List the noise map's H3 cells as hexagons. `bbox` selects them by their centers.

    `from` and `to` are widened to whole hours, and the privacy threshold applies to that period.
    """
    if time_range == ALL_TIME:
        return await asyncio.to_thread(
            query.build_response, "cells", state.view_cache.get_rows("cells")
        )
    async with queries.wait_for_turn():
        try:
            period = round_to_hours(time_range)
            cells = await query_cells(state.store, state.settings, period, MAX_INTERVALS)
        except PeriodTooLongError as error:
            raise HTTPException(422, str(error)) from None
    return await asyncio.to_thread(query.build_table_response, "cells", cells)


@router.get("/streets", response_model=FeatureCollection, name="streets")
async def list_streets(
    state: AppStateDependency,
    queries: MapQueriesDependency,
    bbox_filter: BboxFilter,
    pagination: Pagination,
) -> Response:
    """List the street segments of `osm_path` as lines. `bbox` selects them by their midpoints."""
    repository = NoiseMapRepository(state.store)
    if (revision := await repository.read_revision("streets")) != queries.streets_revision:
        async with queries.wait_for_turn():
            if revision != queries.streets_revision:
                table = await repository.read_table("streets")
                queries.streets = (
                    None if table is None else await asyncio.to_thread(_index_streets, table)
                )
                queries.streets_revision = revision

    def encode_page(streets: pl.DataFrame | None) -> Response:
        envelope: dict[str, Any] = {"type": "FeatureCollection", "matched": 0, "next": None}
        features = ""
        if streets is not None:
            rows = streets.filter(bbox_filter)
            page, next_url = pagination.select_page(rows, pl.col("street"))
            envelope |= {"matched": len(rows), "next": next_url, "credit": OSM_CREDIT}
            features = page["body"].str.join(",").item()
        body = b'%b,"features":[%b]}' % (to_json(envelope)[:-1], features.encode())
        return Response(body, media_type="application/geo+json")

    return await asyncio.to_thread(encode_page, queries.streets)


def _index_streets(streets: pl.DataFrame) -> pl.DataFrame:
    return streets.select("street", "lat", "lon", body=encode_lines(streets, "street")).sort(
        "street"
    )


@router.get("/history", name="history")
async def get_history(
    state: AppStateDependency,
    queries: MapQueriesDependency,
    lat: Annotated[float, Query(ge=-90, le=90)],
    lon: Annotated[float, Query(ge=-180, le=180)],
    time_range: TimeRangeQuery,
) -> Response:
    """Return the hourly levels and the alerts of the map cell that contains a position.

    An hour is listed if it passes the privacy threshold by itself. The default is the last week.
    """
    store, settings = state.store, state.settings
    period = _resolve_series_period(time_range, MAX_HISTORY_DAYS, state.clock.get_time_ms())
    cell = latlng_to_cell(lat, lon, settings.noise.h3_resolution)
    async with queries.wait_for_turn():
        hours = await query_hourly_levels(store, settings, cell, period)
        alerts = await query_cell_alerts(store, settings, cell, period)

    def encode_history() -> bytes:
        return to_json(
            {"cell": int_to_str(cell), "hours": _list_rows(hours), "alerts": _list_rows(alerts)}
        )

    return Response(await asyncio.to_thread(encode_history), media_type="application/json")


@router.get("/stations", name="stations")
async def list_stations(state: AppStateDependency, queries: MapQueriesDependency) -> dict[str, Any]:
    """List the public stations. Each has its latest hour, if that was within the last week."""
    names, period = (
        state.settings.stations.public,
        _resolve_series_period(ALL_TIME, MAX_STATION_DAYS, state.clock.get_time_ms()),
    )
    async with queries.wait_for_turn():
        series = await query_station_series(state.store, state.settings, names, period)
    latest = pl.DataFrame({"station": names}, {"station": pl.String}).join(
        series.unique("station", keep="last"), "station", "left", maintain_order="left"
    )
    return {"stations": _list_rows(latest)}


@router.get("/stations/{station}", responses={404: {}}, name="station")
async def get_station(
    state: AppStateDependency,
    queries: MapQueriesDependency,
    station: str,
    time_range: TimeRangeQuery,
) -> dict[str, Any]:
    """Return a public station's hourly levels. The default is the last week."""
    if station not in state.settings.stations.public:
        raise HTTPException(404, "no public station has this name")
    period = _resolve_series_period(time_range, MAX_STATION_DAYS, state.clock.get_time_ms())
    async with queries.wait_for_turn():
        series = await query_station_series(state.store, state.settings, [station], period)
    return {"station": station, "hours": _list_rows(series.drop("station"))}
