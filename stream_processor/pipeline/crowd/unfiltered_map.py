"""The operator's map without the privacy threshold, precomputed for a large namespace.

Its cells cover all time. Its POIs and clusters are only the newest, which bounds their cost.
"""

import numpy as np
import polars as pl

from stream_processor.analytics import noise
from stream_processor.analytics.operators.pois import PoiOperator
from stream_processor.model.events import PoiTypesRequested, VisitsChanged
from stream_processor.model.records import select_records
from stream_processor.model.time_range import TimeRange
from stream_processor.pipeline.crowd.context import JobInputs
from stream_processor.pipeline.crowd.hour_index import read_blocks
from stream_processor.settings import Settings
from stream_processor.storage.history.tables import CHECK_INS, STAYS
from stream_processor.storage.history.view import ALL_DAYS, Selection

MIN_PRECOMPUTED_READINGS = 200_000
MAX_STAYS = 50_000
CLUSTER_HOURS = 2


def compute_recent_pois(inputs: JobInputs, settings: Settings) -> pl.DataFrame:
    """Return the POIs of the newest `MAX_STAYS` stays, and of the check-ins of their days."""
    view, selection = inputs.view, Selection()
    for day in reversed(view.list_partitions(STAYS)):
        selection = Selection(received_days=ALL_DAYS[day:])
        if view.estimate_row_count(STAYS, selection) >= MAX_STAYS:
            break
    stays = view.read_rows(STAYS, selection)
    newest = select_records(stays, np.argsort(stays["end"], kind="stable")[-MAX_STAYS:])
    operator = PoiOperator(settings.without_threshold())
    operator.apply(
        [VisitsChanged(newest, view.read_rows(CHECK_INS, selection)), PoiTypesRequested()]
    )
    return operator.compute().table


def compute_recent_clusters(inputs: JobInputs, settings: Settings, last_hour: int) -> pl.DataFrame:
    """Return the clusters of the `CLUSTER_HOURS` UTC hours that end with `last_hour`."""
    settings, calibrations = settings.without_threshold(), inputs.noise.calibrations
    start_ms = TimeRange.from_hour(last_hour - CLUSTER_HOURS + 1).start_ms
    end_ms = TimeRange.from_hour(last_hour).end_ms
    (block,) = read_blocks(inputs, [TimeRange(start_ms, end_ms)])
    clusters = noise.find_clusters(block.readings, start_ms, end_ms, calibrations, settings)
    return noise.build_cluster_table(clusters, settings)
