"""Computes the result tables from histories. Replay and export both end here."""

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from stream_processor.analytics import noise
from stream_processor.analytics.device import (
    DAILY_EXPOSURE_DTYPE,
    DeviceTables,
    build_device_tables,
)
from stream_processor.analytics.device.exposure_revision import calibrate_exposure
from stream_processor.analytics.environment.evidence import classify_poi_visits
from stream_processor.analytics.mobility.origin_destination import build_od_table
from stream_processor.analytics.mobility.travel_points import TRAVEL_POINT_DTYPE
from stream_processor.analytics.noise.clusters import blur_finalized_clusters
from stream_processor.analytics.noise.release import get_reading_margins
from stream_processor.analytics.noise.stations import build_station_table
from stream_processor.analytics.noise_map.cells import build_period_table, covers_all_intervals
from stream_processor.analytics.noise_map.parameters import Offsets
from stream_processor.analytics.noise_map.reference import add_to_calibrations
from stream_processor.analytics.noise_map.streets import PATH_COLUMNS
from stream_processor.analytics.operators.alerts import AlertOperator, merge_alerts
from stream_processor.analytics.operators.calibration import CalibrationOperator
from stream_processor.analytics.operators.noise_map import NoiseMapOperator
from stream_processor.analytics.operators.noise_windows import NoiseWindowOperator
from stream_processor.analytics.operators.pois import PoiOperator
from stream_processor.analytics.poi.names import add_poi_names
from stream_processor.analytics.poi.residence_index import LOOKBACK_DAYS
from stream_processor.analytics.poi.residential import find_residences, is_long_stay
from stream_processor.analytics.residences import NO_RESIDENCES, ResidenceArray
from stream_processor.formats.osm import read_osm
from stream_processor.model.districts import District
from stream_processor.model.events import (
    CalibrationsChanged,
    OverridesChanged,
    PoiTypesRequested,
    ReadingBlock,
    ResidencesChanged,
    RetentionAdvanced,
    VisitsChanged,
)
from stream_processor.model.history import DeviceHistory, MapTables, NoiseHistory
from stream_processor.model.localtime import DAY_MS
from stream_processor.model.map_records import INTERVAL_DTYPE
from stream_processor.model.records import (
    STAY_DTYPE,
    CalibrationArray,
    ClusterArray,
    StayArray,
    concatenate_records,
    select_records,
)
from stream_processor.model.results import Results
from stream_processor.model.time_range import ALL_TIME, TimeRange
from stream_processor.settings import Settings


class NoiseAnalysis(NamedTuple):
    calibrations: CalibrationArray
    clusters: ClusterArray
    noise_map: MapTables
    alerts: pl.DataFrame  # of all time


def build_results(
    devices: DeviceHistory,
    noise_history: NoiseHistory,
    settings: Settings,
    period: TimeRange,
    poi_ids: Collection[str] = (),
    today: int = 0,
    districts: Sequence[District] | None = None,
) -> Results:
    """Compute every table for `period`. The summary is left empty.

    Args:
        devices: Every device's records.
        noise_history: Calibration and alerts learn from all its readings, whatever `period`.
        settings: The analysis settings.
        period: The rows to return.
        poi_ids: Existing ids, which are kept where they fit.
        today: The receive day from which `retention.poi_days` counts back, or 0 for no retention.
        districts: The zones of the `od` table, instead of H3 cells.
    """
    pois = _compute_pois(devices, settings, period, poi_ids, today)
    tables = compute_device_tables(devices, settings, period, pois)
    in_period = period.build_overlap_filter()
    residences = find_residences(_select_context_stays(devices, period), settings.timezone)
    analysis = analyze_noise(noise_history, settings, period, residences)
    cells, streets, offsets = analysis.noise_map
    calibrations = add_to_calibrations(analysis.calibrations, Offsets.from_frame(offsets))
    calibration = noise.build_calibration_table(calibrations, devices.names)
    return Results(
        stays=tables.stays.filter(in_period),
        places=tables.places,
        trips=tables.trips.filter(in_period),
        legs=tables.legs.filter(in_period),
        mobility=tables.mobility.filter(period.build_date_filter(settings.timezone)),
        exposure=calibrate_exposure(tables.exposure, calibration).filter(
            period.build_date_filter(settings.timezone)
        ),
        calibration=calibration,
        pois=pois,
        noise=noise.build_cluster_table(analysis.clusters, settings),
        noise_map=cells,
        stations=_compute_stations(noise_history, settings, period),
        streets=None if streets is None else streets.drop(PATH_COLUMNS),
        alerts=analysis.alerts.filter(in_period),
        od=build_od_table(tables.trips, settings.privacy.min_devices, period, districts),
    )


def build_summary(counts: Mapping[str, int], settings: Settings) -> dict[str, Any]:
    """Return the content of summary.json, from the `counts` of samples by outcome."""
    outcomes = {name: counts.get(name, 0) for name in ("accepted", "duplicates", "rejected")}
    return {
        "read": sum(outcomes.values()),
        **outcomes,
        "skipped": counts.get("skipped", 0),
        "version": version("hubbub"),
        "settings": settings.get_analysis_settings(),
    }


