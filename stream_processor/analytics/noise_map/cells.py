"""The `noise_map` table: each H3 cell's levels, in the units of EU Directive 2002/49/EC."""

from typing import NamedTuple

import numpy as np
import polars as pl
from h3.api.basic_int import cell_to_latlng, int_to_str
from numpy.typing import ArrayLike
from pydantic import BaseModel

from stream_processor.analytics.acoustics import NIGHT_PERIOD, PENALTY_DB
from stream_processor.analytics.noise.device_windows import SLOT_MS
from stream_processor.analytics.noise_map.parameters import (
    DEFAULT_PROFILE_DB,
    MICROPHONE_VARIANCE,
)
from stream_processor.analytics.noise_map.runs import mark_run_starts, sort_by_keys
from stream_processor.analytics.noise_map.slots import SLOTS_PER_HOUR
from stream_processor.analytics.noise_map.totals import CellTotalArray, sum_intervals
from stream_processor.model.arrays import BoolArray, FloatArray, IntArray
from stream_processor.model.localtime import HOUR_MS, to_local_ms
from stream_processor.model.map_records import AVERAGED, STATIONARY_PHONES, STATIONS, IntervalArray
from stream_processor.model.records import select_records
from stream_processor.model.time_range import ALL_TIME, TimeRange
from stream_processor.settings import Settings

H3_RESOLUTION_SHIFT = 52  # This is the lowest of the four resolution bits of an H3 index.
MIN_MEASURED_SHARE = 1 / 3  # of a period's hours, for it to have a level
DEFAULT_SITE_VARIANCE = 9.0  # between one outdoor site and its cell
AVERAGED_VARIANCE = 20.0
DEFAULT_GUESS_VARIANCE = 100.0  # of a level about which nothing is known
MAX_PERIOD_VARIANCE = 9.0  # between a short period and the usual level

# The values of the column `withheld`.
TOO_UNCERTAIN, POSSIBLY_INDOORS = "too_uncertain", "possibly_indoors"


class CitySummary(BaseModel):
    """What the tables need of the city as a whole. It holds nothing about any device.

    Attributes:
        start_ms: With `end_ms`, the time range of the estimated intervals. Both are 0 without any.
        extent_ms: The time range of all intervals.
        site_variance: The mean squared difference between stationary phones and their cell.
        guess_variance: The mean squared error of taking the city's mean level for a cell.
    """

    profile_db: list[float] = DEFAULT_PROFILE_DB.tolist()
    is_hour_measured: list[bool] = [False] * 24
    reference_db: float = 0.0
    reference_variance: float = 0.0
    device_count: int = 0
    start_ms: int = 0
    end_ms: int = 0
    extent_ms: tuple[int, int] = (0, 0)
    site_variance: float = DEFAULT_SITE_VARIANCE
    guess_variance: float = DEFAULT_GUESS_VARIANCE


class Levels(NamedTuple):
    """Energies for each row, which are NaN where they are unknown."""

    overall: FloatArray
    hourly: FloatArray
    periods: FloatArray  # day, evening and night

    def build_columns(self, settings: Settings) -> dict[str, pl.Series]:
        """Return `laeq_db`, `lden_db` and `lnight_db`."""
        hour_counts = np.bincount(settings.noise.period_of_hour, minlength=3)
        factors = hour_counts / 24 * 10 ** (np.array(PENALTY_DB) / 10)
        den_energy = self.periods[:, hour_counts > 0] @ factors[hour_counts > 0]
        return {
            "laeq_db": convert_to_db(self.overall),
            "lden_db": convert_to_db(den_energy),
            "lnight_db": convert_to_db(self.periods[:, NIGHT_PERIOD]),
        }


def convert_to_db(energy: FloatArray) -> pl.Series:
    """Return the levels of `energy`, rounded to 0.01 dB, and null for NaN."""
    return pl.Series((10 * np.log10(energy)).round(2), nan_to_null=True)


def _divide_or_nan(numerators: FloatArray, denominators: FloatArray) -> FloatArray:
    return np.asarray(numerators / np.where(denominators > 0, denominators, np.nan))


