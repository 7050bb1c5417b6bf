"""Opens paths as byte streams: walks directories and unpacks compressed files, zips and workbooks.

A file's format is detected from its first bytes. All data decompressed from one file on disk counts
against one size limit, which grows as that file is read, so a decompression bomb is stopped early.
"""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path, PurePath
from typing import IO, Any

from edge_agent.errors import HubbubError
from stream_processor.formats import spreadsheets
from stream_processor.model.results import Results

HEAD_BYTES = 64 * 1024
BLOCK_BYTES = 4 * 1024 * 1024
OBJECT_BLOCK_BYTES = 1024 * 1024  # for text that becomes Python objects, which are far larger
MAX_RECORD_BYTES = 4 * 1024 * 1024  # a line of a table, a JSON record, an XML tag
MAX_NESTING_DEPTH = 32
MAX_ARCHIVE_DEPTH = 3
MAX_ARCHIVE_FILES = 100_000
# Real recordings compress by a factor of 5 to 50, and a repeated byte by 1,000.
MAX_EXPANSION_RATIO = 250
BASE_EXPANSION_BYTES = 16 * 1024 * 1024

RECORD_LIMIT_MESSAGE = f"a line or record is longer than {MAX_RECORD_BYTES >> 20} MB"
NESTING_LIMIT_MESSAGE = f"it is nested more than {MAX_NESTING_DEPTH} levels deep"
EXPANSION_LIMIT_MESSAGE = f"it unpacks to over {MAX_EXPANSION_RATIO} times its size"
_DECOMPRESSION_ERRORS = (EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)
READ_ERRORS = (HubbubError, OSError, UnicodeError, *_DECOMPRESSION_ERRORS)
_RESULT_FILES = {"rejected", "report", *(field.name for field in fields(Results))}
_DATA_SUFFIXES = (".csv", ".tsv", ".parquet", ".gpx", ".plt", ".fit", ".nmea", ".gz", ".zip")
_COMPRESSION_SUFFIX_PATTERN = re.compile(r"(?i)(?<=[^/])\.(?:gz|bz2|xz|zst)$")
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
    rb"\(\xb5/\xfd": zstd.open,
}
_ZIP_END_SIGNATURE = b"PK\x05\x06"
_MAX_ZIP_END_BYTES = 22 + 0xFFFF  # the end of central directory record and its longest comment
_HIDDEN_PATTERN = re.compile(r"(^|/)(\.[^./]|__MACOSX)")


class NotARecordingError(HubbubError):
    """The file is not a recording, which is no error inside a directory or an archive."""


class UnrelatedFileError(NotARecordingError):
    """The file is an intact part of an export that holds no samples, whatever its suffix."""


@dataclass(frozen=True)
class Source:
    """An open, decompressed file. `head` holds its first bytes, which `stream` has not consumed."""

    name: str  # the given path, followed by the path inside any archive
    stream: IO[bytes]
    head: bytes
    path: Path | None = None  # set if the stream is a whole file on disk
    is_decompressed: bool = False
    is_utf8: bool = False  # set if the stream was converted from UTF-16 or from a workbook

    @property
    def has_data_suffix(self) -> bool:
        """Whether the suffix denotes a recording or an archive, so other content means damage."""
        name = self.unpacked_name if self.is_decompressed else PurePath(self.name)
        return name.suffix.lower() in _DATA_SUFFIXES

    @cached_property
    def unpacked_name(self) -> PurePath:
        return remove_compression_suffix(self.name)

    @contextmanager
    def materialize_file(self) -> Iterator[Path]:
        """Yield a path with the stream's content, for formats that require random access."""
        if self.path:
            yield self.path
            return
        with tempfile.TemporaryDirectory() as directory:
            with open(copy_path := Path(directory, "unpacked"), "wb") as file:
                shutil.copyfileobj(self.stream, file)
            yield copy_path


@dataclass(frozen=True)
class ReadFailure:
    """The name of an unreadable file, and the error that reading it raised."""

    name: str
    error: Exception

    @property
    def reason(self) -> str:
        if isinstance(self.error, EOFError):
            return "the compressed data is truncated"
        if isinstance(self.error, HubbubError):
            return str(self.error)
        return getattr(self.error, "strerror", None) or f"it is damaged ({self.error})"

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"


