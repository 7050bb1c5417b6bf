"""Revises daily exposure with what is known only later: corrections and the calibration."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_processor.model.arrays import BoolArray
from stream_processor.model.localtime import DAY_MS, to_local_ms
from stream_processor.model.records import DailyExposureArray, StayArray

LEVEL_COLUMNS = ("laeq_db", "lden_db", "indoor_db", "outdoor_db", "travel_db")
MIN_STAY_COVERAGE_S = 1.0  # less is a rounding error of the day's sums


def redistribute_exposure(
    days: DailyExposureArray,
    stays: StayArray,
    original_margins: NDArray[np.floating],
    timezone: str,
) -> DailyExposureArray:
    """Return `days` with new indoor and outdoor means on each day that has a relabeled stay.

    A day records no sums by stay. So its energy during stays is divided among them in proportion
    to each one's mean energy and its time on that day, and then summed by label.

    Args:
        days: Daily exposure records, which are not modified.
        stays: The same devices' stays, after their corrections.
        original_margins: Each stay's `indoor` minus `outdoor`, before the corrections.
        timezone: The time zone of the days.
    """
    margins, original_margins = map(
        np.nan_to_num, (stays["indoor"] - stays["outdoor"], original_margins)
    )
    # A correction that confirms a label gives a margin of 1, and moves the slots that disagreed.
    is_confirmed = (np.abs(margins) == 1) & (margins != original_margins)
    is_relabeled = is_confirmed | (np.sign(margins) != np.sign(original_margins))
    if not is_relabeled.any():
        return days
    is_selected = np.isin(stays["device"], stays["device"][is_relabeled])
    parts = _split_by_day(stays[is_selected], is_relabeled[is_selected], timezone)
    seconds, energy, margin = pl.col("seconds"), pl.col("energy"), pl.col("margin")
    classes = {"indoor": margin > 0, "outdoor": margin < 0}
    shares = (
        parts.filter(pl.col("is_relabeled").any().over("device", "day"))
        .group_by("device", "day")
        .agg(
            (values.filter(is_in_class).sum() / values.sum()).alias(f"{name} {field}")
            for name, is_in_class in classes.items()
            for field, values in (("weight", seconds), ("total", seconds * energy))
        )
        .join(
            pl.DataFrame({"device": days["device"], "day": days["day"]}).with_row_index("row"),
            on=["device", "day"],
        )
    )
    rows, revised = shares["row"].to_numpy(), days.copy()
    original = days[rows]
    # Slots of unknown class are in neither mean, so those sums serve only if there are no others.
    has_classes = original["indoor"]["weight"] + original["outdoor"]["weight"] > 0
    sums = {
        field: np.where(
            has_classes,
            original["indoor"][field] + original["outdoor"][field],
            (original["periods"][field].sum(axis=1) - original["travel"][field]).clip(0),
        )
        for field in ("weight", "total")
    }
    has_coverage = sums["weight"] >= MIN_STAY_COVERAGE_S
    for name in classes:
        for field, values in sums.items():
            revised[name][field][rows] = (
                shares[f"{name} {field}"].to_numpy() * values * has_coverage
            )
    return revised


def _split_by_day(stays: StayArray, is_relabeled: BoolArray, timezone: str) -> pl.DataFrame:
    """Return a row for each local day of each stay that has a level."""
    start, end, day_start = pl.col("start"), pl.col("end"), pl.col("day") * DAY_MS
    table = pl.DataFrame(
        {
            "device": stays["device"],
            "start": to_local_ms(stays["start"], timezone),
            "end": to_local_ms(stays["end"], timezone),
            "energy": 10 ** (stays["laeq_db"].astype(float) / 10),
            "margin": np.nan_to_num(stays["indoor"] - stays["outdoor"]),
            "is_relabeled": is_relabeled,
        }
    )
    return (
        table.filter(pl.col("energy").is_not_nan(), end > start)
        .with_columns(day=pl.int_ranges(start // DAY_MS, (end - 1) // DAY_MS + 1))
        .explode("day")
        .with_columns(
            pl.col("day").cast(pl.Int32),
            seconds=(end.clip(None, day_start + DAY_MS) - start.clip(day_start)) / 1000,
        )
    )


def calibrate_exposure(exposure: pl.DataFrame, calibration: pl.DataFrame) -> pl.DataFrame:
    """Add each device's `offset_db` in `calibration` to its levels, and as a column."""
    offsets = calibration.select("device", "offset_db")
    return exposure.join(offsets, "device", "left", maintain_order="left").with_columns(
        (pl.col(LEVEL_COLUMNS) + pl.col("offset_db").fill_null(0)).round(2)
    )
