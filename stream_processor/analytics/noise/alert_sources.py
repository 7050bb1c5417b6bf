"""Locates the source of an alert during its first hour, unless that would reveal a residence."""

import functools
from collections import Counter

import numpy as np

from stream_processor.analytics.geo.projection import project_to_meters
from stream_processor.analytics.noise.alert_episodes import Episode
from stream_processor.analytics.noise.alert_residences import match_readings, must_hide_source
from stream_processor.analytics.noise.device_windows import (
    SLOT_MS,
    DeviceWindowArray,
    aggregate_by_device_window,
)
from stream_processor.analytics.noise.sources import MAX_DISTANCE_M, locate_source
from stream_processor.analytics.residences import ResidenceArray
from stream_processor.model.arrays import IntArray
from stream_processor.model.earth import METERS_PER_DEGREE
from stream_processor.model.records import E7, READING_DTYPE, ReadingArray, concatenate_records
from stream_processor.settings import Settings

LOCALIZATION_PERIOD_MS = 12 * SLOT_MS
NEARBY_RADIUS_M = 200.0
# A fit takes about 10 ms. An event that raises more alerts than this has no single source.
MAX_FITS_PER_SLOT = 100
LAT_KEY_BITS = 32


class ReadingIndex:
    """Finds the readings of one slot near a position. It sorts them when it is first used."""

    def __init__(self, readings: ReadingArray) -> None:
        self._readings = readings

    def find_nearby(self, slot_ms: int, lat: float, lon: float, radius_m: float) -> ReadingArray:
        order, keys = self._sorted_keys
        key = (slot_ms // SLOT_MS << LAT_KEY_BITS) + round(lat * E7)
        radius_e7 = round(radius_m / METERS_PER_DEGREE * E7)
        start, end = np.searchsorted(keys, [key - radius_e7, key + radius_e7])
        band = self._readings.take(order[start:end])
        return band.compress(_compute_distances_m(band, lat, lon) <= radius_m)

    @functools.cached_property
    def _sorted_keys(self) -> tuple[IntArray, IntArray]:
        """The order of the readings by slot and latitude, and their keys in that order."""
        keys = (self._readings["time"] // SLOT_MS << LAT_KEY_BITS) + self._readings["lat_e7"]
        order = np.argsort(keys, kind="stable")
        return order, keys[order]


class SourceLocator:
    """Updates the sources of episodes from one period's calibrated readings."""

    def __init__(
        self, readings: ReadingArray, residences: ResidenceArray, settings: Settings
    ) -> None:
        self._index, self._residences = ReadingIndex(readings), residences
        self._min_devices = settings.privacy.min_devices
        self._sleeper_share = settings.pois.sleeper_share
        self._fit_counts = Counter[int]()

    def update_source(
        self, episode: Episode, slot_ms: int, cell_windows: DeviceWindowArray, is_updated: bool
    ) -> None:
        """Add the readings around `cell_windows`, and fit again if the alert `is_updated`.

        The fit uses each device's mean level since the start of the episode.
        """
        episode.localization_end_ms = (
            episode.localization_end_ms or slot_ms + LOCALIZATION_PERIOD_MS
        )
        if slot_ms >= episode.localization_end_ms:
            episode.nearby_readings = episode.nearby_readings[:0].copy()
            return
        self._fit_counts[slot_ms] += 1
        if self._fit_counts[slot_ms] > MAX_FITS_PER_SLOT:
            return
        median_index = np.argsort(cell_windows["level_db"], kind="stable")[len(cell_windows) // 2]
        lat, lon = cell_windows["lat"][median_index], cell_windows["lon"][median_index]
        readings = episode.nearby_readings = concatenate_records(
            [episode.nearby_readings, self._index.find_nearby(slot_ms, lat, lon, NEARBY_RADIUS_M)],
            READING_DTYPE,
        )
        if not is_updated or episode.usual_db is None:
            return
        devices, _ = aggregate_by_device_window(readings, np.zeros(len(readings), np.int64))
        source = locate_source(devices, lat, lon, episode.usual_db, self._min_devices)
        episode.source = source or episode.source
        if episode.source and self._is_near_residence(readings, *episode.source):
            episode.source = None

    def _is_near_residence(self, readings: ReadingArray, lat: float, lon: float) -> bool:
        readings = readings.compress(_compute_distances_m(readings, lat, lon) <= MAX_DISTANCE_M)
        last_rows = np.unique(readings["device"][::-1], return_index=True)[1]
        statuses = match_readings(readings[::-1].take(last_rows), self._residences)
        return must_hide_source(statuses, self._sleeper_share)


def _compute_distances_m(readings: ReadingArray, lat: float, lon: float) -> np.ndarray:
    return np.abs(project_to_meters(readings["lat_e7"] / E7, readings["lon_e7"] / E7, lat, lon))
