"""Merges adjacent subclusters into clusters.

Two subclusters share a border where their points are mutual neighbors. Each border has a score, and
a positive score means that both sides belong to one cluster. In each iteration, every cluster
merges into the one across its highest-scoring positive border, provided that the target is larger
and is not merged itself. The borders are then scored again. Clusters and borders are stored as
sums, so an iteration does not read the points.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stream_processor.analytics.clustering.density.division import RANDOM_ROUGHNESS, Neighborhoods
from stream_processor.model.arrays import FloatArray

type IndexArray = NDArray[np.intp]

# The weights of the terms of a border's score. They were tuned on six public shapes and on
# the tuning families in tests/analytics/clustering/shapes.py.
PRIOR_SCORE = 4.8
BORDER_DISTANCE_WEIGHT = -3.0
CROSSING_DISTANCE_WEIGHT = -3.4
DENSITY_DIFFERENCE_WEIGHT = -6.8
BORDER_WIDTH_WEIGHT = 0.55
SIZE_WEIGHT = -1.1
ELONGATION_WEIGHT = 1.6
ROUGHNESS_WEIGHT = 4.3

# The cap on the size term, in neighborhoods. Without it, a large uniform cluster would be split.
MAX_RELATIVE_SIZE = 100
# The maximum intrinsic dimension that is assumed for a cluster.
MAX_DIMENSIONS = 4
# The step at a border measures about two thirds of the true difference in sparseness.
STEP_TO_DIFFERENCE = 1.5

# The merge threshold decreases to zero in steps, so that the highest scores merge first.
MERGE_THRESHOLDS = np.linspace(8, 0, 33)


@dataclass(frozen=True)
class ClusterSums:
    """Weighted sums over the points of each cluster."""

    size: FloatArray
    sparseness: FloatArray
    position: FloatArray
    squared_norm: FloatArray

    def merge_groups(self, group_indices: IndexArray) -> ClusterSums:
        """Return the sums after merging the clusters with equal values in `group_indices`."""
        return ClusterSums(
            np.bincount(group_indices, self.size).astype(float),
            np.bincount(group_indices, self.sparseness).astype(float),
            np.column_stack([np.bincount(group_indices, axis) for axis in self.position.T]),
            np.bincount(group_indices, self.squared_norm).astype(float),
        )


@dataclass(frozen=True)
class BorderSums:
    """Sums over the edges between each pair of adjacent clusters.

    `crossing_sparseness` is not a sum: it is the sparseness of the densest edge.
    """

    first: IndexArray
    second: IndexArray
    width: FloatArray
    sparseness: FloatArray
    # The difference in sparseness between the subclusters that an edge connects.
    step: FloatArray
    crossing_sparseness: FloatArray

    def merge_groups(self, group_indices: IndexArray) -> BorderSums:
        """Return the borders that remain after merging the clusters by `group_indices`."""
        first, second = group_indices[self.first], group_indices[self.second]
        is_external = first != second
        pairs = np.minimum(first, second) * len(group_indices) + np.maximum(first, second)
        pairs, border_indices = np.unique(pairs[is_external], return_inverse=True)
        crossing_sparseness = np.full(len(pairs), np.inf)
        np.minimum.at(crossing_sparseness, border_indices, self.crossing_sparseness[is_external])
        return BorderSums(
            pairs // len(group_indices),
            pairs % len(group_indices),
            np.bincount(border_indices, self.width[is_external]).astype(float),
            np.bincount(border_indices, self.sparseness[is_external]).astype(float),
            np.bincount(border_indices, self.step[is_external]).astype(float),
            crossing_sparseness,
        )


def merge_subclusters(
    points: FloatArray, neighborhoods: Neighborhoods, subclusters: IndexArray, merge_bias: float
) -> IndexArray:
    """Return the cluster of each point, given its subcluster. `merge_bias` is added to scores."""
    centered = points - np.median(points, axis=0)
    weight = neighborhoods.multiplicities / neighborhoods.multiplicities.mean()
    point_sums = ClusterSums(
        weight,
        weight * neighborhoods.sparseness,
        weight[:, None] * centered,
        weight * (centered**2).sum(1),
    )
    clusters = point_sums.merge_groups(subclusters)
    borders = _find_border_edges(neighborhoods, subclusters).merge_groups(subclusters)
    prior = (
        PRIOR_SCORE + merge_bias + ROUGHNESS_WEIGHT * (neighborhoods.roughness - RANDOM_ROUGHNESS)
    )
    cluster_indices = np.arange(len(clusters.size))
    for threshold in MERGE_THRESHOLDS:
        while (
            (
                scores := prior
                - threshold
                + _score_borders(clusters, borders, neighborhoods.neighbor_count)
            )
            > 0
        ).any():
            group_indices = _merge_best_borders(clusters.size, borders, scores)
            clusters = clusters.merge_groups(group_indices)
            borders = borders.merge_groups(group_indices)
            cluster_indices = group_indices[cluster_indices]
    return cluster_indices[subclusters]


def _find_border_edges(neighborhoods: Neighborhoods, subclusters: IndexArray) -> BorderSums:
    """Return the edges between mutual neighbors in different subclusters.

    An edge's width decreases as its length approaches the neighborhood radius.
    """
    first, column = np.nonzero(
        neighborhoods.is_mutual & (subclusters[:, None] < subclusters[neighborhoods.indices])
    )
    second, radius = neighborhoods.indices[first, column], neighborhoods.distances[:, -1]
    width = 1.05 - neighborhoods.distances[first, column] / np.minimum(
        radius[first], radius[second]
    )
    endpoint_sparseness = neighborhoods.sparseness[np.stack([first, second])]
    mean_sparseness = (
        np.bincount(subclusters, neighborhoods.sparseness) / np.bincount(subclusters)
    )[subclusters]
    step = np.abs(mean_sparseness[first] - mean_sparseness[second])
    return BorderSums(
        first,
        second,
        width,
        width * endpoint_sparseness.mean(axis=0),
        width * step,
        endpoint_sparseness.max(axis=0),
    )


def _score_borders(clusters: ClusterSums, borders: BorderSums, neighbor_count: int) -> FloatArray:
    """Return the score of each border, without the prior."""
    size = clusters.size
    mean_sparseness = clusters.sparseness / size
    variance = clusters.squared_norm / size - ((clusters.position / size[:, None]) ** 2).sum(axis=1)
    # Elongation is the log ratio of a cluster's radius to that of a ball of the same size and
    # density. It favors a merge, because random gaps split thin clusters.
    dimension = np.clip(clusters.position.shape[1], 2, MAX_DIMENSIONS)
    log_radius = (
        np.log(np.maximum(variance, 1e-300)) / 2 - np.log(size / neighbor_count) / dimension
    )
    elongation = np.maximum(log_radius - mean_sparseness, 0)

    first, second = borders.first, borders.second
    min_size = np.minimum(size[first], size[second]) / neighbor_count
    max_sparseness = np.maximum(mean_sparseness[first], mean_sparseness[second])
    # A gradual change in density does not separate clusters, however large it is in total.
    step = STEP_TO_DIFFERENCE * borders.step / borders.width
    difference = np.minimum(np.abs(mean_sparseness[first] - mean_sparseness[second]), step)
    scores: FloatArray = (
        BORDER_DISTANCE_WEIGHT * (borders.sparseness / borders.width - max_sparseness)
        + CROSSING_DISTANCE_WEIGHT * (borders.crossing_sparseness - max_sparseness)
        + DENSITY_DIFFERENCE_WEIGHT * difference
        + BORDER_WIDTH_WEIGHT * np.log(borders.width / neighbor_count)
        + SIZE_WEIGHT * np.log(np.minimum(min_size, MAX_RELATIVE_SIZE))
        + ELONGATION_WEIGHT * (elongation[first] + elongation[second])
    )
    return scores


def _merge_best_borders(size: FloatArray, borders: BorderSums, scores: FloatArray) -> IndexArray:
    """Return each cluster's index after one iteration. The best border is always merged."""
    candidates = np.flatnonzero(scores > 0)
    candidates = candidates[np.argsort(-scores[candidates], kind="stable")]
    endpoints = np.column_stack([borders.first[candidates], borders.second[candidates]])
    sources, best_indices = np.unique(endpoints, return_index=True)
    indices = np.arange(len(size))
    targets = indices.copy()
    targets[sources] = endpoints[:, ::-1].ravel()[best_indices]
    rank = np.argsort(np.argsort(size, kind="stable"))
    is_merging = rank[targets] > rank
    return np.unique(
        np.where(is_merging & ~is_merging[targets], targets, indices), return_inverse=True
    )[1]
