"""Factories for the noise tests. A position is a complex number: meters east + 1j * north."""

import math

import h3
import numpy as np

from stream_processor.analytics import noise
from stream_processor.analytics.operators.noise_map import NoiseMapOperator
from stream_processor.model.earth import METERS_PER_DEGREE
from stream_processor.model.events import OverridesChanged, ReadingBlock
from stream_processor.model.records import E7, READING_DTYPE, UNKNOWN
from stream_processor.model.time_range import TimeRange
from stream_processor.settings import Settings

MIDNIGHT_MS = 1_772_409_600_000  # 2026-03-02 in UTC
ORIGIN = h3.cell_to_latlng(h3.latlng_to_cell(45.76, 4.84, 9))
ALL_TIME = (0, 2**53)
DEFAULT_SETTINGS = Settings()
NO_THRESHOLD_SETTINGS = DEFAULT_SETTINGS.without_threshold()


def make_readings(
    levels_db, slots=0, positions_m=0j, first_device=1, surroundings=UNKNOWN, origin=ORIGIN
):
    """Make one reading for each slot (a row of `levels_db`) and device (a column)."""
    slots = np.atleast_1d(slots)[:, None]
    levels_db, slots, positions_m = np.broadcast_arrays(
        np.atleast_2d(levels_db), slots, np.asarray(positions_m, complex)
    )
    device_index = np.arange(levels_db.shape[1])
    east_degrees = positions_m.real / METERS_PER_DEGREE / math.cos(math.radians(origin[0]))
    readings = np.zeros(levels_db.shape, READING_DTYPE)
    readings["device"] = first_device + device_index
    readings["time"] = MIDNIGHT_MS + np.rint(slots * noise.SLOT_MS) + device_index
    readings["lat_e7"] = np.rint((origin[0] + positions_m.imag / METERS_PER_DEGREE) * E7)
    readings["lon_e7"] = np.rint(((origin[1] + east_degrees + 180) % 360 - 180) * E7)
    readings["level_db"] = levels_db
    readings["accuracy_m"] = 8
    readings["surroundings"] = surroundings
    return readings.ravel()


def to_meters(lat, lon):
    east_degrees = (lon - ORIGIN[1]) * math.cos(math.radians(ORIGIN[0]))
    return (east_degrees + 1j * (lat - ORIGIN[0])) * METERS_PER_DEGREE


def draw_complex_normal(rng, *shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def make_biased_fleet(seed, device_count=120, site_count=12, slots=48, muffled_share=0.15):
    """Return the readings, biases and true levels of devices that change site every hour."""
    rng = np.random.default_rng(seed)
    true_db, bias_db = rng.uniform(52, 78, site_count), rng.normal(0, 4, device_count)
    hourly_shape = (slots // 12, device_count)
    site = rng.integers(site_count, size=hourly_shape).repeat(12, axis=0)
    muffled_db = (
        (rng.random(hourly_shape) < muffled_share) * rng.uniform(10, 20, hourly_shape)
    ).repeat(12, axis=0)
    spikes_db = (rng.random(site.shape) < 0.03) * 22
    levels_db = true_db[site] + bias_db - muffled_db + spikes_db + rng.normal(0, 1.5, site.shape)
    positions_m = 500 * site + 8 * draw_complex_normal(rng, *site.shape)
    return make_readings(levels_db, np.arange(slots), positions_m), bias_db, true_db


def fit_calibrations(readings, overrides=None, prior=noise.NO_CALIBRATIONS):
    colocations = noise.find_colocations(readings, *ALL_TIME, DEFAULT_SETTINGS)
    return noise.solve_calibrations(colocations, prior, overrides or {}, DEFAULT_SETTINGS)


def compute_cluster_table(readings, settings=DEFAULT_SETTINGS, calibrations=noise.NO_CALIBRATIONS):
    return noise.build_cluster_table(
        noise.find_clusters(readings, *ALL_TIME, calibrations, settings), settings
    )


def compute_whole_map(readings, settings=DEFAULT_SETTINGS, overrides_db=None, extract=None):
    operator = NoiseMapOperator(settings, extract)
    operator.apply([OverridesChanged(overrides_db or {}), ReadingBlock(TimeRange(), readings)])
    return operator.compute()


def compute_noise_map(readings, settings=DEFAULT_SETTINGS, overrides_db=None):
    return compute_whole_map(readings, settings, overrides_db).cells
