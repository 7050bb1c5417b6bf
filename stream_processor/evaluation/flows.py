"""Evaluates flow counting by adding position error to accurate tracks."""

import numpy as np
import polars as pl

from stream_processor.analytics.indoor.analysis import analyze_flows
from stream_processor.analytics.indoor.counting import (
    build_flow_table,
    compute_flow_error,
    extract_transitions,
    extract_visits,
)
from stream_processor.analytics.indoor.tracks import build_indoor_records
from stream_processor.analytics.indoor.zones import assign_grid_zones


def count_unsmoothed_flows(rows: pl.DataFrame, grid_m: float) -> pl.DataFrame:
    """Return the flows of the baseline, which counts every change of cell as a transition."""
    records, floors = build_indoor_records(rows)
    return build_flow_table(
        extract_transitions(extract_visits(records, *assign_grid_zones(records, grid_m, floors)))
    )


def compare_flow_methods(
    clean_rows: pl.DataFrame, grid_m: float, error_m: float, seed: int = 0
) -> pl.DataFrame:
    """Return each method's flow error, as a fraction of the transitions in `clean_rows`.

    Gaussian error with a standard deviation of `error_m` is added along each axis, and the flows
    are counted on a grid of `grid_m` squares.
    """
    dx, dy = np.random.default_rng(seed).normal(0, error_m, (2, len(clean_rows)))
    noisy_rows = clean_rows.with_columns(pl.col("x_m") + dx, pl.col("y_m") + dy)
    smoothed, compacted = (
        analyze_flows(noisy_rows, grid_m=grid_m, compact=is_compact) for is_compact in (False, True)
    )
    assert compacted.compaction
    truth = count_unsmoothed_flows(clean_rows, grid_m)
    results = {
        "every change of cell": (count_unsmoothed_flows(noisy_rows, grid_m), 1.0, None),
        "smoothed": (smoothed.flows, 1.0, None),
        "smoothed and compacted": (
            compacted.flows,
            len(compacted.compaction.rows) / len(clean_rows),
            compacted.compaction.flow_error,
        ),
    }
    return pl.DataFrame(
        [
            (name, compute_flow_error(flows, truth), *compaction_scores)
            for name, (flows, *compaction_scores) in results.items()
        ],
        ["method", "flow error", "points kept", "moved by compaction"],
        orient="row",
    )
