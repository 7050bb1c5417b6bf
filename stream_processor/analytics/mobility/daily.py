"""Computes each device's mobility features for each local day."""

import polars as pl

from stream_processor.model.earth import EARTH_RADIUS_M
from stream_processor.model.localtime import HOUR_MS, to_datetime

DAY_KEY = ["key", "date"]


def build_daily_mobility(
    stays: pl.DataFrame, trips: pl.DataFrame, legs: pl.DataFrame, days: pl.DataFrame, timezone: str
) -> pl.DataFrame:
    """Return a row for each `key` and `date` that has a fix, a stay or a trip.

    Args:
        stays: `key`, `start`, `end` (Unix milliseconds), `lat`, `lon`, `place`, `role` and
            `inferred_s`.
        trips: `key` and `start`.
        legs: `key`, `start`, `end` and `distance_m`.
        days: The `key` and `date` of each day with a fix.
        timezone: The zone of the local days.
    """
    stays, legs = _split_at_midnight(stays, timezone), _split_at_midnight(legs, timezone)
    overlap_ms, share = pl.col("overlap_ms"), pl.col("overlap_share")
    presence = stays.group_by(DAY_KEY).agg(
        place_count=pl.col("place").n_unique(),
        home_ms=overlap_ms.filter(pl.col("role") == "home").sum(),
        stay_ms=overlap_ms.sum(),
        inferred_ms=(pl.col("inferred_s") * 1000 * share).sum(),
    )
    entropy = (
        stays.group_by(*DAY_KEY, "place", maintain_order=True)
        .agg(overlap_ms.sum())
        .group_by(DAY_KEY)
        .agg(location_entropy=overlap_ms.entropy(base=2).abs())
    )
    travel = legs.group_by(DAY_KEY).agg(
        distance_m=(pl.col("distance_m") * share).sum(), travel_ms=overlap_ms.sum()
    )
    departures = trips.group_by("key", date=to_datetime(pl.col("start"), timezone).dt.date())
    table = days
    for part in (presence, entropy, _compute_gyration(stays), travel, departures.len("trip_count")):
        table = table.join(part, on=DAY_KEY, how="full", coalesce=True)
    day_ms = _compute_day_start_ms(1, timezone) - _compute_day_start_ms(0, timezone)
    return table.with_columns(pl.col("^.*_(ms|count)$", "distance_m").fill_null(0)).select(
        *DAY_KEY,
        pl.col("distance_m").round(0),
        pl.col("trip_count", "place_count").cast(pl.Int64),
        home_hours=(pl.col("home_ms") / HOUR_MS).round(2),
        radius_of_gyration_m=pl.col("gyration_m").round(0),
        location_entropy=pl.col("location_entropy").round(3),
        observed_share=((pl.col("stay_ms") + pl.col("travel_ms")) / day_ms).round(3),
        inferred_share=(pl.col("inferred_ms") / day_ms).round(3),
    )


def _compute_day_start_ms(day_offset: int, timezone: str) -> pl.Expr:
    """Return the first instant of the day `day_offset` after `date`. Some zones skip 00:00."""
    midnight = pl.col("date").cast(pl.Datetime("ms")) + pl.duration(days=day_offset, time_unit="ms")
    starts = (
        (midnight + pl.duration(hours=hours, time_unit="ms")).dt.replace_time_zone(
            timezone, ambiguous="earliest", non_existent="null"
        )
        for hours in (0, 1)
    )
    return pl.coalesce(starts).dt.epoch("ms")


def _split_at_midnight(intervals: pl.DataFrame, timezone: str) -> pl.DataFrame:
    """Repeat each row for each `date` that it overlaps, with `overlap_ms` and `overlap_share`."""
    start, end = pl.col("start"), pl.col("end")
    first_date, last_date = (
        to_datetime(time_ms, timezone).dt.date()
        for time_ms in (start, pl.max_horizontal(start, end - 1))
    )
    overlap_ms = pl.min_horizontal(end, _compute_day_start_ms(1, timezone)) - pl.max_horizontal(
        start, _compute_day_start_ms(0, timezone)
    )
    return (
        intervals.with_columns(date=pl.date_ranges(first_date, last_date))
        .explode("date")
        .with_columns(overlap_ms=overlap_ms)
        .with_columns(overlap_share=(pl.col("overlap_ms") / (end - start)).fill_nan(1))
    )


def _compute_gyration(stays: pl.DataFrame) -> pl.DataFrame:
    """Return the time-weighted RMS great-circle distance of each day's stays from their center."""
    lat, lon = pl.col("lat").radians(), pl.col("lon").radians()
    axes = {"x": lat.cos() * lon.cos(), "y": lat.cos() * lon.sin(), "z": lat.sin()}
    weight = pl.col("overlap_ms") / pl.col("overlap_ms").sum().over(DAY_KEY)
    center = {name: pl.col(f"center_{name}") for name in axes}
    norm = pl.sum_horizontal(value**2 for value in center.values()).sqrt()
    chord = pl.sum_horizontal((pl.col(name) - center[name] / norm) ** 2 for name in axes).sqrt()
    distance_m = 2 * EARTH_RADIUS_M * (chord / 2).clip(0, 1).arcsin()
    return (
        stays.with_columns(**axes, weight=weight)
        .with_columns((pl.col(*axes) * pl.col("weight")).sum().over(DAY_KEY).name.prefix("center_"))
        .with_columns(square_m2=distance_m**2 * pl.col("weight"))
        .group_by(DAY_KEY)
        .agg(gyration_m=pl.col("square_m2").sum().sqrt())
    )
