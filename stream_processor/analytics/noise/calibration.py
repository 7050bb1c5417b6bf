"""Estimation of microphone offsets from colocations, without a reference meter.

A device's level plus its offset should equal the level of its colocation. The offsets and the
colocation levels are fitted alternately. The initial estimate takes the loudest consensus of each
colocation and then of each device, so that readings muffled by a pocket are not mistaken for normal
ones. Iteratively reweighted least squares (Tukey's biweight) then refines it, with each offset
regularized toward its prior value, or toward zero.

Colocations determine only differences between offsets. Devices linked by colocations form a
connected component. Its median microphone is the reference, unless it contains devices with a
calibration override, which then are the reference.
"""

from collections.abc import Mapping

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_processor.analytics.kernels import compile_kernel
from stream_processor.analytics.noise.calibration_records import (
    MICROPHONE_STD_DB,
    READING_STD_DB,
    get_calibrations,
)
from stream_processor.analytics.noise.device_windows import find_run_bounds
from stream_processor.analytics.noise.outliers import compute_consensus_db
from stream_processor.model.arrays import FloatArray, IntArray
from stream_processor.model.records import CalibrationArray, ColocationArray
from stream_processor.model.stations import compute_station_keys
from stream_processor.settings import Settings

# The unit of weight is one colocation with a large group of calibrated devices.
ZERO_PRIOR_WEIGHT = (READING_STD_DB / MICROPHONE_STD_DB) ** 2
MIN_CALIBRATED_WEIGHT = 1.2  # Three colocations of two devices reach this weight.
MAX_PRIOR_WEIGHT = 200.0  # The limit lets an offset follow a drifting microphone.

LEVEL_TOLERANCE_DB = 8.0
OFFSET_TOLERANCE_DB = 4.0
MIN_UNMUFFLED_SHARE = 0.25
# A calibrated microphone counts as changed after this many colocations. A quieter one needs more,
# because a pocket also lowers the level.
MIN_ROWS_IF_LOUDER, MIN_ROWS_IF_QUIETER = 24, 200
INITIAL_ITERATIONS = 3
FIT_ITERATIONS = 30


def add_station_overrides(
    overrides_db: Mapping[int, float], settings: Settings
) -> dict[int, float]:
    """Return `overrides_db`, by device key, with an offset of 0 for each station that has none."""
    station_keys = compute_station_keys(settings.stations.private + settings.stations.public)
    return dict.fromkeys(station_keys.tolist(), 0.0) | dict(overrides_db)


def solve_calibrations(
    colocations: ColocationArray,
    prior: CalibrationArray,
    overrides: Mapping[int, float],
    settings: Settings,
) -> CalibrationArray:
    """Fit the microphone offsets of all devices.

    Args:
        colocations: Rows from `find_colocations`, in any order.
        prior: The result for earlier colocations, which are not in `colocations`.
        overrides: The decibels to add to readings, by device key. A reference meter has 0.
        settings: Their stations count as reference meters.

    Returns:
        One record per device in `colocations`, `prior` or `overrides`, sorted by device.
    """
    overrides = add_station_overrides(overrides, settings)
    override_devices = np.fromiter(overrides, np.uint64, len(overrides))
    colocated_devices, device_indices = np.unique(colocations["device"], return_inverse=True)
    devices = np.unique(np.concatenate([colocated_devices, prior["device"], override_devices]))
    calibrations = get_calibrations(devices, prior)
    is_new = calibrations["device"] != devices
    calibrations["device"] = devices
    calibrations["component_id"][is_new] = devices[is_new]

    order = np.lexsort((device_indices, colocations["colocation_id"]))
    bounds = find_run_bounds(colocations["colocation_id"][order])
    device_indices = device_indices[order]
    colocated_rows = np.searchsorted(devices, colocated_devices)
    _, prior_components = np.unique(calibrations["component_id"], return_inverse=True)
    _, first_rows, components = np.unique(
        _find_component_roots(
            prior_components[colocated_rows][device_indices], bounds, len(devices)
        )[prior_components],
        True,
        True,
    )
    calibrations["component_id"] = devices[first_rows][components]
    if len(colocations):
        level_db = colocations["level_cdb"][order] / 100
        calibrations[colocated_rows] = _fit_offsets(
            calibrations[colocated_rows],
            components[colocated_rows],
            device_indices,
            level_db,
            bounds,
        )

    override_db = np.full(len(devices), np.nan)
    override_db[np.searchsorted(devices, override_devices)] = list(overrides.values())
    _apply_reference_level(calibrations, components, override_db)
    return calibrations


