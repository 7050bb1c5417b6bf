"""The columns and records of indoor samples, and the limits on what they can create."""

import numpy as np
import polars as pl

from edge_agent.limits import MAX_INDOOR_M
from edge_agent.rejections import RejectionCode
from edge_agent.schema import INDOOR_NAME_PATTERN
from stream_processor.model.records import RecordArray

MAX_SITES = 50
MAX_FLOORS = 50  # of one site
MAX_ZONES = 2000  # of one site

INDOOR_COLUMNS = pl.Schema(
    {"site": pl.String(), "x_m": pl.Float64(), "y_m": pl.Float64(), "floor": pl.String()}
)
# `device` is the device's key. `time` and `received` are Unix milliseconds.
INDOOR_SAMPLE_COLUMNS = pl.Schema(
    {"device": pl.UInt64(), "time": pl.Int64(), "received": pl.Int64(), **INDOOR_COLUMNS}
)
INDOOR_SAMPLE_DTYPE = np.dtype(
    [
        ("device", "<u8"),
        ("time", "<i8"),
        ("received", "<i8"),
        ("site", "O"),
        ("x_m", "<f8"),
        ("y_m", "<f8"),
        ("floor", "O"),
    ]
)

IS_INDOOR_SAMPLE = pl.col("x_m").is_not_null() & pl.col("lat").is_null()
_VALIDITY_BY_CODE = {
    RejectionCode.INVALID_SITE: pl.col("site").str.contains(INDOOR_NAME_PATTERN).fill_null(False),
    RejectionCode.INVALID_X_M: pl.col("x_m").abs() <= MAX_INDOOR_M,
    RejectionCode.INVALID_Y_M: (pl.col("y_m").abs() <= MAX_INDOOR_M).fill_null(False),
    RejectionCode.INVALID_FLOOR: pl.col("floor").str.contains(INDOOR_NAME_PATTERN),
}
INDOOR_REJECTION_CODE = pl.coalesce(
    pl.when(IS_INDOOR_SAMPLE & ~is_valid).then(pl.lit(code.value))
    for code, is_valid in _VALIDITY_BY_CODE.items()
)


def to_indoor_records(samples: pl.DataFrame) -> RecordArray:
    """Convert a table with INDOOR_SAMPLE_COLUMNS to records."""
    records = np.zeros(len(samples), INDOOR_SAMPLE_DTYPE)
    for name in INDOOR_SAMPLE_COLUMNS:
        records[name] = samples[name].to_numpy()
    return records


def to_indoor_table(records: RecordArray) -> pl.DataFrame:
    """Invert `to_indoor_records`."""
    columns = {name: records[name].tolist() for name in INDOOR_SAMPLE_COLUMNS}
    return pl.DataFrame(columns, INDOOR_SAMPLE_COLUMNS)
