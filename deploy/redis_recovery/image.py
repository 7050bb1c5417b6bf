"""One namespace's keys in memory, with the commands that produce them from the base snapshot."""

from collections.abc import Iterable
from itertools import batched

from deploy.redis_recovery.aof import Command
from deploy.redis_recovery.rdb import SnapshotEntry
from stream_processor.storage import keys
from stream_processor.storage.base import WriteBatch
from stream_processor.storage.memory import MemoryStore


class NamespaceImage:
    """`store` holds hashes and lists only. `commands` is the new incremental file's content."""

    def __init__(self, prefix: bytes) -> None:
        self.store = MemoryStore()
        self.commands: list[Command] = []
        self._prefix = prefix

    def get_key(self, command: Command) -> str:
        """Return the first key of `command`, relative to the namespace."""
        return command[1].removeprefix(self._prefix).decode(errors="replace")

    async def load_base(self, entries: Iterable[SnapshotEntry]) -> None:
        for entry in entries:
            await self._update_store((b"HSET", entry.key, *entry.fields))
            await self._update_store((b"RPUSH", entry.key, *entry.items))

    async def apply_command(self, command: Command) -> None:
        self.commands.append(command)
        await self._update_store(command)

    async def apply_writes(self, writes: WriteBatch) -> None:
        for name, key, *arguments in (
            map(_encode_argument, command)
            for command in writes.commands
            if command[1] != keys.REVISIONS  # random, and format 1 has none
        ):
            self.commands.append((name, self._prefix + key, *arguments))
        await self.store.commit(writes)

    async def _update_store(self, command: Command) -> None:
        writes, key, arguments = WriteBatch(), self.get_key(command), command[2:]
        match command[0]:
            case b"HSET":
                writes.set_fields(key, decode_fields(command))
            case b"HDEL":
                writes.delete_fields(key, map(bytes.decode, arguments))
            case b"HINCRBY":
                writes.increment_field(key, arguments[0].decode(), int(arguments[1]))
            case b"RPUSH" | b"LPUSH":
                writes.commands += [(command[0].decode(), key, item) for item in arguments]
            case b"LTRIM":
                writes.trim_list(key, *map(int, arguments))
            case b"DEL":
                writes.delete_keys(key)
        await self.store.commit(writes)


def decode_fields(command: Command) -> dict[str, bytes]:
    """Return the fields that an HSET `command` sets."""
    return {field.decode(): value for field, value in batched(command[2:], 2, strict=True)}


def _encode_argument(argument: str | bytes | int) -> bytes:
    return argument if isinstance(argument, bytes) else str(argument).encode()
