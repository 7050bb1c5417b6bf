"""Thins the fixes outside stays to travel points, from which trips and legs are computed.

A candidate is only known to be a stay after `min_duration_ms`, so a stay's first minutes also have
points. Readers select the points between stays by time.
"""

import math

import numpy as np

from stream_processor.analytics.kernels import compile_kernel
from stream_processor.analytics.mobility.candidates import Fix
from stream_processor.analytics.mobility.parameters import ParameterRecord
from stream_processor.analytics.mobility.stay_detector import (
    LEFT,
    REPLACED,
    RESET,
    Track,
    is_staying,
)
from stream_processor.model.records import Record, RecordArray

MIN_INTERVAL_MS = 10_000
MAX_ACCURACY_M = 5_000.0
MAX_ACTIVITY_AGE_MS = 120_000  # some apps report activities in samples without a position

# `activity` and `mode` are as in SAMPLE_DTYPE, as is `speed_mps`. A missing accuracy is 0.
TRAVEL_POINT_DTYPE = np.dtype(
    [
        ("device", "<u8"),
        ("time", "<i8"),
        ("lat_e7", "<i4"),
        ("lon_e7", "<i4"),
        ("speed_mps", "<f4"),
        ("accuracy_m", "<u2"),
        ("activity", "i1"),
        ("mode", "i1"),
    ]
)
type TravelPointArray = RecordArray

THINNING_DTYPE = np.dtype(
    [
        ("point_ms", "<i8"),  # the latest point
        ("mode", "i1"),
        ("activity_ms", "<i8"),  # the latest sample with an activity
        ("activity", "i1"),
    ]
)


@compile_kernel
def is_travel_point(
    thinning: Record,
    track: Track,
    parameters: ParameterRecord,
    fix: Fix,
    mode: int,
    events: int,
    is_repeat: bool,
) -> bool:
    """Return whether to keep `fix`, which the detector has just processed with `events`."""
    if fix.accuracy_m > MAX_ACCURACY_M:
        return False
    if events & (RESET | LEFT | REPLACED) or (fix.has_mode and mode != thinning.mode):
        return True
    if fix.time_ms - thinning.point_ms < MIN_INTERVAL_MS:
        return False
    return fix.has_mode or not (is_repeat or is_staying(track, parameters))


@compile_kernel
def emit_travel_point(point: Record, thinning: Record, sample: Record) -> None:
    """Fill in `point`, except for its device, from `sample`."""
    point.time, point.lat_e7, point.lon_e7 = sample.time, sample.lat_e7, sample.lon_e7
    point.speed_mps = sample.speed_mps
    point.accuracy_m = math.ceil(sample.accuracy_m) if sample.accuracy_m > 0 else 0
    has_activity = sample.time - thinning.activity_ms <= MAX_ACTIVITY_AGE_MS
    point.activity, point.mode = thinning.activity if has_activity else -1, sample.mode
    thinning.point_ms, thinning.mode = sample.time, sample.mode
