"""Estimates local density, and partitions the points into subclusters around its peaks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
lazy from sklearn.neighbors import NearestNeighbors

MAX_TREE_DIMENSIONS = 15
MAX_TREE_POINTS = 3000
PARENT_NEIGHBOR_FRACTION = 0.3
MAX_LINE_DIMENSION = 1.25
# Above this mean multiplicity, regular spacing is an artifact of rounded values.
ROUNDED_DATA_MULTIPLICITY = 1.5

# The roughness of regularly spaced points, of random points on a plane, and of random points on a
# line.
REGULAR_ROUGHNESS, RANDOM_ROUGHNESS, LINE_ROUGHNESS = 0.25, 0.6, 1.0


@dataclass(frozen=True)
class Neighborhoods:
    """The nearest neighbors of distinct points: one row for each point, nearest neighbor first.

    Attributes:
        multiplicities: The number of input rows that are equal to each point.
        indices: The index of each neighbor.
        distances: The distance to each neighbor, capped at `max_distance`.
        is_in_range: Whether the neighbor is nearer than `max_distance`.
        is_mutual: Whether the point is also within the neighbor's own neighborhood radius.
        sparseness: The log of the mean distance, an inverse measure of density. A ratio of
            distances is a difference in sparseness.
    """

    multiplicities: NDArray[np.intp]
    indices: NDArray[np.intp]
    distances: NDArray[np.float64]
    is_in_range: NDArray[np.bool_]
    is_mutual: NDArray[np.bool_]
    sparseness: NDArray[np.float64]

    @property
    def neighbor_count(self) -> int:
        return int(self.indices.shape[1])

    @property
    def is_one_dimensional(self) -> bool:
        """Whether the radius grows in proportion to the neighbor count, as it does on a line."""
        half_count = (self.neighbor_count + 1) // 2
        radius_ratio = np.median(self.distances[:, -1] / self.distances[:, half_count - 1])
        return bool(radius_ratio**MAX_LINE_DIMENSION > self.neighbor_count / half_count)

    @property
    def roughness(self) -> float:
        """The irregularity of the spacing. When it is low, a small density dip is significant."""
        if self.multiplicities.mean() > ROUNDED_DATA_MULTIPLICITY:
            return RANDOM_ROUGHNESS
        log_nearest_ratios = np.log(self.distances[:, 0] / self.distances.mean(axis=1))
        return float(np.clip(log_nearest_ratios.std(), REGULAR_ROUGHNESS, LINE_ROUGHNESS))


def find_neighborhoods(
    points: NDArray[np.float64],
    multiplicities: NDArray[np.intp],
    neighbor_count: int,
    max_distance: float,
) -> Neighborhoods:
    """Find the `neighbor_count` nearest neighbors of each of the distinct `points`."""
    if points.shape[1] <= MAX_TREE_DIMENSIONS or len(points) <= MAX_TREE_POINTS:
        distances, indices = KDTree(points).query(points, neighbor_count + 1)
    else:
        centered = points - np.median(points, axis=0)
        distances, indices = (
            NearestNeighbors().fit(centered).kneighbors(centered, neighbor_count + 1)
        )
    log_multiplicities = np.log(multiplicities / multiplicities.mean())
    multiplicity_correction = log_multiplicities[indices].mean(axis=1) / min(points.shape[1], 2)
    distances, indices = np.maximum(distances[:, 1:], 1e-150), indices[:, 1:]
    is_in_range = distances < max_distance
    distances = np.minimum(distances, max_distance)
    is_mutual = is_in_range & (distances <= distances[:, -1][indices] * (1 + 1e-9))
    sparseness = np.log(distances.mean(axis=1)) - multiplicity_correction
    return Neighborhoods(multiplicities, indices, distances, is_in_range, is_mutual, sparseness)


def partition_points(neighborhoods: Neighborhoods) -> NDArray[np.intp]:
    """Return each point's subcluster: its tree in a forest that is rooted at the density peaks.

    A point's parent is the nearest denser point whose radius includes it. The radius decreases with
    density, so a dense subcluster does not absorb the sparse points around it. Only the nearest
    `PARENT_NEIGHBOR_FRACTION` of the neighbors are candidates, because a farther one may lie on
    another cluster, such as the next arm of a spiral.
    """
    point_indices = np.arange(len(neighborhoods.indices))
    rank = np.argsort(np.argsort(neighborhoods.sparseness, kind="stable"))
    is_candidate = neighborhoods.is_mutual & (rank[neighborhoods.indices] < rank[:, None])
    candidate_count = max(2, round(PARENT_NEIGHBOR_FRACTION * neighborhoods.neighbor_count))
    is_candidate[:, candidate_count:] = False
    parents = np.where(
        is_candidate.any(axis=1),
        neighborhoods.indices[point_indices, is_candidate.argmax(axis=1)],
        point_indices,
    )
    return np.unique(find_roots(parents), return_inverse=True)[1]


def find_roots(parents: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the root of each node, given its parent. A root is its own parent."""
    while not np.array_equal(grandparents := parents[parents], parents):
        parents = grandparents
    return parents
