"""Reads JSON records of no specific app, whose keys are treated like a table's headers."""

from collections.abc import Mapping
from typing import Any

from edge_agent.errors import HubbubError
from stream_processor.formats import headers
from stream_processor.formats.apps import Fields
from stream_processor.formats.sample_columns import (
    SampleColumns,
    require_samples,
    select_sample_columns,
)
from stream_processor.formats.sources import NotARecordingError
from stream_processor.formats.times import TimeConventions
from stream_processor.formats.unrecognized_fields import (
    find_unrecognized_fields,
    format_rejection_reason,
    has_any_value,
)

MAX_CACHED_SHAPES = 1_000
MAX_MESSAGES = 5
MAX_FLATTENED_DEPTH = 3
_LOG_KEYS = ("v", "kind", "received")


class FlatRecordParser:
    """Converts the records of one file to rows. A nested object's keys become `outer.inner`."""

    def __init__(self, columns: Mapping[str, str]) -> None:
        self._columns = columns
        self._selections: dict[tuple[Any, ...], SampleColumns] = {}  # by keys and value types
        self._examples: Fields = {}  # a value for each key of the first shapes
        self._warnings: dict[str, None] = {}
        self.notes: dict[str, None] = {}
        self.time_conventions: TimeConventions | None = None

    @property
    def has_records(self) -> bool:
        return bool(self._examples)

    def list_warnings(self) -> list[str]:
        return list(self._warnings)

    def find_device(self, record: Fields) -> Any:
        """Return the value of the key of `record` that names a device, or None."""
        index = headers.match_headers(record, self._columns).get("device")
        return None if index is None else list(record.values())[index]

    def parse_record(self, record: Fields) -> Fields:
        """Return the cells of `record` by field, and an `error` if none is a measurement."""
        if dict in map(type, record.values()):
            record = _flatten_record(record)
        cells = list(record.values())
        shape = (*record, *map(type, cells))
        selection = self._selections.get(shape) or self._add_shape(shape, record)
        sample = {field: cells[index] for field, index in selection.indexes.items()}
        if record.get("kind") == "sample" and type(record.get("received")) is int:
            sample["received"] = record["received"]
        if not has_any_value(sample, headers.MEASUREMENT_FIELDS):
            metadata = {name for name in record if headers.is_metadata(name, self._columns)}
            if unrecognized := find_unrecognized_fields(record, metadata):
                sample["error"] = format_rejection_reason(unrecognized)
        return sample

    def require_samples(self) -> None:
        """Raise `NotARecordingError` if there were records, and their keys describe no sample."""
        examples = {key: value for key, value in self._examples.items() if key not in _LOG_KEYS}
        try:
            if self.has_records:
                require_samples(self._select_columns(examples), list(examples))
        except HubbubError as error:
            raise NotARecordingError(f"it is JSON of no known kind: {error}") from None

    def _add_shape(self, shape: tuple[Any, ...], record: Fields) -> SampleColumns:
        selection = self._select_columns(record)
        if len(self._selections) < MAX_CACHED_SHAPES:
            self._selections[shape] = selection
            self._examples |= {
                key: value for key, value in record.items() if self._examples.get(key) is None
            }
        if self.time_conventions is None and "time" in selection.indexes:
            self.time_conventions = selection.time_conventions
        for messages, new_messages in (
            (self._warnings, selection.format_warnings()),
            (self.notes, selection.notes),
        ):
            if len(messages) < MAX_MESSAGES:
                messages.update(dict.fromkeys(new_messages))
        return selection

    def _select_columns(self, record: Fields) -> SampleColumns:
        return select_sample_columns(
            list(record), self._columns, lambda: dict(enumerate(map(str, record.values())))
        )


def _flatten_record(record: Fields, depth: int = 1) -> Fields:
    flat_record: Fields = {}
    for key, value in record.items():
        if isinstance(value, dict) and depth < MAX_FLATTENED_DEPTH:
            inner_record = _flatten_record(value, depth + 1)
            flat_record |= {f"{key}.{name}": cell for name, cell in inner_record.items()}
        else:
            flat_record[key] = value
    return flat_record
