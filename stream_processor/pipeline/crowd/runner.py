"""Runs one job: schedules its steps, commits their output, and keeps its checkpoint."""

import asyncio
from collections.abc import Awaitable, Callable

import numpy as np

from stream_processor.model.views import PUBLIC_VERSION
from stream_processor.pipeline.crowd.context import Job, JobContext, JobInputs, Step, run_on_thread
from stream_processor.pipeline.crowd.inputs import InputSource
from stream_processor.runtime.clock import Clock
from stream_processor.runtime.concurrency import run_concurrently
from stream_processor.runtime.duty_cycle import DutyCycleLimiter
from stream_processor.storage.base import WriteBatch
from stream_processor.storage.repositories.durable_hashes import StoreVersion
from stream_processor.storage.repositories.jobs import JobProgress

HEARTBEAT_INTERVAL_S = 2.0
# While changes are arriving, so that they leave time for the flow of samples.
BACKGROUND_DUTY_CYCLE = 0.08
PERIODIC_DUTY_CYCLE = 0.1
FIRST_CHECKPOINT_DELAY_S = 10
CHECKPOINT_INTERVAL_S = 300


class JobRunner:
    def __init__(
        self, name: str, job: Job, context: JobContext, source: InputSource, clock: Clock
    ) -> None:
        """`job` is a new one, which a usable checkpoint replaces."""
        self._name, self._job, self._context = name, job, context
        self._source, self._clock = source, clock
        self._change_limiter = DutyCycleLimiter(job.duty_cycle, clock)
        self._background_limiter = DutyCycleLimiter(BACKGROUND_DUTY_CYCLE, clock)
        self._periodic_limiter = DutyCycleLimiter(PERIODIC_DUTY_CYCLE, clock)
        self._applied_version: StoreVersion | None = None
        self._idle_version: str | None = None
        self._periodic_due_s = float("-inf")
        self._checkpoint_due_s = clock.get_monotonic_s() + FIRST_CHECKPOINT_DELAY_S
        self._checkpoint_sequence = 0
        self._has_unsaved_steps = False
        self._unsaved_erased_keys: list[int] = []
        self._erased_at_s = float("-inf")

    async def run(self) -> None:
        """Run until cancelled.

        Raises:
            CommitConflictError: Another owner took over, or the namespace changed.
            ServiceUnavailableError: A server is down. This runner must then be discarded too.
        """
        async with self._context.resources:
            await run_concurrently(self._send_heartbeats(), self._run_steps())

    async def _run_steps(self) -> None:
        if restored := await asyncio.to_thread(self._context.checkpoints.load_state, self._name):
            self._job, self._checkpoint_sequence = restored, restored.sequence
            self._job.settings = self._context.settings
            self._checkpoint_due_s += CHECKPOINT_INTERVAL_S
        inputs = await self._source.read_inputs(may_block=True)
        await self._run_step(self._job.start, inputs)
        while True:
            has_run = await self._run_due_steps(inputs)
            await self._save_due_checkpoint(inputs)
            await self._report_idle_version(inputs)
            is_busy = has_run and self._job.has_background_work() and self._source.is_input_idle()
            inputs = await self._source.read_inputs(may_block=not is_busy)

    async def _run_due_steps(self, inputs: JobInputs) -> bool:
        job, is_idle, has_run = self._job, self._source.is_input_idle(), False
        if self._has_changes(inputs):
            if not (is_idle or self._change_limiter.is_ready()):
                return False  # the other steps rely on having seen the view's changes
            with self._change_limiter.measure_run():
                await self._run_step(job.apply_changes, inputs)
            job.sequence, self._applied_version, has_run = (
                inputs.view.sequence,
                inputs.version,
                True,
            )
        if job.has_background_work() and (is_idle or self._background_limiter.is_ready()):
            with self._background_limiter.measure_run():
                await self._run_step(job.run_background_step, inputs)
            has_run = True
        now_s = self._clock.get_monotonic_s()
        is_due = now_s > self._periodic_due_s or (is_idle and not job.has_background_work())
        if job.has_periodic_work() and is_due and self._periodic_limiter.is_ready():
            with self._periodic_limiter.measure_run():
                await self._run_step(job.run_periodic_step, inputs)
            self._periodic_due_s = now_s + job.periodic_interval_s
            has_run = True
        self._has_unsaved_steps |= has_run
        return has_run

    def _has_changes(self, inputs: JobInputs) -> bool:
        is_applied = (inputs.version, inputs.view.sequence) == (
            self._applied_version,
            self._job.sequence,
        )
        return not is_applied or self._job.is_due(self._clock.get_time_ms())

    async def _run_step(self, run: Callable[[Step], Awaitable[None]], inputs: JobInputs) -> None:
        context = self._context
        step = Step(context, inputs, self._clock.get_time_ms())
        await run(step)
        context.repositories.changes.append_batch(step.writes, step.changes)
        if step.writes.commands or any(change.put or change.delete for change in step.view_changes):
            await context.publisher.commit(step.writes, *step.view_changes)

    async def _save_due_checkpoint(self, inputs: JobInputs) -> None:
        job, now_s = self._job, self._clock.get_monotonic_s()
        # An erasure deletes the checkpoints from before it.
        erased_keys = inputs.view.list_erased_keys(self._checkpoint_sequence)
        is_due = now_s > self._checkpoint_due_s or (erased_keys and self._checkpoint_sequence > 0)
        if erased_keys != self._unsaved_erased_keys:
            self._unsaved_erased_keys, self._erased_at_s = erased_keys, now_s
        # A job keeps the calibrations, which the device leaves later. It may also have rejoined.
        is_recent = now_s < self._erased_at_s + CHECKPOINT_INTERVAL_S
        if is_due and is_recent and _are_calibrated(inputs, erased_keys):
            return
        is_current = not self._has_changes(inputs)
        if is_due and is_current and self._has_unsaved_steps and job.can_checkpoint():
            await run_on_thread(self._context.checkpoints.save_state)(self._name, job.sequence, job)
            self._checkpoint_sequence, self._has_unsaved_steps = job.sequence, False
            self._checkpoint_due_s = now_s + CHECKPOINT_INTERVAL_S

    async def _report_idle_version(self, inputs: JobInputs) -> None:
        job = self._job
        has_work = self._has_changes(inputs) or job.has_background_work() or job.has_periodic_work()
        idle_version = None if has_work else inputs.version.compute_digest()
        if idle_version != self._idle_version:
            self._idle_version = idle_version
            if has_work or self._source.is_input_idle():  # else it is outdated at once
                await self._send_heartbeat()
            else:
                self._idle_version = None

    async def _send_heartbeats(self) -> None:
        while True:
            await self._send_heartbeat()
            await asyncio.sleep(HEARTBEAT_INTERVAL_S)

    async def _send_heartbeat(self) -> None:
        context, settings, writes = self._context, self._context.settings, WriteBatch()
        now_s = self._clock.get_time_ms() / 1000
        progress = JobProgress(now_s, self._idle_version, self._job.sequence)
        context.repositories.jobs.set_progress(writes, self._name, progress)
        if self._job.views:
            meta: dict[str, str | int] = {
                "version": PUBLIC_VERSION,
                "updated": int(now_s),
                "timezone": settings.timezone,
                "min_devices": settings.privacy.min_devices,
                "window_s": settings.noise.window_s,
                "step_s": settings.noise.step_s,
            }
            context.publisher.repository.set_meta(writes, meta)
        await context.publisher.commit(writes)


def _are_calibrated(inputs: JobInputs, device_keys: list[int]) -> bool:
    sets = inputs.noise.calibrations, inputs.noise.prior_calibrations
    return any(np.isin(rows["device"], np.array(device_keys, np.uint64)).any() for rows in sets)
