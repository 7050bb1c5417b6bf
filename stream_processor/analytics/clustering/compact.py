"""The indoor paper's compacted clustering, as a scikit-learn estimator.

Irrelevant features are dropped, and the rows are reduced to a few weighted points (see
`redundancy`). Those points are clustered by possibilistic fuzzy c-means. A point's membership is
its fraction in each cluster, and its typicality measures its absolute closeness to a cluster.
Centers are weighted by both, so an outlier does not move a center and is labeled as noise.
"""

from numbers import Integral, Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.cluster import KMeans
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data
from threadpoolctl import threadpool_limits

from stream_processor.analytics.clustering.labels import NOISE_LABEL
from stream_processor.analytics.clustering.redundancy import (
    compute_feature_relevance,
    reduce_points,
)
from stream_processor.analytics.clustering.validation import validate_number
from stream_processor.model.arrays import FloatArray

REDUCTION_FRACTION = 0.2
MIN_REDUCED_POINTS, MAX_REDUCED_POINTS = 30, 1000
MAX_CLUSTERS = 40
ISOLATION_WEIGHT_FRACTION, ISOLATION_RADIUS_RATIO = 0.02, 5.0
CONVERGENCE_TOLERANCE = 1e-8
EPSILON = 1e-150


class CompactClustering(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Possibilistic fuzzy c-means on reduced data, for round clusters that overlap.

    Parameters
    ----------
    n_clusters : The number of clusters. By default, the number up to 40 with the best silhouette.
    min_relevance : Features with a lower relevance are dropped, unless that would drop all of them.
        0 keeps every feature that is not constant.
    min_typicality : Rows with a lower typicality for every cluster are noise. In two dimensions,
        the default is about 4.5 standard deviations from a center. 0 labels every row.
    fuzziness : The paper's exponents m and w, at least 1.1. Lower values move memberships toward
        0 and 1.
    max_iter : The maximum number of center updates.

    Attributes
    ----------
    labels_ : The cluster of each row, or -1 for noise.
    cluster_centers_ : One row for each cluster and one column for each selected feature.
    feature_relevance_ : The relevance of each feature, from 0 to 1.
    kept_features_ : The indices of the selected features.
    compact_points_, compact_weights_ : The reduced points and their weights. There are a fifth as
        many as distinct rows, but at least 30 and at most 1,000.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> points, _ = make_blobs(1000, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> model = CompactClustering().fit(points)
    >>> len(model.cluster_centers_), len(model.compact_points_)
    (3, 200)
    """

    def __init__(
        self,
        n_clusters: int | None = None,
        min_relevance: float = 0.05,
        min_typicality: float = 0.07,
        fuzziness: float = 2.0,
        max_iter: int = 300,
    ) -> None:
        self.n_clusters = n_clusters
        self.min_relevance = min_relevance
        self.min_typicality = min_typicality
        self.fuzziness = fuzziness
        self.max_iter = max_iter

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows of `X`, optionally weighted by `sample_weight`. `y` is ignored.

        Raises:
            TypeError: A parameter has the wrong type.
            ValueError: A parameter is out of range, or `X` or `sample_weight` is invalid.
        """
        self._validate_parameters()
        rows = validate_data(self, X, dtype=np.float64)
        points, weights = _deduplicate_rows(rows, sample_weight)

        self.feature_relevance_ = compute_feature_relevance(points, weights)
        is_varying = np.ptp(points, axis=0) > 0
        candidate_masks = (
            is_varying & (self.feature_relevance_ >= self.min_relevance),
            is_varying,
            ~is_varying,
        )
        self.kept_features_ = np.flatnonzero(next(mask for mask in candidate_masks if mask.any()))

        point_count = np.clip(
            int(REDUCTION_FRACTION * len(points)), MIN_REDUCED_POINTS, MAX_REDUCED_POINTS
        )
        points, weights, variances = reduce_points(
            points[:, self.kept_features_], weights, max(point_count, 2 * (self.n_clusters or 0))
        )
        self.compact_points_, self.compact_weights_ = points, weights
        is_inlier = ~_find_isolated_points(points, weights, variances)
        # With so few points, threads add only synchronization overhead.
        with threadpool_limits(1):
            centers = _initialize_centers(points[is_inlier], weights[is_inlier], self.n_clusters)
        self.cluster_centers_ = centers
        self._optimize_centers(points, weights, variances, is_inlier)
        self.labels_ = self._assign_labels(rows)
        return self

    def predict(self, X: ArrayLike) -> NDArray[np.intp]:
        """Return each row's cluster of highest membership, or -1 if below `min_typicality`."""
        return self._assign_labels(self._validate_rows(X))

    def membership(self, X: ArrayLike) -> FloatArray:
        """Return each row's membership in each cluster. A row's memberships sum to 1."""
        return self._compute_membership(self._compute_center_distances(self._validate_rows(X)))

    def typicality(self, X: ArrayLike) -> FloatArray:
        """Return each row's typicality for each cluster, from 0 to 1, independent of the others."""
        return self._compute_typicality(self._compute_center_distances(self._validate_rows(X)))

    def _validate_parameters(self) -> None:
        if self.n_clusters is not None:
            validate_number(self.n_clusters, "n_clusters", Integral, minimum=1)
        validate_number(self.max_iter, "max_iter", Integral, minimum=1)
        validate_number(self.fuzziness, "fuzziness", Real, minimum=1.1)
        for name in ("min_relevance", "min_typicality"):
            validate_number(getattr(self, name), name, Real, minimum=0, maximum=1)

    def _validate_rows(self, X: ArrayLike) -> FloatArray:
        check_is_fitted(self)
        rows: FloatArray = validate_data(self, X, dtype=np.float64, reset=False)
        return rows

    def _compute_center_distances(self, rows: FloatArray) -> FloatArray:
        return _compute_squared_distances(rows[:, self.kept_features_], self.cluster_centers_)

    def _compute_membership(self, squared_distances: FloatArray) -> FloatArray:
        memberships: FloatArray = (squared_distances.min(axis=1)[:, None] / squared_distances) ** (
            1 / (self.fuzziness - 1)
        )
        memberships /= memberships.sum(axis=1)[:, None]
        return memberships

    def _compute_typicality(self, squared_distances: FloatArray) -> FloatArray:
        with np.errstate(over="ignore"):
            typicality: FloatArray = 1 / (
                1 + (squared_distances / self.scales_) ** (1 / (self.fuzziness - 1))
            )
        return typicality

    def _assign_labels(self, rows: FloatArray) -> NDArray[np.intp]:
        squared_distances = self._compute_center_distances(rows)
        is_typical = self._compute_typicality(squared_distances).max(axis=1) >= self.min_typicality
        return np.where(is_typical, squared_distances.argmin(axis=1), NOISE_LABEL)

    def _optimize_centers(
        self,
        points: FloatArray,
        weights: FloatArray,
        variances: FloatArray,
        is_inlier: NDArray[np.bool_],
    ) -> None:
        """Update memberships, scales, typicalities and centers until convergence or `max_iter`."""
        self.n_iter_, has_moved = 0, True
        while has_moved and self.n_iter_ < self.max_iter:
            squared_distances = (
                _compute_squared_distances(points, self.cluster_centers_) + variances[:, None]
            )
            center_weights = (
                weights[:, None] * self._compute_membership(squared_distances) ** self.fuzziness
                + EPSILON
            )
            self.scales_ = np.average(
                squared_distances[is_inlier], axis=0, weights=center_weights[is_inlier]
            )
            center_weights *= (
                self._compute_typicality(squared_distances) ** self.fuzziness + EPSILON
            )
            centers = center_weights.T @ points / center_weights.sum(axis=0)[:, None]
            squared_shifts = ((centers - self.cluster_centers_) ** 2).sum(axis=1)
            has_moved = bool((squared_shifts > CONVERGENCE_TOLERANCE * self.scales_).any())
            self.cluster_centers_, self.n_iter_ = centers, self.n_iter_ + 1


def _compute_squared_distances(points: FloatArray, centers: FloatArray) -> FloatArray:
    squared_distances: FloatArray = np.maximum(cdist(points, centers, "sqeuclidean"), EPSILON)
    return squared_distances


def _deduplicate_rows(
    rows: FloatArray, sample_weight: ArrayLike | None
) -> tuple[FloatArray, FloatArray]:
    """Return the distinct rows that have a positive weight, sorted, and their total weights."""
    row_weights: NDArray[np.float64] | None = None
    if sample_weight is not None:
        row_weights = check_array(
            sample_weight, dtype=np.float64, ensure_2d=False, ensure_non_negative=True
        )
        if row_weights.shape != (len(rows),) or not row_weights.any():
            raise ValueError("sample_weight must have one weight for each row of X, not all zero")
    points, point_indices = np.unique(rows, axis=0, return_inverse=True)
    weights = np.bincount(point_indices.ravel(), row_weights).astype(float)
    return points[weights > 0], weights[weights > 0]


def _find_isolated_points(
    points: FloatArray, weights: FloatArray, variances: FloatArray
) -> NDArray[np.bool_]:
    """Return a mask of the points whose neighborhood is much wider than is typical.

    A point's neighborhood is the smallest one that contains `ISOLATION_WEIGHT_FRACTION` of the
    total weight.
    """
    squared_distances = _compute_squared_distances(points, points)
    neighbor_indices = squared_distances.argsort(axis=1)
    last_neighbor = (
        weights[neighbor_indices].cumsum(axis=1) >= ISOLATION_WEIGHT_FRACTION * weights.sum()
    ).argmax(axis=1)
    squared_radii = (
        np.sort(squared_distances, axis=1)[np.arange(len(points)), last_neighbor] + variances
    )
    typical_squared_radius = np.quantile(
        squared_radii, 0.75, weights=weights, method="inverted_cdf"
    )
    is_isolated: NDArray[np.bool_] = (
        squared_radii > ISOLATION_RADIUS_RATIO**2 * typical_squared_radius
    ) & (last_neighbor > 0)
    return is_isolated


def _initialize_centers(
    points: FloatArray, weights: FloatArray, n_clusters: int | None
) -> FloatArray:
    """Return k-means centers. If `n_clusters` is None, the best silhouette selects the count."""

    def fit_k_means(cluster_count: int, init_count: int) -> KMeans:
        return KMeans(cluster_count, n_init=init_count, random_state=0).fit(
            points, sample_weight=weights
        )

    if n_clusters is None:
        distances = cdist(points, points)
        cluster_counts = range(
            2, min(MAX_CLUSTERS, len(points) - 1, int(weights.sum() / weights.min() / 3)) + 1
        )
        scores = {
            n: _compute_silhouette(distances, weights, fit_k_means(n, 2).labels_)
            for n in cluster_counts
        }
        n_clusters = max(scores, key=scores.__getitem__, default=len(points))
    centers: FloatArray = fit_k_means(min(n_clusters, len(points)), 10).cluster_centers_
    return centers


def _compute_silhouette(
    distances: FloatArray, weights: FloatArray, labels: NDArray[np.intp]
) -> float:
    """Return the weighted mean silhouette. A point that is alone in its cluster scores 0."""
    member_weights = np.eye(labels.max() + 1)[labels] * weights[:, None]
    distance_sums, own_cluster = distances @ member_weights, (np.arange(len(labels)), labels)
    peer_weights = member_weights.sum(axis=0)[labels] - weights
    intra_distances = distance_sums[own_cluster] / np.maximum(peer_weights, EPSILON)
    distance_sums[own_cluster] = np.inf
    inter_distances = (distance_sums / np.maximum(member_weights.sum(axis=0), EPSILON)).min(axis=1)
    scores = np.where(
        peer_weights > 0,
        (inter_distances - intra_distances) / np.maximum(inter_distances, intra_distances),
        0,
    )
    return float(np.average(scores, weights=weights))
