"""The devices' current states, and their form as rows of the history's snapshots."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from stream_processor.analytics.device import DEVICE_STATE_DTYPE, get_open_records
from stream_processor.model.codecs import split_into_bytes
from stream_processor.model.log_positions import get_partition
from stream_processor.model.records import (
    DailyExposureArray,
    DeviceStateArray,
    RecordArray,
    StayArray,
)
from stream_processor.settings import Settings
from stream_processor.storage import keys
from stream_processor.storage.base import Store, WriteBatch
from stream_processor.storage.history.tables import STATE_SNAPSHOT_DTYPE

# A state and the receive day of its newest sample. The state is opaque, because NumPy would copy
# a nested record field by field.
STORED_STATE_DTYPE = np.dtype(
    [("state", f"V{DEVICE_STATE_DTYPE.itemsize}"), ("received_day", "<u2")]
)
type StoredStateArray = RecordArray


def build_stored_states(
    states: DeviceStateArray, received_day: int | list[int]
) -> StoredStateArray:
    stored = np.empty(len(states), STORED_STATE_DTYPE)
    stored["state"], stored["received_day"] = states.view(STORED_STATE_DTYPE["state"]), received_day
    return stored


def extract_states(stored: StoredStateArray) -> DeviceStateArray:
    """Return a writable copy of the states in stored states, or in snapshots."""
    return stored["state"].copy().view(DEVICE_STATE_DTYPE)


def extract_open_records(
    stored: StoredStateArray, settings: Settings
) -> tuple[StayArray, DailyExposureArray]:
    """Return the open stays and days, each with its device's `received_day`."""
    states = extract_states(stored)
    order = np.argsort(states["device"])
    stays, exposure = get_open_records(states, settings)
    for records in (stays, exposure):
        indices = order[np.searchsorted(states["device"], records["device"], sorter=order)]
        records["received_day"] = stored["received_day"][indices]
    return stays, exposure


class NamedStates(NamedTuple):
    devices: list[str]
    stored: StoredStateArray  # in the same order


def build_snapshots(stored: StoredStateArray, oldest_sample_day: int | list[int]) -> RecordArray:
    """Return the rows of the `state_snapshots` table for `stored`."""
    snapshots, states = np.empty(len(stored), STATE_SNAPSHOT_DTYPE), extract_states(stored)
    snapshots["device"], snapshots["time"] = states["device"], states["last_time_ms"]
    snapshots["state"], snapshots["received_day"] = stored["state"], stored["received_day"]
    snapshots["oldest_sample_day"] = oldest_sample_day
    return snapshots


class DeviceStateRepository:
    def __init__(self, store: Store, partition_count: int) -> None:
        self._store, self.partition_count = store, partition_count

    async def read_states(self, partitions: Iterable[int] | None = None) -> NamedStates:
        """Return the states of the devices in `partitions`, or of all devices."""
        encoded: dict[str, bytes] = {}
        for partition in range(self.partition_count) if partitions is None else partitions:
            encoded |= await self._store.read_hash(keys.build_states_key(partition))
        return _decode_states(encoded)

    async def list_devices(self) -> list[str]:
        return [
            device
            for partition in range(self.partition_count)
            for device in await self._store.list_fields(keys.build_states_key(partition))
        ]

    async def read_last_times_ms(self) -> dict[str, int]:
        """Return the time of each device's newest sample, which every format has at one offset."""
        offset = DEVICE_STATE_DTYPE["device"].itemsize
        return {
            device: int.from_bytes(state[offset : offset + 8], "little")
            for partition in range(self.partition_count)
            for device, state in (
                await self._store.read_hash(keys.build_states_key(partition))
            ).items()
        }

    def set_states(
        self, writes: WriteBatch, states: NamedStates, partitions: Iterable[int]
    ) -> None:
        """Store `states`. `partitions` has each device's partition, in the same order."""
        by_partition: list[dict[str, bytes]] = [{} for _ in range(self.partition_count)]
        encoded = split_into_bytes(states.stored)
        for partition, device, state in zip(partitions, states.devices, encoded, strict=True):
            by_partition[partition][device] = state
        for partition, fields in enumerate(by_partition):
            writes.set_fields(keys.build_states_key(partition), fields)

    def delete_state(self, writes: WriteBatch, device: str) -> None:
        partition = get_partition(device, self.partition_count)
        writes.delete_fields(keys.build_states_key(partition), [device])


def _decode_states(encoded: Mapping[str, bytes]) -> NamedStates:
    return NamedStates(list(encoded), np.frombuffer(b"".join(encoded.values()), STORED_STATE_DTYPE))
