"""Fixed outdoor reference meters, which measure the true level with almost no error."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from simulator.geometry import FloatArray, IntArray
from simulator.plan import Meter

METER_ERROR_DB = 0.3
METER_ACCURACY_M = 1.0


def simulate_meters(
    meters: Sequence[Meter],
    meter_indices: IntArray,
    time_s: FloatArray,
    true_db: FloatArray,
    rng: np.random.Generator,
) -> pl.DataFrame:
    """Return a sample, with ground truth columns, for each of `meter_indices` at its `time_s`."""
    positions = pl.DataFrame(
        {
            "device": [meter.name for meter in meters],
            "lat": [meter.lat for meter in meters],
            "lon": [meter.lon for meter in meters],
        }
    )
    return positions[meter_indices].with_columns(
        time=pl.Series((time_s * 1000).astype(np.int64)).cast(pl.Datetime("ms", "UTC")),
        accuracy_m=METER_ACCURACY_M,
        noise_db=rng.normal(true_db, METER_ERROR_DB).round(1),
        indoor=False,
        pocketed=False,
        true_lat="lat",
        true_lon="lon",
        true_db=true_db.round(2),
    )
