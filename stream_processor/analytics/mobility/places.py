"""Clusters each device's stays into places, and identifies its home and workplace."""

import hashlib

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_processor.analytics.geo.distance import (
    compute_haversine_m,
    wrap_degrees,
)
from stream_processor.analytics.kernels import compile_kernel
from stream_processor.analytics.mobility.parameters import PRESETS
from stream_processor.model.arrays import BoolArray
from stream_processor.model.earth import METERS_PER_DEGREE
from stream_processor.model.localtime import DAY_MS, HOUR_MS, to_local_ms
from stream_processor.model.records import E7, StayArray
from stream_processor.settings import Settings

PAPER_MAX_EPS_M = PRESETS["paper"].max_radius_m
ID_CELL_SIZE_E7 = 13_711  # about 150 m; cell edges avoid round coordinates
NIGHT_HOURS, OFFICE_HOURS = (0, 6), (9, 17)
MIN_HOME_NIGHT_H, MIN_WORK_H, MIN_WORK_SHARE = 2, 4, 0.2
MIN_DAY_SLEEP_H = 10
EPOCH_WEEKDAY = 3


def find_places(
    stays: StayArray, is_counted: BoolArray, settings: Settings
) -> tuple[pl.Series, pl.DataFrame]:
    """Cluster stays into places.

    Args:
        stays: Stays sorted by device and start. All of them determine ids and roles.
        is_counted: A mask of the stays that determine positions, `visits` and `counted_h`.
        settings: The stay preset, the place radius and the time zone.

    Returns:
        The place id of each stay, and a table with one row for each place.
    """
    centers = np.column_stack([stays["lat_e7"], stays["lon_e7"]]) / E7
    if settings.stays.preset == "paper":
        first_stay = _cluster_by_dbscan(stays, centers)
    else:
        first_stay = _cluster_by_nearest_place(stays, centers, settings.stays.place_radius_m)
    start, end = (to_local_ms(stays[edge], settings.timezone) for edge in ("start", "end"))
    visits = pl.DataFrame(
        {
            "first_stay": first_stay,
            "is_counted": is_counted,
            "key": stays["device"],
            "lat": centers[:, 0],
            "lon": centers[first_stay, 1],
            "east": (centers[:, 1] - centers[first_stay, 1] + 180) % 360 - 180,
            "row": stays["lat_e7"] // ID_CELL_SIZE_E7,
            "column": stays["lon_e7"] // ID_CELL_SIZE_E7,
            "hours": (stays["end"] - stays["start"]) / HOUR_MS,
            "night_h": _compute_cumulative_hours(end, NIGHT_HOURS, 7)
            - _compute_cumulative_hours(start, NIGHT_HOURS, 7),
            "office_h": _compute_cumulative_hours(end, OFFICE_HOURS, 5)
            - _compute_cumulative_hours(start, OFFICE_HOURS, 5),
        }
    )
    places = (
        visits.group_by("first_stay", maintain_order=True)
        .agg(
            pl.col("key", "row", "column").first(),
            pl.col("lat").filter("is_counted").mean(),
            (pl.col("lon").first() + pl.col("east").filter("is_counted").mean() + 180) % 360 - 180,
            pl.col("hours", "night_h", "office_h").sum(),
            counted_h=pl.col("hours").filter("is_counted").sum(),
            visits=pl.col("is_counted").sum().cast(pl.Int64),
        )
        .with_columns(rank=pl.int_range(pl.len()).over("key", "row", "column"))
    )
    places = _add_roles(places).with_columns(place=_compute_place_ids(places))
    return places["place"].gather(places["first_stay"].search_sorted(first_stay)), places


def _compute_place_ids(places: pl.DataFrame) -> pl.Series:
    """Hash each first visit's grid cell, so that an id usually survives that visit's expiry."""
    seeds = places.select("key", "row", "column", "rank").iter_rows()
    digests = (hashlib.blake2b(repr(seed).encode(), digest_size=5) for seed in seeds)
    return pl.Series([f"p{digest.hexdigest()}" for digest in digests], dtype=pl.String)


