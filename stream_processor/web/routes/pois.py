"""The public list of POIs, of all retained visits or of a period."""

import asyncio

from fastapi import APIRouter, Response

from stream_processor.analytics.noise_map.cells import round_to_hours
from stream_processor.model.time_range import ALL_TIME
from stream_processor.queries.pois import query_period_pois
from stream_processor.web.dependencies import AppStateDependency
from stream_processor.web.filters import TimeRangeQuery
from stream_processor.web.routes.noise_map import MapQueriesDependency
from stream_processor.web.routes.public import FeatureCollection, FeatureQuery

router = APIRouter(tags=["public"])


@router.get("/pois", response_model=FeatureCollection, name="pois")
async def list_pois(
    state: AppStateDependency,
    queries: MapQueriesDependency,
    query: FeatureQuery,
    time_range: TimeRangeQuery,
) -> Response:
    """List the points of interest (POIs) as points.

    `from` and `to` are widened to whole hours, and the privacy threshold applies to that period.
    """
    rows = state.view_cache.get_rows("pois")
    if time_range != ALL_TIME:
        async with queries.wait_for_turn():
            rows = await query_period_pois(
                state.store,
                state.settings,
                rows.filter(query.bbox_filter),
                round_to_hours(time_range),
            )
    return await asyncio.to_thread(query.build_response, "pois", rows)
