"""The states of the devices that one processor owns, in memory."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stream_processor.analytics.device import create_device_states
from stream_processor.model.log_positions import get_partition
from stream_processor.model.records import compute_device_key, concatenate_records, select_records
from stream_processor.storage.base import WriteBatch
from stream_processor.storage.repositories.device_states import (
    STORED_STATE_DTYPE,
    DeviceStateRepository,
    NamedStates,
    StoredStateArray,
    build_stored_states,
)

RowArray = NDArray[np.intp]


class DeviceStateCache:
    """A write-through cache with one row for each device. Discard it if a commit fails."""

    def __init__(self, repository: DeviceStateRepository, states: NamedStates) -> None:
        self._repository = repository
        self.names = list(states.devices)  # by row, including removed devices
        self._rows = {device: row for row, device in enumerate(self.names)}
        self._partitions = [get_partition(name, repository.partition_count) for name in self.names]
        self._stored = states.stored.copy()

    def __contains__(self, device: str) -> bool:
        return device in self._rows

    def get_or_create_rows(self, devices: Sequence[str]) -> RowArray:
        """Return the row of each of `devices`. An unknown device gets an initial state."""
        if new_devices := [name for name in dict.fromkeys(devices) if name not in self._rows]:
            first, end = len(self.names), len(self.names) + len(new_devices)
            self._rows.update(zip(new_devices, range(first, end), strict=True))
            self.names += new_devices
            partition_count = self._repository.partition_count
            self._partitions += [get_partition(name, partition_count) for name in new_devices]
            if end > len(self._stored):
                spare = np.zeros(end // 2 + len(new_devices), STORED_STATE_DTYPE)
                self._stored = concatenate_records([self._stored, spare], STORED_STATE_DTYPE)
            device_keys = np.array([compute_device_key(name) for name in new_devices], np.uint64)
            self._stored[first:end] = build_stored_states(create_device_states(device_keys), 0)
        return np.fromiter(map(self._rows.__getitem__, devices), np.intp, len(devices))

    def list_devices(self, partition: int) -> list[str]:
        return [name for name, row in self._rows.items() if self._partitions[row] == partition]

    def get_states(self, rows: RowArray) -> StoredStateArray:
        return select_records(self._stored, rows)

    def get_state(self, device: str) -> StoredStateArray:
        """Return an array of one state."""
        return self.get_states(self.get_or_create_rows([device]))

    def set_states(self, writes: WriteBatch, rows: RowArray, stored: StoredStateArray) -> None:
        self._stored[rows] = stored
        row_list = rows.tolist()
        states = NamedStates([self.names[row] for row in row_list], stored)
        self._repository.set_states(writes, states, [self._partitions[row] for row in row_list])

    def remove_device(self, device: str) -> None:
        """Forget the device. The caller deletes its stored data."""
        self._rows.pop(device, None)
