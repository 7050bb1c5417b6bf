"""Encodes and reads the `zones` view, whose ids start with their site."""

from functools import lru_cache
from urllib.parse import unquote

import shapely
from pydantic_core import to_json

from stream_processor.analytics.indoor.crossings import build_zone_id
from stream_processor.analytics.indoor.live_counts import ZoneCounts
from stream_processor.model.indoor import MAX_ZONES
from stream_processor.storage.base import Store
from stream_processor.storage.repositories.public_views import PublicViewRepository


@lru_cache(4 * MAX_ZONES)
def _encode_shape(shape: shapely.Geometry) -> tuple[bytes, float, float]:
    """Return the GeoJSON of `shape`, and the coordinates of a point inside it."""
    point = shape.representative_point()
    geometry = shapely.to_geojson(shapely.orient_polygons(shape)).encode()
    return geometry, round(point.x, 2), round(point.y, 2)


def encode_zone(site: str, zone_id: str, counts: ZoneCounts) -> bytes:
    """Return the zone as a GeoJSON Feature in the meters of `site`."""
    geometry, x_m, y_m = _encode_shape(counts.zone.shape)
    properties = {
        "site": site,
        "floor": counts.zone.floor,
        "zone": counts.zone.name,
        "x_m": x_m,
        "y_m": y_m,
        "date": counts.day,
        "present": counts.present,
        "entered": counts.entered,
        "left": counts.left,
        "flows": counts.flows,
    }
    template = b'{"type":"Feature","id":%b,"geometry":%b,"properties":%b}'
    return template % (to_json(zone_id), geometry, to_json(properties))


def get_site(zone_id: str) -> str:
    return unquote(zone_id.partition("/")[0])


async def read_sites(store: Store) -> list[str]:
    """Return the sites that have a public zone, in order."""
    return sorted(set(map(get_site, await PublicViewRepository(store).list_ids("zones"))))


async def read_zones(store: Store, site: str) -> list[bytes]:
    """Return the GeoJSON Features of `site`, in order of id."""
    repository, prefix = PublicViewRepository(store), build_zone_id(site, "")
    ids = sorted(key for key in await repository.list_ids("zones") if key.startswith(prefix))
    return list(filter(None, await repository.read_items("zones", ids))) if ids else []
