"""The parts of an OpenStreetMap extract that Hubbub uses."""

from dataclasses import dataclass

import polars as pl

OSM_CREDIT = "© OpenStreetMap contributors"
SIMULATED_CREDIT = "Simulated street network"

_COORDINATES = pl.List(pl.Float64)

STREET_SCHEMA = pl.Schema(
    {
        "way": pl.Int64(),  # not unique: a way that leaves the extract and returns has two rows
        "name": pl.String(),
        "highway": pl.String(),
        "lanes": pl.Int16(),
        "maxspeed_kmh": pl.Float64(),
        "is_oneway": pl.Boolean(),
        "is_tunnel": pl.Boolean(),
        "is_bridge": pl.Boolean(),
        "is_walkable": pl.Boolean(),
        "lat": _COORDINATES,
        "lon": _COORDINATES,
    }
)
RAILWAY_SCHEMA = pl.Schema(
    {
        "way": pl.Int64(),
        "name": pl.String(),
        "railway": pl.String(),
        "is_tunnel": pl.Boolean(),
        "lat": _COORDINATES,
        "lon": _COORDINATES,
    }
)
BUILDING_SCHEMA = pl.Schema(
    {"name": pl.String(), "building": pl.String(), "lat": _COORDINATES, "lon": _COORDINATES}
)
VENUE_SCHEMA = pl.Schema(
    {
        "name": pl.String(),
        "key": pl.String(),  # the tag's key, such as amenity
        "category": pl.String(),  # the tag's value, such as cafe
        "lat": pl.Float64(),
        "lon": pl.Float64(),
        "outline_lat": _COORDINATES,  # null for a venue that is mapped as a point
        "outline_lon": _COORDINATES,
    }
)


@dataclass(frozen=True, eq=False)
class OsmExtract:
    """Frames of the schemas above, in WGS 84 degrees. A tag that is missing or invalid is null.

    An outline is a closed outer ring. Instances hash by identity, so they can be cache keys.
    """

    streets: pl.DataFrame
    railways: pl.DataFrame
    buildings: pl.DataFrame
    venues: pl.DataFrame
    credit: str = OSM_CREDIT
