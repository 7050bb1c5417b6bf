"""Revises samples' indoor probabilities with the samples around them and their phone's bias.

A linear model over two features, whose weights `benchmarks/fit_indoor_model.py` fits:

- The lower of a short and a long two-sided mean of the log-odds. A phone outdoors often looks like
  one indoors for a while, in a pocket or with a Wi-Fi fix, and the reverse is rare.
- The mean log-odds of the device. People are indoors most of the time, so over many hours a high or
  a low mean shows a bias of the phone.
"""

import functools
import json
import math
from importlib import resources
from typing import NamedTuple

import numpy as np

from stream_processor.analytics.kernels import compile_kernel
from stream_processor.model.arrays import FloatArray, IntArray

SHORT_TIME_CONSTANT_S, LONG_TIME_CONSTANT_S = 150.0, 900.0
MAX_INTERVAL_S = 300.0  # the most time that one sample represents
# With shorter intervals, the moving averages of the trees cover many samples and resolve doorways.
SPARSE_INTERVAL_S = 60.0
TYPICAL_LOG_ODDS, MAX_BIAS = 1.5, 1.5
FULL_BIAS_DURATION_S = 12 * 3600.0  # a shorter recording may well be all outdoors
MODEL_FILE = "indoor_context.json"


class ContextWeights(NamedTuple):
    neighborhood: float
    bias: float
    intercept: float


class ContextFeatures(NamedTuple):
    """One value for each sample."""

    log_odds: FloatArray
    sparsity: FloatArray  # from 0 for dense sampling to 1 from `SPARSE_INTERVAL_S`
    neighborhood: FloatArray
    bias: FloatArray


@functools.cache
def load_bundled_weights() -> ContextWeights:
    """Load the weights from the package's `MODEL_FILE`."""
    model = json.loads(resources.files(__package__).joinpath(MODEL_FILE).read_bytes())
    return ContextWeights(**model["weights"])


def compute_context_features(
    device_indices: IntArray, times_ms: IntArray, probability: FloatArray
) -> ContextFeatures:
    """Return the features of samples that are in time order within each device.

    `probability` is the output of the trees. Where it is NaN, so is `log_odds`.
    """
    log_odds = np.log(probability / (1 - probability))
    device_count = int(device_indices.max(initial=0)) + 1
    neighborhood, intervals_s = _scan_neighbors(device_indices, device_count, times_ms, log_odds)
    duration_s = np.bincount(device_indices, intervals_s, device_count)
    total = np.bincount(device_indices, np.nan_to_num(log_odds) * intervals_s, device_count)
    bias = (total / duration_s.clip(1e-3) - TYPICAL_LOG_ODDS).clip(-MAX_BIAS, MAX_BIAS)
    bias *= np.minimum(duration_s / FULL_BIAS_DURATION_S, 1)
    sparsity = np.minimum(intervals_s / SPARSE_INTERVAL_S, 1)
    return ContextFeatures(log_odds, sparsity, neighborhood, bias[device_indices])


def predict_with_context(features: ContextFeatures, weights: ContextWeights) -> FloatArray:
    """Return each sample's indoor probability, or NaN without evidence."""
    revised = weights.neighborhood * features.neighborhood + weights.intercept
    log_odds = features.log_odds + features.sparsity * (revised - features.log_odds)
    return np.asarray(1 / (1 + np.exp(-log_odds - weights.bias * features.bias)))


@compile_kernel
def _scan_neighbors(
    device_indices: IntArray, device_count: int, times_ms: IntArray, log_odds: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the lower two-sided mean of `log_odds`, and the seconds that each sample represents.

    A forward and a backward pass keep exponentially weighted sums for each device. The columns of
    `sums` are the short total and weight, then the long total and weight.
    """
    row_count = len(log_odds)
    forward_sums = np.empty((row_count, 4), np.float32)
    means, intervals_s = np.zeros(row_count), np.zeros(row_count)
    for is_backward in (False, True):
        sums, last_ms = np.zeros((device_count, 4)), np.full(device_count, np.inf)
        for step in range(row_count):
            row = row_count - 1 - step if is_backward else step
            device, value = device_indices[row], log_odds[row]
            if math.isnan(value):
                continue
            gap_s = abs(times_ms[row] - last_ms[device]) / 1000
            last_ms[device] = times_ms[row]
            # The first and last samples of a dense track are dense too, so the shorter gap counts.
            intervals_s[row] = min(gap_s, intervals_s[row] if is_backward else MAX_INTERVAL_S)
            means[row] = np.inf
            for column, constant_s in ((0, SHORT_TIME_CONSTANT_S), (2, LONG_TIME_CONSTANT_S)):
                decay = math.exp(-gap_s / constant_s)
                total, weight = sums[device, column] * decay, sums[device, column + 1] * decay
                sums[device, column], sums[device, column + 1] = total + value, weight + 1
                if is_backward:
                    total += forward_sums[row, column]
                    means[row] = min(means[row], total / (weight + forward_sums[row, column + 1]))
                else:
                    forward_sums[row, column], forward_sums[row, column + 1] = (
                        total + value,
                        weight + 1,
                    )
    return means, intervals_s
