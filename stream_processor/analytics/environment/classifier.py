"""The `field` indoor model: shallow boosted trees over the sensors and their moving averages.

The features use only a device's earlier samples, so live and batch processing give the same result.
`benchmarks/fit_indoor_model.py` fits the trees on the output of `compute_features` and writes them
as JSON.
"""

import functools
import json
import math
from importlib import resources

import numpy as np
from numpy.typing import NDArray

from stream_processor.analytics.kernels import compile_kernel
from stream_processor.model.records import Record, RecordArray, SampleArray

SIGNALS = ("log_accuracy", "speed", "has_speed", "log_light", "charging", "light_change")
SPEED_INDEX, LIGHT_INDEX = SIGNALS.index("speed"), SIGNALS.index("log_light")
TIME_CONSTANTS_S = (0, 10, 120, 900)  # each signal has one moving average for each
FEATURE_NAMES = [
    f"{signal}_{time_constant_s}s" for signal in SIGNALS for time_constant_s in TIME_CONSTANTS_S
]
MAX_SIGNAL_AGE_MS = 1_800_000

# Neither training set has activities, so these log-odds are set by hand, in ACTIVITIES order.
ACTIVITY_LOG_ODDS = (0.3, -0.7, -3.0, -3.0)

SENSOR_HISTORY_DTYPE = np.dtype(
    [("last_update_ms", "<i8", len(SIGNALS)), ("features", "<f4", len(FEATURE_NAMES))]
)
type SensorHistoryArray = RecordArray

# A full binary tree: the children of split i are 2i + 1 (low) and 2i + 2 (high).
TREE_DEPTH = 3
SPLIT_COUNT = 2**TREE_DEPTH - 1
TREE_DTYPE = np.dtype(
    [
        ("feature", "u1", SPLIT_COUNT),
        ("threshold", "<f4", SPLIT_COUNT),
        ("missing_is_high", "u1", SPLIT_COUNT),
        ("log_odds", "<f4", SPLIT_COUNT + 1),
    ]
)
type TreeArray = RecordArray
MODEL_FILE = "indoor_model.json"


@functools.cache
def load_bundled_trees() -> TreeArray:
    """Load the trees from the package's `MODEL_FILE`."""
    model = json.loads(resources.files(__package__).joinpath(MODEL_FILE).read_bytes())
    return np.array([tuple(tree) for tree in model["trees"]], TREE_DTYPE)


@compile_kernel
def update_features(history: Record, sample: Record) -> bool:
    """Update `history` with `sample`. Return False if no sensor has a recent value."""
    has_speed = math.nan  # Wi-Fi fixes lack a speed; informative only if the phone reports speeds
    if sample.speed_mps >= 0 or (sample.accuracy_m > 0 and history.last_update_ms[SPEED_INDEX]):
        has_speed = 1.0 if sample.speed_mps >= 0 else 0.0
    features, has_evidence = history.features, sample.activity >= 0
    log_light, light_change = math.log1p(sample.light_lux * 1.0), math.nan
    if (
        sample.time - history.last_update_ms[LIGHT_INDEX] <= MAX_SIGNAL_AGE_MS
    ):  # artificial light is steadier
        light_change = abs(log_light - features[LIGHT_INDEX * len(TIME_CONSTANTS_S)])
    values = (
        math.log(sample.accuracy_m * 1.0),
        sample.speed_mps * 1.0,
        has_speed,
        log_light,
        sample.charging * 1.0 if sample.charging >= 0 else math.nan,
        light_change,
    )
    for signal, value in enumerate(values):
        first_feature, gap_ms = (
            signal * len(TIME_CONSTANTS_S),
            sample.time - history.last_update_ms[signal],
        )
        for index, time_constant_s in enumerate(TIME_CONSTANTS_S):
            if gap_ms > MAX_SIGNAL_AGE_MS or time_constant_s == 0:
                features[first_feature + index] = value
            elif not math.isnan(value):
                smoothing = gap_ms / (gap_ms + 1000 * time_constant_s)
                features[first_feature + index] += smoothing * (
                    value - features[first_feature + index]
                )
        if not math.isnan(value):
            history.last_update_ms[signal] = sample.time
        has_evidence |= sample.time - history.last_update_ms[signal] <= MAX_SIGNAL_AGE_MS
    return bool(has_evidence)


@compile_kernel
def predict_indoor_probability(trees: TreeArray, history: Record, sample: Record) -> float:
    """Update `history` and return the indoor probability of `sample`, or NaN without evidence."""
    if not update_features(history, sample):
        return math.nan
    features = history.features
    log_odds = ACTIVITY_LOG_ODDS[sample.activity] if sample.activity >= 0 else 0.0
    for index in range(len(trees)):
        tree, node = trees[index], np.uint64(0)
        for _ in range(TREE_DEPTH):
            value = features[tree.feature[node]]
            is_high = (value > tree.threshold[node]) | (
                math.isnan(value) & tree.missing_is_high[node]
            )
            node += node + np.uint64(1) + np.uint64(is_high)
        log_odds += tree.log_odds[node - np.uint64(SPLIT_COUNT)]
    return 1 / (1 + math.exp(-log_odds))


@compile_kernel
def compute_features(
    histories: SensorHistoryArray, device_indices: NDArray[np.int64], samples: SampleArray
) -> NDArray[np.float32]:
    """Return one row of features for each sample, and update `histories` in place.

    Each device's `samples` must be in time order. `device_indices` maps each sample to its record
    in `histories`.
    """
    features = np.empty((len(samples), len(SIGNALS) * len(TIME_CONSTANTS_S)), np.float32)
    for row in range(len(samples)):
        history = histories[device_indices[row]]
        update_features(history, samples[row])
        for column in range(features.shape[1]):
            features[row, column] = history.features[column]
    return features


@compile_kernel
def predict_indoor_probabilities(
    trees: TreeArray,
    histories: SensorHistoryArray,
    device_indices: NDArray[np.int64],
    samples: SampleArray,
) -> NDArray[np.float64]:
    """Return each sample's indoor probability. The input is as for `compute_features`."""
    indoor = np.empty(len(samples))
    for row in range(len(samples)):
        indoor[row] = predict_indoor_probability(
            trees, histories[device_indices[row]], samples[row]
        )
    return indoor