def count_slots_by_hour(starts_ms: IntArray, ends_ms: IntArray, timezone: str) -> FloatArray:
    """Return, for each time range, its number of slots in each local hour."""
    offsets_ms = to_local_ms(starts_ms, timezone) - starts_ms
    hour_starts = np.arange(24) * SLOTS_PER_HOUR

    def count_slots_before(times_ms: IntArray) -> IntArray:
        days, slots = np.divmod((times_ms + offsets_ms)[:, None] // SLOT_MS, 24 * SLOTS_PER_HOUR)
        return np.asarray(days * SLOTS_PER_HOUR + (slots - hour_starts).clip(0, SLOTS_PER_HOUR))

    return np.asarray(count_slots_before(ends_ms) - count_slots_before(starts_ms), np.float64)


def combine_hours(
    hourly: FloatArray, weights: FloatArray, is_measured: BoolArray, settings: Settings
) -> Levels:
    """Return the levels of `hourly` energies, in which every known hour of a period counts alike.

    Args:
        hourly: The energy of each row and local hour, or NaN.
        weights: The weight of each hour in the overall level.
        is_measured: The hours that are published. A period needs `MIN_MEASURED_SHARE` of them.
        settings: They give the periods.
    """
    masks = np.equal.outer(settings.noise.period_of_hour, range(3)) * 1.0
    energy, is_known = np.nan_to_num(hourly), ~np.isnan(hourly)
    is_measured = is_measured & is_known
    periods = _divide_or_nan(energy @ masks, is_known @ masks)
    periods[is_measured @ masks < MIN_MEASURED_SHARE * masks.sum(axis=0)] = np.nan
    overall = _divide_or_nan((energy * weights).sum(axis=1), (is_known * weights).sum(axis=1))
    return Levels(overall, np.where(is_measured, hourly, np.nan), periods)


def _compute_estimated_levels(
    totals: CellTotalArray, city: CitySummary, period: TimeRange, settings: Settings
) -> Levels:
    starts_ms = np.minimum(totals["start"], city.start_ms or 2**62).clip(period.start_ms)
    ends_ms = np.maximum(totals["end"], city.end_ms).clip(max=period.end_ms)
    measured_slots = totals["measured_slots"]
    slots = np.maximum(count_slots_by_hour(starts_ms, ends_ms, settings.timezone), measured_slots)
    base_db = _divide_or_nan(totals["weighted_base_db"], totals["weight"])
    usual = 10 ** ((base_db[:, None] + city.profile_db) / 10)
    hourly = _divide_or_nan(usual * (slots - measured_slots) + totals["measured_energy"], slots)
    hourly *= 10 ** (city.reference_db / 10)
    return combine_hours(hourly, slots, np.array(city.is_hour_measured), settings)


def _compute_direct_levels(totals: CellTotalArray, settings: Settings) -> Levels:
    slots = totals["measured_slots"]
    # An hour that was measured on many days does not outweigh the others.
    day_counts = np.where(totals["basis"][:, None] == AVERAGED, 1, totals["measured_hours"].clip(1))
    energy = (totals["measured_energy"] / day_counts).sum(axis=1)
    hourly = _divide_or_nan(totals["within_energy"], totals["within_slots"])
    levels = combine_hours(hourly, slots, ~np.isnan(hourly), settings)
    return levels._replace(overall=_divide_or_nan(energy, (slots / day_counts).sum(axis=1)))


def _compute_variances(totals: CellTotalArray, city: CitySummary) -> FloatArray:
    """Return the variance of each level, without the part that all estimated levels share."""
    device_counts = totals["devices"].clip(1)
    # Where few devices measure a cell, their offsets cannot be told from its level.
    unresolved = MICROPHONE_VARIANCE / 2 * (1 / device_counts - 1 / max(1, city.device_count))
    return np.select(
        [totals["basis"] == basis for basis in (STATIONARY_PHONES, STATIONS, AVERAGED)],
        [
            city.site_variance + MICROPHONE_VARIANCE / device_counts,
            DEFAULT_SITE_VARIANCE,
            AVERAGED_VARIANCE,
        ],
        _divide_or_nan(totals["weighted_variance"], totals["weight"]) + unresolved.clip(0),
    )


def build_cell_table(
    totals: CellTotalArray, city: CitySummary, settings: Settings, period: TimeRange = ALL_TIME
) -> pl.DataFrame:
    """Build the `noise_map` table from the `totals` of `period`, which is in whole slots.

    A cell with both kinds of totals gets its estimated level, unless only that one is withheld.
    """
    variances = _compute_variances(totals, city)
    is_withheld = (variances >= city.guess_variance) & (totals["basis"] <= STATIONARY_PHONES)
    order = sort_by_keys(totals["cell"], is_withheld, totals["is_direct"])
    rows = order[mark_run_starts(totals["cell"][order])]
    totals, variances, is_withheld = (
        select_records(totals, rows),
        variances[rows],
        is_withheld[rows],
    )
    is_direct = totals["is_direct"]

    def select_values(direct: ArrayLike, estimated: ArrayLike) -> FloatArray:
        values = np.where(is_direct, np.transpose(direct), np.transpose(estimated))
        return np.where(is_withheld, np.nan, values).T

    levels = Levels(
        *map(
            select_values,
            _compute_direct_levels(totals, settings),
            _compute_estimated_levels(totals, city, period, settings),
            strict=True,
        )
    )
    columns = levels.build_columns(settings)
    exceeded_db = select_values(totals["exceeded_db"], totals["exceeded_db"] + city.reference_db)
    uncertainty_db = np.sqrt(variances + ~is_direct * city.reference_variance)
    cells = totals["cell"].tolist()
    lat, lon = np.array([cell_to_latlng(cell) for cell in cells]).reshape(-1, 2).round(6).T
    reasons = pl.Series([None, TOO_UNCERTAIN, POSSIBLY_INDOORS])
    hourly_db = convert_to_db(levels.hourly.ravel()).reshape((len(cells), 24))
    return pl.DataFrame(
        {
            "cell": pl.Series([int_to_str(cell) for cell in cells], dtype=pl.String),
            "lat": lat,
            "lon": lon,
            "devices": totals["devices"].astype(np.int64),
            "laeq_db": columns["laeq_db"],
            **dict(zip(("l10_db", "l50_db", "l90_db"), exceeded_db.round(1).T, strict=True)),
            "lden_db": columns["lden_db"],
            "lnight_db": columns["lnight_db"],
            "spells": np.rint(totals["spells"]).astype(np.int64),
            "hourly_db": hourly_db.cast(pl.List(pl.Float64)),
            "uncertainty_db": uncertainty_db.round(2),
            "withheld": reasons.gather(is_withheld * (1 + is_direct)),
        },
        nan_to_null=True,
    )


def select_usable_intervals(intervals: IntervalArray, settings: Settings) -> IntervalArray:
    """Drop the finalized intervals of another H3 resolution, and those that never were a group."""
    is_usable = intervals["cell"] >> H3_RESOLUTION_SHIFT & 0xF == settings.noise.h3_resolution
    is_group = intervals["devices"] >= settings.privacy.min_devices
    return select_records(intervals, is_usable & (is_group | (intervals["basis"] != AVERAGED)))


def select_public_totals(totals: CellTotalArray, settings: Settings) -> CellTotalArray:
    """Drop the totals that have too few devices, which happens if the threshold has been raised."""
    has_stations = bool(settings.stations.public) & (totals["basis"] == STATIONS)
    return select_records(
        totals, has_stations | (totals["devices"] >= settings.privacy.min_devices)
    )


def round_to_hours(period: TimeRange) -> TimeRange:
    """Return the smallest range of whole UTC hours that contains `period`."""
    return TimeRange(period.start_ms // HOUR_MS * HOUR_MS, -(-period.end_ms // HOUR_MS) * HOUR_MS)


def _select_period(
    intervals: IntervalArray, period: TimeRange, settings: Settings
) -> IntervalArray:
    is_inside = (intervals["start"] >= period.start_ms) & (intervals["end"] <= period.end_ms)
    return select_usable_intervals(select_records(intervals, is_inside), settings)


def covers_all_intervals(period: TimeRange, intervals: IntervalArray, city: CitySummary) -> bool:
    """Return whether the map of `period` is that of all time. `intervals` are the open ones."""
    start_ms, end_ms = city.extent_ms
    start_ms = intervals["start"].min(initial=start_ms or period.end_ms)
    return bool(
        period.start_ms <= start_ms and intervals["end"].max(initial=end_ms) <= period.end_ms
    )


def build_period_table(
    intervals: IntervalArray, city: CitySummary, settings: Settings, period: TimeRange
) -> pl.DataFrame:
    """Build the `noise_map` table from the `intervals` that are entirely within `period`."""
    totals = sum_intervals(_select_period(intervals, period, settings)).compute_totals()
    sampling_variances = (1 / totals["weight"].clip(1e-9)).clip(max=MAX_PERIOD_VARIANCE)
    totals["weighted_variance"] += totals["weight"] * sampling_variances
    return build_cell_table(select_public_totals(totals, settings), city, settings, period)


def build_hourly_series(
    intervals: IntervalArray, city: CitySummary, settings: Settings, period: TimeRange
) -> pl.DataFrame:
    """Return `start` in Unix milliseconds, `laeq_db`, `uncertainty_db` and `devices` by UTC hour.

    `intervals` must be of one cell. An hour has a row if whole groups lie within it, and if their
    level is not withheld.
    """
    intervals = _select_period(intervals, period, settings)
    hours = intervals["start"] // HOUR_MS
    is_within_hour = (intervals["end"] - 1) // HOUR_MS == hours
    intervals = select_records(intervals, is_within_hour)
    intervals["cell"] = hours[is_within_hour]  # so that each hour gets its own totals
    sums = sum_intervals(intervals)
    histogram, totals = sums.histogram, sums.totals
    starts = np.flatnonzero(mark_run_starts(histogram["cell"], histogram["is_direct"]))
    energy = histogram["spells"] * 10 ** (histogram["level_tenths_db"] / 100)
    is_estimated = ~totals["is_direct"]
    levels_db = 10 * np.log10(np.add.reduceat(energy, starts) / totals["spells"])
    sampling_variances = (1 / totals["weight"].clip(1e-9)).clip(max=MAX_PERIOD_VARIANCE)
    variances = _compute_variances(totals, city) + is_estimated * sampling_variances
    table = pl.DataFrame(
        {
            "start": totals["cell"].astype(np.int64) * HOUR_MS,
            "laeq_db": (levels_db + is_estimated * city.reference_db).round(1),
            "uncertainty_db": np.sqrt(variances + is_estimated * city.reference_variance).round(2),
            "devices": totals["devices"].astype(np.int64),
        }
    )
    is_public = np.isin(totals["cell"], select_public_totals(totals, settings)["cell"])
    is_withheld = (variances >= city.guess_variance) & (totals["basis"] == STATIONARY_PHONES)
    return table.filter(is_public & ~is_withheld).unique("start", keep="first", maintain_order=True)
