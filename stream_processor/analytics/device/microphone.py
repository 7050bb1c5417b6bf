"""Detects a stuck microphone, and normalizes levels to the range that it has measured."""

import math

import numpy as np

from stream_processor.analytics.kernels import compile_kernel
from stream_processor.model.localtime import DAY_MS, HOUR_MS
from stream_processor.model.records import Record, SampleArray

MIN_STUCK_MS = 2 * HOUR_MS
MAX_RUN_GAP_MS = HOUR_MS // 2
# A run that is newly detected as stuck started at most this long before the batch.
LOOKBACK_MS = MIN_STUCK_MS + MAX_RUN_GAP_MS
# A meter shows its floor when the sound is quieter, so a run at the lowest level is not stuck. That
# level must be in the range of typical floors, or have been reached by MIN_FLOOR_RUNS runs.
MIN_FLOOR_DB, MAX_FLOOR_DB = 15, 40
MIN_FLOOR_RUNS = 3
FLOOR_TOLERANCE_DB = 0.05

RANGE_PERIOD_MS = 15 * DAY_MS  # the range covers the current period and the previous one
MIN_SLOT_COUNT = 12
MIN_RANGE_DB = 10

MICROPHONE_DTYPE = np.dtype(
    [
        ("run_start_ms", "<i8"),  # the latest run of identical levels
        ("run_end_ms", "<i8"),
        ("run_db", "<f4"),
        ("is_stuck", "?"),
        ("is_at_floor", "?"),
        ("lowest_db", "<f4"),
        ("lowest_run_count", "<i4"),
        ("period_index", "<i4"),
        ("slot_count", "<i4"),
        ("low_db", "<f4", 2),
        ("high_db", "<f4", 2),
    ]
)


@compile_kernel
def update_stuck_flag(
    microphone: Record, samples: SampleArray, row: int, stop: int, has_scanned_batch: bool
) -> bool:
    """Set `microphone.is_stuck` for the level of `samples[row]`.

    Args:
        microphone: The device's MICROPHONE_DTYPE record.
        samples: The batch.
        row: The index of the sample.
        stop: The end index of the device's samples.
        has_scanned_batch: Whether an earlier level of this batch has looked ahead to `stop`.

    Returns:
        Whether the stuck run includes levels that an earlier batch accepted.
    """
    sample, was_stuck = samples[row], microphone.is_stuck
    is_new_run = (
        sample.noise_db != microphone.run_db
        or sample.time - microphone.run_end_ms >= MAX_RUN_GAP_MS
    )
    if is_new_run:
        _update_floor(microphone, sample.noise_db)
        microphone.run_start_ms, microphone.run_db = sample.time, sample.noise_db
    if microphone.is_at_floor:
        microphone.is_stuck = False
    elif is_new_run or not (was_stuck or has_scanned_batch):
        microphone.is_stuck = _is_stuck_run(microphone.run_start_ms, samples, row, stop)
    microphone.run_end_ms = sample.time
    return bool(microphone.is_stuck and not is_new_run and not was_stuck)


@compile_kernel
def _update_floor(microphone: Record, level_db: float) -> None:
    """Set `microphone.is_at_floor` for a new run of `level_db`, which follows `run_db`."""
    if level_db < microphone.lowest_db or not microphone.lowest_run_count:
        microphone.lowest_db, microphone.lowest_run_count = level_db, 1
    elif level_db == microphone.lowest_db and level_db != microphone.run_db:
        microphone.lowest_run_count += 1
    # The range has slot means, which one faulty level does not lower.
    range_low_db = min(microphone.low_db[0], microphone.low_db[1])
    is_lowest = not microphone.slot_count or level_db <= range_low_db + FLOOR_TOLERANCE_DB
    is_recurring = (
        level_db == microphone.lowest_db and microphone.lowest_run_count >= MIN_FLOOR_RUNS
    )
    is_typical = is_lowest and level_db <= MAX_FLOOR_DB
    microphone.is_at_floor = level_db >= MIN_FLOOR_DB and (is_typical or is_recurring)


@compile_kernel
def _is_stuck_run(start_ms: int, samples: SampleArray, row: int, stop: int) -> bool:
    """Return whether the run from `start_ms` through `samples[row]` reaches MIN_STUCK_MS."""
    level_db, end_ms = samples[row].noise_db, samples[row].time
    for later_row in range(row + 1, stop):
        sample = samples[later_row]
        if end_ms - start_ms >= MIN_STUCK_MS or sample.time - end_ms >= MAX_RUN_GAP_MS:
            break
        if sample.noise_db == level_db:
            end_ms = sample.time
        elif not math.isnan(sample.noise_db):
            break
    return bool(end_ms - start_ms >= MIN_STUCK_MS)


@compile_kernel
def normalize_level(microphone: Record, time_ms: int, level_db: float) -> float:
    """Add a slot's level to the range, and scale it to 0 to 10 (the paper's Eq. 1).

    Returns NaN until the range has MIN_SLOT_COUNT slots and spans MIN_RANGE_DB.
    """
    low_db, high_db, period_index = (
        microphone.low_db,
        microphone.high_db,
        time_ms // RANGE_PERIOD_MS,
    )
    if period_index == microphone.period_index + 1:
        low_db[0] = low_db[1]
        high_db[0] = high_db[1]
        low_db[1] = high_db[1] = level_db
    elif period_index != microphone.period_index:
        low_db[0] = high_db[0] = low_db[1] = high_db[1] = level_db
        microphone.slot_count = 0
    microphone.period_index = period_index
    microphone.slot_count += 1
    low_db[1], high_db[1] = min(low_db[1], level_db), max(high_db[1], level_db)
    min_db, max_db = min(low_db[0], low_db[1]), max(high_db[0], high_db[1])
    if microphone.slot_count < MIN_SLOT_COUNT or max_db - min_db < MIN_RANGE_DB:
        return math.nan
    return float(10 * (level_db - min_db) / (max_db - min_db))
