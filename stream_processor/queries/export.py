"""Computes a deployment's result tables from what it has stored."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta

import numpy as np

from stream_processor.analytics.noise.release import get_reading_margins
from stream_processor.analytics.operators.alerts import select_public_alerts
from stream_processor.model.districts import District
from stream_processor.model.history import MapTables, NoiseHistory
from stream_processor.model.localtime import HOUR_MS
from stream_processor.model.records import select_records
from stream_processor.model.results import Results
from stream_processor.model.time_range import ALL_TIME, TimeRange
from stream_processor.queries.devices import read_device_history
from stream_processor.queries.noise_map import query_map_tables
from stream_processor.queries.results import build_results, build_summary
from stream_processor.queries.stations import query_station_series
from stream_processor.settings import Settings
from stream_processor.storage.base import Store
from stream_processor.storage.history.columns import convert_to_frame
from stream_processor.storage.history.map_statistics import list_finalized_days, read_statistics
from stream_processor.storage.history.tables import ALERTS, CLUSTERS, READINGS
from stream_processor.storage.history.view import HistoryView, Selection
from stream_processor.storage.history_reader import open_history
from stream_processor.storage.repositories.bundle import Repositories
from stream_processor.storage.repositories.noise import NoiseState

PRIVATE_TABLES = ("stays", "places", "trips", "legs", "mobility", "exposure", "calibration")
# Up to this many open readings are calibrated afresh, so that the crowd stage's lag has no effect.
MAX_RECALIBRATED_READINGS = 1_000_000


async def query_results(
    store: Store,
    settings: Settings,
    period: TimeRange = ALL_TIME,
    device: str | None = None,
    districts: Sequence[District] | None = None,
) -> Results:
    """Return the results of `period`, as a replay of the same samples would.

    Args:
        store: The namespace's store.
        settings: Must have the namespace's configuration: see `resolve_settings`.
        period: All time gives the live POIs, with their ids and their retention.
        device: If given, the private tables hold only this device.
        districts: The zones of the `od` table, instead of H3 cells.
    """
    repositories = await Repositories.open(store)
    # Read first, so that the tables hold at least what the summary counts.
    summary = build_summary((await repositories.status.read_counters()).outcomes, settings)
    while True:
        state, view = await repositories.noise.read_state(), await open_history(store)
        is_large = has_many_readings(view, state)
        stored_map = await query_map_tables(store, settings, period) if is_large else None
        noise_history = await asyncio.to_thread(
            read_noise_history, view, state, settings, period, stored_map
        )
        # Readings that were finalized meanwhile would be missing or counted twice.
        if state.first_open_day == (await repositories.noise.read_state()).first_open_day:
            break
    names = await repositories.states.list_devices()
    devices = await asyncio.to_thread(read_device_history, view, names, period)
    poi_ids, today = [], 0
    if period == ALL_TIME:
        poi_ids = await repositories.jobs.read_poi_ids()
        today = min(
            await repositories.status.read_retention_days(repositories.states.partition_count)
        )
    results = await asyncio.to_thread(
        build_results, devices, noise_history, settings, period, poi_ids, today, districts
    )

    if public_names := settings.stations.public:  # Samples are kept for longer than readings.
        stations = await query_station_series(store, settings, public_names, period)
        results = replace(results, stations=stations)

    expired = [*await repositories.status.read_expired_days(), *(view.manifest.expired_days or ())]
    days = period.get_local_days(settings.timezone)
    if expired and (first := max(min(expired), days[0])) <= (last := min(max(expired), days[-1])):
        dates = ((date(1970, 1, 1) + timedelta(int(day))).isoformat() for day in (first, last))
        summary["expired"] = dict(zip(("from", "to"), dates, strict=True))
    filtered_names = PRIVATE_TABLES if device else ()
    filtered = {name: getattr(results, name).filter(device=device) for name in filtered_names}
    return replace(results, summary=summary, **filtered)


def has_many_readings(view: HistoryView, state: NoiseState) -> bool:
    """Return whether results come from the crowd stage, because computing them takes too long."""
    selection = Selection(received_days=state.open_days)
    return view.estimate_row_count(READINGS, selection) > MAX_RECALIBRATED_READINGS


def read_noise_history(
    view: HistoryView,
    state: NoiseState,
    settings: Settings,
    period: TimeRange,
    stored_map: MapTables | None,
) -> NoiseHistory:
    """Return what the noise results of `period` need. It blocks.

    With `stored_map`, the stored calibrations and alerts are used too, so that only the readings of
    `period` are read.
    """
    history = NoiseHistory(
        overrides_db=state.overrides_db,
        prior_calibrations=state.prior_calibrations,
        finalized_clusters=[view.read_rows(CLUSTERS, Selection(period=period))],
        stored_map=stored_map,
    )
    selection = Selection(received_days=state.open_days)
    if stored_map is None:
        history.map_statistics = read_statistics(view, range(state.first_open_day))
    else:
        history.calibrations = state.calibrations
        starts = TimeRange(period.start_ms // HOUR_MS * HOUR_MS, period.end_ms)
        selection = replace(
            selection, period=get_reading_margins(settings).get_reading_range(starts)
        )
    # Alerts also rest on the baselines of readings that are not read here.
    if history.calibrations is not None or list_finalized_days(view):
        stored = convert_to_frame(view.read_rows(ALERTS, Selection(period=period)))
        history.stored_alerts = select_public_alerts(stored, settings)
    readings = view.read_rows(READINGS, selection)
    history.readings = [select_records(readings, np.argsort(readings["time"], kind="stable"))]
    return history
