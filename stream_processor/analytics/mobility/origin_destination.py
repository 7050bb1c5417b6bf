"""Counts trips between zones. The table is public, so it has only complete contribution groups."""

from collections.abc import Sequence

import numpy as np
import polars as pl
lazy import h3
lazy import shapely

from stream_processor.analytics.contribution_groups import (
    INCOMPLETE,
    compute_completion_times,
    number_groups,
)
from stream_processor.model.districts import District
from stream_processor.model.time_range import TimeRange

CELL_RESOLUTION = 8  # about 0.7 square kilometers


def build_od_table(
    trips: pl.DataFrame,
    min_devices: int,
    period: TimeRange,
    districts: Sequence[District] | None = None,
) -> pl.DataFrame:
    """Return the `trips` and `devices` of each `origin` and `destination`.

    Args:
        trips: The trips table of all time. Only trips between two places count.
        min_devices: The number of distinct devices that completes a group of a pair's trips.
        period: A group counts if its last trip ends in this range.
        districts: The zones, instead of H3 cells. A trip with an end outside them does not count.
    """
    trips = trips.filter(pl.col("from_place") != pl.col("to_place"))
    flows = trips.select(
        origin=_find_zones(trips["from_lat"], trips["from_lon"], districts),
        destination=_find_zones(trips["to_lat"], trips["to_lon"], districts),
        device=pl.col("device").rank("dense"),
        time=pl.col("end").dt.epoch("ms"),
    ).drop_nulls()
    pairs = flows.select(pl.struct("origin", "destination").rank("dense")).to_series().to_numpy()
    times_ms = flows["time"].to_numpy()
    groups = number_groups(pairs, times_ms, flows["device"].to_numpy(), min_devices)
    is_in_period = period.contains_time(compute_completion_times(groups, times_ms))
    return (
        flows.filter((groups != INCOMPLETE) & is_in_period)
        .group_by("origin", "destination")
        .agg(trips=pl.len().cast(pl.Int64), devices=pl.col("device").n_unique().cast(pl.Int64))
        .sort("origin", "destination")
    )


def _find_zones(lat: pl.Series, lon: pl.Series, districts: Sequence[District] | None) -> pl.Series:
    """Return the H3 cell of each position, or the name of the first district that covers it."""
    if not districts:
        cells = [h3.latlng_to_cell(*pair, CELL_RESOLUTION) for pair in zip(lat, lon, strict=True)]
        return pl.Series(cells, dtype=pl.String)
    tree = shapely.STRtree([district.shape for district in districts])
    rows, matches = tree.query(shapely.points(lon.to_numpy(), lat.to_numpy()), "intersects")
    indices = np.full(len(lat), len(districts))
    np.minimum.at(indices, rows, matches)
    return pl.Series([*(district.name for district in districts), None]).gather(indices)
