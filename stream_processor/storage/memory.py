"""An in-memory store, for the demo and for tests."""

import asyncio
import contextlib
import tempfile
import time
from collections import deque
from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import Any

from stream_processor.storage.base import VersionCheck, WriteBatch


def _encode_value(value: bytes | str | int) -> bytes:
    return value if isinstance(value, bytes) else str(value).encode()


def _slice_inclusive(items: list[bytes], first: int, last: int) -> list[bytes]:
    return items[first : last + 1 or None]


class MemoryStore:
    """Implements `Store`. Its history is in a temporary directory, which goes with it."""

    def __init__(self) -> None:
        self._data_directory = tempfile.TemporaryDirectory(
            "", "hubbub-", ignore_cleanup_errors=True
        )
        self.history_path = Path(self._data_directory.name)
        self._hashes: dict[str, dict[str, bytes]] = {}
        self._lists: dict[str, list[bytes]] = {}
        self._streams: dict[str, deque[tuple[int, bytes]]] = {}
        self._leases: dict[str, tuple[str, float]] = {}
        self._last_stream_number = 0
        self._committed = asyncio.Event()

    async def commit(self, writes: WriteBatch, checks: Sequence[VersionCheck] = ()) -> bool:
        if any(self._get_integer(check.key, check.field) != check.expected for check in checks):
            return False
        for check in checks:
            if check.next != check.expected:
                self._execute_command("HSET", check.key, check.field, check.next)
        for command in writes.commands:
            self._execute_command(*command)
        self._committed.set()
        self._committed = asyncio.Event()
        return True

    def _get_integer(self, key: str, field: str) -> int:
        return int(self._hashes.get(key, {}).get(field, 0))

    def _execute_command(self, name: Any, key: Any, *arguments: Any) -> None:
        match name, arguments:
            case "HSET", _:
                pairs = zip(arguments[::2], map(_encode_value, arguments[1::2]), strict=True)
                self._hashes.setdefault(key, {}).update(pairs)
            case "HDEL" | "ZREM", _:
                for field in arguments:
                    self._hashes.get(key, {}).pop(field, None)
            case "HINCRBY", (field, amount):
                self._execute_command("HSET", key, field, self._get_integer(key, field) + amount)
            case "RPUSH", (item,):
                self._lists.setdefault(key, []).append(item)
            case "LPUSH", (item,):
                self._lists.setdefault(key, []).insert(0, item)
            case "LTRIM", (first, last):
                self._lists[key] = _slice_inclusive(self._lists.get(key, []), first, last)
            case "DEL", _:
                for container in (self._hashes, self._lists, self._streams):
                    container.pop(key, None)
            case "GEOADD", _:
                triples = batched(arguments, 3, strict=True)
                positions = {member: f"{lon} {lat}".encode() for lon, lat, member in triples}
                self._hashes.setdefault(key, {}).update(positions)
            case "ZADD" | "XADD" | "XDEL", _:
                pass  # only other Redis clients read rankings and series
            case "XNUMBERED", (counter_key, field, event):
                self._execute_command("HINCRBY", counter_key, field, 1)
                number = self._get_integer(counter_key, field)
                self._streams.setdefault(key, deque()).append((number, event))
            case "XTRIM", (_, first_number):
                entries = self._streams.get(key, ())
                self._streams[key] = deque(entry for entry in entries if entry[0] >= first_number)
            case "XCOUNTED", (counter_key, field, prefix, suffix, max_length):
                self._execute_command("HINCRBY", counter_key, field, 1)
                event = b"%b%d%b" % (prefix, self._get_integer(counter_key, field), suffix)
                self._last_stream_number += 1
                self._streams.setdefault(key, deque(maxlen=max_length)).append(
                    (self._last_stream_number, event)
                )

    async def read_hash(self, key: str) -> dict[str, bytes]:
        return dict(self._hashes.get(key, {}))

    async def read_hashes(self, keys: Sequence[str]) -> list[dict[str, bytes]]:
        return [await self.read_hash(key) for key in keys]

    async def list_fields(self, key: str) -> list[str]:
        return list(self._hashes.get(key, {}))

    async def read_fields(self, key: str, fields: Sequence[str]) -> list[bytes | None]:
        return [self._hashes.get(key, {}).get(field) for field in fields]

    async def read_positions(self, key: str) -> list[tuple[str, float, float]]:
        positions = ((member, at.split()) for member, at in self._hashes.get(key, {}).items())
        return [(member, float(lon), float(lat)) for member, (lon, lat) in positions]

    async def read_lists(
        self, keys: Sequence[str], first: int = 0, last: int = -1
    ) -> list[list[bytes]]:
        return [_slice_inclusive(self._lists.get(key, []), first, last) for key in keys]

    async def read_stream(
        self, key: str, after: str, timeout_s: float, max_count: int | None = None
    ) -> list[tuple[str, bytes]]:
        after_number = int(after.partition("-")[0])
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while not (stream := self._streams.get(key)) or stream[-1][0] <= after_number:
                    await self._committed.wait()
        entries = [(f"{n}-0", event) for n, event in self._streams.get(key, ()) if n > after_number]
        return entries[:max_count]

    async def read_last_stream_id(self, key: str) -> str:
        stream = self._streams.get(key)
        return f"{stream[-1][0] if stream else 0}-0"

    async def acquire_lease(self, key: str, holder: str, ttl_s: float) -> bool:
        current_holder, expires_at_s = self._leases.get(key, (holder, 0.0))
        if current_holder != holder and expires_at_s > time.monotonic():
            return False
        self._leases[key] = holder, time.monotonic() + ttl_s
        return True

    async def delete_all(self) -> bool:
        had_keys = bool(self._hashes or self._lists or self._streams)
        for container in (self._hashes, self._lists, self._streams, self._leases):
            container.clear()
        return had_keys

    async def close(self) -> None:
        self._data_directory.cleanup()
