"""Stores a site's floor plan, within the limits of the live zones."""

import re
from collections.abc import Sequence

import shapely

from edge_agent.errors import HubbubError
from edge_agent.limits import MAX_INDOOR_M
from edge_agent.rejections import RejectionCode
from edge_agent.schema import INDOOR_NAME_PATTERN
from stream_processor.analytics.indoor.zones import Zone
from stream_processor.model.indoor import MAX_FLOORS, MAX_SITES, MAX_ZONES
from stream_processor.storage.base import Store
from stream_processor.storage.repositories.floor_plans import FloorPlanRepository, StoredPlan

MAX_VERTEX_COUNT = 100_000


async def set_floor_plan(store: Store, site: str, plan: Sequence[Zone]) -> int:
    """Replace the plan of `site`, and return its number of zones.

    Raises:
        HubbubError: `site` is no valid name, or a limit is exceeded.
    """
    if not (
        re.fullmatch(INDOOR_NAME_PATTERN, site) and site == site.encode(errors="replace").decode()
    ):
        raise HubbubError(RejectionCode.INVALID_SITE.message)
    floors = {zone.floor for zone in plan} - {None} or {None}
    if len(floors) > MAX_FLOORS:
        raise HubbubError(f"the plan has {len(floors)} floors, but the limit is {MAX_FLOORS}")
    zone_count = len(
        {(z.name, floor) for z in plan for floor in floors if z.floor in (None, floor)}
    )
    coordinates_m = shapely.get_coordinates([zone.shape for zone in plan])
    repository = FloorPlanRepository(store)
    for description, count, limit in (
        ("the plan's number of zones", zone_count, MAX_ZONES),
        ("the plan's number of vertices", len(coordinates_m), MAX_VERTEX_COUNT),
        ("the plan's largest coordinate", abs(coordinates_m).max(), MAX_INDOOR_M),
        ("the number of sites with a plan", len({site, *await repository.list_sites()}), MAX_SITES),
    ):
        if not count <= limit:
            raise HubbubError(f"{description} would be {count:g}, but the limit is {limit:g}")
    await repository.save_plan(site, StoredPlan.from_zones(plan))
    return zone_count
