"""Builds small tracks in meters and minutes, and processes them as the device stage does."""

import math
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from stream_processor.analytics.device import (
    DAILY_EXPOSURE_DTYPE,
    build_device_tables,
    create_device_states,
    get_open_records,
    update_device_states,
)
from stream_processor.analytics.mobility.travel_points import TRAVEL_POINT_DTYPE
from stream_processor.model.earth import METERS_PER_DEGREE
from stream_processor.model.records import (
    READING_DTYPE,
    STAY_DTYPE,
    compute_device_key,
    concatenate_records,
)
from stream_processor.model.samples import SAMPLE_COLUMNS, to_sample_records
from stream_processor.settings import Settings

MONDAY = datetime(2026, 3, 2, tzinfo=UTC)
LONDON = (51.5, -0.1)
POSITION_A, POSITION_B = (0, 0), (2000, 0)
FIELD_SETTINGS = Settings()
PAPER_SETTINGS = Settings(stays={"preset": "paper"}, environment={"preset": "paper"})


def to_time(minute):
    """Return the time `minute` minutes after MONDAY."""
    return MONDAY + timedelta(minutes=float(minute))


def make_fixes(minutes, position=POSITION_A, jitter_m=4, accuracy_m=10, origin=LONDON, **sensors):
    """Build rows at `position`: meters east and north, or a function from the minute to those."""
    minutes = list(minutes)
    rng = np.random.default_rng(round(minutes[0] * 60))
    rows = []
    for minute in minutes:
        east, north = np.add(
            position(minute) if callable(position) else position, rng.normal(0, jitter_m, 2)
        )
        lon = origin[1] + east / METERS_PER_DEGREE / math.cos(math.radians(origin[0]))
        coordinates = {"lat": origin[0] + north / METERS_PER_DEGREE, "lon": (lon + 180) % 360 - 180}
        rows.append({"time": to_time(minute), **coordinates, "accuracy_m": accuracy_m, **sensors})
    return rows


def make_levels(minutes, level_db, **sensors):
    """Build rows without a position. The level varies by 0.001 dB, so that it is not stuck."""
    return [
        {"time": to_time(minute), "noise_db": level_db + 0.001 * (-1) ** index, **sensors}
        for index, minute in enumerate(minutes)
    ]


def make_fixes_with_levels(position, minutes, level_db, **options):
    pairs = zip(
        make_fixes(minutes, position, **options), make_levels(minutes, level_db), strict=True
    )
    return [fix | level for fix, level in pairs]


def make_frame(rows):
    if isinstance(rows, pl.DataFrame):
        return rows
    return pl.DataFrame([{"device": "ana", **row} for row in rows], SAMPLE_COLUMNS)


class ProcessingResult(NamedTuple):
    names: dict
    states: np.ndarray
    stays: np.ndarray
    days: np.ndarray
    readings: np.ndarray
    travel_points: np.ndarray


def process_samples(rows, settings=FIELD_SETTINGS, batch_size=None):
    """Process each device's samples in batches. The stays and days include the open ones."""
    tracks = make_frame(rows).sort("device", "time").partition_by("device")
    names = {compute_device_key(track["device"][0]): track["device"][0] for track in tracks}
    states, updates = create_device_states(np.array(list(names), np.uint64)), []
    for index, track in enumerate(tracks):
        samples = to_sample_records(track)
        for start in range(0, len(samples), batch_size or len(samples)):
            batch = samples[start : start + (batch_size or len(samples))]
            updates.append(
                update_device_states(
                    states[index : index + 1], np.array([0, len(batch)]), batch, settings
                )
            )
    stays, days = get_open_records(states, settings)
    return ProcessingResult(
        names,
        states,
        concatenate_records([*(update.stays for update in updates), stays], STAY_DTYPE),
        concatenate_records([*(update.days for update in updates), days], DAILY_EXPOSURE_DTYPE),
        concatenate_records((update.readings for update in updates), READING_DTYPE),
        concatenate_records((update.travel_points for update in updates), TRAVEL_POINT_DTYPE),
    )


def build_tables(rows, settings=FIELD_SETTINGS, corrections=(), extract=None):
    result = process_samples(rows, settings)
    return build_device_tables(
        result.names,
        result.stays,
        result.days,
        {compute_device_key("ana"): corrections},
        settings,
        travel_points=result.travel_points,
        extract=extract,
    )
