"""Tests for fixes that imitate a departure or a stay: positioning errors, and slow travel."""

import math

from stream_processor.analytics.kernels import compile_kernel
from stream_processor.analytics.mobility.candidates import Candidate, Step
from stream_processor.analytics.mobility.parameters import MINUTE_MS, ParameterRecord
from stream_processor.model.localtime import DAY_MS, HOUR_MS
from stream_processor.model.records import E7

# A wrong Wi-Fi position, such as that of a train's router, is assumed to persist at most this long.
MAX_TELEPORT_MS = 120 * MINUTE_MS
MIN_TELEPORT_M = 5_000.0
MAX_GROUND_MPS, MIN_AIR_MPS, MAX_AIR_MPS, MIN_FLIGHT_S = 100.0, 60.0, 330.0, 900.0

# A network position can alternate between locations while the phone does not move.
MAX_FLAP_MS = 45 * MINUTE_MS
MAX_AMBIGUOUS_MS = 180 * MINUTE_MS  # for a coarse position within twice its accuracy
MAX_FLAP_M = 3_000.0
MIN_NETWORK_ACCURACY_M = 30.0
MIN_FLAP_MPS = 12.0
NIGHT_START_H, NIGHT_END_H = 22, 5  # in solar time

MAX_PASSING_MS = 4 * MINUTE_MS  # a pedestrian crosses a candidate in this time
MIN_CROSSING_M = 2_000.0
MIN_CROSSING_MPS, MIN_CROSSING_SPEED_RATIO = 2.5, 0.5

MAX_JAM_MS = 120 * MINUTE_MS  # a longer run of the activity `vehicle` is a stale value
MIN_VEHICLE_SHARE = 0.7
MIN_DRIFT_FIXES, MIN_DRIFT_M, MIN_DRIFT_R_SQUARED = 4, 70.0, 0.9


@compile_kernel
def is_impossible_step(distance_m: float, duration_s: float) -> bool:
    """Return whether no train or flight from the ground covers `distance_m` in `duration_s`."""
    flight_s = max(duration_s - MIN_FLIGHT_S, 0)
    reach_m = MAX_GROUND_MPS * (duration_s - flight_s) + MAX_AIR_MPS * flight_s
    return distance_m > MIN_TELEPORT_M + reach_m


@compile_kernel
def explains_jump(candidate: Candidate) -> bool:
    """Return whether a jump from `candidate` can end a wrong position or continue a flight."""
    entry, duration_ms = candidate.entry, candidate.last_fix_ms - candidate.start_ms
    if entry.is_impossible:
        return bool(duration_ms < MAX_TELEPORT_MS)
    return bool(duration_ms == 0 and entry.distance_m > MIN_AIR_MPS * entry.duration_s)


@compile_kernel
def compute_distrust_ms(candidate: Candidate, parameters: ParameterRecord) -> int:
    """Return how long `candidate` can persist as a positioning error, or 0 if it is credible."""
    entry = candidate.entry
    if entry.is_impossible:
        return MAX_TELEPORT_MS
    if candidate.accuracy_m > parameters.coarse_accuracy_m:
        is_ambiguous = entry.distance_m < 2 * candidate.accuracy_m
        return MAX_AMBIGUOUS_MS if is_ambiguous else MAX_FLAP_MS
    if candidate.accuracy_m < MIN_NETWORK_ACCURACY_M or entry.distance_m > MAX_FLAP_M:
        return 0
    solar_h = (candidate.start_ms + candidate.lon_e7 / E7 / 360 * DAY_MS) / HOUR_MS % 24
    is_night = not NIGHT_END_H <= solar_h < NIGHT_START_H
    return MAX_FLAP_MS if is_night or entry.distance_m > MIN_FLAP_MPS * entry.duration_s else 0


@compile_kernel
def is_teleport(candidate: Candidate, exit_step: Step) -> bool:
    """Return whether the track jumped to `candidate` and about as far back, impossibly fast."""
    entry = candidate.entry
    return bool(
        candidate.last_fix_ms - candidate.start_ms < MAX_TELEPORT_MS
        and entry.distance_m / 2 < exit_step.distance_m < entry.distance_m * 2
        and (entry.is_impossible or exit_step.is_impossible)
    )


@compile_kernel
def is_crossing(candidate: Candidate, exit_step: Step) -> bool:
    """Return whether the device passed `candidate` and kept traveling while it had no fixes."""
    entry = candidate.entry
    if (
        candidate.last_fix_ms - candidate.start_ms > MAX_PASSING_MS
        or exit_step.distance_m < MIN_CROSSING_M
        or not entry.duration_s
    ):
        return False
    speed_mps = exit_step.distance_m / exit_step.duration_s
    dot_product = entry.north_m * exit_step.north_m + entry.east_m * exit_step.east_m
    keeps_heading = dot_product > entry.distance_m * exit_step.distance_m / 2
    return bool(
        speed_mps >= MIN_CROSSING_SPEED_RATIO * entry.distance_m / entry.duration_s
        and (speed_mps >= MIN_CROSSING_MPS or keeps_heading)
    )


@compile_kernel
def is_slow_travel(candidate: Candidate, duration_ms: int) -> bool:
    """Return whether the device was in a vehicle, or drifted steadily, as in a traffic jam."""
    if duration_ms > MAX_JAM_MS:
        return False
    if candidate.vehicle_s * 1000 > MIN_VEHICLE_SHARE * duration_ms:
        return True
    trend = candidate.trend
    observed_ms = candidate.last_distinct_fix_ms - candidate.start_ms
    if candidate.fix_count < MIN_DRIFT_FIXES or observed_ms < duration_ms / 2:
        return False
    products = math.hypot(trend.north_products * 1.0, trend.east_products * 1.0)
    drift_m = products / trend.time_squares * observed_ms / 1000
    return bool(
        products**2 > MIN_DRIFT_R_SQUARED * trend.time_squares * trend.position_squares
        and drift_m > max(MIN_DRIFT_M, 3 * candidate.accuracy_m)
    )
