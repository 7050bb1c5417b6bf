"""The job that keeps the microphones' current calibrations."""

from typing import override

import numpy as np

from stream_processor.analytics.operators.calibration import CalibrationOperator
from stream_processor.model.events import BlocksRemoved, DevicesErased, OverridesChanged
from stream_processor.model.time_range import TimeRange
from stream_processor.pipeline.crowd.context import Job, Step, run_on_thread
from stream_processor.pipeline.crowd.hour_index import HourIndex, read_blocks
from stream_processor.settings import Settings


class CalibrationJob(Job):
    duty_cycle = 0.02

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._operator, self._hours = CalibrationOperator(settings), HourIndex()
        self._has_new_day = False

    @override
    @run_on_thread
    def apply_changes(self, step: Step) -> None:
        inputs, operator = step.inputs, self._operator
        slots, finalized_hours = self._hours.read_changes(inputs, self.sequence)
        self._hours.mark_slots_stale(slots)
        operator.restore(inputs.noise.prior_calibrations)
        operator.apply(
            [
                DevicesErased(inputs.view.list_erased_keys(self.sequence)),
                BlocksRemoved(list(map(TimeRange.from_hour, finalized_hours))),
                OverridesChanged(inputs.noise.overrides_db),
            ]
        )
        self._advance_day(step)

    @override
    def has_background_work(self) -> bool:
        return bool(self._hours.stale_hours)

    @override
    @run_on_thread
    def run_background_step(self, step: Step) -> None:
        time_ranges = map(TimeRange.from_hour, self._hours.take_next_hours())
        self._operator.apply(read_blocks(step.inputs, time_ranges))
        self._advance_day(step)

    def _advance_day(self, step: Step) -> None:
        self._hours.advance_day(step.inputs.today)
        stored_day = step.inputs.noise.completed_days.get("calibration", 0)
        self._has_new_day = self._hours.completed_day > stored_day

    @override
    async def start(self, step: Step) -> None:
        self._operator.is_stale = True  # the stored solution may be newer or older

    @override
    def has_periodic_work(self) -> bool:
        # After a start without a checkpoint, a partial solution would replace a complete one.
        is_loaded = self._hours.completed_day > 0 or not self._hours.stale_hours
        return is_loaded and (self._operator.is_stale or self._has_new_day)

    @override
    @run_on_thread
    def run_periodic_step(self, step: Step) -> None:
        repository, calibrations = step.context.repositories.noise, self._operator.compute()
        if not np.array_equal(calibrations, step.inputs.noise.calibrations):
            repository.set_calibrations(step.writes, "current", calibrations)
        if self._has_new_day:
            repository.set_completed_day(step.writes, "calibration", self._hours.completed_day)
            self._has_new_day = False
