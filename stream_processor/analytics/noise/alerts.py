"""Detection of cells and public stations that exceed a limit or their usual level.

`alert_slots` gives one level for each cell and slot. `alert_locations` decides whether a slot is
loud, against `alert_baselines`, and `alert_episodes` decides what may be published. The work and
the private state depend on the new slots only.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from h3.api.basic_int import cell_to_latlng, get_resolution, int_to_str, latlng_to_cell, str_to_int

from stream_processor.analytics.noise.alert_episodes import Episode
from stream_processor.analytics.noise.alert_locations import (
    Location,
    SlotLevel,
    get_hourly_limits_db,
)
from stream_processor.analytics.noise.alert_residences import (
    CORRECTION_PERIOD_MS,
    AlertCorrections,
    find_corrections,
    match_readings,
)
from stream_processor.analytics.noise.alert_slots import get_alert_resolution, iterate_cell_slots
from stream_processor.analytics.noise.alert_sources import SourceLocator
from stream_processor.analytics.noise.calibration_records import get_calibrations
from stream_processor.analytics.noise.clusters import BLUR_RESOLUTION
from stream_processor.analytics.noise.device_windows import (
    SLOT_MS,
    aggregate_by_device_window,
)
from stream_processor.analytics.noise.filters import select_street_readings
from stream_processor.analytics.residences import KNOWN_RESIDENCE, NO_RESIDENCES, ResidenceArray
from stream_processor.model.alert_ids import AlertId, format_station_location
from stream_processor.model.localtime import HOUR_MS, to_datetime, to_local_ms
from stream_processor.model.records import INDOORS, CalibrationArray, ReadingArray
from stream_processor.model.stations import compute_station_keys
from stream_processor.settings import Settings

ALERT_COLUMNS = pl.Schema(
    {
        "alert": pl.String(),
        "start": pl.Int64(),
        "end": pl.Int64(),
        "cell": pl.String(),
        "lat": pl.Float64(),
        "lon": pl.Float64(),
        "level_db": pl.Float64(),
        "usual_db": pl.Float64(),
        "devices": pl.Int64(),
        "source_lat": pl.Float64(),
        "source_lon": pl.Float64(),
        "limit_db": pl.Float64(),
        "station": pl.String(),
    }
)

MAX_REPORT_INTERVAL_MS = HOUR_MS


@dataclass
class _Station:
    location: Location = field(default_factory=lambda: Location(min_devices=1))
    last_slot_ms: int | None = None
    last_interval_ms: int = SLOT_MS

    def advance_to(self, slot_ms: int) -> int:
        """Return the duration that the report in `slot_ms` stands for. One gap does not count."""
        interval_ms = SLOT_MS if self.last_slot_ms is None else slot_ms - self.last_slot_ms
        duration_ms = min(interval_ms, self.last_interval_ms, MAX_REPORT_INTERVAL_MS)
        self.last_slot_ms, self.last_interval_ms = slot_ms, interval_ms
        return duration_ms


class AlertDetector:
    """Maintains the baselines and episodes of all locations.

    Both `detect_*` methods return one row of `ALERT_COLUMNS` for each alert that starts or
    continues. A continuing alert is returned again with the same id and a later `end`.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._timezone = settings, settings.timezone
        self._limits_db = get_hourly_limits_db(settings.noise)
        self._station_keys = compute_station_keys(settings.stations.public)
        self._station_names = dict(
            zip(self._station_keys.tolist(), settings.stations.public, strict=True)
        )
        self._stations: dict[int, _Station] = {}
        self._cells: dict[int, Location] = {}
        self._active_cells: set[int] = set()  # The other cells are idle.
        self._residences = NO_RESIDENCES
        self._correctable_episodes: dict[str, Episode] = {}  # by alert id

    @property
    def ready_cell_count(self) -> int:
        """The number of cells whose baseline is ready for at least one hour of the day."""
        return sum(location.baseline.is_ready for location in self._cells.values())

    def detect_alerts(
        self, readings: ReadingArray, start_ms: int, end_ms: int, calibrations: CalibrationArray
    ) -> pl.DataFrame:
        """Evaluate the cells for a period of complete slots. Periods must arrive in time order.

        Args:
            readings: Uncalibrated readings. Those outside the period are ignored, and so are those
                of public stations, whose known levels could be subtracted from a cell's.
            start_ms: The inclusive start of the period, in epoch milliseconds.
            end_ms: The exclusive end of the period.
            calibrations: The microphone offsets to apply.
        """
        is_selected = (readings["time"] >= start_ms) & (readings["time"] < end_ms)
        readings = readings.compress(is_selected & ~np.isin(readings["device"], self._station_keys))
        street_readings = select_street_readings(readings, calibrations, self._settings.noise)
        statuses = match_readings(street_readings, self._residences)
        street_readings["near_sleep_location"] = statuses == KNOWN_RESIDENCE
        indoor_readings = readings.compress(readings["surroundings"] == INDOORS)
        locator = SourceLocator(street_readings, self._residences, self._settings)
        episode_cells = [cell for cell in self._active_cells if self._cells[cell].episode]
        rows = {}
        for cell, slot, device_windows in iterate_cell_slots(
            street_readings, indoor_readings, calibrations, episode_cells, self._settings
        ):
            if cell not in self._cells:
                self._cells[cell] = Location(self._settings.privacy.min_devices)
            self._active_cells.add(cell)
            location = self._cells[cell]
            is_updated = self._add_slot(location, slot)
            if location.episode and location.episode.last_end_ms > slot.start_ms:
                location.episode.add_positions(device_windows)
                locator.update_source(location.episode, slot.start_ms, device_windows, is_updated)
            if location.episode and is_updated:
                row = _build_row(int_to_str(cell), location.episode, cell, cell_to_latlng(cell))
                rows[row["alert"]] = row
                if get_resolution(cell) != BLUR_RESOLUTION:
                    self._correctable_episodes[row["alert"]] = location.episode
        self.expire_state(end_ms)
        return self._build_table(rows.values())

    def detect_station_alerts(
        self, readings: ReadingArray, end_ms: int, calibrations: CalibrationArray
    ) -> pl.DataFrame:
        """Evaluate each public station's slots before `end_ms` that follow its last evaluated one.

        Each station has its own position in time, because a meter reports an hour after its start.
        """
        is_selected = np.isin(readings["device"], self._station_keys) & (readings["time"] < end_ms)
        readings = readings.compress(is_selected)
        if not len(readings):
            return self._build_table([])
        calibrations = get_calibrations(readings["device"], calibrations)
        readings["level_db"] += calibrations["offset_db"] * calibrations["has_override"]
        windows, _ = aggregate_by_device_window(readings, readings["time"] // SLOT_MS * SLOT_MS)
        hours = (to_local_ms(windows["window"], self._timezone) // HOUR_MS).tolist()
        rows, fields = {}, windows[["window", "device", "lat", "lon", "level_db"]].tolist()
        for (slot_ms, key, lat, lon, level_db), hour in zip(fields, hours, strict=True):
            if key not in self._stations:
                self._stations[key] = _Station()
            station = self._stations[key]
            if station.last_slot_ms is not None and slot_ms <= station.last_slot_ms:
                continue
            slot = SlotLevel(slot_ms, station.advance_to(slot_ms), hour, level_db, [key].copy)
            if self._add_slot(station.location, slot) and (episode := station.location.episode):
                cell = latlng_to_cell(lat, lon, get_alert_resolution(self._settings))
                row = _build_row(format_station_location(key), episode, cell, (lat, lon))
                rows[row["alert"]] = row | {"station": self._station_names[key]}
        return self._build_table(rows.values())

    def update_residences(self, residences: ResidenceArray) -> AlertCorrections:
        """Use `residences` from now on, and return the recent alerts that they change."""
        self._residences = residences
        episodes = self._correctable_episodes
        corrections = find_corrections(episodes, residences, self._settings.pois.sleeper_share)
        for alert_id in corrections.blurred_ids:
            location = self._cells.get(str_to_int(AlertId.from_string(alert_id).location))
            if location and location.episode is episodes[alert_id]:
                location.episode = None  # Its next update would publish the old id again.
            del episodes[alert_id]
        return corrections

    def expire_state(self, time_ms: int) -> None:
        """Drop the cells' private state that no slot from `time_ms` on can need."""
        self._correctable_episodes = {
            alert_id: episode
            for alert_id, episode in self._correctable_episodes.items()
            if episode.end_ms > time_ms - CORRECTION_PERIOD_MS
        }
        if not self._active_cells:
            return
        local_hour = int(to_local_ms(np.array([time_ms]), self._timezone)[0]) // HOUR_MS
        for cell in list(self._active_cells):
            self._cells[cell].expire_state(time_ms, local_hour)
            if self._cells[cell].is_idle:
                self._active_cells.remove(cell)
                if self._cells[cell].baseline.is_empty:
                    del self._cells[cell]

    def erase_devices(self, device_keys: Iterable[int]) -> None:
        """Remove the devices' keys and readings, and the whole state of those that are stations."""
        keys = frozenset(device_keys)
        for cell in self._active_cells:
            self._cells[cell].erase_devices(keys)
        for episode in self._correctable_episodes.values():
            episode.erase_devices(keys)
        is_erased = np.isin(self._residences["device"], np.fromiter(keys, np.uint64))
        self._residences = self._residences[~is_erased]
        for key in keys:
            self._stations.pop(key, None)

    def _add_slot(self, location: Location, slot: SlotLevel) -> bool:
        limit_db = self._limits_db[slot.local_hour % 24]
        return location.add_slot(slot, self._settings.noise.alert_db, limit_db)

    def _build_table(self, rows: Iterable[dict[str, Any]]) -> pl.DataFrame:
        table = pl.DataFrame(list(rows), ALERT_COLUMNS)
        return table.with_columns(to_datetime(pl.col("start", "end"), self._timezone))


def _build_row(
    location_id: str, episode: Episode, cell: int, position: tuple[float, float]
) -> dict[str, Any]:
    source_lat, source_lon = np.round(episode.source, 6) if episode.source else (None, None)
    # An episode of a rise can have single slots above the limit, and a mean below it.
    exceeds_limit = episode.limit_db is not None and episode.level_db >= episode.limit_db
    return {
        "alert": str(AlertId(location_id, episode.start_ms // 1000)),
        "start": episode.start_ms,
        "end": episode.end_ms,
        "cell": int_to_str(cell),
        "lat": round(position[0], 6),
        "lon": round(position[1], 6),
        "level_db": round(episode.level_db, 2),
        "usual_db": episode.usual_db,
        "devices": episode.device_count,
        "source_lat": source_lat,
        "source_lon": source_lon,
        "limit_db": episode.limit_db if exceeds_limit or episode.usual_db is None else None,
    }
