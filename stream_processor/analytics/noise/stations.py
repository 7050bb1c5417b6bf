"""The `stations` table: the hourly levels of the public reference meters."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from stream_processor.analytics.acoustics import to_level_db
from stream_processor.model.localtime import HOUR_MS, to_datetime
from stream_processor.model.records import E7, NO_FIX, RecordArray, select_records
from stream_processor.model.stations import compute_station_keys
from stream_processor.settings import Settings


def build_station_table(
    records: RecordArray, level_field: str, overrides_db: Mapping[int, float], settings: Settings
) -> pl.DataFrame:
    """Return `station`, `start`, `lat`, `lon` and `laeq_db` for each public station and UTC hour.

    Args:
        records: Readings or samples with their devices. Those of other devices are ignored.
        level_field: The field of `records` that has the level.
        overrides_db: The decibels to add, by device key.
        settings: They name the public stations.
    """
    names = settings.stations.public
    keys = compute_station_keys(names)
    records = select_records(
        records, np.isin(records["device"], keys) & ~np.isnan(records[level_field])
    )
    stations = pl.DataFrame(
        {
            "device": keys,
            "station": names,
            "offset_db": [overrides_db.get(key, 0) for key in keys.tolist()],
        },
        {"device": pl.UInt64, "station": pl.String, "offset_db": pl.Float64},
    )
    rows = pl.DataFrame(
        {name: records[name] for name in ("device", "time", "lat_e7", "lon_e7", level_field)}
    )
    lat, lon = (
        (pl.col(name).filter(pl.col(name) != NO_FIX).median() / E7).round(6)
        for name in ("lat_e7", "lon_e7")
    )
    energy = 10 ** ((pl.col(level_field).cast(pl.Float64) + pl.col("offset_db")) / 10)
    return (
        rows.join(stations, "device")
        .group_by(
            "station", start=to_datetime(pl.col("time") // HOUR_MS * HOUR_MS, settings.timezone)
        )
        .agg(lat=lat, lon=lon, laeq_db=to_level_db(energy.mean()).round(2))
        .sort("station", "start")
    )
