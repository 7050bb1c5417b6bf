"""The numbered change batches that the history's files do not hold yet."""

from stream_processor.storage import keys
from stream_processor.storage.base import LAST_SEQUENCE_FIELD, Store, WriteBatch
from stream_processor.storage.history.changes import ChangeBatch

BATCHES_PER_READ = 256


class ChangeStreamRepository:
    def __init__(self, store: Store) -> None:
        self._store = store

    def append_batch(self, writes: WriteBatch, batch: ChangeBatch) -> None:
        if not batch.is_empty:
            writes.append_numbered(keys.CHANGE_BATCHES, keys.SEQUENCE, batch.to_bytes())

    async def read_last_sequence(self) -> int:
        (sequence,) = await self._store.read_fields(keys.SEQUENCE, [LAST_SEQUENCE_FIELD])
        return int(sequence or 0)

    async def read_batches(self, after_sequence: int) -> list[ChangeBatch]:
        """Return the next batches that are still in the stream, up to BATCHES_PER_READ."""
        entries = await self._store.read_stream(
            keys.CHANGE_BATCHES, f"{after_sequence}-0", 0, BATCHES_PER_READ
        )
        return [ChangeBatch.from_bytes(body, int(id_.partition("-")[0])) for id_, body in entries]

    async def wait_for_batch(self, after_sequence: int, timeout_s: float) -> None:
        await self._store.read_stream(keys.CHANGE_BATCHES, f"{after_sequence}-0", timeout_s, 1)

    def trim_batches(self, writes: WriteBatch, last_sequence: int) -> None:
        """Delete the batches up to `last_sequence`, which must be in the history's files."""
        writes.trim_numbered(keys.CHANGE_BATCHES, last_sequence + 1)
