"""Estimates true tracks from noisy positions.

Position error turns one border crossing into many, and produces false crossings for a person who
stands near a border. To prevent this, the error is estimated from the tracks, outliers are dropped,
each track is smoothed by a constant-velocity Kalman smoother, and the positions of each stationary
period are replaced by their mean.
"""

from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_processor.analytics.indoor.records import IndexArray, IndoorRecords
from stream_processor.analytics.kernels import compile_kernel
from stream_processor.model.arrays import FloatArray

MAX_GAP_S = 600.0  # A longer gap between records ends a track.
# A shorter round trip to another floor is a measurement error.
MIN_FLOOR_VISIT_S = 15.0

# The process noise: the spectral density of a pedestrian's acceleration.
ACCELERATION_M2_S3 = 0.1
WALKING_SPEED_MPS = 1.5
RUNNING_SPEED_MPS = 4.0
OUTLIER_SIGMAS = 7.0
MIN_SUBJECT_SAMPLES = 100

STATIONARY_RADIUS_SIGMAS = 2.5
# Slowly drifting error is barely visible between successive points, so a small error estimate gets
# a proportionally larger radius.
DRIFT_RADIUS_SIGMAS, MAX_DRIFT_RADIUS_M = 12.0, 4.5
MAX_STATIONARY_SPEED_MPS = 0.4
MIN_STATIONARY_SAMPLES = 4
# A stationary period ends after both this many samples and this long outside its radius.
MIN_EXIT_SAMPLES, MIN_EXIT_S = 3, 5.0


def build_indoor_records(rows: pl.DataFrame) -> tuple[IndoorRecords, list[str | None]]:
    """Convert a table of `device`, `time`, `x_m`, `y_m` and `floor` to records.

    Rows with the same device and time are deduplicated. A null floor is filled with the device's
    previous floor, or else its next one.

    Returns:
        The records, and the floor names that their `floor` column indexes.
    """
    floor = pl.col("floor").forward_fill().backward_fill().over("device")
    rows = (
        rows.sort("device", "time", "floor", "x_m", "y_m")
        .filter(
            (pl.col("device") != pl.col("device").shift()).fill_null(True)
            | (pl.col("time").diff() != pl.duration())
        )
        .with_columns(floor)
    )
    floors = rows["floor"].unique().sort().to_list()
    encoded = rows.select(
        (pl.col("floor").rank("dense").fill_null(0) - (None not in floors)).cast(pl.Int64),
        pl.col("device").rle_id().cast(pl.Int64),
        pl.col("time").dt.epoch("ms") / 1000,
    )
    records = IndoorRecords(
        location_m=rows.select("x_m", "y_m").to_numpy(order="c", writable=True),
        floor=encoded["floor"].to_numpy(),
        time_s=encoded["time"].to_numpy(writable=True),
        subject=encoded["device"].to_numpy(),
        attributes=np.zeros((len(rows), 2)),
        weight=np.ones(len(rows), np.intp),
    )
    return records, floors


def is_same_track(records: IndoorRecords) -> NDArray[np.bool_]:
    """Return whether each pair of consecutive records belongs to one track."""
    is_linked: NDArray[np.bool_] = np.diff(records.subject) == 0
    return is_linked & (np.diff(records.time_s) <= MAX_GAP_S)


def is_same_track_and_floor(records: IndoorRecords) -> NDArray[np.bool_]:
    """Return whether each pair of consecutive records belongs to one track and one floor."""
    is_same_floor: NDArray[np.bool_] = np.diff(records.floor) == 0
    return is_same_track(records) & is_same_floor


def find_run_bounds(is_linked: NDArray[np.bool_]) -> IndexArray:
    """Return the start index of each run of linked records, followed by the record count."""
    return np.flatnonzero(np.r_[True, ~is_linked, True])


