"""Half-open ranges of Unix time, and the one definition of overlap."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from stream_processor.model.localtime import DAY_MS, HOUR_MS, to_local_ms

MAX_TIME_MS = 2**42


@dataclass(frozen=True, order=True)
class TimeRange:
    """Unix milliseconds from `start_ms` up to but excluding `end_ms`. The default is all time."""

    start_ms: int = 0
    end_ms: int = MAX_TIME_MS

    @classmethod
    def from_hour(cls, hour: int) -> TimeRange:
        """Return the range of `hour`, counted from 1970 in UTC."""
        return cls(hour * HOUR_MS, (hour + 1) * HOUR_MS)

    @property
    def is_empty(self) -> bool:
        return self.start_ms >= self.end_ms

    def intersect_with(self, other: TimeRange) -> TimeRange:
        return TimeRange(max(self.start_ms, other.start_ms), min(self.end_ms, other.end_ms))

    def contains_time(self, time_ms: Any) -> Any:
        """Test a number, a NumPy array or a polars expression, and return the same kind."""
        return (time_ms >= self.start_ms) & (time_ms < self.end_ms)

    def overlaps_interval(self, start_ms: Any, end_ms: Any) -> Any:
        """Test intervals like `contains_time`. One of zero length overlaps if it is contained."""
        return ((end_ms > self.start_ms) | (start_ms >= self.start_ms)) & (start_ms < self.end_ms)

    def build_overlap_filter(self) -> pl.Expr:
        """Return a filter for the rows whose `start` and `end` datetimes overlap this range."""
        return pl.Expr.alias(
            self.overlaps_interval(pl.col("start").dt.epoch("ms"), pl.col("end").dt.epoch("ms")),
            "overlaps",
        )

    def get_local_days(self, timezone: str) -> range:
        """Return the local dates that this range touches, as days since 1970."""
        first, last = to_local_ms(np.array([self.start_ms, self.end_ms - 1]), timezone) // DAY_MS
        return range(first, last + 1)

    def build_date_filter(self, timezone: str) -> pl.Expr:
        """Return a filter for the rows whose local `date` this range touches."""
        days = self.get_local_days(timezone)
        return pl.col("date").cast(pl.Date).cast(pl.Int32).is_between(days.start, days.stop - 1)

    def get_preceding(self, timezone: str) -> TimeRange | None:
        """Return the range just before this one, or None if this one is unbounded.

        It has as many calendar months if this range is whole months, and else the same length.
        """
        if self.start_ms == 0 or self.end_ms == MAX_TIME_MS:
            return None
        zone = ZoneInfo(timezone)
        start, end = (
            datetime.fromtimestamp(ms / 1000, zone) for ms in (self.start_ms, self.end_ms)
        )
        previous_start = start - (end - start)
        if start.day == end.day == 1 and start.date() != end.date():
            month_index = 12 * (2 * start.year - end.year) + 2 * start.month - end.month - 1
            previous_start = start.replace(month_index // 12, month_index % 12 + 1)
        return TimeRange(round(previous_start.timestamp() * 1000), self.start_ms)


ALL_TIME = TimeRange()
