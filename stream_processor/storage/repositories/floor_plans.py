"""The operator's floor plans, by site."""

from collections.abc import Sequence
from typing import Literal, Self

import shapely
from pydantic import BaseModel

from stream_processor.analytics.indoor.zones import Zone
from stream_processor.storage import keys
from stream_processor.storage.base import Store, WriteBatch
from stream_processor.storage.repositories.durable_hashes import StoreVersion
from stream_processor.storage.repositories.json_models import read_all_models


class StoredPlan(BaseModel):
    """`polygons` has each one's name, floor and outline as well-known text in meters."""

    v: Literal[1] = 1
    polygons: list[tuple[str, str | None, str]]

    @classmethod
    def from_zones(cls, zones: Sequence[Zone]) -> Self:
        return cls(polygons=[(zone.name, zone.floor, zone.shape.wkt) for zone in zones])

    def to_zones(self) -> list[Zone]:
        return [Zone(name, floor, shapely.from_wkt(wkt)) for name, floor, wkt in self.polygons]


def get_plan_revision(version: StoreVersion) -> str:
    """Return a value that changes with every write of a plan."""
    return version.revisions.get(keys.FLOOR_PLANS, "")


class FloorPlanRepository:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def read_plans(self) -> dict[str, StoredPlan]:
        return await read_all_models(self._store, keys.FLOOR_PLANS, StoredPlan)

    async def list_sites(self) -> list[str]:
        return await self._store.list_fields(keys.FLOOR_PLANS)

    async def save_plan(self, site: str, plan: StoredPlan) -> None:
        writes = WriteBatch()
        writes.set_fields(keys.FLOOR_PLANS, {site: plan.model_dump_json()})
        await self._store.commit(writes)

    async def delete_plan(self, site: str) -> bool:
        """Delete the plan of `site`, and return whether it had one."""
        if site not in await self.list_sites():
            return False
        writes = WriteBatch()
        writes.delete_fields(keys.FLOOR_PLANS, [site])
        return await self._store.commit(writes)
