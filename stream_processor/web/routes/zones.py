"""The public zones of indoor sites, and the operator's routes for their floor plans."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response

from edge_agent.errors import HubbubError
from edge_agent.schema import INDOOR_NAME_PATTERN
from stream_processor.formats.floor_plan import PositiveLength, parse_plan
from stream_processor.runtime.errors import ServiceUnavailableError
from stream_processor.services.floor_plans import set_floor_plan
from stream_processor.storage.repositories.floor_plans import FloorPlanRepository
from stream_processor.views.zones import read_sites, read_zones
from stream_processor.web.auth import require_operator
from stream_processor.web.dependencies import AppStateDependency
from stream_processor.web.routes.public import FeatureCollection

Site = Annotated[str, Query(pattern=INDOOR_NAME_PATTERN)]
PLAN_BODY = {"required": True, "content": {"application/geo+json": {"schema": {"type": "object"}}}}

router = APIRouter()
_operator_router = APIRouter(
    tags=["operator"], dependencies=[Depends(require_operator)], responses={401: {}}
)


@router.get("/sites", tags=["public"], name="sites")
async def list_sites(state: AppStateDependency) -> list[str]:
    """List the indoor sites that have a public zone."""
    return await read_sites(state.store)


@router.get("/zones", tags=["public"], response_model=FeatureCollection, name="zones")
async def list_zones(state: AppStateDependency, site: Site) -> Response:
    """List a site's zones as polygons in its meters, with presence, entries, exits and flows."""
    features = await read_zones(state.store, site)
    template = b'{"type":"FeatureCollection","matched":%d,"next":null,"features":[%b]}'
    body = template % (len(features), b",".join(features))
    return Response(body, media_type="application/geo+json")


@_operator_router.put(
    "/floor-plan", name="set_floor_plan", openapi_extra={"requestBody": PLAN_BODY}
)
async def replace_floor_plan(
    request: Request,
    state: AppStateDependency,
    site: Site,
    width_m: PositiveLength | None = None,
    height_m: PositiveLength | None = None,
) -> dict[str, int]:
    """Set a site's zones from GeoJSON. `width_m` and `height_m` scale a plan in degrees."""
    if (width_m is None) != (height_m is None):
        raise HTTPException(422, "width_m and height_m must come together")
    content, size_m = await request.body(), (width_m, height_m) if width_m and height_m else None
    try:
        plan = await asyncio.to_thread(parse_plan, content, "body", size_m, "width_m and height_m")
        return {"zones": await set_floor_plan(state.store, site, plan)}
    except ServiceUnavailableError:
        raise
    except HubbubError as error:
        raise HTTPException(422, str(error)) from None


@_operator_router.delete(
    "/floor-plan", status_code=204, responses={404: {}}, name="delete_floor_plan"
)
async def delete_floor_plan(state: AppStateDependency, site: Site) -> None:
    """Delete a site's plan, so that it uses the grid."""
    if not await FloorPlanRepository(state.store).delete_plan(site):
        raise HTTPException(404, "the site has no floor plan")


router.include_router(_operator_router)
