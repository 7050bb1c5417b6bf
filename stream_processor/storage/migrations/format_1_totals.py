"""Converts the noise map's totals of format 1 to intervals, without their hashes of devices.

A day's totals are a histogram of each cell's slot levels by local hour, a keyed hash of each device
that was in the cell with a mask of its hours, and each cell's device count. A cell's days are
joined into groups that have `privacy.min_devices` distinct hashes, and then the hashes are dropped.
"""

import struct
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import polars as pl

from edge_agent.errors import HubbubError
from stream_processor.model.codecs import decode_records
from stream_processor.model.localtime import DAY_MS, HOUR_MS
from stream_processor.model.map_records import AVERAGED, INTERVAL_DTYPE, IntervalArray
from stream_processor.settings import Settings

HEADER = struct.Struct("<BII")  # the version, and the byte lengths of the first two sections
SECTION_DTYPES = (
    np.dtype(
        [
            ("cell", "<u8"),
            ("hour", "u1"),
            ("is_confirmed", "?"),
            ("tenths_db", "<i2"),
            ("count", "<u4"),
        ]
    ),
    np.dtype([("cell", "<u8"), ("hash", "<u8"), ("hour_mask", "<u4")]),
    np.dtype([("cell", "<u8"), ("device_count", "<u4")]),
)
# Format 1 caps an unconfirmed level at `HEADROOM_DB` above the level that
# this share of slots exceeds.
CEILING_SHARE, HEADROOM_DB = 0.33, 15.0


def convert_totals(totals: Mapping[int, bytes], settings: Settings) -> dict[int, IntervalArray]:
    """Return the intervals of `totals`, which are by local day, by the last day of their group.

    Raises:
        HubbubError: A day's totals have an unknown version.
    """
    if not totals:
        return {}
    sections = zip(*(_decode_day(day, totals[day]) for day in sorted(totals)), strict=True)
    histogram, contributors, counts = map(pl.concat, sections)
    min_devices, group = settings.privacy.min_devices, ["cell", "first_day", "last_day"]
    groups = _group_days(contributors, min_devices)
    contributors = contributors.join(groups, ["cell", "day"])
    devices = (
        contributors.group_by(group)
        .agg(hash_count=pl.n_unique("hash"))
        .join(
            counts.join(groups, ["cell", "day"]).group_by(group).agg(pl.max("device_count")), group
        )
    )
    hourly_devices = pl.concat(
        contributors.filter(pl.col("hour_mask") & (1 << hour) > 0)
        .group_by(group)
        .agg(hour=pl.lit(hour, pl.UInt8), is_within_hour=pl.n_unique("hash") >= min_devices)
        for hour in range(24)
    )
    level_db = pl.col("tenths_db") / 10
    is_below_ceiling = (
        pl.col("count").cum_sum() >= pl.sum("count") - (pl.sum("count") * CEILING_SHARE).floor()
    )
    ceiling_db = level_db.filter(is_below_ceiling).first().over("cell") + HEADROOM_DB
    rows = (
        histogram.sort("cell", "tenths_db")
        .with_columns(
            level_db=pl.when("is_confirmed")
            .then(level_db)
            .otherwise(pl.min_horizontal(level_db, ceiling_db))
        )
        .join(groups, ["cell", "day"])
        .join(devices, group)
        .join(hourly_devices, [*group, "hour"], "left")
        .select(
            "cell",
            "hour",
            "level_db",
            "last_day",
            pl.col("is_within_hour").fill_null(False),
            start=_compute_midnight_ms(pl.col("first_day"), settings.timezone),
            end=_compute_midnight_ms(pl.col("last_day") + 1, settings.timezone),
            basis=AVERAGED,
            devices=pl.max_horizontal("hash_count", "device_count"),
            spells="count",
            measured_slots="count",
            measured_db="level_db",
        )
        .sort(pl.all())
    )
    intervals = np.zeros(len(rows), INTERVAL_DTYPE)
    for column in rows.drop("last_day"):
        intervals[column.name] = column.to_numpy()
    last_days = rows["last_day"].to_numpy()
    return {day: intervals[last_days == day] for day in np.unique(last_days).tolist()}


def _decode_day(day: int, payload: bytes) -> list[pl.DataFrame]:
    version, histogram_length, hashes_length = HEADER.unpack_from(payload)
    if version != 1:
        raise HubbubError(f"stored noise totals have version {version}, but format 1 has only 1")
    body, hashes_end = payload[HEADER.size :], histogram_length + hashes_length
    chunks = body[:histogram_length], body[histogram_length:hashes_end], body[hashes_end:]
    return [
        pl.from_numpy(decode_records([chunk], dtype)).with_columns(day=pl.lit(day, pl.Int64))
        for chunk, dtype in zip(chunks, SECTION_DTYPES, strict=True)
    ]


def _group_days(contributors: pl.DataFrame, min_devices: int) -> pl.DataFrame:
    """Return the first and last day of each day's group. An incomplete group joins the last."""
    groups: dict[int, list[list[int]]] = defaultdict(lambda: [[]])
    hashes: dict[int, set[int]] = defaultdict(set)
    for cell, day, day_hashes in (
        contributors.group_by("cell", "day").agg("hash").sort("day").rows()
    ):
        groups[cell][-1].append(day)
        hashes[cell].update(day_hashes)
        if len(hashes[cell]) >= min_devices:
            groups[cell].append([])
            hashes[cell].clear()
    rows = []
    for cell, (*complete, remainder) in groups.items():
        for days in [*complete[:-1], (complete or [[]])[-1] + remainder]:
            rows += [(cell, day, days[0], days[-1]) for day in days]
    schema = {"cell": pl.UInt64, "day": pl.Int64, "first_day": pl.Int64, "last_day": pl.Int64}
    return pl.DataFrame(rows, schema, orient="row")


def _compute_midnight_ms(day: pl.Expr, timezone: str) -> pl.Expr:
    """Where a change of the clocks skips midnight, the day starts an hour later."""
    midnight, one_hour_later = (
        (day * DAY_MS + delay_ms)
        .cast(pl.Datetime("ms"))
        .dt.replace_time_zone(timezone, ambiguous="earliest", non_existent="null")
        for delay_ms in (0, HOUR_MS)
    )
    return midnight.fill_null(one_hour_later).dt.epoch("ms")
