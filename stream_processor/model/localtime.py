"""Conversions of Unix milliseconds to datetimes and to local time."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS


def to_datetime(time_ms: pl.Expr, timezone: str = "UTC") -> pl.Expr:
    """Convert Unix milliseconds to the datetimes in `timezone` that result tables hold."""
    return time_ms.cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(timezone)


def to_local_ms(time_ms: NDArray[np.int64], timezone: str) -> NDArray[np.int64]:
    """Add the UTC offset, so that `// DAY_MS` is the local day and `// HOUR_MS % 24` its hour."""
    if timezone == "UTC":
        return np.ascontiguousarray(time_ms)
    zoned = to_datetime(pl.lit(pl.Series(time_ms)), timezone)
    local_ms = pl.select(zoned.dt.replace_time_zone(None).cast(pl.Int64))
    return local_ms.to_series().to_numpy(writable=True)
