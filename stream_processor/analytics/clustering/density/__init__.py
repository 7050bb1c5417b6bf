"""Hierarchical DBSCAN on plain arrays, for callers that must avoid scikit-learn's import time.

The algorithm partitions the points into small subclusters around density peaks (`division`), merges
adjacent subclusters (`aggregation`), and then labels noise (`outliers`).
"""

import numpy as np
from numpy.typing import NDArray

from stream_processor.analytics.clustering.density.aggregation import merge_subclusters
from stream_processor.analytics.clustering.density.division import (
    RANDOM_ROUGHNESS,
    find_neighborhoods,
    partition_points,
)
from stream_processor.analytics.clustering.density.outliers import label_noise
from stream_processor.analytics.clustering.labels import NOISE_LABEL, relabel_by_size

MIN_CLUSTER_SIZE = 3


def cluster_by_density(
    rows: NDArray[np.float64],
    neighbor_count: int | None = None,
    min_cluster_size: int | None = None,
    merge_bias: float = 0.0,
    max_distance: float = np.inf,
) -> NDArray[np.intp]:
    """Cluster `rows` by Euclidean distance. The labels do not depend on the order of the rows.

    Args:
        rows: One row for each point and one column for each feature.
        neighbor_count: The number of neighbors that estimate density. By default it grows with the
            number of distinct rows.
        min_cluster_size: Smaller clusters join an adjacent cluster or become noise. By default,
            three quarters of `neighbor_count`, and at least 3.
        merge_bias: Added to every merge score, so a positive value gives fewer clusters.
        max_distance: Rows that are farther apart are never neighbors.

    Returns:
        The cluster of each row: 0 is the largest cluster, and -1 is noise.
    """
    points, point_indices, multiplicities = np.unique(
        rows, axis=0, return_inverse=True, return_counts=True
    )
    max_k = len(points) - 1 if neighbor_count else len(points) // 3
    # The largest random gap in a cluster grows with the logarithm of the cluster's size.
    k = min(neighbor_count or round(2.5 + 0.2 * np.log(len(points)) ** 2), max_k)
    min_size = min_cluster_size or max(MIN_CLUSTER_SIZE, round(0.75 * k))
    if k < 2:
        labels = np.where(multiplicities >= min_size, np.arange(len(points)), NOISE_LABEL)
    else:
        neighborhoods = find_neighborhoods(points, multiplicities, k, max_distance)
        # A single gap splits a line of randomly spaced points, so lines need more neighbors.
        is_random_line = (
            neighborhoods.is_one_dimensional and neighborhoods.roughness > RANDOM_ROUGHNESS
        )
        if not neighbor_count and is_random_line and 2 * k <= max_k:
            neighborhoods = find_neighborhoods(points, multiplicities, 2 * k, max_distance)
        clusters = merge_subclusters(
            points, neighborhoods, partition_points(neighborhoods), merge_bias
        )
        labels = label_noise(neighborhoods, clusters, min_size)
    return relabel_by_size(labels, multiplicities)[point_indices.ravel()]