def compute_device_tables(
    devices: DeviceHistory,
    settings: Settings,
    period: TimeRange = ALL_TIME,
    pois: pl.DataFrame | None = None,
) -> DeviceTables:
    """Return the private tables of all time. Places count only the stays that overlap `period`.

    The public `pois` are evidence of the environment of the stays at them.
    """
    stays = concatenate_records(devices.stays, STAY_DTYPE)
    exposure = concatenate_records(devices.exposure, DAILY_EXPOSURE_DTYPE)
    points = concatenate_records(devices.travel_points, TRAVEL_POINT_DTYPE)
    extract = read_osm(settings.osm_path) if settings.osm_path else None
    return build_device_tables(
        devices.names, stays, exposure, devices.corrections, settings, period, points, extract, pois
    )


def _select_context_stays(devices: DeviceHistory, period: TimeRange) -> StayArray:
    """Return the stays of `period`, and the long ones that can show its residences.

    Much later stays are left out, so that a past period's results stop changing.
    """
    stays = concatenate_records(devices.stays, STAY_DTYPE)
    context = TimeRange(period.start_ms - LOOKBACK_DAYS * DAY_MS, period.end_ms + DAY_MS)
    is_context = context.overlaps_interval(stays["start"], stays["end"]) & is_long_stay(stays)
    return select_records(
        stays, is_context | period.overlaps_interval(stays["start"], stays["end"])
    )


def _compute_pois(
    devices: DeviceHistory, settings: Settings, period: TimeRange, ids: Collection[str], today: int
) -> pl.DataFrame:
    check_ins = select_records(devices.check_ins, period.contains_time(devices.check_ins["time"]))
    extract = read_osm(settings.osm_path) if settings.osm_path else None
    visits = VisitsChanged(
        classify_poi_visits(_select_context_stays(devices, period), extract, settings), check_ins
    )
    operator = PoiOperator(settings, period)
    operator.restore(ids)
    operator.apply([*([RetentionAdvanced(today)] if today else []), visits, PoiTypesRequested()])
    return add_poi_names(operator.compute().table, extract)


def _compute_stations(
    history: NoiseHistory, settings: Settings, period: TimeRange
) -> pl.DataFrame | None:
    if not settings.stations.public:
        return None
    readings = history.get_readings(period.start_ms, period.end_ms)
    return build_station_table(readings, "level_db", history.overrides_db, settings)


def analyze_noise(
    history: NoiseHistory,
    settings: Settings,
    period: TimeRange,
    residences: ResidenceArray = NO_RESIDENCES,
) -> NoiseAnalysis:
    """Run the noise operators over `history` once."""
    calibrations = history.calibrations
    if calibrations is None:
        calibration = CalibrationOperator(settings)
        if history.prior_calibrations is not None:
            calibration.restore(history.prior_calibrations)
        calibration.apply([OverridesChanged(history.overrides_db)])
        calibration.apply(_iterate_blocks(history, settings))
        calibrations = calibration.compute()
    alerts = AlertOperator(settings)
    alerts.update_residences(residences)
    alerts.apply([CalibrationsChanged(calibrations)])
    if history.calibrations is None:
        alerts.apply(_iterate_blocks(history, settings))

    clusters = _compute_clusters(history, settings, period, calibrations, residences)
    is_public = clusters["devices"] >= settings.privacy.min_devices  # it may have been raised since
    clusters = select_records(clusters, is_public & period.contains_time(clusters["start"]))
    stored_alerts = [] if history.stored_alerts is None else [history.stored_alerts]
    return NoiseAnalysis(
        calibrations,
        select_records(clusters, np.lexsort((clusters["lon"], clusters["lat"], clusters["start"]))),
        history.stored_map or compute_map_tables(history, settings, period),
        merge_alerts([alerts.compute(), *stored_alerts]),
    )


def compute_map_tables(
    history: NoiseHistory, settings: Settings, period: TimeRange = ALL_TIME
) -> MapTables:
    """Fit the noise map to all of `history`. Only its cells are restricted to `period`."""
    operator = NoiseMapOperator(
        settings, read_osm(settings.osm_path) if settings.osm_path else None
    )
    operator.restore(history.map_statistics)
    operator.apply([OverridesChanged(history.overrides_db)])
    operator.apply(_iterate_blocks(history, settings))
    whole = operator.compute()
    cells = whole.cells
    if not covers_all_intervals(period, whole.intervals, whole.city):
        parts = [history.map_statistics.intervals, whole.intervals]
        intervals = concatenate_records(parts, INTERVAL_DTYPE)
        cells = build_period_table(intervals, whole.city, settings, period)
    return MapTables(cells, whole.streets, whole.offsets.to_frame())


def _compute_clusters(
    history: NoiseHistory,
    settings: Settings,
    period: TimeRange,
    calibrations: CalibrationArray,
    residences: ResidenceArray,
) -> ClusterArray:
    windows, margins = NoiseWindowOperator(settings, sys.maxsize), get_reading_margins(settings)
    windows.apply([CalibrationsChanged(calibrations), ResidencesChanged(residences)])
    for time_range in history.split_into_ranges():
        if not (starts := time_range.intersect_with(period)).is_empty:
            times = margins.get_reading_range(starts)
            windows.apply(
                [ReadingBlock(starts, history.get_readings(times.start_ms, times.end_ms))]
            )
    finalized = (blur_finalized_clusters(part, residences) for part in history.finalized_clusters)
    return concatenate_records([*finalized, windows.compute().clusters], noise.CLUSTER_DTYPE)


def _iterate_blocks(history: NoiseHistory, settings: Settings) -> Iterator[ReadingBlock]:
    for time_range in history.split_into_ranges():
        end_ms = time_range.end_ms + settings.noise.window_s * 1000
        yield ReadingBlock(time_range, history.get_readings(time_range.start_ms, end_ms))
