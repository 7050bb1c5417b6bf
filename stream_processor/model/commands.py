"""The log records that are not samples, and the one function that applies them.

The device stage, replay and playback differ only in their `CommandTarget`.
"""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Protocol, Self

import polars as pl
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, model_validator

from edge_agent.rejections import RejectionCode
from edge_agent.schema import MIN_TIME_S, Mode
from stream_processor.model.erasures import ErasureIndex
from stream_processor.model.log_records import LogEntry, encode_log_record
from stream_processor.model.time_range import MAX_TIME_MS

UnixSeconds = Annotated[float, Field(ge=MIN_TIME_S, le=MAX_TIME_MS / 1000)]


class _BaseCommand(BaseModel):
    """Aliases and `kind` values are the stored names."""

    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False, validate_by_name=True)

    device: str
    received_ms: int = Field(validation_alias="received", ge=0, le=MAX_TIME_MS)


class ErasureCommand(_BaseCommand):
    """Deletes everything that was received from the device up to `received_ms`."""

    kind: Literal["erasure"] = "erasure"


class CorrectionCommand(_BaseCommand):
    """A participant's classification of the stay or the leg that covers `time`."""

    kind: Literal["correction"] = "correction"
    time: UnixSeconds
    indoor: bool | None = None
    public: bool | None = None
    mode: Mode | None = None
    undo: bool | None = None

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if self.indoor is None and self.public is None and self.mode is None:
            raise ValueError(RejectionCode.EMPTY_CORRECTION.message)
        return self


class CalibrationOverrideCommand(_BaseCommand):
    """Fixes the decibels to add to the device's readings. None removes the override."""

    kind: Literal["pin"] = "pin"
    offset_db: float | None = None


class OfferCommand(_BaseCommand):
    """Replaces the device's offer for campaign work. A `price` of None withdraws it."""

    kind: Literal["offer"] = "offer"
    time: UnixSeconds
    price: float | None = None
    campaign: str | None = None


class CounterIncrement(_BaseCommand):
    """Counts what ingestion rejected or skipped."""

    kind: Literal["tally"] = "tally"
    counter: str
    count: int = Field(ge=0, lt=2**32)
    reason: str | None = None  # of the last rejection, if it says more than its code's message


Command = (
    ErasureCommand
    | CorrectionCommand
    | CalibrationOverrideCommand
    | OfferCommand
    | CounterIncrement
)
_COMMAND_ADAPTER = TypeAdapter[Command](Annotated[Command, Field(discriminator="kind")])


def parse_command(record: bytes | Mapping[str, Any]) -> Command:
    """Parse a log record, as JSON or decoded. Raises `ValidationError` if it is no command."""
    if isinstance(record, bytes):
        return _COMMAND_ADAPTER.validate_json(record)
    return _COMMAND_ADAPTER.validate_python(record)


def encode_command(command: Command) -> LogEntry:
    fields = command.model_dump(exclude={"kind", "device", "received_ms"})
    return encode_log_record(command.kind, command.device, command.received_ms, fields)


class CommandTarget(Protocol):
    """The state that commands change. No method blocks."""

    def erase_device(self, command: ErasureCommand) -> int:
        """Delete the device's data, and return its newest sample's Unix milliseconds, or 0."""

    def add_correction(self, command: CorrectionCommand) -> None: ...

    def set_calibration_override(self, command: CalibrationOverrideCommand) -> None: ...

    def set_offer(self, command: OfferCommand) -> None: ...

    def increment_counter(self, counter: str, count: int) -> None: ...


def apply_command(command: Command, erasures: ErasureIndex, target: CommandTarget) -> None:
    """Apply `command` to `target`, unless it repeats an erasure or an erasure covers it."""
    time_ms = round(command.time * 1000) if hasattr(command, "time") else None
    match command:
        case CounterIncrement():
            target.increment_counter(command.counter, command.count)
        case ErasureCommand():
            if erasures.add_request(command.device, command.received_ms):
                erasures.raise_cutoff(command.device, target.erase_device(command))
        case _ if erasures.is_erased(command.device, command.received_ms, time_ms):
            pass
        case CorrectionCommand():
            target.add_correction(command)
        case CalibrationOverrideCommand():
            target.set_calibration_override(command)
        case OfferCommand():
            target.set_offer(command)


def apply_erasures(
    commands: Iterable[Command],
    sample_times: pl.DataFrame,
    erasures: ErasureIndex,
    target: CommandTarget,
) -> list[Command]:
    """Apply the erasures among `commands`, which must precede the samples and other commands.

    Args:
        commands: Those of one batch, or of a whole recording.
        sample_times: The same batch's samples, as `ErasureIndex.extend_cutoffs` takes them.

    Returns:
        The other commands, in order of receipt.
    """
    remaining: list[Command] = []
    for command in sorted(commands, key=lambda command: command.received_ms):
        if isinstance(command, ErasureCommand):
            apply_command(command, erasures, target)
        else:
            remaining.append(command)
    erasures.extend_cutoffs(sample_times)
    return remaining
