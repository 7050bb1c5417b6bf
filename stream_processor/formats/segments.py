"""Chooses the sample times that represent a visit or a trip, of which only the ends are known."""

import math
from datetime import UTC, datetime, timedelta
from typing import Any

MAX_VISIT_DAYS = 31
MAX_TRIP_MARGIN = timedelta(seconds=30)


def parse_time(value: Any) -> datetime | None:
    """Return an ISO 8601 time, which defaults to UTC, or Unix milliseconds. Otherwise None."""
    try:
        if str(value).isdigit():
            return datetime.fromtimestamp(int(value) / 1000, UTC)
        time = datetime.fromisoformat(value)
    except TypeError, ValueError, OverflowError, OSError:
        return None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def list_visit_times(start: Any, end: Any) -> list[Any]:
    """Return `start` and `end` unless None, and a time for each day between them.

    A stay cannot span a gap of a day. An invalid time is returned unchanged.
    """
    start_time, end_time, interior_times = parse_time(start), parse_time(end), []
    if start_time and end_time and (duration := end_time - start_time).days <= MAX_VISIT_DAYS:
        interval_count = duration.days + 1
        interior_times = [
            start_time.timestamp() + duration.total_seconds() * index / interval_count
            for index in range(1, interval_count)
        ]
    return [time for time in (start, *interior_times, end) if time is not None]


def list_trip_times(start: Any, end: Any) -> list[Any]:
    """Return two times just inside a trip, because its ends belong to the adjacent visits."""
    start_time, end_time = parse_time(start), parse_time(end)
    if not start_time or not end_time or end_time < start_time:
        return [start, end]
    margin_s = min(MAX_TRIP_MARGIN, (end_time - start_time) / 4).total_seconds()
    return [start_time.timestamp() + margin_s, end_time.timestamp() - margin_s]


def compute_mean_speed_mps(trip_times: list[Any], distance_m: Any) -> float | None:
    """Return the speed that covers `distance_m` between the result of `list_trip_times`."""
    try:
        speed_mps = float(distance_m) / float(trip_times[1] - trip_times[0])
    except TypeError, ValueError, ArithmeticError:
        return None
    return round(speed_mps, 3) if 0 < speed_mps < math.inf else None
