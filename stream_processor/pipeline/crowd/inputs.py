"""Reads the jobs' inputs once for all the jobs of a process."""

import asyncio

from stream_processor.pipeline.crowd.context import JobInputs
from stream_processor.runtime.clock import Clock
from stream_processor.storage.base import CommitConflictError, Store
from stream_processor.storage.history.directory import HistoryDirectory
from stream_processor.storage.history_reader import HistoryReader
from stream_processor.storage.repositories.bundle import Repositories
from stream_processor.storage.repositories.namespace import Namespace
from stream_processor.storage.repositories.noise import get_state_revision

READ_INTERVAL_S = 0.1  # a step has a fixed cost, so a few batches accumulate in between
BLOCK_TIMEOUT_S = 0.15
IDLE_AFTER_S = 1.0


class InputSource:
    def __init__(
        self, store: Store, namespace: Namespace, directory: HistoryDirectory, clock: Clock
    ) -> None:
        self.namespace, self.directory, self._clock = namespace, directory, clock
        self._repositories = Repositories(store, namespace.partition_count)
        self._history = HistoryReader(store, directory)
        self._lock = asyncio.Lock()
        self._inputs: JobInputs | None = None
        self._has_lost_batches = False
        self._read_at_s = self._changed_at_s = float("-inf")

    def is_input_idle(self) -> bool:
        return self._clock.get_monotonic_s() > self._changed_at_s + IDLE_AFTER_S

    def is_valid_for(self, namespace: Namespace) -> bool:
        return namespace == self.namespace and not self._has_lost_batches

    async def read_inputs(self, *, may_block: bool) -> JobInputs:
        """Return recent inputs. With `may_block`, first wait briefly for a change batch.

        Raises:
            CommitConflictError: Redis has lost the namespace.
        """
        called_at_s = self._clock.get_monotonic_s()
        if not may_block and self._inputs and called_at_s < self._read_at_s + 3 * READ_INTERVAL_S:
            return self._inputs
        async with self._lock:
            if self._inputs and self._read_at_s > called_at_s:
                return self._inputs
            if may_block and self._inputs:
                await asyncio.sleep(self._read_at_s + READ_INTERVAL_S - called_at_s)
                changes = self._repositories.changes
                await changes.wait_for_batch(self._inputs.view.sequence, BLOCK_TIMEOUT_S)
            self._inputs = await self._read_changed_inputs(self._inputs)
            self._read_at_s = self._clock.get_monotonic_s()
            return self._inputs

    async def _read_changed_inputs(self, previous: JobInputs | None) -> JobInputs:
        repositories = self._repositories
        version = await repositories.durable.read_version()
        if previous and version.sequence < previous.version.sequence:
            self._has_lost_batches = True
            raise CommitConflictError
        if previous and version == previous.version:
            return previous
        revision = get_state_revision(version.revisions)
        if previous and revision == get_state_revision(previous.version.revisions):
            noise = previous.noise
        else:
            noise = await repositories.noise.read_state()
        # Read before the view, which then has every row from before these days.
        days = await repositories.status.read_retention_days(self.namespace.partition_count)
        view = await self._history.open_view()
        if previous and view.sequence > previous.view.sequence:
            self._changed_at_s = self._clock.get_monotonic_s()
        return JobInputs(version, view, noise, min(days))
