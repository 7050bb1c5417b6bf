"""The result tables of a replay or an export. docs/results.md describes their columns."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl


@dataclass(frozen=True)
class Results:
    """Times are datetimes in the namespace's zone, and missing values are null."""

    # Private: they name devices.
    stays: pl.DataFrame
    places: pl.DataFrame
    trips: pl.DataFrame
    legs: pl.DataFrame
    mobility: pl.DataFrame
    exposure: pl.DataFrame
    calibration: pl.DataFrame
    # Public: they have passed the privacy threshold.
    pois: pl.DataFrame
    noise: pl.DataFrame
    noise_map: pl.DataFrame
    alerts: pl.DataFrame
    od: pl.DataFrame
    streets: pl.DataFrame | None = None  # only with `osm_path`
    stations: pl.DataFrame | None = None  # only with `stations.public`

    summary: dict[str, Any] = field(default_factory=dict)