def _compute_cumulative_hours(
    local_time_ms: NDArray[np.int64], window_h: tuple[int, int], weekday_count: int
) -> NDArray[np.float64]:
    """Return the hours before each time in `window_h` on a week's first `weekday_count` days."""
    start_hour, end_hour = window_h
    weeks, weekday = np.divmod(local_time_ms // DAY_MS + EPOCH_WEEKDAY, 7)
    partial_day_h = np.clip(
        local_time_ms % DAY_MS / HOUR_MS - start_hour, 0, end_hour - start_hour
    ) * (weekday < weekday_count)
    return np.asarray(
        (weeks * weekday_count + np.minimum(weekday, weekday_count)) * (end_hour - start_hour)
        + partial_day_h
    )


def _add_roles(places: pl.DataFrame) -> pl.DataFrame:
    night_h, office_h, hours = pl.col("night_h"), pl.col("office_h"), pl.col("hours")
    # A night worker's home has no night hours, but most of the others.
    has_nights = night_h.sum().over("key") >= MIN_HOME_NIGHT_H
    is_possible_home = (night_h >= MIN_HOME_NIGHT_H) | (has_nights & (hours >= MIN_DAY_SLEEP_H))
    home_score = pl.when(is_possible_home).then(hours + night_h / 2)
    is_regular = office_h >= (MIN_WORK_SHARE * office_h.sum().over("key")).clip(MIN_WORK_H)
    is_night_shift = night_h > (night_h * pl.col("home")).sum().over("key").clip(MIN_WORK_H)
    work_score = pl.when(~pl.col("home")).then(
        pl.max_horizontal(pl.when(is_regular).then(office_h), pl.when(is_night_shift).then(night_h))
    )
    return places.with_columns(home=_has_top_score(home_score)).with_columns(
        role=pl.when("home")
        .then(pl.lit("home"))
        .when(_has_top_score(work_score))
        .then(pl.lit("work"))
    )


def _has_top_score(score: pl.Expr) -> pl.Expr:
    return (score.rank("ordinal", descending=True).over("key") == 1).fill_null(False)


@compile_kernel
def _compute_bounded_distance_m(
    centers: NDArray[np.float64], row: int, other: int, limit_m: float
) -> float:
    """Return the distance between two rows of `centers`, or infinity if it exceeds `limit_m`."""
    lat, other_lat = centers[row, 0], centers[other, 0]
    if abs(lat - other_lat) * METERS_PER_DEGREE > limit_m:
        return np.inf
    distance_m = compute_haversine_m(lat, centers[row, 1], other_lat, centers[other, 1])
    return distance_m if distance_m <= limit_m else np.inf


@compile_kernel
def _cluster_by_nearest_place(
    stays: StayArray, centers: NDArray[np.float64], radius_m: float
) -> NDArray[np.int64]:
    """Assign each stay to the nearest place within `radius_m`, or to a new place.

    Returns the row of the first stay of each stay's place. Later stays never reassign an earlier
    one, so places keep their ids as visits accumulate.
    """
    first_stay, first_stays = np.empty(len(stays), np.int64), np.empty(len(stays), np.int64)
    visit_counts, centers, place_count = np.zeros(len(stays)), centers.copy(), 0
    for row in range(len(stays)):
        if row and stays[row].device != stays[row - 1].device:
            place_count = 0
        nearest, nearest_m = row, np.inf
        for index in range(place_count):
            distance_m = _compute_bounded_distance_m(centers, row, first_stays[index], radius_m)
            if distance_m < nearest_m:
                nearest, nearest_m = first_stays[index], distance_m
        if nearest == row:
            first_stays[place_count] = row
            place_count += 1
        first_stay[row] = nearest
        visit_counts[nearest] += 1
        centers[nearest, 0] += (centers[row, 0] - centers[nearest, 0]) / visit_counts[nearest]
        centers[nearest, 1] += (
            wrap_degrees(centers[row, 1] - centers[nearest, 1]) / visit_counts[nearest]
        )
    return first_stay


@compile_kernel
def _cluster_by_dbscan(stays: StayArray, centers: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return the row of each place's first stay by the paper's DBSCAN (minPts 1, eps of Eq. 7)."""
    first_stay, device_start = np.empty(len(stays), np.int64), 0
    for row in range(len(stays)):
        if stays[row].device != stays[device_start].device:
            device_start = row
        first_stay[row] = row
        for other in range(device_start, row):
            eps_m = min(stays[row].accuracy_m + stays[other].accuracy_m, PAPER_MAX_EPS_M)
            if (
                first_stay[other] != first_stay[row]
                and _compute_bounded_distance_m(centers, row, other, eps_m) < np.inf
            ):
                older, newer = (
                    min(first_stay[other], first_stay[row]),
                    max(first_stay[other], first_stay[row]),
                )
                for member in range(newer, row + 1):
                    if first_stay[member] == newer:
                        first_stay[member] = older
    return first_stay
