"""When the server last received a message from each device, whatever became of the message."""

from collections.abc import Mapping, Sequence

from stream_processor.storage import keys
from stream_processor.storage.base import Store, WriteBatch


class DeviceActivityRepository:
    """Times are Unix milliseconds. The hash is not durable, because new messages refill it."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def set_receipt_times(self, writes: WriteBatch, times_ms: Mapping[str, int]) -> None:
        writes.set_fields(keys.RECEIPT_TIMES, times_ms)

    async def read_receipt_times(self) -> dict[str, int]:
        stored = await self._store.read_hash(keys.RECEIPT_TIMES)
        return {device: int(time_ms) for device, time_ms in stored.items()}

    async def expire_receipt_times(self, writes: WriteBatch, before_ms: int) -> None:
        times_ms = await self.read_receipt_times()
        writes.delete_fields(keys.RECEIPT_TIMES, (d for d in times_ms if times_ms[d] < before_ms))

    async def find_devices(self, devices: Sequence[str]) -> set[str]:
        """Return those `devices` that have a receipt time."""
        stored = await self._store.read_fields(keys.RECEIPT_TIMES, devices)
        return {device for device, time_ms in zip(devices, stored, strict=True) if time_ms}

    def erase_device(self, writes: WriteBatch, device: str) -> None:
        writes.delete_fields(keys.RECEIPT_TIMES, [device])
