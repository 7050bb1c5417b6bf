"""The only way to write the public views: fenced commits that announce what they change."""

import asyncio
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from stream_processor.model.views import VIEWS, View
from stream_processor.storage.base import CommitConflictError, Store, VersionCheck, WriteBatch
from stream_processor.storage.repositories.public_indexes import PublicIndexRepository
from stream_processor.storage.repositories.public_views import PublicViewRepository
from stream_processor.views.indexes import NoiseSeriesIndex, PoiPositionIndex, ViewIndex

MAX_ITEMS_PER_COMMIT = 2000


class ViewChange(NamedTuple):
    """Items of a view to write, and ids to delete unless they are among those items."""

    view: View
    put: Mapping[str, bytes]
    delete: Collection[str] = ()


class Publisher:
    """Caches a digest of each item of its views. After any exception, open a new one."""

    def __init__(self, store: Store, fence: Sequence[VersionCheck]) -> None:
        self.repository = PublicViewRepository(store)
        self._store, self._fence = store, fence
        self._lock = asyncio.Lock()
        self._digests: dict[View, dict[str, int]] = {}
        self._indexes: dict[View, ViewIndex] = {}

    @classmethod
    async def open(
        cls,
        store: Store,
        views: Iterable[View] = VIEWS,
        fence: Sequence[VersionCheck] = (),
        h3_resolution: int | None = None,
    ) -> Self:
        """Read what `views` hold. `fence` must keep every other writer away from them.

        With the `h3_resolution` of the series, the keys that derive from the views are written too.
        """
        publisher = cls(store, fence)
        for view in views:
            items = await publisher.repository.read_view(view)
            publisher._digests[view] = {item_id: hash(item) for item_id, item in items.items()}
            if h3_resolution is not None:
                await publisher._open_index(view, items, h3_resolution)
        return publisher

    async def _open_index(self, view: View, items: Mapping[str, bytes], h3_resolution: int) -> None:
        repository = PublicIndexRepository(self._store)
        indexes: dict[View, ViewIndex] = {
            "pois": PoiPositionIndex(repository),
            "noise": NoiseSeriesIndex(repository, h3_resolution),
        }
        if view not in indexes:
            return
        self._indexes[view], writes = indexes[view], WriteBatch()
        if await repository.is_indexed(view):
            await asyncio.to_thread(indexes[view].load_items, items)
        else:
            await asyncio.to_thread(indexes[view].write_change, writes, items, ())
            repository.mark_indexed(writes, view)
            await self._commit_fenced(writes)

    async def _write_change(
        self, writes: WriteBatch, view: View, put: Mapping[str, bytes], delete: Sequence[str]
    ) -> None:
        self.repository.write_change(writes, view, put, delete)
        if view in self._indexes:
            await asyncio.to_thread(self._indexes[view].write_change, writes, put, delete)

    def get_ids(self, view: View) -> set[str]:
        return set(self._digests[view])

    async def commit(self, writes: WriteBatch, *changes: ViewChange) -> None:
        """Commit `writes` with those items of `changes` that differ from what is published.

        Redis serves nobody during a commit, so most of a large change goes ahead in pieces.

        Raises:
            CommitConflictError: A check of the fence has failed.
        """
        async with self._lock:
            differences = [(change.view, *self._update_digests(change)) for change in changes]
            for view, put, _ in differences:
                while len(put) > MAX_ITEMS_PER_COMMIT:
                    piece = dict(put.popitem() for _ in range(MAX_ITEMS_PER_COMMIT))
                    piece_writes = WriteBatch()
                    await self._write_change(piece_writes, view, piece, [])
                    await self._commit_fenced(piece_writes)
            for view, put, delete in differences:
                if put or delete:
                    await self._write_change(writes, view, put, delete)
            await self._commit_fenced(writes)

    async def _commit_fenced(self, writes: WriteBatch) -> None:
        if not await self._store.commit(writes, self._fence):
            raise CommitConflictError

    def _update_digests(self, change: ViewChange) -> tuple[dict[str, bytes], list[str]]:
        """Return the items and deletions of `change` that differ from what is published."""
        digests = self._digests[change.view]
        put = {key: item for key, item in change.put.items() if digests.get(key) != hash(item)}
        delete = sorted((digests.keys() & change.delete) - change.put.keys())
        digests.update((item_id, hash(item)) for item_id, item in put.items())
        for item_id in delete:
            del digests[item_id]
        return put, delete
