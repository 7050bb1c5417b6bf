"""Localization of a dominant noise source from the attenuation of its level with distance.

A point source loses 6 dB per doubling of distance, and its energy adds to the baseline. Each point
of a grid is a candidate, weighted by the likelihood of the measured levels and by a prior that
penalizes the source power that it requires.
"""

import numpy as np

from stream_processor.analytics.geo.projection import project_to_degrees, project_to_meters
from stream_processor.analytics.noise.device_windows import DeviceWindowArray
from stream_processor.model.arrays import FloatArray

MAX_DISTANCE_M = 80.0  # Devices farther away have a different baseline.
MAX_DEVICES = 80
MIN_DEVICES = 5  # The fit has three unknowns.
POSITION_SPREAD_M = 6.0  # Neither a source nor a GPS fix is an exact point.
RESIDUAL_SCALE_DB = 1.0
DEGREES_OF_FREEDOM = 4  # Residuals follow Student's t, so one outlier cannot distort the fit.

# A source is reported only if most of the weight lies within `CREDIBLE_RADIUS_M` of it, and the fit
# is much more likely than a uniform level.
CREDIBLE_RADIUS_M, MIN_CREDIBLE_WEIGHT = 25.0, 0.9
MIN_LOG_ODDS = 3.0

_AXIS_M = np.arange(-120, 121, 4)
_CANDIDATES_M = (_AXIS_M + 1j * _AXIS_M[:, None]).ravel()


def locate_source(
    device_windows: DeviceWindowArray, lat: float, lon: float, baseline_db: float, min_devices: int
) -> tuple[float, float] | None:
    """Fit a point source near (`lat`, `lon`) to the levels of `device_windows`.

    Returns:
        The source's latitude and longitude. It is None if the fit is ambiguous, or if fewer than
        `min_devices` (at least `MIN_DEVICES`) devices measure 3 dB above `baseline_db`.
    """
    positions_m = project_to_meters(device_windows["lat"], device_windows["lon"], lat, lon)
    nearest_indices = np.argsort(np.abs(positions_m), kind="stable")[:MAX_DEVICES]
    nearest_indices = nearest_indices[np.abs(positions_m[nearest_indices]) <= MAX_DISTANCE_M]
    positions_m = positions_m[nearest_indices]
    level_db = device_windows["level_db"][nearest_indices]
    baseline_energy = 10 ** (baseline_db / 10)
    excess_energy = 10 ** (level_db / 10) - baseline_energy
    is_affected = excess_energy > baseline_energy
    if np.count_nonzero(is_affected) < max(min_devices, MIN_DEVICES):
        return None

    squared_distances = np.abs(_CANDIDATES_M[:, None] - positions_m) ** 2 + POSITION_SPREAD_M**2
    power = np.median(excess_energy[is_affected] * squared_distances[:, is_affected], axis=1)
    log_likelihood = _compute_log_likelihood(
        level_db - 10 * np.log10(baseline_energy + power[:, None] / squared_distances)
    )
    weight = np.exp(log_likelihood - log_likelihood.max()) / power**2
    weight /= weight.sum()
    source_m = weight @ _CANDIDATES_M
    is_concentrated = (
        weight[np.abs(_CANDIDATES_M - source_m) <= CREDIBLE_RADIUS_M].sum() >= MIN_CREDIBLE_WEIGHT
    )
    if (
        not is_concentrated
        or log_likelihood.max() - _compute_log_likelihood(level_db - np.median(level_db))
        < MIN_LOG_ODDS
    ):
        return None
    source_lat, source_lon = project_to_degrees(source_m, lat, lon)
    return float(source_lat), float(source_lon)


def _compute_log_likelihood(error_db: FloatArray) -> FloatArray:
    loss = np.log1p((error_db / RESIDUAL_SCALE_DB) ** 2 / DEGREES_OF_FREEDOM)
    return np.asarray(-(DEGREES_OF_FREEDOM + 1) / 2 * loss.sum(axis=-1))
