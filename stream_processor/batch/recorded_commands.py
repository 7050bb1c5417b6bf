"""The net effect of a recording's commands, for replay and playback."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

import polars as pl

from stream_processor.formats.rows import EARLY_RECEIPT_COLUMNS
from stream_processor.model.commands import (
    CalibrationOverrideCommand,
    Command,
    CorrectionCommand,
    ErasureCommand,
    OfferCommand,
    apply_command,
    apply_erasures,
)
from stream_processor.model.erasures import ErasureIndex


@dataclass
class RecordedCommands:
    """A `CommandTarget` that keeps the corrections and overrides which no erasure covers."""

    erasures: ErasureIndex = field(default_factory=ErasureIndex)
    effective: list[CorrectionCommand | CalibrationOverrideCommand] = field(default_factory=list)

    @classmethod
    def from_recording(
        cls, commands: Iterable[Command], early_receipts: Sequence[pl.DataFrame]
    ) -> Self:
        """Apply `commands` in order of receipt. `early_receipts` come from each `SampleBatch`."""
        target = cls()
        sample_times = pl.concat([EARLY_RECEIPT_COLUMNS.to_frame(), *early_receipts])
        for command in apply_erasures(commands, sample_times, target.erasures, target):
            apply_command(command, target.erasures, target)
        return target

    def erase_device(self, command: ErasureCommand) -> int:
        return 0  # erasures are applied before any sample or other command

    def add_correction(self, command: CorrectionCommand) -> None:
        self.effective.append(command)

    def set_calibration_override(self, command: CalibrationOverrideCommand) -> None:
        self.effective.append(command)

    def set_offer(self, command: OfferCommand) -> None:
        """Campaigns are not replayed."""

    def increment_counter(self, counter: str, count: int) -> None:
        """A replay counts only the samples that it reads."""
