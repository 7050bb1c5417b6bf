"""Read a namespace's public results, and follow them as they change.

`Client.follow` records the last ID of the change stream, reads every view, and then reads the items
that each later event lists. An item may be read twice, but none is missed. Sequence numbers are
consecutive: a gap means that the stream was trimmed or Redis was flushed, and the client restarts
from a snapshot.
"""

from collections.abc import AsyncGenerator, Sequence
from typing import Any, NamedTuple, Self

from pydantic import BaseModel
from pydantic_core import from_json

from edge_agent.errors import HubbubError
from stream_processor.model.views import PUBLIC_VERSION, VIEWS, View
from stream_processor.runtime.errors import ServiceUnavailableError
from stream_processor.runtime.retry import retry_while_unavailable
from stream_processor.storage.base import STREAM_START_ID, Store
from stream_processor.storage.redis import RedisStore
from stream_processor.storage.repositories.public_views import PublicViewRepository

READ_TIMEOUT_S = 2


class ChangeEvent(BaseModel):
    """One entry of the change stream."""

    v: int
    seq: int
    view: View
    put: list[str]
    delete: list[str]


class Update(NamedTuple):
    """A change to one view. If `is_snapshot` is true, `put` replaces every item."""

    view: View
    put: dict[str, bytes]  # Encoded GeoJSON, keyed by item ID.
    delete: list[str]
    is_snapshot: bool
    stream_id: str  # The ID of the last stream entry that the update includes.

    def apply(self, items: dict[str, Any]) -> None:
        """Apply the update in place to `items`, the view's parsed GeoJSON keyed by item ID."""
        if self.is_snapshot:
            items.clear()
        for item_id in self.delete:
            items.pop(item_id, None)
        items.update((item_id, from_json(item)) for item_id, item in self.put.items())


class Client:
    """A reader of the public views. It needs only read access to the public keys."""

    def __init__(self, store: Store) -> None:
        self._store, self._repository = store, PublicViewRepository(store)
        self.is_connected = False  # Whether `follow` has a working connection to Redis.

    @classmethod
    def connect(cls, redis_url: str, namespace: str = "hubbub") -> Self:
        """Create a client for `namespace` at `redis_url`. Use `async with` to close it."""
        return cls(RedisStore(redis_url, namespace))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._store.close()

    async def snapshot(self, view: View) -> dict[str, Any]:
        """Return the parsed GeoJSON items of `view`, keyed by item ID.

        Raises:
            ServiceUnavailableError: Redis is unreachable.
            HubbubError: The stored format version is not supported.
        """
        await self.read_meta()
        items = await self._repository.read_view(view)
        return {item_id: from_json(item) for item_id, item in items.items()}

    async def read_meta(self) -> dict[str, str]:
        """Return the fields of the `meta` hash, which is empty until a processor has run.

        Raises:
            ServiceUnavailableError: Redis is unreachable.
            HubbubError: The stored format version is not supported.
        """
        fields = await self._repository.read_meta()
        _check_version(int(fields.get("version", PUBLIC_VERSION)))
        return fields

    async def follow(self, views: Sequence[View] = VIEWS) -> AsyncGenerator[Update]:
        """Yield a snapshot of each of `views`, and then their changes, indefinitely.

        The generator retries while Redis is unreachable, and then yields new snapshots.

        Raises:
            HubbubError: The stored format version is not supported.
        """
        while True:
            sequence_number, stream_id, snapshots = await retry_while_unavailable(
                lambda: self._read_snapshots(views)
            )
            self.is_connected = True
            while snapshots:
                yield snapshots.pop(0)
            try:
                async for update in self._follow_changes(views, sequence_number, stream_id):
                    yield update
            except ServiceUnavailableError:
                # Redis may lose its last writes in a restart, so new snapshots are needed.
                self.is_connected = False

    async def _read_snapshots(self, views: Sequence[View]) -> tuple[int, str, list[Update]]:
        """Return the last event's sequence number and stream ID, and a snapshot of each view."""
        await self.read_meta()
        sequence_number, stream_id = 0, STREAM_START_ID
        if entries := await self._repository.read_changes(STREAM_START_ID, 0):
            stream_id, last_entry = entries[-1]
            sequence_number = _parse_event(last_entry).seq
        snapshots = [
            Update(view, await self._repository.read_view(view), [], True, stream_id)
            for view in views
        ]
        return sequence_number, stream_id, snapshots

    async def _follow_changes(
        self, views: Sequence[View], sequence_number: int, stream_id: str
    ) -> AsyncGenerator[Update]:
        """Yield the updates after `stream_id`, and return if events were missed."""
        while True:
            entries = await self._repository.read_changes(stream_id, READ_TIMEOUT_S)
            if not entries:
                last_stream_id = await self._repository.read_last_change_id()
                if _parse_stream_id(last_stream_id) < _parse_stream_id(stream_id):
                    return
            changed_ids: dict[View, set[str]] = {}
            view_stream_ids: dict[View, str] = {}
            for stream_id, entry in entries:
                event = _parse_event(entry)
                sequence_number += 1
                if event.seq != sequence_number:
                    return
                if event.view in views:
                    changed_ids.setdefault(event.view, set()).update(event.put, event.delete)
                    view_stream_ids[event.view] = stream_id
            for view in sorted(
                changed_ids, key=lambda view: _parse_stream_id(view_stream_ids[view])
            ):
                ids = sorted(changed_ids[view])
                items = dict(zip(ids, await self._repository.read_items(view, ids), strict=True))
                put = {item_id: item for item_id, item in items.items() if item is not None}
                yield Update(view, put, sorted(items.keys() - put), False, view_stream_ids[view])


def _parse_stream_id(stream_id: str) -> list[int]:
    return [int(part) for part in stream_id.split("-")]


def _parse_event(entry: bytes) -> ChangeEvent:
    event = from_json(entry)
    _check_version(event["v"])
    return ChangeEvent.model_validate(event)


def _check_version(version: int) -> None:
    if version != PUBLIC_VERSION:
        raise HubbubError(
            f"the public results are in format {version}, and this client reads {PUBLIC_VERSION}"
        )
