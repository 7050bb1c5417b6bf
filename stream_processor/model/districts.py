"""A district of a city."""

from typing import Any, NamedTuple


class District(NamedTuple):
    name: str
    shape: Any  # a valid shapely Polygon or MultiPolygon, in WGS 84 degrees
