"""Reads a polars or pandas data frame as samples, by the same rules as a table in a file."""

import logging
from collections.abc import Iterator
from typing import Any

import polars as pl
lazy import pyarrow

from edge_agent.errors import HubbubError
from stream_processor.formats.options import ReadOptions
from stream_processor.formats.reading import BATCH_ROWS
from stream_processor.formats.rows import (
    UNNAMED_DEVICE,
    RowBlock,
    RowConverter,
    SampleBatch,
    validate_rows,
)
from stream_processor.formats.sample_columns import require_samples, select_sample_columns

FRAME_NAME = "frame"  # the `file` of rejected rows, and the device of a frame that names none
EXAMPLE_ROWS = 100

logger = logging.getLogger(__name__)


def convert_pandas_frame(frame: Any) -> pl.DataFrame:
    """Convert a pandas or GeoPandas `frame`. The named levels of its index become columns.

    Raises:
        HubbubError: Two columns have the same name.
    """
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        raise HubbubError(f"two columns are called {max(names, key=names.count)}")
    return pl.DataFrame({str(name): _convert_column(column) for name, column in frame.items()})


def _convert_column(column: Any) -> pl.Series:
    if column.dtype.name == "geometry":
        column = (column.to_crs(4326) if column.crs else column).to_wkb(hex=True)
    try:
        return pl.Series(pyarrow.array(column, from_pandas=True))
    except pyarrow.ArrowException, OverflowError:
        # The column has mixed types. As strings, only its invalid cells cause rejections.
        return pl.Series(pyarrow.array(column.astype("string")))


def read_frame_batches(frame: pl.DataFrame, options: ReadOptions) -> Iterator[SampleBatch]:
    """Yield the rows of `frame` in batches. A rejected row's `line` is its position, from 1.

    Raises:
        HubbubError: The columns do not describe samples.
    """
    names = frame.columns
    selection = select_sample_columns(names, options.columns, lambda: _read_examples(frame))
    require_samples(selection, names)
    for warning in selection.format_warnings():
        logger.warning("Warning: %s", warning)
    table = pl.DataFrame({field: frame[:, index] for field, index in selection.indexes.items()})
    for field, dtype in table.schema.items():
        if dtype.is_nested() or dtype == pl.Object:
            raise HubbubError(f"the column for {field} holds {dtype}, not numbers, text or times")
    # `hubbub.read` returns every field, and most are empty. They would be parsed for nothing.
    table = table.drop(
        column.name for column in table if not column.count() and column.name != "time"
    )
    table = table.with_columns(line=pl.int_range(1, pl.len() + 1))
    converter = RowConverter(options, selection.time_conventions)
    for block in table.iter_slices(BATCH_ROWS):
        rows = converter.convert_rows(block).with_columns(file=pl.lit(FRAME_NAME))
        rows = rows.with_columns(pl.col("device").replace(UNNAMED_DEVICE, FRAME_NAME))
        yield validate_rows([RowBlock(rows)])


def _read_examples(frame: pl.DataFrame) -> dict[int, str]:
    """Return the first value of each text column, by its index."""
    return {
        index: next(iter(column.drop_nulls()), "")
        for index, column in enumerate(frame.head(EXAMPLE_ROWS))
        if column.dtype == pl.String
    }
