"""Reduces readings to observations: one device's level at one spot, for at most 30 seconds.

An observation depends only on the device's readings in the same UTC hour. A later reading can
change the `level_db` of the device's last observation, and nothing else that is already there.
"""

import numpy as np

from stream_processor.analytics.geo.cartesian import convert_to_cartesian
from stream_processor.analytics.noise.filters import compute_h3_cells
from stream_processor.analytics.noise_map.grid import compute_spots
from stream_processor.analytics.noise_map.runs import (
    mark_run_starts,
    sort_by_keys,
    sum_by_index,
)
from stream_processor.model.arrays import BoolArray, FloatArray
from stream_processor.model.localtime import HOUR_MS
from stream_processor.model.map_records import (
    OBSERVATION_DTYPE,
    PASSING,
    PRIVATE_STATION,
    PUBLIC_STATION,
    STATIONARY,
    STATIONARY_OUTDOORS,
    ObservationArray,
)
from stream_processor.model.records import (
    E7,
    OUTDOORS,
    UNKNOWN,
    ReadingArray,
    select_records,
)
from stream_processor.model.stations import compute_station_keys
from stream_processor.settings import Settings

OBSERVATION_MS = 30_000
MAX_CONTINUOUS_GAP_MS = 5_000
MIN_SPEED_MPS, MAX_SPEED_MPS, MIN_STEP_M = 0.3, 9.0, 20.0


def reduce_readings(readings: ReadingArray, settings: Settings) -> ObservationArray:
    """Return the observations of `readings`, which must cover whole UTC hours, sorted by cell."""
    station_keys = compute_station_keys(settings.stations.private + settings.stations.public)
    is_usable = readings["accuracy_m"] <= settings.noise.max_accuracy_m
    readings = select_records(readings, is_usable | np.isin(readings["device"], station_keys))
    readings = select_records(readings, sort_by_keys(readings["device"], readings["time"]))
    device_keys, times_ms = readings["device"], readings["time"]
    is_outdoors = readings["surroundings"] == OUTDOORS
    is_candidate = is_outdoors | (readings["surroundings"] == UNKNOWN)
    # A phone that records every second under an open sky is taking a measurement, even at rest.
    is_passing = is_outdoors & ~mark_run_starts(device_keys, times_ms // HOUR_MS)
    is_passing[1:] &= np.diff(times_ms) <= MAX_CONTINUOUS_GAP_MS
    is_passing |= readings["is_moving"]

    is_start = mark_run_starts(device_keys, times_ms // OBSERVATION_MS, is_candidate, is_passing)
    indices = is_start.cumsum() - 1
    energy = sum_by_index(indices, 10 ** (readings["level_db"].astype(np.float64) / 10))
    first = select_records(readings, is_start)
    lat, lon = first["lat_e7"] / E7, first["lon_e7"] / E7
    observations = np.zeros(len(first), OBSERVATION_DTYPE)
    observations["device"], observations["time"] = first["device"], first["time"]
    observations["level_db"] = 10 * np.log10(energy / np.bincount(indices))
    observations["first_level_db"] = first["level_db"]

    is_passing, is_kept = is_passing[is_start], is_candidate[is_start]
    has_moved, is_plausible = _compare_with_previous(first, lat, lon)
    is_unlabeled = ~is_passing
    # The first position after a step may be inside the destination, so a second step must follow.
    is_between_steps = is_unlabeled & is_plausible & np.roll(is_plausible, -1)
    observations["delay_ms"] = is_between_steps * (np.roll(first["time"], -1) - first["time"])
    is_kept &= ~(is_unlabeled & has_moved) | is_between_steps
    observations["kind"] = np.select(
        [is_passing | is_between_steps, is_outdoors[is_start]],
        [PASSING, STATIONARY_OUTDOORS],
        STATIONARY,
    )
    for kind, names in (
        (PRIVATE_STATION, settings.stations.private),
        (PUBLIC_STATION, settings.stations.public),
    ):
        is_station = np.isin(first["device"], compute_station_keys(names))
        observations["kind"][is_station], observations["delay_ms"][is_station] = kind, 0
        is_kept |= is_station

    observations, lat, lon = select_records(observations, is_kept), lat[is_kept], lon[is_kept]
    observations["cell"] = compute_h3_cells(lat, lon, settings.noise.h3_resolution)
    observations["spot"] = compute_spots(lat, lon)
    return select_records(observations, sort_by_keys(observations["cell"]))


def _compare_with_previous(
    readings: ReadingArray, lat: FloatArray, lon: FloatArray
) -> tuple[BoolArray, BoolArray]:
    """Return whether each device has moved since its last row, and whether not by vehicle."""
    step_m = np.linalg.norm(np.diff(convert_to_cartesian(lat, lon), axis=0), axis=1)
    elapsed_s = np.diff(readings["time"]) / 1000
    accuracy_m = readings["accuracy_m"].astype(np.float64)
    error_m = 2 * np.hypot(accuracy_m[1:], accuracy_m[:-1])
    has_moved = ~mark_run_starts(readings["device"], readings["time"] // HOUR_MS)
    has_moved[1:] &= step_m > np.maximum(error_m, MIN_SPEED_MPS * elapsed_s).clip(MIN_STEP_M)
    is_plausible = has_moved.copy()
    is_plausible[1:] &= step_m < MAX_SPEED_MPS * elapsed_s
    return has_moved, is_plausible
