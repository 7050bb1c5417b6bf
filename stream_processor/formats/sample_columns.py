"""Selects the columns of a table of samples, and reports positions and levels that are unused."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from edge_agent.errors import HubbubError
from stream_processor.formats import header_patterns, headers
from stream_processor.formats.dialects import detect_dialect
from stream_processor.formats.sources import UnrelatedFileError
from stream_processor.formats.times import TimeConventions
from stream_processor.formats.units import POSITION_FIELDS, get_base_field, is_position

_PRECISE_DEGREES_PATTERN = re.compile(r"-?(?:1[0-7]\d|[1-9]\d?)[.,]\d{5,}")
_TWO_NUMBERS_PATTERN = re.compile(r"\d[.,°]\d.*\d[.,°]\d")
_TEXT_PATTERN = re.compile(r"\s*[^\W\d]")
_BEIWE_HEADERS = ["timestamp", "UTC time"]  # each of its data streams starts with these

type ExampleReader = Callable[[], Mapping[int, str]]  # a non-empty cell for each column index


class SampleColumns(NamedTuple):
    """How a table's columns are read.

    Attributes:
        indexes: The column index of each field.
        time_conventions: What the headers imply about the times.
        unread: Maps "lat" or "noise_db", if it has no column, to the headers that resemble it.
        notes: Messages that name the column that was chosen among several.
    """

    indexes: dict[str, int]
    time_conventions: TimeConventions
    unread: dict[str, list[str]]
    notes: list[str]

    def format_warnings(self) -> list[str]:
        """Return a message for each entry of `unread`."""
        advice = {
            "lat": "position; name the columns of WGS 84 degrees with --column lat=HEADER"
            " --column lon=HEADER",
            "noise_db": "sound level; name the column of each interval's LAeq with"
            " --column noise_db=HEADER",
        }
        return [
            f"none of {headers.format_headers(names)} is read as the {advice[field]}"
            for field, names in self.unread.items()
        ]


def select_sample_columns(
    names: Sequence[str], columns: Mapping[str, str], read_examples: ExampleReader
) -> SampleColumns:
    """Match the headers `names`, and find a position by its values if no header names one."""
    indexes = dict(headers.match_headers(names, columns))
    used_indexes = {index for field, index in indexes.items() if field not in headers.INDOOR_FIELDS}
    unused = {index: name for index, name in enumerate(names) if index not in used_indexes}
    examples = read_examples() if unused else {}
    position_headers = [
        name for name in unused.values() if header_patterns.resembles_position(name)
    ]
    level_headers = [
        name
        for index, name in unused.items()
        if header_patterns.resembles_level(name)
        and not _TEXT_PATTERN.match(examples.get(index, ""))
    ]
    unread, notes = {}, []
    if not _has_position(indexes) and columns.get("lat") != "":
        point_headers = {
            index: name
            for index, name in unused.items()
            if header_patterns.may_hold_point(name)
            and _TWO_NUMBERS_PATTERN.search(examples.get(index, "")[:200])
        }
        points = [
            index
            for index in unused
            if is_position(examples.get(index, ""), index in point_headers)
        ]
        position_headers += point_headers.values()
        degrees = [
            name
            for index, name in unused.items()
            if _PRECISE_DEGREES_PATTERN.fullmatch(examples.get(index, ""))
            and name not in level_headers
        ]
        if len(points) == 1 and columns.get("position") != "":
            indexes["position"] = points[0]
        elif points or position_headers or len(degrees) > 1:
            unread["lat"] = [names[index] for index in points] or position_headers or degrees
    elif position_headers and "lat" in indexes and "lat" not in columns:
        notes.append(_format_note("lat", names[indexes["lat"]], position_headers))
    if level_headers and "noise_db" not in columns:
        if "noise_db" in indexes:
            notes.append(_format_note("noise_db", names[indexes["noise_db"]], level_headers))
        else:
            unread["noise_db"] = level_headers
    dialect = detect_dialect(list(map(headers.normalize_header, names)))
    time_conventions = TimeConventions(
        headers.parse_utc_offset_ms(names[indexes["time"]]) if "time" in indexes else None,
        dialect.is_utc,
        dialect.has_short_dates,
    )
    return SampleColumns(indexes, time_conventions, unread, notes)


def find_other_level(selection: SampleColumns, names: Sequence[str]) -> int | None:
    """Return the index of the best level column that `selection` has not chosen, or None."""
    ranks = {
        index: rank
        for index, rank in enumerate(map(header_patterns.rank_level, names))
        if rank is not None and index not in selection.indexes.values()
    }
    return min(ranks, key=ranks.__getitem__, default=None)


def require_samples(selection: SampleColumns, names: Sequence[str]) -> None:
    """Check that the columns of `selection`, whose headers are `names`, describe samples.

    Raises:
        HubbubError: The table has no time, only one coordinate, positions in meters, or only
            measurements with unrecognized names.
    """
    fields = set(map(get_base_field, selection.indexes))
    has_position = _has_position(selection.indexes)
    if not has_position and list(names[:2]) == _BEIWE_HEADERS and "noise_db" not in fields:
        raise UnrelatedFileError("it is a Beiwe data stream without positions")
    if {"x_m", "y_m"} <= fields and not has_position:
        raise HubbubError(
            "its positions are in meters, which `hubbub flows` reads;"
            " if they are degrees, name them with --column lat=HEADER --column lon=HEADER"
        )
    fields.difference_update(headers.INDOOR_FIELDS)
    coordinates = ["lat", "lon"] if {"lat", "lon"} & fields else []
    headers.require_fields(fields, ["time", *coordinates], names)
    if has_position or "noise_db" in fields:
        return
    if fields.isdisjoint(headers.MEASUREMENT_FIELDS) and len(fields) < len(names):
        raise HubbubError(
            f"no column for a position or a sensor among {headers.format_headers(names)};"
            " name them, as in --column lat=HEADER --column lon=HEADER or --column noise_db=HEADER"
        )
    if any(map(header_patterns.resembles_position, selection.unread.get("lat", []))):
        raise HubbubError(selection.format_warnings()[0])


def _has_position(indexes: Mapping[str, int]) -> bool:
    return not {"lat", "lon", *POSITION_FIELDS}.isdisjoint(map(get_base_field, indexes))


def _format_note(field: str, header: str, other_headers: list[str]) -> str:
    return (
        f"{field} is read from {headers.format_headers([header])},"
        f" not from {headers.format_headers(other_headers[:6])}"
    )
