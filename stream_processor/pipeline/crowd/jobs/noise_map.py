"""The job of the `cells` view, the streets and the intervals of the open days."""

import asyncio
import time
from collections.abc import Iterable
from typing import Any, override

import numpy as np
import polars as pl

from stream_processor.analytics.noise_map.refit import Steps, WholeMap
from stream_processor.analytics.operators.noise_map import NoiseMapOperator
from stream_processor.formats.osm import read_osm
from stream_processor.model.events import BlocksRemoved, DevicesErased, OverridesChanged
from stream_processor.model.localtime import HOUR_MS
from stream_processor.model.map_records import IntervalArray
from stream_processor.model.time_range import TimeRange
from stream_processor.pipeline.crowd import unfiltered_map
from stream_processor.pipeline.crowd.context import Job, Step, run_on_thread
from stream_processor.pipeline.crowd.hour_index import (
    SLOTS_PER_HOUR,
    HourIndex,
    read_blocks,
    select_recent_slots,
)
from stream_processor.settings import Settings
from stream_processor.storage.history.map_statistics import iterate_statistics, list_finalized_days
from stream_processor.storage.history.tables import MAP_OFFSETS, MAP_PENDING
from stream_processor.storage.repositories.noise_map import NoiseMapRepository
from stream_processor.views.features import encode_features
from stream_processor.views.publisher import ViewChange

URGENT_SLOT_COUNT = 3
STEP_DURATION_S = 0.3
# A refit's cost is proportional to the open observations, and so is the time until the next one.
MIN_REFIT_INTERVAL_S, OBSERVATIONS_PER_INTERVAL_S = 10, 3000


def create_map_operator(settings: Settings) -> NoiseMapOperator:
    """Return an empty operator with the streets of `osm_path`. It blocks while it reads them."""
    return NoiseMapOperator(settings, read_osm(settings.osm_path) if settings.osm_path else None)


def advance_steps[Result](steps: Steps[Result]) -> Result | None:
    """Run `steps` for about `STEP_DURATION_S` of this thread's CPU time. Return any result."""
    deadline_s = time.thread_time() + STEP_DURATION_S
    try:
        while time.thread_time() < deadline_s:
            next(steps)
    except StopIteration as stop:
        result: Result = stop.value
        return result
    return None


