"""The pacing and the time shift of `Playback`."""

import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

from stream_processor.batch.playback import Playback
from stream_processor.model.commands import CorrectionCommand
from stream_processor.model.localtime import to_datetime
from stream_processor.model.time_range import TimeRange
from tests.support.pipeline_harness import make_sample_batch, make_sample_table


def test_playback_is_paced_and_shifted_by_whole_days(monkeypatch):
    clock_s = [1_800_000_000.0]
    for function_name in ("time", "monotonic"):
        monkeypatch.setattr(time, function_name, lambda: clock_s[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: clock_s.append(clock_s.pop() + seconds))
    samples = make_sample_table([{"device": "a", "time": 600 * index} for index in (2, 0, 1)])
    playback = Playback.from_batches(
        [make_sample_batch(samples)], TimeRange(), speed=60
    ).shift_to_now("UTC")
    sent = [
        (clock_s[0], fields["time"])
        for chunk in playback.generate_chunks(float)
        for _, fields in chunk
    ]
    assert [sent_s - 1_800_000_000 for sent_s, _ in sent] == pytest.approx([0, 10, 20], abs=0.11)
    midnight_s = 1_800_000_000 // 86_400 * 86_400
    assert [sample_time_s - midnight_s for _, sample_time_s in sent] == [0, 600, 1200]


def shift_samples(monkeypatch, start, now, timezone, speed=None):
    """Return the local times of two days of samples from `start`, before and after the shift."""
    zone = ZoneInfo(timezone)
    start_s, now_s = (
        datetime.fromisoformat(at).replace(tzinfo=zone).timestamp() for at in (start, now)
    )
    monkeypatch.setattr(time, "time", lambda: now_s)
    samples = pl.DataFrame({"time": round(1000 * start_s) + 300_000 * np.arange(2 * 288)})
    correction = CorrectionCommand(device="a", received_ms=0, time=start_s, indoor=True)
    shifted = Playback(samples, [correction], pl.DataFrame(), speed).shift_to_now(timezone)
    assert shifted.commands[0].time * 1000 == shifted.samples["time"][0]
    return [
        table.select(to_datetime(pl.col("time"), timezone))["time"]
        for table in (samples, shifted.samples)
    ]


@pytest.mark.parametrize(
    ("timezone", "start", "now"),
    [
        ("Europe/Paris", "2026-01-10T21:00", "2026-07-01T09:00"),  # winter to summer
        ("Europe/Paris", "2025-10-25T12:00", "2026-07-01T13:00"),  # from a repeated hour
        ("Europe/Paris", "2026-01-10T12:00", "2026-03-30T13:00"),  # onto a skipped hour
        ("America/Santiago", "2026-04-04T12:00", "2026-09-07T13:00"),  # both, at midnight
    ],
)
def test_shift_keeps_local_times_and_their_order(monkeypatch, timezone, start, now):
    original, shifted = shift_samples(monkeypatch, start, now, timezone)
    is_daytime = original.dt.hour().is_between(5, 22)
    assert shifted.dt.time().filter(is_daytime).equals(original.dt.time().filter(is_daytime))
    assert shifted.diff().dt.total_seconds().drop_nulls().is_between(200, 400).all()
    age = datetime.fromisoformat(now) - shifted[-1].replace(tzinfo=None)
    assert timedelta(0) <= age < timedelta(days=1)


@pytest.mark.parametrize(("speed", "first_day"), [(None, 7), (4, 8), (1, 9), (0.1, 9)])
def test_no_shifted_sample_is_in_the_future_when_it_is_sent(monkeypatch, speed, first_day):
    _, shifted = shift_samples(monkeypatch, "2026-01-01T12:00", "2026-06-10T09:00", "UTC", speed)
    assert shifted[0] == datetime(2026, 6, first_day, 12, tzinfo=UTC)
