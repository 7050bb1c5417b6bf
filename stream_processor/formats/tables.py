"""Reads delimited and Parquet tables of samples, indoor positions or arbitrary columns."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import polars as pl

from edge_agent.errors import HubbubError
from edge_agent.limits import MAX_INDOOR_M
from edge_agent.rejections import RejectionCode
from stream_processor.formats import headers, parquet, values
from stream_processor.formats.delimited import DelimitedTable
from stream_processor.formats.devices import DeviceNamer
from stream_processor.formats.options import ReadOptions
from stream_processor.formats.rows import ENCODING_MESSAGE, UNNAMED_DEVICE, RowBlock, RowConverter
from stream_processor.formats.running_levels import is_running_average
from stream_processor.formats.sample_columns import (
    ExampleReader,
    find_other_level,
    require_samples,
    select_sample_columns,
)
from stream_processor.formats.signatures import describe_unsupported_format
from stream_processor.formats.sources import (
    READ_ERRORS,
    NotARecordingError,
    ReadFailure,
    Source,
    Unpacker,
)
from stream_processor.formats.times import TimeConventions
from stream_processor.model.samples import SAMPLE_COLUMNS

_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx", ".xls", ".ods")
INDOOR_COLUMNS = pl.Schema(
    {
        "device": pl.String(),
        "time": SAMPLE_COLUMNS["time"],
        "x_m": pl.Float64(),
        "y_m": pl.Float64(),
        "floor": pl.String(),
    }
)


class _Table(NamedTuple):
    names: list[str]
    read_blocks: Callable[[dict[str, int]], Iterator[pl.DataFrame]]
    read_examples: ExampleReader


@contextmanager
def _open_table(source: Source, options: ReadOptions) -> Iterator[_Table]:
    if source.head.startswith(parquet.SIGNATURE):
        with parquet.open_table(source) as file:
            yield _Table(file.column_names, file.read_slices, file.read_examples)
    else:
        table = _open_delimited_table(source, options)
        yield _Table(table.layout.headers, table.read_blocks, table.read_examples)


def _open_delimited_table(source: Source, options: ReadOptions) -> DelimitedTable:
    if message := describe_unsupported_format(source.head):
        raise NotARecordingError(message)
    return DelimitedTable(source, options)


def _convert_blocks(
    table: _Table, column_indexes: dict[str, int], options: ReadOptions, times: TimeConventions
) -> Iterator[pl.DataFrame]:
    if options.columns.get("device") and not options.device:
        headers.require_fields(column_indexes, ["device"], table.names)
    for field, index in column_indexes.items():
        if table.names.count(table.names[index]) > 1:
            raise HubbubError(
                f"two columns are called {table.names[index]}; rename the one without {field}"
            )
    return map(RowConverter(options, times).convert_rows, table.read_blocks(column_indexes))


def read_samples(source: Source, options: ReadOptions) -> Iterator[RowBlock]:
    """Yield the typed rows of a table of samples."""
    with _open_table(source, options) as table:
        is_table = source.unpacked_name.suffix.lower() in _TABLE_SUFFIXES
        if not is_table and headers.count_known_headers(table.names, options.columns) < 2:
            raise NotARecordingError(
                "it is in no format that Hubbub knows, and has no table's header"
            )
        selection = select_sample_columns(table.names, options.columns, table.read_examples)
        try:
            require_samples(selection, table.names)
        except HubbubError as error:
            if "\N{REPLACEMENT CHARACTER}" in "".join(table.names):
                raise HubbubError(f"its header {ENCODING_MESSAGE}") from error
            raise
        times = selection.time_conventions._replace(file_name=source.unpacked_name.name)
        warnings = selection.format_warnings()
        notes = selection.notes
        other_index = find_other_level(selection, table.names)
        if other_index is not None and "noise_db" in selection.indexes.keys() - options.columns:
            table, is_replaced = _replace_running_level(table, selection.indexes, other_index)
            if is_replaced:
                name = headers.format_headers([table.names[other_index]])
                notes = [f"noise_db is read from {name}, not from its running average"]
        for rows in _convert_blocks(table, selection.indexes, options, times):
            yield RowBlock(rows, warnings=warnings, notes=notes)


def _replace_running_level(
    table: _Table, column_indexes: dict[str, int], other_index: int
) -> tuple[_Table, bool]:
    """Read `noise_db` from `other_index` if the column in `column_indexes` is its running average.

    Returns:
        A table whose blocks have the columns `column_indexes`, and whether the level was replaced.
    """
    blocks = table.read_blocks(column_indexes | {"other_db": other_index})
    first_blocks = list(islice(blocks, 1))
    is_running = any(
        is_running_average(rows["noise_db"], rows["other_db"]) for rows in first_blocks
    )
    level = pl.col("other_db" if is_running else "noise_db")
    replaced_blocks = (rows.with_columns(noise_db=level) for rows in chain(first_blocks, blocks))
    return table._replace(read_blocks=lambda _: replaced_blocks), is_running


def read_indoor_table(path: Path, options: ReadOptions) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Read a table of positions in meters.

    Returns:
        The valid rows as `INDOOR_COLUMNS`, and the file, line and reason of each rejected row.

    Raises:
        HubbubError: The file is unreadable, or lacks a time, x_m or y_m column.
    """
    with _open_single_source(path) as source, _open_table(source, options) as table:
        matches = headers.match_headers(table.names, options.columns)
        headers.require_fields(matches, ["time", "x_m", "y_m"], table.names)
        column_indexes = {
            name: matches[name]
            for name in (*INDOOR_COLUMNS, "date", "timezone", "id")
            if name in matches
        }
        times = TimeConventions(headers.parse_utc_offset_ms(table.names[matches["time"]]))
        blocks = list(_convert_blocks(table, column_indexes, options, times))
    device = DeviceNamer().derive_name(source.unpacked_name).name
    empty = pl.DataFrame(schema={**INDOOR_COLUMNS, "line": pl.Int64, "error": pl.String})
    has_position = pl.all_horizontal((pl.col("x_m", "y_m").abs() <= MAX_INDOOR_M).fill_null(False))
    rows = pl.concat([empty, *blocks], how="diagonal").with_columns(
        pl.col("device").replace(UNNAMED_DEVICE, device),
        file=pl.lit(source.name),
        reason=pl.coalesce(
            "error",
            pl.when(pl.col("device").is_null()).then(pl.lit(RejectionCode.INVALID_DEVICE.message)),
            pl.when(pl.col("time").is_null()).then(pl.lit(RejectionCode.INVALID_TIME.message)),
            pl.when(~has_position).then(
                pl.lit(f"x_m and y_m must be numbers up to {MAX_INDOOR_M:g}")
            ),
        ),
    )
    is_rejected = pl.col("reason").is_not_null()
    return (
        rows.filter(~is_rejected).select(*INDOOR_COLUMNS),
        rows.filter(is_rejected).select("file", "line", "reason"),
    )


