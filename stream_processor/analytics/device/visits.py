"""Sensor aggregates for each of the detector's two candidates, and for the trip to it."""

import numpy as np

from stream_processor.analytics.acoustics import compute_mean_level_db
from stream_processor.analytics.environment.slots import (
    MEAN_DTYPE,
    WALKING,
    clear_mean,
    get_mean,
    merge_means,
)
from stream_processor.analytics.kernels import compile_kernel
from stream_processor.model.records import Record

MODE_COUNT = 3  # the travel modes are the activities from WALKING onward

VISIT_DTYPE = np.dtype(
    [
        ("indoor", MEAN_DTYPE),
        ("outdoor", MEAN_DTYPE),
        ("private", MEAN_DTYPE),
        ("public", MEAN_DTYPE),
        ("energy", MEAN_DTYPE),
        ("log_light", MEAN_DTYPE),
        ("mode_counts", "<i4", MODE_COUNT),  # slots per travel mode
        ("trip_mode_counts", "<i4", MODE_COUNT),
        ("trip_m", "<f4"),  # see STAY_DTYPE
    ]
)
type Visit = Record


@compile_kernel
def merge_visits(visit: Visit, other: Visit) -> None:
    """Merge `other`, whose fixes were outliers, into `visit`."""
    merge_means(visit.indoor, other.indoor)
    merge_means(visit.outdoor, other.outdoor)
    merge_means(visit.private, other.private)
    merge_means(visit.public, other.public)
    merge_means(visit.energy, other.energy)
    merge_means(visit.log_light, other.log_light)


@compile_kernel
def restart_visit(visit: Visit) -> None:
    """Restart `visit` at the next candidate of the same trip."""
    for mean in (
        visit.indoor,
        visit.outdoor,
        visit.private,
        visit.public,
        visit.energy,
        visit.log_light,
    ):
        clear_mean(mean)
    for mode in range(MODE_COUNT):
        visit.trip_mode_counts[mode] += visit.mode_counts[mode]
        visit.mode_counts[mode] = 0


@compile_kernel
def extend_trip(visit: Visit, previous: Visit) -> None:
    """Add `previous`, which did not qualify as a stay, to the trip that leads to `visit`."""
    visit.trip_m += previous.trip_m
    for mode in range(MODE_COUNT):
        visit.trip_mode_counts[mode] += previous.trip_mode_counts[mode] + previous.mode_counts[mode]


@compile_kernel
def annotate_stay(stay: Record, visit: Visit, device: int) -> None:
    """Fill in the fields of `stay` that the detector does not set. Confidences follow Eq. 8."""
    stay.device = device
    stay.indoor, stay.outdoor = get_mean(visit.indoor), get_mean(visit.outdoor)
    stay.private, stay.public = get_mean(visit.private), get_mean(visit.public)
    stay.laeq_db = compute_mean_level_db(visit.energy.total * 1.0, visit.energy.weight * 1.0)
    stay.light_lux = np.expm1(get_mean(visit.log_light))
    stay.trip_m, stay.trip_activity, max_count = visit.trip_m, -1, 0
    for mode in range(MODE_COUNT):
        if visit.trip_mode_counts[mode] > max_count:
            stay.trip_activity, max_count = WALKING + mode, visit.trip_mode_counts[mode]
