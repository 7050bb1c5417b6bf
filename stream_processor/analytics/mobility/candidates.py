"""A stay candidate: a running summary of consecutive fixes at one location."""

import math
from typing import NamedTuple

import numpy as np

from stream_processor.analytics.geo.distance import compute_haversine_m, wrap_degrees
from stream_processor.analytics.kernels import compile_inline, compile_kernel
from stream_processor.analytics.mobility.parameters import ParameterRecord
from stream_processor.model.earth import METERS_PER_DEGREE
from stream_processor.model.records import E7, Record

METERS_PER_E7 = METERS_PER_DEGREE / E7
ERROR_FLOOR_M = 30.0  # movement within a place, independent of fix accuracy
FULL_WEIGHT_MS = 120_000  # fixes closer in time than this have correlated errors
MAX_OBSERVED_GAP_MS = 1_200_000  # a longer gap between fixes is inferred time

# The movement from one fix to the next.
STEP_DTYPE = np.dtype(
    [
        ("north_m", "<f4"),
        ("east_m", "<f4"),
        ("distance_m", "<f4"),
        ("duration_s", "<f4"),
        ("is_impossible", "?"),
    ]
)
type Step = Record

# The weighted moments of a linear regression of position on time. They are sums, not means.
TREND_DTYPE = np.dtype(
    [
        ("mean_s", "<f4"),
        ("time_squares", "<f4"),
        ("position_squares", "<f4"),
        ("north_products", "<f4"),
        ("east_products", "<f4"),
    ]
)

CANDIDATE_DTYPE = np.dtype(
    [
        ("start_ms", "<i8"),
        ("last_distinct_fix_ms", "<i8"),  # neither coarse nor a repeat
        ("last_precise_fix_ms", "<i8"),  # not coarse
        ("last_fix_ms", "<i8"),  # of any kind
        ("lat_e7", "<i4"),  # the first fix
        ("lon_e7", "<i4"),
        ("north_m", "<f4"),  # the center, relative to the first fix
        ("east_m", "<f4"),
        ("weight", "<f4"),
        ("accuracy_m", "<f4"),  # weighted like the center
        ("error_m", "<f4"),  # of the point that fixes are measured from
        ("east_scale", "<f4"),  # meters per 1e-7 degrees of longitude
        ("fix_count", "<i4"),
        ("inferred_s", "<i4"),
        ("vehicle_s", "<f4"),  # the observed time with the activity `vehicle`
        ("entry", STEP_DTYPE),  # the step to the first fix
        ("trend", TREND_DTYPE),
    ]
)
type Candidate = Record


class Fix(NamedTuple):
    """The detector's input. Every field has one machine type, so that kernels compile once."""

    time_ms: int
    lat_e7: int
    lon_e7: int
    accuracy_m: float
    is_in_vehicle: bool  # by the sample's `activity`
    has_mode: bool  # the app stated a transport mode, so the device was traveling


@compile_kernel
def start_candidate(candidate: Candidate, fix: Fix, gap_ms: int) -> None:
    """Restart `candidate` at `fix`, which is `gap_ms` after the previous one. `entry` is unset."""
    candidate.start_ms = candidate.last_distinct_fix_ms = fix.time_ms
    candidate.last_precise_fix_ms = candidate.last_fix_ms = fix.time_ms
    candidate.lat_e7, candidate.lon_e7 = fix.lat_e7, fix.lon_e7
    candidate.north_m = candidate.east_m = candidate.inferred_s = candidate.vehicle_s = 0
    # The first fix has half the weight, because it may have been taken before arrival.
    candidate.weight = _compute_fix_weight(fix.accuracy_m, gap_ms) / 2
    candidate.accuracy_m = candidate.error_m = fix.accuracy_m
    candidate.east_scale = METERS_PER_E7 * math.cos(math.radians(fix.lat_e7 / E7))
    candidate.fix_count = 1
    entry, trend = candidate.entry, candidate.trend
    entry.north_m = entry.east_m = entry.distance_m = entry.duration_s = 0
    entry.is_impossible = False
    trend.mean_s = trend.time_squares = trend.position_squares = 0
    trend.north_products = trend.east_products = 0


