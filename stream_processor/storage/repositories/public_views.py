"""The public keys: the views, their metadata and the change stream. See docs/redis.md."""

from collections.abc import Mapping, Sequence

from pydantic_core import to_json

from stream_processor.model.views import PUBLIC_VERSION, View
from stream_processor.storage import keys
from stream_processor.storage.base import Store, VersionCheck, WriteBatch

MAX_CHANGE_EVENTS = 1000


def build_public_key_pattern(namespace: str) -> str:
    """Return the glob pattern of the namespace's public keys, for a Redis ACL."""
    return f"{keys.build_prefix(namespace)}public:*"


class PublicViewRepository:
    """The `read_` methods need only the read-only account."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def read_view(self, view: View) -> dict[str, bytes]:
        """Return every item's GeoJSON, by id."""
        return await self._store.read_hash(keys.build_view_key(view))

    async def list_ids(self, view: View) -> list[str]:
        return await self._store.list_fields(keys.build_view_key(view))

    async def read_items(self, view: View, ids: Sequence[str]) -> list[bytes | None]:
        return await self._store.read_fields(keys.build_view_key(view), ids)

    async def read_meta(self) -> dict[str, str]:
        stored = await self._store.read_hash(keys.PUBLIC_META)
        return {name: value.decode() for name, value in stored.items()}

    async def read_changes(self, after_id: str, timeout_s: float) -> list[tuple[str, bytes]]:
        """Return the ids and events after `after_id`, waiting up to `timeout_s` for one."""
        return await self._store.read_stream(keys.CHANGES, after_id, timeout_s)

    async def read_last_change_id(self) -> str:
        return await self._store.read_last_stream_id(keys.CHANGES)

    async def build_unchanged_check(self) -> VersionCheck:
        """Return a check that fails if any view changes from now on."""
        (stored,) = await self._store.read_fields(keys.PUBLIC_META, ["seq"])
        return VersionCheck(keys.PUBLIC_META, "seq", int(stored or 0), int(stored or 0))

    def set_meta(self, writes: WriteBatch, fields: Mapping[str, str | int]) -> None:
        writes.set_fields(keys.PUBLIC_META, fields)

    def write_change(
        self,
        writes: WriteBatch,
        view: View,
        put: Mapping[str, bytes],
        delete: Sequence[str],
    ) -> None:
        """Store and delete items of `view`, and append the event that announces them."""
        writes.set_fields(keys.build_view_key(view), put)
        writes.delete_fields(keys.build_view_key(view), delete)
        details = to_json({"view": view, "put": list(put), "delete": delete})
        parts = b'{"v":%d,"seq":' % PUBLIC_VERSION, b"," + details.removeprefix(b"{")
        writes.append_counted(keys.CHANGES, (keys.PUBLIC_META, "seq"), parts, MAX_CHANGE_EVENTS)