def estimate_position_error_m(records: IndoorRecords) -> FloatArray:
    """Return the standard deviation of each subject's position error along one axis.

    It is estimated from each point's residual from the line between its neighbors. Turns increase
    the residuals, so a low quantile is used. Subjects with fewer than `MIN_SUBJECT_SAMPLES`
    residuals get the estimate over all subjects.
    """
    time_s = records.time_s
    position_m = records.location_m
    is_linked = is_same_track_and_floor(records)
    middle = np.flatnonzero(is_linked[:-1] & is_linked[1:]) + 1
    errors_m = np.zeros(records.subject[-1] + 1)
    if not len(middle):
        return errors_m
    fraction = (time_s[middle] - time_s[middle - 1]) / (time_s[middle + 1] - time_s[middle - 1])
    interpolated_m = position_m[middle - 1] + fraction[:, None] * (
        position_m[middle + 1] - position_m[middle - 1]
    )
    residuals_m = np.linalg.norm(position_m[middle] - interpolated_m, axis=1) / np.sqrt(
        1 + fraction**2 + (1 - fraction) ** 2
    )
    residuals = pl.DataFrame({"subject": records.subject[middle], "residual_m": residuals_m})
    # Divide by the same quantile of the Rayleigh distribution.
    error = pl.col("residual_m").quantile(1 / 3) / np.sqrt(2 * np.log(3 / 2))
    subject_errors = (
        residuals.group_by("subject")
        .agg(error, pl.len())
        .filter(pl.col("len") >= MIN_SUBJECT_SAMPLES)
    )
    errors_m[:] = residuals.select(error).item()
    errors_m[subject_errors["subject"].to_numpy()] = subject_errors["residual_m"].to_numpy()
    return errors_m


def smooth_tracks(records: IndoorRecords, errors_m: FloatArray) -> IndoorRecords:
    """Return the estimated true positions, with velocities as attributes and without outliers.

    `errors_m` is the standard deviation of each subject's position error.
    """
    records = records[~_find_floor_glitches(records)]
    records = records[~_find_spikes(records, errors_m)]
    bounds = find_run_bounds(is_same_track_and_floor(records) & ~_find_jumps(records, errors_m, 1))
    position_m, velocity = np.empty_like(records.location_m), np.empty_like(records.location_m)
    error_m = errors_m[records.subject]
    _run_kalman_smoother(records.time_s, records.location_m, error_m, bounds, position_m, velocity)
    radii_m = np.maximum(
        STATIONARY_RADIUS_SIGMAS * error_m,
        np.minimum(DRIFT_RADIUS_SIGMAS * error_m, MAX_DRIFT_RADIUS_M),
    )
    _snap_stationary_periods(records.time_s, radii_m, bounds, position_m, velocity)
    return replace(records, location_m=position_m, attributes=velocity)


def _find_floor_glitches(records: IndoorRecords) -> NDArray[np.bool_]:
    """Return a mask of the records in round trips to another floor under `MIN_FLOOR_VISIT_S`."""
    bounds = find_run_bounds(is_same_track_and_floor(records))
    before, after = bounds[1:-2] - 1, bounds[2:-1]
    is_glitch = np.zeros(len(bounds) - 1, bool)
    is_glitch[1:-1] = (
        (records.subject[before] == records.subject[after])
        & (records.floor[before] == records.floor[after])
        & (records.time_s[after] - records.time_s[before] < MIN_FLOOR_VISIT_S)
    )
    return np.repeat(is_glitch, np.diff(bounds))


def _find_jumps(records: IndoorRecords, errors_m: FloatArray, lag: int) -> NDArray[np.bool_]:
    """Return whether the record `lag` rows later is too far for running speed and error."""
    earlier, later = records[:-lag], records[lag:]
    max_distance_m = (
        RUNNING_SPEED_MPS * (later.time_s - earlier.time_s)
        + OUTLIER_SIGMAS * errors_m[earlier.subject]
    )
    is_jump: NDArray[np.bool_] = (
        np.linalg.norm(later.location_m - earlier.location_m, axis=1) > max_distance_m
    )
    return is_jump


def _find_spikes(records: IndoorRecords, errors_m: FloatArray) -> NDArray[np.bool_]:
    """Return a mask of the single records that jump away from an otherwise continuous track."""
    is_jump = _find_jumps(records, errors_m, 1) & is_same_track_and_floor(records)
    is_spike = np.zeros(len(records), bool)
    is_spike[1:-1] = is_jump[:-1] & is_jump[1:] & ~_find_jumps(records, errors_m, 2)
    return is_spike