def read_table(path: Path | str, options: ReadOptions | None = None) -> pl.DataFrame:
    """Read any table with its own headers as column names.

    A column becomes numeric or boolean if all of its values can. Times, the ids of devices, cells
    and POIs, and codes with a leading zero remain strings.

    Raises:
        HubbubError: The file is unreadable, a header is repeated, or a row is malformed.
    """
    with _open_single_source(Path(path)) as source:
        if source.head.startswith(parquet.SIGNATURE):
            with parquet.open_table(source) as parquet_table:
                return parquet_table.read_all()
        table = _open_delimited_table(source, options or ReadOptions())
        names = [name or f"column_{index + 1}" for index, name in enumerate(table.layout.headers)]
        if len(set(names)) < len(names):
            raise HubbubError(f"two columns are called {max(names, key=names.count)}")
        column_indexes = {str(index): index for index in range(len(names))}
        empty = pl.DataFrame(schema=dict.fromkeys([*column_indexes, "error"], pl.String))
        cells = pl.concat([empty, *table.read_blocks(column_indexes)], how="diagonal")
        for row in cells.drop_nulls("error").head(1).iter_rows(named=True):
            raise HubbubError(f"line {row['line']}: {row['error']}")
        columns = [
            values.parse_text(cells[str(index)]).alias(name) for index, name in enumerate(names)
        ]
        for column in columns:
            if column.str.contains("\N{REPLACEMENT CHARACTER}", literal=True).any():
                raise HubbubError(f"{column.name} {ENCODING_MESSAGE}")
    return pl.DataFrame(
        list(map(_infer_column_type, columns, values.parse_numbers(columns), strict=False))
    )


def _infer_column_type(text: pl.Series, numbers: pl.Series) -> pl.Series:
    if (
        headers.normalize_header(text.name) in ("device", "cell", "poi")
        or text.str.contains(r"^0\d+$").any()
    ):
        return text
    numbers = numbers.fill_nan(None)
    if values.find_unparsed_cells(text, numbers).is_empty():
        integers = text.cast(pl.Int64, strict=False)
        return integers if integers.count() == numbers.count() > 0 else numbers
    return values.parse_booleans(text) if text.str.contains("(?i)^(true|false)$").all() else text


@contextmanager
def _open_single_source(path: Path) -> Iterator[Source]:
    """Yield the single file in `path`, which may be compressed. Errors are prefixed with `path`."""
    try:
        sources = Unpacker(path).iter_sources()
        source = next(sources, None)
        if source is None:
            raise HubbubError("the archive or workbook is empty")
        if isinstance(source, ReadFailure):
            raise source.error
        yield source
        if next(sources, None):
            raise HubbubError("it holds several files or sheets, but one table is expected")
    except READ_ERRORS as error:
        raise HubbubError(str(ReadFailure(str(path), error))) from None
