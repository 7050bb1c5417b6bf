"""DBSCAN-H, the POI paper's DBSCAN by haversine distance, as a scikit-learn estimator."""

from numbers import Integral, Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.neighbors import KDTree
from sklearn.utils.validation import check_is_fitted, validate_data

from stream_processor.analytics.clustering.dbscan import MIN_EPS_M, compute_labels_and_core_mask
from stream_processor.analytics.clustering.validation import validate_number
from stream_processor.model.arrays import FloatArray
from stream_processor.model.earth import EARTH_RADIUS_M

PAPER_NEIGHBOR_COUNT = 4


class HaversineDBSCAN(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Exact DBSCAN on `[lat, lon]` degrees by great-circle distance, anywhere on Earth.

    A border point joins the cluster of its nearest core point, so the labels do not depend on the
    order of the rows. The defaults follow "MCS Assisted Accurate Perception Framework for Urban POI
    Classification".

    Parameters
    ----------
    eps_m : The neighborhood radius in meters, at least 0.001. By default, the knee of the
        k-distance curve.
    min_samples : The number of points within `eps_m` of a core point, itself included. By default
        5: the paper's k = 4 neighbors and the point.

    Attributes
    ----------
    labels_ : The cluster of each row, or -1 for noise.
    core_sample_indices_ : The indices of the core points.
    eps_m_, min_samples_ : The parameter values that were used.

    Examples
    --------
    >>> HaversineDBSCAN(50, 2).fit_predict([[0, 179.9999], [0, -179.9999], [0, 10]]).tolist()
    [0, 0, -1]
    """

    def __init__(self, eps_m: float | None = None, min_samples: int | None = None) -> None:
        self.eps_m = eps_m
        self.min_samples = min_samples

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Cluster the `[lat, lon]` rows of `X`. `y` is ignored.

        Raises:
            TypeError: A parameter has the wrong type.
            ValueError: A parameter is out of range, or `X` is not two columns of valid degrees.
        """
        if self.eps_m is not None:
            validate_number(self.eps_m, "eps_m", Real, minimum=MIN_EPS_M)
        if self.min_samples is not None:
            validate_number(self.min_samples, "min_samples", Integral, minimum=1)
        positions = validate_data(self, X, dtype=np.float64, copy=True)
        if positions.shape[1] != 2:
            raise ValueError(
                f"X must be latitude and longitude, but has {positions.shape[1]} feature(s)"
            )
        lat, lon = positions.T
        if np.abs(lat).max() > 90 or np.abs(lon).max() > 180:
            raise ValueError("X must be latitude (-90 to 90), then longitude (-180 to 180)")
        self._positions = positions
        self.min_samples_ = self.min_samples or PAPER_NEIGHBOR_COUNT + 1
        self.eps_m_ = self.eps_m or find_knee_distance_m(self.k_distances_)
        self.labels_, core_mask = compute_labels_and_core_mask(
            lat, lon, self.eps_m_, self.min_samples_
        )
        self.core_sample_indices_ = np.flatnonzero(core_mask)
        return self

    @property
    def k_distances_(self) -> FloatArray:
        """The radius in meters at which each point becomes a core point, in descending order.

        It is computed on access, because it takes longer than the clustering.
        """
        check_is_fitted(self, "min_samples_")
        return compute_k_distances_m(self._positions, self.min_samples_ - 1)


def compute_k_distances_m(positions: FloatArray, k: int) -> FloatArray:
    """Return each position's distance in meters to its k-th neighbor, in descending order."""
    # Check-ins can repeat one position thousands of times, which makes tree queries slow.
    unique_positions, counts = np.unique(positions[:, 0] + 1j * positions[:, 1], return_counts=True)
    lat_rad, lon_rad = np.radians(unique_positions.real), np.radians(unique_positions.imag)
    vectors = np.c_[
        np.cos(lat_rad) * np.cos(lon_rad), np.cos(lat_rad) * np.sin(lon_rad), np.sin(lat_rad)
    ]
    chords, neighbor_indices = KDTree(vectors).query(vectors, min(k + 1, len(unique_positions)))
    kth_columns = (counts[neighbor_indices].cumsum(axis=1)[:, :-1] <= k).sum(axis=1)
    kth_chords = np.repeat(chords[np.arange(len(unique_positions)), kth_columns], counts)
    distances_m: FloatArray = 2 * EARTH_RADIUS_M * np.arcsin(np.minimum(kth_chords / 2, 1))
    return np.sort(distances_m)[::-1]


def find_knee_distance_m(curve: FloatArray) -> float:
    """Return the value at which the descending `curve` lies farthest below its chord.

    The largest 1% of the distances is ignored, because one remote point would flatten the rest.
    """
    curve = curve[len(curve) // 100 :]
    line = np.linspace(curve[0], curve[-1], len(curve))
    # The margin makes the point at the knee a core point despite rounding.
    return float(curve[np.argmax(line - curve)]) + MIN_EPS_M
