"""Converts a reader's rows to samples, or to rejected rows with a reason.

Every reader yields frames with `line`, the fields that are present (as strings or typed) and an
optional `error`. A `RowConverter` types the rows of one file. `validate_rows` then validates the
rows of many files at once.
"""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from edge_agent.errors import HubbubError
from edge_agent.rejections import RejectionCode
from stream_processor.formats import units, values
from stream_processor.formats.apps import SATELLITE_PROVIDER, Fields
from stream_processor.formats.devices import DeviceSource
from stream_processor.formats.noisecapture import EXCLUDING_TAGS_PATTERN
from stream_processor.formats.options import ReadOptions
from stream_processor.formats.times import (
    LOSSY_TIME_MESSAGE,
    TimeConventions,
    TimeReader,
    find_lossy_times,
)
from stream_processor.model.commands import Command
from stream_processor.model.samples import SAMPLE_COLUMNS, SENSOR_RANGES, build_rejection_expression

REJECTED_COLUMNS = pl.Schema({"file": pl.String(), "line": pl.Int64(), "reason": pl.String()})
EARLY_RECEIPT_COLUMNS = pl.Schema(
    {"device": pl.String(), "received": pl.Int64(), "time": pl.Int64()}
)
ENCODING_MESSAGE = "has bytes that are not UTF-8; name the file's encoding with --encoding"
MISSING_DEVICE_MESSAGE = "the device is missing, although other rows of the file name theirs"
INVALID_FIX_MESSAGE = "the tracker marked the fix as invalid"
UNNAMED_DEVICE = "/"  # an invalid name, which the reader replaces with one derived from the path
MAX_BLOCK_ROWS = 50_000

_ROW_COLUMNS = pl.Schema(
    {**SAMPLE_COLUMNS, "file": pl.String(), "line": pl.Int64(), "error": pl.String()}
)


@dataclass(frozen=True)
class SampleBatch:
    """A batch of input. Every input row is in either `samples` or `rejected`."""

    samples: pl.DataFrame
    rejected: pl.DataFrame
    # A recording's corrections, erasures and calibration overrides.
    commands: list[Command] = field(default_factory=list)
    skipped: int = 0  # the number of messages that are not locations
    # A recording's samples whose receipt time precedes their sample time. An erasure needs them.
    early_receipts: pl.DataFrame = field(default_factory=EARLY_RECEIPT_COLUMNS.to_frame)
    # The source of each device name so far that the files' content does not give.
    device_sources: Mapping[str, DeviceSource] = field(default_factory=dict)


@dataclass(frozen=True)
class RowBlock:
    """The rows, commands and skipped-message count from one block of a file."""

    table: pl.DataFrame
    commands: Sequence[Command] = ()
    skipped: int = 0
    warnings: Sequence[str] = ()  # about positions and levels that are not read
    notes: Sequence[str] = ()  # about the choice between similar columns


def group_into_blocks(rows: Iterable[Fields | None]) -> Iterator[RowBlock]:
    """Yield `rows` in blocks, and count each None as skipped. Rows before an error are kept."""
    pending: list[Fields | None] = []

    def take_block() -> RowBlock:
        block = RowBlock(build_frame(list(filter(None, pending))), skipped=pending.count(None))
        pending.clear()
        return block

    try:
        for row in rows:
            pending.append(row)
            if len(pending) == MAX_BLOCK_ROWS:
                yield take_block()
    except HubbubError:
        yield take_block()
        raise
    yield take_block()


def build_frame(rows: Sequence[Mapping[str, Any]]) -> pl.DataFrame:
    """Build a frame from `rows` of Python values. A column of mixed types becomes strings."""
    names: set[str] = {"line"}.union(*rows)
    return pl.DataFrame([_build_column(name, [row.get(name) for row in rows]) for name in names])


def _build_column(name: str, cells: list[Any]) -> pl.Series:
    cell_types = set(map(type, cells)) - {type(None)}
    if name == "line":
        return pl.Series(name, cells, pl.Int64)
    if cell_types == {bool}:
        return pl.Series(name, cells, pl.Boolean)
    if cell_types <= {int, float} and name != "device":
        try:
            return pl.Series(name, cells, pl.Float64)
        except OverflowError, TypeError:
            # The integer is too large for a float. As a string, it is rejected later.
            pass
    if cell_types - {str}:
        cells = [None if cell is None else str(cell) for cell in cells]
    return pl.Series(name, cells, pl.String)


class RowConverter:
    """Converts one file's cells to their column types.

    The rows of a file that names no device get `options.device` or `UNNAMED_DEVICE`.
    """

    def __init__(self, options: ReadOptions, time_conventions: TimeConventions) -> None:
        self._device_override = options.device
        self._time_reader = TimeReader.from_options(options, time_conventions)
        self._is_id_a_device: bool | None = None
        self._has_device_names = False

    def convert_rows(self, table: pl.DataFrame) -> pl.DataFrame:
        """Return the typed columns of `table`. A row with an invalid cell gets an `error`."""
        cells = table.to_dict()
        if (ids := cells.pop("id", None)) is not None:
            if self._is_id_a_device is None:
                self._is_id_a_device = 0 < 2 * ids.n_unique() <= len(ids)
            if self._is_id_a_device:
                cells.setdefault("device", ids)
        if self._device_override:
            cells.pop("device", None)
        errors = _RowErrors(cells)
        typed = {"line": cells["line"]}
        typed |= _convert_measurements(cells, errors) | _convert_keywords(cells, errors)
        if "device" in typed:
            self._has_device_names |= typed["device"].count() > 0
            if not self._has_device_names:
                del typed["device"]
            elif typed["device"].has_nulls():
                errors.add_message(typed["device"].is_null().arg_true(), MISSING_DEVICE_MESSAGE)
        if "time" in cells:
            times = cells["time"]
            if "date" in cells:
                times = self._time_reader.join_dates(cells["date"], times)
            time_ms = self._time_reader.parse_times(
                times, typed.get("device"), cells.get("timezone")
            )
            typed["time"] = time_ms.cast(SAMPLE_COLUMNS["time"])
            errors.add_cells(find_lossy_times(times), "time", LOSSY_TIME_MESSAGE)
        if "received" in cells:
            typed["received"] = cells["received"].cast(pl.Int64, strict=False)
        converted = pl.DataFrame({**typed, "error": errors.messages})
        if "device" in typed:
            return converted
        return converted.with_columns(device=pl.lit(self._device_override or UNNAMED_DEVICE))


