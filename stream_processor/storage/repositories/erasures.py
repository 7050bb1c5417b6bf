"""Erasure requests and cutoffs.

A request is written here and to the log. This copy stays pending until the device stage applies
it, so it outlasts the log's retention. The log's copy reaches recordings and rebuilds.
"""

from collections.abc import Iterable, Sequence

from stream_processor.model.commands import ErasureCommand
from stream_processor.model.erasures import ErasureIndex
from stream_processor.model.records import compute_device_key
from stream_processor.storage import keys
from stream_processor.storage.base import Store, WriteBatch, read_integer_hash


def _build_request_id(command: ErasureCommand) -> str:
    """The id does not contain the device name, because it remains after the erasure."""
    return f"{command.received_ms}:{compute_device_key(command.device)}"


class ErasureRepository:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def add_pending(self, commands: Iterable[ErasureCommand]) -> None:
        writes = WriteBatch()
        pending = {_build_request_id(command): command.device for command in commands}
        writes.set_fields(keys.PENDING_ERASURES, pending)
        await self._store.commit(writes)

    async def read_pending(self) -> list[ErasureCommand]:
        return [
            ErasureCommand(device=device.decode(), received_ms=int(request_id.partition(":")[0]))
            for request_id, device in (await self._store.read_hash(keys.PENDING_ERASURES)).items()
        ]

    def mark_applied(self, writes: WriteBatch, commands: Sequence[ErasureCommand]) -> None:
        request_ids = [_build_request_id(command) for command in commands]
        writes.delete_fields(keys.PENDING_ERASURES, request_ids)
        writes.set_fields(keys.APPLIED_ERASURES, dict.fromkeys(request_ids, 1))

    async def are_applied(self, commands: Sequence[ErasureCommand]) -> bool:
        request_ids = [_build_request_id(command) for command in commands]
        return all(await self._store.read_fields(keys.APPLIED_ERASURES, request_ids))

    async def read_index(self) -> ErasureIndex:
        index = ErasureIndex(await read_integer_hash(self._store, keys.ERASURE_CUTOFFS))
        for request_id in await self._store.read_hash(keys.APPLIED_ERASURES):
            requested_ms, key = map(int, request_id.split(":"))
            index.requests_ms.setdefault(key, set()).add(requested_ms)
        return index

    def write_cutoffs(self, writes: WriteBatch, index: ErasureIndex) -> None:
        """Store the cutoffs that have changed since the last call."""
        changed = {str(key): index.cutoffs_ms[key] for key in index.changed_keys}
        writes.set_fields(keys.ERASURE_CUTOFFS, changed)
        index.changed_keys.clear()
