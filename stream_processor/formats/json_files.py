"""Reads JSON files. The format of each record is detected from its keys."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import polars as pl
from pydantic import ValidationError
from pydantic_core import from_json

from edge_agent.errors import HubbubError
from edge_agent.rejections import RejectionCode
from stream_processor.formats import apps, google, json_records, noisecapture
from stream_processor.formats.apps import Fields, get_nested
from stream_processor.formats.flat_records import FlatRecordParser
from stream_processor.formats.json_records import RecordBlock
from stream_processor.formats.noisecapture import NoiseCaptureMetadata
from stream_processor.formats.options import ReadOptions
from stream_processor.formats.rows import UNNAMED_DEVICE, RowBlock, RowConverter, build_frame
from stream_processor.formats.sources import (
    BLOCK_BYTES,
    READ_ERRORS,
    Source,
    read_line_blocks,
)
from stream_processor.formats.times import TimeConventions
from stream_processor.model.commands import Command, parse_command
from stream_processor.model.log_records import LOG_VERSION
from stream_processor.model.samples import SAMPLE_COLUMNS, SENSOR_RANGES

# The OwnTracks Recorder puts a time and a subtopic before each message.
_RECORDER_PREFIX = rb"^\d{4}-\d\d-\d\dT[\d:]{8}Z[ \t]+(?:[^\s{]+[ \t]+)?"
_RECORDER_PREFIX_PATTERN = re.compile(_RECORDER_PREFIX + rb"(?=\{)", re.MULTILINE)
RECORDER_SIGNATURE = re.compile(_RECORDER_PREFIX + rb'\{.*"_type"', re.MULTILINE)
_GOOGLE_KEYS = {"latitudeE7", "longitudeE7", "deviceTag", "timestampMs"}
_TIMELINE_KEYS = {"visit", "activity", "timelinePath", "timelineMemory"}
_OVERLAND_KEYS = {"battery_state", "horizontal_accuracy", "motion", "locations_in_payload"}
_WIRE_COLUMNS = {
    **SAMPLE_COLUMNS,
    "time": pl.String(),
    "kind": pl.String(),
    "v": pl.Int64(),
    "received": pl.Int64(),
}
_WIRE_PAIR_PATTERN = "(?:{})".format(
    "|".join(
        f'"(?:{"|".join(keys)})": ?(?:null|{value})'
        for keys, value in (
            (["device", "time", "activity", "mode", "label", "kind"], '"[^"]*"'),
            (["time", "lat", "lon", *SENSOR_RANGES, "v", "received"], "[-.0-9]+"),
            (["charging", "indoor"], "true|false"),
        )
    )
)
_WIRE_LINE_PATTERN = rf"^\{{{_WIRE_PAIR_PATTERN}(?:, ?{_WIRE_PAIR_PATTERN})*\}}$"


def read_json(
    source: Source, head: bytes, options: ReadOptions, metadata: NoiseCaptureMetadata
) -> Iterator[RowBlock]:
    """Yield the typed rows of a JSON document, JSON Lines or an OwnTracks Recorder file.

    `head` is the start of `source` without a byte-order mark.
    """
    parser = _RecordParser(source, options, metadata)
    if RECORDER_SIGNATURE.search(head):
        blocks = _parse_lines(source, parser, _RECORDER_PREFIX_PATTERN)
    elif json_records.is_json_lines(head):
        blocks = _parse_lines(source, parser)
    else:
        blocks = map(parser.parse_block, json_records.split_document(source, head))
    return _add_timeline_modes(map(parser.convert_block, blocks), parser.timeline)


def _parse_lines(
    source: Source, parser: _RecordParser, prefix_pattern: re.Pattern[bytes] | None = None
) -> Iterator[RowBlock]:
    for line, text in _iter_numbered_blocks(source):
        if prefix_pattern:
            text = prefix_pattern.sub(b"", text)
        elif rows := parser.parse_wire_format(text, line):
            yield rows
            continue
        yield from map(parser.parse_block, json_records.split_lines(text, line))


def _add_timeline_modes(
    blocks: Iterable[RowBlock], timeline: google.Timeline
) -> Iterator[RowBlock]:
    """Buffer a Timeline's blocks to the end, because a path may precede the trip that it is in."""
    pending_blocks, failure = [], None
    try:
        for rows in blocks:
            if timeline.has_segments:
                pending_blocks.append(rows)
            else:
                yield rows
    except READ_ERRORS as error:
        failure = error
    yield from (replace(rows, table=timeline.add_modes(rows.table)) for rows in pending_blocks)
    if failure:
        raise failure


