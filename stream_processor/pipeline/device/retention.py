"""The device stage's daily job: keeps a snapshot of each silent device, and deletes old states."""

from stream_processor.model.records import select_records
from stream_processor.pipeline.device.state_cache import DeviceStateCache
from stream_processor.settings import Settings
from stream_processor.storage.base import WriteBatch
from stream_processor.storage.history.changes import ChangeBatch
from stream_processor.storage.history.tables import STATE_SNAPSHOTS
from stream_processor.storage.repositories.device_states import (
    DeviceStateRepository,
    build_snapshots,
)

DEVICES_PER_STEP = 2000


class RetentionJob:
    """Takes one partition from the receive day `previous_day` to `today`, in short steps."""

    def __init__(
        self,
        repository: DeviceStateRepository,
        cache: DeviceStateCache,
        settings: Settings,
        partition: int,
        *,
        previous_day: int,
        today: int,
    ) -> None:
        self._repository, self._cache, self._retention = repository, cache, settings.retention
        self.partition, self.today, self._previous_day = partition, today, previous_day
        self._pending_devices = cache.list_devices(partition)

    @property
    def is_finished(self) -> bool:
        return not self._pending_devices

    def run_step(self, writes: WriteBatch, changes: ChangeBatch) -> None:
        """Process up to DEVICES_PER_STEP devices."""
        # A device may have been erased since the job began.
        devices = [
            name for name in self._pending_devices[-DEVICES_PER_STEP:] if name in self._cache
        ]
        del self._pending_devices[-DEVICES_PER_STEP:]
        stored = self._cache.get_states(self._cache.get_or_create_rows(devices))
        received_days, period = stored["received_day"].astype(int), self._retention.late_sample_days
        is_expired = received_days < self.today - max(self._retention.results_days, period)
        # A state can be restored only from a snapshot, and those expire after `period` days.
        silent_periods = (self.today - received_days) // period
        is_due = silent_periods > ((self._previous_day - received_days) // period).clip(0)
        snapshots = build_snapshots(stored, self.today)
        for index, device in enumerate(devices):
            if is_expired[index]:
                self._cache.remove_device(device)
                self._repository.delete_state(writes, device)
            elif is_due[index]:
                changes.names[int(snapshots["device"][index])] = device
        changes.upsert_rows(STATE_SNAPSHOTS, select_records(snapshots, is_due & ~is_expired))
