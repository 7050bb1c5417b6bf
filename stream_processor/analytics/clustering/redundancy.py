"""Feature selection and point reduction, the first two steps of compact clustering."""

import heapq

import numpy as np
from numpy.typing import NDArray

from stream_processor.model.arrays import FloatArray

MIN_RELEVANCE_POINTS = 60
MAX_RELEVANCE_POINTS = 10_000
HISTOGRAM_BINS = 16
CONTINGENCY_BINS = 4


def compute_feature_relevance(points: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the relevance of each feature (column) of the weighted `points`, from 0 to 1.

    A feature can separate clusters only if it is multimodal or depends on another feature. Any
    other feature is noise, whatever its variance. With fewer than `MIN_RELEVANCE_POINTS` points,
    every feature that is not constant scores 1.
    """
    is_varying = np.ptp(points, axis=0) > 0
    if len(points) < MIN_RELEVANCE_POINTS:
        return np.where(is_varying, 1.0, 0.0)
    if len(points) > MAX_RELEVANCE_POINTS:
        sample_indices = np.random.default_rng(0).choice(
            len(points), MAX_RELEVANCE_POINTS, replace=False
        )
        points, weights = points[sample_indices], weights[sample_indices]
    probabilities = weights / weights.sum()
    multimodality = [_compute_multimodality(column, probabilities) for column in points.T]
    return np.where(
        is_varying, np.maximum(multimodality, _compute_dependence(points, probabilities)), 0.0
    )


def _compute_quantiles(
    column: FloatArray, probabilities: FloatArray, levels: FloatArray
) -> FloatArray:
    return np.quantile(column, levels, weights=probabilities, method="inverted_cdf")


def _compute_multimodality(column: FloatArray, probabilities: FloatArray) -> float:
    """Return the mass that would make the histogram unimodal, beyond sampling noise."""
    low, high = _compute_quantiles(column, probabilities, np.array([0.01, 0.99]))
    heights = np.histogram(column, HISTOGRAM_BINS, (low, high), weights=probabilities)[0]
    envelope = np.minimum(
        np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1]
    )
    sampling_noise = 2.5 * np.sqrt(envelope * (probabilities**2).sum())
    return min(float(np.maximum(envelope - heights - sampling_noise, 0).sum()), 1.0)


def _compute_dependence(points: FloatArray, probabilities: FloatArray) -> FloatArray:
    """Return each feature's maximum bias-corrected Cramér's V with another, over quartiles."""
    levels = np.arange(1, CONTINGENCY_BINS) / CONTINGENCY_BINS
    bins = [
        np.searchsorted(_compute_quantiles(column, probabilities, levels), column)
        for column in points.T
    ]
    indicators = np.hstack([np.eye(CONTINGENCY_BINS)[column] for column in bins])
    expected = np.outer(probabilities @ indicators, probabilities @ indicators)
    chi_square_terms = (indicators.T * probabilities @ indicators - expected) ** 2 / np.maximum(
        expected, 1e-300
    )
    chi_square = chi_square_terms.reshape(
        len(bins), CONTINGENCY_BINS, len(bins), CONTINGENCY_BINS
    ).sum(axis=(1, 3))
    np.fill_diagonal(chi_square, 0)
    sampling_noise = 3 * (CONTINGENCY_BINS - 1) ** 2 * (probabilities**2).sum()
    associations: FloatArray = np.sqrt(
        np.maximum(chi_square.max(axis=1) - sampling_noise, 0) / (CONTINGENCY_BINS - 1)
    )
    return associations


def reduce_points(
    points: FloatArray, weights: FloatArray, max_count: int
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Reduce the weighted `points` to at most `max_count` weighted means.

    The group with the largest sum of squared deviations is split repeatedly, at the mean of its
    feature with the highest variance.

    Returns:
        The mean, the total weight and the variance (summed over the features) of each group.
    """

    def build_heap_entry(
        rows: NDArray[np.intp],
    ) -> tuple[float, int, NDArray[np.intp], FloatArray, int]:
        mean = np.average(points[rows], axis=0, weights=weights[rows])
        scatter = weights[rows] @ (points[rows] - mean) ** 2
        return -scatter.sum(), int(rows[0]), rows, mean, int(scatter.argmax())

    groups = [build_heap_entry(np.arange(len(points)))]
    while len(groups) < max_count:
        _, _, rows, mean, split_feature = groups[0]
        is_above = points[rows, split_feature] > mean[split_feature]
        if is_above.all() or not is_above.any():
            break
        heapq.heapreplace(groups, build_heap_entry(rows[is_above]))
        heapq.heappush(groups, build_heap_entry(rows[~is_above]))
    scatters, _, members, means, _ = zip(*groups, strict=True)
    total_weights = np.array([weights[rows].sum() for rows in members])
    return np.array(means), total_weights, -np.array(scatters) / total_weights
