"""Tests of the great-circle DBSCAN kernels, with scikit-learn as the oracle."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import haversine_distances

from stream_processor.analytics.clustering.dbscan import (
    compute_dbscan_labels,
    compute_labels_and_core_mask,
)
from stream_processor.model.earth import EARTH_RADIUS_M

CENTERS = [(35.7, 139.7), (0, 180), (-66, -180), (90, 0), (-90, 0), (89.9995, 40), (0, 0)]


def make_clustered_positions(rng, center, spread_m, count):
    """Return clusters around `center`, built as vectors to cross poles and the antimeridian."""
    lat_rad, lon_rad = np.radians(center)
    center_vector = [
        np.cos(lat_rad) * np.cos(lon_rad),
        np.cos(lat_rad) * np.sin(lon_rad),
        np.sin(lat_rad),
    ]
    cluster_offsets = rng.normal(0, spread_m, (12, 3))
    offsets = cluster_offsets[rng.integers(12, size=count)] + rng.normal(
        0, spread_m / 5, (count, 3)
    )
    x, y, z = (center_vector + offsets / EARTH_RADIUS_M).T
    return np.degrees(np.c_[np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])


@pytest.mark.parametrize("center", CENTERS)
@given(
    seed=st.integers(0, 10**6),
    eps_m=st.sampled_from([0.05, 2, 40, 5000, 2e6, 1.2e7, 3e7]),
    spread=st.sampled_from([1, 3, 8]),
    min_samples=st.integers(1, 9),
)
def test_matches_scikit_learn(center, seed, eps_m, spread, min_samples):
    points = make_clustered_positions(np.random.default_rng(seed), center, eps_m * spread, 150)
    distances = haversine_distances(np.radians(points)) * EARTH_RADIUS_M
    oracle = DBSCAN(eps_m, min_samples=min_samples, metric="precomputed").fit(distances)

    labels, is_core = compute_labels_and_core_mask(*points.T, eps_m, min_samples)

    assert np.flatnonzero(is_core).tolist() == oracle.core_sample_indices_.tolist()
    assert ((labels < 0) == (oracle.labels_ < 0)).all()
    assert adjusted_rand_score(labels[is_core], oracle.labels_[is_core]) == 1
    for border in np.flatnonzero(~is_core & (labels >= 0)):
        assert labels[border] == labels[is_core][distances[border, is_core].argmin()]


@given(seed=st.integers(0, 10**6))
def test_labels_do_not_depend_on_row_order(seed):
    rng = np.random.default_rng(seed)
    # Rounding creates ties.
    points = make_clustered_positions(rng, (0, 0), 100, 300).round(4)
    order = rng.permutation(len(points))
    assert (
        compute_dbscan_labels(*points[order].T, 15, 5)
        == compute_dbscan_labels(*points.T, 15, 5)[order]
    ).all()


def test_groups_are_clustered_independently():
    rng = np.random.default_rng(0)
    points = make_clustered_positions(rng, (48, 2), 100, 600)
    groups = rng.choice([-(2**62), 3, 4, 1_800_000_000_000, 2**62], len(points))
    labels = compute_dbscan_labels(*points.T, 30, 4, groups)
    label_offset = 0
    for group in np.unique(groups):
        group_labels = compute_dbscan_labels(*points[groups == group].T, 30, 4)
        assert (
            labels[groups == group] == np.where(group_labels < 0, -1, group_labels + label_offset)
        ).all()
        label_offset += group_labels.max() + 1
    assert label_offset > 5


def test_handles_empty_input_antimeridian_and_poles():
    assert compute_dbscan_labels([], [], 10, 2).tolist() == []
    assert compute_dbscan_labels([5, 5], [180, -180], 1, 2).tolist() == [0, 0]
    pole_labels = compute_dbscan_labels([90, 90, -90, -90], [0, 120, 7, -99], 1, 2)
    assert pole_labels.tolist() == [1, 1, 0, 0]
