"""A reader of the value types that Hubbub stores, in the RDB snapshots of Redis 7 and later."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from edge_agent.errors import HubbubError

# Opcodes and value types, from Redis's rdb.h.
AUX, RESIZE_DB, EXPIRE_TIME_MS, SELECT_DB, END_OF_FILE = 250, 251, 252, 254, 255
STRING, HASH, HASH_LISTPACK, QUICKLIST, STREAM_V2, STREAM_V3 = 0, 4, 16, 18, 19, 21
PLAIN_NODE = 1
LZF_ENCODING = 3
LISTPACK_HEADER_SIZE, LISTPACK_END = 6, 0xFF
LISTPACK_INTEGER_SIZES = {0xF1: 2, 0xF2: 3, 0xF3: 4, 0xF4: 8}


class SnapshotEntry(NamedTuple):
    """A key with its hash `fields` (names alternate with values) or its list `items`.

    Both are empty for a string or a stream.
    """

    database: int
    key: bytes
    fields: list[bytes]
    items: list[bytes]


def read_snapshot(path: Path) -> Iterator[SnapshotEntry]:
    """Yield each key of the RDB file at `path`. Raises `HubbubError` if it cannot be decoded."""
    with path.open("rb") as file:
        try:
            yield from _SnapshotReader(file).read_entries()
        except (ValueError, IndexError) as error:
            raise HubbubError(f"cannot read the Redis snapshot {path}: {error}") from None


class _SnapshotReader:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def read_entries(self) -> Iterator[SnapshotEntry]:
        if not self._read_bytes(9).startswith(b"REDIS"):
            raise ValueError("it has no RDB header")
        database = 0
        while (opcode := self._read_bytes(1)[0]) != END_OF_FILE:
            if opcode == AUX:
                self._read_strings(2)
            elif opcode == RESIZE_DB:
                self._skip_lengths(2)
            elif opcode == EXPIRE_TIME_MS:
                self._read_bytes(8)
            elif opcode == SELECT_DB:
                database = self._read_length()
            else:
                yield self._read_entry(database, opcode)

    def _read_entry(self, database: int, value_type: int) -> SnapshotEntry:
        entry = SnapshotEntry(database, self._read_string(), [], [])
        if value_type == STRING:
            self._read_string()
        elif value_type == HASH:
            entry.fields.extend(self._read_strings(2 * self._read_length()))
        elif value_type == HASH_LISTPACK:
            entry.fields.extend(_decode_listpack(self._read_string()))
        elif value_type == QUICKLIST:
            for _ in range(self._read_length()):
                container, node = self._read_length(), self._read_string()
                entry.items.extend([node] if container == PLAIN_NODE else _decode_listpack(node))
        elif value_type in (STREAM_V2, STREAM_V3):
            self._read_strings(2 * self._read_length())
            self._skip_lengths(8)  # the length, three ids of two parts each, and the entries added
            if self._read_length():
                raise ValueError(f"stream {entry.key!r} has consumer groups; destroy them first")
        else:
            raise ValueError(f"key {entry.key!r} has the unsupported value type {value_type}")
        return entry

    def _read_bytes(self, count: int) -> bytes:
        if len(data := self._file.read(count)) < count:
            raise ValueError("it is truncated")
        return data

    def _read_length(self) -> int:
        return self._decode_length(self._read_bytes(1)[0])

    def _skip_lengths(self, count: int) -> None:
        for _ in range(count):
            self._read_length()

    def _decode_length(self, first_byte: int) -> int:
        if first_byte < 0x40:
            return first_byte
        if first_byte < 0x80:
            return (first_byte & 0x3F) << 8 | self._read_bytes(1)[0]
        return int.from_bytes(self._read_bytes(4 if first_byte == 0x80 else 8))

    def _read_strings(self, count: int) -> list[bytes]:
        return [self._read_string() for _ in range(count)]

    def _read_string(self) -> bytes:
        first_byte = self._read_bytes(1)[0]
        if first_byte < 0xC0:
            return self._read_bytes(self._decode_length(first_byte))
        if (encoding := first_byte & 0x3F) != LZF_ENCODING:
            return _format_integer(self._read_bytes(1 << encoding))
        compressed_size, _ = self._read_length(), self._read_length()
        return _decompress_lzf(self._read_bytes(compressed_size))


def _format_integer(little_endian: bytes) -> bytes:
    return b"%d" % int.from_bytes(little_endian, "little", signed=True)


def _decompress_lzf(data: bytes) -> bytes:
    output, index = bytearray(), 0
    while index < len(data):
        control, index = data[index], index + 1
        if control < 32:
            output += data[index : index + control + 1]
            index += control + 1
            continue
        length = (control >> 5) + 2
        if length == 9:
            length, index = length + data[index], index + 1
        distance, index = ((control & 0x1F) << 8 | data[index]) + 1, index + 1
        # A reference longer than its distance repeats the bytes that it covers.
        start = len(output) - distance
        output += (output[start : start + length] * (length // distance + 1))[:length]
    return bytes(output)


def _decode_listpack(data: bytes) -> Iterator[bytes]:
    index = LISTPACK_HEADER_SIZE
    while data[index] != LISTPACK_END:
        value, size = _decode_listpack_element(data, index)
        yield value
        # Each element is followed by its size, in 7 bits a byte. The limits are listpack.c's.
        index += size + 1 + sum(size >= limit for limit in (128, 2**14 - 1, 2**21 - 1, 2**28 - 1))


def _decode_listpack_element(data: bytes, index: int) -> tuple[bytes, int]:
    """Return the value of the element at `index`, and its encoded size in bytes."""
    tag = data[index]
    if tag < 0x80:
        return b"%d" % tag, 1
    if 0xC0 <= tag < 0xE0:
        unsigned = (tag & 0x1F) << 8 | data[index + 1]
        return b"%d" % (unsigned - 2**13 if unsigned >= 2**12 else unsigned), 2
    if size := LISTPACK_INTEGER_SIZES.get(tag):
        return _format_integer(data[index + 1 : index + 1 + size]), 1 + size
    if tag < 0xC0:
        header_size, length = 1, tag & 0x3F
    elif tag < 0xF0:
        header_size, length = 2, (tag & 0x0F) << 8 | data[index + 1]
    else:
        header_size, length = 5, int.from_bytes(data[index + 1 : index + 5], "little")
    return data[index + header_size : index + header_size + length], header_size + length