def list_files(path: Path) -> list[Path]:
    """Return `path` if it is a file, or else the files below it except hidden and result files.

    Raises:
        HubbubError: `path` does not exist.
    """
    if not path.exists():
        raise HubbubError(f"{path}: no such file or directory")
    if not path.is_dir():
        return [path]
    files, visited = [], set()
    for directory, subdirectories, names in os.walk(path, onerror=_raise_error, followlinks=True):
        if (real_path := os.path.realpath(directory)) in visited:  # links may form a loop
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(
            name for name in subdirectories if not _HIDDEN_PATTERN.match(name)
        )
        # The directory contains the results of an earlier run.
        if {"summary.json", "rejected.csv"} <= set(names):
            names = [name for name in names if name.partition(".")[0] not in _RESULT_FILES]
        files += [
            Path(directory, name) for name in sorted(names) if not _HIDDEN_PATTERN.match(name)
        ]
    return [file for file in files if file.is_file()]


def list_member_paths(file: Path) -> list[PurePath]:
    """Return the `unpacked_name` of `file` or, if its suffix is .zip, those of its members."""
    names = [str(file)]
    if file.suffix.lower() == ".zip":
        # The reader reports a damaged archive.
        with suppress(*READ_ERRORS, NotImplementedError), zipfile.ZipFile(file) as archive:
            names = [f"{file}/{name}" for name in archive.namelist() if _is_visible_file(name)]
    return list(map(remove_compression_suffix, names))


def remove_compression_suffix(name: str) -> PurePath:
    return PurePath(_COMPRESSION_SUFFIX_PATTERN.sub("", name))


def is_read_last(name: str) -> bool:
    """Return whether the file `name` is a NoiseCapture dump's points, which need their tracks."""
    return ".points.geojson" in name


def _is_visible_file(member_name: str) -> bool:
    return not member_name.endswith("/") and not _HIDDEN_PATTERN.search(member_name)


def _raise_error(error: OSError) -> None:
    raise error


class _CountingStream(io.RawIOBase):
    """A stream that passes the size of each read to `on_read`."""

    def __init__(self, stream: Any, on_read: Callable[[int], None]) -> None:
        self._stream, self._on_read = stream, on_read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        byte_count: int = self._stream.readinto(buffer)
        self._on_read(byte_count)
        return byte_count


class _Utf16Stream(io.RawIOBase):
    """Converts a UTF-16 stream that has a byte-order mark to UTF-8."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._text = io.TextIOWrapper(stream, "utf-16", errors="replace", newline="")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._text.read(max(len(buffer) // 4, 1)).encode()  # up to 4 bytes per character
        buffer[: len(data)] = data
        return len(data)


class Unpacker:
    """Opens one file on disk and, recursively, the files that it contains."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file_bytes = path.stat().st_size
        self._unpacked_bytes = self._member_count = self._packed_bytes = 0

    @property
    def bytes_read(self) -> int:
        return min(self._packed_bytes, self._file_bytes)

    def iter_sources(self) -> Iterator[Source | ReadFailure]:
        """Yield each contained file. A source is readable only until the next one is requested."""
        name = str(self._path).encode(errors="replace").decode()
        try:
            with open(self._path, "rb") as file:
                source = _create_source(name, file, self._count_packed_bytes)
                yield from self._unpack_source(replace(source, path=self._path), 0)
        except READ_ERRORS as error:
            yield ReadFailure(name, error)

    def _count_packed_bytes(self, byte_count: int) -> None:
        self._packed_bytes += byte_count

    def _count_unpacked_bytes(self, byte_count: int) -> None:
        self._unpacked_bytes += byte_count
        if self._is_limit_exceeded():
            raise HubbubError(EXPANSION_LIMIT_MESSAGE)

    def _is_limit_exceeded(self) -> bool:
        return self._unpacked_bytes > BASE_EXPANSION_BYTES + MAX_EXPANSION_RATIO * self.bytes_read

    def _unpack_source(self, source: Source, depth: int) -> Iterator[Source | ReadFailure]:
        head = source.head
        decompress = next(
            (opener for pattern, opener in _DECOMPRESSORS.items() if re.match(pattern, head)), None
        )
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            text = io.BufferedReader(_Utf16Stream(source.stream), HEAD_BYTES)
            yield replace(
                _create_source(source.name, text),
                is_decompressed=source.is_decompressed,
                is_utf8=True,
            )
        elif head.startswith(spreadsheets.XLS_SIGNATURE):
            with source.materialize_file() as path:
                yield from _iter_sheets(source.name, path)
        elif not decompress and not head.startswith((b"PK\x03\x04", _ZIP_END_SIGNATURE)):
            yield source
        elif depth == MAX_ARCHIVE_DEPTH:
            raise HubbubError(f"archives are nested more than {MAX_ARCHIVE_DEPTH} deep")
        elif decompress:
            with decompress(source.stream) as stream:
                inner = _create_source(source.name, stream, self._count_unpacked_bytes)
                yield from self._unpack_source(replace(inner, is_decompressed=True), depth + 1)
        else:
            with source.materialize_file() as path, _open_zip(path) as archive:
                if spreadsheets.WORKBOOK_MEMBERS.isdisjoint(archive.namelist()):
                    yield from self._iter_members(source.name, archive, depth + 1)
                else:
                    self._check_workbook_size(archive)
                    yield from _iter_sheets(source.name, path)

    def _check_workbook_size(self, archive: zipfile.ZipFile) -> None:
        """Decompress each member within the size limit, which the workbook library lacks."""
        for member in archive.infolist():
            self._count_packed_bytes(member.compress_size)
            with _open_member(archive, member) as stream:
                while block := stream.read(BLOCK_BYTES):
                    self._count_unpacked_bytes(len(block))

    def _iter_members(
        self, name: str, archive: zipfile.ZipFile, depth: int
    ) -> Iterator[Source | ReadFailure]:
        members = sorted(
            archive.infolist(), key=lambda member: (is_read_last(member.filename), member.filename)
        )
        self._member_count += len(members)
        if self._member_count > MAX_ARCHIVE_FILES:
            raise HubbubError(f"it holds more than {MAX_ARCHIVE_FILES:,} files")
        if "[Content_Types].xml" in archive.namelist():
            raise NotARecordingError("it is a Word or PowerPoint document; save its table as CSV")
        for member in members:
            if not _is_visible_file(member.filename):
                continue
            inner_name = f"{name}/{member.filename}"
            self._count_packed_bytes(member.compress_size)
            try:
                if (
                    member.file_size
                    > BASE_EXPANSION_BYTES + MAX_EXPANSION_RATIO * member.compress_size
                ):
                    raise HubbubError(EXPANSION_LIMIT_MESSAGE)
                with _open_member(archive, member) as stream:
                    inner = _create_source(inner_name, stream, self._count_unpacked_bytes)
                    yield from self._unpack_source(inner, depth)
            except READ_ERRORS as error:
                yield ReadFailure(inner_name, error)
            if self._is_limit_exceeded():
                return


