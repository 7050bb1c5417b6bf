"""The pacing of `play_feed`, on a pipeline in memory."""

import asyncio
import json

import pytest

from stream_processor.batch import player
from stream_processor.batch.playback import Playback
from stream_processor.batch.player import RecordedFeed, play_feed
from stream_processor.model.time_range import ALL_TIME
from stream_processor.runtime.playback_clock import PlaybackClock
from tests.support.mqtt import wait_until
from tests.support.pipeline_harness import (
    START_MS,
    PipelineHarness,
    make_sample_batch,
    make_sample_table,
)


class SteppingClock(PlaybackClock):
    """Each reading of its monotonic time is one second after the previous."""

    tick_count = 0

    def get_monotonic_s(self):
        self.tick_count += 1
        return self.tick_count


@pytest.fixture
async def playing(monkeypatch):
    monkeypatch.setattr(player, "TICK_S", 0.001)
    rows = [{"device": "a", "time": time_s, "noise_db": 50} for time_s in (0, 130, 500, 900_000)]
    batches = [make_sample_batch(make_sample_table(rows))]
    feed, harness = RecordedFeed(Playback.from_batches(batches, ALL_TIME, None)), PipelineHarness()
    clock = SteppingClock(feed.start_ms, feed.end_ms, speed=60)
    task = asyncio.create_task(play_feed(feed, clock, harness.log, harness.store, feed.start_ms))
    yield clock, harness, task
    task.cancel()


async def test_clock_waits_for_the_device_stage_and_for_a_pause(playing):
    clock, harness, _ = playing
    await wait_until(lambda: harness.log.records[0])
    await asyncio.sleep(0.1)
    assert clock.get_time_ms() == START_MS + 60_000
    clock.is_paused = True
    await harness.drain_log()
    await wait_until(lambda: clock.tick_count > 20)
    assert (clock.get_time_ms(), len(harness.log.records[0])) == (START_MS + 60_000, 1)


async def test_samples_are_received_on_the_clock_and_a_long_gap_is_skipped(playing, monkeypatch):
    clock, harness, task = playing

    async def is_always_caught_up(*_):
        return True

    monkeypatch.setattr(player, "is_device_stage_caught_up", is_always_caught_up)
    await task
    received_s = [(json.loads(row)["received"] - START_MS) / 1000 for row in harness.log.records[0]]
    assert received_s == [60, 180, 540, 900_000.001]
    assert clock.has_ended
    assert clock.tick_count < 15
