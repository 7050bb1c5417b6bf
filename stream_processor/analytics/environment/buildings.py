"""The evidence that the buildings of an OpenStreetMap extract give about stays."""

import functools
from typing import Any, NamedTuple

import numpy as np
import polars as pl
lazy import shapely

from stream_processor.model.arrays import FloatArray
from stream_processor.model.earth import METERS_PER_DEGREE
from stream_processor.model.osm import OsmExtract
from stream_processor.model.records import E7, StayArray

# Values of the tag `building`.
OPEN_STRUCTURES = ("roof", "carport", "shelter", "grandstand", "ruins", "construction", "bridge")
PRIVATE_BUILDINGS = (
    *("apartments", "bungalow", "detached", "dormitory", "house", "residential", "terrace"),
    *("semidetached_house", "office", "industrial", "warehouse"),
)
PUBLIC_BUILDINGS = (
    *("cathedral", "chapel", "church", "mosque", "synagogue", "temple", "civic", "public"),
    *("library", "museum", "theatre", "retail", "supermarket", "kiosk", "sports_hall", "stadium"),
    *("train_station", "transportation"),
)

# The error of a stay's center is a share of its fixes' accuracy, because fixes err together.
ERROR_SHARE, MIN_ERROR_M, DEFAULT_ACCURACY_M, MAX_ACCURACY_M = 0.5, 4.0, 20.0, 100.0
# Away from any mapped building, the extract may end or omit them, so it gives no evidence.
MAX_MAPPED_DISTANCE_M = 300.0
BUILT_SHARE = 0.25  # of a town's area: the share inside buildings that is no evidence
MIN_INSIDE_SHARE, MAX_INSIDE_SHARE = 0.04, 0.8
BUILDING_USE_LOG_ODDS = 1.5

# Equally likely points of a two-dimensional standard normal distribution, on a sunflower spiral.
_POINT_COUNT = 16
_ERROR_OFFSETS = np.sqrt(-2 * np.log(1 - (np.arange(_POINT_COUNT) + 0.5) / _POINT_COUNT)) * np.exp(
    1j * np.pi * (3 - np.sqrt(5)) * np.arange(_POINT_COUNT)
)


class BuildingEvidence(NamedTuple):
    """Log-odds for each stay, which are 0 without evidence."""

    indoor: FloatArray
    public: FloatArray


def compute_building_evidence(stays: StayArray, extract: OsmExtract | None) -> BuildingEvidence:
    """Weigh the share of each stay's likely positions that is inside buildings, and their use."""
    evidence = BuildingEvidence(np.zeros(len(stays)), np.zeros(len(stays)))
    if extract is None or extract.buildings.is_empty():
        return evidence
    tree, uses = _build_index(extract)
    lat, lon = stays["lat_e7"] / E7, stays["lon_e7"] / E7
    accuracy_m = np.where(stays["accuracy_m"] > 0, stays["accuracy_m"], DEFAULT_ACCURACY_M)
    lon_scale = 1 / np.cos(np.radians(lat)).clip(0.01)

    margin = MAX_MAPPED_DISTANCE_M / METERS_PER_DEGREE
    areas = shapely.box(
        lon - margin * lon_scale, lat - margin, lon + margin * lon_scale, lat + margin
    )
    mapped_rows = tree.query_nearest(shapely.points(lon, lat), all_matches=False)
    is_mapped = shapely.intersects(areas[mapped_rows[0]], tree.geometries[mapped_rows[1]])
    rows = mapped_rows[0][is_mapped & (accuracy_m[mapped_rows[0]] <= MAX_ACCURACY_M)]

    error_m = np.maximum(ERROR_SHARE * accuracy_m[rows], MIN_ERROR_M)
    offsets = np.outer(error_m / METERS_PER_DEGREE, _ERROR_OFFSETS)
    points = shapely.points(
        (lon[rows, None] + offsets.real * lon_scale[rows, None]).ravel(),
        (lat[rows, None] + offsets.imag).ravel(),
    )
    point_indices, building_indices = tree.query(points, predicate="intersects")
    is_inside, use = np.zeros(len(points)), np.zeros(len(points))
    is_inside[point_indices], use[point_indices] = 1, uses[building_indices]
    share = is_inside.reshape(offsets.shape).mean(axis=1).clip(MIN_INSIDE_SHARE, MAX_INSIDE_SHARE)
    evidence.indoor[rows] = np.log(share / BUILT_SHARE * (1 - BUILT_SHARE) / (1 - share))
    evidence.public[rows] = BUILDING_USE_LOG_ODDS * use.reshape(offsets.shape).mean(axis=1)
    return evidence


@functools.lru_cache(maxsize=1)
def _build_index(extract: OsmExtract) -> tuple[Any, FloatArray]:
    """Return an STRtree of the enclosed buildings, and their use: 1 public, -1 private or 0."""
    kind = pl.col("building").fill_null("")
    buildings = extract.buildings.filter(~kind.is_in(OPEN_STRUCTURES), pl.col("lat").list.len() > 3)
    corners = buildings.select("lon", "lat").with_row_index().explode("lon", "lat")
    rings = shapely.linearrings(
        corners.select("lon", "lat").to_numpy(), indices=corners["index"].to_numpy()
    )
    uses = buildings.select(
        kind.is_in(PUBLIC_BUILDINGS).cast(pl.Float64) - kind.is_in(PRIVATE_BUILDINGS)
    )
    return shapely.STRtree(shapely.polygons(rings)), uses.to_series().to_numpy()
