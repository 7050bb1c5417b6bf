"""Opens views of a namespace's history, from its directory and the change stream."""

import asyncio
from typing import Self

from edge_agent.errors import HubbubError
from stream_processor.runtime.errors import ServiceUnavailableError
from stream_processor.storage.base import Store
from stream_processor.storage.history.changes import ChangeBatch
from stream_processor.storage.history.directory import HistoryDirectory
from stream_processor.storage.history.manifest import Manifest
from stream_processor.storage.history.view import HistoryView
from stream_processor.storage.migrations import format_1
from stream_processor.storage.repositories.change_stream import ChangeStreamRepository
from stream_processor.storage.repositories.namespace import Namespace, NamespaceRepository

MAX_ATTEMPTS = 20
RETRY_DELAY_S = 0.1


def find_directory(store: Store, namespace: Namespace) -> HistoryDirectory | None:
    """Return the namespace's directory, or None if no processor has created it yet.

    It is under this process's `data_directory`, or else where its creator put it.

    Raises:
        HubbubError: Neither path has it.
    """
    if namespace.history_id is None:
        return None
    paths = list(dict.fromkeys([store.history_path, namespace.history_path or store.history_path]))
    for directory in map(HistoryDirectory, paths):
        if directory.read_manifest().history_id == namespace.history_id:
            return directory
    raise HubbubError(
        f"the namespace's history is not readable at {' or '.join(map(str, paths))}: set"
        " data_directory to the directory that its processors write to"
    )


class HistoryReader:
    """Caches the change batches that it has read. It is valid for one `Namespace.generation`."""

    def __init__(self, store: Store, directory: HistoryDirectory | None) -> None:
        self.directory = directory
        self._stream = ChangeStreamRepository(store)
        self._batches: list[ChangeBatch] = []
        self._lock = asyncio.Lock()

    @classmethod
    async def open(cls, store: Store, namespace: Namespace) -> Self:
        return cls(store, await asyncio.to_thread(find_directory, store, namespace))

    async def open_view(self, sequence: int | None = None) -> HistoryView:
        """Return a view with at least the changes up to `sequence`, or all that are committed.

        Raises:
            ServiceUnavailableError: The directory lacks changes that Redis has already dropped.
        """
        sequence = await self._stream.read_last_sequence() if sequence is None else sequence
        async with self._lock:
            for attempt in range(MAX_ATTEMPTS):
                await asyncio.sleep(RETRY_DELAY_S * (attempt > 1))
                if view := await self._read_view(sequence):
                    return view
        raise ServiceUnavailableError(
            f"the history at {self.directory and self.directory.path} is older than Redis's state"
        )

    async def _read_view(self, sequence: int) -> HistoryView | None:
        """Return None if a newer manifest is needed."""
        manifest = Manifest()
        if self.directory:
            manifest = await asyncio.to_thread(self.directory.read_manifest)
        self._batches = [batch for batch in self._batches if batch.sequence > manifest.sequence]
        while (view := HistoryView(self.directory, manifest, self._batches)).sequence < sequence:
            batches = await self._stream.read_batches(view.sequence)
            if not batches or batches[0].sequence != view.sequence + 1:
                return None
            self._batches = self._batches + batches  # a new list, because views keep the old one
        return view


async def open_history(store: Store) -> HistoryView:
    """Return a view of everything that is committed. Without a namespace, it is empty."""
    namespace = await NamespaceRepository(store).find_namespace()
    if namespace is None:
        return HistoryView(None, Manifest(), [])
    view = await (await HistoryReader.open(store, namespace)).open_view()
    if namespace.format_version == 1:
        return await format_1.extend_view(store, namespace, view)
    return view
