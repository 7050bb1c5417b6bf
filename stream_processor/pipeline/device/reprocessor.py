"""Runs the reprocessing of deferred samples beside the device stage's loop, one task at a time."""

import asyncio
from collections.abc import Mapping, Sequence

from stream_processor.pipeline.device.deferred_queue import DeferredQueue
from stream_processor.pipeline.device.reprocessing import Reprocessing, reprocess_samples
from stream_processor.pipeline.device.state_cache import DeviceStateCache
from stream_processor.runtime.clock import Clock
from stream_processor.runtime.duty_cycle import DutyCycleLimiter
from stream_processor.settings import Settings
from stream_processor.storage.history.view import ALL_DAYS
from stream_processor.storage.history_reader import HistoryReader
from stream_processor.storage.repositories.deferred_samples import DeferredSamples
from stream_processor.storage.repositories.device_states import StoredStateArray

MAX_DEVICES_PER_TASK = 500
DUTY_CYCLE = 0.3  # while samples are arriving

type Entries = Mapping[str, Sequence[DeferredSamples]]


class Reprocessor:
    def __init__(
        self,
        history: HistoryReader,
        cache: DeviceStateCache,
        deferred: DeferredQueue,
        settings: Settings,
        clock: Clock,
    ) -> None:
        self._history, self._cache, self._deferred = history, cache, deferred
        self._settings = settings
        self.limiter = DutyCycleLimiter(DUTY_CYCLE, clock)
        self._entries: Entries = {}
        self._task: asyncio.Task[Reprocessing] | None = None

    @property
    def is_running(self) -> bool:
        return self._task is not None

    def start_task(self, retention_day: int) -> None:
        """Start on the devices that have waited longest. No task may be running.

        `retention_day` must stay the device stage's newest until the result has been taken.
        """
        if devices := self._deferred.list_devices()[:MAX_DEVICES_PER_TASK]:
            self._entries = {device: [*self._deferred.get_entries(device)] for device in devices}
            states = self._cache.get_states(self._cache.get_or_create_rows(devices))
            first_day = max(retention_day - self._settings.retention.late_sample_days, 0)
            self._task = asyncio.create_task(self._reprocess(states, ALL_DAYS[first_day:]))

    async def _reprocess(self, states: StoredStateArray, received_days: range) -> Reprocessing:
        with self.limiter.measure_run():
            view = await self._history.open_view()
            return await asyncio.to_thread(
                reprocess_samples, view, self._entries, states, self._settings, received_days
            )

    async def take_result(self, timeout_s: float) -> tuple[Entries, Reprocessing] | None:
        """Return the task's entries and result, unless it is unfinished or an erasure voids it."""
        if not self._task or not (await asyncio.wait([self._task], timeout=timeout_s))[0]:
            return None
        task, self._task = self._task, None
        is_current = all(
            (queued := self._deferred.get_entries(device)) and queued[0] is entries[0]
            for device, entries in self._entries.items()
        )
        return (self._entries, task.result()) if is_current else None

    def cancel_task(self) -> None:
        if self._task and not self._task.cancel():
            self._task.exception()  # marks any as handled
