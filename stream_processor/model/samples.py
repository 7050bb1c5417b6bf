"""The sample table that every input is converted to, its validation, and its record form."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from edge_agent import limits, schema
from edge_agent.rejections import RejectionCode
from stream_processor.model.records import E7, NO_FIX, SAMPLE_DTYPE, SampleArray

SAMPLE_COLUMNS = pl.Schema(
    {
        "device": pl.String(),
        "time": pl.Datetime("ms", "UTC"),
        "lat": pl.Float64(),
        "lon": pl.Float64(),
        "accuracy_m": pl.Float64(),
        "noise_db": pl.Float64(),
        "light_lux": pl.Float64(),
        "speed_mps": pl.Float64(),
        "charging": pl.Boolean(),
        "activity": pl.String(),
        "label": pl.String(),
        "mode": pl.String(),
        "indoor": pl.Boolean(),
    }
)

# A sample with a label. `device` is the device's key, `time` Unix milliseconds.
CHECK_IN_COLUMNS = pl.Schema(
    {
        "device": pl.UInt64(),
        "time": pl.Int64(),
        "lat": pl.Float64(),
        "lon": pl.Float64(),
        "label": pl.String(),
    }
)

IS_CHECK_IN = pl.col("label").str.contains(r"\S").fill_null(False)
TIME_BITS = 42  # Unix milliseconds until 2109, which leaves a sort key 22 bits for the device index

# Phones report a missing value as -1 or -160, for example. So does any value outside these.
SENSOR_RANGES = {
    "accuracy_m": (1e-3, 1e8),
    "noise_db": (5.0, 150.0),
    "light_lux": (0.0, 1e6),
    "speed_mps": (0.0, 400.0),
}


def build_rejection_expression(now_ms: int | pl.Expr) -> pl.Expr:
    """Return each row's `RejectionCode`, or null. A test keeps it equal to the wire schema."""
    time_ms, lat, lon = pl.col("time").cast(pl.Int64), pl.col("lat"), pl.col("lon")
    is_valid_device = pl.col("device").str.contains(f"^{schema.DEVICE_PATTERN}$").fill_null(False)
    conditions = {
        RejectionCode.INVALID_DEVICE: ~is_valid_device,
        RejectionCode.INVALID_TIME: time_ms.is_null(),
        RejectionCode.TIME_TOO_EARLY: time_ms < schema.MIN_TIME_S * 1000,
        RejectionCode.TIME_IN_FUTURE: time_ms > now_ms + schema.MAX_FUTURE_OFFSET_S * 1000,
        RejectionCode.INCOMPLETE_POSITION: lat.is_null() != lon.is_null(),
        RejectionCode.INVALID_LAT: ~lat.is_between(-90, 90),
        RejectionCode.INVALID_LON: ~lon.is_between(-180, 180),
        RejectionCode.NULL_POSITION: (lat == 0) & (lon == 0),
        RejectionCode.INVALID_ACTIVITY: ~pl.col("activity").is_in(schema.ACTIVITIES),
        RejectionCode.LABEL_TOO_LONG: pl.col("label").str.len_chars() > limits.MAX_LABEL_LENGTH,
    }
    codes = (
        pl.when(is_invalid).then(pl.lit(code.value)) for code, is_invalid in conditions.items()
    )
    return pl.coalesce(codes).alias("code")


def add_missing_columns(samples: pl.DataFrame) -> pl.DataFrame:
    """Return `samples` with a null column for each of SAMPLE_COLUMNS that it lacks."""
    return samples.with_columns(
        pl.lit(None, dtype).alias(name)
        for name, dtype in SAMPLE_COLUMNS.items()
        if name not in samples.columns
    )


def to_sample_records(samples: pl.DataFrame) -> SampleArray:
    """Convert a validated table with some or all SAMPLE_COLUMNS to records, in the same order."""
    columns = add_missing_columns(samples).select(
        pl.col("time").cast(pl.Int64),
        (pl.col("lat", "lon") * E7).round().fill_null(NO_FIX).cast(pl.Int32).name.suffix("_e7"),
        *(
            pl.when(pl.col(name).is_between(*bounds)).then(name).cast(pl.Float32)
            for name, bounds in SENSOR_RANGES.items()
        ),
        pl.col("charging", "indoor").cast(pl.Int8).fill_null(-1),
        *(
            pl.col(name)
            .cast(pl.Enum(choices), strict=False)
            .to_physical()
            .cast(pl.Int8)
            .fill_null(-1)
            for name, choices in (("activity", schema.ACTIVITIES), ("mode", schema.MODES))
        ),
    )
    records = np.empty(len(samples), SAMPLE_DTYPE)
    for column in columns:
        records[column.name] = column.to_numpy()
    return records


def sort_by_device_and_time(
    device_indices: NDArray[np.integer], time_ms: NDArray[np.int64]
) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
    """Sort rows by device and time, keeping only the first of any duplicates.

    Returns:
        The row indices in order, and bounds such that `order[bounds[i]:bounds[i + 1]]` is a device.
    """
    key = device_indices.astype(np.uint64) << TIME_BITS | time_ms.astype(np.uint64)
    order = np.argsort(key, kind="stable")
    order = order[_find_run_starts(key[order])]
    return order, np.append(_find_run_starts(device_indices[order]), len(order))


def _find_run_starts(values: NDArray[np.integer]) -> NDArray[np.intp]:
    return np.flatnonzero(np.append(values.size > 0, values[1:] != values[:-1]))


def extract_check_ins(samples: pl.DataFrame) -> list[tuple[Any, ...]]:
    """Return the device, Unix milliseconds, lat, lon and label of each sample with a label."""
    columns = "device", pl.col("time").cast(pl.Int64), "lat", "lon", "label"
    return samples.filter(IS_CHECK_IN).select(columns).rows()
