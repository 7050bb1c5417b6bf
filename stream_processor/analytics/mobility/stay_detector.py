"""An online stay detector that processes one fix at a time in constant memory.

A track holds two stay candidates: `current`, where the device has been, and `next`, where it may
have moved. A fix is added to the nearer candidate that it matches, or else starts a new `next`. A
fix that matches `current` again marks the fixes in between as outliers. After enough fixes and time
outside `current`, it ends, as a stay if it lasted long enough, and `next` replaces it.

Stationary phones often stop reporting, so a candidate lasts until the first fix elsewhere, minus
the estimated travel time. Coarse and repeated fixes extend a candidate but are weak evidence,
because phones also report them on trains.

An exit from a stay also needs evidence of travel, because a network position can jump to a wrong
location and remain there. Without that evidence, `next` must itself last as long as a stay.
"""

import math

import numpy as np

from stream_processor.analytics.kernels import compile_inline, compile_kernel
from stream_processor.analytics.mobility import plausibility
from stream_processor.analytics.mobility.candidates import (
    CANDIDATE_DTYPE,
    FULL_WEIGHT_MS,
    MAX_OBSERVED_GAP_MS,
    STEP_DTYPE,
    Fix,
    add_fix,
    compute_center,
    compute_distance_m,
    compute_distance_score,
    compute_offset_m,
    start_candidate,
)
from stream_processor.analytics.mobility.parameters import ParameterRecord
from stream_processor.model.records import Record, RecordArray

ASSUMED_ACCURACY_M = 25.0  # for a fix without an accuracy
JUMP_M = 800.0
MAX_STAY_ACCURACY_M = 3_000.0  # a less accurate candidate is never a stay
MIN_DEPARTURE_MS = 30_000  # the time to get from the center of a stay to outside its radius
MIN_STATED_TRAVEL_MS = 180_000  # a longer gap between two fixes with a mode is travel

TRACK_DTYPE = np.dtype(
    [
        ("current", CANDIDATE_DTYPE),
        ("next", CANDIDATE_DTYPE),
        ("time_ms", "<i8"),  # the latest fix
        ("lat_e7", "<i4"),
        ("lon_e7", "<i4"),
        ("has_mode", "?"),
        ("last_continuous_fix_ms", "<i8"),  # the latest fix that did not follow a long gap
        ("exit_time_ms", "<i8"),  # the first fix outside `current`
        ("exit_m", "<f4"),  # its distance from the first fix of `current`
        ("exit", STEP_DTYPE),  # the step to it
        ("is_exit_stated", "?"),  # that step was travel by the app's statement
        ("away_fix_count", "<i4"),  # consecutive fixes outside `current`
        ("away_location_count", "<i4"),  # the credible candidates that they started
    ]
)
type Track = Record
type TrackArray = RecordArray

# Event flags that `process_fix` returns, in the order in which they can occur.
CLOSED = 1  # `current` ended as a stay
RESET = 2  # the gap exceeded `max_silence_ms`, so the track restarted at the fix
PROMOTED = 4  # `next`, which excludes the fix, became `current`
RETURNED = 8  # `next` was discarded
LEFT = 16  # the fix started a `next`
REPLACED = 32  # the fix started a `next` that replaced another
ARRIVED = 64  # `next`, which includes the fix, became `current`


@compile_inline
def create_fix(
    time_ms: int, lat_e7: int, lon_e7: int, accuracy_m: float, is_in_vehicle: bool, has_mode: bool
) -> Fix:
    """Return a `Fix` with 64-bit fields. `accuracy_m` may be NaN."""
    known_accuracy_m = accuracy_m * 1.0 if accuracy_m > 0 else ASSUMED_ACCURACY_M
    return Fix(time_ms, lat_e7 + 0, lon_e7 + 0, known_accuracy_m, is_in_vehicle, has_mode)


@compile_inline
def process_fix(track: Track, parameters: ParameterRecord, stay: Record, fix: Fix) -> int:
    """Update `track` with a device's next fix, and return the event flags.

    If the flags include CLOSED, `stay` has been filled in.
    """
    current, gap_ms, events = track.current, fix.time_ms - track.time_ms, 0
    is_repeat = fix.lat_e7 == track.lat_e7 and fix.lon_e7 == track.lon_e7
    if current.fix_count == 0 or gap_ms > parameters.max_silence_ms:
        events = RESET | (CLOSED if build_stay(track, parameters, stay, False) else 0)
        start_candidate(current, fix, FULL_WEIGHT_MS)
        track.away_fix_count = 0
    elif (
        track.away_fix_count == 0
        and compute_distance_score(current, parameters, fix) <= 1
        and not _is_stated_travel(track, parameters, fix)
    ):
        add_fix(current, parameters, fix, gap_ms, is_repeat)
    else:
        events = _process_outside_fix(track, parameters, stay, fix, is_repeat)
    if gap_ms <= MAX_OBSERVED_GAP_MS:
        track.last_continuous_fix_ms = fix.time_ms
    track.time_ms, track.lat_e7, track.lon_e7 = fix.time_ms, fix.lat_e7, fix.lon_e7
    track.has_mode = fix.has_mode
    return events


