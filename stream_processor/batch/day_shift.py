"""Shifts times by whole local days, so that each keeps its local time of day.

Where only one of the two dates has a clock change, the hours between the NIGHT_ANCHORS are
stretched or compressed evenly. So the order of times is kept, and no two hours overlap.
"""

from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from stream_processor.model.arrays import IntArray

NIGHT_ANCHORS = (time(5), time(23))  # no zone changes its clocks between 05:00 and 23:00


def shift_by_local_days(time_ms: IntArray, day_count: int, timezone: str) -> IntArray:
    """Return each of `time_ms` at the same local time, `day_count` days later."""
    if not len(time_ms):
        return time_ms
    zone = ZoneInfo(timezone)
    first, last = (_get_local_date(int(bound), zone) for bound in (time_ms.min(), time_ms.max()))
    anchors = [
        datetime.combine(first + timedelta(days=days), anchor, zone)
        for days in range(-1, (last - first).days + 2)
        for anchor in NIGHT_ANCHORS
    ]
    anchors_ms, shifted_anchors_ms = (
        np.array([1000 * (anchor + timedelta(days=days)).timestamp() for anchor in anchors])
        for days in (0, day_count)
    )
    shift_ms = np.interp(time_ms, anchors_ms, shifted_anchors_ms - anchors_ms)
    return np.asarray(time_ms + shift_ms.round().astype(np.int64))


def count_days_until(time_ms: int, limit_ms: int, timezone: str) -> int:
    """Return the largest `day_count` that does not shift `time_ms` past `limit_ms`."""
    zone = ZoneInfo(timezone)
    day_count = (_get_local_date(limit_ms, zone) - _get_local_date(time_ms, zone)).days
    while shift_by_local_days(np.array([time_ms]), day_count, timezone)[0] > limit_ms:
        day_count -= 1
    return day_count


def _get_local_date(time_ms: int, zone: ZoneInfo) -> date:
    return datetime.fromtimestamp(time_ms / 1000, zone).date()
