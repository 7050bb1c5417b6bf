"""The job that writes the history's files, and keeps them merged, purged and within retention."""

import asyncio
from typing import override

from stream_processor.pipeline.crowd.context import Job, Step, run_on_thread
from stream_processor.settings import Settings
from stream_processor.storage.history.maintenance import HistoryMaintenance, MaintenanceStep
from stream_processor.storage.history.manifest import Manifest
from stream_processor.storage.history.tables import READINGS, SAMPLES, TABLES
from stream_processor.storage.history.view import Selection
from stream_processor.storage.history_writer import archive_changes

MAX_UNARCHIVED_SAMPLES = 200_000  # bounds Redis's memory while a backlog is processed


class ArchiveJob(Job):
    duty_cycle = 1.0
    periodic_interval_s = 10

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._manifest = Manifest()
        self._first_days: dict[str, int] = {}  # by table, its oldest partition to keep
        self._has_unarchived_changes = True
        self._next_step: MaintenanceStep | None = None

    @override
    async def start(self, step: Step) -> None:
        self._maintenance = HistoryMaintenance(step.context.directory)
        await self.run_periodic_step(step)
        await asyncio.to_thread(step.context.directory.delete_orphans, self._manifest)

    @override
    async def apply_changes(self, step: Step) -> None:
        view, version, manifest = step.inputs.view, step.inputs.version, self._manifest
        revisions = {key: file.revision for key, file in manifest.hashes.items()}
        self._has_unarchived_changes = view.sequence > manifest.sequence or bool(
            version.list_changed_keys(revisions)
        )
        sample_count = view.estimate_row_count(SAMPLES, Selection(after_sequence=manifest.sequence))
        if sample_count > MAX_UNARCHIVED_SAMPLES or view.list_erased_keys(manifest.sequence):
            await self.run_periodic_step(step)
        if sample_count > MAX_UNARCHIVED_SAMPLES:  # background steps would not keep up
            while self._next_step:
                await self.run_background_step(step)
        elif not self._has_unarchived_changes:
            self._plan_next_step(step)

    @override
    def has_periodic_work(self) -> bool:
        return self._has_unarchived_changes

    @override
    async def run_periodic_step(self, step: Step) -> None:
        context, previous = step.context, self._manifest
        self._manifest = await archive_changes(context.store, context.namespace, context.directory)
        self._has_unarchived_changes = False
        if self._manifest.erasures != previous.erasures or not previous.version:
            await asyncio.to_thread(context.checkpoints.delete_outdated)
        self._plan_next_step(step)

    def _plan_next_step(self, step: Step) -> None:
        """The files must hold every change up to `step`, so that an expired day has no new rows."""
        retention, today = self.settings.retention, step.inputs.today
        days = {name: today - table.get_retention_days(retention) for name, table in TABLES.items()}
        self._first_days = days | {READINGS.name: step.inputs.noise.first_open_day}
        self._next_step = self._maintenance.plan_step(self._manifest, self._first_days)

    @override
    def has_background_work(self) -> bool:
        return self._next_step is not None

    @override
    @run_on_thread
    def run_background_step(self, step: Step) -> None:
        if self._next_step:
            self._next_step()
        self._manifest = step.context.directory.read_manifest()
        self._next_step = self._maintenance.plan_step(self._manifest, self._first_days)

    @override
    def can_checkpoint(self) -> bool:
        return False
