"""Builds the trips and legs tables from stays and travel points."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
lazy import shapely

from edge_agent.schema import ACTIVITIES, MODES, Correction
from stream_processor.analytics.mobility import modes
from stream_processor.analytics.mobility.leg_corrections import correct_legs
from stream_processor.analytics.mobility.mode_features import compute_step_durations_s
from stream_processor.analytics.mobility.waypoints import NO_STAY, WaypointArray, find_run_bounds
from stream_processor.model.arrays import IntArray
from stream_processor.model.earth import METERS_PER_DEGREE
from stream_processor.model.records import StayArray, select_records

PATH_TOLERANCE_M = 15.0
ACTIVITY_OF_MODE = dict(zip(MODES, ("walking", "cycling", *3 * ["vehicle"]), strict=True))
TRIP_ID_BITS, TRIP_ID_MULTIPLIER = 48, 0x9E3779B97F4A7C15

# A leg that is a whole trip of one step, or mostly long gaps, has only a mean speed as evidence.
MIN_LONG_GAP_S, MAX_GAP_SHARE = 1_800, 0.8
MIN_WALKING_MPS, MAX_WALKING_MPS, MIN_VEHICLE_MPS, MIN_RAIL_MPS = 0.3, 2.0, 6.0, 35.0


def build_trips_and_legs(
    waypoints: WaypointArray,
    step_modes: IntArray,
    stays: StayArray,
    place_ids: pl.Series,
    corrections: Mapping[int, Sequence[Correction]],
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the trips and the legs, with the device's `key` and times in Unix milliseconds.

    Args:
        waypoints: The result of `build_waypoints` for `stays`.
        step_modes: The result of `classify_steps` for `waypoints`.
        stays: Stays sorted by device and start.
        place_ids: The place of each stay.
        corrections: The corrections of each device key, oldest first.
    """
    trips = _build_trips(waypoints, stays, place_ids)
    legs = _build_legs(waypoints, step_modes)
    legs = legs.hstack(trips.select("trip", "from_place", "to_place")[legs["trip_row"]])
    legs = correct_legs(legs, corrections)
    longest = legs.group_by("trip_row", maintain_order=True).agg(
        pl.col("mode", "corrected").get(pl.col("distance_m").arg_max())
    )
    inferred = pl.col("mode").replace_strict(ACTIVITY_OF_MODE, return_dtype=pl.String)
    trips = trips.hstack(longest.select("mode", "corrected")).with_columns(
        activity=pl.when("corrected").then(inferred).otherwise(pl.coalesce("activity", inferred))
    )
    return trips, legs


def _build_trips(waypoints: WaypointArray, stays: StayArray, place_ids: pl.Series) -> pl.DataFrame:
    first, last = (select_records(waypoints, rows) for rows in find_run_bounds(waypoints["trip"]))
    places = place_ids.extend_constant(None, 1)  # for NO_STAY
    activities = np.append(stays["trip_activity"], -1)[last["stay"]]
    hashes = (first["device"] + first["time"].astype(np.uint64)) * np.uint64(TRIP_ID_MULTIPLIER)
    trip_ids = [f"t{value:012x}" for value in (hashes >> 64 - TRIP_ID_BITS).tolist()]
    return pl.DataFrame(
        {
            "key": first["device"],
            "trip": pl.Series(trip_ids, dtype=pl.String),
            "start": first["time"],
            "end": last["time"],
            "from_place": places.gather(first["stay"]),
            "to_place": places.gather(last["stay"]),
            "distance_m": last["path_m"].round(),
            "activity": pl.Series([*ACTIVITIES, None]).gather(activities),
            **{
                f"{end}_{name}": ends[name].round(6)
                for end, ends in (("from", first), ("to", last))
                for name in ("lat", "lon")
            },
            "path": _encode_paths(select_records(waypoints, waypoints["is_vertex"])),
        }
    )


def _encode_paths(vertices: WaypointArray) -> pl.Series:
    """Return each trip's simplified path as WKT. Longitudes continue past the antimeridian."""
    if not len(vertices):
        return pl.Series(dtype=pl.String)
    first, _ = find_run_bounds(vertices["trip"])
    turns = np.rint(np.diff(vertices["lon"], prepend=0) / 360).cumsum()
    lon = vertices["lon"] - 360 * (turns - turns[first][vertices["trip"]])
    lines = shapely.linestrings(lon, vertices["lat"], indices=vertices["trip"])
    tolerance = PATH_TOLERANCE_M / METERS_PER_DEGREE
    simplified = shapely.simplify(lines, tolerance, preserve_topology=False)
    return pl.Series(shapely.to_wkt(simplified, rounding_precision=6).tolist(), dtype=pl.String)


def _build_legs(waypoints: WaypointArray, step_modes: IntArray) -> pl.DataFrame:
    first, last = find_run_bounds(waypoints["trip"] * len(MODES) + step_modes)
    durations_s = compute_step_durations_s(waypoints)
    origins = first - (np.diff(waypoints["trip"], prepend=-1)[first] == 0)

    def sum_by_leg(values: np.ndarray) -> np.ndarray:
        return np.asarray(np.diff(values.cumsum()[last], prepend=0))

    path_m = waypoints["path_m"].round()  # so that the legs add up to their trip
    has_evidence = (
        (waypoints["activity"] > 0) | (waypoints["mode"] >= 0) | (step_modes == modes.AIR)
    )
    legs = pl.DataFrame(
        {
            "key": waypoints["device"][first],
            "trip_row": waypoints["trip"][first],
            "start": waypoints["time"][origins],
            "end": waypoints["time"][last],
            "mode": pl.Series(MODES).gather(step_modes[first]),
            "distance_m": path_m[last] - path_m[origins],
            "step_count": sum_by_leg(durations_s > 0),
            "gap_s": sum_by_leg(durations_s * (durations_s > MIN_LONG_GAP_S)),
            "has_evidence": sum_by_leg(has_evidence) > 0,
            "has_points": sum_by_leg(waypoints["stay"] == NO_STAY) > 0,
        }
    )
    duration_s = (pl.col("end") - pl.col("start")) / 1000
    speed_mps = pl.col("distance_m") / duration_s
    is_gap = pl.col("gap_s") > MAX_GAP_SHARE * duration_s
    is_unobserved = is_gap | (pl.col("step_count").sum().over("trip_row") <= 1)
    is_idle = is_gap & (speed_mps < MIN_WALKING_MPS) & pl.col("has_points")
    return legs.with_columns(
        mode=pl.when(~is_unobserved | pl.col("has_evidence"))
        .then("mode")
        .when(speed_mps >= MIN_RAIL_MPS)
        .then(pl.lit("rail"))
        .when(speed_mps >= MIN_VEHICLE_MPS)
        .then(pl.lit("road"))
        .when(speed_mps <= MAX_WALKING_MPS, ~is_idle)
        .then(pl.lit("walking"))
    )
