"""Applies a participant's corrections to their legs, and generalizes them to similar legs.

For each device and predicted mode, an online softmax regression learns what that prediction means
on a route and at a speed. It is retrained on each read, so it has no stored form. One correction
changes the legs of its route, and about three on different routes change other legs of that speed.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
lazy from river import linear_model, optim

from edge_agent.schema import Correction

LEARNING_RATE = 0.1
EPOCH_COUNT = 30  # corrections are few, so training repeats them
MAX_EXAMPLES = 40
ROUTE_WEIGHT = 1.5  # relative to the speed
BINS_PER_OCTAVE = 2

type Leg = dict[str, Any]


def correct_legs(
    legs: pl.DataFrame, corrections: Mapping[int, Sequence[Correction]]
) -> pl.DataFrame:
    """Return `legs` with revised modes, and with `corrected` true where the participant set one.

    Args:
        legs: Sorted by `key` and `start`, with their trips' `from_place` and `to_place`.
        corrections: The corrections of each device key, oldest first.
    """
    modes, is_corrected = legs["mode"].to_list(), np.zeros(len(legs), np.bool_)
    keys = legs["key"].to_numpy()
    for key, device_corrections in corrections.items():
        if not any(correction.mode for correction in device_corrections):
            continue
        start, stop = (int(keys.searchsorted(np.uint64(key), side)) for side in ("left", "right"))
        device_legs = legs[start:stop]
        modes_by_row = _match_corrections(device_legs, device_corrections)
        modes[start:stop] = _revise_modes(device_legs.to_dicts(), modes_by_row)
        is_corrected[start:stop][list(modes_by_row)] = True
    return legs.with_columns(mode=pl.Series(modes, dtype=pl.String), corrected=is_corrected)


def _match_corrections(legs: pl.DataFrame, corrections: Sequence[Correction]) -> dict[int, str]:
    """Map each corrected leg's row to its latest mode, in order of correction."""
    latest: dict[int, str] = {}
    for correction in corrections:
        time_ms = round(correction.time * 1000)
        # Tables may show a start truncated to the second.
        row = legs["start"].search_sorted(time_ms + 1000, "left") - 1
        if correction.mode and row >= 0 and time_ms <= legs["end"][row]:
            latest.pop(row, None)
            latest[row] = correction.mode
    return latest


def _revise_modes(legs: list[Leg], modes_by_row: dict[int, str]) -> list[str | None]:
    revised = [leg["mode"] for leg in legs]
    for predicted in {legs[row]["mode"] for row in modes_by_row}:
        examples = [
            (_compute_features(legs[row]), mode)
            for row, mode in modes_by_row.items()
            if legs[row]["mode"] == predicted
        ]
        model = linear_model.SoftmaxRegression(optim.SGD(LEARNING_RATE))
        for features, mode in examples[-MAX_EXAMPLES:] * EPOCH_COUNT:
            # A leg that resembles no correction keeps its prediction.
            model.learn_one({"bias": 1.0}, predicted or "")
            model.learn_one(features, mode)
        for row, leg in enumerate(legs):
            if leg["mode"] == predicted:
                revised[row] = modes_by_row.get(row) or model.predict_one(_compute_features(leg))
    return [mode or None for mode in revised]


def _compute_features(leg: Leg) -> dict[Hashable, float]:
    """Encode the speed in overlapping bins, both for the leg's route and for all routes."""
    speed_mps = leg["distance_m"] * 1000 / max(leg["end"] - leg["start"], 1)
    position = BINS_PER_OCTAVE * math.log2(max(speed_mps, 0.5))
    route = frozenset((leg["from_place"], leg["to_place"]))
    features: dict[Hashable, float] = {"bias": 1.0}
    for index in range(round(position) - 2, round(position) + 3):
        features[index] = 0.75 * math.exp(-((index - position) ** 2) / 2)  # their norm is 1
        if None not in route:
            features[route, index] = ROUTE_WEIGHT * features[index]
    return features
