"""Adds recovered samples to a namespace of format 1, and erases devices, without a log."""

import zlib
from collections import defaultdict
from typing import Self

import numpy as np

from deploy.redis_recovery.image import NamespaceImage
from stream_processor.model.codecs import decode_records
from stream_processor.model.log_positions import get_partition
from stream_processor.model.records import (
    SAMPLE_DTYPE,
    SampleArray,
    compute_device_key,
    concatenate_records,
)
from stream_processor.storage import keys
from stream_processor.storage.base import WriteBatch
from stream_processor.storage.migrations import format_1_layouts as layouts
from stream_processor.storage.repositories.bundle import Repositories
from stream_processor.storage.repositories.deferred_samples import DeferredSamples


class DeviceUpdater:
    """Stores samples as deferred ones, which the device stage merges into their histories."""

    def __init__(
        self,
        image: NamespaceImage,
        repositories: Repositories,
        devices: set[str],
        cutoffs_ms: dict[int, int],
    ) -> None:
        self._image, self._repositories = image, repositories
        self._devices, self._cutoffs_ms = devices, cutoffs_ms
        self._received_day = 0
        self._buffered_samples: dict[str, list[SampleArray]] = defaultdict(list)

    @classmethod
    async def from_image(cls, image: NamespaceImage) -> Self:
        repositories = await Repositories.open(image.store)
        devices = set(await repositories.states.list_devices())
        erasures = await repositories.erasures.read_index()
        return cls(image, repositories, devices, erasures.cutoffs_ms)

    def get_partition(self, device: str) -> int:
        return get_partition(device, self._repositories.states.partition_count)

    def get_cutoff_ms(self, device: str) -> int:
        """Return the Unix time in milliseconds up to which `device` is erased, or 0."""
        return self._cutoffs_ms.get(compute_device_key(device), 0)

    async def find_name(self, key: int) -> str | None:
        """Return the name of the device with the hash `key`, or None if it has no stored data."""
        offers, workers = await self._image.store.read_hashes([keys.OFFERS, keys.WORKERS])
        names = {*self._devices, *self._buffered_samples, *offers, *workers}
        return next((name for name in names if compute_device_key(name) == key), None)

    async def set_received_day(self, received_day: int) -> None:
        if received_day != self._received_day:
            await self.flush_samples()
            self._received_day = received_day

    def add_samples(self, device: str, chunk: bytes) -> None:
        samples = layouts.convert_records(
            decode_records([chunk], layouts.SAMPLE_DTYPE), SAMPLE_DTYPE
        )
        if len(samples := samples[samples["time"] > self.get_cutoff_ms(device)]):
            self._buffered_samples[device].append(samples)

    async def flush_samples(self) -> None:
        writes = WriteBatch()
        fields = await self._image.store.list_fields(keys.DEFERRED_SAMPLES)
        number = 1 + max((int(field.partition(":")[0]) for field in fields), default=0)
        for device, arrays in self._buffered_samples.items():
            samples = concatenate_records(arrays, SAMPLE_DTYPE)
            samples = samples[np.unique(samples["time"], return_index=True)[1]]
            entry = DeferredSamples(number, device, self._received_day, samples, [])
            self._repositories.deferred.add_entries(writes, [entry])
            if device not in self._devices:
                self._add_device(writes, device)
        self._buffered_samples.clear()
        await self._image.apply_writes(writes)

    def _add_device(self, writes: WriteBatch, device: str) -> None:
        """Store an initial state, so that the migration finds the device's other keys."""
        stored = np.zeros(1, layouts.STORED_STATE_DTYPE)
        stored["state"]["device"] = compute_device_key(device)
        stored["received_day"] = self._received_day
        state = stored.tobytes()
        writes.set_fields(keys.build_states_key(self.get_partition(device)), {device: state})
        writes.set_fields(layouts.CHECKPOINTS.format(device=device), {"0": zlib.compress(state)})
        self._devices.add(device)

    async def erase_device(self, key: int, cutoff_ms: int) -> None:
        """Erase the device with the hash `key`, unless an earlier generation has done so."""
        if cutoff_ms <= self._cutoffs_ms.get(key, 0):
            return
        await self.flush_samples()
        self._cutoffs_ms[key], writes = cutoff_ms, WriteBatch()
        if (device := await self.find_name(key)) is not None:
            self._devices.discard(device)
            self._repositories.erase_device(writes, device)
            days = await self._image.store.list_fields(layouts.CHECKPOINTS.format(device=device))
            writes.delete_keys(*(layouts.SAMPLES.format(day=day, device=device) for day in days))
            writes.delete_keys(*(name.format(device=device) for name in layouts.DEVICE_KEYS))
            entries = await self._repositories.deferred.read_entries()
            own_entries = [entry for entry in entries if entry.device == device]
            times_ms = {ms for entry in own_entries for ms in entry.samples["time"].tolist()}
            self._repositories.status.increment_counters(writes, {"accepted": len(times_ms)})
            self._repositories.deferred.delete_entries(writes, own_entries)
        writes.set_fields(keys.ERASURE_CUTOFFS, {str(key): cutoff_ms})
        writes.delete_fields(keys.CALIBRATION_OVERRIDES, [str(key)])
        await self._image.apply_writes(writes)
