"""Separates noise from clusters.

A point is noise if its sparseness exceeds its cluster's threshold. The threshold depends on the
data. If sparse points are neighbors of each other, the data has background noise and the threshold
applies as it is. Otherwise the sparse points are the tails of the clusters, and the threshold is
raised by `TAIL_MARGIN` to include them.
"""

import numpy as np
from numpy.typing import NDArray

from stream_processor.analytics.clustering.density.division import Neighborhoods, find_roots
from stream_processor.analytics.clustering.labels import NOISE_LABEL

# Margins are differences in sparseness: 0.7 doubles the distance between neighbors.
THRESHOLD_MARGIN = 0.14
THRESHOLD_DEVIATIONS = 5.0
TAIL_MARGIN = 0.65
BACKGROUND_MARGIN = 0.7

MIN_SPARSE_NEIGHBOR_FRACTION = 0.4
MIN_BACKGROUND_FRACTION = 0.006
MAX_BACKGROUND_RANGE = 0.75
MIN_EXTERNAL_FRACTION = 0.05


def label_noise(
    neighborhoods: Neighborhoods, clusters: NDArray[np.intp], min_cluster_size: int
) -> NDArray[np.intp]:
    """Return the label of each point, which is -1 for noise.

    The points of a background cluster, or of one with fewer than `min_cluster_size` rows, join a
    denser adjacent cluster or become noise.
    """
    sparseness, neighbor_indices = neighborhoods.sparseness, neighborhoods.indices
    size = np.bincount(clusters)
    mean_sparseness = np.bincount(clusters, sparseness) / size
    # The deviation uses only the denser half, because the sparser half contains the noise.
    deviation = np.bincount(clusters, np.maximum(mean_sparseness[clusters] - sparseness, 0)) / size
    threshold = mean_sparseness + THRESHOLD_MARGIN + THRESHOLD_DEVIATIONS * deviation

    # A sparse cluster whose points have neighbors in other clusters is background noise.
    is_external = neighborhoods.is_in_range & (clusters[neighbor_indices] != clusters[:, None])
    external_fraction = np.bincount(clusters, is_external.mean(axis=1)) / size
    is_background = (mean_sparseness > np.median(sparseness) + BACKGROUND_MARGIN) & (
        external_fraction > MIN_EXTERNAL_FRACTION
    )
    row_counts = np.bincount(clusters, neighborhoods.multiplicities)
    is_valid = (row_counts >= min_cluster_size) & ~is_background

    point_indices = np.arange(len(clusters))
    is_denser = neighborhoods.is_in_range & (sparseness[neighbor_indices] < sparseness[:, None])
    is_reassigned = ~is_valid[clusters] & is_denser.any(axis=1)
    nearest_denser = neighbor_indices[point_indices, is_denser.argmax(axis=1)]
    labels = clusters[find_roots(np.where(is_reassigned, nearest_denser, point_indices))]

    excess = np.where(is_valid[labels], sparseness - threshold[labels], np.inf)
    is_sparse = excess > 0
    is_background_point = is_sparse & (
        is_sparse[neighbor_indices].mean(axis=1) >= MIN_SPARSE_NEIGHBOR_FRACTION
    )
    margin = TAIL_MARGIN
    if is_background_point.mean() > MIN_BACKGROUND_FRACTION:
        median, upper_quantile = np.quantile(sparseness[is_background_point], [0.5, 0.95])
        margin = 0.0 if upper_quantile - median < MAX_BACKGROUND_RANGE else TAIL_MARGIN
    return np.where(excess > margin, NOISE_LABEL, labels)