@compile_inline
def add_fix(
    candidate: Candidate, parameters: ParameterRecord, fix: Fix, gap_ms: int, is_repeat: bool
) -> None:
    """Add `fix`, which matches `candidate`. A coarse or repeated fix does not move the center."""
    if gap_ms > MAX_OBSERVED_GAP_MS:
        candidate.inferred_s += gap_ms // 1000
    elif fix.is_in_vehicle:
        candidate.vehicle_s += gap_ms / 1000
    candidate.last_fix_ms = fix.time_ms
    candidate.fix_count += 1
    if fix.accuracy_m > parameters.coarse_accuracy_m >= candidate.accuracy_m:
        return
    candidate.last_precise_fix_ms = fix.time_ms
    if is_repeat:
        return
    candidate.last_distinct_fix_ms = fix.time_ms
    north_m, east_m = compute_offset_m(candidate, fix.lat_e7, fix.lon_e7)
    north_m, east_m = north_m - candidate.north_m, east_m - candidate.east_m
    weight = _compute_fix_weight(fix.accuracy_m, gap_ms)
    candidate.weight += weight
    weight_fraction = weight / candidate.weight
    candidate.north_m += weight_fraction * north_m
    candidate.east_m += weight_fraction * east_m
    candidate.accuracy_m += weight_fraction * (fix.accuracy_m - candidate.accuracy_m)
    if parameters.measure_from_center:
        candidate.error_m = (candidate.accuracy_m + ERROR_FLOOR_M) * weight_fraction

    trend, moment_weight = candidate.trend, weight * (1 - weight_fraction)  # Welford's update
    time_s = (fix.time_ms - candidate.start_ms) * 0.001 - trend.mean_s
    trend.mean_s += weight_fraction * time_s
    trend.time_squares += moment_weight * time_s**2
    trend.position_squares += moment_weight * (north_m**2 + east_m**2)
    trend.north_products += moment_weight * time_s * north_m
    trend.east_products += moment_weight * time_s * east_m


@compile_kernel
def compute_distance_score(candidate: Candidate, parameters: ParameterRecord, fix: Fix) -> float:
    """Return a fix's squared distance from `candidate`, scaled so that up to 1 is a match."""
    north_m, east_m = compute_offset_m(candidate, fix.lat_e7, fix.lon_e7)
    if parameters.measure_from_center:
        north_m, east_m = north_m - candidate.north_m, east_m - candidate.east_m
    radius_m = parameters.radius_m + parameters.error_factor * (fix.accuracy_m + candidate.error_m)
    return float((north_m**2 + east_m**2) / min(radius_m, parameters.max_radius_m) ** 2)


@compile_kernel
def compute_center(candidate: Candidate) -> tuple[int, int]:
    """Return the latitude and longitude of the candidate's weighted center, in 1e-7 degrees."""
    lon = wrap_degrees((candidate.lon_e7 + candidate.east_m / candidate.east_scale) / E7)
    return round(candidate.lat_e7 + candidate.north_m / METERS_PER_E7), round(lon * E7)


@compile_kernel
def compute_distance_m(candidate: Candidate, lat_e7: int, lon_e7: int) -> float:
    """Return the distance from the candidate's first fix. It is planar below 20 km, for speed."""
    north_m, east_m = compute_offset_m(candidate, lat_e7, lon_e7)
    planar_m = math.sqrt(north_m**2 + east_m**2)
    if planar_m < 20_000:
        return planar_m
    return compute_haversine_m(
        candidate.lat_e7 / E7, candidate.lon_e7 / E7, lat_e7 / E7, lon_e7 / E7
    )


@compile_kernel
def compute_offset_m(candidate: Candidate, lat_e7: int, lon_e7: int) -> tuple[float, float]:
    """Return the meters north and east of the candidate's first fix."""
    east_e7 = lon_e7 - candidate.lon_e7
    if abs(east_e7) > 180 * E7:
        east_e7 -= 360 * E7 if east_e7 > 0 else -360 * E7
    return (lat_e7 - candidate.lat_e7) * METERS_PER_E7, east_e7 * candidate.east_scale


@compile_kernel
def _compute_fix_weight(accuracy_m: float, gap_ms: int) -> float:
    return min(gap_ms, FULL_WEIGHT_MS) / (accuracy_m**2 + ERROR_FLOOR_M**2)
