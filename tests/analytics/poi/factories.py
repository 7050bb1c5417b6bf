"""Factories of stays and check-ins. A position is a complex number: meters east + 1j * north."""

import numpy as np
import polars as pl

from stream_processor.analytics.poi import PoiIndex
from stream_processor.model.earth import EARTH_RADIUS_M
from stream_processor.model.localtime import DAY_MS, HOUR_MS
from stream_processor.model.records import E7, STAY_DTYPE
from stream_processor.model.samples import CHECK_IN_COLUMNS
from stream_processor.settings import Settings

LONDON = (51.5, -0.1)
MIDNIGHT_MS = 20_500 * DAY_MS


def to_degrees(positions_m, origin=LONDON):
    """Convert positions to latitudes and longitudes. The result is also correct near a pole."""
    lat_rad, lon_rad = np.radians(origin)
    positions_m = np.asarray(positions_m, complex) / EARTH_RADIUS_M
    equatorial_radius = np.cos(lat_rad) - positions_m.imag * np.sin(lat_rad)
    lat = np.arctan2(
        np.sin(lat_rad) + positions_m.imag * np.cos(lat_rad),
        np.hypot(equatorial_radius, positions_m.real),
    )
    return np.degrees(lat), (
        np.degrees(lon_rad + np.arctan2(positions_m.real, equatorial_radius)) + 180
    ) % 360 - 180


def draw_gaussian_positions(rng, count, spread_m, center_m=0):
    return center_m + rng.normal(0, spread_m, count) + 1j * rng.normal(0, spread_m, count)


def make_stays(devices, positions_m=0, hour=12, hours=1, origin=LONDON, **fields):
    records = np.zeros(len(devices), STAY_DTYPE)
    for name in ("indoor", "outdoor", "private", "public", "laeq_db"):
        records[name] = np.nan
    lat, lon = to_degrees(positions_m, origin)
    records["device"], records["lat_e7"], records["lon_e7"] = devices, lat * E7, lon * E7
    records["start"] = MIDNIGHT_MS + np.multiply(hour, HOUR_MS)
    records["end"] = records["start"] + np.multiply(hours, HOUR_MS)
    for name, values in fields.items():
        records[name] = values
    return records


def make_check_ins(devices, label, positions_m=0, hour=12, origin=LONDON, received_day=0):
    visits = make_stays(devices, positions_m, hour, origin=origin, received_day=received_day)
    columns = {
        "device": visits["device"],
        "time": visits["start"],
        "lat": visits["lat_e7"] / E7,
        "lon": visits["lon_e7"] / E7,
        "label": np.broadcast_to(label, len(visits)).tolist(),
    }
    return pl.DataFrame(columns, CHECK_IN_COLUMNS).with_columns(received_day=visits["received_day"])


def insert_batches(index, *batches):
    for batch in batches:
        (index.put_check_ins if isinstance(batch, pl.DataFrame) else index.put_stays)(batch)
    return index


def compute_pois(*batches, **settings):
    return insert_batches(PoiIndex(Settings(**settings)), *batches).build_table()
