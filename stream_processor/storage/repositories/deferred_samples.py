"""Samples that wait until their device's history has been processed again with them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgpack
import numpy as np

from stream_processor.model.records import SAMPLE_DTYPE, SampleArray
from stream_processor.storage import keys
from stream_processor.storage.base import Store, WriteBatch

type CheckInFields = tuple[int, float | None, float | None, str]  # time, lat, lon and label


class DeferredSamples(NamedTuple):
    """One device's samples of one batch, in order of time."""

    number: int  # a later batch has a higher one
    device: str
    received_day: int
    samples: SampleArray
    check_ins: Sequence[CheckInFields]

    @property
    def field(self) -> str:
        return f"{self.number}:{self.device}"


class DeferredSampleRepository:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def read_entries(self) -> list[DeferredSamples]:
        """Return every entry, in order of arrival."""
        entries = []
        for field, encoded in (await self._store.read_hash(keys.DEFERRED_SAMPLES)).items():
            number, _, device = field.partition(":")
            received_day, samples, check_ins = msgpack.unpackb(encoded, use_list=False)
            records = np.frombuffer(samples, SAMPLE_DTYPE)
            entries.append(DeferredSamples(int(number), device, received_day, records, check_ins))
        return sorted(entries, key=lambda entry: entry.number)

    async def is_empty(self) -> bool:
        return not await self._store.list_fields(keys.DEFERRED_SAMPLES)

    def add_entries(self, writes: WriteBatch, entries: Iterable[DeferredSamples]) -> None:
        fields = {
            entry.field: msgpack.packb(
                [entry.received_day, entry.samples.tobytes(), entry.check_ins]
            )
            for entry in entries
        }
        writes.set_fields(keys.DEFERRED_SAMPLES, fields)

    def delete_entries(self, writes: WriteBatch, entries: Iterable[DeferredSamples]) -> None:
        writes.delete_fields(keys.DEFERRED_SAMPLES, (entry.field for entry in entries))
