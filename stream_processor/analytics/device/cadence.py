"""Estimates the time that noise levels cover, for a meter that logs less often than once a slot."""

import numpy as np

from stream_processor.analytics.environment.slots import SLOT_MS, Slot
from stream_processor.analytics.kernels import compile_kernel
from stream_processor.model.records import Record

# The intervals of a slow log, with a margin for jitter above a slot and above an hour.
MIN_INTERVAL_S, MAX_INTERVAL_S = 350.0, 3_700.0
INTERVAL_TOLERANCE = 0.1

# The noise of one slot.
SLOT_LEVEL_DTYPE = np.dtype(
    [
        ("time_ms", "<i8"),
        ("day", "<i4"),
        ("hour", "u1"),
        ("energy", "<f4"),
        ("indoor_margin", "<f4"),
        ("spacing_s", "<f4"),  # since the previous level
        ("covered_s", "<f4"),
    ]
)
CADENCE_DTYPE = np.dtype(
    [
        ("interval_s", "<f4"),  # of a slow log, or 0
        ("last", SLOT_LEVEL_DTYPE),
        ("second_last", SLOT_LEVEL_DTYPE),
    ]
)


@compile_kernel
def update_interval(cadence: Record, slot: Slot, spacing_s: float) -> bool:
    """Return whether `spacing_s` repeats the previous spacing of a slow log, and if so adopt it."""
    if slot.energy.weight > 1 or spacing_s < MIN_INTERVAL_S:
        cadence.interval_s = 0
        return False
    is_regular = abs(spacing_s - cadence.last.spacing_s) <= INTERVAL_TOLERANCE * spacing_s
    if is_regular and spacing_s <= MAX_INTERVAL_S:
        cadence.interval_s = spacing_s
        return True
    return False


@compile_kernel
def compute_coverage_s(cadence: Record, slot: Slot, spacing_s: float) -> float:
    """Return the seconds that the levels of `slot` cover. The first follows `spacing_s`."""
    count, slot_s = slot.energy.weight, SLOT_MS / 1000
    if count > 1:
        span_s = (slot.last_noise_ms - slot.first_noise_ms) / 1000
        return float(min(count * span_s / (count - 1), slot_s))
    return float(min(spacing_s, max(cadence.interval_s, slot_s)))
