"""Filters that select the outdoor readings for the alerts."""

from itertools import repeat

import numpy as np
from h3.api.basic_int import latlng_to_cell
from numpy.typing import NDArray

from stream_processor.analytics.noise.calibration_records import get_calibrations
from stream_processor.analytics.noise.device_windows import (
    SLOT_MS,
    aggregate_by_device_window,
    select_usable_readings,
)
from stream_processor.analytics.noise.outliers import cluster_by_position, find_inliers
from stream_processor.model.arrays import FloatArray
from stream_processor.model.records import CalibrationArray, ReadingArray
from stream_processor.settings.noise import NoiseSettings

MIN_CONSENSUS_DEVICES = 3


def select_street_readings(
    readings: ReadingArray, calibrations: CalibrationArray, noise_settings: NoiseSettings
) -> ReadingArray:
    """Return the usable readings, calibrated, without the outliers of each cluster and slot.

    A device in a cluster of fewer than `MIN_CONSENSUS_DEVICES` cannot be checked and is accepted.
    """
    readings = select_usable_readings(readings, 0, 2**62, noise_settings)
    readings["level_db"] += get_calibrations(readings["device"], calibrations)["offset_db"]
    device_windows, window_indices = aggregate_by_device_window(
        readings, readings["time"] // SLOT_MS
    )
    member_indices, cluster_ids = cluster_by_position(device_windows, noise_settings)
    if not len(member_indices):
        return readings
    is_accepted = np.ones(len(device_windows), np.bool_)
    is_accepted[member_indices] = find_inliers(
        device_windows["level_db"][member_indices], cluster_ids, noise_settings
    )
    is_accepted[member_indices] |= np.bincount(cluster_ids)[cluster_ids] < MIN_CONSENSUS_DEVICES
    return readings.compress(is_accepted[window_indices])


def compute_h3_cells(lat: FloatArray, lon: FloatArray, resolution: int) -> NDArray[np.uint64]:
    """Return the H3 index at `resolution` of each position, given in degrees."""
    cells = map(latlng_to_cell, lat.tolist(), lon.tolist(), repeat(resolution))
    return np.fromiter(cells, np.uint64, len(lat))
