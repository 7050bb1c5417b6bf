"""The tables of the history. docs/history.md describes their files.

A field can be added to a dtype without a migration: older files read it as missing.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from stream_processor.analytics.device import DAILY_EXPOSURE_DTYPE, DEVICE_STATE_DTYPE
from stream_processor.analytics.mobility.travel_points import TRAVEL_POINT_DTYPE
from stream_processor.analytics.noise.alerts import ALERT_COLUMNS
from stream_processor.analytics.noise.clusters import CLUSTER_DTYPE
from stream_processor.model.arrays import IntArray
from stream_processor.model.indoor import INDOOR_SAMPLE_DTYPE
from stream_processor.model.localtime import DAY_MS
from stream_processor.model.map_records import (
    CITY_STATISTIC_DTYPE,
    DEVICE_STATISTIC_DTYPE,
    INTERVAL_DTYPE,
    OBSERVATION_DTYPE,
    SPOT_STATISTIC_DTYPE,
)
from stream_processor.model.records import (
    CHECK_IN_DTYPE,
    CORRECTION_DTYPE,
    DEVICE_SAMPLE_DTYPE,
    READING_DTYPE,
    STAY_DTYPE,
    RecordArray,
)
from stream_processor.settings.namespace import RetentionSettings

# A device's state after its sample of `time`. It can be continued only while all later samples
# are retained, and `oldest_sample_day` is the earliest receive day among those.
STATE_SNAPSHOT_DTYPE = np.dtype(
    [
        ("device", "<u8"),
        ("time", "<i8"),
        ("received_day", "<u2"),  # of the device's newest sample at that time
        ("oldest_sample_day", "<u2"),
        ("state", f"V{DEVICE_STATE_DTYPE.itemsize}"),
    ]
)
_FIELD_TYPES = {pl.String(): "O", pl.Int64(): "<i8", pl.Float64(): "<f8", pl.Boolean(): "?"}
# `device` is the key of a station, so that its erasure deletes its alerts, or else 0.
ALERT_DTYPE = np.dtype(
    [("device", "<u8")] + [(name, _FIELD_TYPES[kind]) for name, kind in ALERT_COLUMNS.items()]
)

# The items of one message that were not stored. `time` is the receipt, and `code` is a
# `RejectionCode` or `skipped`. `reason` is null unless it says more than the code's message.
REJECTION_DTYPE = np.dtype(
    [("device", "<u8"), ("time", "<i8"), ("code", "O"), ("reason", "O"), ("count", "<u4")]
)


@dataclass(frozen=True, eq=False)
class Table:
    """The definition of one table.

    Attributes:
        key: The fields that identify a row, so that a later one replaces or deletes it. Rows of a
            table without a key are never changed.
        time_field: Unix milliseconds, or a local day if it is `day`. It must be part of any key.
        end_field: The end of a row that is an interval. Shortening a row needs a deletion of the
            old version in the same batch, so that queries of the old interval find the change.
        get_retention_days: The days after receipt for which a row is kept.
        is_read_by_time: Files are sorted by time, instead of by device and then time.
    """

    name: str
    dtype: np.dtype[np.void]
    key: tuple[str, ...]
    time_field: str = "time"
    end_field: str | None = None
    get_retention_days: Callable[[RetentionSettings], int] = lambda days: days.results_days
    is_read_by_time: bool = False

    @property
    def has_devices(self) -> bool:
        return "device" in (self.dtype.names or ())

    def create_records(self, count: int = 0) -> RecordArray:
        return np.zeros(count, self.dtype)

    def get_intervals_ms(self, records: RecordArray) -> tuple[IntArray, IntArray]:
        """Return the first and last time of each row. A day gets a margin for any time zone."""
        times = records[self.time_field].astype(np.int64, copy=False)
        if self.time_field == "day":
            return (times - 1) * DAY_MS, (times + 2) * DAY_MS
        return times, records[self.end_field] if self.end_field else times


SAMPLES = Table(
    "samples", DEVICE_SAMPLE_DTYPE, (), get_retention_days=lambda days: days.archive_days
)
INDOOR_SAMPLES = Table(
    "indoor_samples",
    INDOOR_SAMPLE_DTYPE,
    (),
    get_retention_days=lambda days: days.archive_days,
    is_read_by_time=True,
)
STATE_SNAPSHOTS = Table(
    "state_snapshots",
    STATE_SNAPSHOT_DTYPE,
    ("device", "time"),
    get_retention_days=lambda days: days.late_sample_days,
)
# Its partitions are deleted when they have been finalized, which can be later than this.
READINGS = Table(
    "readings",
    READING_DTYPE,
    ("device", "time"),
    get_retention_days=lambda days: days.samples_days,
    is_read_by_time=True,
)
STAYS = Table("stays", STAY_DTYPE, ("device", "start"), "start", "end")
TRAVEL_POINTS = Table("travel_points", TRAVEL_POINT_DTYPE, ("device", "time"))
EXPOSURE = Table("exposure", DAILY_EXPOSURE_DTYPE, ("device", "day"), "day")
CHECK_INS = Table("check_ins", CHECK_IN_DTYPE, ("device", "time"))
CORRECTIONS = Table("corrections", CORRECTION_DTYPE, ("device", "time", "indoor", "public", "mode"))
REJECTIONS = Table(
    "rejections", REJECTION_DTYPE, (), get_retention_days=lambda days: days.samples_days
)
CLUSTERS = Table("clusters", CLUSTER_DTYPE, (), "start", is_read_by_time=True)
ALERTS = Table("alerts", ALERT_DTYPE, ("alert",), "start", "end", is_read_by_time=True)

# The noise map's finalized statistics. A day's rows are in the partition of its readings.
MAP_SPOTS = Table("map_spots", SPOT_STATISTIC_DTYPE, (), is_read_by_time=True)
MAP_CITY = Table("map_city", CITY_STATISTIC_DTYPE, (), is_read_by_time=True)
MAP_INTERVALS = Table("map_intervals", INTERVAL_DTYPE, (), "start", is_read_by_time=True)
MAP_AVERAGES = Table(
    "map_averages", INTERVAL_DTYPE, (), "start", is_read_by_time=True
)  # format 1's
MAP_DEVICE_DAYS = 30  # after finalization, for the two tables that have devices
MAP_OFFSETS, MAP_PENDING = (
    Table(name, dtype, (), get_retention_days=lambda days: days.samples_days + MAP_DEVICE_DAYS)
    for name, dtype in (("map_offsets", DEVICE_STATISTIC_DTYPE), ("map_pending", OBSERVATION_DTYPE))
)

TABLES = {
    table.name: table
    for table in (
        SAMPLES,
        INDOOR_SAMPLES,
        STATE_SNAPSHOTS,
        READINGS,
        STAYS,
        TRAVEL_POINTS,
        EXPOSURE,
        CHECK_INS,
        CORRECTIONS,
        REJECTIONS,
        CLUSTERS,
        ALERTS,
        MAP_SPOTS,
        MAP_CITY,
        MAP_INTERVALS,
        MAP_AVERAGES,
        MAP_OFFSETS,
        MAP_PENDING,
    )
}
