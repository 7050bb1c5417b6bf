"""The interface of a store: hashes, lists, streams, leases and one conditional commit."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from itertools import batched, chain
from pathlib import Path
from typing import NamedTuple, Protocol

from stream_processor.storage import keys

RedisCommand = tuple[str | bytes | int, ...]
MAX_COMMAND_ARGUMENTS = 1998  # whole pairs and triples. Lua's `unpack` fails at a few thousand.
STREAM_START_ID = "0-0"
LAST_SEQUENCE_FIELD = "last"


class VersionCheck(NamedTuple):
    """An integer hash field that a commit moves from `expected` to `next`. Unset, it is 0."""

    key: str
    field: str
    expected: int
    next: int


class CommitConflictError(Exception):
    """A version check failed, so the caller's cached state is stale and must be loaded again."""


class WriteBatch:
    """The writes of one commit, in order, as Redis commands. Keys are relative to the namespace."""

    def __init__(self) -> None:
        self.commands: list[RedisCommand] = []
        self._revised_keys: set[str] = set()

    def set_fields(self, key: str, fields: Mapping[str, bytes | str | int]) -> None:
        self._add_in_chunks("HSET", key, chain.from_iterable(fields.items()))

    def delete_fields(self, key: str, fields: Iterable[str]) -> None:
        self._add_in_chunks("HDEL", key, fields)

    def increment_field(self, key: str, field: str, amount: int) -> None:
        if amount:
            self._add_in_chunks("HINCRBY", key, [field, amount])

    def append_list(self, key: str, item: bytes) -> None:
        self.commands.append(("RPUSH", key, item))

    def trim_list(self, key: str, first: int, last: int) -> None:
        """Keep the items from index `first` to `last` inclusive. The last item has index -1."""
        self.commands.append(("LTRIM", key, first, last))

    def delete_keys(self, *names: str) -> None:
        for key in names:
            self.commands.append(("DEL", key))
            self._revise_hash(key)

    def append_numbered(self, key: str, counter_key: str, event: bytes) -> None:
        """Increment LAST_SEQUENCE_FIELD of a hash, and append `event` to a stream with that id."""
        self.commands.append(("XNUMBERED", key, counter_key, LAST_SEQUENCE_FIELD, event))

    def trim_numbered(self, key: str, first_number: int) -> None:
        self.commands.append(("XTRIM", key, "MINID", first_number))

    def append_counted(
        self, key: str, counter: tuple[str, str], parts: tuple[bytes, bytes], max_length: int
    ) -> None:
        """Increment the hash field `counter`, and append its value between `parts` to a stream.

        The stream keeps its newest `max_length` entries.
        """
        self.commands.append(("XCOUNTED", key, *counter, *parts, max_length))

    def add_entry(self, key: str, entry_id: tuple[int, int], fields: Mapping[str, float]) -> None:
        """Append `fields` to a stream. `entry_id` must exceed every id that it has had."""
        values = chain.from_iterable((name, str(value)) for name, value in fields.items())
        self.commands.append(("XADD", key, "{}-{}".format(*entry_id), *values))

    def delete_entry(self, key: str, entry_id: tuple[int, int]) -> None:
        self.commands.append(("XDEL", key, "{}-{}".format(*entry_id)))

    def add_scores(self, key: str, scores: Mapping[str, float]) -> None:
        pairs = ((str(score), member) for member, score in scores.items())
        self._add_in_chunks("ZADD", key, chain.from_iterable(pairs))

    def add_positions(self, key: str, positions: Mapping[str, Sequence[float]]) -> None:
        """Add members to a geo set, each with its longitude and latitude."""
        triples = ((str(lon), str(lat), member) for member, (lon, lat) in positions.items())
        self._add_in_chunks("GEOADD", key, chain.from_iterable(triples))

    def remove_members(self, key: str, members: Iterable[str]) -> None:
        """Remove `members` from a sorted set or a geo set."""
        self._add_in_chunks("ZREM", key, members)

    def _add_in_chunks(self, name: str, key: str, arguments: Iterable[bytes | str | int]) -> None:
        for chunk in batched(arguments, MAX_COMMAND_ARGUMENTS, strict=False):
            self.commands.append((name, key, *chunk))
            self._revise_hash(key)

    def _revise_hash(self, key: str) -> None:
        if key in keys.DURABLE_HASHES and key not in self._revised_keys:
            self._revised_keys.add(key)
            self.commands.append(("HSET", keys.REVISIONS, key, secrets.token_hex(6)))


class Store(Protocol):
    """One namespace's keys. `history_path` is where this process expects the namespace's files.

    No call retries. Each raises `ServiceUnavailableError` while the server is down or full, and
    `HubbubError` for an error that a retry cannot clear.
    """

    history_path: Path

    async def commit(self, writes: WriteBatch, checks: Sequence[VersionCheck] = ()) -> bool:
        """Apply both arguments atomically. A failed check writes nothing and gives False."""

    async def read_hash(self, key: str) -> dict[str, bytes]:
        """Return a whole hash. A large one is read in pages, so commits may interleave."""

    async def read_hashes(self, keys: Sequence[str]) -> list[dict[str, bytes]]:
        """Return hashes in the order of `keys`. Up to 2,000 are read atomically."""

    async def list_fields(self, key: str) -> list[str]:
        """Return the names of a hash's fields."""

    async def read_fields(self, key: str, fields: Sequence[str]) -> list[bytes | None]:
        """Return the values of `fields`, with None for each that is missing."""

    async def read_positions(self, key: str) -> list[tuple[str, float, float]]:
        """Return each member of a geo set with its longitude and latitude, to about a meter."""

    async def read_lists(
        self, keys: Sequence[str], first: int = 0, last: int = -1
    ) -> list[list[bytes]]:
        """Return the items of each list from index `first` to `last` inclusive."""

    async def read_stream(
        self, key: str, after: str, timeout_s: float, max_count: int | None = None
    ) -> list[tuple[str, bytes]]:
        """Return the ids and events after the id `after`, waiting up to `timeout_s` for one."""

    async def read_last_stream_id(self, key: str) -> str:
        """Return the id of a stream's last entry, or STREAM_START_ID."""

    async def acquire_lease(self, key: str, holder: str, ttl_s: float) -> bool:
        """Acquire or renew a lease, unless another holder has it. A `ttl_s` of 0 releases it."""

    async def delete_all(self) -> bool:
        """Delete every key of the namespace, and return whether there was any."""

    async def close(self) -> None: ...


async def read_integer_hash(store: Store, key: str) -> dict[int, int]:
    """Return a hash whose fields and values are both integers."""
    return {int(field): int(value) for field, value in (await store.read_hash(key)).items()}