def _iter_numbered_blocks(source: Source) -> Iterator[tuple[int, bytes]]:
    line = 1
    for text in read_line_blocks(source, BLOCK_BYTES):
        yield line, text.encode()
        line += text.count("\n")


class _RecordParser:
    """Converts one file's records to rows. Its first block must contain samples or commands."""

    def __init__(
        self, source: Source, options: ReadOptions, metadata: NoiseCaptureMetadata
    ) -> None:
        self._path, self._options, self._noisecapture = source.unpacked_name, options, metadata
        self._is_recognized = False
        self._flat_parser = FlatRecordParser(options.columns)
        self._converter: RowConverter | None = None
        self.timeline = google.Timeline()

    def convert_block(self, rows: RowBlock) -> RowBlock:
        """Return `rows` with typed columns, and with the messages about the keys so far."""
        flat_parser = self._flat_parser
        if self._converter is None:
            times = flat_parser.time_conventions or TimeConventions()
            self._converter = RowConverter(self._options, times._replace(file_name=self._path.name))
        return replace(
            rows,
            table=self._converter.convert_rows(rows.table),
            warnings=flat_parser.list_warnings(),
            notes=list(flat_parser.notes),
        )

    def parse_block(self, block: RecordBlock) -> RowBlock:
        rows: list[Fields] = []
        commands: list[Command] = []
        skipped_count = 0
        for line, text in zip(block.lines, block.records, strict=True):
            try:
                record = from_json(text)
            except ValueError as error:
                cause = str(error).partition(" at line")[0]
                rows.append({"line": line, "error": f"the record is not JSON: {cause}"})
                continue
            if not isinstance(record, dict):
                rows.append({"line": line, "error": "the record is not a JSON object"})
            elif _is_command(record, line):
                try:
                    command = parse_command(record)
                except ValidationError:
                    rows.append({"line": line, "error": RejectionCode.INVALID_LOG_RECORD.message})
                else:
                    # Normalize the name like a sample's, or an erasure would not match the samples.
                    device = unicodedata.normalize("NFC", command.device.strip())
                    commands.append(command.model_copy(update={"device": device}))
            else:
                samples = self._parse_record(record, block.array_name)
                skipped_count += not samples
                for sample in samples:
                    sample["line"] = line
                rows += samples
        if not self._is_recognized and not commands:
            self._flat_parser.require_samples()
            if (
                not self._flat_parser.has_records
                and rows
                and not skipped_count
                and all("error" in row for row in rows)
            ):
                raise HubbubError(f"line {rows[0]['line']}: {rows[0]['error']}")
        self._is_recognized |= bool(block.records)
        return RowBlock(build_frame(rows), commands, skipped_count)

    def parse_wire_format(self, text: bytes, first_line: int) -> RowBlock | None:
        """Parse JSON Lines with polars, or return None unless all are wire-schema samples."""
        if self._options.columns or not _is_wire_format(text):
            return None
        try:
            table = pl.read_ndjson(text, schema=_WIRE_COLUMNS)
        except pl.exceptions.PolarsError:
            return None
        is_log_sample = (table["kind"] == "sample") & (table["v"] == LOG_VERSION)
        if not (is_log_sample.fill_null(False) | table["kind"].is_null()).all():
            return None
        self._is_recognized = True
        lines = pl.int_range(first_line, first_line + len(table), eager=True)
        nonempty_columns = [column for column in table.drop("v", "kind") if column.count()]
        return RowBlock(pl.DataFrame([*nonempty_columns, lines.alias("line")]))

    def _parse_record(self, record: Fields, array_name: str) -> list[Fields]:
        if not _GOOGLE_KEYS.isdisjoint(record) and "lat" not in record and "latitude" not in record:
            return _set_default_device(google.parse_location(record))
        if "_type" in record:
            names = str(record.get("topic")).split("/")[1:3]
            device = apps.build_owntracks_device_name(*names) if len(names) == 2 else None
            return _set_default_device(apps.convert_owntracks_message(record), device)
        if record.get("type") == "Feature":
            return self._parse_feature(record)
        if array_name == "rawSignals":
            return google.parse_raw_signal(record)
        if array_name == "timelineEdits":
            return _set_default_device(google.parse_timeline_edit(record))
        if "placeVisit" in record or "activitySegment" in record:
            return self.timeline.parse_semantic_object(record)
        if "startTime" in record and not _TIMELINE_KEYS.isdisjoint(record):
            return self.timeline.parse_segment(record)
        return [self._flat_parser.parse_record(record)]

    def _parse_feature(self, feature: Fields) -> list[Fields]:
        """Parse an app's feature, or any other point or timed line with properties as columns."""
        properties = feature.get("properties")
        if not isinstance(properties, dict):
            properties = {}
        if not _OVERLAND_KEYS.isdisjoint(properties):
            return _set_default_device(
                apps.convert_overland_feature(feature), properties.get("device_id")
            )
        coordinates = get_nested(feature, "geometry", "coordinates")
        position = {} if coordinates is None else _convert_position(coordinates)
        if noisecapture.is_noisecapture_feature(properties):
            samples = self._noisecapture.convert_feature(self._path, properties)
            return _set_default_device([sample | position for sample in samples])
        if not isinstance(get_nested(coordinates, 0), list):
            return [self._flat_parser.parse_record(properties | position)]
        times = properties.get("coordTimes") or properties.get("times")
        times = times or get_nested(properties, "coordinateProperties", "times")
        if not isinstance(times, list):
            return [{"error": "the feature is a line or a polygon without a time for each point"}]
        if isinstance(get_nested(times, 0), list):  # a MultiLineString
            times, coordinates = (
                list(chain.from_iterable(part for part in parts if isinstance(part, list)))
                for parts in (times, coordinates)
            )
        device = self._flat_parser.find_device(properties) or UNNAMED_DEVICE
        return [
            {"device": device, "time": get_nested(times, index), **_convert_position(point)}
            for index, point in enumerate(coordinates)
        ]


def _convert_position(coordinates: Any) -> Fields:
    return {"lat": get_nested(coordinates, 1), "lon": get_nested(coordinates, 0)}


def _set_default_device(samples: list[Fields], device: Any = None) -> list[Fields]:
    """Give `device` to the samples of an app that names the device in only some records."""
    for sample in samples:
        if sample.get("device") is None:
            sample["device"] = device or UNNAMED_DEVICE
    return samples


def _is_wire_format(text: bytes) -> bool:
    return bool(pl.read_lines(text).to_series().str.contains(_WIRE_LINE_PATTERN).all())


def _is_command(record: Fields, line: int) -> bool:
    """Return whether `record` is a log record other than a sample."""
    if "received" not in record or "kind" not in record or "v" not in record:
        return False
    if record["v"] != LOG_VERSION:
        raise HubbubError(
            f"line {line} has version {str(record['v'])[:20]} of the recording format,"
            f" and this Hubbub reads version {LOG_VERSION}"
        )
    return bool(record["kind"] != "sample")
