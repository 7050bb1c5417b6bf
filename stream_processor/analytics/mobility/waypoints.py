"""Assembles trips from stays and travel points, as one array of waypoints.

A trip's waypoints are the center of the stay that it leaves, the travel points, and the center of
the stay that it reaches. A trip at the start or the end of a recording lacks one of the stays.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_processor.analytics.geo.distance import compute_haversine_m
from stream_processor.analytics.geo.projection import project_to_meters
from stream_processor.analytics.kernels import compile_kernel
from stream_processor.analytics.mobility.candidates import MAX_OBSERVED_GAP_MS
from stream_processor.analytics.mobility.parameters import PRESETS
from stream_processor.analytics.mobility.plausibility import (
    MAX_AIR_MPS,
    MAX_TELEPORT_MS,
    MIN_TELEPORT_M,
    is_impossible_step,
)
from stream_processor.analytics.mobility.stay_detector import (
    ASSUMED_ACCURACY_M,
    MIN_STATED_TRAVEL_MS,
)
from stream_processor.analytics.mobility.travel_points import TravelPointArray
from stream_processor.model.arrays import BoolArray, IntArray
from stream_processor.model.records import (
    E7,
    Record,
    RecordArray,
    StayArray,
    concatenate_records,
    select_records,
)
from stream_processor.model.samples import TIME_BITS
from stream_processor.settings.device import StaySettings

NO_STAY = -1
COARSE_ACCURACY_M = PRESETS["field"].coarse_accuracy_m
MIN_COARSE_INTERVAL_MS = 120_000

# A point is an outlier if it was reached faster than SPIKE_MPS, and the path through it is more
# than SPIKE_RATIO times the direct distance. Above JUMP_MPS, so is a run of MAX_JUMP_POINTS.
SPIKE_MPS, SPIKE_RATIO = 8.0, 3.0
WALK_SPIKE_MPS = 3.0  # replaces SPIKE_MPS after a step that was SPIKE_RATIO times slower
JUMP_MPS, MAX_JUMP_POINTS = 50.0, 4

VERTEX_SPACING_M = 30.0  # plus both accuracies; shorter steps are mostly jitter
MIN_GAP_MPS = 1.0  # a long gap with a lower mean speed is not known to be travel
MIN_EXTENT_M = 100.0  # beyond the accuracies, for a trip that lacks a stay at one end
MIN_STRAIGHTNESS = 0.8  # of a trip that leaves a stay and has only two points
MIN_LOOP_EXTENT_M = 200.0  # a smaller loop back to the same place is drift

WAYPOINT_DTYPE = np.dtype(
    [
        ("time", "<i8"),
        ("lat", "<f8"),
        ("lon", "<f8"),
        ("path_m", "<f8"),  # the distance along the trip
        ("step_m", "<f8"),  # from the previous waypoint
        ("device", "<u8"),
        ("trip", "<i8"),  # consecutive from 0
        ("stay", "<i8"),  # the row of the stay that this is the center of, or NO_STAY
        ("stated_mps", "<f4"),  # the mean speed of the step to it, if the app stated one, or 0
        ("accuracy_m", "<f4"),
        ("has_accuracy", "?"),
        ("activity", "i1"),
        ("mode", "i1"),
        ("is_vertex", "?"),  # of the path along which distance is measured
    ],
    align=True,
)
type WaypointArray = RecordArray


def build_waypoints(
    stays: StayArray, place_ids: pl.Series, points: TravelPointArray, settings: StaySettings
) -> WaypointArray:
    """Return the waypoints of all trips, sorted by device and time.

    Args:
        stays: Stays sorted by device and start.
        place_ids: The place of each stay.
        points: Travel points in any order.
        settings: `max_silence_s` is the longest gap that a trip can span.
    """
    if not len(stays) + len(points):
        return np.zeros(0, WAYPOINT_DTYPE)
    waypoints = _merge_stays_and_points(stays, points)
    waypoints = select_records(waypoints, _find_informative(waypoints))
    waypoints = select_records(waypoints, _find_inliers(waypoints))
    _measure_steps(waypoints)
    is_start = _find_trip_starts(waypoints, stays, settings.max_silence_s * 1000)
    waypoints["trip"] = is_start.cumsum() - 1
    waypoints["step_m"][is_start] = 0
    _measure_paths(waypoints)
    is_travel = _find_travel(waypoints, place_ids.rank("dense").cast(pl.Int64).to_numpy())
    waypoints = select_records(waypoints, is_travel[waypoints["trip"]])
    waypoints["trip"] = (is_travel.cumsum() - 1)[waypoints["trip"]]
    _apply_stored_trips(waypoints, stays)
    return waypoints


def find_run_bounds(labels: NDArray[np.integer]) -> tuple[IntArray, IntArray]:
    """Return the first and the last row of each run of equal `labels`, which are not negative."""
    return np.flatnonzero(np.diff(labels, prepend=-1)), np.flatnonzero(np.diff(labels, append=-1))


def _merge_stays_and_points(stays: StayArray, points: TravelPointArray) -> WaypointArray:
    """Return both ends of each stay and the points between stays. `trip` numbers those sections."""
    devices = np.union1d(stays["device"], points["device"])
    stay_offsets, point_offsets = (
        devices.searchsorted(records["device"]) << TIME_BITS for records in (stays, points)
    )
    order = np.argsort(point_offsets + points["time"], kind="stable")
    points, point_keys = select_records(points, order), (point_offsets + points["time"])[order]
    start_keys, end_keys = stay_offsets + stays["start"], stay_offsets + stays["end"]

    travel = _create_waypoints(points, "time")
    travel["activity"], travel["mode"] = points["activity"], points["mode"]
    travel["has_accuracy"] = points["accuracy_m"] > 0
    sections = ((start_keys + end_keys) // 2).searchsorted(point_keys) + (point_keys >> TIME_BITS)
    _spread_stated_modes(travel, points, sections)
    is_outside = start_keys.searchsorted(point_keys) == end_keys.searchsorted(point_keys)

    arrivals, departures = _create_waypoints(stays, "start"), _create_waypoints(stays, "end")
    arrivals["stay"] = departures["stay"] = np.arange(len(stays))
    parts = select_records(travel, is_outside), arrivals, departures
    # A stay's first fix precedes its center, and a stay's end precedes an adjacent stay's start.
    stay_rows = 3 * np.arange(len(stays))
    ranks = np.concatenate(
        [3 * start_keys.searchsorted(point_keys[is_outside]), stay_rows + 1, stay_rows + 2]
    )
    order = np.lexsort((ranks, np.concatenate([point_keys[is_outside], start_keys, end_keys])))
    waypoints = select_records(concatenate_records(parts, WAYPOINT_DTYPE), order)
    is_new_device = np.append(False, waypoints["device"][1:] != waypoints["device"][:-1])
    waypoints["trip"] = ((ranks[order] % 3 == 2) | is_new_device).cumsum()
    return waypoints


def _create_waypoints(records: RecordArray, time_field: str) -> WaypointArray:
    waypoints = np.zeros(len(records), WAYPOINT_DTYPE)
    waypoints["device"], waypoints["time"] = records["device"], records[time_field]
    waypoints["lat"], waypoints["lon"] = records["lat_e7"] / E7, records["lon_e7"] / E7
    waypoints["accuracy_m"] = np.where(
        records["accuracy_m"], records["accuracy_m"], ASSUMED_ACCURACY_M
    )
    waypoints["stay"], waypoints["activity"], waypoints["mode"] = NO_STAY, -1, -1
    return waypoints


def _spread_stated_modes(
    waypoints: WaypointArray, points: TravelPointArray, sections: IntArray
) -> None:
    """Apply what an app stated at both ends of a segment, such as a Timeline activity, to it."""
    rows = np.flatnonzero(points["mode"] >= 0)
    first, last = rows[:-1], rows[1:]
    is_segment = (points["mode"][first] == points["mode"][last]) & (
        sections[first] == sections[last]
    )
    has_mean_speed = (
        is_segment
        & (last == first + 1)
        & (points["speed_mps"][first] == points["speed_mps"][last])
        & (points["time"][last] - points["time"][first] >= MIN_STATED_TRAVEL_MS)
    )
    waypoints["stated_mps"][last[has_mean_speed]] = points["speed_mps"][last[has_mean_speed]]
    if len(rows):
        modes = np.repeat(np.where(is_segment, points["mode"][first], -1), last - first)
        covered = waypoints["mode"][rows[0] : rows[-1]]
        np.maximum(covered, modes, out=covered)


@compile_kernel
def _compute_distance_m(waypoint: Record, other: Record) -> float:
    return compute_haversine_m(waypoint.lat, waypoint.lon, other.lat, other.lon)


@compile_kernel
def _find_informative(waypoints: WaypointArray) -> BoolArray:
    """Return a mask without the coarse points that are close to a neighbor in time or in space."""
    is_kept = np.ones(len(waypoints), np.bool_)
    for is_forward in (False, True):  # backward, only precise neighbors count
        neighbor_row = -1
        for index in range(len(waypoints)):
            row = index if is_forward else len(waypoints) - 1 - index
            waypoint, neighbor = waypoints[row], waypoints[neighbor_row]
            is_coarse = waypoint.accuracy_m > COARSE_ACCURACY_M and waypoint.stay == NO_STAY
            if is_coarse and neighbor_row >= 0 and neighbor.trip == waypoint.trip:
                is_kept[row] &= abs(
                    waypoint.time - neighbor.time
                ) >= MIN_COARSE_INTERVAL_MS and _compute_distance_m(waypoint, neighbor) > 2 * (
                    waypoint.accuracy_m + neighbor.accuracy_m
                )
            if not is_coarse or (is_forward and is_kept[row]):
                neighbor_row = row
    return is_kept


@compile_kernel
def _find_inliers(waypoints: WaypointArray) -> BoolArray:
    """Return a mask without the runs of points that jump away from the path and back."""
    is_inlier, row, previous_mps = np.ones(len(waypoints), np.bool_), 1, np.inf
    while row < len(waypoints):
        origin, first = waypoints[row - 1], waypoints[row]
        jump_m, jump_s = _compute_distance_m(origin, first), (first.time - origin.time) / 1000
        max_count = 0
        if is_impossible_step(jump_m, jump_s):
            max_count = len(waypoints)
        elif jump_m > min(SPIKE_MPS, max(WALK_SPIKE_MPS, SPIKE_RATIO * previous_mps)) * jump_s:
            max_count = MAX_JUMP_POINTS if jump_m > JUMP_MPS * jump_s else 1
        previous_mps = jump_m / jump_s if first.trip == origin.trip else np.inf
        for end in range(row + 1, min(row + max_count + 1, len(waypoints))):
            last, target = waypoints[end - 1], waypoints[end]
            if (
                target.trip != origin.trip
                or last.mode >= 0
                or last.time - first.time > MAX_TELEPORT_MS
            ):
                break
            detour_m = jump_m + _compute_distance_m(last, target)
            if detour_m > SPIKE_RATIO * _compute_distance_m(origin, target):
                is_inlier[row:end] = False
                row = end
                break
        row += 1
    return is_inlier


@compile_kernel
def _measure_steps(waypoints: WaypointArray) -> None:
    for row in range(1, len(waypoints)):
        previous, waypoint = waypoints[row - 1], waypoints[row]
        stated_m = waypoint.stated_mps * (waypoint.time - previous.time) / 1000
        waypoint.step_m = max(_compute_distance_m(previous, waypoint), stated_m)


@compile_kernel
def _find_unexplained_steps(waypoints: WaypointArray) -> BoolArray:
    is_unexplained = np.zeros(len(waypoints), np.bool_)
    for row in range(1, len(waypoints)):
        waypoint = waypoints[row]
        gap_ms = waypoint.time - waypoints[row - 1].time
        is_idle = gap_ms > MAX_OBSERVED_GAP_MS and waypoint.step_m < MIN_GAP_MPS * gap_ms / 1000
        is_jump = waypoint.step_m > MIN_TELEPORT_M + MAX_AIR_MPS * gap_ms / 1000
        is_unexplained[row] = is_jump or (is_idle and waypoint.mode < 0)
    return is_unexplained


def _find_trip_starts(
    waypoints: WaypointArray, stays: StayArray, max_silence_ms: float
) -> BoolArray:
    """Split each section that does not join two stays, wherever travel is doubtful."""
    stay_rows = waypoints["stay"]
    first, last = find_run_bounds(waypoints["trip"])
    # A stay records whether the detector followed the device to it, even if no point does.
    is_followed = ~np.isnan(np.append(stays["trip_m"], np.nan)[stay_rows[last]])
    joins_stays = np.repeat(is_followed & (stay_rows[first] != NO_STAY), last - first + 1)
    is_silence = np.diff(waypoints["time"], prepend=0) > max_silence_ms
    is_start: BoolArray = ~joins_stays & (is_silence | _find_unexplained_steps(waypoints))
    is_start[first] = True
    return is_start


@compile_kernel
def _measure_paths(waypoints: WaypointArray) -> None:
    """Select the vertices, and set `path_m`. Between vertices it grows in proportion to steps."""
    vertex_row, steps_m = 0, 0.0
    for row in range(len(waypoints)):
        vertex, waypoint = waypoints[vertex_row], waypoints[row]
        if row == 0 or waypoint.trip != vertex.trip:
            waypoint.is_vertex, vertex_row, steps_m = True, row, 0.0
            continue
        steps_m += waypoint.step_m
        distance_m = steps_m if waypoint.stated_mps else _compute_distance_m(vertex, waypoint)
        is_last = row + 1 == len(waypoints) or waypoints[row + 1].trip != waypoint.trip
        if is_last or distance_m > VERTEX_SPACING_M + vertex.accuracy_m + waypoint.accuracy_m:
            scale = distance_m / steps_m if steps_m else 0.0
            for between in range(vertex_row + 1, row + 1):
                added_m = scale * waypoints[between].step_m
                waypoints[between].path_m = waypoints[between - 1].path_m + added_m
            waypoint.is_vertex, vertex_row, steps_m = True, row, 0.0


def _find_travel(waypoints: WaypointArray, place_indices: IntArray) -> BoolArray:
    """Return which trips are movement, and not drift, outliers or isolated fixes."""
    first, last = find_run_bounds(waypoints["trip"])
    rows, is_point = np.arange(len(waypoints)), waypoints["stay"] == NO_STAY
    origins = first[waypoints["trip"]]
    first_points = np.minimum(origins + ~is_point[origins], rows[-1])
    lat, lon, errors_m = waypoints["lat"], waypoints["lon"], waypoints["accuracy_m"]
    offsets = project_to_meters(lat, lon, lat[origins], lon[origins])
    gaps_ms = np.diff(waypoints["time"], prepend=0) * (rows > origins)

    point_distances_m = abs(offsets - offsets[first_points]) - errors_m - errors_m[first_points]
    has_extent = np.maximum.reduceat(point_distances_m * is_point, first) >= MIN_EXTENT_M
    is_observed = (gaps_ms <= MAX_OBSERVED_GAP_MS) & is_point & (rows > first_points)
    is_straight = abs(offsets[last]) >= MIN_STRAIGHTNESS * waypoints["path_m"][last]
    min_step_count = np.where(is_straight & ~is_point[first], 1, 2)
    is_moving = has_extent & (np.add.reduceat(is_observed, first) >= min_step_count)

    places = np.append(place_indices, -1)[waypoints["stay"]]
    is_drift = (
        (places[first] == places[last])
        & (np.maximum.reduceat(abs(offsets) - errors_m, first) < MIN_LOOP_EXTENT_M)
        & (last > first + 1)
    )
    joins_stays = ~is_point[first] & ~is_point[last] & (last > first)
    is_stated = (waypoints["mode"] >= 0) & (gaps_ms >= MIN_STATED_TRAVEL_MS)
    return np.where(joins_stays, ~is_drift, is_moving) | np.logical_or.reduceat(is_stated, first)


def _apply_stored_trips(waypoints: WaypointArray, stays: StayArray) -> None:
    """Use the length and activity that a stay has of its trip, which may have no points."""
    _, last = find_run_bounds(waypoints["trip"])
    last = last[waypoints["stay"][last] != NO_STAY]
    arrivals = select_records(stays, waypoints["stay"][last])
    missing_m = np.fmax(arrivals["trip_m"] - waypoints["path_m"][last], 0)
    waypoints["path_m"][last] += missing_m
    waypoints["step_m"][last] += missing_m
    waypoints["activity"][last] = arrivals["trip_activity"]