@compile_kernel
def _find_component_roots(nodes: IntArray, bounds: IntArray, node_count: int) -> IntArray:
    """Return each node's union-find root, after joining the nodes of each colocation."""
    roots = np.arange(node_count)
    for colocation in range(len(bounds) - 1):
        for row in range(bounds[colocation] + 1, bounds[colocation + 1]):
            left, right = nodes[row - 1], nodes[row]
            while roots[left] != left:
                roots[left] = roots[roots[left]]
                left = roots[left]
            while roots[right] != right:
                roots[right] = roots[roots[right]]
                right = roots[right]
            roots[max(left, right)] = min(left, right)
    for node in range(node_count):
        roots[node] = roots[roots[node]]
    return roots


def _compute_prior_weights(calibrations: CalibrationArray) -> FloatArray:
    return np.asarray(
        ZERO_PRIOR_WEIGHT + calibrations["colocation_weight"].clip(0, MAX_PRIOR_WEIGHT), np.float64
    )


def _estimate_initial_offsets(
    calibrations: CalibrationArray,
    device_indices: IntArray,
    level_db: FloatArray,
    colocation_indices: IntArray,
) -> FloatArray:
    """Return each device's loudest consensus, or its prior offset if it has too few rows."""
    offset_db = prior_db = calibrations["relative_db"].astype(np.float64)
    row_counts = np.bincount(device_indices)
    is_new = calibrations["colocation_weight"] < MIN_CALIBRATED_WEIGHT
    for _ in range(INITIAL_ITERATIONS):
        colocation_db = compute_consensus_db(
            level_db + offset_db[device_indices], colocation_indices, LEVEL_TOLERANCE_DB
        )
        estimate_db = -compute_consensus_db(
            level_db - colocation_db[colocation_indices],
            device_indices,
            OFFSET_TOLERANCE_DB,
            MIN_UNMUFFLED_SHARE,
        )
        min_rows = np.where(estimate_db < prior_db, MIN_ROWS_IF_LOUDER, MIN_ROWS_IF_QUIETER)
        offset_db = np.where(is_new | (row_counts >= min_rows), estimate_db, prior_db)
    return offset_db


def _fit_offsets(
    calibrations: CalibrationArray,
    components: IntArray,
    device_indices: IntArray,
    level_db: FloatArray,
    bounds: IntArray,
) -> CalibrationArray:
    """Update `relative_db` and `colocation_weight` of `calibrations` in place."""
    colocation_indices = np.arange(len(bounds) - 1).repeat(np.diff(bounds))
    offset_db = _estimate_initial_offsets(
        calibrations, device_indices, level_db, colocation_indices
    )
    has_changed = np.abs(offset_db - calibrations["relative_db"]) > OFFSET_TOLERANCE_DB
    calibrations["relative_db"][has_changed] = calibrations["colocation_weight"][has_changed] = 0
    prior_db = calibrations["relative_db"].astype(np.float64)
    prior_weight = _compute_prior_weights(calibrations)
    colocation_db = compute_consensus_db(
        level_db + offset_db[device_indices], colocation_indices, LEVEL_TOLERANCE_DB
    )
    for _ in range(FIT_ITERATIONS):
        weighted_sum_db, weight, peer_weights = _run_reweighting_step(
            device_indices, level_db, bounds, offset_db, colocation_db
        )
        offset_db = (weighted_sum_db + prior_weight * prior_db) / (weight + prior_weight)
        # Shifting a whole component changes no colocation's residuals, so apply the optimal shift
        # directly.
        prior_residual_db = np.bincount(components, prior_weight * (offset_db - prior_db))
        drift_db = prior_residual_db[components] / np.bincount(components, prior_weight)[components]
        offset_db -= drift_db
        colocation_db -= drift_db[device_indices[bounds[:-1]]]
    calibrations["relative_db"] = offset_db
    calibrations["colocation_weight"] += peer_weights
    return calibrations


@compile_kernel
def _compute_biweight(error_db: float) -> float:
    return max(0.0, 1 - (error_db / LEVEL_TOLERANCE_DB) ** 2) ** 2


