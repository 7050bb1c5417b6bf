"""The public routes. They only filter results that have already passed the privacy threshold."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any, Literal

import polars as pl
from fastapi import APIRouter, Depends, HTTPException, Query, Response
from pydantic import BaseModel
from pydantic_core import to_json

from stream_processor.analytics.poi import resolve_poi_id
from stream_processor.model.time_range import TimeRange
from stream_processor.model.views import VIEWS, View
from stream_processor.views import map_layers
from stream_processor.views.features import encode_features
from stream_processor.web.dependencies import AppStateDependency
from stream_processor.web.filters import MAX_LIMIT, BboxFilter, Pagination, TimeRangeQuery

DEFAULT_NOISE_DURATION = timedelta(hours=1)
FIT_HELP = "Instead of paging, merge cells or keep the top-ranked features until this many remain"

router = APIRouter(tags=["public"])


class Feature(BaseModel):
    type: Literal["Feature"]
    geometry: dict[str, Any]
    properties: dict[str, Any]


class FeatureCollection(BaseModel):
    type: Literal["FeatureCollection"]
    matched: int
    next: str | None
    features: list[Feature]


@dataclass(frozen=True)
class FeatureSelection:
    bbox_filter: BboxFilter
    pagination: Pagination
    fit: Annotated[int | None, Query(ge=1, le=MAX_LIMIT, description=FIT_HELP)] = None

    def build_table_response(self, view: View, table: pl.DataFrame) -> Response:
        """Like `build_response`, for a result table that is sorted by id."""
        id_column = map_layers.ID_COLUMNS[view]
        bodies = pl.Series(encode_features(table, id_column).values(), dtype=pl.Binary)
        return self.build_response(
            view, table.with_columns(id=id_column, body=bodies.cast(pl.String))
        )

    def build_response(self, view: View, rows: pl.DataFrame, **fixed_parameters: int) -> Response:
        """Return the `rows` of `view` that match this query, as a GeoJSON FeatureCollection."""
        rows = rows.filter(self.bbox_filter)
        if self.fit:
            page, next_url = map_layers.limit_features(view, rows, self.fit), None
        else:
            page, next_url = self.pagination.select_page(rows, pl.col("id"), **fixed_parameters)
        envelope = to_json({"type": "FeatureCollection", "matched": len(rows), "next": next_url})
        body = b'%b,"features":%b}' % (
            envelope[:-1],
            map_layers.encode_geojson(view, page).encode(),
        )
        return Response(body, media_type="application/geo+json")


FeatureQuery = Annotated[FeatureSelection, Depends()]


@router.get("/pois/{poi}", response_model=Feature, responses={404: {}}, name="poi")
def get_poi(state: AppStateDependency, poi: str) -> Response:
    """Return one POI. An id removed by a merge or split resolves to the POI at its location."""
    rows = state.view_cache.get_rows("pois")
    current_id = resolve_poi_id(poi, rows)
    if current_id is None:
        raise HTTPException(404, "no published POI has this id or covers its location")
    return Response(rows.filter(poi=current_id)["body"].item(), media_type="application/geo+json")


@router.get("/noise", response_model=FeatureCollection, name="noise")
def list_noise_clusters(
    state: AppStateDependency, query: FeatureQuery, time_range: TimeRangeQuery
) -> Response:
    """List noise clusters. Without `from` and `to`, the range is the hour up to the newest one."""
    rows = state.view_cache.get_rows("noise")
    fixed_parameters = {}
    if time_range == TimeRange() and len(rows):
        fixed_parameters["from"] = int((rows["end"][-1] - DEFAULT_NOISE_DURATION).timestamp())
        time_range = TimeRange(fixed_parameters["from"] * 1000)
    return query.build_response(
        "noise", rows.filter(time_range.build_overlap_filter()), **fixed_parameters
    )


@router.get("/alerts", response_model=FeatureCollection, name="alerts")
def list_alerts(
    state: AppStateDependency, query: FeatureQuery, time_range: TimeRangeQuery
) -> Response:
    """List the alerts for cells whose level deviated from its baseline."""
    return query.build_response(
        "alerts", state.view_cache.get_rows("alerts").filter(time_range.build_overlap_filter())
    )


@router.get("/overview", name="overview")
def get_overview(state: AppStateDependency) -> dict[str, Any]:
    """Return the time zone, the privacy threshold, result counts and bounds, and window levels."""
    cache, settings = state.view_cache, state.settings
    views = {view: cache.get_rows(view) for view in VIEWS}
    tiles = settings.web.model_dump(include={"tiles_url", "tiles_credit"})
    now_s = state.clock.get_time_ms() / 1000
    return map_layers.build_overview(settings, views, cache.window_levels, now_s) | tiles
