"""Aggregation to one record per device and window, so that the sample rate has no weight."""

import numpy as np
from numpy.typing import NDArray

from stream_processor.analytics.acoustics import compute_mean_level_db, to_energy
from stream_processor.analytics.geo.distance import compute_haversine_m, wrap_degrees
from stream_processor.analytics.kernels import compile_kernel
from stream_processor.model.records import E7, OUTDOORS, UNKNOWN, ReadingArray, RecordArray
from stream_processor.settings.noise import NoiseSettings

SLOT_MS = 300_000  # Colocations, the noise map and alerts use windows of this length.
MAX_DISPLACEMENT_M = 60.0
MIN_FIX_ERROR_M = 3.0

type DeviceWindowArray = RecordArray
DEVICE_WINDOW_DTYPE = np.dtype(
    [
        ("window", "<i8"),
        ("device", "<u8"),
        ("lat", "<f8"),
        ("lon", "<f8"),
        ("level_db", "<f8"),
        ("near_sleep_location", "?"),
    ],
    align=True,
)


def select_usable_readings(
    readings: ReadingArray,
    start_ms: int,
    end_ms: int,
    noise_settings: NoiseSettings,
    include_all_environments: bool = False,
) -> ReadingArray:
    """Return the readings from `start_ms` up to `end_ms` that meet `noise.max_accuracy_m`.

    Indoor and in-vehicle readings are excluded unless `include_all_environments` is true.
    """
    is_usable = (readings["time"] >= start_ms) & (readings["time"] < end_ms)
    is_usable &= readings["accuracy_m"] <= noise_settings.max_accuracy_m
    if not include_all_environments:
        is_usable &= (readings["surroundings"] == UNKNOWN) | (readings["surroundings"] == OUTDOORS)
    return readings.compress(is_usable)


def find_run_bounds(*sorted_keys: NDArray[np.integer]) -> NDArray[np.int64]:
    """Return the start index of each run of equal keys, followed by the end of the last run."""
    is_boundary = np.zeros(len(sorted_keys[0]) + 1, np.bool_)
    is_boundary[0] = is_boundary[-1] = True
    for key in sorted_keys:
        is_boundary[1:-1] |= key[1:] != key[:-1]
    return np.flatnonzero(is_boundary)


def aggregate_by_device_window(
    readings: ReadingArray, window_ids: NDArray[np.int64]
) -> tuple[DeviceWindowArray, NDArray[np.int64]]:
    """Aggregate `readings` by device and window. `window_ids` holds each reading's window.

    Returns:
        The records, sorted by window and device, and the index of each reading's record.
    """
    order = np.lexsort((readings["time"], readings["device"], window_ids))
    bounds = find_run_bounds(window_ids[order], readings["device"][order])
    device_windows = np.empty(len(bounds) - 1, DEVICE_WINDOW_DTYPE)
    device_windows["window"] = window_ids[order[bounds[:-1]]]
    _fill_device_windows(readings.take(order), bounds, device_windows)
    window_indices = np.empty(len(readings), np.int64)
    window_indices[order] = np.arange(len(device_windows)).repeat(np.diff(bounds))
    return device_windows, window_indices


@compile_kernel
def _fill_device_windows(
    readings: ReadingArray, bounds: NDArray[np.int64], device_windows: DeviceWindowArray
) -> None:
    """Average each run's readings that are within `MAX_DISPLACEMENT_M` of its middle reading.

    A moving device is therefore placed where it was halfway, with the level measured near there.
    """
    for index in range(len(device_windows)):
        middle_reading = readings[(bounds[index] + bounds[index + 1]) // 2]
        lat, lon = middle_reading["lat_e7"] / E7, middle_reading["lon_e7"] / E7
        lat_sum = lon_sum = total_weight = energy = count = 0.0
        for row in range(bounds[index], bounds[index + 1]):
            reading_lat, reading_lon = readings[row]["lat_e7"] / E7, readings[row]["lon_e7"] / E7
            if compute_haversine_m(lat, lon, reading_lat, reading_lon) <= MAX_DISPLACEMENT_M:
                weight = 1 / (MIN_FIX_ERROR_M**2 + float(readings[row]["accuracy_m"]) ** 2)
                lat_sum += weight * (reading_lat - lat)
                lon_sum += weight * wrap_degrees(reading_lon - lon)
                total_weight += weight
                energy += to_energy(float(readings[row]["level_db"]))
                count += 1
        device_window = device_windows[index]
        device_window["device"] = middle_reading["device"]
        device_window["near_sleep_location"] = middle_reading["near_sleep_location"]
        device_window["lat"] = lat + lat_sum / total_weight
        device_window["lon"] = wrap_degrees(lon + lon_sum / total_weight)
        device_window["level_db"] = compute_mean_level_db(energy, count)
