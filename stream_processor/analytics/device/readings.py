"""Builds noise readings by adding a position and a surroundings class to a device's levels."""

import math

import numpy as np

from edge_agent.schema import MODES
from stream_processor.analytics.acoustics import compute_mean_level_db
from stream_processor.analytics.environment.sfec import LIGHT_THRESHOLD_LUX
from stream_processor.analytics.environment.slots import (
    CYCLING,
    MEAN_DTYPE,
    SLOT_MS,
    STILL,
    VEHICLE,
    add_to_mean,
    clear_mean,
    get_mean,
)
from stream_processor.analytics.geo.distance import compute_haversine_m
from stream_processor.analytics.kernels import compile_kernel
from stream_processor.analytics.mobility.candidates import compute_center
from stream_processor.analytics.mobility.parameters import ParameterRecord
from stream_processor.analytics.mobility.stay_detector import is_staying
from stream_processor.analytics.sleep import is_sleep
from stream_processor.model.records import E7, IN_VEHICLE, INDOORS, OUTDOORS, UNKNOWN, Record

CYCLING_MODE = MODES.index("cycling")  # each later mode is a vehicle
MIN_WALKING_MPS, VEHICLE_THRESHOLD_MPS = 0.6, 9.0
POOR_ACCURACY_M = 60.0
OUTDOOR_ACCURACY_M, INDOOR_ACCURACY_M = 10.0, 15.0
MIN_CONFIDENCE, HIGH_CONFIDENCE = 0.6, 0.75
MAX_FIX_AGE_MS = 30_000
SLEEP_LOCATION_RADIUS_M = 60.0
MAX_ACCURACY_M = np.iinfo(np.uint16).max

# The levels of this slot that precede its first fix. They are merged into one reading.
PENDING_READING_DTYPE = np.dtype(
    [("time_ms", "<i8"), ("energy", MEAN_DTYPE), ("surroundings", "u1")]
)
SLEEP_LOCATION_DTYPE = np.dtype([("lat_e7", "<i4"), ("lon_e7", "<i4"), ("is_known", "?")])


@compile_kernel
def update_sleep_location(
    sleep_location: Record, start_ms: int, end_ms: int, utc_offset_ms: int, lat_e7: int, lon_e7: int
) -> None:
    """Set `sleep_location` to the position if the interval qualifies as sleep."""
    if is_sleep(start_ms, end_ms, utc_offset_ms, lon_e7 / E7):
        sleep_location.lat_e7, sleep_location.lon_e7, sleep_location.is_known = lat_e7, lon_e7, True


@compile_kernel
def classify_surroundings(
    state: Record, parameters: ParameterRecord, sample: Record, indoor: float
) -> int:
    """Return IN_VEHICLE, INDOORS, OUTDOORS or UNKNOWN for `sample`.

    A stated `sample.indoor` decides, except that a vehicle is not outdoors.

    A typical GPS accuracy alone never excludes a reading from the street map. An uncertain
    stationary phone is classified as indoors, because it may be in a home. During a stay, the
    stay's mean accuracy and indoor probability replace those of the sample.
    """
    if sample.indoor == 1:
        return INDOORS
    is_cycling = sample.activity == CYCLING or sample.mode == CYCLING_MODE
    is_fast = sample.speed_mps > VEHICLE_THRESHOLD_MPS and not is_cycling
    if is_fast or sample.activity == VEHICLE or sample.mode > CYCLING_MODE:
        return IN_VEHICLE
    if sample.indoor == 0:
        return OUTDOORS
    has_context_sensor = sample.light_lux >= 0 or sample.charging >= 0 or sample.activity >= 0
    is_in_stay = is_staying(state.track, parameters)
    if (
        has_context_sensor
        and (is_in_stay or sample.activity == STILL)
        and not sample.light_lux >= LIGHT_THRESHOLD_LUX
    ):
        accuracy_m, location_indoor = sample.accuracy_m * 1.0, indoor
        if is_in_stay and state.fix_accuracy_m > 0:
            accuracy_m = state.track.current.accuracy_m
        if is_in_stay:
            location_indoor = get_mean(state.current.indoor)
        if accuracy_m < OUTDOOR_ACCURACY_M and sample.charging != 1:
            return INDOORS if location_indoor > HIGH_CONFIDENCE else UNKNOWN
        if accuracy_m > INDOOR_ACCURACY_M or location_indoor > 0.5:
            return INDOORS
    if indoor > MIN_CONFIDENCE and (has_context_sensor or sample.accuracy_m > POOR_ACCURACY_M):
        return INDOORS
    return OUTDOORS if indoor < 1 - MIN_CONFIDENCE else UNKNOWN


@compile_kernel
def _reports_movement(sample: Record) -> bool:
    """Return whether the sample's activity, or else its mode or speed, is walking or cycling."""
    if sample.activity >= 0:
        return bool(STILL < sample.activity <= CYCLING)
    return bool(0 <= sample.mode <= CYCLING_MODE or sample.speed_mps >= MIN_WALKING_MPS)


@compile_kernel
def buffer_level(
    state: Record, parameters: ParameterRecord, sample: Record, energy: float, indoor: float
) -> None:
    """Add the `energy` of `sample` to the pending reading of `state`."""
    pending_reading = state.pending_reading
    pending_reading.time_ms = sample.time
    pending_reading.surroundings = classify_surroundings(state, parameters, sample, indoor)
    add_to_mean(pending_reading.energy, energy, 1.0)


@compile_kernel
def emit_reading(
    reading: Record, state: Record, parameters: ParameterRecord, sample: Record
) -> bool:
    """Move the pending reading to `reading`, with the position of a recent fix or the open stay.

    Returns False, and keeps the pending reading, if neither position is available.
    """
    pending_reading, track = state.pending_reading, state.track
    age_ms = sample.time - track.time_ms
    if track.time_ms // SLOT_MS == sample.time // SLOT_MS or age_ms <= MAX_FIX_AGE_MS:
        reading.lat_e7, reading.lon_e7 = track.lat_e7, track.lon_e7
        accuracy_m = state.fix_accuracy_m
    elif (
        is_staying(track, parameters)
        and age_ms <= parameters.max_silence_ms
        and sample.activity <= STILL
    ):
        reading.lat_e7, reading.lon_e7 = compute_center(track.current)
        accuracy_m = track.current.accuracy_m
    else:
        return False
    reading.device, reading.time = state.device, pending_reading.time_ms
    reading.level_db = compute_mean_level_db(
        pending_reading.energy.total * 1.0, pending_reading.energy.weight * 1.0
    )
    reading.accuracy_m = math.ceil(min(accuracy_m, MAX_ACCURACY_M)) if accuracy_m > 0 else 0
    reading.surroundings = pending_reading.surroundings
    reading.is_moving = _reports_movement(sample)
    sleep_location, lat, lon = state.sleep_location, reading.lat_e7 / E7, reading.lon_e7 / E7
    reading.near_sleep_location = sleep_location.is_known and (
        compute_haversine_m(sleep_location.lat_e7 / E7, sleep_location.lon_e7 / E7, lat, lon)
        <= SLEEP_LOCATION_RADIUS_M
    )
    clear_mean(pending_reading.energy)
    return True