def _iter_sheets(name: str, path: Path) -> Iterator[Source]:
    """Yield each sheet like a member of an archive, or a single sheet under the workbook's name."""
    sheets = list(spreadsheets.read_sheets(path))
    for sheet_name, text in sheets:
        inner_name = f"{name}/{sheet_name}.sheet" if len(sheets) > 1 else name
        yield replace(_create_source(inner_name, io.BytesIO(text)), is_utf8=True)


def _create_source(
    name: str, stream: Any, on_read: Callable[[int], None] = lambda byte_count: None
) -> Source:
    buffered = io.BufferedReader(_CountingStream(stream, on_read), HEAD_BYTES)
    return Source(name, buffered, buffered.peek())


def _open_zip(path: Path) -> zipfile.ZipFile:
    with suppress(zipfile.BadZipFile, NotImplementedError):
        archive = zipfile.ZipFile(path)
        if _is_directory_complete(path, archive.infolist()):
            return archive
        archive.close()
    raise HubbubError("the zip archive is truncated or damaged")


def _is_directory_complete(path: Path, members: list[zipfile.ZipInfo]) -> bool:
    """Return whether `members` are all the entries of the zip archive at `path`.

    zipfile ignores the declared entry count, so a damaged length field hides later entries. In a
    truncated archive it may also find the directory of a nested archive, whose offset is not 0.
    """
    with open(path, "rb") as file:
        file.seek(max(path.stat().st_size - _MAX_ZIP_END_BYTES, 0))
        end_record = file.read().rpartition(_ZIP_END_SIGNATURE)[2]
    declared_count = int.from_bytes(end_record[6:8], "little")
    first_offset = min((member.header_offset for member in members), default=0)
    # A ZIP64 archive declares 0xFFFF here. Some writers without ZIP64 let the count wrap.
    return declared_count in (0xFFFF, len(members) & 0xFFFF) and first_offset == 0


def _open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    # zipfile decompresses the other methods without a memory limit.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise HubbubError("its compression method is not Deflate; unpack it first")
    try:
        return archive.open(member)
    except RuntimeError:
        raise HubbubError("it is encrypted; unpack it first") from None


def read_line_blocks(
    source: Source, block_length: int, encoding: str = "utf-8-sig"
) -> Iterator[str]:
    """Yield blocks of about `block_length` characters, each ending in a line feed.

    Raises:
        HubbubError: The rest of a block's last line reaches `MAX_RECORD_BYTES`.
    """
    text = io.TextIOWrapper(
        source.stream, "utf-8" if source.is_utf8 else encoding, errors="replace"
    )
    while block := text.read(block_length):
        line_remainder = text.readline(MAX_RECORD_BYTES)
        if len(line_remainder) == MAX_RECORD_BYTES:
            raise HubbubError(RECORD_LIMIT_MESSAGE)
        block += line_remainder
        yield block if block.endswith("\n") else block + "\n"
