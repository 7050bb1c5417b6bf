"""Tests of the `CompactClustering` estimator and its point reduction."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from hubbub.cluster import CompactClustering
from stream_processor.analytics.clustering.redundancy import reduce_points

CENTERS = np.array([[0, 0], [0.5, 9], [9, 1], [10, 12]])
POINTS, TRUE_LABELS = make_blobs(1000, centers=CENTERS, random_state=0)


@parametrize_with_checks([CompactClustering()])
def test_passes_scikit_learn_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    check(estimator)


def test_finds_cluster_count_from_reduced_points():
    model = CompactClustering().fit(POINTS)
    assert adjusted_rand_score(TRUE_LABELS, model.labels_) > 0.99
    assert (len(model.compact_points_), model.compact_weights_.sum()) == (200, 1000)


def test_drops_irrelevant_features_regardless_of_variance():
    rng = np.random.default_rng(0)
    table = np.c_[rng.uniform(0, 99, 1000), POINTS, rng.normal(0, 50, 1000), np.ones(1000)]
    model = CompactClustering().fit(table)
    assert model.kept_features_.tolist() == [1, 2]
    assert adjusted_rand_score(TRUE_LABELS, model.labels_) > 0.99


def test_outliers_are_noise_and_do_not_move_centers():
    model = CompactClustering().fit(np.r_[POINTS, [[500, 500], [-300, 0], [40, 40]]])
    assert model.labels_[-3:].tolist() == [-1] * 3
    assert np.array(sorted(model.cluster_centers_.tolist())) == pytest.approx(CENTERS, abs=0.25)


def test_memberships_sum_to_one_and_typicality_decreases_with_distance():
    model = CompactClustering(2).fit(make_blobs(600, centers=[[-4, -4], [4, 4]], random_state=0)[0])
    probes = [[4, 4], [0, 0], [90, -90]]
    memberships, typicalities = model.membership(probes), model.typicality(probes).max(axis=1)
    assert memberships.sum(axis=1) == pytest.approx(1)
    assert memberships.max(axis=1) == pytest.approx([1, 0.5, 0.5], abs=0.05)
    assert typicalities[0] > 0.95 > 0.2 > typicalities[1] > 0.001 > typicalities[2]


@given(arrays(float, (40, 2), elements=st.integers(-50, 50)), st.integers(1, 50))
def test_point_reduction_preserves_weight_mean_and_variance(points, max_count):
    weights = np.arange(1.0, 41)
    means, total_weights, variances = reduce_points(points, weights, max_count)
    assert len(means) <= max_count
    assert total_weights.sum() == weights.sum()
    assert total_weights @ means == pytest.approx(weights @ points, abs=1e-6)
    sum_of_squares = total_weights @ ((means**2).sum(axis=1) + variances)
    assert sum_of_squares == pytest.approx(weights @ (points**2).sum(axis=1))
