"""Converts records to the columns of a Parquet file, in units that need no decoding, and back."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from edge_agent.schema import ACTIVITIES, MODES
from stream_processor.model.records import E7, NO_FIX, RecordArray

TIME_FIELDS = ("time", "start", "end", "received")
TIME_TYPE = pl.Datetime("ms", "UTC")
RENAMED_FIELDS = {"device": "device_key", "day": "date"}
# The one-byte fields of these names hold -1 for a missing value.
CODED_TYPES: dict[str, pl.DataType] = {
    "charging": pl.Boolean(),
    "indoor": pl.Boolean(),
    "public": pl.Boolean(),
    "activity": pl.Enum(ACTIVITIES),
    "mode": pl.Enum(MODES),
    "trip_activity": pl.Enum(ACTIVITIES),
}


def get_column_name(field: str) -> str:
    return RENAMED_FIELDS.get(field, field.removesuffix("_e7"))


def convert_to_frame(records: RecordArray) -> pl.DataFrame:
    """Return one column for each scalar field. A nested field's name is its path, joined by `_`."""
    return pl.DataFrame([_to_series(name, values) for name, values in _iterate_fields(records)])


def convert_to_records(frame: pl.DataFrame, dtype: np.dtype[np.void]) -> RecordArray:
    """Invert `convert_to_frame`. Other columns of `frame` are ignored."""
    records = np.zeros(len(frame), dtype)
    for name, values in _iterate_fields(records):
        values[:] = _to_array(name, frame[get_column_name(name)], values.dtype)
    return records


def _iterate_fields(values: NDArray[Any], name: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
    if values.ndim > 1:
        for index in range(values.shape[1]):
            yield from _iterate_fields(values[:, index], f"{name}_{index}")
    elif values.dtype.names:
        for field in values.dtype.names:
            yield from _iterate_fields(values[field], f"{name}_{field}" if name else field)
    else:
        yield name, values


def _to_series(field: str, values: NDArray[Any]) -> pl.Series:
    name = get_column_name(field)
    if values.dtype.kind in "OV":  # an object is a string, unless its field is named `..._bytes`
        is_text = values.dtype.kind == "O" and not field.endswith("_bytes")
        return pl.Series(name, values.tolist(), pl.String if is_text else pl.Binary)
    if field.endswith("_e7"):
        values = np.where(values == NO_FIX, np.nan, values / E7)
    series = pl.Series(name, np.ascontiguousarray(values), nan_to_null=True)
    if field in TIME_FIELDS:
        return series.cast(TIME_TYPE)
    if field == "day":
        return series.cast(pl.Date)
    if field in CODED_TYPES and values.dtype == np.int8:
        coded_type = CODED_TYPES[field]
        choices = coded_type.categories if isinstance(coded_type, pl.Enum) else [False, True]
        indices = series.cast(pl.UInt8, strict=False)  # -1 becomes null
        return pl.Series(name, choices, coded_type).gather(indices)
    return series


def _to_array(field: str, series: pl.Series, dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "O":
        return series.to_numpy()
    if dtype.kind == "V":
        return np.frombuffer(b"".join(series.to_list()), dtype)
    if field.endswith("_e7"):
        return (series * E7).round().fill_null(NO_FIX).to_numpy()
    series = series.to_physical()
    if dtype == np.int8:
        return series.cast(pl.Int8).fill_null(-1).to_numpy()
    return (series if dtype.kind == "f" else series.fill_null(strategy="zero")).to_numpy()
