"""Reads KML, TCX and Apple Health's export.xml, one element at a time."""

import re
from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import Any

lazy from lxml import etree

from edge_agent.errors import HubbubError
from stream_processor.formats import segments, sources
from stream_processor.formats.apps import Fields
from stream_processor.formats.sources import NotARecordingError, Source

type Element = Any

_ROOT_PATTERN = re.compile(rb"<!--.*?(?:-->|\Z)|<(?:\w+:)?(?P<name>[A-Za-z][\w.-]*)", re.DOTALL)
_DECLARATION_PATTERN = re.compile(rb"<\?xml[^>\n]*\?>")
_AUDIO_EXPOSURE_TYPE = "HKQuantityTypeIdentifierEnvironmentalAudioExposure"


def find_root_name(head: bytes) -> str:
    """Return the name of the root element of the XML that starts with `head`, or ""."""
    root = _find_root(head)
    return root["name"].decode() if root else ""


def read_xml(source: Source) -> Iterator[Fields | None]:
    """Yield the rows of `source`, and None for each element without a time or a position.

    Raises:
        NotARecordingError: The root element is of no supported format.
        HubbubError: The XML is malformed or truncated, or has no usable element.
    """
    root_name = find_root_name(source.head)
    if root_name not in _READERS:
        raise NotARecordingError(
            f"it is XML with the root <{root_name[:40]}>, not GPX, KML, TCX or Apple Health"
        )
    tag, convert_element, empty_message = _READERS[root_name]
    has_rows = False
    for element in _iter_elements(source, tag):
        for row in convert_element(element):
            has_rows |= row is not None
            yield row and {"line": element.sourceline} | row
    if not has_rows:
        raise NotARecordingError(empty_message)


def _find_root(head: bytes) -> re.Match[bytes] | None:
    return next((match for match in _ROOT_PATTERN.finditer(head) if match["name"]), None)


def _iter_elements(source: Source, tag: str) -> Iterator[Element]:
    # The DTD is skipped: it may declare entities, and Apple's is malformed in some versions.
    root = _find_root(source.head)
    prolog = source.stream.read(root.start() if root else 0)
    declaration = _DECLARATION_PATTERN.search(prolog)
    block = declaration[0] if declaration and not source.is_utf8 else b""
    block += b"\n" * prolog.count(b"\n") + source.stream.read(sources.OBJECT_BLOCK_BYTES)
    parser = etree.XMLPullParser(tag=f"{{*}}{tag}", resolve_entities=False, remove_comments=True)
    while True:
        failure = None
        try:
            parser.feed(block) if block else parser.close()
        except etree.XMLSyntaxError as error:
            cause = "".join(filter(str.isprintable, error.msg))
            failure = HubbubError(f"the XML is {'malformed' if block else 'truncated'}: {cause}")
        for _, element in parser.read_events():
            yield element
            element.clear()
            while element.getprevious() is not None:
                del element.getparent()[0]
        if failure:
            raise failure
        if not block:
            return
        block = source.stream.read(sources.OBJECT_BLOCK_BYTES)


def _find_text(element: Element, tag: str) -> str | None:
    return (element.findtext(f".//{{*}}{tag}") or "").strip() or None


def _parse_kml_position(text: str | None) -> Fields:
    lon, lat, *_ = *(text or "").replace(",", " ").split(), "nan", "nan"
    return {"lat": lat, "lon": lon}


def _convert_placemark(placemark: Element) -> Iterator[Fields | None]:
    tracks = list(placemark.iter("{*}Track"))
    for track in tracks:
        for time, position in zip_longest(track.iter("{*}when"), track.iter("{*}coord")):
            yield _parse_kml_position(None if position is None else position.text) | {
                "line": (time if position is None else position).sourceline,
                "time": None if time is None else time.text,
            }
    if tracks:
        return
    coordinates = re.sub(r"\s*,\s*", ",", _find_text(placemark, "coordinates") or "").split()
    time, start, end = (_find_text(placemark, tag) for tag in ("when", "begin", "end"))
    if len(coordinates) == 1 and (time or start):
        times = segments.list_visit_times(time or start, end)
        yield from (_parse_kml_position(coordinates[0]) | {"time": time} for time in times)
    elif coordinates and start and end:  # the times of a line's other points are unknown
        yield _parse_kml_position(coordinates[0]) | {"time": start}
        yield _parse_kml_position(coordinates[-1]) | {"time": end}
    else:
        yield None


def _convert_trackpoint(point: Element) -> Iterator[Fields | None]:
    tags = {
        "time": "Time",
        "lat": "LatitudeDegrees",
        "lon": "LongitudeDegrees",
        "speed_mps": "Speed",
    }
    row = {field: _find_text(point, tag) for field, tag in tags.items()}
    yield row if row["lat"] or row["lon"] else None


def _convert_health_record(record: Element) -> Iterator[Fields | None]:
    if record.get("type") == _AUDIO_EXPOSURE_TYPE:
        yield {"time": record.get("startDate"), "noise_db": record.get("value")}


# For each root: the tag of its records, their converter, and the message if none is usable.
_READERS: dict[str, tuple[str, Callable[[Element], Iterator[Fields | None]], str]] = {
    "kml": ("Placemark", _convert_placemark, "it is KML, but none of its points has a time"),
    "TrainingCenterDatabase": (
        "Trackpoint",
        _convert_trackpoint,
        "it is TCX, but none of its points has a position",
    ),
    "HealthData": (
        "Record",
        _convert_health_record,
        "it is an Apple Health export without environmental sound levels",
    ),
}
ROOT_NAMES = frozenset(_READERS)
