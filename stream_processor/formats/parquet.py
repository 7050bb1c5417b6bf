"""Reads Parquet in slices, and raises `HubbubError` unless every declared row is decoded.

pyarrow decodes the pages, because it reports damage as an exception. On damaged pages the decoder
of polars panics, aborts the process or ends its iteration early without an error.
"""

import base64
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import polars as pl
lazy import pyarrow
lazy from pyarrow.ipc import read_schema
lazy from pyarrow.parquet import ParquetFile

from edge_agent.errors import HubbubError
from stream_processor.formats import sources
from stream_processor.formats.sources import Source

SIGNATURE = b"PAR1"
SLICE_ROWS = 250_000
_DAMAGED_MESSAGE = "the Parquet data is truncated or damaged"


class ParquetTable:
    """An open Parquet file. `column_names` lists its top-level columns."""

    def __init__(self, path: Path) -> None:
        with _translate_errors():
            self._file = ParquetFile(path, page_checksum_verification=True)
            self.column_names: list[str] = self._file.schema_arrow.names
            self._utc_columns = self._find_utc_int96_columns()
        self._row_count: int = self._file.metadata.num_rows
        # A decoded row needs at least 8 bytes, for its time.
        max_bytes = sources.BASE_EXPANSION_BYTES + sources.MAX_EXPANSION_RATIO * path.stat().st_size
        if 8 * self._row_count > max_bytes:
            raise HubbubError(sources.EXPANSION_LIMIT_MESSAGE)

    def close(self) -> None:
        self._file.close()

    def read_all(self) -> pl.DataFrame:
        """Return every row and column."""
        if frames := list(self._decode_columns(self.column_names)):
            return pl.concat(frames)
        with _translate_errors():
            return pl.DataFrame(self._file.schema_arrow.empty_table())

    def read_slices(self, column_indexes: dict[str, int]) -> Iterator[pl.DataFrame]:
        """Yield the columns at `column_indexes`, named by its keys, and the row number `line`."""
        names = {field: self.column_names[index] for field, index in column_indexes.items()}
        first_line = 1
        for frame in self._decode_columns(list(dict.fromkeys(names.values()))):
            columns = {
                field: _to_text(frame[name]) if field == "position" else frame[name]
                for field, name in names.items()
            }
            for field, column in columns.items():
                if column.dtype.is_nested():
                    raise HubbubError(
                        f"the column for {field} holds lists or records, not single values"
                    )
            lines = pl.int_range(first_line, first_line + len(frame), eager=True)
            yield pl.DataFrame({"line": lines, **columns})
            first_line += len(frame)

    def read_examples(self) -> dict[int, str]:
        """Return the first value of each text or binary column, by its index."""
        names = [
            field.name
            for field in self._file.schema_arrow
            if re.fullmatch(r"(large_)?(string|binary)(_view)?", str(field.type))
        ]
        frame = next(self._decode_columns(names), pl.DataFrame()) if names else pl.DataFrame()
        return {
            self.column_names.index(column.name): next(iter(_to_text(column).drop_nulls()), "")
            for column in frame.head(100)
        }

    def _find_utc_int96_columns(self) -> set[str]:
        """Return the INT96 columns that were written with a time zone, which pyarrow drops."""
        names = {column.path for column in self._file.schema if column.physical_type == "INT96"}
        encoded_schema = (self._file.metadata.metadata or {}).get(b"ARROW:schema")
        if not names or not encoded_schema:
            return set()
        schema = read_schema(pyarrow.py_buffer(base64.b64decode(encoded_schema)))
        return names & {field.name for field in schema if getattr(field.type, "tz", None)}

    def _decode_columns(self, names: list[str]) -> Iterator[pl.DataFrame]:
        decoded_count = 0
        with _translate_errors():
            for batch in self._file.iter_batches(SLICE_ROWS, columns=names):
                batch.validate(full=True)  # polars assumes valid UTF-8 and dictionary indexes
                decoded_count += batch.num_rows
                if decoded_count > self._row_count:
                    break
                utc_columns = pl.col(self._utc_columns.intersection(names))
                yield pl.DataFrame(batch).with_columns(utc_columns.dt.replace_time_zone("UTC"))
        if decoded_count != self._row_count:
            raise HubbubError(
                f"{_DAMAGED_MESSAGE} (it declares {self._row_count:,} rows,"
                f" and {decoded_count:,} were decoded)"
            )


def _to_text(column: pl.Series) -> pl.Series:
    """Return a binary column, such as GeoParquet's WKB, in hexadecimal, and any other unchanged."""
    return column.bin.encode("hex") if column.dtype == pl.Binary else column


@contextmanager
def open_table(source: Source) -> Iterator[ParquetTable]:
    """Open `source` as a `ParquetTable`, and translate polars errors to `HubbubError`."""
    with source.materialize_file() as path, closing(ParquetTable(path)) as table:
        try:
            yield table
        except pl.exceptions.PolarsError as error:  # a column type that cannot be converted
            raise _build_error(_DAMAGED_MESSAGE, error) from None


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except pyarrow.ArrowNotImplementedError as error:
        raise _build_error("the Parquet data is damaged or unsupported", error) from None
    except (pyarrow.ArrowException, OSError, UnicodeError, pl.exceptions.PolarsError) as error:
        raise _build_error(_DAMAGED_MESSAGE, error) from None


def _build_error(message: str, error: BaseException) -> HubbubError:
    first_line = str(error).partition("\n")[0]
    return HubbubError(f"{message} ({''.join(filter(str.isprintable, first_line))})")
