"""A fixed-lag smoother, which estimates each position once, from the samples around it.

A sample is final once its device has one that is `LAG_MS` later, or `LAG_MS` after its receipt. Its
position then comes from `smooth_tracks` over the device's recent samples, and is never revised.
"""

from collections.abc import Collection

import numpy as np
import polars as pl

from stream_processor.analytics.indoor.records import IndoorRecords
from stream_processor.analytics.indoor.tracks import (
    MAX_GAP_S,
    build_indoor_records,
    estimate_position_error_m,
    smooth_tracks,
)
from stream_processor.model.indoor import INDOOR_SAMPLE_COLUMNS
from stream_processor.model.localtime import to_datetime

LAG_MS = 6000
CONTEXT_MS = 120_000  # of final samples, from which the error and stationary periods are found
MAX_GAP_MS = round(MAX_GAP_S * 1000)
# A device is present until it has missed this many samples, but for at least the minimum.
MISSED_SAMPLE_COUNT, MIN_PRESENCE_MS, SINGLE_SAMPLE_PRESENCE_MS = 3, 12_000, 60_000
POSITION_COLUMNS = ("device", "time", "x_m", "y_m", "floor")


def convert_to_tracks(positions: pl.DataFrame) -> tuple[IndoorRecords, list[str | None], pl.Series]:
    """Return the records of POSITION_COLUMNS, their floor names, and each subject's device key."""
    rows = positions.select(POSITION_COLUMNS).with_columns(to_datetime(pl.col("time")))
    return *build_indoor_records(rows), positions["device"].unique().sort()


class FixedLagSmoother:
    """The recent samples of one site's devices, and the last final position of each."""

    def __init__(self) -> None:
        self._samples = INDOOR_SAMPLE_COLUMNS.to_frame().with_columns(is_final=False)
        self.last_positions = self._samples.select(POSITION_COLUMNS)

    @property
    def has_samples(self) -> bool:
        return not self._samples.is_empty()

    def add_samples(self, samples: pl.DataFrame) -> None:
        """Add new `samples`, of which none is late. They have INDOOR_SAMPLE_COLUMNS."""
        self._samples = pl.concat([self._samples, samples.with_columns(is_final=False)])

    def find_late_devices(self, samples: pl.DataFrame) -> set[int]:
        """Return the devices of which `samples` has one from before a final position."""
        joined = samples.join(self.last_positions, "device", suffix="_final")
        return set(joined.filter(pl.col("time") <= pl.col("time_final"))["device"])

    def remove_devices(self, device_keys: Collection[int]) -> None:
        is_removed = pl.col("device").is_in(pl.Series(list(device_keys), dtype=pl.UInt64).implode())
        self._samples = self._samples.remove(is_removed)
        self.last_positions = self.last_positions.remove(is_removed)

    def find_present_devices(self, now_ms: int) -> pl.DataFrame:
        """Return the `device` column of those that are still sending at `now_ms`."""
        timeout_ms = (MISSED_SAMPLE_COUNT * pl.col("time").sort().diff().median()).fill_null(
            SINGLE_SAMPLE_PRESENCE_MS
        )
        devices = self._samples.group_by("device").agg(
            until_ms=pl.min_horizontal(pl.max("time"), pl.max("received"))
            + timeout_ms.clip(MIN_PRESENCE_MS, MAX_GAP_MS)
        )
        return devices.filter(pl.col("until_ms") >= now_ms).select("device")

    def finalize_positions(self, now_ms: int) -> pl.DataFrame:
        """Return the positions that become final, and the previous one of each of their devices."""
        time_ms, is_final = pl.col("time"), pl.col("is_final")
        is_due = (time_ms <= time_ms.max() - LAG_MS) | (pl.col("received") <= now_ms - LAG_MS)
        final_ms = time_ms.filter(is_due | is_final).max().over("device")
        samples = self._samples.with_columns(final_ms=final_ms)
        is_settled = (time_ms <= pl.col("final_ms")).fill_null(False)
        due = samples.filter((is_settled & ~is_final).any().over("device"))
        self._samples = (
            samples.with_columns(is_final=is_settled)
            .remove(time_ms < pl.col("final_ms") - CONTEXT_MS)
            .drop("final_ms")
        )
        if due.is_empty():
            return self.last_positions.clear()
        positions = self._smooth_samples(due)
        previous = self.last_positions.join(positions, "device", "semi")
        self.last_positions = pl.concat([self.last_positions, positions]).unique(
            "device", keep="last"
        )
        return pl.concat([previous, positions])

    def remove_ended_tracks(self, now_ms: int) -> None:
        """Forget the devices from which nothing has been received for `MAX_GAP_S`."""
        has_ended = pl.max("received").over("device") < now_ms - MAX_GAP_MS
        self._samples = self._samples.remove(has_ended)
        self.last_positions = self.last_positions.join(self._samples, "device", "semi")

    def _smooth_samples(self, samples: pl.DataFrame) -> pl.DataFrame:
        """Return the positions after each device's last one, up to the `final_ms` of `samples`."""
        records, floors, devices = convert_to_tracks(samples)
        errors_m = estimate_position_error_m(records)
        tracks = smooth_tracks(records, errors_m)
        smoothed = pl.DataFrame(
            {
                "device": devices.gather(tracks.subject),
                "time": np.rint(tracks.time_s * 1000).astype(np.int64),
                "x_m": tracks.location_m[:, 0],
                "y_m": tracks.location_m[:, 1],
                "floor": pl.Series(floors, dtype=pl.String).gather(tracks.floor),
                "is_stationary": ~tracks.attributes.any(axis=1),
                "error_m": errors_m[tracks.subject],
            }
        )
        # A stationary period's mean drifts as samples are added, which must not cross a border.
        shift_m2 = pl.sum_horizontal(
            (pl.col(axis) - pl.col(f"{axis}_last")) ** 2 for axis in ("x_m", "y_m")
        )
        is_held = (
            pl.col("is_stationary")
            & pl.col("time_last").is_not_null()
            & (shift_m2 < pl.col("error_m") ** 2)
        )
        return (
            smoothed.join(samples.select("device", "final_ms").unique(), "device")
            .join(self.last_positions, "device", "left", suffix="_last")
            .filter(
                pl.col("time").is_between(pl.col("time_last").fill_null(0), "final_ms", "right")
            )
            .with_columns(
                pl.when(is_held).then(f"{axis}_last").otherwise(axis).alias(axis)
                for axis in ("x_m", "y_m")
            )
            .select(POSITION_COLUMNS)
            .sort("time")
        )
