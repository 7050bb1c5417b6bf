"""The deferred samples of the devices that one processor owns, in memory."""

from collections.abc import Iterable, Sequence

from stream_processor.model.records import SampleArray
from stream_processor.storage.base import WriteBatch
from stream_processor.storage.repositories.deferred_samples import (
    CheckInFields,
    DeferredSampleRepository,
    DeferredSamples,
)


class DeferredQueue:
    """A write-through cache. While a device has an entry, its new samples are deferred too."""

    def __init__(
        self, repository: DeferredSampleRepository, entries: Iterable[DeferredSamples]
    ) -> None:
        self._repository = repository
        self._entries: dict[str, list[DeferredSamples]] = {}
        self._last_number = self.sample_count = 0
        for entry in entries:
            self._add_entry(entry)

    def list_devices(self) -> list[str]:
        """Return the devices that have entries, with the one that has waited longest first."""
        return list(self._entries)

    def get_entries(self, device: str) -> Sequence[DeferredSamples]:
        return self._entries.get(device, ())

    def has_entries_before(self, received_day: int) -> bool:
        return any(entries[0].received_day < received_day for entries in self._entries.values())

    def add_samples(
        self,
        writes: WriteBatch,
        device: str,
        received_day: int,
        samples: SampleArray,
        check_ins: list[CheckInFields],
    ) -> None:
        number = self._last_number + 1
        entry = DeferredSamples(number, device, received_day, samples.copy(), check_ins)
        self._add_entry(entry)
        self._repository.add_entries(writes, [entry])

    def _add_entry(self, entry: DeferredSamples) -> None:
        self._entries.setdefault(entry.device, []).append(entry)
        self._last_number = entry.number
        self.sample_count += len(entry.samples)

    def pop_entries(self, writes: WriteBatch, device: str) -> list[DeferredSamples]:
        entries = self._entries.pop(device, [])
        self.sample_count -= sum(len(entry.samples) for entry in entries)
        self._repository.delete_entries(writes, entries)
        return entries
