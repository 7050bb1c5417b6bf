"""Reads GPX 1.0 and 1.1. Waypoints and routes are used only if the file has no track."""

from collections.abc import Iterator
from xml.parsers import expat

from edge_agent.errors import HubbubError
from stream_processor.formats import sources
from stream_processor.formats.apps import Fields
from stream_processor.formats.rows import RowBlock, build_frame
from stream_processor.formats.sources import Source

_POINT_TAGS = ("trkpt", "wpt", "rtept")
# Extensions differ in their namespace prefix. `hdop` is a ratio, not an accuracy in meters.
_FIELDS_BY_TAG = {
    "time": "time",
    "speed": "speed_mps",
    "accuracy": "accuracy_m",
    "hacc": "accuracy_m",
}
_MAX_VALUE_LENGTH = 100


class _PointCollector:
    """Collects points from the parser's events."""

    def __init__(self, line_offset: int, encoding: str | None, tags: dict[str, str]) -> None:
        self._fields_by_tag = tags
        self.track_points: list[Fields] = []
        self.waypoints: list[Fields] = []
        self._line_offset, self._depth = line_offset, 0
        self._point: Fields | None = None
        self._field: str | None = None
        self.parser = expat.ParserCreate(encoding)
        self.parser.buffer_text = True
        self.parser.StartElementHandler = self._handle_start_tag
        self.parser.EndElementHandler = self._handle_end_tag
        self.parser.EntityDeclHandler = self._reject_entity

    def _reject_entity(self, *_: object) -> None:
        raise HubbubError("the file declares XML entities, which are not allowed in GPX")

    def _handle_start_tag(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth > sources.MAX_NESTING_DEPTH:
            raise HubbubError(sources.NESTING_LIMIT_MESSAGE)
        name = tag.rpartition(":")[2]
        if name in _POINT_TAGS:
            self._point = {
                "line": self.parser.CurrentLineNumber + self._line_offset,
                "lat": attributes.get("lat") or "nan",
                "lon": attributes.get("lon") or "nan",
            }
        elif self._point and (field := self._fields_by_tag.get(name)) and field not in self._point:
            self._field = field
            self.parser.CharacterDataHandler = self._handle_text

    def _handle_text(self, text: str) -> None:
        if self._point and self._field:
            value = self._point.get(self._field, "") + text.strip()
            self._point[self._field] = value[:_MAX_VALUE_LENGTH]

    def _handle_end_tag(self, tag: str) -> None:
        self._depth -= 1
        if self._field:
            self._field = self.parser.CharacterDataHandler = None
        elif self._point and tag.endswith(_POINT_TAGS):
            (self.track_points if tag.endswith("trkpt") else self.waypoints).append(self._point)
            self._point = None


def read_gpx(source: Source) -> Iterator[RowBlock]:
    """Yield the points of `source`, with their values as strings.

    Raises:
        HubbubError: The XML is malformed, is truncated or exceeds a limit.
    """
    # XML allows nothing before its declaration, but some apps write an empty line there.
    leading_whitespace = source.stream.read(len(source.head) - len(source.head.lstrip()))
    is_gpslogger = b'creator="GPSLogger' in source.head[:1000]
    tags = _FIELDS_BY_TAG | {"src": "provider"} if is_gpslogger else _FIELDS_BY_TAG
    collector = _PointCollector(
        leading_whitespace.count(b"\n"), "utf-8" if source.is_utf8 else None, tags
    )
    has_track, parsed_bytes = False, 0
    while True:
        block = source.stream.read(sources.OBJECT_BLOCK_BYTES)
        parsed_bytes += len(block)
        try:
            collector.parser.Parse(block, not block)
        except HubbubError:
            raise
        except (expat.ExpatError, LookupError, ValueError) as error:
            yield RowBlock(build_frame(collector.track_points))
            raise HubbubError(
                f"the XML is {'malformed' if block else 'truncated'}: {error}"
            ) from None
        if not block:
            break
        if parsed_bytes - collector.parser.CurrentByteIndex > sources.MAX_RECORD_BYTES:
            raise HubbubError(sources.RECORD_LIMIT_MESSAGE)
        if collector.track_points:
            has_track = True
            yield RowBlock(build_frame(collector.track_points))
            collector.track_points.clear()
    if collector.waypoints and has_track:
        yield RowBlock(build_frame([]), skipped=len(collector.waypoints))
    elif collector.waypoints:
        yield RowBlock(build_frame(collector.waypoints))
