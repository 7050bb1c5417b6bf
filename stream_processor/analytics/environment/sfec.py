"""SFEC: a slot's indoor, outdoor, private and public confidences. NaN means unclassified.

The paper's Eq. 9 is unbounded, so it is clamped. Eq. 10 weights the light flag, although the paper
prints the light threshold there.
"""

import math

from stream_processor.analytics.environment.slots import STILL, WALKING
from stream_processor.analytics.kernels import compile_kernel
from stream_processor.model.records import Record

ACCURACY_THRESHOLD_M = 30.0
LIGHT_THRESHOLD_LUX = 1000.0
NOISE_THRESHOLD = 5.0

CONVERSATION_DB = 55.0


@compile_kernel
def compute_paper_indoor_outdoor(
    accuracy_m: float, light_lux: float, is_charging: bool, activity: int
) -> tuple[float, float]:
    """Return the indoor and outdoor confidences of Eq. 9 and 10."""
    excess = (accuracy_m - ACCURACY_THRESHOLD_M) / ACCURACY_THRESHOLD_M
    if excess > 0:
        return 0.9 * min(excess, 1.0) + 0.05 * is_charging + 0.05 * (activity == STILL), 0.0
    if excess <= 0:
        return 0.0, -0.9 * excess + 0.1 * (light_lux > LIGHT_THRESHOLD_LUX)
    return math.nan, math.nan


@compile_kernel
def compute_paper_indoor_probability(sample: Record) -> float:
    """Combine the indoor and outdoor confidences of `sample` into one value from 0 to 1."""
    indoor, outdoor = compute_paper_indoor_outdoor(
        sample.accuracy_m * 1.0, sample.light_lux * 1.0, sample.charging == 1, int(sample.activity)
    )
    return (1 + indoor - outdoor) / 2


@compile_kernel
def compute_paper_private_public(normalized_noise: float, activity: int) -> tuple[float, float]:
    """Return the private and public confidences of Eq. 11 and 12."""
    excess = (normalized_noise - NOISE_THRESHOLD) / NOISE_THRESHOLD
    if excess > 0:
        return 0.0, 0.9 * excess + 0.1 * (activity == WALKING)
    if excess <= 0:
        return -0.9 * excess + 0.1 * (activity == STILL), 0.0
    return math.nan, math.nan


@compile_kernel
def compute_field_public_probability(
    level_db: float, normalized_noise: float, indoor: float, is_charging: bool, activity: int
) -> float:
    """Return the `field` preset's probability that a slot is public.

    Noise is the main feature, as in the paper, and the other sensors adjust the log-odds. The
    weights are not fitted. `level_db` is available from the first slot. `normalized_noise`, once it
    is not NaN, compensates for the microphone's bias.
    """
    log_odds = (level_db - CONVERSATION_DB) / 6
    if not math.isnan(normalized_noise):
        log_odds = (log_odds + 0.8 * (normalized_noise - NOISE_THRESHOLD - 1)) / 2
    if not math.isnan(indoor):
        log_odds += 2 * (0.75 - indoor)
    log_odds += 0.7 * (activity == WALKING) - 1.5 * is_charging
    return 1 / (1 + math.exp(-log_odds))
