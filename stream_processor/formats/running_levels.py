"""Detects a level column that is the average since the start of a log, not of each interval."""

import numpy as np
import polars as pl

from stream_processor.formats import units
from stream_processor.model.samples import SENSOR_RANGES

MIN_ROW_COUNT = 10
MAX_ERROR_RATIO = 0.3


def is_running_average(cells: pl.Series, other_cells: pl.Series) -> bool:
    """Return whether the levels in `cells` follow the running energy mean of `other_cells`."""
    levels_db, other_levels_db = (
        units.parse_measurements({"noise_db": column.alias("noise_db")})["noise_db"]
        for column in (cells, other_cells)
    )
    bounds_db = SENSOR_RANGES["noise_db"]
    is_valid = levels_db.is_between(*bounds_db) & other_levels_db.is_between(*bounds_db)
    level_db, other_db = (
        column.filter(is_valid).to_numpy() for column in (levels_db, other_levels_db)
    )
    if len(level_db) < MIN_ROW_COUNT:
        return False
    running_db = 10 * np.log10(np.cumsum(10 ** (other_db / 10)) / np.arange(1, len(other_db) + 1))
    return bool(
        abs(level_db - running_db).mean() < MAX_ERROR_RATIO * abs(level_db - other_db).mean()
    )
