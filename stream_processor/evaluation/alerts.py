"""Evaluates alerts in a simulated city: baseline days, then a day with roadworks at outdoor venues.

Roadworks last one hour, are 25 m from the venue's center, and raise the level there by 10 dB. They
start at a random time at which `privacy.min_devices` phones are nearby, because no alert may be
published with fewer.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from stream_processor.analytics import noise
from stream_processor.analytics.geo.projection import project_to_degrees, project_to_meters
from stream_processor.evaluation.coverage import SimulatedCity, simulate_noise_history
from stream_processor.model.arrays import FloatArray
from stream_processor.model.history import NoiseHistory
from stream_processor.model.localtime import HOUR_MS
from stream_processor.model.time_range import TimeRange
from stream_processor.queries.results import analyze_noise
from stream_processor.settings import Settings

SOURCE_DISTANCE_M, LEVEL_INCREASE_DB = 25.0, 10.0
VENUE_RADIUS_M, MAX_ALERT_DISTANCE_M = 30.0, 150.0
TARGET_DELAY_MS = 3 * noise.SLOT_MS
TARGET_ERROR_M = 25.0
PHONE_COUNT_THRESHOLD = 10


@dataclass(frozen=True)
class Roadworks:
    """A temporary noise source.

    Attributes:
        level_db: The level at a distance of 10 m.
        phone_count: The number of phones at the venue at `start_ms`.
    """

    lat: float
    lon: float
    level_db: float
    start_ms: int
    end_ms: int
    phone_count: int


def _compute_distances_m(positions: pl.DataFrame, lat: float, lon: float) -> FloatArray:
    lats, lons = positions.to_numpy().T
    return np.abs(project_to_meters(lats, lons, lat, lon))


def plan_roadworks(
    city: SimulatedCity, venues: pl.DataFrame, day: TimeRange, settings: Settings, seed: int
) -> list[Roadworks]:
    """Return roadworks for each of `venues` (`lat`, `lon`) that has enough phones on `day`."""
    rng = np.random.default_rng(seed)
    samples = pl.concat(city.hours(day.start_ms, day.end_ms - HOUR_MS)).drop_nulls("noise_db")
    roadworks = []
    for lat, lon in venues.select("lat", "lon").iter_rows():
        nearby_samples = samples.filter(
            _compute_distances_m(samples.select("lat", "lon"), lat, lon) <= VENUE_RADIUS_M
        )
        slot_counts = nearby_samples.group_by(
            slot=pl.col("time").dt.epoch("ms") // noise.SLOT_MS
        ).len()
        eligible_slots = slot_counts.filter(pl.col("len") >= settings.privacy.min_devices).sort(
            "slot"
        )
        if eligible_slots.is_empty():
            continue
        slot, phone_count = eligible_slots.row(int(rng.integers(len(eligible_slots))))
        start_ms = int((slot + rng.random()) * noise.SLOT_MS)
        added_db = city.level_db(lat, lon, start_ms) + 10 * np.log10(
            10 ** (LEVEL_INCREASE_DB / 10) - 1
        )
        offset_m = SOURCE_DISTANCE_M * np.exp(2j * np.pi * rng.random())
        source_lat, source_lon = project_to_degrees(offset_m, lat, lon)
        roadworks.append(
            Roadworks(
                lat=float(source_lat),
                lon=float(source_lon),
                level_db=float(added_db + 20 * np.log10(SOURCE_DISTANCE_M / 10)),
                start_ms=start_ms,
                end_ms=start_ms + HOUR_MS,
                phone_count=phone_count,
            )
        )
    return roadworks


def score_alerts(
    city: SimulatedCity,
    roadworks: list[Roadworks],
    baseline_period: TimeRange,
    day: TimeRange,
    settings: Settings,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Run the alert detector over `baseline_period`, and then slot by slot over `day`.

    Returns:
        The false alert counts of `baseline_period`, and the detection and localization counts of
        `roadworks`, grouped by the number of phones.
    """
    history = simulate_noise_history(
        city, TimeRange(baseline_period.start_ms, day.end_ms), settings
    )
    baseline_readings = history.get_readings(baseline_period.start_ms, baseline_period.end_ms)
    baseline_history = NoiseHistory([baseline_readings.take(np.argsort(baseline_readings["time"]))])
    calibrations, _, noise_map, false_alerts = analyze_noise(
        baseline_history, settings, baseline_period
    )
    detector = noise.AlertDetector(settings)
    for time_range in baseline_history.split_into_ranges():
        bounds_ms = time_range.start_ms, time_range.end_ms
        detector.detect_alerts(baseline_history.get_readings(*bounds_ms), *bounds_ms, calibrations)
    cell_counts = {"mapped": len(noise_map.cells), "watched": detector.ready_cell_count}
    day_count = (baseline_period.end_ms - baseline_period.start_ms) / (24 * HOUR_MS)
    false_alert_table = pl.DataFrame(
        {"cells_are": list(cell_counts), "cells": list(cell_counts.values())}
    ).with_columns(
        false_alerts=len(false_alerts),
        per_100_cells_a_day=100 * len(false_alerts) / day_count / pl.col("cells").clip(1),
    )

    slots = [(ms, ms + noise.SLOT_MS) for ms in range(day.start_ms, day.end_ms, noise.SLOT_MS)]
    alerts = pl.concat(
        detector.detect_alerts(history.get_readings(*slot), *slot, calibrations) for slot in slots
    )
    outcomes = pl.DataFrame(
        [_evaluate_event(event, alerts) for event in roadworks],
        {"phones": pl.String, "delay_ms": pl.Int64, "error_m": pl.Float64},
        orient="row",
    )
    detection_table = outcomes.group_by("phones").agg(
        roadworks=pl.len(),
        alerted=pl.col("delay_ms").count(),
        within_3_windows=(pl.col("delay_ms") <= TARGET_DELAY_MS).sum(),
        located=pl.col("error_m").count(),
        within_25_m=(pl.col("error_m") <= TARGET_ERROR_M).sum(),
        median_error_m=pl.col("error_m").median(),
    )
    return false_alert_table, detection_table.sort("phones")


def _evaluate_event(event: Roadworks, alerts: pl.DataFrame) -> tuple[str, int | None, float | None]:
    """Return the phone count group, first alert's delay (ms) and last position error (m)."""
    end_ms = pl.col("end").dt.epoch("ms")
    event_alerts = alerts.filter(
        end_ms.is_between(event.start_ms, event.end_ms + noise.SLOT_MS),
        _compute_distances_m(alerts.select("lat", "lon"), event.lat, event.lon)
        <= MAX_ALERT_DISTANCE_M,
    )
    last_located = event_alerts.drop_nulls("source_lat").tail(1)
    errors_m = _compute_distances_m(
        last_located.select("source_lat", "source_lon"), event.lat, event.lon
    )
    return (
        f"{PHONE_COUNT_THRESHOLD} or more"
        if event.phone_count >= PHONE_COUNT_THRESHOLD
        else f"under {PHONE_COUNT_THRESHOLD}",
        event_alerts.select(end_ms.min() - event.start_ms).item(),
        errors_m[0] if len(errors_m) else None,
    )
