"""The operator of the `pois` view."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, override

import polars as pl

from stream_processor.analytics.operators.base import Operator
from stream_processor.analytics.poi import PoiIndex
from stream_processor.analytics.poi.profiles import GroupArray
from stream_processor.analytics.poi.types import add_poi_types
from stream_processor.model.events import (
    PoiTypesRequested,
    RetentionAdvanced,
    VisitsChanged,
    build_check_in_table,
)
from stream_processor.model.records import select_records
from stream_processor.model.time_range import ALL_TIME, TimeRange
from stream_processor.settings import Settings

PoiEvent = VisitsChanged | RetentionAdvanced | PoiTypesRequested


class PoiUpdate(NamedTuple):
    """New or changed POIs, and the ids of removed ones. With new types, `table` has every POI."""

    table: pl.DataFrame
    removed_ids: list[str]


class PoiOperator(Operator[PoiEvent, PoiUpdate, Collection[str]]):
    """Finds POIs in stays and check-ins. Its snapshot is the ids, which it keeps where they fit."""

    def __init__(self, settings: Settings, period: TimeRange = ALL_TIME) -> None:
        """Stays that do not overlap `period` only serve to find residences."""
        self._settings, self._period = settings, period
        self.horizon_day = 0
        self._types: dict[str, str | None] = {}
        self._are_types_requested = False
        self.has_stale_types = True
        self.restore(())

    @override
    def apply(self, events: Iterable[PoiEvent]) -> None:
        for event in events:
            match event:
                case VisitsChanged():
                    self._apply_visits(event)
                case RetentionAdvanced(today):
                    retention = self._settings.retention
                    self.horizon_day = today - min(retention.poi_days, retention.results_days)
                    self._index.expire_visits(self.horizon_day)
                case PoiTypesRequested():
                    self._are_types_requested = True

    def _apply_visits(self, event: VisitsChanged) -> None:
        for key in event.erased_keys:
            self._index.erase_device(key)
        if event.removed_stays is not None and len(event.removed_stays):
            self._index.drop_stays(event.removed_stays)
        stays, check_ins = (
            select_records(records, records["received_day"] >= self.horizon_day)
            for records in (event.stays, event.check_ins)
        )
        self._index.put_stays(stays)
        if len(check_ins):
            self._index.put_check_ins(build_check_in_table(check_ins))

    @override
    def compute(self) -> PoiUpdate:
        table, removed_ids = self._index.collect_changes()
        self._ids.difference_update(removed_ids)
        self._ids.update(table["poi"])
        self.has_stale_types |= bool(len(table) or removed_ids)
        if self._are_types_requested:
            table = add_poi_types(self._index.build_table())
            self._types = dict(table.select("poi", "kind").iter_rows())
            self._are_types_requested = self.has_stale_types = False
            return PoiUpdate(table, removed_ids)
        return PoiUpdate(self._add_known_types(table), removed_ids)

    def build_table(self) -> pl.DataFrame:
        """Return every POI, with the types of the last computation that had them."""
        return self._add_known_types(self._index.build_table())

    def get_groups(self) -> Mapping[str, GroupArray]:
        """Return the group totals of each POI of the last computation, by id."""
        return self._index.groups

    def _add_known_types(self, table: pl.DataFrame) -> pl.DataFrame:
        types = pl.Series("kind", [self._types.get(poi) for poi in table["poi"]], pl.String)
        return table.with_columns(types)

    @override
    def snapshot(self) -> Collection[str]:
        return sorted(self._ids)

    @override
    def restore(self, snapshot: Collection[str]) -> None:
        self._ids = set(snapshot)
        self._index = PoiIndex(self._settings, snapshot, self._period)
