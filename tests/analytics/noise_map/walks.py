"""A small town with known levels, and phones that walk along its streets."""

import numpy as np
import polars as pl

from stream_processor.model.osm import (
    BUILDING_SCHEMA,
    RAILWAY_SCHEMA,
    STREET_SCHEMA,
    VENUE_SCHEMA,
    OsmExtract,
)
from stream_processor.model.records import E7, OUTDOORS
from tests.analytics.noise.factories import make_readings

STREET_NORTHS_M = np.arange(-450, 451, 150)  # the streets run from west to east
HALF_LENGTH_M, STEP_M, STEP_COUNT = 600, 80, 8
MAIN_STREET_DB, SIDE_STREET_DB, NIGHT_DB = 72.0, 56.0, -10.0
PROFILE_DB = np.where((np.arange(24) >= 7) & (np.arange(24) < 23), 0, NIGHT_DB)
DAILY_MEAN_DB = 10 * np.log10(np.mean(10 ** (PROFILE_DB / 10)))


def compute_true_db(positions_m, slots=144):
    """The northernmost street is the main street."""
    is_main = np.imag(positions_m) > 400
    hours = (np.asarray(slots) // 12 % 24).astype(int)
    return np.where(is_main, MAIN_STREET_DB, SIDE_STREET_DB) + PROFILE_DB[hours]


def make_walks(seed, device_count=40, days=2, walks_per_day=6, bias_db=0.0, pocket_share=0.25):
    """Return readings of walks at any hour, one each minute, and each microphone's bias."""
    rng = np.random.default_rng(seed)
    biases_db = rng.normal(0, 4, device_count)
    biases_db += bias_db - biases_db.mean()
    shape = (days * walks_per_day, 1, device_count)
    hours = np.arange(shape[0])[:, None, None] * (24 // walks_per_day)
    hours = hours + rng.integers(24 // walks_per_day, size=shape)
    steps = np.arange(STEP_COUNT)[:, None]
    slots = 12 * hours + rng.uniform(0, 10, shape) + steps / 5
    easts_m = (
        rng.uniform(-HALF_LENGTH_M, HALF_LENGTH_M - STEP_M * STEP_COUNT, shape) + STEP_M * steps
    )
    positions_m = easts_m + 1j * rng.choice(STREET_NORTHS_M, shape)
    levels_db = compute_true_db(positions_m, slots) + biases_db + rng.normal(0, 1.5, slots.shape)
    levels_db -= (rng.random(shape) < pocket_share) * rng.uniform(8, 14, slots.shape)
    readings = [
        make_readings(
            levels_db[..., index].reshape(-1, 1),
            slots[..., index].ravel(),
            positions_m[..., index].reshape(-1, 1),
            first_device=index + 1,
            surroundings=OUTDOORS,
        )
        for index in range(device_count)
    ]
    return np.concatenate(readings), biases_db


def to_degrees(positions_m):
    readings = make_readings(np.zeros(np.size(positions_m)), positions_m=np.ravel(positions_m))
    return readings["lat_e7"] / E7, readings["lon_e7"] / E7


def make_extract():
    """Return the town's streets, and one street 2 km to the south on which nobody walks."""
    streets = []
    for index, north_m in enumerate([*STREET_NORTHS_M, -2500]):
        lat, lon = to_degrees(np.array([-HALF_LENGTH_M, HALF_LENGTH_M]) + 1j * north_m)
        highway = "primary" if north_m > 400 or north_m < -2000 else "residential"
        flags = {"is_tunnel": False, "is_walkable": True}
        streets.append(
            {
                "way": index,
                "name": f"Street {north_m}",
                "highway": highway,
                "lat": list(lat),
                "lon": list(lon),
            }
            | flags
        )
    empty_frames = (schema.to_frame() for schema in (RAILWAY_SCHEMA, BUILDING_SCHEMA, VENUE_SCHEMA))
    return OsmExtract(pl.DataFrame(streets, STREET_SCHEMA), *empty_frames)
