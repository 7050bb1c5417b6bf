"""Routes for one device's results, which require its secret or the operator's token."""

from typing import Any, Literal

import polars as pl
from fastapi import APIRouter, Depends, Response

from stream_processor.queries.devices import query_corrections, query_device_tables
from stream_processor.services.device_export import export_device
from stream_processor.views.device_timeline import (
    TIMELINE_TABLES,
    build_device_timeline,
    encode_json_rows,
)
from stream_processor.web.auth import require_device
from stream_processor.web.dependencies import AppStateDependency
from stream_processor.web.filters import BboxFilter, Pagination, TimeRangeQuery

MAX_TIMELINE_ROWS = 2000

router = APIRouter(
    prefix="/devices/{device}",
    tags=["participant"],
    dependencies=[Depends(require_device)],
    responses={401: {}},
)


@router.get("/days", name="days")
async def get_timeline(device: str, state: AppStateDependency) -> Response:
    """Return the newest stays, places, trips, legs and exposure rows, and the corrections."""
    results = await query_device_tables(state.store, state.settings, device)
    tables = {name: getattr(results, name) for name in TIMELINE_TABLES}
    corrections = await query_corrections(state.store, device)
    timeline = build_device_timeline(device, tables, MAX_TIMELINE_ROWS, corrections)
    return Response(timeline, media_type="application/json")


@router.get(
    "/export",
    response_class=Response,
    responses={200: {"content": {"application/zip": {}}}},
    name="export",
)
async def download_export(device: str, state: AppStateDependency) -> Response:
    """Return a zip archive of the device's samples, result tables, consent and contracts."""
    archive = await export_device(state.store, state.settings, device)
    headers = {"Content-Disposition": 'attachment; filename="hubbub-export.zip"'}
    return Response(archive, headers=headers, media_type="application/zip")


@router.get("/{table}", response_model=list[dict[str, Any]], name="rows")
async def get_table_rows(
    device: str,
    table: Literal["stays", "places", "trips", "legs", "mobility", "exposure"],
    state: AppStateDependency,
    bbox_filter: BboxFilter,
    time_range: TimeRangeQuery,
    pagination: Pagination,
) -> Response:
    """Return one page of `table`. A `Link` header gives the next page.

    `bbox` applies to stays and places. `from` and `to` apply to all tables except places.
    """
    settings = state.settings
    rows = getattr(await query_device_tables(state.store, settings, device), table)
    if "lat" in rows.columns:
        rows = rows.filter(bbox_filter)
    if table == "places":
        ids = pl.col("place").cast(pl.String)
    elif "date" in rows.columns:
        ids = pl.col("date").cast(pl.String)
        rows = rows.filter(time_range.build_date_filter(settings.timezone))
    else:
        ids = pl.col("start").dt.epoch("ms").cast(pl.String).str.zfill(13)
        rows = rows.filter(time_range.build_overlap_filter())
    page, next_url = pagination.select_page(rows.sort(ids), ids)
    headers = {"Link": f'<{next_url}>; rel="next"'} if next_url else None
    return Response(encode_json_rows(page), headers=headers, media_type="application/json")