@compile_kernel
def _run_reweighting_step(
    device_indices: IntArray,
    level_db: FloatArray,
    bounds: IntArray,
    offset_db: FloatArray,
    colocation_db: FloatArray,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Update `colocation_db` in place, and sum the terms of each device's next offset.

    Returns:
        Per device: the weighted sum of the offsets that its colocations imply, the sum of the
        weights, and the part of that sum that other devices account for.
    """
    weighted_sum_db = np.zeros(len(offset_db))
    weights = np.zeros(len(offset_db))
    peer_weights = np.zeros(len(offset_db))
    for colocation in range(len(colocation_db)):
        previous_db = colocation_db[colocation]
        total_weight = weighted_error_db = 0.0
        for row in range(bounds[colocation], bounds[colocation + 1]):
            error_db = level_db[row] + offset_db[device_indices[row]] - previous_db
            total_weight += _compute_biweight(error_db)
            weighted_error_db += _compute_biweight(error_db) * error_db
        if total_weight == 0:
            continue
        colocation_db[colocation] += weighted_error_db / total_weight
        for row in range(bounds[colocation], bounds[colocation + 1]):
            weight = _compute_biweight(level_db[row] + offset_db[device_indices[row]] - previous_db)
            weighted_sum_db[device_indices[row]] += weight * (
                colocation_db[colocation] - level_db[row]
            )
            weights[device_indices[row]] += weight
            peer_weights[device_indices[row]] += weight * (1 - weight / total_weight)
    return weighted_sum_db, weights, peer_weights


def _apply_reference_level(
    calibrations: CalibrationArray, components: IntArray, override_db: FloatArray
) -> None:
    """Convert relative offsets to absolute ones, with their uncertainties, in place."""
    has_override = ~np.isnan(override_db)
    is_fitted = calibrations["colocation_weight"] >= MIN_CALIBRATED_WEIGHT
    weight = _compute_prior_weights(calibrations)
    relative_db = calibrations["relative_db"].astype(np.float64)
    override_weight = np.bincount(components, weight * (has_override & is_fitted))[components]
    override_sum_db = np.bincount(
        components, weight * is_fitted * np.nan_to_num(override_db - relative_db)
    )
    has_reference = override_weight > 0
    override_weight[~has_reference] = 1
    reference_db = np.where(
        has_reference,
        override_sum_db[components] / override_weight,
        -_compute_group_medians(relative_db, components, is_fitted),
    )
    shared_db = np.where(
        has_reference,
        READING_STD_DB / np.sqrt(override_weight),
        MICROPHONE_STD_DB / np.sqrt(np.bincount(components, is_fitted).clip(1))[components],
    )
    conditions = [has_override, is_fitted]
    calibrations["offset_db"] = np.select(
        conditions, [override_db, relative_db + reference_db], 0
    ).round(2)
    calibrations["individual_error_db"] = np.select(
        conditions, [0, READING_STD_DB / np.sqrt(weight)], MICROPHONE_STD_DB
    )
    calibrations["shared_error_db"] = np.select(conditions, [0, shared_db], 0)
    calibrations["is_calibrated"] = has_override | is_fitted
    calibrations["has_override"] = has_override


def _compute_group_medians(
    values: FloatArray, group_ids: IntArray, mask: NDArray[np.bool_]
) -> FloatArray:
    """Return, for each row, the median of the `values` in its group where `mask` is true."""
    table = pl.DataFrame({"value": values, "group": group_ids, "mask": mask})
    median = pl.col("value").filter("mask").median().over("group")
    return table.select(median.fill_null(0)).to_series().to_numpy()


def build_calibration_table(
    calibrations: CalibrationArray, device_ids: Mapping[int, str]
) -> pl.DataFrame:
    """Build the private `calibration` table of the calibrated devices in `device_ids`.

    `device_ids` maps device keys to device ids.
    """
    calibrations = calibrations.compress(calibrations["is_calibrated"])
    table = pl.DataFrame(
        {
            "device": pl.Series(
                [device_ids.get(key) for key in calibrations["device"].tolist()], dtype=pl.String
            ),
            "offset_db": calibrations["offset_db"],
            "uncertainty_db": np.hypot(
                calibrations["individual_error_db"], calibrations["shared_error_db"]
            ),
            "meetings": np.rint(calibrations["colocation_weight"]).astype(np.int64),
            "pinned": calibrations["has_override"],
        }
    )
    level_columns = pl.col("^.*_db$").cast(pl.Float64).round(2)
    return table.drop_nulls("device").with_columns(level_columns).sort("device")
