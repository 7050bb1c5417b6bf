"""Tests of the `HierarchicalDBSCAN` estimator."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from hubbub.cluster import HierarchicalDBSCAN
from tests.analytics.clustering import shapes


def fit_labels(points, **parameters):
    return HierarchicalDBSCAN(**parameters).fit_predict(points)


@parametrize_with_checks([HierarchicalDBSCAN()])
def test_passes_scikit_learn_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    check(estimator)


@pytest.mark.parametrize("noise_fraction", [0, 0.15])
def test_clusters_held_out_shapes(noise_fraction):
    data_sets = [
        shapes.generate_shapes(family, 200, noise_fraction, seed=1)
        for family in shapes.HELD_OUT_FAMILIES
    ]
    assert (
        np.mean([adjusted_rand_score(truth, fit_labels(points)) for points, truth in data_sets])
        >= 0.8
    )


def test_labels_background_as_noise():
    points, truth = shapes.generate_shapes(shapes.make_bands, 400, noise_fraction=0.15)
    is_noise = fit_labels(points) == -1
    assert is_noise[truth == 0].mean() > 0.6
    assert is_noise[truth > 0].mean() < 0.02


def test_blob_tails_are_not_noise():
    points, _ = shapes.generate_shapes(shapes.make_unequal_blobs, 600)
    assert (fit_labels(points) == -1).mean() < 0.015


def test_separates_dense_cluster_inside_sparse_cluster():
    rng = np.random.default_rng(0)
    dense = shapes.sample_region(rng, 200, shapes.make_disc_region(0, 0, 2), is_regular=True)
    sparse = shapes.sample_region(
        rng, 250, shapes.make_disc_region(0, 0, 8, inner_radius=2.3), is_regular=True
    )
    truth = [0] * 200 + [1] * 250
    assert adjusted_rand_score(truth, fit_labels(np.vstack([dense, sparse]))) > 0.8


@given(arrays(float, st.tuples(st.integers(1, 60), st.integers(1, 3)), elements=st.integers(0, 9)))
def test_labels_are_independent_of_row_order_and_sorted_by_size(points):
    order = np.random.default_rng(0).permutation(len(points))
    labels = fit_labels(points)
    assert (fit_labels(points[order]) == labels[order]).all()
    sizes = np.bincount(labels[labels >= 0])
    assert (sizes >= 1).all()
    assert (np.diff(sizes) <= 0).all()


@pytest.mark.parametrize(("factor", "shift"), [(1e-6, 0), (1e9, 0), (1, 1e7)])
def test_labels_are_invariant_to_scale_and_translation(factor, shift):
    points, _ = shapes.generate_shapes(shapes.make_moons, 100)
    assert adjusted_rand_score(fit_labels(points), fit_labels(points * factor + shift)) == 1


def test_repeated_rows_count_as_density():
    rng = np.random.default_rng(0)
    points = np.vstack([shapes.sample_blob(rng, 1500, (x, 0), 2) for x in (0, 11)]).round()
    assert adjusted_rand_score([0] * 1500 + [1] * 1500, fit_labels(points)) > 0.9
    assert fit_labels([[0, 0]] * 9 + [[5, 5]] * 4 + [[9, 0]]).tolist() == [0] * 9 + [1] * 4 + [-1]


def test_clusters_large_high_dimensional_table():
    rng = np.random.default_rng(0)
    points = np.vstack(
        [shapes.sample_blob(rng, 1100, center, 1) for center in rng.normal(0, 3, (3, 20))]
    )
    assert adjusted_rand_score(np.repeat(range(3), 1100), fit_labels(points)) > 0.99


def test_higher_merge_bias_gives_fewer_clusters():
    points, _ = shapes.generate_shapes(shapes.make_touching_blobs, 100)
    low_bias_count, default_count, high_bias_count = (
        fit_labels(points, merge_bias=bias).max() for bias in (-6, 0, 6)
    )
    assert low_bias_count > default_count > high_bias_count
