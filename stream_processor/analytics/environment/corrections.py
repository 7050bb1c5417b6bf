"""Applies a participant's corrections to their places, and generalizes them to other stays.

The model is an online logistic regression for each device and label. It initially reproduces the
classifier's output and is retrained from the corrections on each read, so it has no stored form.
Participants mostly report errors, so uncorrected stays are used as confirmations with a low weight.
"""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray
lazy from river import linear_model, optim

from edge_agent.schema import Correction
from stream_processor.analytics.environment.evidence import OPPOSITE_CLASSES
from stream_processor.analytics.environment.slots import SLOT_MS
from stream_processor.model.records import StayArray

LEARNING_RATE = 0.15
EPOCH_COUNT = 15  # corrections are few, so training repeats them
MAX_EXAMPLES = 40
UNCORRECTED_WEIGHT = 0.6  # the total for uncorrected stays, relative to that for corrections

TrainingExample = tuple[int, bool, float]  # a stay's row, its label value and its weight


def apply_corrections(
    stays: StayArray, place_indices: NDArray[np.integer], corrections: Sequence[Correction]
) -> NDArray[np.bool_]:
    """Update the confidences of one device's stays in place.

    Args:
        stays: The device's stays, sorted by start.
        place_indices: The place of each stay.
        corrections: The device's corrections, oldest first.

    Returns:
        A mask of the stays at corrected places.
    """
    is_corrected = np.zeros(len(stays), np.bool_)
    for label, opposite in OPPOSITE_CLASSES.items():
        values_by_row = _match_corrections(stays, corrections, label)
        if not values_by_row:
            continue
        is_at_corrected_place = np.isin(place_indices, place_indices[list(values_by_row)])
        prior = (1 + stays[label].astype(float) - stays[opposite]) / 2
        predicted = _fit_and_predict(
            stays, prior, _build_examples(values_by_row, prior, is_at_corrected_place)
        )
        for row, value in values_by_row.items():
            predicted[place_indices == place_indices[row]] = value
        predicted[list(values_by_row)] = list(values_by_row.values())
        stays[label], stays[opposite] = predicted, 1 - predicted
        is_corrected |= is_at_corrected_place
    return is_corrected


def _match_corrections(
    stays: StayArray, corrections: Sequence[Correction], label: str
) -> dict[int, bool]:
    """Map each corrected stay's row to its latest value of `label`, in order of correction."""
    latest: dict[int, bool] = {}
    for correction in corrections:
        time_ms, value = round(correction.time * 1000), getattr(correction, label)
        # Tables may show a start truncated to the second.
        row = int(np.searchsorted(stays["start"], time_ms + 1000)) - 1
        if value is None or row < 0:
            continue
        if stays["open"][row] or time_ms <= stays["end"][row] + SLOT_MS:
            latest.pop(row, None)
            latest[row] = value
    return latest


def _build_examples(
    values_by_row: dict[int, bool],
    prior: NDArray[np.float64],
    is_at_corrected_place: NDArray[np.bool_],
) -> list[TrainingExample]:
    """Return the training examples, sorted by row."""
    corrected_examples = [(row, value, 1.0) for row, value in values_by_row.items()][-MAX_EXAMPLES:]
    uncorrected_rows = np.flatnonzero(~is_at_corrected_place & ~np.isnan(prior))
    uncorrected_rows = uncorrected_rows[uncorrected_rows < max(values_by_row)][-MAX_EXAMPLES:]
    weight = min(1, UNCORRECTED_WEIGHT * len(corrected_examples) / max(len(uncorrected_rows), 1))
    return sorted(
        [
            *corrected_examples,
            *((int(row), bool(prior[row] > 0.5), weight) for row in uncorrected_rows),
        ]
    )


def _fit_and_predict(
    stays: StayArray, prior: NDArray[np.float64], examples: list[TrainingExample]
) -> NDArray[np.float64]:
    """Train on `examples` and return each stay's probability, or NaN where `prior` is NaN."""
    clipped_prior = prior.clip(0.02, 0.98)
    columns = {
        "prior": np.log(clipped_prior / (1 - clipped_prior)),
        "accuracy": _standardize_feature(np.log(stays["accuracy_m"]), 0.5),
        "light": _standardize_feature(np.log1p(stays["light_lux"]), 2),
        "level": _standardize_feature(stays["laeq_db"], 20),
        "duration": _standardize_feature(np.log(stays["end"] - stays["start"]), 2),
    }
    table = np.nan_to_num(np.column_stack(list(columns.values())))
    features: list[dict[Hashable, float]] = [
        dict(zip(columns, row, strict=True)) for row in table.tolist()
    ]

    model = linear_model.LogisticRegression(optim.SGD(LEARNING_RATE), intercept_lr=LEARNING_RATE)
    # river cannot initialize a single weight, so one SGD step sets it to 1. From zero weights, a
    # positive example adds LEARNING_RATE * value / 2. The step also moves the intercept.
    model.learn_one({"prior": 2 / LEARNING_RATE}, True)
    model.intercept = 0.0
    for row, value, weight in examples * EPOCH_COUNT:
        model.learn_one(features[row], value, weight)
    predicted = np.array([model.predict_proba_one(row)[True] for row in features])
    return np.where(np.isnan(prior), np.nan, predicted)


def _standardize_feature(values: NDArray[np.floating], scale: float) -> NDArray[np.float64]:
    """Center `values` on the device's median, because its sensors may be biased, and scale them."""
    valid_values = values[~np.isnan(values)]
    return np.asarray(
        (values - (np.median(valid_values) if len(valid_values) else 0)) / scale, np.float64
    )
