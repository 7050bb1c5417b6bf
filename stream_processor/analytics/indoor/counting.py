"""Derives visits from the zone of each record, and count tables from the visits.

A visit is a contiguous run of one track's records in one zone. `entered` is true if the track has a
record outside the zone directly before the visit, and `left` if it has one directly after.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from stream_processor.analytics.indoor.records import IndexArray, IndoorRecords
from stream_processor.analytics.indoor.tracks import find_run_bounds, is_same_track
from stream_processor.analytics.indoor.zones import NO_ZONE, Zone
from stream_processor.model.localtime import to_datetime

_MEAN_DWELL_S = ((pl.col("end_ms") - pl.col("start_ms")).mean() / 1000).round(1).alias("linger_s")
_ENTRY_EXIT_RATIO = pl.when(pl.col("left") > 0).then(pl.col("entered") / pl.col("left"))


def extract_visits(
    tracks: IndoorRecords, zones: Sequence[Zone], zone_indices: IndexArray
) -> pl.DataFrame:
    """Return all visits, ordered by track and time.

    A border crossing is timed at the midpoint between two records.

    Args:
        tracks: The records of all tracks.
        zones: The zones that `zone_indices` refers to.
        zone_indices: The zone of each record, or `NO_ZONE`.

    Returns:
        The columns `zone`, `subject`, `track`, `start_ms`, `end_ms`, `entered`, `left` and `floor`.
    """
    is_linked = is_same_track(tracks)
    bounds = find_run_bounds(is_linked & (np.diff(zone_indices) == 0))
    first, last = bounds[:-1], bounds[1:] - 1
    is_linked_to_previous, time_s = np.r_[False, is_linked, False], np.r_[tracks.time_s, 0.0]
    has_entered, has_left = is_linked_to_previous[first], is_linked_to_previous[last + 1]
    start_s = np.where(has_entered, (time_s[first - 1] + time_s[first]) / 2, time_s[first])
    end_s = np.where(has_left, (time_s[last] + time_s[last + 1]) / 2, time_s[last])
    visits = pl.DataFrame(
        {
            "zone": zone_indices[first],
            "subject": tracks.subject[first],
            "track": np.cumsum(~has_entered),
            "start_ms": np.rint(start_s * 1000).astype(np.int64),
            "end_ms": np.rint(end_s * 1000).astype(np.int64),
            "entered": has_entered,
            "left": has_left,
        }
    ).filter(pl.col("zone") != NO_ZONE)
    return visits.with_columns(
        zone=pl.Series([zone.name for zone in zones], dtype=pl.String).gather(visits["zone"]),
        floor=pl.Series([zone.floor for zone in zones], dtype=pl.String).gather(visits["zone"]),
    )


def extract_transitions(visits: pl.DataFrame) -> pl.DataFrame:
    """Return each transition to another zone, with its arrival time in `start_ms`.

    Records outside all zones are ignored, so the two zones need not be adjacent.
    """
    transitions = visits.select(
        "subject",
        "start_ms",
        from_zone=pl.when(pl.col("track").diff() == 0).then(pl.col("zone").shift()),
        to_zone="zone",
    )
    return transitions.filter(pl.col("from_zone") != pl.col("to_zone"))


def build_flow_table(transitions: pl.DataFrame) -> pl.DataFrame:
    """Count the transitions (`people`) and distinct subjects (`devices`) for each zone pair."""
    flows = transitions.group_by("from_zone", "to_zone").agg(
        people=pl.len().cast(pl.Int64), devices=pl.col("subject").n_unique()
    )
    return flows.sort("from_zone", "to_zone")


def compute_flow_error(flows: pl.DataFrame, truth: pl.DataFrame) -> float:
    """Return the total absolute difference of `flows` from `truth`, relative to `truth`'s total."""
    joined_flows = flows.join(truth, on=["from_zone", "to_zone"], how="full").fill_null(0)
    difference = (joined_flows["people"] - joined_flows["people_right"]).abs().sum()
    return float(difference) / max(float(truth["people"].sum()), 1)


def build_zone_table(visits: pl.DataFrame, window_s: int, timezone: str) -> pl.DataFrame:
    """Return the counts for each zone and window of `window_s` seconds that has a visit."""
    window_ms = window_s * 1000
    first, last = pl.col("start_ms") // window_ms, pl.col("end_ms") // window_ms
    is_first_window, is_last_window = pl.col("window") == first, pl.col("window") == last
    counts = (
        visits.with_columns(window=pl.int_ranges(first, last + 1))
        .explode("window")
        .group_by("zone", "floor", "window")
        .agg(
            _MEAN_DWELL_S,
            entered=(is_first_window & pl.col("entered")).sum(),
            left=(is_last_window & pl.col("left")).sum(),
            present=pl.col("subject").n_unique(),
            appeared=(is_first_window & ~pl.col("entered")).sum(),
            vanished=(is_last_window & ~pl.col("left")).sum(),
        )
    )
    return counts.sort("window", "zone").select(
        "zone",
        to_datetime(pl.col("window") * window_ms, timezone).alias("start"),
        to_datetime((pl.col("window") + 1) * window_ms, timezone).alias("end"),
        *("entered", "left", "present", "linger_s", "floor", "appeared", "vanished"),
        ratio=_ENTRY_EXIT_RATIO.round(3),
        visit_probability=_compute_fraction("present", "floor", "window").round(4),
    )


def build_totals_table(visits: pl.DataFrame, timezone: str) -> pl.DataFrame:
    """Return the counts for each zone over the whole period, by descending number of people.

    `ctd` is the paper's convergence to divergence ratio: the visit probability of a day in
    `timezone`, times `entered` divided by `left`, averaged over the days.
    """
    counts = (pl.col("subject").n_unique().alias("people"), pl.col("entered", "left").sum())
    day = to_datetime(pl.col("start_ms"), timezone).dt.date().alias("day")
    ratios = (
        visits.group_by("zone", "floor", day)
        .agg(*counts)
        .with_columns(ctd=_compute_fraction("people", "floor", "day") * _ENTRY_EXIT_RATIO)
        .group_by("zone")
        .agg(pl.col("ctd").mean().round(4))
    )
    return (
        visits.group_by("zone", "floor")
        .agg(*counts, _MEAN_DWELL_S, visits=pl.len())
        .with_columns(visit_probability=_compute_fraction("people", "floor").round(4))
        .join(ratios, on="zone")
        .sort("people", "zone", descending=[True, False])
    )


def _compute_fraction(column: str, *partition_columns: str) -> pl.Expr:
    return pl.col(column) / pl.col(column).sum().over(partition_columns)
