"""Encodes the `streets` and `stations` tables compactly, for a map snapshot."""

from datetime import timedelta

import numpy as np
import polars as pl
from pydantic_core import to_json

from stream_processor.formats.osm import read_osm
from stream_processor.settings import Settings
from stream_processor.views.basemap import encode_positions
from stream_processor.views.features import format_datetime_columns
lazy from stream_processor.analytics.noise_map.roads import build_street_network

MAX_STREET_SEGMENTS = 20_000
STATION_HISTORY = timedelta(days=7)


def encode_street_levels(streets: pl.DataFrame | None, settings: Settings) -> str:
    """Return a JSON object with `columns`, and `rows` that end with their encoded positions.

    Beyond `MAX_STREET_SEGMENTS`, the most certain segments are kept.
    """
    if streets is None or settings.osm_path is None:
        return "null"
    network = build_street_network(read_osm(settings.osm_path), settings.noise.h3_resolution)
    segments = (
        streets.sort("uncertainty_db", "street", nulls_last=True)
        .head(MAX_STREET_SEGMENTS)
        .with_columns(pl.col("lat", "lon").round(5), pl.col("^.*_db$").round(1))
        .join(
            network.segments.select("street", "path_lon", "path_lat"),
            "street",
            maintain_order="left",
        )
    )
    rows = [
        [*values, encode_positions(np.column_stack([lon, lat]))]
        for *values, lon, lat in segments.rows()
    ]
    return to_json({"columns": streets.columns, "rows": rows}).decode()


def encode_stations(stations: pl.DataFrame | None) -> str:
    """Return a JSON array with each station's name, position and last week of `hours`."""
    if stations is None:
        return "[]"
    is_recent = pl.col("start") > pl.col("start").max().over("station") - STATION_HISTORY
    hours = format_datetime_columns(stations.filter(is_recent).sort("station", "start"))
    by_station = hours.group_by("station", maintain_order=True).agg(
        pl.col("lat", "lon").drop_nulls().last(), hours=pl.struct("start", "laeq_db")
    )
    return by_station.write_json()
