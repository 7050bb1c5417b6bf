"""Encodes all data of the city view as one JSON object of bounded size, for use without the API."""

from collections.abc import Sequence
from datetime import time, timedelta

import numpy as np
import polars as pl
from pydantic_core import to_json

from stream_processor.model.results import Results
from stream_processor.model.views import View
from stream_processor.settings import Settings
from stream_processor.views import map_layers
from stream_processor.views.basemap import load_basemap
from stream_processor.views.name_index import encode_name_index
from stream_processor.views.snapshot_tables import encode_stations, encode_street_levels

MAX_FEATURES: dict[View, int] = {"cells": 5000, "pois": 2000, "noise": 8000, "alerts": 500}
BASEMAP_MARGIN_DEGREES = 0.01


def build_map_snapshot(results: Results, settings: Settings, is_private: bool = True) -> str:
    """Return a JSON object with the overview and up to `MAX_FEATURES` features of each view.

    The overview's `now` is the start of the last noise window or, if there is none, noon of the
    last date with exposure. Only the noise clusters of the last 24 hours are included.

    The member `basemap` covers the results. Unless `is_private`, no stay affects its extent.
    """
    views: dict[View, pl.DataFrame] = {
        "cells": results.noise_map,
        "pois": results.pois,
        "noise": results.noise,
        "alerts": results.alerts,
    }
    noon = pl.col("date").max().dt.combine(time(12)).dt.replace_time_zone(settings.timezone)
    noon_s = results.exposure.select(noon.dt.epoch("s")).item() or 0
    return encode_map_snapshot(
        views, settings, noon_s, [results.stays] * is_private, results.streets, results.stations
    )


def encode_map_snapshot(
    views: dict[View, pl.DataFrame],
    settings: Settings,
    default_now_s: float,
    other_positions: Sequence[pl.DataFrame] = (),
    streets: pl.DataFrame | None = None,
    stations: pl.DataFrame | None = None,
) -> str:
    """Like `build_map_snapshot`, from tables by view. `other_positions` extend the basemap."""
    noise = views["noise"].filter(pl.col("start") >= pl.col("start").max() - timedelta(days=1))
    views = views | {"noise": noise}
    windows = map_layers.compute_window_levels(noise)
    (last_window_s,) = windows.select(pl.col("start").max()).row(0)
    overview = map_layers.build_overview(settings, views, windows, last_window_s or default_now_s)
    if len(noise) > MAX_FEATURES["noise"]:
        rank = pl.col("devices").rank("ordinal", descending=True).over("start")
        views["noise"] = noise.filter(rank <= max(1, MAX_FEATURES["noise"] // len(windows)))
    views = {
        view: map_layers.limit_features(view, rows, MAX_FEATURES[view])
        for view, rows in views.items()
    }
    members = {view: map_layers.encode_geojson(view, rows) for view, rows in views.items()} | {
        "overview": to_json(overview).decode(),
        "streets": encode_street_levels(streets, settings),
        "stations": encode_stations(stations),
        "names": encode_name_index(views["pois"], settings),
        "basemap": _encode_basemap([*views.values(), *other_positions], settings),
    }
    return f"{{{','.join(f'"{name}":{value}' for name, value in members.items())}}}"


def _encode_basemap(tables: list[pl.DataFrame], settings: Settings) -> str:
    if settings.osm_path is None:
        return "null"
    positions, bounds = pl.concat(table.select("lat", "lon") for table in tables), None
    if len(positions):
        margins = BASEMAP_MARGIN_DEGREES * np.array([-1, -1, 1, 1])
        bounds = (map_layers.compute_bounds(positions) + margins).tolist()
    return load_basemap(settings.osm_path).encode_lines(bounds)