@compile_kernel
def _run_kalman_smoother(
    time_s: FloatArray,
    observed_m: FloatArray,
    error_m: FloatArray,
    bounds: IndexArray,
    position_m: FloatArray,
    velocity: FloatArray,
) -> None:
    """Run the Rauch-Tung-Striebel smoother on each run, writing `position_m` and `velocity`.

    Both axes share one covariance matrix of position (p) and velocity (v): `pp`, `pv` and `vv`.
    """
    gains = np.empty((len(time_s), 4))
    for run in range(len(bounds) - 1):
        first, end = bounds[run], bounds[run + 1]
        measurement_variance = error_m[first] ** 2
        pp, pv, vv = measurement_variance, 0.0, WALKING_SPEED_MPS**2
        for axis in range(2):
            position_m[first, axis], velocity[first, axis] = observed_m[first, axis], 0.0
        for row in range(first + 1, end):
            dt = time_s[row] - time_s[row - 1]
            predicted_pp = pp + 2 * dt * pv + dt * dt * vv + ACCELERATION_M2_S3 * dt**3 / 3
            predicted_pv = pv + dt * vv + ACCELERATION_M2_S3 * dt * dt / 2
            predicted_vv = vv + ACCELERATION_M2_S3 * dt
            determinant = predicted_pp * predicted_vv - predicted_pv**2
            gains[row, 0] = ((pp + dt * pv) * predicted_vv - pv * predicted_pv) / determinant
            gains[row, 1] = (pv * predicted_pp - (pp + dt * pv) * predicted_pv) / determinant
            gains[row, 2] = ((pv + dt * vv) * predicted_vv - vv * predicted_pv) / determinant
            gains[row, 3] = (vv * predicted_pp - (pv + dt * vv) * predicted_pv) / determinant
            prior_weight = measurement_variance / (predicted_pp + measurement_variance)
            velocity_gain = predicted_pv / (predicted_pp + measurement_variance)
            pp = predicted_pp * prior_weight
            pv = predicted_pv * prior_weight
            vv = predicted_vv - velocity_gain * predicted_pv
            for axis in range(2):
                innovation = (
                    observed_m[row, axis] - position_m[row - 1, axis] - dt * velocity[row - 1, axis]
                )
                position_m[row, axis] = observed_m[row, axis] - prior_weight * innovation
                velocity[row, axis] = velocity[row - 1, axis] + velocity_gain * innovation
        for row in range(end - 1, first, -1):
            dt = time_s[row] - time_s[row - 1]
            for axis in range(2):
                position_residual = (
                    position_m[row, axis] - position_m[row - 1, axis] - dt * velocity[row - 1, axis]
                )
                velocity_residual = velocity[row, axis] - velocity[row - 1, axis]
                position_m[row - 1, axis] += (
                    gains[row, 0] * position_residual + gains[row, 1] * velocity_residual
                )
                velocity[row - 1, axis] += (
                    gains[row, 2] * position_residual + gains[row, 3] * velocity_residual
                )


@compile_kernel
def _snap_stationary_periods(
    time_s: FloatArray,
    radii_m: FloatArray,
    bounds: IndexArray,
    position_m: FloatArray,
    velocity: FloatArray,
) -> None:
    """Replace the positions of each stationary period by their mean, in place.

    A period is stationary if it stays within `radii_m` of its mean for longer than it takes to
    cross that circle at `MAX_STATIONARY_SPEED_MPS`.
    """
    for run in range(len(bounds) - 1):
        first, end = bounds[run], bounds[run + 1]
        radius_m = radii_m[first]
        while first < end:
            x, y, count, last = position_m[first, 0], position_m[first, 1], 1, first
            for row in range(first + 1, end):
                if (position_m[row, 0] - x) ** 2 + (position_m[row, 1] - y) ** 2 < radius_m**2:
                    count, last = count + 1, row
                    x = x + (position_m[row, 0] - x) / count
                    y = y + (position_m[row, 1] - y) / count
                elif row - last >= MIN_EXIT_SAMPLES and time_s[row] - time_s[last] >= MIN_EXIT_S:
                    break
            is_slow = (time_s[last] - time_s[first]) * MAX_STATIONARY_SPEED_MPS >= 2 * radius_m
            if is_slow and count >= MIN_STATIONARY_SAMPLES:
                for row in range(first, last + 1):
                    position_m[row, 0] = x
                    position_m[row, 1] = y
                    velocity[row, 0] = 0
                    velocity[row, 1] = 0
                first = last
            first += 1
