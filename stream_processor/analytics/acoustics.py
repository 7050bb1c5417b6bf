"""Decibel arithmetic, and the day, evening and night periods of Directive 2002/49/EC, Annex I."""

import math

import numpy as np
import polars as pl

from stream_processor.analytics.kernels import compile_kernel

DAY_PERIOD, EVENING_PERIOD, NIGHT_PERIOD = range(3)
PERIOD_OF_HOUR = np.array(
    [NIGHT_PERIOD] * 7 + [DAY_PERIOD] * 12 + [EVENING_PERIOD] * 4 + [NIGHT_PERIOD], np.int8
)
PENALTY_DB = (0, 5, 10)


@compile_kernel
def to_energy(level_db: float) -> float:
    """Convert `level_db` to energy relative to 0 dB."""
    return math.exp(level_db * (math.log(10) / 10))


@compile_kernel
def compute_mean_level_db(energy: float, weight: float) -> float:
    """Return the equivalent level of the weighted sum `energy`, or NaN if `weight` is zero."""
    return 10 * math.log10(energy / weight) if weight > 0 else math.nan


def to_level_db(mean_energy: pl.Expr) -> pl.Expr:
    """Convert mean energies to levels in dB. Null and NaN (from 0 / 0) become null."""
    return (mean_energy.log10() * 10).fill_nan(None)


def compute_lden_db(day: pl.Expr, evening: pl.Expr, night: pl.Expr) -> pl.Expr:
    """Compute Lden from each period's mean energy. It is null if a period has no data."""
    periods = zip((day, evening, night), np.bincount(PERIOD_OF_HOUR), PENALTY_DB, strict=True)
    weighted_energies = (
        energy * (hours / 24 * 10 ** (penalty_db / 10)) for energy, hours, penalty_db in periods
    )
    return to_level_db(sum(weighted_energies, pl.lit(0.0)))
