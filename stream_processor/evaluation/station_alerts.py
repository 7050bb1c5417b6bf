"""Counts the alerts of real meters, which have no labels of their events."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from stream_processor.analytics import noise
from stream_processor.model.localtime import to_datetime
from stream_processor.model.records import ReadingArray
from stream_processor.model.time_range import MAX_TIME_MS
from stream_processor.settings import Settings
from stream_processor.settings.stations import StationSettings

DAYS_PER_MONTH = 365.25 / 12
MIN_REPORTING_STATIONS = 3
LISTED_DAY_COUNT = 5
DAY_START = "7h"  # A night belongs to the day before it.


def count_station_alerts(
    readings: ReadingArray, names: Mapping[int, str], settings: Settings
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Treat each device of `readings` as a public station. `names` is by device key.

    Returns:
        The alerts of each station and month; each station's rate, followed by that of all; and the
        days on which the largest share of the reporting stations had an alert.
    """
    stations = StationSettings(public=tuple(names.values()))
    detector = noise.AlertDetector(settings.model_copy(update={"stations": stations}))
    alerts = detector.detect_station_alerts(readings, MAX_TIME_MS, noise.NO_CALIBRATIONS)
    local_day = pl.col("start").dt.replace_time_zone(None).dt.offset_by(f"-{DAY_START}").dt.date()
    reports = pl.DataFrame(
        {"device": np.ascontiguousarray(readings["device"]), "start": readings["time"].copy()}
    ).select(
        to_datetime(pl.col("start"), settings.timezone),
        station=pl.col("device").replace_strict(names, return_dtype=pl.String),
    )
    counts = alerts.group_by("station", day=local_day).agg(
        alerts=pl.len(), above_limit=pl.col("limit_db").count()
    )
    days = reports.select("station", day=local_day).unique()
    days = days.join(counts, ["station", "day"], "left").fill_null(0)

    totals = pl.len().alias("days"), pl.sum("alerts", "above_limit")
    by_month = days.group_by("station", month=pl.col("day").dt.to_string("%Y-%m")).agg(*totals)
    by_station = pl.concat(
        [
            days.group_by("station").agg(*totals).sort("station"),
            days.select(pl.lit("all").alias("station"), *totals),
        ]
    ).with_columns(alerts_per_month=DAYS_PER_MONTH * pl.col("alerts") / pl.col("days"))
    by_day = (
        days.group_by("day")
        .agg(reporting=pl.len(), alerted=(pl.col("alerts") > 0).sum())
        .filter(pl.col("reporting") >= MIN_REPORTING_STATIONS)
        .sort(pl.col("alerted") / pl.col("reporting"), "alerted", "day", descending=True)
    )
    return by_month.sort("station", "month"), by_station, by_day.head(LISTED_DAY_COUNT)
