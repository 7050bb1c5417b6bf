"""Updates device states with batches of samples, and collects the completed records."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_processor.analytics.acoustics import to_energy
from stream_processor.analytics.device import microphone, readings, visits
from stream_processor.analytics.device.exposure import DAILY_EXPOSURE_DTYPE
from stream_processor.analytics.device.state import (
    DEVICE_STATE_DTYPE,
    DeviceState,
    apply_detector_events,
    close_slot,
    finalize_exposure,
)
from stream_processor.analytics.environment import slots
from stream_processor.analytics.environment.classifier import (
    TreeArray,
    load_bundled_trees,
    predict_indoor_probability,
)
from stream_processor.analytics.environment.sfec import compute_paper_indoor_probability
from stream_processor.analytics.kernels import compile_inline, compile_kernel
from stream_processor.analytics.mobility import candidates, stay_detector, travel_points
from stream_processor.analytics.mobility.parameters import (
    ParameterArray,
    ParameterRecord,
    build_detector_parameters,
)
from stream_processor.analytics.mobility.travel_points import TRAVEL_POINT_DTYPE, TravelPointArray
from stream_processor.model.localtime import DAY_MS, HOUR_MS, to_local_ms
from stream_processor.model.records import (
    NO_FIX,
    READING_DTYPE,
    STAY_DTYPE,
    DailyExposureArray,
    DeviceStateArray,
    ReadingArray,
    Record,
    SampleArray,
    StayArray,
    concatenate_records,
)
from stream_processor.settings import Settings

ZERO_STATES = np.zeros(1, DEVICE_STATE_DTYPE)


class DeviceUpdate(NamedTuple):
    """The records that a batch completed, grouped by device in input order."""

    stays: StayArray  # closed
    days: DailyExposureArray  # closed
    readings: ReadingArray
    travel_points: TravelPointArray
    checkpoints: DeviceStateArray  # the state before each device's first sample of a UTC day
    needs_reprocessing: NDArray[
        np.bool_
    ]  # by device: reprocess from LOOKBACK_MS before its first sample


def create_device_states(device_keys: NDArray[np.uint64]) -> DeviceStateArray:
    """Return an initial state for each of `device_keys`."""
    states = np.zeros(len(device_keys), DEVICE_STATE_DTYPE)
    states["device"] = device_keys
    return states


def update_device_states(
    states: DeviceStateArray, bounds: NDArray[np.int64], samples: SampleArray, settings: Settings
) -> DeviceUpdate:
    """Update `states[i]` in place with `samples[bounds[i]:bounds[i + 1]]`.

    Each device's sample times must increase strictly from the last time in its state. The results
    are byte-identical for any batching, unless the update flags a device for reprocessing because
    readings of an earlier batch came from a stuck microphone.
    """
    local_time_ms = to_local_ms(samples["time"], settings.timezone)
    buffers = DeviceUpdate(
        np.zeros(len(samples), STAY_DTYPE),
        np.zeros(_count_day_changes(local_time_ms) + len(states), DAILY_EXPOSURE_DTYPE),
        np.zeros(len(samples), READING_DTYPE),
        np.zeros(len(samples), TRAVEL_POINT_DTYPE),
        np.zeros(_count_day_changes(samples["time"]) + len(states), DEVICE_STATE_DTYPE),
        np.zeros(len(states), np.bool_),
    )
    counts = _process_samples(
        states,
        np.ascontiguousarray(bounds, np.int64),
        samples,
        local_time_ms,
        build_detector_parameters(settings.stays).to_record_array(),
        settings.environment.preset == "paper",
        load_bundled_trees(),
        ZERO_STATES,
        *buffers,
    )
    # Copy the results, so that they do not keep the oversized buffers allocated.
    stays, days, new_readings, points, checkpoints = (
        concatenate_records([records[:count]], records.dtype)
        for records, count in zip(buffers[:5], counts, strict=True)
    )
    return DeviceUpdate(stays, days, new_readings, points, checkpoints, buffers.needs_reprocessing)


def get_open_records(
    states: DeviceStateArray, settings: Settings
) -> tuple[StayArray, DailyExposureArray]:
    """Return the open stays and the open exposure days of `states`, which are not modified.

    A later sample can retract an open stay, for example if its repeated fix came from a tunnel.
    """
    stays, days = np.zeros(len(states), STAY_DTYPE), np.zeros(len(states), DAILY_EXPOSURE_DTYPE)
    parameters = build_detector_parameters(settings.stays).to_record_array()
    use_paper_preset = settings.environment.preset == "paper"
    stay_count, day_count = _collect_open_records(
        states, parameters, use_paper_preset, ZERO_STATES, ZERO_STATES.copy(), stays, days
    )
    return stays[:stay_count], days[:day_count]


def _count_day_changes(times_ms: NDArray[np.int64]) -> int:
    return int(np.count_nonzero(np.diff(times_ms // DAY_MS)))


@compile_kernel
def _process_samples(
    states: DeviceStateArray,
    bounds: NDArray[np.int64],
    samples: SampleArray,
    local_time_ms: NDArray[np.int64],
    parameter_array: ParameterArray,
    use_paper_preset: bool,
    trees: TreeArray,
    zero_states: DeviceStateArray,
    stays: StayArray,
    days: DailyExposureArray,
    new_readings: ReadingArray,
    points: TravelPointArray,
    checkpoints: DeviceStateArray,
    needs_reprocessing: NDArray[np.bool_],
) -> tuple[int, int, int, int, int]:
    parameters, zero_state = parameter_array[0], zero_states[0]
    stay_count = day_count = reading_count = point_count = checkpoint_count = 0
    for index in range(len(states)):
        state, has_scanned_batch = states[index], False
        for row in range(bounds[index], bounds[index + 1]):
            sample = samples[row]
            is_new_slot = sample.time // slots.SLOT_MS != state.last_time_ms // slots.SLOT_MS
            if is_new_slot:
                if sample.time // DAY_MS != state.last_time_ms // DAY_MS:
                    checkpoints[checkpoint_count] = state
                    checkpoint_count += 1
                close_slot(state, zero_state, parameters, use_paper_preset)
                state.hour = local_time_ms[row] // HOUR_MS % 24
                if local_time_ms[row] // DAY_MS > state.day.day:
                    if state.last_time_ms:
                        finalize_exposure(state, parameters)
                        days[day_count] = state.day
                        day_count += 1
                    state.day = zero_state.day
                    state.day.device, state.day.day = state.device, local_time_ms[row] // DAY_MS
            state.last_time_ms = sample.time

            if sample.activity >= 0:
                state.thinning.activity_ms, state.thinning.activity = sample.time, sample.activity
            if sample.lat_e7 != NO_FIX:
                closed_count, is_point = _apply_fix(
                    state, zero_state, parameters, stays[stay_count], points[point_count], sample
                )
                point_count += is_point
                if closed_count or is_new_slot:
                    _detect_sleep(
                        state, stays[stay_count], closed_count, local_time_ms[row] - sample.time
                    )
                stay_count += closed_count
            if use_paper_preset:
                indoor = compute_paper_indoor_probability(sample)
            else:
                indoor = predict_indoor_probability(trees, state.history, sample)
            slots.add_sample(state.slot, sample, indoor)

            if not math.isnan(sample.noise_db):
                stop = bounds[index + 1]
                needs_reprocessing[index] |= microphone.update_stuck_flag(
                    state.microphone, samples, row, stop, has_scanned_batch
                )
                has_scanned_batch = True
                if not state.microphone.is_stuck:
                    energy = to_energy(sample.noise_db * 1.0)
                    slots.add_noise(state.slot, sample.time, energy)
                    readings.buffer_level(state, parameters, sample, energy, indoor)
            if state.pending_reading.energy.weight:
                reading_count += readings.emit_reading(
                    new_readings[reading_count], state, parameters, sample
                )
    return stay_count, day_count, reading_count, point_count, checkpoint_count


@compile_inline
def _apply_fix(
    state: DeviceState,
    zero_state: DeviceState,
    parameters: ParameterRecord,
    stay: Record,
    point: Record,
    sample: Record,
) -> tuple[int, bool]:
    """Process the fix of `sample`.

    Returns:
        The number of stays that it closed (0 or 1), and whether `point` has been filled in.
    """
    state.fix_accuracy_m, track = sample.accuracy_m, state.track
    is_repeat = sample.lat_e7 == track.lat_e7 and sample.lon_e7 == track.lon_e7
    is_in_vehicle, has_mode = sample.activity == slots.VEHICLE, sample.mode >= 0
    fix = stay_detector.create_fix(
        sample.time, sample.lat_e7, sample.lon_e7, sample.accuracy_m, is_in_vehicle, has_mode
    )
    events = stay_detector.process_fix(track, parameters, stay, fix)
    if events:
        apply_detector_events(state, zero_state, stay, events)
        stay.closed_ms = sample.time
    is_point = travel_points.is_travel_point(
        state.thinning, track, parameters, fix, sample.mode, events, is_repeat
    )
    if is_point:
        travel_points.emit_travel_point(point, state.thinning, sample)
        point.device = state.device
    return events & stay_detector.CLOSED, is_point


@compile_inline
def _detect_sleep(state: DeviceState, stay: Record, closed_count: int, utc_offset_ms: int) -> None:
    """Update the sleep location. A night without samples appears only in a closed stay."""
    if closed_count:
        start_ms, end_ms, lat_e7, lon_e7 = stay.start, stay.end, stay.lat_e7 + 0, stay.lon_e7 + 0
    else:
        start_ms, end_ms = state.track.current.start_ms, state.track.current.last_fix_ms
        lat_e7, lon_e7 = candidates.compute_center(state.track.current)
    readings.update_sleep_location(
        state.sleep_location, start_ms, end_ms, utc_offset_ms, lat_e7, lon_e7
    )


@compile_kernel
def _collect_open_records(
    states: DeviceStateArray,
    parameter_array: ParameterArray,
    use_paper_preset: bool,
    zero_states: DeviceStateArray,
    scratch: DeviceStateArray,
    stays: StayArray,
    days: DailyExposureArray,
) -> tuple[int, int]:
    parameters, state = parameter_array[0], scratch[0]
    stay_count = day_count = 0
    for index in range(len(states)):
        if not states[index].last_time_ms:
            continue
        scratch[0] = states[index]
        close_slot(state, zero_states[0], parameters, use_paper_preset)
        finalize_exposure(state, parameters)
        days[day_count] = state.day
        day_count += 1
        if stay_detector.build_stay(state.track, parameters, stays[stay_count], True):
            visits.annotate_stay(stays[stay_count], state.current, state.device)
            stay_count += 1
    return stay_count, day_count
