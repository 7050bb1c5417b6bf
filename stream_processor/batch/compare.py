"""Compares the results of two runs.

Ids cannot match rows across runs, because different settings give different ids. Two stays match if
they belong to one device and overlap, and two POIs match if they are within `MAX_POI_DISTANCE_M`.
The best pairs are selected first, so a split stay is reported as one changed and one gained.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
lazy from scipy.spatial import KDTree

from edge_agent.errors import HubbubError
from stream_processor.analytics.geo.cartesian import convert_to_cartesian
from stream_processor.formats.output import read_result
from stream_processor.formats.times import TimeReader

MAX_POI_DISTANCE_M = 50.0
DIFFERENCE_COLUMNS = pl.Schema(dict.fromkeys(["table", "change", "row", "details"], pl.String()))
_RELATIVE_TOLERANCE = 1e-9
_ID_COLUMNS = {"place", "poi"}  # ids change when another row is added or removed


@dataclass(frozen=True)
class Comparison:
    """The differences between two runs.

    Attributes:
        counts: The row counts of each table: before, after, gained, lost and changed.
        differences: One row per difference, as `DIFFERENCE_COLUMNS`.
        settings: One "key: old -> new" line per changed setting.
    """

    counts: pl.DataFrame
    differences: pl.DataFrame
    settings: list[str]


def _pair_stays(before: pl.DataFrame, after: pl.DataFrame) -> pl.DataFrame:
    """Return the pairs of overlapping stays, with the negative overlap as `cost`.

    Of two overlapping stays, the earlier one is the last in its run to start before the other one,
    so an as-of join in each direction finds all pairs.
    """

    def build_intervals(stays: pl.DataFrame, index_column: str) -> pl.DataFrame:
        times = {name: TimeReader().parse_times(stays[name]) for name in ("start", "end")}
        intervals = stays.select(pl.col("device").cast(pl.String), **times)
        return intervals.with_row_index(index_column).sort("start")

    def find_overlaps(later: pl.DataFrame, earlier: pl.DataFrame) -> pl.DataFrame:
        pairs = later.join_asof(earlier, on="start", by="device", check_sortedness=False)
        overlap_ms = pl.min_horizontal("end", "end_right") - pl.col("start")
        return pairs.select("before", "after", cost=-overlap_ms).drop_nulls()

    old, new = build_intervals(before, "before"), build_intervals(after, "after")
    return pl.concat([find_overlaps(old, new), find_overlaps(new, old)]).filter(pl.col("cost") < 0)


def _pair_pois(before: pl.DataFrame, after: pl.DataFrame) -> pl.DataFrame:
    def build_tree(pois: pl.DataFrame) -> KDTree:
        return KDTree(
            convert_to_cartesian(*pois.select("lat", "lon").cast(pl.Float64).to_numpy().T)
        )

    neighbors = build_tree(before).sparse_distance_matrix(
        build_tree(after), MAX_POI_DISTANCE_M, output_type="ndarray"
    )
    return pl.DataFrame({"before": neighbors["i"], "after": neighbors["j"], "cost": neighbors["v"]})


def _pair_cells(before: pl.DataFrame, after: pl.DataFrame) -> pl.DataFrame:
    old = before.select(pl.col("cell").cast(pl.String)).with_row_index("before")
    new = after.select(pl.col("cell").cast(pl.String)).with_row_index("after")
    return old.join(new, on="cell").select("before", "after", cost=0)


type _PairFinder = Callable[[pl.DataFrame, pl.DataFrame], pl.DataFrame]
# Maps a title to the file name, the columns that identify a row, and the candidate pair finder.
_TABLES: dict[str, tuple[str, list[str], _PairFinder]] = {
    "stays": ("stays", ["device", "start", "end"], _pair_stays),
    "POIs": ("pois", ["poi", "lat", "lon"], _pair_pois),
    "cells": ("noise_map", ["cell"], _pair_cells),
}


def compare_results(before_directory: Path, after_directory: Path) -> Comparison:
    """Compare the stays, POIs, noise map cells and settings in two output directories.

    Raises:
        HubbubError: A table is missing or damaged, or summary.json is invalid.
    """
    counts, differences = [], [DIFFERENCE_COLUMNS.to_frame()]
    for title, (name, keys, find_pairs) in _TABLES.items():
        before, after = (
            read_result(directory, name, keys) for directory in (before_directory, after_directory)
        )
        old, new = (
            _select_best_pairs(find_pairs(before, after))
            if len(before) and len(after)
            else ([], [])
        )
        row_label = pl.concat_str(keys, separator=" ").alias("row")
        rows_by_change = {
            "gained": after.filter(~pl.row_index().is_in(new)).select(row_label),
            "lost": before.filter(~pl.row_index().is_in(old)).select(row_label),
            "changed": before[old]
            .select(row_label, details=_describe_changes(before[old], after[new]))
            .filter(pl.col("details") != ""),
        }
        row_counts = {change: len(rows) for change, rows in rows_by_change.items()}
        counts.append({"table": title, "before": len(before), "after": len(after), **row_counts})
        differences += [
            rows.with_columns(table=pl.lit(title), change=pl.lit(change))
            for change, rows in rows_by_change.items()
        ]
    old_settings, new_settings = (
        dict(_read_settings(before_directory)),
        dict(_read_settings(after_directory)),
    )
    settings = [
        f"{key}: {value} -> {new_settings[key]}"
        for key, value in old_settings.items()
        if new_settings.get(key, value) != value
    ]
    return Comparison(pl.DataFrame(counts), pl.concat(differences, how="diagonal"), settings)


def _select_best_pairs(candidates: pl.DataFrame) -> tuple[list[int], list[int]]:
    """Select one-to-one pairs by ascending `cost`, and return their row indexes in each run."""
    matches: dict[int, int] = {}
    matched_indexes: set[int] = set()
    for old, new, _ in candidates.sort("cost", "before", "after").iter_rows():
        if old not in matches and new not in matched_indexes:
            matches[old] = new
            matched_indexes.add(new)
    old_indexes = sorted(matches)
    return old_indexes, [matches[old] for old in old_indexes]


def _describe_changes(before: pl.DataFrame, after: pl.DataFrame) -> pl.Series:
    """Describe the differing values of each pair of rows. Equal rows give an empty string."""
    changes = [pl.Series(dtype=pl.String).clear(len(before))]
    for name in (name for name in before.columns if name in after and name not in _ID_COLUMNS):
        old, new = before[name], after[name]
        if old.dtype.is_numeric() and new.dtype.is_numeric():
            is_equal = old.is_close(new, rel_tol=_RELATIVE_TOLERANCE)
        elif name in ("start", "end"):
            is_equal = TimeReader().parse_times(old) == TimeReader().parse_times(new)
        else:
            is_equal = old.cast(pl.String) == new.cast(pl.String)
        is_equal = is_equal.fill_null(old.is_null() & new.is_null())
        old, new = (values.cast(pl.String).fill_null("none") for values in (old, new))
        changes.append((f"{name} " + old + " -> " + new).set(is_equal, None))
    return pl.select(pl.concat_str(changes, separator="; ", ignore_nulls=True)).to_series()


def _read_settings(directory: Path) -> Iterator[tuple[str, Any]]:
    def flatten_group(prefix: str, group: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        for key, value in group.items():
            if isinstance(value, dict):
                yield from flatten_group(f"{prefix}{key}.", value)
            else:
                yield prefix + key, value

    try:
        yield from flatten_group(
            "", json.loads((directory / "summary.json").read_bytes())["settings"]
        )
    except FileNotFoundError, KeyError:
        return
    except ValueError, TypeError, AttributeError:
        raise HubbubError(f"{directory / 'summary.json'}: it is not the summary of a run") from None
