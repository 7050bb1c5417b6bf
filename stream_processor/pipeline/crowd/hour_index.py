"""Tracks which UTC hours have open readings, and which of them a job has to process again."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from stream_processor.analytics.noise import SLOT_MS
from stream_processor.model.events import ReadingBlock
from stream_processor.model.history import NoiseHistory
from stream_processor.model.localtime import HOUR_MS
from stream_processor.model.records import select_records
from stream_processor.model.time_range import TimeRange
from stream_processor.pipeline.crowd.context import JobInputs
from stream_processor.storage.history.tables import READINGS
from stream_processor.storage.history.view import Selection

SLOTS_PER_HOUR = HOUR_MS // SLOT_MS
MAX_READINGS_PER_STEP = 250_000
MAX_HOURS_PER_STEP = 48


class ReadingChanges(NamedTuple):
    slots: list[int]  # those with new, changed or deleted readings, counted from 1970, in order
    finalized_hours: list[int]  # their blocks are void, and are stale if any readings remain


class HourIndex:
    """Stale hours are processed in sweeps from the newest to the oldest, so that none starves.

    Attributes:
        counts: By hour, an upper bound of its readings.
        completed_day: Every reading that was received before this day has been processed.
    """

    def __init__(self) -> None:
        self.counts: dict[int, int] = {}
        self.stale_hours: set[int] = set()
        self.completed_day = 0
        self._first_open_day = 0
        self._sweep_hour: int | None = None
        self._pending_day, self._pending_hours = 0, set[int]()
        self._unpurged_hours: set[int] = set()

    @property
    def is_purged(self) -> bool:
        """Whether every hour has been processed since the last erasure."""
        return not self._unpurged_hours

    def read_changes(self, inputs: JobInputs, after_sequence: int) -> ReadingChanges:
        """Count the changes after `after_sequence`. The caller marks their hours as stale."""
        view, open_days = inputs.view, inputs.noise.open_days
        selection = Selection(after_sequence=after_sequence, received_days=open_days)
        slot_counts = view.count_by_interval(READINGS, selection, SLOT_MS)
        for slot, count in slot_counts.items():
            self.counts[slot // SLOTS_PER_HOUR] = self.counts.get(slot // SLOTS_PER_HOUR, 0) + count
        finalized_hours = []
        if after_sequence and open_days.start != self._first_open_day:
            counts = view.count_by_interval(READINGS, Selection(received_days=open_days), HOUR_MS)
            finalized_hours = [
                hour for hour in self.counts if counts.get(hour) != self.counts[hour]
            ]
            self.counts = counts
            self.mark_processed(set(finalized_hours) - counts.keys())
            self.stale_hours |= counts.keys() & finalized_hours
        self._first_open_day = open_days.start
        if after_sequence and view.list_erased_keys(after_sequence):
            self._unpurged_hours = set(self.counts)
            self.stale_hours |= self._unpurged_hours
        return ReadingChanges(sorted(slot_counts), finalized_hours)

    def mark_slots_stale(self, slots: Iterable[int]) -> None:
        for hour in {slot // SLOTS_PER_HOUR for slot in slots}:
            self.stale_hours.add(hour)
            self.counts.setdefault(hour, 0)

    def mark_processed(self, hours: Iterable[int]) -> None:
        processed = set(hours)
        for remaining in (self.stale_hours, self._pending_hours, self._unpurged_hours):
            remaining -= processed

    def advance_day(self, today: int) -> None:
        """Update `completed_day`. Call it after marking the stale hours, and after processing."""
        if not self._pending_hours:
            self.completed_day = self._pending_day
            if today > self._pending_day:
                self._pending_day, self._pending_hours = today, set(self.stale_hours)
                self.completed_day = self.completed_day if self._pending_hours else today

    def take_next_hours(self) -> list[int]:
        """Return the sweep's next stale hours, and mark them processed. There must be one."""
        below = [hour for hour in self.stale_hours if hour < (self._sweep_hour or 2**62)]
        newest_hour, reading_count = max(below or self.stale_hours), 0
        hours: list[int] = []
        for hour in sorted(
            (h for h in self.counts.keys() | {newest_hour} if h <= newest_hour), reverse=True
        ):
            reading_count += self.counts.get(hour, 0)
            if hours and (
                reading_count > MAX_READINGS_PER_STEP or len(hours) == MAX_HOURS_PER_STEP
            ):
                break
            if hour in self.stale_hours:
                hours.append(hour)
        self._sweep_hour = hours[-1]
        self.mark_processed(hours)
        return hours


def read_blocks(
    inputs: JobInputs, time_ranges: Iterable[TimeRange], lookahead_ms: int = 0, lookback_ms: int = 0
) -> Iterator[ReadingBlock]:
    """Yield the open readings of each range and of the given margins, from one read."""
    if not (time_ranges := list(time_ranges)):
        return
    period = TimeRange(
        min(time_ranges).start_ms - lookback_ms, max(time_ranges).end_ms + lookahead_ms
    )
    selection = Selection(period=period, received_days=inputs.noise.open_days)
    readings = inputs.view.read_rows(READINGS, selection)
    history = NoiseHistory([select_records(readings, np.argsort(readings["time"], kind="stable"))])
    for time_range in time_ranges:
        end_ms = time_range.end_ms + lookahead_ms
        yield ReadingBlock(
            time_range, history.get_readings(time_range.start_ms - lookback_ms, end_ms)
        )


def select_recent_slots(slots: list[int], now_ms: int, count: int) -> list[int]:
    """Return those of the sorted `slots` within `count` of the newest that is not in the future."""
    past = [slot for slot in slots if slot <= now_ms // SLOT_MS + 2]
    return [slot for slot in past if slot > past[-1] - count]
