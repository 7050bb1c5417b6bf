"""Evidence for or against the mode `rail`, from the railways of an OpenStreetMap extract."""

import functools
from typing import NamedTuple

import numpy as np
import polars as pl
lazy import shapely

from stream_processor.analytics.geo.projection import project_to_meters
from stream_processor.analytics.mobility.waypoints import NO_STAY, WaypointArray
from stream_processor.model.arrays import FloatArray
from stream_processor.model.osm import OsmExtract

NEAR_M, FAR_M = 15.0, 100.0  # each plus the accuracy of the fix
MAX_ACCURACY_M = 100.0
# No labeled data set has an extract, so these log-odds are set by hand. Streets follow tram lines
# and pass above tunnels, so those are weak evidence.
ON_TRACK_LOG_ODDS, ON_SHARED_TRACK_LOG_ODDS, OFF_TRACK_LOG_ODDS = 6.0, 0.5, -6.0


class _RailwayIndex(NamedTuple):
    origin: tuple[float, float]
    bounds: tuple[float, float, float, float]  # of the extract, in meters from `origin`
    exclusive: shapely.STRtree
    shared: shapely.STRtree


def compute_rail_log_odds(waypoints: WaypointArray, extract: OsmExtract) -> FloatArray:
    """Return the log-odds that each waypoint adds to `rail`. They are 0 outside `extract`."""
    log_odds = np.zeros(len(waypoints))
    if extract.railways.is_empty():
        return log_odds
    index = _build_index(extract)
    offsets = project_to_meters(waypoints["lat"], waypoints["lon"], *index.origin)
    west, south, east, north = index.bounds
    rows = np.flatnonzero(
        (offsets.real >= west)
        & (offsets.real <= east)
        & (offsets.imag >= south)
        & (offsets.imag <= north)
        & (waypoints["stay"] == NO_STAY)
        & (waypoints["accuracy_m"] <= MAX_ACCURACY_M)
    )
    points = shapely.points(offsets.real[rows], offsets.imag[rows])
    errors_m = waypoints["accuracy_m"][rows]
    log_odds[rows] = OFF_TRACK_LOG_ODDS
    for trees, radius_m, value in (
        ((index.exclusive, index.shared), FAR_M, 0),
        ((index.shared,), NEAR_M, ON_SHARED_TRACK_LOG_ODDS),
        ((index.exclusive,), NEAR_M, ON_TRACK_LOG_ODDS),
    ):
        for tree in trees:
            log_odds[rows[tree.query(points, "dwithin", radius_m + errors_m)[0]]] = value
    return log_odds


@functools.lru_cache(maxsize=1)
def _build_index(extract: OsmExtract) -> _RailwayIndex:
    is_shared = pl.col("is_tunnel").fill_null(False) | pl.col("railway").eq_missing("tram")
    nodes = extract.railways.select("lat", "lon", is_shared=is_shared).with_row_index("line")
    nodes = nodes.explode("lat", "lon")
    origin = float(nodes["lat"][0]), float(nodes["lon"][0])
    offsets = project_to_meters(nodes["lat"].to_numpy(), nodes["lon"].to_numpy(), *origin)
    positions, lines = np.column_stack([offsets.real, offsets.imag]), nodes["line"].to_numpy()
    is_segment = lines[1:] == lines[:-1]
    segments = shapely.linestrings(np.stack([positions[:-1], positions[1:]], axis=1)[is_segment])
    is_shared_segment = nodes["is_shared"].to_numpy()[1:][is_segment]

    streets = extract.streets.select("lat", "lon").explode("lat", "lon")
    covered = np.append(
        offsets, project_to_meters(streets["lat"].to_numpy(), streets["lon"].to_numpy(), *origin)
    )
    west, south = covered.real.min() - FAR_M, covered.imag.min() - FAR_M
    return _RailwayIndex(
        origin,
        (west, south, covered.real.max() + FAR_M, covered.imag.max() + FAR_M),
        shapely.STRtree(segments[~is_shared_segment]),
        shapely.STRtree(segments[is_shared_segment]),
    )
