"""POI names (the `name` column), from the venues of an OpenStreetMap extract."""

from functools import lru_cache

import numpy as np
import polars as pl
lazy from scipy.spatial import KDTree

from stream_processor.analytics.geo.cartesian import convert_to_cartesian
from stream_processor.model.arrays import IntArray
from stream_processor.model.osm import OsmExtract

MAX_DISTANCE_M = 25.0
# A venue with another name must be this much farther from the POI than the nearest one.
MARGIN_M = 15.0
CANDIDATE_COUNT = 8


def add_poi_names(pois: pl.DataFrame, extract: OsmExtract | None) -> pl.DataFrame:
    """Return `pois` with a `name` column, which is null unless one venue clearly matches."""
    if extract is None or pois.is_empty():
        return pois.with_columns(name=pl.lit(None, pl.String))
    tree, names, all_codes = _index_venues(extract)
    distances_m, indices = tree.query(
        convert_to_cartesian(pois["lat"].to_numpy(), pois["lon"].to_numpy()),
        CANDIDATE_COUNT,
        distance_upper_bound=MAX_DISTANCE_M + MARGIN_M,
    )
    name_codes = all_codes[indices]
    is_rival = (name_codes != name_codes[:, :1]) & (distances_m < distances_m[:, :1] + MARGIN_M)
    is_match = (distances_m[:, 0] <= MAX_DISTANCE_M) & ~is_rival.any(axis=1)
    return pois.with_columns(name=names.gather(np.where(is_match, indices[:, 0], len(names) - 1)))


@lru_cache(maxsize=1)
def _index_venues(extract: OsmExtract) -> tuple[KDTree, pl.Series, IntArray]:
    """Return a tree of the venues, and their names and name codes, with one more for no venue."""
    venues = extract.venues
    points = convert_to_cartesian(venues["lat"].to_numpy(), venues["lon"].to_numpy())
    names = venues["name"].extend_constant(None, 1)
    return KDTree(points), names, names.str.to_lowercase().rank("dense").fill_null(0).to_numpy()
