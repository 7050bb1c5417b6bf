"""Builds routes, and detects stays with a check that every way of processing agrees."""

import numpy as np

from stream_processor.analytics.device.frames import detect_stays
from tests.analytics.device.factories import (
    FIELD_SETTINGS,
    MONDAY,
    build_tables,
    make_fixes,
    make_frame,
    process_samples,
)

STAY_MINUTES = 30


def make_route(parts, step_s=5, start=0, has_stays=True, origin_m=0, **sensors):
    """Build fixes along a line to the east. Each part is a speed in m/s and its minutes.

    With `has_stays`, the route lies between two stays of STAY_MINUTES.
    """
    speeds_mps, durations = np.transpose(parts)
    minutes = start + has_stays * STAY_MINUTES + np.append(0, durations.cumsum())
    easts_m = origin_m + np.append(0, (60 * speeds_mps * durations).cumsum())

    def get_position(minute):
        return np.interp(minute, minutes, easts_m), 0

    travel_minutes = np.arange(minutes[0], minutes[-1] + 1e-6, step_s / 60)
    rows = make_fixes(travel_minutes, get_position, **sensors)
    if has_stays:
        stay_minutes = np.arange(0, STAY_MINUTES, 5)
        common = {name: sensors[name] for name in sensors.keys() & {"device", "origin"}}
        rows += make_fixes(start + stay_minutes, get_position, **common)
        rows += make_fixes(minutes[-1] + 5 + stay_minutes, get_position, **common)
    return rows


def detect_checked_stays(rows, settings=FIELD_SETTINGS):
    """Return the stays, after asserting that all batch sizes and `detect_stays` agree."""
    singly, at_once = process_samples(rows, settings, batch_size=1), process_samples(rows, settings)
    assert singly.stays.tobytes() == at_once.stays.tobytes()
    assert singly.travel_points.tobytes() == at_once.travel_points.tobytes()
    incremental, direct = (
        build_tables(rows, settings).stays,
        detect_stays(make_frame(rows), settings),
    )
    assert incremental.select(direct.columns).equals(direct)
    return incremental.to_dicts()


def to_minutes(time):
    return (time - MONDAY).total_seconds() / 60


def detect_intervals(rows, settings=FIELD_SETTINGS):
    return [
        (to_minutes(stay["start"]), to_minutes(stay["end"]))
        for stay in detect_checked_stays(rows, settings)
    ]
