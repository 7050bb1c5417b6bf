"""The stay detector's parameters and their presets."""

import math
from typing import NamedTuple

import numpy as np

from stream_processor.model.records import Record, RecordArray
from stream_processor.settings.device import StaySettings

MINUTE_MS = 60_000


class DetectorParameters(NamedTuple):
    """Thresholds of the stay detector."""

    # A fix matches within radius_m + error_factor * (sum of both errors), up to max_radius_m.
    radius_m: float
    error_factor: float
    max_radius_m: float
    measure_from_center: bool  # measure from the candidate's center instead of its first fix
    coarse_accuracy_m: float  # a less accurate fix only indicates presence
    min_exit_fixes: int  # an exit requires this many fixes outside the candidate
    min_exit_ms: float  # and this much time since the first of them
    travel_ms_per_root_m: float  # travel time is this factor times sqrt(distance_m)
    min_inferred_ms: float  # the minimum duration of a stay that depends on inferred time
    max_tunnel_ms: float  # a fix repeated for less than this before a jump is ignored
    max_exit_m: float  # a stay that ends in a longer jump is invalid
    checks_plausibility: bool  # apply the tests of `plausibility`, and stated modes
    min_duration_ms: float = 0
    max_silence_ms: float = 0

    def to_record_array(self) -> ParameterArray:
        """Return an array of one record, which kernels pass by reference."""
        return np.array([tuple(self)], PARAMETER_DTYPE)


PARAMETER_DTYPE = np.dtype(list(DetectorParameters.__annotations__.items()), align=True)
type ParameterArray = RecordArray
type ParameterRecord = Record

PRESETS = {
    "field": DetectorParameters(
        radius_m=90,
        error_factor=0.8,
        max_radius_m=math.inf,
        measure_from_center=True,
        coarse_accuracy_m=300,
        min_exit_fixes=3,
        min_exit_ms=2 * MINUTE_MS,
        travel_ms_per_root_m=14_000,
        min_inferred_ms=20 * MINUTE_MS,
        max_tunnel_ms=28 * MINUTE_MS,
        max_exit_m=math.inf,
        checks_plausibility=True,
    ),
    # Eq. 7 gives the radius. Eq. 6's thresholds are unspecified; max_exit_m is 30 km/h for a slot.
    "paper": DetectorParameters(
        radius_m=0,
        error_factor=1,
        max_radius_m=200,
        measure_from_center=False,
        coarse_accuracy_m=math.inf,
        min_exit_fixes=1,
        min_exit_ms=0,
        travel_ms_per_root_m=0,
        min_inferred_ms=0,
        max_tunnel_ms=0,
        max_exit_m=2_500,
        checks_plausibility=False,
    ),
}


def build_detector_parameters(settings: StaySettings) -> DetectorParameters:
    """Return the preset that `settings` selects, with the radius and durations of `settings`."""
    preset = PRESETS[settings.preset]
    radius_m = preset.radius_m if settings.radius_m is None else settings.radius_m
    return preset._replace(
        radius_m=radius_m,
        max_radius_m=max(preset.max_radius_m, radius_m),
        min_duration_ms=settings.min_duration_s * 1000,
        max_silence_ms=settings.max_silence_s * 1000,
    )
