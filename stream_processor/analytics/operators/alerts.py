"""The operator of the `alerts` view."""

from collections.abc import Iterable
from typing import override

import numpy as np
import polars as pl
from h3.api.basic_str import get_resolution

from stream_processor.analytics import noise
from stream_processor.analytics.noise.alert_residences import CORRECTION_PERIOD_MS, AlertCorrections
from stream_processor.analytics.noise.alert_slots import get_alert_resolution
from stream_processor.analytics.noise.clusters import BLUR_RESOLUTION
from stream_processor.analytics.operators.base import Operator
from stream_processor.analytics.residences import ResidenceArray
from stream_processor.model.events import CalibrationsChanged, ReadingBlock
from stream_processor.model.records import READING_DTYPE, ReadingArray
from stream_processor.settings import Settings

AlertEvent = ReadingBlock | CalibrationsChanged


class AlertOperator(Operator[AlertEvent, pl.DataFrame, int]):
    """Evaluates each slot once, so blocks must be of complete slots, and come in order of time.

    Only a public station's reports count if they come late, as `apply_late_readings` describes.

    The result has the alerts that began or continued. The snapshot is `evaluated_until_ms`.
    """

    def __init__(self, settings: Settings) -> None:
        self._detector = noise.AlertDetector(settings)
        self._calibrations = noise.NO_CALIBRATIONS
        self.evaluated_until_ms = 0
        self._tables: list[pl.DataFrame] = []

    @override
    def apply(self, events: Iterable[AlertEvent]) -> None:
        for event in events:
            match event:
                case ReadingBlock(time_range, readings):
                    start_ms = max(time_range.start_ms, self.evaluated_until_ms)
                    if start_ms < (end_ms := time_range.end_ms):
                        self.evaluated_until_ms = end_ms
                        self._evaluate_period(readings, start_ms, end_ms)
                case CalibrationsChanged(calibrations):
                    self._calibrations = calibrations

    def _evaluate_period(self, readings: ReadingArray, start_ms: int, end_ms: int) -> None:
        self._tables.append(
            self._detector.detect_alerts(readings, start_ms, end_ms, self._calibrations)
        )
        self.apply_late_readings(readings)

    def apply_late_readings(self, readings: ReadingArray) -> None:
        """Evaluate the public stations' `readings` before `evaluated_until_ms`.

        A station's report counts unless a later one of that station has been evaluated.
        """
        end_ms = self.evaluated_until_ms
        self._tables.append(
            self._detector.detect_station_alerts(readings, end_ms, self._calibrations)
        )

    def update_residences(self, residences: ResidenceArray) -> AlertCorrections:
        """Use `residences` for later slots, and return the corrections of earlier results."""
        return self._detector.update_residences(residences)

    def erase_devices(self, device_keys: Iterable[int]) -> None:
        keys = np.fromiter(device_keys, np.uint64)
        self._detector.erase_devices(keys.tolist())
        self._calibrations = self._calibrations[~np.isin(self._calibrations["device"], keys)]

    def expire_state(self) -> None:
        """Drop every device key and reading that open episodes and hours hold."""
        self._detector.expire_state(self.evaluated_until_ms + 2 * CORRECTION_PERIOD_MS)

    @override
    def compute(self) -> pl.DataFrame:
        no_readings = np.empty(0, READING_DTYPE)
        tables = self._tables or [
            self._detector.detect_alerts(no_readings, 0, 0, self._calibrations)
        ]
        self._tables = []
        return merge_alerts(tables)

    @override
    def snapshot(self) -> int:
        return self.evaluated_until_ms

    @override
    def restore(self, snapshot: int) -> None:
        self.evaluated_until_ms = snapshot


def merge_alerts(tables: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Return each alert's last version, in order of time."""
    return pl.concat(tables).unique("alert", keep="last").sort("start", "alert")


def select_public_alerts(stored: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Return the `stored` alerts that today's settings allow, in local time."""
    resolutions = (get_alert_resolution(settings), BLUR_RESOLUTION)
    has_resolution = pl.Series(
        [get_resolution(cell) in resolutions for cell in stored["cell"]], dtype=pl.Boolean
    )
    is_public = (
        pl.when(pl.col("station").is_null())
        .then(has_resolution & (pl.col("devices") >= settings.privacy.min_devices))
        .otherwise(pl.col("station").is_in(list(settings.stations.public)))
    )
    alerts = stored.filter(is_public).select(noise.ALERT_COLUMNS.names())
    local_times = pl.col("start", "end").dt.convert_time_zone(settings.timezone)
    return merge_alerts([alerts.with_columns(local_times)])
