"""The job of the `zones` view."""

from collections.abc import Mapping
from dataclasses import replace
from typing import override

import polars as pl

from stream_processor.analytics.operators.zones import IndoorSamplesAdded, PlanChanged, ZoneOperator
from stream_processor.model.events import DevicesErased, RetentionAdvanced
from stream_processor.model.indoor import INDOOR_SAMPLE_COLUMNS, to_indoor_table
from stream_processor.model.localtime import HOUR_MS
from stream_processor.model.time_range import TimeRange
from stream_processor.pipeline.crowd.context import Job, Step, run_on_thread
from stream_processor.settings import Settings
from stream_processor.storage.history.tables import INDOOR_SAMPLES
from stream_processor.storage.history.view import ALL_DAYS, Selection
from stream_processor.storage.repositories.floor_plans import (
    FloorPlanRepository,
    StoredPlan,
    get_plan_revision,
)
from stream_processor.views.publisher import ViewChange
from stream_processor.views.zones import encode_zone, get_site

REFRESH_INTERVAL_MS = 1000
MAX_SAMPLES_PER_READ = 200_000  # more are read hour by hour


class ZoneJob(Job):
    views = ("zones",)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._operator = ZoneOperator(settings)
        self._plans: Mapping[str, StoredPlan] = {}
        self._plan_revision: str | None = None
        self._is_view_synchronized = False
        self._due_ms = 0

    @override
    async def start(self, step: Step) -> None:
        self._plan_revision, self._is_view_synchronized, self._due_ms = None, False, 0
        self._operator.mark_all_changed()

    @override
    def is_due(self, now_ms: int) -> bool:
        return now_ms >= self._due_ms and self._operator.has_open_tracks

    @override
    async def apply_changes(self, step: Step) -> None:
        plans, revision = self._plans, get_plan_revision(step.inputs.version)
        if revision != self._plan_revision:
            plans = await FloorPlanRepository(step.context.store).read_plans()
        self._plan_revision, self._due_ms = revision, step.now_ms + REFRESH_INTERVAL_MS
        await self._update_zones(step, plans)

    @run_on_thread
    def _update_zones(self, step: Step, plans: Mapping[str, StoredPlan]) -> None:
        view, operator = step.inputs.view, self._operator
        erased_keys = view.list_erased_keys(self.sequence)
        operator.apply([RetentionAdvanced(step.inputs.today), DevicesErased(erased_keys)])
        retained = Selection(received_days=ALL_DAYS[operator.first_day :])
        changed_sites = [
            site for site in {*plans, *self._plans} if plans.get(site) != self._plans.get(site)
        ]
        self._plans = plans
        operator.apply(
            PlanChanged(site, plans[site].to_zones() if site in plans else [])
            for site in changed_sites
        )
        if changed_sites and self.sequence:
            earlier = replace(retained, last_sequence=self.sequence)
            self._add_samples(step, earlier, pl.col("site").is_in(changed_sites))
        new = replace(retained, after_sequence=self.sequence, last_sequence=view.sequence)
        if late_keys := self._add_samples(step, new, pl.lit(True)):
            operator.apply([DevicesErased(list(late_keys))])
            own = replace(retained, device_keys=late_keys, last_sequence=view.sequence)
            self._add_samples(step, own, pl.lit(True))
        self._publish_changes(step)

    def _add_samples(self, step: Step, selection: Selection, condition: pl.Expr) -> set[int]:
        """Apply the selected samples that meet `condition`. Return the devices with late ones."""
        view, selections, late_keys = step.inputs.view, [selection], set[int]()
        row_count = view.estimate_row_count(INDOOR_SAMPLES, selection)
        if row_count > MAX_SAMPLES_PER_READ:
            hours = sorted(view.count_by_interval(INDOOR_SAMPLES, selection, HOUR_MS))
            selections = [replace(selection, period=TimeRange.from_hour(hour)) for hour in hours]
        for part in selections:
            samples = INDOOR_SAMPLE_COLUMNS.to_frame()
            if row_count:
                samples = to_indoor_table(view.read_rows(INDOOR_SAMPLES, part)).filter(condition)
                late_keys |= self._operator.find_late_devices(samples)
                late = pl.Series(list(late_keys), dtype=pl.UInt64)
                samples = samples.remove(pl.col("device").is_in(late.implode()))
            self._operator.apply([IndoorSamplesAdded(samples, step.now_ms)])
        return late_keys

    def _publish_changes(self, step: Step) -> None:
        sites = self._operator.compute()
        if not sites and self._is_view_synchronized:
            return
        put = {
            zone_id: encode_zone(site, zone_id, counts)
            for site, zones in sites.items()
            for zone_id, counts in zones.items()
        }
        removed_ids = step.context.publisher.get_ids("zones") - put.keys()
        if self._is_view_synchronized:
            removed_ids = {zone_id for zone_id in removed_ids if get_site(zone_id) in sites}
        self._is_view_synchronized = True
        step.view_changes.append(ViewChange("zones", put, removed_ids))

    @override
    def can_checkpoint(self) -> bool:
        return self._operator.has_sites
