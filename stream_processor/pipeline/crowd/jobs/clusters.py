"""The job of the `noise` view."""

from collections.abc import Iterable
from typing import override

from stream_processor.analytics import noise
from stream_processor.analytics.noise.release import get_reading_margins
from stream_processor.analytics.operators.noise_windows import NoiseWindowOperator
from stream_processor.model.events import CalibrationsChanged, ReadingBlock, ResidencesChanged
from stream_processor.model.localtime import HOUR_MS
from stream_processor.model.time_range import TimeRange
from stream_processor.pipeline.crowd.context import Job, JobInputs, Step, run_on_thread
from stream_processor.pipeline.crowd.hour_index import HourIndex, read_blocks, select_recent_slots
from stream_processor.pipeline.crowd.residence_tracker import ResidenceTracker
from stream_processor.settings import Settings
from stream_processor.views.features import encode_windows
from stream_processor.views.publisher import ViewChange

URGENT_SLOT_COUNT = 3


class ClusterJob(Job):
    """The newest windows follow each change. Earlier ones in the view are updated in sweeps."""

    views = ("noise",)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._operator, self._hours = NoiseWindowOperator(settings), HourIndex()
        self._margins = get_reading_margins(settings)
        self._residences = ResidenceTracker(settings)
        self._calibration_bytes = b""

    @override
    async def start(self, step: Step) -> None:
        starts_ms = {1000 * int(start) for start in step.context.publisher.get_ids("noise")}
        differing = starts_ms.symmetric_difference(self._operator.snapshot())
        self._hours.stale_hours |= {start_ms // HOUR_MS for start_ms in differing}
        self._operator.restore(starts_ms)

    @override
    @run_on_thread
    def apply_changes(self, step: Step) -> None:
        hours, calibrations = self._hours, step.inputs.noise.calibrations
        slots, finalized_hours = hours.read_changes(step.inputs, self.sequence)
        if calibrations.tobytes() != self._calibration_bytes:
            self._calibration_bytes = calibrations.tobytes()
            self._operator.apply([CalibrationsChanged(calibrations)])
            hours.stale_hours |= hours.counts.keys()
        self._update_residences(step.inputs)
        urgent_slots = select_recent_slots(slots, step.now_ms, URGENT_SLOT_COUNT)
        for slot in set(slots).difference(urgent_slots):
            hours.stale_hours.update(self._add_hours(self._get_dependent_starts(slot, slot)))
        # A window depends on the readings of the adjacent hours.
        hours.stale_hours.update(
            hour + shift for hour in finalized_hours for shift in (-2, -1, 0, 1)
        )
        if urgent_slots:
            time_range = self._get_dependent_starts(urgent_slots[0], urgent_slots[-1])
            self._add_hours(time_range)
            self._publish_windows(step, read_blocks(step.inputs, [time_range], *self._margins))

    def _get_dependent_starts(self, first_slot: int, last_slot: int) -> TimeRange:
        times = TimeRange(first_slot * noise.SLOT_MS, (last_slot + 1) * noise.SLOT_MS)
        return self._margins.get_dependent_starts(times)

    def _add_hours(self, starts: TimeRange) -> range:
        """Add the hours of `starts` to the index, and return them."""
        hours = range(starts.start_ms // HOUR_MS, (starts.end_ms - 1) // HOUR_MS + 1)
        for hour in hours:
            self._hours.counts.setdefault(hour, 0)
        return hours

    def _update_residences(self, inputs: JobInputs) -> None:
        """A new residence also corrects the windows that are already public."""
        if (residences := self._residences.read_changes(inputs, self.sequence)) is not None:
            self._operator.apply([ResidencesChanged(residences)])
            self._hours.stale_hours |= self._hours.counts.keys()

    @override
    def has_background_work(self) -> bool:
        return bool(self._hours.stale_hours)

    @override
    @run_on_thread
    def run_background_step(self, step: Step) -> None:
        first_hour = self._operator.get_first_start_ms() // HOUR_MS
        self._hours.mark_processed([hour for hour in self._hours.stale_hours if hour < first_hour])
        if self._hours.stale_hours:
            time_ranges = map(TimeRange.from_hour, self._hours.take_next_hours())
            self._publish_windows(step, read_blocks(step.inputs, time_ranges, *self._margins))

    def _publish_windows(self, step: Step, blocks: Iterable[ReadingBlock]) -> None:
        first_start_ms = self._operator.get_first_start_ms()
        self._operator.apply(blocks)
        clusters, removed_starts_ms = self._operator.compute()
        if self._operator.get_first_start_ms() < first_start_ms:  # older windows have room again
            first_hour = first_start_ms // HOUR_MS
            self._hours.stale_hours |= {hour for hour in self._hours.counts if hour <= first_hour}
        put = (
            encode_windows(noise.build_cluster_table(clusters, self.settings))
            if len(clusters)
            else {}
        )
        removed_ids = [str(start_ms // 1000) for start_ms in removed_starts_ms]
        step.view_changes.append(ViewChange("noise", put, removed_ids))

    @override
    def can_checkpoint(self) -> bool:
        # The calibrations name devices, so an erased one must have left them.
        return self._hours.is_purged
