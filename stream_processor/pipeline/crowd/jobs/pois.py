"""The job of the `pois` view."""

from typing import override

from stream_processor.analytics.environment.evidence import classify_poi_visits
from stream_processor.analytics.operators.pois import PoiOperator
from stream_processor.analytics.poi.names import add_poi_names
from stream_processor.formats.osm import read_osm
from stream_processor.model.events import PoiTypesRequested, RetentionAdvanced, VisitsChanged
from stream_processor.pipeline.crowd.context import Job, Step, run_on_thread
from stream_processor.settings import Settings
from stream_processor.storage.history.poi_groups import write_poi_groups
from stream_processor.storage.history.tables import CHECK_INS, STAYS
from stream_processor.storage.history.view import ALL_DAYS, Selection
from stream_processor.views.features import encode_features
from stream_processor.views.publisher import ViewChange


class PoiJob(Job):
    views = ("pois",)
    duty_cycle = 0.2

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._operator = PoiOperator(settings)
        self._today = 0
        self._stored_ids: set[str] = set()
        self._is_view_synchronized = False

    @override
    async def start(self, step: Step) -> None:
        self._stored_ids = set(await step.context.repositories.jobs.read_poi_ids())
        self._is_view_synchronized = False
        self._operator.has_stale_types = True  # The file of groups may be missing or newer.
        if not self.sequence:
            self._operator.restore(self._stored_ids)

    @override
    @run_on_thread
    def apply_changes(self, step: Step) -> None:
        view, operator = step.inputs.view, self._operator
        if step.inputs.today > self._today:
            self._today = step.inputs.today
            operator.apply([RetentionAdvanced(self._today)])
        days = ALL_DAYS[max(operator.horizon_day, 0) :]
        selection = Selection(after_sequence=self.sequence, received_days=days)
        stays, removed_stays = view.read_changes(STAYS, selection)
        erased_keys = view.list_erased_keys(self.sequence) if self.sequence else []
        check_ins = view.read_rows(CHECK_INS, selection)
        extract = read_osm(self.settings.osm_path) if self.settings.osm_path else None
        stays = classify_poi_visits(stays, extract, self.settings)
        operator.apply([VisitsChanged(stays, check_ins, removed_stays, erased_keys)])
        self._publish_changes(step)

    @override
    def has_periodic_work(self) -> bool:
        return self._operator.has_stale_types

    @override
    @run_on_thread
    def run_periodic_step(self, step: Step) -> None:
        self._operator.apply([PoiTypesRequested()])
        self._publish_changes(step)
        write_poi_groups(step.context.directory, self._operator.get_groups())

    def _publish_changes(self, step: Step) -> None:
        table, removed_ids = self._operator.compute()
        if not self._is_view_synchronized:
            table, self._is_view_synchronized = self._operator.build_table(), True
            known_ids = self._stored_ids | step.context.publisher.get_ids("pois")
            removed_ids = list(known_ids.difference(table["poi"]))
        if len(table) or removed_ids:
            added_ids = set(table["poi"]) - self._stored_ids
            self._stored_ids |= added_ids
            self._stored_ids.difference_update(removed_ids)
            step.context.repositories.jobs.update_poi_ids(step.writes, added_ids, removed_ids)
            osm_path = self.settings.osm_path
            table = add_poi_names(table, read_osm(osm_path) if osm_path else None)
            step.view_changes.append(ViewChange("pois", encode_features(table, "poi"), removed_ids))
