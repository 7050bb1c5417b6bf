"""Tests of the estimators' parameter validation."""

import math

import pytest

from hubbub.cluster import CompactClustering, HaversineDBSCAN, HierarchicalDBSCAN

POINTS = [[0.0, 0.0], [1.0, 1.0]]


@pytest.mark.parametrize(
    ("estimator", "name", "value", "error_type"),
    [
        (HaversineDBSCAN, "eps_m", 0, ValueError),
        (HaversineDBSCAN, "eps_m", math.nan, ValueError),
        (HaversineDBSCAN, "eps_m", math.inf, ValueError),
        (HaversineDBSCAN, "eps_m", "50", TypeError),
        (HaversineDBSCAN, "min_samples", 0, ValueError),
        (HaversineDBSCAN, "min_samples", 2.5, TypeError),
        (HierarchicalDBSCAN, "n_neighbors", 1, ValueError),
        (HierarchicalDBSCAN, "min_cluster_size", 0, ValueError),
        (HierarchicalDBSCAN, "merge_bias", math.nan, ValueError),
        (CompactClustering, "n_clusters", 0, ValueError),
        (CompactClustering, "max_iter", 1.5, TypeError),
        (CompactClustering, "fuzziness", 1, ValueError),
        (CompactClustering, "min_relevance", 2, ValueError),
        (CompactClustering, "min_typicality", math.nan, ValueError),
    ],
)
def test_fit_rejects_invalid_parameter_by_name(estimator, name, value, error_type):
    with pytest.raises(error_type, match=name):
        estimator(**{name: value}).fit(POINTS)
