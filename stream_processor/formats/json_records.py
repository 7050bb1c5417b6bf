"""Splits JSON of any size into unparsed records with their line numbers.

JSON Lines are split at line ends. In a document, the brackets outside strings are counted block by
block, and a record is an object that opens at the depth of the document's arrays. Memory is thus
bounded by one block, and a record with a syntax error does not affect the others.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json

from edge_agent.errors import HubbubError
from stream_processor.formats import headers, sources
from stream_processor.formats.sources import Source

MAX_BLOCK_LINES = 50_000
_RECORD_ARRAY_PATTERN = re.compile(
    rb'"(locations|features|semanticSegments|rawSignals|timelineObjects|timelineEdits|samples|data'
    rb'|points|positions|records|results|items|measurements|readings)"\s*:\s*\['
)
_TRAILING_ARRAY_PATTERN = re.compile(_RECORD_ARRAY_PATTERN.pattern + rb"\Z")
_OBJECT_LINE_PATTERN = re.compile(rb'^\{[ \t]*"[^\r\n]*\}[ \t]*\r?$', re.MULTILINE)
_DELIMITER_TABLE = bytes(byte in b'"{}[]' for byte in range(256))


class RecordBlock(NamedTuple):
    """Consecutive records of one array."""

    array_name: str  # empty if the array has no name
    lines: list[int]
    records: list[bytes]


def is_json_lines(head: bytes) -> bool:
    """Return whether `head` is the start of JSON Lines, even if its first line is malformed."""
    line = _OBJECT_LINE_PATTERN.search(head)
    if line is None or is_array(head):
        return False
    # A document may occupy one line or have one record per line, and a sample may contain an array.
    array_name = _RECORD_ARRAY_PATTERN.search(head)
    return array_name is None or (line.start() < array_name.start() and _is_sample(line[0]))


def _is_sample(text: bytes) -> bool:
    try:
        return "time" in headers.match_headers(from_json(text), {})
    except ValueError:
        return False


def is_array(head: bytes) -> bool:
    return head.lstrip().startswith(b"[")


def split_lines(text: bytes, first_line: int) -> Iterator[RecordBlock]:
    """Yield the non-blank lines of `text`, numbered from `first_line`."""
    lines = text.split(b"\n")
    nonblank_indexes = [index for index, line in enumerate(lines) if line and not line.isspace()]
    for start in range(0, len(nonblank_indexes), MAX_BLOCK_LINES):
        indexes = nonblank_indexes[start : start + MAX_BLOCK_LINES]
        yield RecordBlock(
            "", [index + first_line for index in indexes], [lines[index] for index in indexes]
        )


def split_document(source: Source, head: bytes) -> Iterator[RecordBlock]:
    """Yield the records of the JSON document `source`, which starts with `head`.

    Raises:
        HubbubError: The document is truncated, has unbalanced brackets or exceeds a limit.
    """
    # Records are the objects in a top-level array, in a top-level object's arrays, or at top level.
    array_depth = 1 if is_array(head) else 2 if _RECORD_ARRAY_PATTERN.search(head) else 0
    array_name = None if array_depth == 2 else ""
    data, line_number, depth = b"", 1, 0
    while block := source.stream.read(sources.OBJECT_BLOCK_BYTES):
        data += block
        offsets, depth_changes = _find_brackets(data)
        depths = depth + np.cumsum(depth_changes)
        if depths.max(initial=0) > sources.MAX_NESTING_DEPTH:
            raise HubbubError(sources.NESTING_LIMIT_MESSAGE)
        outside_records = np.flatnonzero(depths <= array_depth)
        complete_count = int(outside_records[-1]) + 1 if len(outside_records) else 0
        offsets, depths = offsets[:complete_count], depths[:complete_count]
        depth_changes = depth_changes[:complete_count]
        line_ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        if depths.min(initial=0) < 0:
            error_line = line_number + np.searchsorted(line_ends, offsets[depths < 0][0])
            raise HubbubError(
                f"the JSON is malformed: its brackets do not match by line {error_line}"
            )
        starts = offsets[(depth_changes > 0) & (depths == array_depth + 1)]
        ends = offsets[(depth_changes < 0) & (depths == array_depth)] + 1
        lines = line_number + np.searchsorted(line_ends, starts)
        array_offsets = (
            offsets[(depth_changes > 0) & (depths == 2)].tolist() if array_depth == 2 else []
        )
        first_index = 0
        for array_offset in [*array_offsets, len(data)]:
            end_index = int(np.searchsorted(starts, array_offset))
            if array_name is not None and end_index > first_index:
                spans = zip(
                    starts[first_index:end_index].tolist(),
                    ends[first_index:end_index].tolist(),
                    strict=True,
                )
                yield RecordBlock(
                    array_name,
                    lines[first_index:end_index].tolist(),
                    [data[start:end] for start, end in spans],
                )
            if array_offset < len(data):
                name_match = _TRAILING_ARRAY_PATTERN.search(
                    data, max(array_offset - 200, 0), array_offset + 1
                )
                array_name = name_match[1].decode() if name_match else None
                first_index = end_index
        if complete_count:
            depth, consumed_bytes = int(depths[-1]), int(offsets[-1]) + 1
            data = data[consumed_bytes:]
            line_number += int(np.searchsorted(line_ends, consumed_bytes))
        if len(data) > sources.MAX_RECORD_BYTES:
            if array_depth == depth == 0:
                raise sources.NotARecordingError(
                    f"it is JSON of no known kind: {sources.RECORD_LIMIT_MESSAGE}"
                )
            raise HubbubError(f"{sources.RECORD_LIMIT_MESSAGE}, after line {line_number}")
    if depth or data.strip():
        raise HubbubError(f"the JSON is truncated or malformed after line {line_number}")


def _find_brackets(data: bytes) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
    """Return the offsets of brackets outside strings, and their depth changes (1 or -1)."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    offsets = np.flatnonzero(np.frombuffer(data.translate(_DELIMITER_TABLE), np.bool_))
    delimiters = np.frombuffer(data, np.uint8)[offsets]
    is_quote = delimiters == ord('"')
    is_bracket = ~(is_quote | np.logical_xor.accumulate(is_quote))
    return offsets[is_bracket], np.where(np.isin(delimiters[is_bracket], list(b"{[")), 1, -1)
