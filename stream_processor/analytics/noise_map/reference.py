"""Calibration against references: stations, and devices that have a calibration override.

A phone that passes a reference is compared with the reference's latest level. That gives its own
offset, and all such phones together give the bias of the average phone.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray
lazy from scipy.spatial import KDTree

from stream_processor.analytics.geo.cartesian import convert_to_cartesian
from stream_processor.analytics.noise.calibration import MIN_UNMUFFLED_SHARE, add_station_overrides
from stream_processor.analytics.noise.device_windows import SLOT_MS
from stream_processor.analytics.noise.outliers import compute_consensus_db
from stream_processor.analytics.noise_map.grid import compute_spot_centers
from stream_processor.analytics.noise_map.observations import OBSERVATION_MS
from stream_processor.analytics.noise_map.parameters import MICROPHONE_VARIANCE, MapModel, Offsets
from stream_processor.analytics.noise_map.runs import mark_first_rows, sum_by_index
from stream_processor.model.localtime import HOUR_MS
from stream_processor.model.map_records import (
    PRIVATE_STATION,
    PUBLIC_STATION,
    STATIONARY,
    CityStatisticArray,
    ObservationArray,
)
from stream_processor.model.records import CalibrationArray, concatenate_records, select_records
from stream_processor.settings import Settings

MAX_DISTANCE_M = 30.0
PAIR_VARIANCE = 9.0  # of a phone's level against a reference nearby, after calibration
TOLERANCE_DB = 6.0
MAX_CALIBRATED_VARIANCE = MICROPHONE_VARIANCE / 2
SHARED_BIAS_VARIANCE = 100.0
SITING_VARIANCE = 1.0  # A meter on a facade or a pole does not hear quite what pedestrians hear.
NO_COMPARISONS = pl.DataFrame(
    schema={"device": pl.UInt64, "slot": pl.Int64, "excess_db": pl.Float64}
)


def build_known_offsets(overrides_db: Mapping[int, float], settings: Settings) -> Offsets:
    """Return the references' offsets. That of a station is 0 unless it has an override."""
    known_db = dict(sorted(add_station_overrides(overrides_db, settings).items()))
    devices = np.array(list(known_db), np.uint64)
    return Offsets(devices, np.array(list(known_db.values()), float), np.zeros(len(devices)))


def compare_with_references(
    observations: ObservationArray, references: ObservationArray, known: Offsets
) -> pl.DataFrame:
    """Return the `device`, `slot` and `excess_db` of each phone's observation near a reference.

    A station's level is valid for an hour, and any other reference's for one slot.
    """
    is_outdoors = observations["kind"] != STATIONARY
    phones = select_records(
        observations, is_outdoors & ~np.isin(observations["device"], known.devices)
    )
    reference_spots, phone_spots = np.unique(references["spot"]), np.unique(phones["spot"])
    phone_tree, reference_tree = (
        KDTree(convert_to_cartesian(*compute_spot_centers(spots)))
        for spots in (phone_spots, reference_spots)
    )
    near = phone_tree.sparse_distance_matrix(reference_tree, MAX_DISTANCE_M, output_type="ndarray")
    neighbors = pl.DataFrame(
        {"spot": phone_spots[near["i"]], "reference_spot": reference_spots[near["j"]]}
    )
    is_station = np.isin(references["kind"], (PRIVATE_STATION, PUBLIC_STATION))
    reference_levels = pl.DataFrame(
        {
            "reference_spot": references["spot"],
            "time": references["time"] // OBSERVATION_MS * OBSERVATION_MS,
            "valid_until": references["time"] + np.where(is_station, HOUR_MS, SLOT_MS),
            "reference_db": references["level_db"] + known.get_offsets_db(references["device"]),
        }
    )
    return (
        pl.DataFrame({name: phones[name] for name in ("device", "time", "spot", "level_db")})
        .join(neighbors, "spot")
        .sort("time", "device", "reference_spot")
        .join_asof(
            reference_levels.sort("time", "reference_db"),
            on="time",
            by="reference_spot",
            check_sortedness=False,
        )
        .filter(pl.col("time") < pl.col("valid_until"))
        .select(
            "device",
            slot=pl.col("time") // SLOT_MS,
            excess_db=pl.col("level_db") - pl.col("reference_db"),
        )
    )


