"""Converts check-ins and samples to the frames that a campaign's review takes."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from stream_processor.analytics.poi.categories import normalize_label
from stream_processor.model.records import E7, NO_FIX, CheckInArray, RecordArray

# `time` is Unix milliseconds. `label` comes from `get_label_key`, and is null for a reading.
SUBMISSION_SCHEMA = pl.Schema(
    {
        "device": pl.String(),
        "time": pl.Int64(),
        "lat": pl.Float64(),
        "lon": pl.Float64(),
        "label": pl.String(),
        "complete": pl.Boolean(),
    }
)


def get_label_key(label: str | None) -> str:
    """Return a key that is equal for labels that POIs count as one category."""
    return normalize_label(label or "")


def _get_device_names(records: RecordArray, names: Mapping[int, str]) -> pl.Series:
    """A device that is not in `names` gets a placeholder, which is not a valid device name."""
    keys = pl.Series(np.ascontiguousarray(records["device"]))
    return keys.replace_strict(
        pl.Series(list(names), dtype=pl.UInt64),
        pl.Series(list(names.values()), dtype=pl.String),
        default="#" + keys.cast(pl.String),
    )


def convert_check_ins(check_ins: CheckInArray, names: Mapping[int, str]) -> pl.DataFrame:
    """Return `check_ins` in `SUBMISSION_SCHEMA`. `names` is by device key."""
    labels = check_ins["label"].tolist()
    columns = {
        "device": _get_device_names(check_ins, names),
        **{name: np.ascontiguousarray(check_ins[name]) for name in ("time", "lat", "lon")},
        "label": list(map(get_label_key, labels)),
        "complete": ~np.isnan(check_ins["lat"]),
    }
    return pl.DataFrame(columns, SUBMISSION_SCHEMA, nan_to_null=True)


def convert_samples(samples: RecordArray, names: Mapping[int, str]) -> pl.DataFrame:
    """Return the history's `samples` that have a position in `SUBMISSION_SCHEMA`."""
    samples = samples[samples["lat_e7"] != NO_FIX]
    columns = {
        "device": _get_device_names(samples, names),
        "time": np.ascontiguousarray(samples["time"]),
        "lat": samples["lat_e7"] / E7,
        "lon": samples["lon_e7"] / E7,
        "label": pl.repeat(None, len(samples), dtype=pl.String, eager=True),
        "complete": ~np.isnan(samples["noise_db"]),
    }
    return pl.DataFrame(columns, SUBMISSION_SCHEMA)
