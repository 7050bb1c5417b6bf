"""The per-device state record, and the kernels that update it for slots and detector events."""

import math

import numpy as np

from stream_processor.analytics.acoustics import PERIOD_OF_HOUR, compute_mean_level_db
from stream_processor.analytics.device import cadence, exposure, visits
from stream_processor.analytics.device.microphone import MICROPHONE_DTYPE, normalize_level
from stream_processor.analytics.device.readings import PENDING_READING_DTYPE, SLEEP_LOCATION_DTYPE
from stream_processor.analytics.device.visits import Visit
from stream_processor.analytics.environment import sfec, slots
from stream_processor.analytics.environment.classifier import SENSOR_HISTORY_DTYPE
from stream_processor.analytics.environment.slots import add_to_mean, get_mean
from stream_processor.analytics.kernels import compile_kernel
from stream_processor.analytics.mobility import stay_detector
from stream_processor.analytics.mobility.parameters import ParameterRecord
from stream_processor.analytics.mobility.travel_points import THINNING_DTYPE
from stream_processor.model.records import Record

DEVICE_STATE_DTYPE = np.dtype(
    [
        ("device", "<u8"),
        ("last_time_ms", "<i8"),  # 0 before the first sample
        ("track", stay_detector.TRACK_DTYPE),
        ("current", visits.VISIT_DTYPE),
        ("next", visits.VISIT_DTYPE),
        ("thinning", THINNING_DTYPE),
        ("slot", slots.SLOT_DTYPE),  # the slot of the last sample
        ("hour", "u1"),  # the local hour of that slot
        ("previous_noise_ms", "<i8"),  # the time of the last noise level before that slot
        ("cadence", cadence.CADENCE_DTYPE),
        ("history", SENSOR_HISTORY_DTYPE),
        ("microphone", MICROPHONE_DTYPE),
        ("pending_reading", PENDING_READING_DTYPE),
        ("sleep_location", SLEEP_LOCATION_DTYPE),
        ("fix_accuracy_m", "<f4"),
        ("day", exposure.DAILY_EXPOSURE_DTYPE),
        ("pending_exposure", exposure.PENDING_EXPOSURE_DTYPE),
    ]
)
type DeviceState = Record

# Each part has its own stored version: see `storage.migrations`.
STATE_PART_FIELDS = {
    "identity": ("device", "last_time_ms"),
    "mobility": ("track", "current", "next", "thinning", "fix_accuracy_m"),
    "environment": ("slot", "hour", "history"),
    "noise": ("previous_noise_ms", "cadence", "microphone", "pending_reading", "sleep_location"),
    "exposure": ("day", "pending_exposure"),
}


@compile_kernel
def close_slot(
    state: DeviceState, zero_state: DeviceState, parameters: ParameterRecord, use_paper_preset: bool
) -> None:
    """Add the slot to its day and to the candidate where it ended, then reset it to zeros."""
    slot, visit = state.slot, state.next if state.track.away_fix_count else state.current
    activity, is_charging = slots.get_dominant_activity(slot), get_mean(slot.charging) >= 0.5
    level_db = compute_mean_level_db(slot.energy.total * 1.0, slot.energy.weight * 1.0)
    light_lux = get_mean(slot.light_lux)
    normalized_noise = (
        normalize_level(state.microphone, state.last_time_ms, level_db)
        if level_db > 0
        else math.nan
    )
    if use_paper_preset:
        indoor, outdoor = sfec.compute_paper_indoor_outdoor(
            get_mean(slot.accuracy_m), light_lux, is_charging, activity
        )
        private, public = sfec.compute_paper_private_public(normalized_noise, activity)
    else:
        indoor = get_mean(slot.indoor)
        public = sfec.compute_field_public_probability(
            level_db, normalized_noise, indoor, is_charging, activity
        )
        outdoor, private = 1 - indoor, 1 - public
    add_to_mean(visit.indoor, indoor, 1.0)
    add_to_mean(visit.outdoor, outdoor, 1.0)
    add_to_mean(visit.private, private, 1.0)
    add_to_mean(visit.public, public, 1.0)
    add_to_mean(visit.log_light, math.log1p(light_lux), 1.0)
    if activity >= slots.WALKING:
        visit.mode_counts[activity - slots.WALKING] += 1
    exposure.count_sensors(state.day, slot, activity)
    if slot.energy.weight:
        _accumulate_exposure(state, visit, indoor - outdoor)
        if state.track.current.fix_count == 0:
            exposure.assign_pending_exposure(
                state.day, state.pending_exposure, activity < slots.CYCLING
            )
        elif stay_detector.is_staying(state.track, parameters):
            exposure.assign_pending_exposure(state.day, state.pending_exposure, True)
    state.slot, state.pending_reading = zero_state.slot, zero_state.pending_reading


