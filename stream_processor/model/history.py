"""The per-device and noise records from which results are computed, stored or replayed."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from edge_agent.schema import Correction
from stream_processor.model.localtime import HOUR_MS
from stream_processor.model.map_records import MapStatistics
from stream_processor.model.records import (
    CHECK_IN_DTYPE,
    READING_DTYPE,
    CalibrationArray,
    CheckInArray,
    ClusterArray,
    DailyExposureArray,
    ReadingArray,
    RecordArray,
    StayArray,
    concatenate_records,
)
from stream_processor.model.time_range import TimeRange

READINGS_PER_BLOCK = 200_000


@dataclass
class DeviceHistory:
    """Records of the devices in `names`, which is by device key. Open stays and days included."""

    names: dict[int, str] = field(default_factory=dict)
    stays: list[StayArray] = field(default_factory=list)
    exposure: list[DailyExposureArray] = field(default_factory=list)
    check_ins: CheckInArray = field(default_factory=lambda: np.empty(0, CHECK_IN_DTYPE))
    corrections: dict[int, list[Correction]] = field(default_factory=dict)
    travel_points: list[RecordArray] = field(default_factory=list)


class MapTables(NamedTuple):
    """The noise map's results. `offsets` has `device` keys, `offset_db` and `variance`."""

    cells: pl.DataFrame
    streets: pl.DataFrame | None
    offsets: pl.DataFrame


@dataclass
class NoiseHistory:
    """Readings, each array in order of time, and what remains of those that were finalized.

    With `calibrations`, the readings need only cover the period of interest: those offsets are
    used as they are, and the alerts are the stored ones. So is the map, with `stored_map`.
    """

    readings: list[ReadingArray] = field(default_factory=list)
    overrides_db: dict[int, float] = field(default_factory=dict)
    prior_calibrations: CalibrationArray | None = None
    calibrations: CalibrationArray | None = None
    stored_alerts: pl.DataFrame | None = None
    finalized_clusters: list[ClusterArray] = field(default_factory=list)
    map_statistics: MapStatistics = field(default_factory=MapStatistics)
    stored_map: MapTables | None = None

    def get_readings(self, start_ms: int, end_ms: int) -> ReadingArray:
        # bisect reads a few times in place, where NumPy would first copy the whole column.
        slices = (
            array[bisect_left(array["time"], start_ms) : bisect_left(array["time"], end_ms)]
            for array in self.readings
        )
        return concatenate_records(slices, READING_DTYPE)

    def split_into_ranges(self) -> Iterator[TimeRange]:
        """Yield ranges of whole hours that cover every window, of about READINGS_PER_BLOCK each."""
        counts = Counter[int]()
        for array in self.readings:
            hours, sizes = np.unique(array["time"] // HOUR_MS, return_counts=True)
            counts.update(dict(zip(hours.tolist(), sizes.tolist(), strict=True)))
        first_hour, last_hour, count = min(counts, default=0) - 1, max(counts, default=0), 0
        for hour in sorted(counts):
            count += counts[hour]
            if count >= READINGS_PER_BLOCK or hour == last_hour:
                yield TimeRange(first_hour * HOUR_MS, (hour + 1) * HOUR_MS)
                first_hour, count = hour + 1, 0
