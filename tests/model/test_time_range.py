"""Calendar arithmetic of `TimeRange`."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from stream_processor.model.time_range import TimeRange


@pytest.mark.parametrize(
    ("start", "end", "preceding_start"),
    [
        ("2026-03-01", "2026-04-01", "2026-02-01"),
        ("2026-01-01", "2026-04-01", "2025-10-01"),
        ("2026-03-30", "2026-04-06", "2026-03-23"),
    ],
)
def test_preceding_period_follows_the_calendar(start, end, preceding_start):
    start, end, preceding_start = (
        int(datetime.fromisoformat(day).replace(tzinfo=ZoneInfo("Europe/Paris")).timestamp()) * 1000
        for day in (start, end, preceding_start)
    )
    assert TimeRange(start, end).get_preceding("Europe/Paris") == TimeRange(preceding_start, start)
