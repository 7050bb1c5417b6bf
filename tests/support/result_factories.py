"""Factories for rows of the result tables, and a helper that publishes them to a store."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import h3
import polars as pl

from stream_processor.formats.districts import read_districts
from stream_processor.storage.base import WriteBatch
from stream_processor.views.features import encode_features, encode_windows
from stream_processor.views.publisher import Publisher, ViewChange

LAT, LON = 45.76, 4.84
NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)
FIVE_MINUTES = timedelta(minutes=5)


def make_poi(poi_id, lat=LAT, lon=LON, **overrides):
    return {
        "poi": poi_id,
        "lat": lat,
        "lon": lon,
        "devices": 8,
        "visits": 20,
        "category": "Cafe",
        "dwell_s": 1800,
        "radius_m": 15.0,
        "popular_hours": [6] * 24,
        "hourly_db": [61.0] * 24,
        "kind": "weekday lunchtime, short",
    } | overrides


def make_cell(cell_id, level_db=60.0, **overrides):
    lat, lon = h3.cell_to_latlng(cell_id)
    levels = dict.fromkeys(["laeq_db", "l10_db", "l50_db", "l90_db", "lden_db"], level_db)
    row = {"cell": cell_id, "lat": lat, "lon": lon, "devices": 6, "uncertainty_db": 2.0}
    return row | levels | {"lnight_db": level_db - 10, "hourly_db": [level_db] * 24} | overrides


def get_cells_around(ring_count, lat=LAT, lon=LON):
    return sorted(h3.grid_disk(h3.latlng_to_cell(lat, lon, 10), ring_count))


def make_cluster(start, lat=LAT, lon=LON, level_db=65.0, devices=6):
    row = {"start": start, "end": start + FIVE_MINUTES, "lat": lat, "lon": lon}
    return row | {"devices": devices, "level_db": level_db, "calibrated_db": level_db}


def make_alert(alert_id, start, lat=LAT, lon=LON):
    row = {
        "alert": alert_id,
        "start": start,
        "end": start + 2 * FIVE_MINUTES,
        "lat": lat,
        "lon": lon,
    }
    return row | {"level_db": 78.0, "usual_db": 62.0, "devices": 7}


def replace_tables(results, **tables):
    frames = {name: pl.DataFrame(rows, infer_schema_length=None) for name, rows in tables.items()}
    return replace(results, **frames)


def make_districts(directory, **shapes):
    features = [
        {"type": "Feature", "properties": {"Name": name}, "geometry": shape.__geo_interface__}
        for name, shape in shapes.items()
    ]
    path = directory / "districts.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}), "utf-8-sig")
    return read_districts(path)


def write_streets(directory, latitudes_by_name):
    """Write an extract with one west-east street for each name, and return its path."""
    features = [
        {
            "properties": {"highway": "primary", "name": name},
            "geometry": {
                "type": "LineString",
                "coordinates": [[LON - 0.01, lat], [LON + 0.01, lat]],
            },
        }
        for name, lat in latitudes_by_name.items()
    ]
    (directory / "streets.geojson").write_text(json.dumps({"features": features}))
    return directory / "streets.geojson"


async def publish_rows(store, view, rows=(), delete=()):
    table = pl.DataFrame(rows, infer_schema_length=None)
    put = (
        encode_windows(table) if view == "noise" else encode_features(table, view.removesuffix("s"))
    )
    publisher = await Publisher.open(store)
    await publisher.commit(WriteBatch(), ViewChange(view, put, delete))


def make_two_stays(device="ada"):
    """Return sample rows, with noise levels, for two consecutive stays of two hours each."""
    positions = [(LAT, LON)] * 24 + [(LAT + 0.01, LON)] * 24
    return [
        {"device": device, "time": 36_000 + 300 * index, "lat": lat + index % 3 * 1e-5, "lon": lon}
        | {"accuracy_m": 30.0, "light_lux": 200.0, "noise_db": 55.0 + index % 5}
        for index, (lat, lon) in enumerate(positions)
    ]
