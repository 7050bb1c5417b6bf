"""Sends a recording to a running deployment, in order of time and at a chosen speed."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from edge_agent.spool import DeviceSample, convert_to_ms
from stream_processor.batch.day_shift import count_days_until, shift_by_local_days
from stream_processor.batch.recorded_commands import RecordedCommands
from stream_processor.formats import SampleBatch
from stream_processor.messaging.log import EventLog
from stream_processor.model.commands import (
    CalibrationOverrideCommand,
    CorrectionCommand,
    encode_command,
)
from stream_processor.model.log_records import encode_log_record
from stream_processor.model.time_range import MAX_TIME_MS, TimeRange
from stream_processor.runtime.clock import SYSTEM_CLOCK

MAX_ROWS_PER_CHUNK = 10_000
TICK_S = 0.05

ProgressCallback = Callable[[float], None]  # takes the share that is sent, from 0 to 1


@dataclass(frozen=True)
class Playback:
    """`samples` has `time` in Unix milliseconds. `speed` is relative to real time, or unlimited."""

    samples: pl.DataFrame
    commands: list[CorrectionCommand | CalibrationOverrideCommand]
    rejected: pl.DataFrame
    speed: float | None

    @classmethod
    def from_batches(
        cls, batches: Iterable[SampleBatch], period: TimeRange, speed: float | None
    ) -> Self:
        """Select the samples of `period`, and leave out what the recording's erasures cover."""
        batches = list(batches)
        commands = RecordedCommands.from_recording(
            (command for batch in batches for command in batch.commands),
            [batch.early_receipts for batch in batches],
        )
        samples = pl.concat(batch.samples for batch in batches).cast({"time": pl.Int64})
        is_erased = commands.erasures.find_erased_samples(samples)
        samples = samples.filter(~is_erased, period.contains_time(pl.col("time")))
        rejected = pl.concat(batch.rejected for batch in batches)
        return cls(samples.sort("time", maintain_order=True), commands.effective, rejected, speed)

    def shift_to_now(self, timezone: str) -> Playback:
        """Return a copy that is shifted by whole days, keeping each local time in `timezone`.

        The shift is the largest at which no sample is in the future when it is sent.
        """
        if self.samples.is_empty():
            return self
        now_ms, times_ms = round(time.time() * 1000), self.samples["time"].to_numpy()
        first_ms, last_ms = int(times_ms[0]), int(times_ms[-1])
        duration_ms = round((last_ms - first_ms) / self.speed) if self.speed else 0
        day_count = min(
            count_days_until(first_ms, now_ms, timezone),
            count_days_until(last_ms, min(now_ms + duration_ms, MAX_TIME_MS), timezone),
        )

        def shift_correction(command: CorrectionCommand) -> CorrectionCommand:
            time_ms = np.array([convert_to_ms(command.time)])
            shifted_ms = shift_by_local_days(time_ms, day_count, timezone).item()
            return command.model_copy(update={"time": shifted_ms / 1000})

        commands = [
            shift_correction(command) if isinstance(command, CorrectionCommand) else command
            for command in self.commands
        ]
        samples = self.samples.with_columns(time=shift_by_local_days(times_ms, day_count, timezone))
        return replace(self, samples=samples, commands=commands)

    def generate_chunks(self, on_progress: ProgressCallback) -> Iterator[list[DeviceSample]]:
        """Yield the samples as they become due, in wire form. It sleeps before an empty chunk."""
        times_ms, start_s, sent_count = self.samples["time"], time.monotonic(), 0
        while sent_count < len(times_ms):
            due_count = len(times_ms)
            if self.speed:
                due_ms = times_ms[0] + round((time.monotonic() - start_s) * 1000 * self.speed)
                due_count = times_ms.search_sorted(min(due_ms, times_ms[-1]), side="right")
            if due_count == sent_count:
                time.sleep(TICK_S)
            rows = self.samples.slice(sent_count, min(due_count - sent_count, MAX_ROWS_PER_CHUNK))
            yield to_wire_samples(rows)
            sent_count += len(rows)
            on_progress(sent_count / len(times_ms))

    async def append_to_log(self, log: EventLog, on_progress: ProgressCallback) -> None:
        """Append the samples, and then the commands, each with the current receive time."""
        chunks = self.generate_chunks(on_progress)
        while (chunk := await asyncio.to_thread(next, chunks, None)) is not None:
            now_ms = SYSTEM_CLOCK.get_time_ms()
            await log.append(
                [encode_log_record("sample", device, now_ms, fields) for device, fields in chunk]
            )
        await self.append_commands(log, SYSTEM_CLOCK.get_time_ms())

    async def append_commands(self, log: EventLog, now_ms: int) -> None:
        """Append the corrections and calibration overrides, as received from `now_ms`."""
        # A millisecond apart, because the later of two corrections takes precedence.
        await log.append(
            [
                encode_command(command.model_copy(update={"received_ms": received_ms}))
                for received_ms, command in enumerate(self.commands, now_ms)
            ]
        )


def to_wire_samples(samples: pl.DataFrame) -> list[DeviceSample]:
    """Convert the rows of a sample table to the fields that a phone would send."""
    rows = samples.with_columns(pl.col("time").cast(pl.Int64) / 1000).drop("device").to_dicts()
    return [
        (device, {name: value for name, value in row.items() if value is not None})
        for device, row in zip(samples["device"], rows, strict=True)
    ]
