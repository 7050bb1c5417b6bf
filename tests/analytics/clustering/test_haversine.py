"""Tests of the `HaversineDBSCAN` estimator."""

from unittest import SkipTest

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import haversine_distances
from sklearn.utils.estimator_checks import estimator_checks_generator

from stream_processor.analytics.clustering.haversine import HaversineDBSCAN
from stream_processor.model.earth import EARTH_RADIUS_M
from tests.analytics.poi.factories import draw_gaussian_positions, to_degrees


def test_passes_scikit_learn_checks_that_use_valid_positions():
    passed_count = 0
    for estimator, check in estimator_checks_generator(HaversineDBSCAN()):
        try:
            check(estimator)
            passed_count += 1
        except SkipTest:
            continue
        except (ValueError, AssertionError) as error:
            if "X must be latitude" not in f"{error} {error.__cause__}":
                raise
    assert passed_count >= 20


def test_k_distances_are_distances_to_fourth_neighbor():
    rng = np.random.default_rng(0)
    points = rng.choice(
        np.c_[to_degrees(draw_gaussian_positions(rng, 60, 500), (89.999, 180))], 200
    )
    distances = np.sort(haversine_distances(np.radians(points)))[:, 4] * EARTH_RADIUS_M
    curve = HaversineDBSCAN().fit(points).k_distances_
    np.testing.assert_allclose(curve, np.sort(distances)[::-1], atol=1e-4)


@pytest.mark.parametrize("scale_m", [5, 500])
def test_default_parameters_come_from_k_distance_curve(scale_m):
    rng = np.random.default_rng(0)
    truth = np.r_[np.repeat(range(4), 200), [-1] * 40]
    offsets_m = (
        np.r_[
            draw_gaussian_positions(rng, 800, 1, 30 * truth[:800]),
            draw_gaussian_positions(rng, 40, 60, 45),
        ]
        * scale_m
    )
    model = HaversineDBSCAN().fit(np.r_[np.c_[to_degrees(offsets_m)], [[-33, 151]]])
    assert model.min_samples_ == 5
    assert adjusted_rand_score(truth, model.labels_[:-1]) > 0.95


@pytest.mark.parametrize(("count", "label"), [(1, -1), (4, -1), (50, 0)])
def test_repeated_position_is_a_cluster_from_min_samples(count, label):
    assert HaversineDBSCAN().fit_predict([[10, 20]] * count).tolist() == [label] * count


@pytest.mark.parametrize(
    ("points", "message"),
    [([[139.7, 35.7]], "latitude"), ([[1, 2, 3]], "3 feature"), ([[np.nan, 0]], "NaN")],
)
def test_rejects_invalid_positions(points, message):
    with pytest.raises(ValueError, match=message):
        HaversineDBSCAN(10, 2).fit(points)
