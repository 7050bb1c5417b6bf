"""Aggregates sensors into five-minute slots, so that weights follow duration, not sample rate."""

import math

import numpy as np

from edge_agent.schema import ACTIVITIES
from stream_processor.analytics.kernels import compile_kernel
from stream_processor.model.records import NO_FIX, Record

SLOT_MS = 300_000
STILL, WALKING, CYCLING, VEHICLE = range(len(ACTIVITIES))

# A weighted running mean. `weight` is 0 until a value is added.
MEAN_DTYPE = np.dtype([("total", "<f4"), ("weight", "<f4")])
type RunningMean = Record

SLOT_DTYPE = np.dtype(
    [
        ("accuracy_m", MEAN_DTYPE),
        ("light_lux", MEAN_DTYPE),
        ("charging", MEAN_DTYPE),
        ("indoor", MEAN_DTYPE),
        ("energy", MEAN_DTYPE),
        ("activity_counts", "<i4", len(ACTIVITIES)),
        ("first_noise_ms", "<i8"),  # the times of the first and last noise levels
        ("last_noise_ms", "<i8"),
        ("has_fix", "?"),
        ("has_speed", "?"),
    ]
)
type Slot = Record


@compile_kernel
def add_to_mean(mean: RunningMean, value: float, weight: float) -> None:
    """Add `value` with `weight` to `mean`, unless `value` is NaN."""
    if not math.isnan(value):
        mean.total += value * weight
        mean.weight += weight


@compile_kernel
def merge_means(mean: RunningMean, other: RunningMean) -> None:
    mean.total += other.total
    mean.weight += other.weight


@compile_kernel
def clear_mean(mean: RunningMean) -> None:
    mean.total = mean.weight = 0


@compile_kernel
def get_mean(mean: RunningMean) -> float:
    """Return the value of `mean`, or NaN if it is empty."""
    return float(mean.total / mean.weight) if mean.weight else math.nan


@compile_kernel
def add_sample(slot: Slot, sample: Record, indoor: float) -> None:
    """Add the `indoor` probability and every sensor of `sample` except noise to `slot`."""
    add_to_mean(slot.accuracy_m, sample.accuracy_m * 1.0, 1.0)
    add_to_mean(slot.light_lux, sample.light_lux * 1.0, 1.0)
    add_to_mean(slot.indoor, indoor, 1.0)
    if sample.charging >= 0:
        add_to_mean(slot.charging, sample.charging * 1.0, 1.0)
    if sample.activity >= 0:
        slot.activity_counts[sample.activity] += 1
    slot.has_fix |= sample.lat_e7 != NO_FIX
    slot.has_speed |= sample.speed_mps >= 0


@compile_kernel
def add_noise(slot: Slot, time_ms: int, energy: float) -> None:
    if not slot.energy.weight:
        slot.first_noise_ms = time_ms
    slot.last_noise_ms = time_ms
    add_to_mean(slot.energy, energy, 1.0)


@compile_kernel
def get_dominant_activity(slot: Slot) -> int:
    """Return the most frequent activity in `slot`, or -1 if none was reported."""
    dominant, max_count = -1, 0
    for activity in range(len(slot.activity_counts)):
        if slot.activity_counts[activity] > max_count:
            dominant, max_count = activity, slot.activity_counts[activity]
    return dominant