@compile_kernel
def _accumulate_exposure(state: DeviceState, visit: Visit, indoor_margin: float) -> None:
    slot, last, second_last = state.slot, state.cadence.last, state.cadence.second_last
    spacing_s = (slot.first_noise_ms - state.previous_noise_ms) / 1000
    # A logging interval is only known at its third level, so the first two are extended then.
    if cadence.update_interval(state.cadence, slot, spacing_s):
        if second_last.spacing_s > spacing_s * (1 + cadence.INTERVAL_TOLERANCE):
            _extend_coverage(state, visit, second_last, spacing_s)
        _extend_coverage(state, visit, last, last.spacing_s * 1.0)
    state.cadence.second_last = last
    last.time_ms, last.day, last.hour = slot.last_noise_ms, state.day.day, state.hour
    last.energy, last.indoor_margin = get_mean(slot.energy), indoor_margin
    last.spacing_s, last.covered_s = spacing_s, 0
    _extend_coverage(state, visit, last, cadence.compute_coverage_s(state.cadence, slot, spacing_s))
    if slot.energy.weight > 1:  # several levels in a slot are complete, and not part of a slow log
        last.spacing_s = 0
    state.previous_noise_ms = slot.last_noise_ms


@compile_kernel
def _extend_coverage(state: DeviceState, visit: Visit, level: Record, covered_s: float) -> None:
    """Raise the weight of a slot's `level` in the exposure to `covered_s`, if its day is open."""
    energy, seconds = level.energy * 1.0, covered_s - level.covered_s
    if seconds <= 0 or level.day != state.day.day:
        return
    if not level.covered_s or level.time_ms >= state.track.current.start_ms:
        add_to_mean(visit.energy, energy, seconds)
    level.covered_s = covered_s
    add_to_mean(state.day.periods[PERIOD_OF_HOUR[level.hour]], energy, seconds)
    add_to_mean(state.pending_exposure.all, energy, seconds)
    if level.indoor_margin > 0:
        add_to_mean(state.pending_exposure.indoor, energy, seconds)
    elif level.indoor_margin < 0:
        add_to_mean(state.pending_exposure.outdoor, energy, seconds)


@compile_kernel
def finalize_exposure(state: DeviceState, parameters: ParameterRecord) -> None:
    """Assign pending exposure at the end of a day. A candidate not yet a stay counts as travel."""
    exposure.assign_pending_exposure(
        state.day, state.pending_exposure, stay_detector.is_staying(state.track, parameters)
    )


@compile_kernel
def apply_detector_events(
    state: DeviceState,
    zero_state: DeviceState,
    stay: Record,
    events: int,
) -> None:
    """Mirror the detector's `events` in the visits.

    If `events` includes CLOSED, `stay` is the closed stay, and its sensor fields are filled in.
    """
    has_closed_stay = events & stay_detector.CLOSED != 0
    if events & stay_detector.RESET:
        if has_closed_stay:
            visits.annotate_stay(stay, state.current, state.device)
        exposure.assign_pending_exposure(state.day, state.pending_exposure, has_closed_stay)
        state.current = zero_state.current
        state.current.trip_m = math.nan
    if events & stay_detector.PROMOTED:
        _promote_next_visit(state, stay, has_closed_stay)
    if events & stay_detector.RETURNED:
        visits.merge_visits(state.current, state.next)
    if events & (stay_detector.LEFT | stay_detector.REPLACED):
        exposure.assign_pending_exposure(state.day, state.pending_exposure, False)
        if events & stay_detector.LEFT:
            state.next = zero_state.next
        else:
            visits.restart_visit(state.next)
    if events & stay_detector.ARRIVED:
        _promote_next_visit(state, stay, has_closed_stay and not events & stay_detector.PROMOTED)


@compile_kernel
def _promote_next_visit(state: DeviceState, stay: Record, has_closed_stay: bool) -> None:
    if has_closed_stay:
        visits.annotate_stay(stay, state.current, state.device)
    else:
        visits.extend_trip(state.next, state.current)
    state.current = state.next
