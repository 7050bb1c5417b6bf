"""Reads columns of a polars or pandas frame as arrays, without copying where possible."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
lazy import pandas as pd

from edge_agent.errors import HubbubError

NO_TIME = np.iinfo(np.int64).min  # NumPy's NaT
NO_DEVICE = -1
PROBE_ROWS = 512

Frame = Any  # polars or pandas; pandas is not a dependency


def require_columns(frame: Frame, *names: str) -> None:
    """Raise HubbubError unless `frame` is a data frame with the columns `names`."""
    if not isinstance(frame, pl.DataFrame) and not hasattr(frame, "iloc"):
        raise HubbubError(
            f"samples must be a polars or pandas DataFrame, not {type(frame).__name__}"
        )
    if missing := [name for name in names if name not in frame.columns]:
        raise HubbubError(f"the samples have no column called {missing[0]!r}")


def read_floats(frame: Frame, name: str) -> NDArray[np.float64]:
    """Return the column `name` as floats, with NaN for invalid values or a missing column."""
    if name not in frame.columns:
        return np.broadcast_to(np.nan, len(frame))
    if isinstance(frame, pl.DataFrame):
        return frame[name].cast(pl.Float64, strict=False).to_numpy()
    return np.asarray(pd.to_numeric(frame[name], errors="coerce").to_numpy(float, na_value=np.nan))


def read_codes(frame: Frame, name: str, values: Sequence[str]) -> NDArray[np.int8]:
    """Return each row's index in `values`, with -1 for other values or a missing column."""
    if name not in frame.columns:
        return np.broadcast_to(np.int8(-1), len(frame))
    column = frame[name]
    if isinstance(column, pl.Series):
        indices = column.cast(pl.String).cast(pl.Enum(values), strict=False).to_physical()
        return indices.cast(pl.Int8).fill_null(-1).to_numpy()
    return np.asarray(pd.Index(values).get_indexer(column), np.int8)


def read_times_ms(frame: Frame) -> NDArray[np.int64]:
    """Return the `time` column in Unix milliseconds, with NO_TIME for missing values.

    Raises:
        HubbubError: The column holds neither datetimes nor Unix seconds.
    """
    column = frame["time"]
    pandas_zone = getattr(column.dtype, "tz", None)
    values = column.to_numpy(f"M8[{column.dt.unit}]") if pandas_zone else column.to_numpy()
    if values.dtype.kind in "iuf" or not len(values):
        seconds = read_floats(frame, "time")
        return np.where(np.abs(seconds) < 1e15, np.rint(seconds * 1000), NO_TIME).astype(np.int64)
    if values.dtype.kind != "M":
        raise HubbubError(f"time must hold datetimes or Unix seconds, not {column.dtype}")
    return np.asarray(values.astype("M8[ms]", copy=False).view(np.int64))


def get_time_zone(frame: Frame) -> Any:
    """Return the time zone of the `time` column, or None if its datetimes are naive."""
    dtype = frame["time"].dtype
    if isinstance(dtype, pl.DataType):
        return getattr(dtype, "time_zone", "UTC")
    return getattr(dtype, "tz", None if dtype.kind == "M" else "UTC")


def encode_devices(frame: Frame) -> tuple[NDArray[np.int32], Any]:
    """Return each row's device index, and the devices by index (None without that column)."""
    if "device" not in frame.columns:
        return np.zeros(len(frame), np.int32), None
    column = frame["device"]
    probe = _find_run_starts(column.head(PROBE_ROWS))
    if 4 * len(probe) > PROBE_ROWS:
        return factorize_column(column)
    # Only the first row of each run is encoded: hashing every row costs more than stay detection.
    starts = _find_run_starts(column)
    codes, devices = factorize_column(take_rows(column, starts))
    return np.repeat(codes, np.diff(starts, append=len(column))), devices


def take_rows(column: Any, rows: NDArray[np.integer]) -> Any:
    return column.gather(rows) if isinstance(column, pl.Series) else column.take(rows)


def _find_run_starts(column: Any) -> NDArray[np.intp]:
    if isinstance(column, pl.Series):
        changes = column[1:].ne_missing(column[:-1]).arg_true().to_numpy()
    else:
        is_different = column.array[1:] != column.array[:-1]
        changes = np.flatnonzero(
            is_different.fillna(True) if hasattr(is_different, "fillna") else is_different
        )
    return np.append(0, changes.astype(np.intp) + 1)[: len(column)]


def factorize_column(column: Any) -> tuple[NDArray[np.int32], Any]:
    """Return each row's code, which is -1 for a null, and the distinct values by code."""
    if not isinstance(column, pl.Series):
        codes, devices = column.factorize()
        return codes.astype(np.int32), devices
    categorical = column.cast(pl.String).cast(pl.Categorical(pl.Categories.random()))
    codes = categorical.to_physical().cast(pl.Int32).fill_null(NO_DEVICE).to_numpy(writable=True)
    rows = np.zeros(codes.max(initial=NO_DEVICE) + 2, np.intp)
    rows[codes] = np.arange(len(codes))
    return codes, column.gather(rows[:-1])
