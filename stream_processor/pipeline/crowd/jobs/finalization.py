"""The job that replaces expired readings with results that name no device.

A partition of the readings is finalized in one commit, together with the readings of the same hours
in later partitions. Readings of those hours that arrive afterwards are finalized with their own.
"""

from dataclasses import dataclass, field
from typing import override

import numpy as np

from stream_processor.analytics import noise
from stream_processor.analytics.noise.release import get_reading_margins
from stream_processor.analytics.noise_map.refit import Steps
from stream_processor.analytics.operators.calibration import CalibrationOperator
from stream_processor.analytics.operators.noise_map import NoiseMapOperator
from stream_processor.analytics.poi.residence_index import LOOKBACK_DAYS
from stream_processor.analytics.poi.residential import find_residences
from stream_processor.analytics.residences import ResidenceArray
from stream_processor.model.events import OverridesChanged
from stream_processor.model.localtime import HOUR_MS
from stream_processor.model.map_records import MapStatistics
from stream_processor.model.records import select_records
from stream_processor.model.time_range import TimeRange
from stream_processor.pipeline.crowd.context import Job, JobInputs, Step, run_on_thread
from stream_processor.pipeline.crowd.hour_index import HourIndex, read_blocks
from stream_processor.pipeline.crowd.jobs.noise_map import advance_steps, create_map_operator
from stream_processor.settings import Settings
from stream_processor.storage.history.changes import ChangeBatch
from stream_processor.storage.history.map_statistics import add_statistics, iterate_statistics
from stream_processor.storage.history.tables import CLUSTERS, READINGS, STAYS
from stream_processor.storage.history.view import ALL_DAYS, Selection

# These jobs learn from every reading, so they must have seen a partition before it is finalized.
PRECEDING_JOBS = ("calibration", "alerts")


@dataclass
class _PartialResult:
    """What the processed hours of the partition of `day` have given."""

    day: int
    hours: HourIndex
    calibration: CalibrationOperator
    results: ChangeBatch  # backdated, so that they expire with the other results of `day`
    noise_map: NoiseMapOperator  # It learns from all open hours, not only from the partition's.
    own_hours: frozenset[int]
    other_hours: HourIndex
    residences: ResidenceArray
    changes: ChangeBatch = field(default_factory=ChangeBatch)
    map_steps: Steps[MapStatistics] | None = None


