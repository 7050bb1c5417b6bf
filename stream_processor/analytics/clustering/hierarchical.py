"""Hierarchical DBSCAN as a scikit-learn estimator. The algorithm is in `density`."""

from numbers import Integral, Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import validate_data

from stream_processor.analytics.clustering.density import cluster_by_density
from stream_processor.analytics.clustering.validation import validate_number


class HierarchicalDBSCAN(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Finds clusters of any shape and density, without a radius or a cluster count.

    Points are partitioned by local density, and adjacent subclusters are merged by their border
    distance, inner distance and density. This is not scikit-learn's HDBSCAN. Distances are
    Euclidean, so scale columns that have different units.

    Parameters
    ----------
    n_neighbors : The number of neighbors that estimate density, at least 2. By default 7 for 100
        rows and 29 for 100,000, and twice that if the points lie along lines.
    min_cluster_size : Smaller clusters join an adjacent cluster or become noise. It is at least 2,
        and by default about three quarters of `n_neighbors`.
    merge_bias : A positive value gives fewer clusters, and a negative value more. A change of 1
        has a large effect.

    Attributes
    ----------
    labels_ : The cluster of each row: 0 is the largest cluster, and -1 is noise. The labels do not
        depend on the order of the rows.
    n_clusters_ : The number of clusters.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> points, _ = make_moons(400, noise=0.05, random_state=0)
    >>> HierarchicalDBSCAN().fit(points).n_clusters_
    2
    """

    def __init__(
        self,
        n_neighbors: int | None = None,
        min_cluster_size: int | None = None,
        merge_bias: float = 0.0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.min_cluster_size = min_cluster_size
        self.merge_bias = merge_bias

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Cluster the rows of `X`. `y` is ignored.

        Raises:
            TypeError: A parameter has the wrong type.
            ValueError: A parameter is out of range, or `X` is invalid.
        """
        for name in ("n_neighbors", "min_cluster_size"):
            if (value := getattr(self, name)) is not None:
                validate_number(value, name, Integral, minimum=2)
        validate_number(self.merge_bias, "merge_bias", Real)
        rows = validate_data(self, X, dtype=np.float64)
        self.labels_ = cluster_by_density(
            rows, self.n_neighbors, self.min_cluster_size, self.merge_bias
        )
        self.n_clusters_ = int(self.labels_.max()) + 1
        return self
