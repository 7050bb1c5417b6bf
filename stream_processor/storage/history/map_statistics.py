"""Reads and writes the noise map's finalized statistics. Every call blocks."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import batched

from stream_processor.model.events import StatisticsAdded
from stream_processor.model.map_records import INTERVAL_DTYPE, IntervalArray, MapStatistics
from stream_processor.model.records import concatenate_records
from stream_processor.storage.history.changes import ChangeBatch
from stream_processor.storage.history.tables import (
    CLUSTERS,
    MAP_AVERAGES,
    MAP_CITY,
    MAP_INTERVALS,
    MAP_OFFSETS,
    MAP_PENDING,
    MAP_SPOTS,
    READINGS,
)
from stream_processor.storage.history.view import HistoryView, Selection

DAYS_PER_READ = 8  # bounds the memory for rows that have not been merged yet


def list_finalized_days(view: HistoryView) -> list[int]:
    """Return the receive days whose readings have been replaced by results, in order."""
    tables = (MAP_CITY, MAP_AVERAGES, CLUSTERS)
    return sorted({day for table in tables for day in view.list_partitions(table)})


def add_statistics(batch: ChangeBatch, statistics: MapStatistics, view: HistoryView) -> None:
    """Add the statistics of one day to `batch`, which is backdated to that day."""
    batch.upsert_rows(MAP_SPOTS, statistics.spots)
    batch.upsert_rows(MAP_CITY, statistics.city)
    batch.upsert_rows(MAP_INTERVALS, statistics.intervals)
    batch.upsert_rows(MAP_OFFSETS, statistics.devices)
    batch.upsert_rows(MAP_PENDING, statistics.pending)
    names = view.read_device_names(READINGS) | view.read_device_names(MAP_PENDING)
    keys = {*statistics.devices["device"].tolist(), *statistics.pending["device"].tolist()}
    batch.names |= {key: names[key] for key in keys & names.keys()}


def read_intervals(view: HistoryView, selection: Selection) -> IntervalArray:
    """Return the selected intervals. Those from format 1 count whatever their receive day."""
    parts = [view.read_rows(MAP_INTERVALS, selection)]
    if not selection.received_days.start:
        averages = replace(selection, received_days=Selection().received_days)
        parts.append(view.read_rows(MAP_AVERAGES, averages))
    return concatenate_records(parts, INTERVAL_DTYPE)


def read_statistics(view: HistoryView, days: range) -> MapStatistics:
    """Return the statistics of the receive `days`, with `devices` and `pending` as of their end."""
    selection, until_end = Selection(received_days=days), range(days.stop)
    last_day = max(filter(until_end.__contains__, view.list_partitions(MAP_CITY)), default=0)
    return MapStatistics(
        view.read_rows(MAP_SPOTS, selection),
        view.read_rows(MAP_CITY, selection),
        view.read_rows(MAP_OFFSETS, Selection(received_days=until_end)),
        read_intervals(view, selection),
        view.read_rows(MAP_PENDING, Selection(received_days=range(last_day, last_day + 1))),
    )


def iterate_statistics(view: HistoryView, days: range) -> Iterator[StatisticsAdded]:
    """Yield the statistics of the receive `days` in parts. From day 0, they replace all others."""
    partitions = filter(days.__contains__, view.list_partitions(MAP_CITY))
    starts = [part[0] for part in batched(partitions, DAYS_PER_READ, strict=False)][1:]
    for start, stop in zip([days.start, *starts], [*starts, days.stop], strict=True):
        yield StatisticsAdded(read_statistics(view, range(start, stop)), replaces_all=not start)
