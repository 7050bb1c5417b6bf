"""Query parameters that several routes share: bounding box, time range and pagination."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated
from urllib.parse import quote, urlencode
from zoneinfo import ZoneInfo

import polars as pl
from fastapi import Depends, HTTPException, Query, Request

from stream_processor.model.time_range import TimeRange
from stream_processor.web.dependencies import AppStateDependency

DEFAULT_LIMIT, MAX_LIMIT = 5_000, 50_000
TIME_HELP = "ISO 8601 or Unix seconds. A time without an offset is in the namespace's time zone."


async def _parse_bbox(
    bbox: Annotated[
        str | None,
        Query(description="west,south,east,north in degrees; may cross the antimeridian"),
    ] = None,
) -> tuple[float, float, float, float] | None:
    if bbox is None:
        return None
    error = HTTPException(422, "bbox must be west,south,east,north, in degrees")
    try:
        west, south, east, north = map(float, bbox.split(","))
    except ValueError:
        raise error from None
    if not (-90 <= south <= north <= 90 and abs(west) <= 180 and abs(east) <= 180):
        raise error
    return west, south, east, north


Bbox = Annotated[tuple[float, float, float, float] | None, Depends(_parse_bbox)]


async def _build_bbox_filter(bbox: Bbox) -> pl.Expr:
    if bbox is None:
        return pl.lit(True)
    west, south, east, north = bbox
    is_east_of_west, is_west_of_east = pl.col("lon") >= west, pl.col("lon") <= east
    lon_filter = (
        is_east_of_west & is_west_of_east if west <= east else is_east_of_west | is_west_of_east
    )
    return pl.col("lat").is_between(south, north) & lon_filter


async def _parse_time_range(
    state: AppStateDependency,
    start: Annotated[datetime | None, Query(alias="from", description=TIME_HELP)] = None,
    end: Annotated[datetime | None, Query(alias="to", description=TIME_HELP)] = None,
) -> TimeRange:
    zone = ZoneInfo(state.settings.timezone)
    bounds_ms = {
        name: round(value.replace(tzinfo=value.tzinfo or zone).timestamp() * 1000)
        for name, value in {"start_ms": start, "end_ms": end}.items()
        if value
    }
    time_range = TimeRange(**bounds_ms)
    if start and end and time_range.start_ms > time_range.end_ms:
        raise HTTPException(422, "from must not be later than to")
    return time_range


@dataclass(frozen=True)
class _Pagination:
    """Keyset pagination, which stays consistent while rows are added and deleted."""

    request: Request
    limit: Annotated[int, Query(ge=1, le=MAX_LIMIT)] = DEFAULT_LIMIT
    after: Annotated[str | None, Query(description="The cursor from the next page's URL")] = None

    def select_page(
        self, rows: pl.DataFrame, ids: pl.Expr, **fixed_parameters: int
    ) -> tuple[pl.DataFrame, str | None]:
        """Return one page of `rows`, and the next page's URL or None.

        Args:
            rows: All matching rows, sorted by `ids`.
            ids: An expression for each row's unique string id.
            fixed_parameters: Query parameters that the next page needs to select the same rows.
        """
        if self.after is not None:
            rows = rows.filter(ids > pl.lit(self.after))
        if len(rows) <= self.limit:
            return rows, None
        page = rows.head(self.limit)
        query = {
            **self.request.query_params,
            **fixed_parameters,
            "after": page.tail(1).select(ids).item(),
        }
        return page, f"{quote(self.request.scope['path'])}?{urlencode(query)}"


BboxFilter = Annotated[pl.Expr, Depends(_build_bbox_filter)]
TimeRangeQuery = Annotated[TimeRange, Depends(_parse_time_range)]
Pagination = Annotated[_Pagination, Depends()]