class NoiseMapJob(Job):
    """Changed cells are updated at once with the last model. Refits run in the background."""

    views = ("cells",)
    duty_cycle = 0.1

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._hours = HourIndex()
        self._finalized_days: list[int] | None = None
        self._device_days: list[list[int]] = []  # the partitions of the tables that expire sooner
        self._first_open_day = 0
        self._refit: Steps[tuple[WholeMap, set[int]]] | None = None
        self._unfiltered_cells: Steps[pl.DataFrame] | None = None
        self._interval_cells: set[int] = set()
        self._has_model = False

    def __getstate__(self) -> dict[str, Any]:
        """A refit that is under way is left out, because `start` calls for a new one."""
        return vars(self) | {"_refit": None, "_unfiltered_cells": None}

    @override
    async def start(self, step: Step) -> None:
        if not self.sequence:
            self._operator = await asyncio.to_thread(create_map_operator, self.settings)
        self._operator.is_stale = True
        self._interval_cells = await NoiseMapRepository(step.context.store).list_interval_cells()
        # Without a checkpoint, a partial map or a default model would replace a complete one.
        self._has_model |= not step.context.publisher.get_ids("cells")

    @override
    @run_on_thread
    def apply_changes(self, step: Step) -> None:
        hours, inputs = self._hours, step.inputs
        stale_hours = set(hours.stale_hours)
        slots, finalized_hours = hours.read_changes(inputs, self.sequence)
        if erased_keys := inputs.view.list_erased_keys(self.sequence):
            hours.mark_processed(hours.stale_hours - stale_hours - set(finalized_hours))
            self._refit = self._unfiltered_cells = None
            repository = NoiseMapRepository(step.context.store)
            repository.set_table(step.writes, "offsets", None)
            repository.set_unfiltered_views(step.writes, {})
        hours.mark_slots_stale(slots)
        self._operator.apply(
            [
                DevicesErased(erased_keys),
                BlocksRemoved(list(map(TimeRange.from_hour, finalized_hours))),
                OverridesChanged(inputs.noise.overrides_db),
            ]
        )
        self._load_statistics(step)
        urgent_slots = select_recent_slots(slots, step.now_ms, URGENT_SLOT_COUNT)
        urgent_hours = {slot // SLOTS_PER_HOUR for slot in urgent_slots}
        urgent_hours |= hours.stale_hours.intersection(finalized_hours)
        hours.mark_processed(urgent_hours)
        self._process_hours(step, urgent_hours)
        self._update_cells(step)

    def _load_statistics(self, step: Step) -> None:
        """Add the days that have been finalized, or read all of them again if one has expired."""
        view, first_open_day = step.inputs.view, step.inputs.noise.first_open_day
        days, previous = list_finalized_days(view), self._finalized_days
        device_days = [view.list_partitions(table) for table in (MAP_OFFSETS, MAP_PENDING)]
        new_days = range(self._first_open_day, first_open_day)
        if previous is None or not set(previous) <= set(days):
            self._operator.apply(iterate_statistics(view, range(first_open_day)))
        elif device_days != self._device_days or any(day in new_days for day in days):
            self._operator.apply(iterate_statistics(view, new_days))
        self._finalized_days, self._device_days = days, device_days
        self._first_open_day = first_open_day

    def _process_hours(self, step: Step, hours: Iterable[int]) -> None:
        self._operator.apply(read_blocks(step.inputs, map(TimeRange.from_hour, hours)))
        self._hours.advance_day(max(step.inputs.today, 1))

    def _can_update_cells(self) -> bool:
        return self._has_model and self._operator.has_changed_cells

    def _update_cells(self, step: Step) -> None:
        if self._can_update_cells():
            update = self._operator.update_cells()
            self._publish_cells(step, set(update.cells.tolist()), update.table, update.intervals)

    def _publish_cells(
        self, step: Step, cells: set[int], table: pl.DataFrame, intervals: IntervalArray
    ) -> None:
        ids = [f"{cell:x}" for cell in cells]
        features = encode_features(table.filter(pl.col("cell").is_in(ids)), "cell")
        step.view_changes.append(ViewChange("cells", features, ids))
        with_intervals = cells.intersection(np.unique(intervals["cell"]).tolist())
        changed = with_intervals | (cells & self._interval_cells)
        NoiseMapRepository(step.context.store).replace_intervals(step.writes, changed, intervals)
        self._interval_cells = self._interval_cells - cells | with_intervals

    @override
    def has_background_work(self) -> bool:
        needs_first_model = not self._has_model and self.has_periodic_work()
        return bool(self._hours.stale_hours) or needs_first_model or self._can_update_cells()

    @override
    @run_on_thread
    def run_background_step(self, step: Step) -> None:
        if self._hours.stale_hours:
            self._process_hours(step, self._hours.take_next_hours())
        if not self._has_model and self.has_periodic_work():
            self._advance_refit(step)
        elif not self._hours.stale_hours:
            self._update_cells(step)

    @override
    def has_periodic_work(self) -> bool:
        is_under_way = bool(self._refit or self._unfiltered_cells)
        return is_under_way or (self._operator.is_stale and self._hours.completed_day > 0)

    @override
    @run_on_thread
    def run_periodic_step(self, step: Step) -> None:
        if self._unfiltered_cells:
            self._advance_unfiltered_map(step, self._unfiltered_cells)
        else:
            self._advance_refit(step)
        interval_s = self._operator.observation_count / OBSERVATIONS_PER_INTERVAL_S
        is_under_way = bool(self._refit or self._unfiltered_cells)
        self.periodic_interval_s = 0 if is_under_way else max(MIN_REFIT_INTERVAL_S, interval_s)

    def _advance_refit(self, step: Step) -> None:
        self._refit = self._refit or self._operator.plan_refit()
        if result := advance_steps(self._refit):
            self._refit, self._has_model = None, True
            self._publish_refit(step, *result)
            if sum(self._hours.counts.values()) >= unfiltered_map.MIN_PRECOMPUTED_READINGS:
                self._unfiltered_cells = self._operator.plan_unfiltered_cells()
            else:
                NoiseMapRepository(step.context.store).set_unfiltered_views(step.writes, {})

    def _advance_unfiltered_map(self, step: Step, steps: Steps[pl.DataFrame]) -> None:
        if (cells := advance_steps(steps)) is not None:
            self._unfiltered_cells, inputs, now_hour = None, step.inputs, step.now_ms // HOUR_MS
            last_hour = max(
                (hour for hour in self._hours.counts if hour <= now_hour), default=now_hour
            )
            NoiseMapRepository(step.context.store).set_unfiltered_views(
                step.writes,
                {
                    "cells": cells,
                    "pois": unfiltered_map.compute_recent_pois(inputs, self.settings),
                    "noise": unfiltered_map.compute_recent_clusters(
                        inputs, self.settings, last_hour
                    ),
                },
            )

    def _publish_refit(self, step: Step, whole: WholeMap, newer_cells: set[int]) -> None:
        repository = NoiseMapRepository(step.context.store)
        ids = [*step.context.publisher.get_ids("cells"), *whole.cells["cell"]]
        cells = {int(cell, 16) for cell in ids} | self._interval_cells
        cells.update(np.unique(whole.intervals["cell"]).tolist())
        self._publish_cells(step, cells - newer_cells, whole.cells, whole.intervals)
        repository.set_city(step.writes, whole.city)
        repository.set_table(step.writes, "streets", whole.streets)
        repository.set_table(step.writes, "offsets", whole.offsets.to_frame())