class FinalizationJob(Job):
    duty_cycle = 0.02

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._horizon_day = 0
        self._partial: _PartialResult | None = None

    @override
    async def start(self, step: Step) -> None:
        # This job is the only writer of these, and the shared inputs can lag behind its commits.
        self._state = await step.context.repositories.noise.read_state()

    @override
    @run_on_thread
    def apply_changes(self, step: Step) -> None:
        inputs, repository = step.inputs, step.context.repositories.noise
        if erased_keys := inputs.view.list_erased_keys(self.sequence):
            self._partial, prior = None, self._state.prior_calibrations
            is_erased = np.isin(prior["device"], np.array(erased_keys, np.uint64))
            if is_erased.any():
                self._state = self._state._replace(prior_calibrations=prior[~is_erased])
                repository.set_calibrations(step.writes, "prior", prior[~is_erased])
        retention = self.settings.retention
        completed_days = (inputs.noise.completed_days.get(job, 0) for job in PRECEDING_JOBS)
        self._horizon_day = min(inputs.today - retention.samples_days, *completed_days)

    @override
    def has_background_work(self) -> bool:
        return self._state.first_open_day < self._horizon_day

    @override
    @run_on_thread
    def run_background_step(self, step: Step) -> None:
        if step.inputs.noise.first_open_day != self._state.first_open_day:
            return  # the inputs do not have this job's last commit yet
        if partial := self._partial or self._begin_partition(step.inputs):
            self._partial = partial
            if (statistics := self._advance_partition(step, partial)) is None:
                return
            self._store_results(step, partial, statistics)
        self._partial, first_open_day = None, partial.day + 1 if partial else self._horizon_day
        self._state = self._state._replace(first_open_day=first_open_day)
        step.context.repositories.noise.set_first_open_day(step.writes, first_open_day)

    def _begin_partition(self, inputs: JobInputs) -> _PartialResult | None:
        due_days = range(self._state.first_open_day, self._horizon_day)
        for day in filter(due_days.__contains__, inputs.view.list_partitions(READINGS)):
            hours, own = HourIndex(), Selection(received_days=range(day, day + 1))
            hours.stale_hours = set(inputs.view.count_by_interval(READINGS, own, HOUR_MS))
            open_rows = Selection(received_days=inputs.noise.open_days)
            hours.counts = inputs.view.count_by_interval(READINGS, open_rows, HOUR_MS)
            if hours.stale_hours:
                other_hours = HourIndex()
                other_hours.counts = hours.counts
                other_hours.stale_hours = hours.counts.keys() - hours.stale_hours
                recent = Selection(received_days=ALL_DAYS[max(day - LOOKBACK_DAYS, 0) :])
                return _PartialResult(
                    day,
                    hours,
                    CalibrationOperator(self.settings),
                    ChangeBatch(day, is_backdated=True),
                    self._create_map_operator(inputs),
                    frozenset(hours.stale_hours),
                    other_hours,
                    find_residences(inputs.view.read_rows(STAYS, recent), self.settings.timezone),
                )
        return None

    def _create_map_operator(self, inputs: JobInputs) -> NoiseMapOperator:
        operator = create_map_operator(self.settings)
        operator.apply([OverridesChanged(inputs.noise.overrides_db)])
        operator.apply(iterate_statistics(inputs.view, range(inputs.noise.first_open_day)))
        return operator

    def _advance_partition(self, step: Step, partial: _PartialResult) -> MapStatistics | None:
        """Do the next part of the work. Return the map's statistics when all of it is done."""
        if partial.other_hours.stale_hours:
            time_ranges = map(TimeRange.from_hour, partial.other_hours.take_next_hours())
            partial.noise_map.apply(read_blocks(step.inputs, time_ranges))
        elif partial.hours.stale_hours:
            self._process_hours(step, partial)
        else:
            if partial.map_steps is None:
                partial.map_steps = partial.noise_map.plan_finalization(
                    partial.own_hours, partial.day
                )
            return advance_steps(partial.map_steps)
        return None

    def _process_hours(self, step: Step, partial: _PartialResult) -> None:
        settings, calibrations = self.settings, step.inputs.noise.calibrations
        hours = partial.hours.take_next_hours()
        time_ranges = list(map(TimeRange.from_hour, hours))
        for block in read_blocks(step.inputs, time_ranges, *get_reading_margins(settings)):
            start_ms, end_ms = block.time_range.start_ms, block.time_range.end_ms
            clusters = noise.find_clusters(
                block.readings, start_ms, end_ms, calibrations, settings, partial.residences
            )
            partial.results.upsert_rows(CLUSTERS, clusters)
            partial.calibration.apply([block])
            partial.noise_map.apply([block])
        period = TimeRange(time_ranges[-1].start_ms, time_ranges[0].end_ms)
        later = Selection(period=period, received_days=ALL_DAYS[partial.day + 1 :])
        readings = step.inputs.view.read_rows(READINGS, later)
        consumed = select_records(readings, np.isin(readings["time"] // HOUR_MS, hours))
        partial.changes.delete_rows(READINGS, consumed)
        if len(consumed):
            partial.changes.names |= step.inputs.view.read_device_names(READINGS, later)

    def _store_results(
        self, step: Step, partial: _PartialResult, statistics: MapStatistics
    ) -> None:
        repository, state = step.context.repositories.noise, self._state
        add_statistics(partial.results, statistics, step.inputs.view)
        step.context.repositories.changes.append_batch(step.writes, partial.results)
        step.changes = partial.changes
        partial.calibration.restore(state.prior_calibrations)
        partial.calibration.apply([OverridesChanged(step.inputs.noise.overrides_db)])
        self._state = state._replace(prior_calibrations=partial.calibration.compute())
        repository.set_calibrations(step.writes, "prior", self._state.prior_calibrations)

    @override
    def can_checkpoint(self) -> bool:
        return False
