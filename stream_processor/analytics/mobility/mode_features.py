"""The mode model's features for each step, which is the movement to a waypoint from the last one.

Features are time-weighted means over several spans of the step's trip, so they are defined at any
sampling rate. The spans are windows around the step, and its ride: the run of steps between walks.
"""

import numpy as np
from numpy.typing import NDArray

from stream_processor.analytics.geo.projection import project_to_meters
from stream_processor.analytics.kernels import compile_kernel
from stream_processor.analytics.mobility.stay_detector import ASSUMED_ACCURACY_M
from stream_processor.analytics.mobility.waypoints import NO_STAY, WaypointArray, find_run_bounds
from stream_processor.model.arrays import FloatArray

WINDOW_RADII_S = (30, 120, 400, 1200)
SIDE_DURATIONS_S = (240, 900)
SPEED_THRESHOLDS_MPS = (0.6, 2.2, 4, 6.5, 9, 12, 15, 20, 27, 37)
MAX_STEP_S = 600  # a longer gap has this weight, so that it does not hide the observed steps
MAX_RIDE_S = 10_800
MAX_SPEED_MPS = 100
MIN_HEADING_M, MIN_HEADING_MPS = 30, 2.5  # other steps have no reliable heading
MIN_CRUISE_MPS, MAX_CRUISE_CHANGE = 11, 0.06
STRAIGHT_RADIANS, SHARP_RADIANS = np.radians([3, 35])
WALK_RADIUS_S, MIN_WALK_MPS, MAX_WALK_MPS = 75, 0.5, 2.0
MIN_GAP_S, MIN_GAP_RATIO = 60, 3  # a gap is this much longer than the steps on one side of it


def compute_step_durations_s(waypoints: WaypointArray) -> FloatArray:
    """Return the duration of the step to each waypoint, which is 0 for the first of a trip."""
    is_step = np.diff(waypoints["trip"], prepend=-1) == 0
    return np.asarray(np.diff(waypoints["time"], prepend=0) / 1000 * is_step)


def compute_step_speeds_mps(waypoints: WaypointArray) -> FloatArray:
    """Return the mean speed of the step to each waypoint, or 0 if it has no duration."""
    durations_s = compute_step_durations_s(waypoints)
    return np.asarray(waypoints["step_m"] / np.where(durations_s > 0, durations_s, np.inf))


def compute_mode_features(waypoints: WaypointArray) -> NDArray[np.float32]:
    """Return one row of features for each waypoint. There must be at least one trip."""
    durations_s = compute_step_durations_s(waypoints)
    speeds = np.minimum(compute_step_speeds_mps(waypoints), MAX_SPEED_MPS)
    weights_s = np.minimum(durations_s, MAX_STEP_S)
    lat, lon = waypoints["lat"], waypoints["lon"]
    steps = project_to_meters(lat, lon, np.roll(lat, 1), np.roll(lon, 1))
    headings = np.divide(steps, abs(steps), out=np.zeros_like(steps), where=steps != 0)
    velocities = headings * speeds
    # A phone underground or in a train has worse fixes, whereas a GPS logger has none.
    log_accuracy = np.log(waypoints["accuracy_m"] / ASSUMED_ACCURACY_M) * waypoints["has_accuracy"]
    signals = np.array(
        [
            *(speeds, velocities.real, velocities.imag, speeds**2, speeds**3),
            *(waypoints["has_accuracy"], log_accuracy),
            *_compute_signals(steps, durations_s, speeds),
        ]
    )

    clock_s, (first, last) = weights_s.cumsum(), find_run_bounds(waypoints["trip"])
    trip_start_s, trip_end_s = (
        clock_s[rows][waypoints["trip"] - waypoints["trip"][0]] for rows in (first, last)
    )
    integrals = (signals * weights_s).cumsum(axis=1)

    def compute_means(
        start_s: FloatArray, end_s: FloatArray, count: int | None = None
    ) -> FloatArray:
        """Return the means of the first `count` signals, or of all, within each step's trip."""
        start_s, end_s = np.maximum(start_s, trip_start_s), np.minimum(end_s, trip_end_s)
        return _compute_span_means(signals[:count], integrals[:count], clock_s, start_s, end_s)

    middle_s = clock_s - weights_s / 2
    nearby_mps = compute_means(middle_s - WALK_RADIUS_S, middle_s + WALK_RADIUS_S, 1)[0]
    is_walk = (nearby_mps > MIN_WALK_MPS) & (nearby_mps < MAX_WALK_MPS) & (speeds < MAX_WALK_MPS)
    first, last = find_run_bounds(2 * waypoints["trip"] + is_walk)
    ride_start_s, ride_end_s = (
        np.repeat(times_s, last - first + 1)
        for times_s in (clock_s[first] - weights_s[first], clock_s[last])
    )
    spans = [(middle_s - radius_s, middle_s + radius_s) for radius_s in WINDOW_RADII_S]
    columns = [
        np.log1p(speeds),
        np.log1p(durations_s),
        np.roll(waypoints["stay"] != NO_STAY, 1) & (durations_s > 0),  # it may be inferred
        is_walk,
        np.log1p(np.minimum(ride_end_s - ride_start_s, MAX_RIDE_S) / 60),
    ]
    for duration_s in SIDE_DURATIONS_S:  # a slow step between two rides is often a traffic jam
        before_mps = compute_means(clock_s - weights_s - duration_s, clock_s - weights_s, 1)[0]
        after_mps = compute_means(clock_s, clock_s + duration_s, 1)[0]
        columns += [
            np.log1p(np.maximum(select(before_mps, after_mps), 0))
            for select in (np.minimum, np.maximum)
        ]
    for span in (*spans, (ride_start_s, ride_end_s)):
        means = compute_means(*span)
        mean_mps = np.maximum(means[0], 0)
        straightness = np.hypot(means[1], means[2]) / (mean_mps + 0.05)
        # The spread of the speed per distance is low for a train, which stops but does not crawl.
        cruise_mps = np.maximum(means[3], 0) / (mean_mps + 0.05)
        spread = np.sqrt(np.maximum(means[4] / (mean_mps + 0.05) - cruise_mps**2, 0))
        columns += [
            np.log1p(mean_mps),
            np.log(1.01 - np.minimum(straightness, 1)),
            np.log1p(cruise_mps),
            np.log(spread / (cruise_mps + 0.5) + 0.03),
            *means[5:],
        ]
    return np.array(columns, np.float32).T