@compile_inline
def _is_stated_travel(track: Track, parameters: ParameterRecord, fix: Fix) -> bool:
    """Return whether the gap before `fix` was travel, even if it ended where it began."""
    return bool(
        fix.has_mode
        and track.has_mode
        and parameters.checks_plausibility
        and fix.time_ms - track.time_ms >= MIN_STATED_TRAVEL_MS
    )


@compile_kernel
def _process_outside_fix(
    track: Track, parameters: ParameterRecord, stay: Record, fix: Fix, is_repeat: bool
) -> int:
    """Process a fix that is outside `current`, or that follows such a fix."""
    current, next_candidate, events = track.current, track.next, 0
    gap_ms, is_stated = fix.time_ms - track.time_ms, _is_stated_travel(track, parameters, fix)
    if track.away_fix_count:
        next_score = compute_distance_score(next_candidate, parameters, fix)
        current_score = compute_distance_score(current, parameters, fix)
        follows_long_gap = gap_ms > MAX_OBSERVED_GAP_MS
        if (
            fix.accuracy_m > parameters.coarse_accuracy_m >= next_candidate.accuracy_m
            and max(current_score, next_score) <= 1
        ):
            return 0
        is_visit = follows_long_gap and next_candidate.fix_count > 1
        is_next_coarse = next_candidate.accuracy_m > parameters.coarse_accuracy_m >= fix.accuracy_m
        if current_score <= (1 if is_next_coarse else min(1, next_score)) and (
            not is_visit or _is_distrusted(track, parameters, fix.time_ms)
        ):
            current.fix_count += track.away_fix_count
            track.away_fix_count = 0
            add_fix(current, parameters, fix, gap_ms, False)
            return RETURNED
        if next_score <= 1:
            add_fix(next_candidate, parameters, fix, gap_ms, is_repeat)
            track.away_fix_count += 1
            return _confirm_exit(track, parameters, stay, fix)
        if (
            follows_long_gap
            or _has_next_lasted(track, parameters)
            or _is_exit_confirmed(track, parameters, fix.time_ms, 1)
        ):
            events = PROMOTED | _promote_next(track, parameters, stay)

    may_jump = plausibility.explains_jump(next_candidate if track.away_fix_count else current)
    start_candidate(next_candidate, fix, gap_ms)
    entry, lat_e7, lon_e7 = next_candidate.entry, track.lat_e7 + 0, track.lon_e7 + 0
    south_m, west_m = compute_offset_m(next_candidate, lat_e7, lon_e7)
    entry.north_m, entry.east_m, entry.duration_s = -south_m, -west_m, gap_ms / 1000
    entry.distance_m = compute_distance_m(next_candidate, lat_e7, lon_e7)
    if not may_jump:
        entry.is_impossible = plausibility.is_impossible_step(entry.distance_m * 1.0, gap_ms / 1000)
    if track.away_fix_count == 0:
        track.exit_time_ms, track.exit, track.is_exit_stated = fix.time_ms, entry, is_stated
        track.exit_m = compute_distance_m(current, fix.lat_e7, fix.lon_e7)
        track.away_location_count = 0
    events |= REPLACED if track.away_fix_count else LEFT
    track.away_fix_count += 1
    track.away_location_count += not plausibility.compute_distrust_ms(next_candidate, parameters)
    # One fix closes at most one stay.
    return events if events & PROMOTED else events | _confirm_exit(track, parameters, stay, fix)


@compile_kernel
def _is_leaving_stay(track: Track, parameters: ParameterRecord) -> bool:
    """Return whether a false exit would split a stay, so that the exit needs more evidence."""
    duration_ms = track.exit_time_ms - track.current.start_ms
    return bool(parameters.checks_plausibility and duration_ms >= parameters.min_duration_ms)


@compile_kernel
def _is_distrusted(track: Track, parameters: ParameterRecord, time_ms: int) -> bool:
    """Return whether all fixes since the exit from a stay may still be positioning errors."""
    return (
        _is_leaving_stay(track, parameters)
        and not track.away_location_count
        and time_ms - track.exit_time_ms < plausibility.compute_distrust_ms(track.next, parameters)
    )


