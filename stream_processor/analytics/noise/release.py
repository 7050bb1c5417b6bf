"""Selects the readings that public clusters may use, so that a cluster changes by whole groups.

Readings are taken in order of time. A device's readings are pending until they are part of a group:
pending devices that are linked by the cluster radius, of which `min_devices` agree on the level.
All readings of a group are released together. Later readings never withdraw a release.

Where phones report once per window, the last few would never complete a group. A group therefore
waits for the nearby devices of the previous window, until one of its own devices reports again or
any reading of the next window exists.

No window depends on an earlier UTC day, whose readings expire first.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_processor.analytics.acoustics import compute_mean_level_db, to_energy
from stream_processor.analytics.geo.cartesian import convert_to_cartesian
from stream_processor.analytics.kernels import compile_kernel
from stream_processor.analytics.noise.device_windows import MAX_DISPLACEMENT_M, find_run_bounds
from stream_processor.analytics.noise.outliers import (
    MAX_CLUSTER_WIDTH_RADII,
    QUORUM,
    ROUNDING_M,
    find_modes,
)
from stream_processor.analytics.poi.grid import combine_keys, hash_integer
from stream_processor.model.arrays import FloatArray, IntArray
from stream_processor.model.localtime import DAY_MS
from stream_processor.model.records import E7, ReadingArray, Record, RecordArray, select_records
from stream_processor.model.time_range import TimeRange
from stream_processor.settings import Settings

NO_ROW = -1

_ROW_DTYPE = np.dtype(
    [
        ("device", "i8"),  # an index into the device states
        ("time", "i8"),
        ("point_m", "f8", 3),  # Earth-centered coordinates
        ("previous_pending", "i8"),  # the device's previous pending row
        ("next_in_bucket", "i8"),
        ("release_ms", "i8"),  # 0 until it is released
    ]
)
_DEVICE_DTYPE = np.dtype(
    [
        ("period", "i8"),  # of its last reading, from 1
        ("last_row", "i8"),  # its position
        ("released_row", "i8"),  # its first released position in the period
        ("pending_count", "i8"),
        ("pending_energy", "f8"),
    ]
)


class _Parameters(NamedTuple):
    min_devices: int
    radius_m: float
    range_m: float  # A group lies within this distance of the reading that completes it.
    tolerance_db: float


class _State(NamedTuple):
    rows: RecordArray
    devices: RecordArray
    heads: IntArray  # A spatial hash of the rows. Rows that are no device's last are skipped.
    members: IntArray  # scratch space for one group's rows


class ReadingMargins(NamedTuple):
    """How far before and after its start a window depends on readings."""

    lookahead_ms: int
    lookback_ms: int

    def get_reading_range(self, starts: TimeRange) -> TimeRange:
        return TimeRange(starts.start_ms - self.lookback_ms, starts.end_ms + self.lookahead_ms)

    def get_dependent_starts(self, times: TimeRange) -> TimeRange:
        return TimeRange(times.start_ms - self.lookahead_ms + 1, times.end_ms + self.lookback_ms)


def get_reading_margins(settings: Settings) -> ReadingMargins:
    return ReadingMargins(2000 * settings.noise.window_s, 1000 * settings.noise.window_s)


def release_readings(readings: ReadingArray, settings: Settings) -> tuple[ReadingArray, IntArray]:
    """Return the `readings` that are in complete groups, and the time of each one's group.

    Overlapping windows must select readings by that time, so that they differ by whole groups.
    """
    noise = settings.noise
    readings = select_records(readings, np.lexsort((readings["device"], readings["time"])))
    times_ms, window_ms, step_ms = readings["time"], noise.window_s * 1000, noise.step_s * 1000
    # Groups form within periods that do not overlap.
    if window_ms > step_ms:
        period_starts_ms = times_ms - times_ms % DAY_MS % window_ms
    else:
        period_starts_ms = (
            times_ms - times_ms % step_ms + window_ms * (times_ms % step_ms >= window_ms)
        )
    bounds = np.flatnonzero(np.diff(period_starts_ms, prepend=-1, append=-1))
    starts_ms = period_starts_ms[bounds[:-1]]

    device_keys, device_indices = np.unique(readings["device"], return_inverse=True)
    rows = np.zeros(len(readings), _ROW_DTYPE)
    rows["device"], rows["time"] = device_indices, times_ms
    rows["point_m"] = convert_to_cartesian(readings["lat_e7"] / E7, readings["lon_e7"] / E7)
    max_row_count = int(np.diff(bounds).max(initial=0))
    state = _State(
        rows,
        np.zeros(len(device_keys), _DEVICE_DTYPE),
        np.full(8 << max_row_count.bit_length(), NO_ROW),
        np.empty(len(device_keys), np.int64),
    )
    radius_m = noise.effective_radius_m - ROUNDING_M
    parameters = _Parameters(
        max(2, settings.privacy.min_devices),
        radius_m,
        MAX_CLUSTER_WIDTH_RADII / 2 * radius_m,
        float(noise.effective_tolerance_db),
    )
    is_followed = np.diff(starts_ms, append=0) == window_ms
    waits = np.roll(is_followed, 1) & (starts_ms % DAY_MS >= window_ms) & (window_ms == step_ms)
    _release_rows(
        state, readings, bounds, waits.astype(np.int64), is_followed.astype(np.int64), parameters
    )
    is_released = rows["release_ms"] > 0
    return select_records(readings, is_released), rows["release_ms"][is_released]


def number_locations(readings: ReadingArray, window_ids: IntArray) -> IntArray:
    """Number, from 0, the locations at which each device has released `readings` in a window.

    A window that overlaps two periods can have two. The device must then count at both.
    """
    order = np.lexsort((readings["time"], readings["device"], window_ids))
    points_m = convert_to_cartesian(readings["lat_e7"][order] / E7, readings["lon_e7"][order] / E7)
    steps_m = np.linalg.norm(np.diff(points_m, axis=0, prepend=0), axis=1)
    move_counts = np.cumsum(steps_m > 2 * MAX_DISPLACEMENT_M)
    bounds = find_run_bounds(window_ids[order], readings["device"][order])
    numbers = np.empty(len(order), np.int64)
    numbers[order] = move_counts - move_counts[bounds[:-1]].repeat(np.diff(bounds))
    return numbers


@compile_kernel
def _release_rows(
    state: _State,
    readings: ReadingArray,
    bounds: IntArray,
    waits: IntArray,
    is_followed: IntArray,
    parameters: _Parameters,
) -> None:
    for index in range(len(waits)):
        period, first_row, end_row = index + 1, bounds[index], bounds[index + 1]
        for row in range(first_row, end_row):
            if _add_reading(state, readings[row], row, period, parameters.range_m):
                _release_group(state, row, period, waits[index] > 0, parameters)
        if waits[index] and is_followed[index]:
            for row in range(first_row, end_row):
                device: Record = state.devices[state.rows[row]["device"]]
                if device.last_row == row and device.pending_count:
                    _release_group(state, row, period, False, parameters)


@compile_kernel
def _add_reading(state: _State, reading: Record, row: int, period: int, range_m: float) -> bool:
    """Move the device of `row` there, and return whether the reading is pending."""
    rows = state.rows
    record: Record = rows[row]
    device: Record = state.devices[record.device]
    if device.period != period:
        device.period, device.released_row, device.pending_count = period, NO_ROW, 0
    if not device.pending_count or not _is_within(rows, row, device.last_row, MAX_DISPLACEMENT_M):
        device.pending_count, device.pending_energy, device.last_row = 0, 0, NO_ROW
    record.previous_pending, device.last_row = device.last_row, row
    bucket = _find_bucket(state.heads, record.point_m, 0, range_m)
    record.next_in_bucket, state.heads[bucket] = state.heads[bucket], row
    # A release elsewhere would take the device out of a cluster that is already public.
    if device.released_row != NO_ROW and not _is_within(
        rows, row, device.released_row, MAX_DISPLACEMENT_M
    ):
        device.pending_count = 0
        return False
    device.pending_count += 1
    device.pending_energy += to_energy(reading.level_db * 1.0)
    return True


@compile_kernel
def _release_group(
    state: _State, row: int, period: int, may_wait: bool, parameters: _Parameters
) -> None:
    """Release the pending devices that are linked to `row`, if they are a complete group."""
    rows, devices, members = state.rows, state.devices, state.members
    may_wait &= devices[rows[row]["device"]]["pending_count"] == 1
    candidate_count = _collect_candidates(state, row, period - may_wait, period, parameters)
    if candidate_count < parameters.min_devices:
        return
    # A breadth-first search moves the linked rows to the front of `members`.
    member_count, index = 1, 0
    while index < member_count:
        for other in range(member_count, candidate_count):
            if _is_within(rows, members[index], members[other], parameters.radius_m):
                members[member_count], members[other] = members[other], members[member_count]
                member_count += 1
        index += 1
    if _count_agreeing(state, member_count, parameters.tolerance_db) < parameters.min_devices:
        return
    release_ms = 0
    for member in members[:member_count]:
        release_ms = max(release_ms, rows[member]["time"])
    for member in members[:member_count]:
        device: Record = devices[rows[member]["device"]]
        device.pending_count = 0
        if device.released_row == NO_ROW:
            device.released_row = member
        pending_row = member
        while pending_row != NO_ROW:
            rows[pending_row]["release_ms"] = release_ms
            pending_row = rows[pending_row]["previous_pending"]


@compile_kernel
def _collect_candidates(
    state: _State, row: int, first_period: int, period: int, parameters: _Parameters
) -> int:
    """Write `row` and the nearby rows of pending devices to `members`, and count them.

    The count is 0 if a nearby device last reported before `period`, but not before `first_period`.
    """
    rows, heads, members = state.rows, state.heads, state.members
    members[0], count = row, 1
    for corner in range(8):
        bucket = _find_bucket(heads, rows[row]["point_m"], corner, parameters.range_m)
        if bucket == NO_ROW:
            continue
        previous, other = NO_ROW, heads[bucket] + 0
        while other != NO_ROW:
            device: Record = state.devices[rows[other]["device"]]
            following = rows[other]["next_in_bucket"] + 0
            if device.last_row != other or device.period < period - 1:
                if previous == NO_ROW:
                    heads[bucket] = following
                else:
                    rows[previous]["next_in_bucket"] = following
            else:
                previous = other
                is_expected = first_period <= device.period < period
                if (
                    other != row
                    and (is_expected or (device.period == period and device.pending_count))
                    and _is_within(rows, row, other, parameters.range_m)
                ):
                    if is_expected:
                        return 0
                    members[count], count = other, count + 1
            other = following
    return count


@compile_kernel
def _count_agreeing(state: _State, member_count: int, tolerance_db: float) -> int:
    """Return how many of the first `member_count` members are inliers by their pending levels."""
    levels_db = np.empty(member_count)
    for index in range(member_count):
        device: Record = state.devices[state.rows[state.members[index]]["device"]]
        levels_db[index] = compute_mean_level_db(device.pending_energy, device.pending_count * 1.0)
    levels_db.sort()
    center_db = find_modes(levels_db, np.array([0, member_count]), tolerance_db, QUORUM)[0]
    count = 0
    for level_db in levels_db:
        count += abs(level_db - center_db) <= tolerance_db
    return count


@compile_kernel
def _find_bucket(heads: IntArray, point_m: FloatArray, corner: int, range_m: float) -> int:
    """Return the bucket of a cube around `point_m`, or `NO_ROW` if that cube is out of range.

    Each bit of `corner` selects the nearer adjacent cube on one axis. The eight cubes around a
    point have different buckets, because the low bits are the parities of their indices.
    """
    key = parities = 0
    for axis in range(3):
        coordinate = point_m[axis] / (4 * range_m)
        index = math.floor(coordinate)
        if corner >> axis & 1:
            if 0.25 < coordinate - index < 0.75:
                return NO_ROW
            index += 1 if coordinate - index > 0.5 else -1
        key, parities = combine_keys(key, index), 2 * parities + (index & 1)
    return (hash_integer(key) << 3 | parities) & len(heads) - 1


@compile_kernel
def _is_within(rows: RecordArray, row: int, other: int, distance_m: float) -> bool:
    a, b = rows[row]["point_m"], rows[other]["point_m"]
    return bool((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2 + (a[2] - b[2]) ** 2 <= distance_m**2)