def estimate_offsets(comparisons: pl.DataFrame) -> Offsets:
    """Return each compared phone's offset: its loudest consensus, since a pocket only lowers it."""
    comparisons = comparisons.sort(pl.all())
    devices, indices = np.unique(comparisons["device"].to_numpy(), return_inverse=True)
    excess_db = comparisons["excess_db"].to_numpy()
    consensus_db = compute_consensus_db(excess_db, indices, TOLERANCE_DB, MIN_UNMUFFLED_SHARE)
    is_inlier = np.abs(excess_db - consensus_db[indices]) <= TOLERANCE_DB
    is_new_slot = mark_first_rows(indices, comparisons["slot"].to_numpy(), is_inlier)
    slot_counts = sum_by_index(indices, is_inlier & is_new_slot, len(devices))
    # A single comparison may have been made from a pocket.
    return Offsets(devices, -consensus_db, PAIR_VARIANCE / slot_counts + 25 / slot_counts**3)


def apply_references(
    model: MapModel, compared: Offsets, known: Offsets, finalized: CityStatisticArray
) -> MapModel:
    """Return `model` with its reference level, and with the offsets that the references imply.

    Args:
        model: The result of `fit_model`.
        compared: The offsets of the phones that passed a reference.
        known: The offsets of the references.
        finalized: The evidence on the reference level from finalized days.
    """
    fitted = model.offsets
    is_fitted = np.isin(known.devices, fitted.devices)
    devices = np.concatenate([compared.devices, known.devices[is_fitted]])
    fitted_variances = fitted.get_variances(devices)
    biases_db = np.concatenate([compared.offsets_db, known.offsets_db[is_fitted]])
    biases_db -= fitted.get_offsets_db(devices)
    weights = 1 / (
        np.concatenate([compared.variances, known.variances[is_fitted]]) + fitted_variances
    )
    if len(devices):
        center_db = np.quantile(biases_db, 0.5, weights=weights, method="inverted_cdf")
        weights *= np.abs(biases_db - center_db) <= TOLERANCE_DB
    weight = weights.sum() + finalized["reference_weight"].sum()
    sum_db = weights @ biases_db + finalized["reference_weighted_db"].sum()
    reference_db = float(sum_db / (weight + 1 / SHARED_BIAS_VARIANCE))
    device_count = int(finalized["device_count"].max(initial=len(fitted.devices)))
    if weight:
        reference_variance = 1 / (weight + 1 / SHARED_BIAS_VARIANCE) + SITING_VARIANCE
    else:
        reference_variance = MICROPHONE_VARIANCE / max(1, device_count)
    relative = compared._replace(offsets_db=compared.offsets_db - reference_db)
    return replace(
        model,
        offsets=combine_offsets(fitted, relative),
        device_count=device_count,
        reference_db=reference_db,
        reference_variance=float(reference_variance),
        reference_weight=float(weights.sum()),
    )


def combine_offsets(prior: Offsets, evidence: Offsets) -> Offsets:
    """Return the precision-weighted mean of two independent estimates of each device's offset."""
    devices = np.union1d(prior.devices, evidence.devices)
    prior_weights = 1 / prior.get_variances(devices)
    weights = np.isin(devices, evidence.devices) / evidence.get_variances(devices)
    sums_db = prior_weights * prior.get_offsets_db(devices) + weights * evidence.get_offsets_db(
        devices
    )
    return Offsets(devices, sums_db / (prior_weights + weights), 1 / (prior_weights + weights))


def get_relative_offsets_db(
    devices: NDArray[np.uint64], model: MapModel, known: Offsets
) -> NDArray[np.float64]:
    """Return the offsets that bring the readings of `devices` to the scale of the average phone."""
    known_db = known.get_offsets_db(devices) - model.reference_db
    return np.where(
        np.isin(devices, known.devices), known_db, model.offsets.get_offsets_db(devices)
    )


def add_to_calibrations(calibrations: CalibrationArray, offsets: Offsets) -> CalibrationArray:
    """Add the well-determined `offsets` of the devices that colocations have not calibrated."""
    calibrated = select_records(calibrations, calibrations["is_calibrated"])
    is_added = ~np.isin(offsets.devices, calibrated["device"]) & (
        offsets.variances <= MAX_CALIBRATED_VARIANCE
    )
    added = np.zeros(is_added.sum(), calibrations.dtype)
    added["device"], added["offset_db"] = offsets.devices[is_added], offsets.offsets_db[is_added]
    added["individual_error_db"], added["is_calibrated"] = (
        np.sqrt(offsets.variances[is_added]),
        True,
    )
    return concatenate_records([calibrated, added], calibrations.dtype)
