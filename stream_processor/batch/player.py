"""Plays samples into a log on a `PlaybackClock`, which never runs ahead of the device stage."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Protocol

from edge_agent.spool import DeviceSample
from stream_processor.batch.playback import Playback, to_wire_samples
from stream_processor.messaging.log import EventLog
from stream_processor.model.localtime import HOUR_MS
from stream_processor.model.log_records import encode_log_record
from stream_processor.queries.status import is_caught_up, is_device_stage_caught_up
from stream_processor.runtime.playback_clock import PlaybackClock
from stream_processor.storage.base import Store

TICK_S = 0.1
MAX_TICK_S = 1.0  # a slower pipeline slows the clock, instead of receiving ever larger steps
SEEK_STEP_MS = 3 * HOUR_MS
MIN_SKIPPED_GAP_MS = HOUR_MS


class SampleFeed(Protocol):
    """The samples from `start_ms` to `end_ms`, which are read once, in order of delivery."""

    start_ms: int
    end_ms: int

    def get_next_time_ms(self) -> int:
        """Return the earliest time at which an unread sample may be delivered."""

    def read_samples(self, until_ms: int) -> list[DeviceSample]:
        """Return the unread samples that are delivered before `until_ms`."""


class RecordedFeed:
    """The `SampleFeed` of a `playback` that has at least one sample."""

    def __init__(self, playback: Playback) -> None:
        self._unread = playback.samples
        self.start_ms: int = self._unread["time"][0]
        self.end_ms: int = self._unread["time"][-1] + 1

    def get_next_time_ms(self) -> int:
        return self._unread["time"][0] if len(self._unread) else self.end_ms

    def read_samples(self, until_ms: int) -> list[DeviceSample]:
        count = self._unread["time"].search_sorted(until_ms)
        due, self._unread = self._unread.head(count), self._unread.slice(count)
        return to_wire_samples(due)


async def play_feed(
    feed: SampleFeed, clock: PlaybackClock, log: EventLog, store: Store, seek_ms: int
) -> None:
    """Append the samples of `feed` to `log`, with the time of `clock` as their receive time.

    Those before `seek_ms` are appended as fast as they are processed, and the rest at the clock's
    speed. The clock skips any gap of at least MIN_SKIPPED_GAP_MS without samples.
    """

    def encode_samples(until_ms: int) -> list[tuple[str, bytes]]:
        return [
            encode_log_record("sample", device, until_ms, fields)
            for device, fields in feed.read_samples(until_ms)
        ]

    async def advance_clock(until_ms: int) -> None:
        records = await asyncio.to_thread(encode_samples, until_ms)
        clock.time_ms = until_ms
        if records:
            await log.append(records)
            await _wait_until(lambda: is_device_stage_caught_up(store, log))

    if clock.time_ms < seek_ms:
        clock.is_seeking = True
        while clock.time_ms < seek_ms:
            await advance_clock(min(clock.time_ms + SEEK_STEP_MS, seek_ms))
        await _wait_until(lambda: is_caught_up(store, log))
        clock.is_seeking = False

    position_ms, last_tick_s = float(clock.time_ms), clock.get_monotonic_s()
    while not clock.has_ended:
        await asyncio.sleep(TICK_S)
        now_s = clock.get_monotonic_s()
        elapsed_s, last_tick_s = min(now_s - last_tick_s, MAX_TICK_S), now_s
        if clock.is_paused:
            continue
        position_ms += 1000 * elapsed_s * clock.speed
        if feed.get_next_time_ms() - position_ms >= MIN_SKIPPED_GAP_MS:
            position_ms = feed.get_next_time_ms()
        await advance_clock(min(int(position_ms), feed.end_ms))


async def _wait_until(condition: Callable[[], Awaitable[bool]]) -> None:
    while not await condition():  # noqa: ASYNC110
        await asyncio.sleep(TICK_S / 2)
