"""The inputs of the crowd operators."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from stream_processor.model.map_records import MapStatistics
from stream_processor.model.records import (
    CalibrationArray,
    CheckInArray,
    ReadingArray,
    RecordArray,
    StayArray,
    select_records,
)
from stream_processor.model.samples import CHECK_IN_COLUMNS
from stream_processor.model.time_range import TimeRange


def build_check_in_table(check_ins: CheckInArray) -> pl.DataFrame:
    """Return `check_ins` with CHECK_IN_COLUMNS and `received_day`."""
    schema = pl.Schema({**CHECK_IN_COLUMNS, "received_day": pl.UInt16()})
    return pl.DataFrame({name: check_ins[name].tolist() for name in schema}, schema).fill_nan(None)


@dataclass(frozen=True)
class VisitsChanged:
    """New or changed stays and check-ins. Erasures apply first, then removed stays."""

    stays: StayArray
    check_ins: CheckInArray
    removed_stays: StayArray | None = None
    erased_keys: Sequence[int] = ()


@dataclass(frozen=True)
class ReadingBlock:
    """All current readings of `time_range`. It replaces any earlier block of that range.

    `readings` may also have those around `time_range` that its noise windows depend on.
    """

    time_range: TimeRange
    readings: ReadingArray

    def select_readings(self, time_range: TimeRange) -> ReadingArray:
        mask = time_range.contains_time(self.readings["time"])
        return self.readings if mask.all() else select_records(self.readings, mask)


@dataclass(frozen=True)
class BlocksRemoved:
    """The readings of these blocks have been finalized."""

    time_ranges: Sequence[TimeRange]


@dataclass(frozen=True)
class CalibrationsChanged:
    calibrations: CalibrationArray


@dataclass(frozen=True)
class ResidencesChanged:
    residences: RecordArray


@dataclass(frozen=True)
class OverridesChanged:
    """Every calibration override, in decibels by device key."""

    overrides_db: Mapping[int, float]


@dataclass(frozen=True)
class DevicesErased:
    device_keys: Sequence[int]


@dataclass(frozen=True)
class RetentionAdvanced:
    """Every partition has reached the receive day `today`, counted from 1970."""

    today: int


@dataclass(frozen=True)
class PoiTypesRequested:
    """The next computation should also cluster all POIs into types."""


@dataclass(frozen=True)
class StatisticsAdded:
    """The noise map's statistics of more finalized days. `devices` and `pending` are complete.

    Unlike other events, it must be applied only once, unless `replaces_all` is true.
    """

    statistics: MapStatistics
    replaces_all: bool = False
