"""Splits delimited text, such as CSV, into string cells.

The first lines determine the layout: the separator and the header line. The text is then read in
blocks. polars splits a block in which every line is one correctly quoted row. A block with an
unbalanced quote or a line break inside a cell is parsed row by row with the csv module, so that a
malformed row invalidates only its own line.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, repeat

import polars as pl

from stream_processor.formats import headers
from stream_processor.formats.options import ReadOptions
from stream_processor.formats.sources import (
    BLOCK_BYTES,
    HEAD_BYTES,
    NotARecordingError,
    Source,
    read_line_blocks,
)

# In order of preference. A comma loses a tie, because it may be a decimal separator.
SEPARATORS = "\t;|, "
MAX_PROBED_LINES = 60
MAX_COLUMNS = 20_000
MAX_ROW_LINES = 50
_NUMBER_PATTERN = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")

_UNIT_PATTERN = re.compile(r"(?i)[(\[].*[)\]]|db ?\(?a?\)?|m|m/s|km/h|mph|kn|deg|°|lux|lx|utc")

# The Foursquare data set is published without a header.
_CHECK_IN_PATTERN = re.compile(r"\d+\t[0-9a-f]{24}\t[0-9a-f]{24}\t")
_CHECK_IN_HEADERS = ["user", "venue", "category", "label", "lat", "lon", "offset", "time"]


@dataclass(frozen=True)
class Layout:
    """The separator, column names and start of a delimited table."""

    separator: str
    headers: list[str]
    preamble_line_count: int  # the number of lines before the first data row
    is_section: bool = False  # whether the table ends at the next line that starts with #


class DelimitedTable:
    """A delimited text file whose `layout` is detected on construction.

    Raises:
        NotARecordingError: The file is binary, is empty or has too many columns.
    """

    def __init__(self, source: Source, options: ReadOptions) -> None:
        self._blocks = read_line_blocks(source, BLOCK_BYTES, options.encoding)
        first_block = next(self._blocks, "")
        lines = first_block[: 16 * HEAD_BYTES].split("\n", MAX_PROBED_LINES)[:MAX_PROBED_LINES]
        if "\0" in lines[0]:
            raise NotARecordingError(
                "it is neither a known format nor UTF-8 text; for UTF-16, add --encoding utf-16"
            )
        if max(line.count(separator) for line in lines for separator in ",;\t|") >= MAX_COLUMNS:
            raise NotARecordingError(f"it has more than {MAX_COLUMNS:,} columns")
        self.layout = _detect_layout(lines, options.columns)
        self._first_block = first_block.split("\n", self.layout.preamble_line_count)[-1]
        self._first_lines = lines[self.layout.preamble_line_count :]
        # Columbus loggers pad each cell with NUL characters.
        self._is_padded = bool(self._first_lines) and "\0," in self._first_lines[0]

    def read_examples(self) -> dict[int, str]:
        """Return the first non-empty cell of each column near the top, by its index."""
        rows = (_split_line(line, self.layout.separator) for line in reversed(self._first_lines))
        return {index: cell for row in rows for index, cell in enumerate(row) if cell}

    def read_blocks(self, column_indexes: Mapping[str, int]) -> Iterator[pl.DataFrame]:
        """Yield blocks of rows with the columns at `column_indexes`, `line` and `error`.

        The keys of `column_indexes` name the columns. `error` is absent if no row is malformed.
        """
        line_number, remainder = self.layout.preamble_line_count + 1, ""
        for block in self._iter_table_blocks():
            text, remainder = _split_incomplete_row(remainder + block)
            if text:
                yield split_rows(text, self.layout, column_indexes, line_number)
                line_number += text.count("\n")
        if remainder:
            yield split_rows(remainder, self.layout, column_indexes, line_number)

    def _iter_table_blocks(self) -> Iterator[str]:
        for block in chain([self._first_block], self._blocks):
            if self.layout.is_section and (end := f"\n{block}".find("\n#")) >= 0:
                yield block[:end]
                return
            yield block.replace("\0", "") if self._is_padded else block


def _split_incomplete_row(text: str) -> tuple[str, str]:
    """Split `text` into complete rows and any trailing lines that end inside a quoted cell."""
    if '"' in text and text.count('"') % 2:
        last_lines = text.rsplit("\n", MAX_ROW_LINES)
        for index in range(len(last_lines) - 1, 0, -1):
            if last_lines[index].count('"') % 2:
                return "\n".join(last_lines[:index]) + "\n", "\n".join(last_lines[index:])
    return text, ""


def _split_line(line: str, separator: str) -> list[str]:
    try:
        row = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip() for cell in row]


def _detect_layout(lines: list[str], columns: Mapping[str, str]) -> Layout:
    if _CHECK_IN_PATTERN.match(lines[0]):
        return Layout("\t", _CHECK_IN_HEADERS, 0)
    rows_by_separator = {
        separator: [_split_line(line, separator) if separator in line else [] for line in lines]
        for separator in SEPARATORS
    }
    header = _find_header_by_names(rows_by_separator, columns)
    separator, index = header or _find_header_by_shape(rows_by_separator, lines)
    names = _split_line(lines[index], separator)
    while names and not names[-1]:
        names.pop()
    numbers = list(filter(_NUMBER_PATTERN.fullmatch, names))
    # Integers alone do not rule out a header, because a column may be named after a year.
    if not header and (len(numbers) == len(names) or not all(map(str.isdigit, numbers))):
        default_names = [f"column_{number}" for number in range(1, len(names) + 1)]
        return Layout(separator, default_names, index)
    # NTi's meters write sections, each with a title line and indented rows.
    is_section = index > 0 and lines[index - 1].startswith("#") and lines[index].startswith("\t")
    units = _split_line(lines[index + 1], separator) if index + 1 < len(lines) else []
    if not header or not any(units) or not all(map(_UNIT_PATTERN.fullmatch, filter(None, units))):
        return Layout(separator, names, index + 1, is_section)
    names = [
        f"{name} [{unit.strip('[]')}]" if unit and not _is_implied_unit(name, unit) else name
        for name, unit in zip(names, chain(units, repeat("")), strict=False)
    ]
    return Layout(separator, names, index + 2, is_section)


def _is_implied_unit(name: str, unit: str) -> bool:
    """Return whether the header `name` means the same without `unit`."""
    with_unit = f"{name} [{unit.strip('[]()')}]"
    return (
        bool(headers.match_headers([name], {}).keys() - headers.INDOOR_FIELDS)
        and headers.normalize_header(with_unit) == headers.normalize_header(name)
        and headers.parse_utc_offset_ms(unit) is None
    )


def _find_header_by_names(
    rows_by_separator: Mapping[str, list[list[str]]], columns: Mapping[str, str]
) -> tuple[str, int] | None:
    """Return the separator and index of the first line with the most known headers, if over 1."""
    scores = {
        (separator, index): headers.count_known_headers(row, columns)
        for separator, rows in rows_by_separator.items()
        if separator != " "
        for index, row in enumerate(rows)
        if len(row) > 1 and not any(map(_NUMBER_PATTERN.fullmatch, row[:2]))
    }
    best = max(scores, key=scores.__getitem__, default=None)
    return best if best and scores[best] > 1 else None


def _find_header_by_shape(
    rows_by_separator: Mapping[str, list[list[str]]], lines: list[str]
) -> tuple[str, int]:
    """Return the separator and header line index for a table without known headers.

    The separator is the one that gives most rows the same column count. The header is the row with
    the most non-empty cells before the first row that contains a number.
    """
    nonblank_indexes = [index for index, line in enumerate(lines) if line.strip()]
    if not nonblank_indexes:
        raise NotARecordingError("the file is empty")
    shapes = Counter(
        (separator, len(row))
        for separator, rows in rows_by_separator.items()
        for row in rows
        if any(row)
    )
    common_shapes = [
        shape for shape, count in shapes.most_common() if 2 * count >= len(nonblank_indexes)
    ]
    if not common_shapes:
        return ",", nonblank_indexes[0]
    separator, column_count = min(common_shapes, key=lambda shape: shape[0] == " ")
    cell_counts = [sum(map(bool, row[:column_count])) for row in rows_by_separator[separator]]
    candidates: list[int] = []
    for index, row in enumerate(rows_by_separator[separator]):
        if 2 * cell_counts[index] >= column_count:
            if any(map(_NUMBER_PATTERN.fullmatch, row)):
                return separator, max(candidates, key=cell_counts.__getitem__, default=index)
            candidates.append(index)
    return separator, cell_counts.index(max(cell_counts))


def split_rows(
    text: str, layout: Layout, column_indexes: Mapping[str, int], first_line: int
) -> pl.DataFrame:
    """Split `text`, which consists of whole lines, into rows. Empty rows are omitted."""
    separator, column_count = layout.separator, len(layout.headers)
    if separator == " ":
        return _split_row_by_row(text, layout, column_indexes, first_line)
    data = text.encode()
    lines = pl.read_lines(data).to_series()
    separator_pattern = re.escape(separator)
    if '"' in text:
        cell_pattern = f'(?:"(?:[^"]|"")*"|[^"{separator_pattern}]*)'
        if not lines.str.contains(f"^{cell_pattern}(?:{separator_pattern}{cell_pattern})*$").all():
            return _split_row_by_row(text, layout, column_indexes, first_line)
        unquoted = lines.str.replace_all('""', "", literal=True).str.replace_all('"[^"]*"', "x")
    else:
        unquoted = lines
    field_counts = unquoted.str.count_matches(separator, literal=True) + 1
    is_nonblank = unquoted.str.strip_chars(f" \t{separator}").str.len_bytes() > 0
    is_complete = field_counts == column_count
    if (field_counts > column_count).any():
        trimmed = unquoted.str.strip_chars_end(f" {separator}")
        is_complete |= (field_counts > column_count) & (
            trimmed.str.count_matches(separator, literal=True) < column_count
        )
    is_valid = is_nonblank & is_complete
    if not is_valid.all():
        data = (lines.filter(is_valid).str.join("\n").item() + "\n").encode()
    rows = (
        _read_cells(data, layout, column_indexes)
        if is_valid.any()
        else _create_empty_frame(column_indexes)
    )
    rows = rows.with_columns(line=is_valid.arg_true().cast(pl.Int64) + first_line)
    is_ragged = is_nonblank & ~is_complete
    if not is_ragged.any():
        return rows
    errors = pl.DataFrame(
        {
            "line": is_ragged.arg_true().cast(pl.Int64) + first_line,
            "error": field_counts.filter(is_ragged),
        }
    ).with_columns(error=pl.format(_build_ragged_row_template(column_count), "error"))
    return pl.concat([rows, errors], how="diagonal").sort("line")


def _build_ragged_row_template(column_count: int) -> str:
    return f"the row has {{}} fields where {column_count} are expected"


def _create_empty_frame(column_indexes: Mapping[str, int]) -> pl.DataFrame:
    return pl.DataFrame(schema=dict.fromkeys(column_indexes, pl.String))


def _read_cells(data: bytes, layout: Layout, column_indexes: Mapping[str, int]) -> pl.DataFrame:
    table = pl.scan_csv(
        data,
        has_header=False,
        separator=layout.separator,
        schema={str(index): pl.String for index in range(len(layout.headers))},
        truncate_ragged_lines=True,
        extra_columns="ignore",
    )
    return table.select(
        pl.nth(index).alias(name) for name, index in column_indexes.items()
    ).collect()


def _split_row_by_row(
    text: str, layout: Layout, column_indexes: Mapping[str, int], first_line: int
) -> pl.DataFrame:
    lines = [
        (line.strip() if layout.separator == " " else line) + "\n" for line in text.split("\n")
    ]
    column_count, null_cells = len(layout.headers), [None] * len(column_indexes)
    rows: list[tuple[str | int | None, ...]] = []
    index = 0
    while index < len(lines):
        reader = csv.reader(
            lines[index : index + MAX_ROW_LINES],
            delimiter=layout.separator,
            skipinitialspace=True,
            strict=True,
        )
        try:
            row = next(reader)
        except csv.Error:
            error = "a quote in the row is not closed properly"
            rows.append((*null_cells, first_line + index, error))
        else:
            if len(row) >= column_count and any(row) and not any(row[column_count:]):
                cells = (row[column_index] or None for column_index in column_indexes.values())
                rows.append((*cells, first_line + index, None))
                index += reader.line_num - 1
            elif any(map(str.strip, row)):
                error = _build_ragged_row_template(column_count).format(len(row))
                rows.append((*null_cells, first_line + index, error))
        index += 1
    columns = {
        **_create_empty_frame(column_indexes).schema,
        "line": pl.Int64(),
        "error": pl.String(),
    }
    return pl.DataFrame(rows, schema=columns, orient="row")