@compile_kernel
def _is_exit_confirmed(
    track: Track, parameters: ParameterRecord, time_ms: int, added_count: int
) -> bool:
    """Return whether the fixes outside `current`, and `added_count` new locations, are travel."""
    if (
        track.away_fix_count + added_count < parameters.min_exit_fixes
        or time_ms - track.exit_time_ms < parameters.min_exit_ms
    ):
        return False
    if not _is_leaving_stay(track, parameters):
        return True
    if track.away_location_count:
        return bool(track.away_location_count + added_count > 1)
    return added_count > 0 and not _is_distrusted(track, parameters, time_ms)


@compile_kernel
def _has_next_lasted(track: Track, parameters: ParameterRecord) -> bool:
    return bool(track.next.last_precise_fix_ms - track.next.start_ms >= parameters.min_duration_ms)


@compile_kernel
def _confirm_exit(track: Track, parameters: ParameterRecord, stay: Record, fix: Fix) -> int:
    if (
        fix.has_mode
        or _is_exit_confirmed(track, parameters, fix.time_ms, 0)
        or (
            _has_next_lasted(track, parameters)
            and not _is_distrusted(track, parameters, fix.time_ms)
        )
    ):
        return ARRIVED | _promote_next(track, parameters, stay)
    return 0


@compile_kernel
def _promote_next(track: Track, parameters: ParameterRecord, stay: Record) -> int:
    has_closed_stay = build_stay(track, parameters, stay, False)
    track.current = track.next
    track.away_fix_count = 0
    return CLOSED if has_closed_stay else 0


@compile_kernel
def build_stay(track: Track, parameters: ParameterRecord, stay: Record, is_ongoing: bool) -> bool:
    """Return whether `current` qualifies as a stay so far, and if so fill in `stay`."""
    current = track.current
    observed_end_ms, end_ms = current.last_precise_fix_ms, current.last_fix_ms
    if track.away_fix_count:
        if track.exit_m > parameters.max_exit_m:
            return False
        if (
            track.exit_m > JUMP_M
            and not track.is_exit_stated
            and current.last_precise_fix_ms - current.last_distinct_fix_ms
            < parameters.max_tunnel_ms
        ):
            observed_end_ms = current.last_distinct_fix_ms
        end_ms = observed_end_ms
        # Isolated fixes, such as check-ins, do not indicate an idle phone, so no time is inferred.
        if track.last_continuous_fix_ms >= current.start_ms and not track.is_exit_stated:
            end_ms = max(
                observed_end_ms, track.exit_time_ms - _estimate_travel_ms(parameters, track.exit_m)
            )
    required_ms = parameters.min_duration_ms
    if current.accuracy_m > parameters.coarse_accuracy_m:
        required_ms += 3 * _estimate_travel_ms(parameters, current.accuracy_m)
        if (
            current.accuracy_m > MAX_STAY_ACCURACY_M
            or observed_end_ms - current.start_ms < required_ms
        ):
            return False
    if observed_end_ms - current.start_ms < required_ms and end_ms - current.start_ms < max(
        required_ms, parameters.min_inferred_ms
    ):
        return False
    if parameters.checks_plausibility:
        if plausibility.is_slow_travel(current, end_ms - current.start_ms):
            return False
        if track.away_fix_count:
            if plausibility.is_teleport(current, track.exit):
                return False
            if plausibility.is_crossing(current, track.exit):
                return False
            end_ms = min(end_ms, track.exit_time_ms - MIN_DEPARTURE_MS)
    stay.start, stay.end = current.start_ms, end_ms
    stay.lat_e7, stay.lon_e7 = compute_center(current)
    stay.accuracy_m, stay.samples = current.accuracy_m, current.fix_count
    stay.inferred_s = current.inferred_s + max(0, end_ms - current.last_fix_ms) // 1000
    stay.open = is_ongoing and (
        track.away_fix_count < 2 or _is_distrusted(track, parameters, track.time_ms)
    )
    return True


@compile_kernel
def is_staying(track: Track, parameters: ParameterRecord) -> bool:
    """Return whether the latest fix matches `current`, and that has lasted `min_duration_ms`."""
    return bool(
        track.away_fix_count == 0
        and track.current.last_precise_fix_ms - track.current.start_ms >= parameters.min_duration_ms
    )


@compile_kernel
def _estimate_travel_ms(parameters: ParameterRecord, distance_m: float) -> int:
    return int(parameters.travel_ms_per_root_m * math.sqrt(distance_m))
