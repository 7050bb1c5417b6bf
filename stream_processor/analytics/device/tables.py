"""Builds the private per-device tables. Places, roles and corrections are computed on each read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from edge_agent.schema import Correction
from stream_processor.analytics.acoustics import compute_lden_db, to_level_db
from stream_processor.analytics.device.exposure import SENSORS
from stream_processor.analytics.device.exposure_revision import redistribute_exposure
from stream_processor.analytics.environment import evidence
from stream_processor.analytics.environment.corrections import apply_corrections
from stream_processor.analytics.environment.slots import SLOT_MS
from stream_processor.analytics.mobility.daily import build_daily_mobility
from stream_processor.analytics.mobility.modes import classify_steps, load_bundled_model
from stream_processor.analytics.mobility.places import find_places
from stream_processor.analytics.mobility.travel_points import TRAVEL_POINT_DTYPE, TravelPointArray
from stream_processor.analytics.mobility.trips import build_trips_and_legs
from stream_processor.analytics.mobility.waypoints import build_waypoints
from stream_processor.model.localtime import DAY_MS, to_datetime
from stream_processor.model.osm import OsmExtract
from stream_processor.model.records import (
    E7,
    DailyExposureArray,
    StayArray,
    select_records,
)
from stream_processor.model.time_range import ALL_TIME, TimeRange
from stream_processor.settings import Settings

SLOTS_PER_DAY = DAY_MS // SLOT_MS
PERIODS = ("day", "evening", "night")
NO_TRAVEL_POINTS = np.empty(0, TRAVEL_POINT_DTYPE)


@dataclass(frozen=True)
class DeviceTables:
    """The private result tables of a set of devices."""

    stays: pl.DataFrame
    places: pl.DataFrame
    trips: pl.DataFrame
    legs: pl.DataFrame
    mobility: pl.DataFrame
    exposure: pl.DataFrame


def build_device_tables(
    device_names: Mapping[int, str],
    stays: StayArray,
    days: DailyExposureArray,
    corrections: Mapping[int, Sequence[Correction]],
    settings: Settings,
    places_period: TimeRange = ALL_TIME,
    travel_points: TravelPointArray = NO_TRAVEL_POINTS,
    extract: OsmExtract | None = None,
    pois: pl.DataFrame | None = None,
) -> DeviceTables:
    """Build the tables of `DeviceTables`.

    Args:
        device_names: The name of each device key.
        stays: Stay records in any order.
        days: Daily exposure records in any order.
        corrections: The corrections of each device key, oldest first.
        settings: The time zone and the place clustering settings.
        places_period: Only stays that overlap it count as visits in the places table.
        travel_points: Travel points in any order.
        extract: The OpenStreetMap extract, if there is one.
        pois: The public POIs, which are evidence of the environment of the stays at them.
    """
    stays = select_records(stays, np.lexsort((stays["start"], stays["device"])))
    is_counted = places_period.overlaps_interval(stays["start"], stays["end"])
    place_ids, places = find_places(stays, is_counted, settings)
    roles = places.select("key", "place", "role")
    stay_places = pl.DataFrame({"key": stays["device"], "place": place_ids})
    stay_roles = stay_places.join(roles, ["key", "place"], maintain_order="left")["role"]
    places = places.filter(pl.col("visits") > 0)
    original_margins = stays["indoor"] - stays["outdoor"]
    evidence.add_stay_evidence(stays, stay_roles, pois, extract, settings)
    corrected = _correct_stays(corrections, stays, place_ids)
    classified_stays = evidence.remove_weak_confidences(stays, settings)
    days = redistribute_exposure(days, classified_stays, original_margins, settings.timezone)
    keys = pl.Series(sorted(device_names), dtype=pl.UInt64)
    devices = pl.Series("device", [device_names[key] for key in keys], pl.String)
    device = pl.lit(devices).gather(pl.lit(keys).search_sorted(pl.col("key")))
    visits = _to_stay_frame(stays).with_columns(device, place=place_ids, corrected=corrected)
    visits = visits.sort("device", "start")
    waypoints = build_waypoints(stays, place_ids, travel_points, settings.stays)
    step_modes = classify_steps(waypoints, load_bundled_model(), extract)
    trips, legs = build_trips_and_legs(waypoints, step_modes, stays, place_ids, corrections)
    mobility = build_daily_mobility(
        visits.join(roles, on=["key", "place"], maintain_order="left"),
        trips,
        legs,
        _list_days_with_fixes(days),
        settings.timezone,
    )
    times = to_datetime(pl.col("start", "end"), settings.timezone)
    return DeviceTables(
        stays=visits.select(
            "device",
            times,
            pl.col("lat", "lon", "samples", "open"),
            "place",
            pl.col("indoor", "outdoor", "private", "public").round(3),
            _build_environment_expression(settings).alias("environment"),
            pl.col("laeq_db").round(2),
            "inferred_s",
            pl.col("accuracy_m").round(1),
            "corrected",
        ),
        places=places.select(
            device,
            "place",
            pl.col("lat", "lon").round(6),
            "visits",
            "role",
            hours=pl.col("counted_h").round(2),
        ).sort("device", maintain_order=True),
        trips=trips.select(
            device,
            times,
            pl.col("from_place", "to_place", "distance_m", "activity", "trip", "mode"),
            pl.col("from_lat", "from_lon", "to_lat", "to_lon", "path"),
        ).sort("device", maintain_order=True),
        legs=legs.select(device, "trip", times, "mode", "distance_m", "corrected").sort(
            "device", maintain_order=True
        ),
        mobility=mobility.select(device, pl.exclude("key")).sort("device", "date"),
        exposure=_build_exposure(days, device),
    )


def _to_stay_frame(stays: StayArray) -> pl.DataFrame:
    """Convert `stays` to columns, with `key` for the device, degrees and null for NaN."""
    frame = pl.DataFrame({name: stays[name] for name in stays.dtype.names or ()}, nan_to_null=True)
    return frame.rename({"device": "key"}).with_columns(
        pl.col(pl.Float32).cast(pl.Float64),
        pl.col("samples", "inferred_s").cast(pl.Int64),
        lat=(stays["lat_e7"] / E7).round(6),
        lon=(stays["lon_e7"] / E7).round(6),
    )


def _correct_stays(
    corrections: Mapping[int, Sequence[Correction]], stays: StayArray, place_ids: pl.Series
) -> pl.Series:
    is_corrected = np.zeros(len(stays), np.bool_)
    device_keys = np.ascontiguousarray(stays["device"])
    for key, device_corrections in corrections.items():
        rows = slice(
            *(device_keys.searchsorted(np.uint64(key), side) for side in ("left", "right"))
        )
        is_corrected[rows] = apply_corrections(
            stays[rows], place_ids[rows].rank("dense").to_numpy(), device_corrections
        )
    return pl.Series(is_corrected)


def _build_environment_expression(settings: Settings) -> pl.Expr:
    min_margin = evidence.MIN_CONFIDENCE_MARGINS[settings.environment.preset]

    def select_label(label: str, opposite: str) -> pl.Expr:
        margin = pl.col(label) - pl.col(opposite)
        return (
            pl.when(margin > min_margin)
            .then(pl.lit(label))
            .when(margin < -min_margin)
            .then(pl.lit(opposite))
        )

    labels = select_label("indoor", "outdoor"), select_label("private", "public")
    return pl.concat_str(labels, separator=" ", ignore_nulls=True).replace("", "unclassified")


def _list_days_with_fixes(days: DailyExposureArray) -> pl.DataFrame:
    table = pl.DataFrame({"key": days["device"], "date": pl.Series(days["day"]).cast(pl.Date)})
    return table.filter(days["slots"][:, SENSORS.index("position")] > 0)


def _build_exposure(days: DailyExposureArray, device: pl.Expr) -> pl.DataFrame:
    means = {name: days[name] for name in ("indoor", "outdoor", "travel")}
    means |= dict(zip(PERIODS, days["periods"].T, strict=True))
    frame = pl.DataFrame(
        {
            "key": days["device"],
            "date": pl.Series(days["day"]).cast(pl.Date),
            "energy": days["periods"]["total"].sum(axis=1, dtype=float),
            "seconds": days["periods"]["weight"].sum(axis=1, dtype=float),
            **{
                name: pl.Series(mean["total"], dtype=pl.Float64) / pl.Series(mean["weight"])
                for name, mean in means.items()
            },
            **dict(zip(SENSORS, days["slots"].T, strict=True)),
        }
    )
    return frame.select(
        device,
        "date",
        to_level_db(pl.col("energy") / pl.col("seconds")).round(2).alias("laeq_db"),
        compute_lden_db(*map(pl.col, PERIODS)).round(2).alias("lden_db"),
        (pl.col("seconds") / 3600).round(2).alias("hours"),
        to_level_db(pl.col("indoor", "outdoor", "travel")).round(2).name.suffix("_db"),
        (pl.col(SENSORS) / SLOTS_PER_DAY).clip(0, 1).round(3).name.suffix("_share"),
    ).sort("device", "date")