@compile_kernel
def _compute_span_means(
    signals: FloatArray,
    integrals: FloatArray,
    clock_s: FloatArray,
    start_s: FloatArray,
    end_s: FloatArray,
) -> FloatArray:
    """Return each signal's mean from `start_s` to `end_s`, given its `integrals` at `clock_s`."""
    first, last = _find_steps(clock_s, start_s), _find_steps(clock_s, end_s)
    head_s, tail_s = clock_s[first] - start_s, clock_s[last] - end_s
    scales, means = 1 / np.maximum(end_s - start_s, 1), np.empty(signals.shape)
    for index in range(len(signals)):
        signal, integral = signals[index], integrals[index]
        for row in range(len(clock_s)):
            until_start = integral[first[row]] - signal[first[row]] * head_s[row]
            until_end = integral[last[row]] - signal[last[row]] * tail_s[row]
            means[index, row] = (until_end - until_start) * scales[row]
    return means


@compile_kernel
def _find_steps(clock_s: FloatArray, times_s: FloatArray) -> NDArray[np.uint32]:
    """Return the step that contains each of `times_s`, which ascend but for rounding errors."""
    rows, row = np.empty(len(times_s), np.uint32), 0
    for index in range(len(times_s)):
        while row + 1 < len(clock_s) and clock_s[row] < times_s[index]:
            row += 1
        rows[index] = row
    return rows


def _compute_signals(
    steps: NDArray[np.complex128], durations_s: FloatArray, speeds: FloatArray
) -> list[NDArray[np.number | np.bool_]]:
    """Return the values of each step that are averaged over spans."""
    previous_s, next_s = np.roll(durations_s, 1), np.roll(durations_s, -1)
    has_previous = (durations_s > 0) & (previous_s > 0)
    acceleration = abs(speeds - np.roll(speeds, 1)) / np.maximum(durations_s + previous_s, 20) * 2
    has_heading = (abs(steps) > MIN_HEADING_M) & (speeds > MIN_HEADING_MPS)
    has_turn = has_heading & np.roll(has_heading, 1)
    turn = abs(np.angle(steps * np.roll(steps, 1).conj()))
    neighbor_s = np.minimum(*(np.where(side > 0, side, np.inf) for side in (previous_s, next_s)))
    is_gap = (durations_s > MIN_GAP_S) & (durations_s > MIN_GAP_RATIO * neighbor_s)
    return [
        *(speeds > threshold_mps for threshold_mps in SPEED_THRESHOLDS_MPS),
        np.minimum(acceleration, 1) * has_previous,
        np.log1p(np.minimum(acceleration, 1) / 0.03) * has_previous * (speeds > MIN_HEADING_MPS),
        has_turn,
        has_turn
        & (speeds > MIN_CRUISE_MPS)
        & (abs(speeds / np.roll(speeds + 1e-9, 1) - 1) < MAX_CRUISE_CHANGE),
        has_turn & (turn < STRAIGHT_RADIANS),
        has_turn & (turn > SHARP_RADIANS),
        is_gap & (speeds > MIN_HEADING_MPS),
        np.log1p(np.minimum(durations_s, MAX_STEP_S)),
    ]