class _RowErrors:
    """The first error of each row of `cells`."""

    def __init__(self, cells: Mapping[str, pl.Series]) -> None:
        self._cells = cells
        nulls = pl.Series(dtype=pl.String).clear(len(cells["line"]))
        self.messages = cells.get("error", nulls).clone()

    def add_message(self, row_indexes: pl.Series, message: str | pl.Series) -> None:
        self.messages.scatter(row_indexes, self.messages.gather(row_indexes).fill_null(message))

    def add_cells(self, row_indexes: pl.Series, name: str, problem: str) -> None:
        """Add a message that quotes the cell of the column `name`."""
        if len(row_indexes):
            excerpts = self._cells[name].gather(row_indexes).cast(pl.String).str.head(40)
            self.add_message(row_indexes, f"{name} '" + excerpts + f"' {problem}")

    def add_unparsed_cells(self, name: str, parsed: pl.Series, problem: str) -> None:
        self.add_cells(values.find_unparsed_cells(self._cells[name], parsed), name, problem)


def _convert_measurements(
    cells: Mapping[str, pl.Series], errors: _RowErrors
) -> dict[str, pl.Series]:
    """Return the numeric sample fields, each from whichever of its columns has a value."""
    typed: dict[str, pl.Series] = {}

    def add_column(name: str, column: pl.Series) -> None:
        typed[name] = typed[name].fill_null(column) if name in typed else column

    for name, numbers in units.parse_measurements(cells).items():
        errors.add_unparsed_cells(name, numbers, "cannot be read as a number")
        add_column(units.get_base_field(name), numbers)
    for name in filter(cells.__contains__, units.POSITION_FIELDS):
        lat, lon = units.parse_positions(cells[name].cast(pl.String))
        errors.add_unparsed_cells(name, lat, "is neither a point nor a pair of coordinates")
        add_column("lat", lat)
        add_column("lon", lon)
    if "provider" in cells and "speed_mps" in typed:
        providers = cells["provider"].cast(pl.String).str.to_lowercase()
        is_unknown = providers.ne_missing(SATELLITE_PROVIDER) & typed["speed_mps"].eq_missing(0.0)
        typed["speed_mps"] = typed["speed_mps"].set(is_unknown, None)
    return typed


def _convert_keywords(cells: Mapping[str, pl.Series], errors: _RowErrors) -> dict[str, pl.Series]:
    """Return the boolean and text sample fields."""
    typed: dict[str, pl.Series] = {}
    for name, column in cells.items():
        match name:
            case "charging":
                typed[name] = values.parse_booleans(column)
                errors.add_unparsed_cells(name, typed[name], "is neither true nor false")
            case "indoor":  # any other value, such as a probability, is not a statement
                typed[name] = values.parse_booleans(column)
            case "tags" if "indoor" not in cells:
                is_excluded = column.cast(pl.String).str.contains(EXCLUDING_TAGS_PATTERN)
                typed["indoor"] = is_excluded.set(is_excluded.eq_missing(False), None)
            case "is_valid":
                errors.add_message((~values.parse_booleans(column)).arg_true(), INVALID_FIX_MESSAGE)
            case "activity":
                typed[name] = values.parse_activities(column)
            case "mode":
                typed[name] = values.parse_modes(column)
            case "device" | "label" | "floor":
                typed[name] = values.parse_text(column)
                is_undecodable = typed[name].str.contains("\N{REPLACEMENT CHARACTER}", literal=True)
                errors.add_cells(is_undecodable.arg_true(), name, ENCODING_MESSAGE)
    return typed


def validate_rows(blocks: Iterable[RowBlock]) -> SampleBatch:
    """Split typed rows, which must have a `file` column, into samples and rejected rows."""
    blocks = list(blocks)
    tables = [_ROW_COLUMNS.to_frame(), *(rows.table for rows in blocks)]
    table = pl.concat(tables, how="diagonal").rechunk()
    codes = table.select(build_rejection_expression(int(time.time() * 1000)))["code"]
    reasons = table["error"]
    if codes.count():
        reasons = reasons.fill_null(
            codes.replace({code.value: code.message for code in RejectionCode})
        )
    is_rejected = reasons.is_not_null()
    early_receipts = EARLY_RECEIPT_COLUMNS.to_frame()
    if "received" in table:
        times = table.select("device", "received", pl.col("time").cast(pl.Int64))
        early_receipts = times.filter(~is_rejected, pl.col("time") > pl.col("received"))
    sensors = pl.col(*SENSOR_RANGES)
    return SampleBatch(
        table.select(*SAMPLE_COLUMNS)
        .filter(~is_rejected)
        .with_columns(pl.when(sensors.is_finite()).then(sensors)),
        table.select("file", "line", reason=reasons).filter(is_rejected),
        [command for rows in blocks for command in rows.commands],
        sum(rows.skipped for rows in blocks),
        early_receipts,
    )
