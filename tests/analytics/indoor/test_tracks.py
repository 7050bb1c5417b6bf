"""Tests of track smoothing and compaction under position error."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from stream_processor.analytics.indoor.analysis import analyze_flows
from stream_processor.analytics.indoor.records import ExtendedDistance
from stream_processor.analytics.indoor.tracks import (
    ACCELERATION_M2_S3,
    WALKING_SPEED_MPS,
    build_indoor_records,
    estimate_position_error_m,
    smooth_tracks,
)
from stream_processor.evaluation.flows import compare_flow_methods
from tests.analytics.indoor.factories import (
    HALL_ZONES,
    add_position_error,
    get_flow_counts,
    make_crossing_tracks,
    make_stationary_tracks,
    make_track,
    make_turning_tracks,
)


@pytest.mark.parametrize("step_s", [0.2, 1, 2, 5, 10])
@pytest.mark.parametrize("speed_mps", [0.4, 1.2])
def test_stationary_tracks_near_border_add_no_crossings(step_s, speed_mps):
    rows = add_position_error(
        make_crossing_tracks(30, step_s, speed_mps) + make_stationary_tracks(20, step_s)
    )
    assert analyze_flows(rows, HALL_ZONES).flows["people"].sum() == pytest.approx(30, abs=3)


def test_autocorrelated_error_adds_few_crossings():
    rows = pl.concat(make_crossing_tracks(30) + make_stationary_tracks(20))
    innovations = np.random.default_rng(0).normal(0, 2, (2, len(rows)))
    dx, dy = lfilter([0.6], [1, -0.8], innovations)
    analysis = analyze_flows(rows.with_columns(pl.col("x_m") + dx, pl.col("y_m") + dy), HALL_ZONES)
    assert analysis.flows["people"].sum() == pytest.approx(30, abs=5)


def test_stationary_tracks_at_border_add_few_crossings():
    assert (
        analyze_flows(
            add_position_error(make_stationary_tracks(20, border_distance_m=0.5)), HALL_ZONES
        )
        .flows["people"]
        .sum()
        <= 3
    )


def test_round_trip_counts_in_both_directions():
    route = [(0, 14, 5), (120, 14, 5), (130, 26, 5), (190, 26, 5), (200, 14, 5), (300, 14, 5)]
    analysis = analyze_flows(
        add_position_error([make_track(n, route) for n in range(10)]), HALL_ZONES
    )
    assert get_flow_counts(analysis) == {("west", "east"): 10, ("east", "west"): 10}


def test_outlier_is_not_a_visit():
    rows = add_position_error(make_stationary_tracks(4))
    rows[100, "x_m"] = -15.0
    assert get_flow_counts(analyze_flows(rows, HALL_ZONES)) == {}


def test_estimates_position_error_per_device():
    tracks = [
        add_position_error([track], error_m)
        for track, error_m in zip(make_stationary_tracks(2), (0.5, 3), strict=True)
    ]
    assert estimate_position_error_m(build_indoor_records(pl.concat(tracks))[0]) == pytest.approx(
        [0.5, 3], rel=0.15
    )


@given(st.lists(st.integers(1, 30), min_size=2, max_size=12))
def test_smoothing_gives_the_gaussian_posterior_mean(gaps):
    """The oracle conditions on the whole track at once, with a diffuse prior on the start."""
    t = np.cumsum([0, *gaps]) / 10
    observed_m = np.c_[1.5 * t, t] + np.random.default_rng(0).normal(0, 2, (len(t), 2))
    records = build_indoor_records(make_track("a", [(1, 0, 0), (len(t), 0, 0)]))[0]
    min_times, max_times = np.minimum.outer(t, t), np.maximum.outer(t, t)
    process_covariance = ACCELERATION_M2_S3 * min_times**2 * (3 * max_times - min_times) / 6
    prior = 1e8 + WALKING_SPEED_MPS**2 * min_times * max_times + process_covariance
    expected = prior @ np.linalg.solve(prior + 4 * np.eye(len(t)), observed_m)
    track = smooth_tracks(replace(records, time_s=t, location_m=observed_m), np.array([2.0]))
    assert track.location_m == pytest.approx(expected, abs=1e-3)


def test_flows_are_accurate_with_error_and_compaction():
    unsmoothed, smoothed, compacted = compare_flow_methods(
        pl.concat(make_turning_tracks(1500)), grid_m=10, error_m=2
    ).rows()
    assert smoothed[1] < 0.15 < 2 < unsmoothed[1]
    assert compacted[2] <= 0.2
    assert compacted[3] < 0.05


def test_compacted_rows_preserve_total_weight_and_flows():
    rows = add_position_error(make_crossing_tracks(5) + make_stationary_tracks(5))
    compacted_rows = analyze_flows(rows, HALL_ZONES, compact=True).compaction.rows
    assert compacted_rows["weight"].sum() == len(rows) > 20 * len(compacted_rows)
    assert get_flow_counts(analyze_flows(compacted_rows, HALL_ZONES, error_m=0)) == {
        ("west", "east"): 5
    }


def test_extended_distance_weights_each_term_and_bounds_attributes():
    record = build_indoor_records(make_track("a", [(0, 0, 0), (0, 0, 0)]))[0]
    distance = ExtendedDistance(
        weight_per_m=2, weight_per_s=3, subject_weight=100, attribute_weight=1000
    )
    assert distance(record, record) == 0
    assert (
        distance(record, replace(record, location_m=np.array([[3, 4]]), time_s=record.time_s + 1))
        == 13
    )
    assert distance(record, replace(record, subject=record.subject + 1)) == 100
    assert distance(record, replace(record, attributes=record.attributes + 99)) == 1000
