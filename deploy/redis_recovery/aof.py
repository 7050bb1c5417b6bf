"""Redis 7's append-only directory: a manifest, a base snapshot and incremental command files."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from deploy.redis_recovery.rdb import SnapshotEntry, read_snapshot
from edge_agent.errors import HubbubError
from stream_processor.runtime.files import PARTIAL_SUFFIX, open_atomically

type Command = tuple[bytes, ...]

BASE, INCREMENT = "b", "i"


class Transaction(NamedTuple):
    """The commands between MULTI and EXEC, or one command outside them."""

    generation: int
    database: int
    commands: list[Command]
    is_multi: bool


class ManifestEntry(NamedTuple):
    """One file in the manifest. `file_type` is BASE, INCREMENT or another of Redis's codes."""

    name: str
    sequence: int
    file_type: str


class AppendOnlyDirectory:
    """Reads and replaces the append-only files in a stopped Redis's `data_directory`."""

    def __init__(self, data_directory: Path) -> None:
        self._directory = data_directory / "appendonlydir"
        self.manifest_file = self._directory / "appendonly.aof.manifest"

    def read_base(self) -> Iterator[SnapshotEntry]:
        for entry in self._read_manifest(BASE):
            yield from read_snapshot(self._directory / entry.name)

    def read_transactions(self) -> Iterator[Transaction]:
        """Yield every complete transaction of the incremental files, in order.

        Redis writes SELECT before its first write after a start, so each one begins a generation.
        A SELECT with another cause only splits a generation, which the merge joins again.
        """
        generation = database = 0
        for entry in self._read_manifest(INCREMENT):
            queued: list[Command] | None = None
            for command in _read_commands(self._directory / entry.name):
                if command[0] == b"SELECT":
                    generation, database = generation + 1, int(command[1])
                elif command[0] == b"MULTI":
                    queued = []
                elif queued is None:
                    yield Transaction(generation, database, [command], is_multi=False)
                elif command[0] == b"EXEC":
                    yield Transaction(generation, database, queued, is_multi=True)
                    queued = None
                else:
                    queued.append(command)

    def replace_increments(self, commands: Iterable[Command]) -> None:
        """Write `commands` to a new incremental file, and switch the manifest to it atomically."""
        sequence = self._read_manifest(INCREMENT)[-1].sequence + 1
        increment = ManifestEntry(f"appendonly.aof.{sequence}.incr.aof", sequence, INCREMENT)
        self._write_atomically(increment.name, map(encode_command, commands))
        lines = [
            f"file {entry.name} seq {entry.sequence} type {entry.file_type}\n".encode()
            for entry in [*self._read_manifest(BASE), increment]
        ]
        self._write_atomically(self.manifest_file.name, lines)

    def delete_replaced_increments(self) -> None:
        """Delete the incremental files before the manifest's first: they can hold erased data."""
        sequences = [entry.sequence for entry in self._read_manifest(INCREMENT)]
        listed_names = {entry.name for entry in self._read_manifest()}
        for path in self._directory.glob(f"*{PARTIAL_SUFFIX}"):
            path.unlink()
        for path in self._directory.glob("appendonly.aof.*.incr.aof"):
            sequence = int(path.name.split(".")[2])
            if path.name not in listed_names and sequence < min(sequences, default=0):
                path.unlink()

    def _read_manifest(self, file_type: str | None = None) -> list[ManifestEntry]:
        entries = []
        for tokens in map(str.split, self.manifest_file.read_text().splitlines()):
            fields = dict(zip(tokens[::2], tokens[1::2], strict=True))
            entries.append(ManifestEntry(fields["file"], int(fields["seq"]), fields["type"]))
        return [entry for entry in entries if file_type in (None, entry.file_type)]

    def _write_atomically(self, name: str, chunks: Iterable[bytes]) -> None:
        with open_atomically(self._directory / name) as file:
            file.writelines(chunks)


def encode_command(command: Command) -> bytes:
    arguments = b"".join(b"$%d\r\n%b\r\n" % (len(argument), argument) for argument in command)
    return b"*%d\r\n%b" % (len(command), arguments)


def _read_commands(path: Path) -> Iterator[Command]:
    """Yield the commands with upper-case names. Like Redis, ignore a truncated last command."""
    with path.open("rb") as file:
        try:
            while True:
                name, *arguments = [_read_argument(file) for _ in range(_read_length(file, b"*"))]
                yield name.upper(), *arguments
        except EOFError:
            return
        except ValueError:
            raise HubbubError(
                f"{path} is damaged before byte {file.tell()}. Copy its directory, then repair it"
                " with `redis-check-aof --fix`"
            ) from None


def _read_length(file: BinaryIO, marker: bytes) -> int:
    line = file.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    if not line.startswith(marker):
        raise ValueError(f"expected {marker!r}")
    return int(line[1:])


def _read_argument(file: BinaryIO) -> bytes:
    length = _read_length(file, b"$")
    argument = file.read(length)
    if len(file.read(2)) < 2:
        raise EOFError
    return argument
