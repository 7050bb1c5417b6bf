"""The rejection reason for a sample whose measurements are all under unrecognized field names."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

from edge_agent.rejections import RejectionCode

MAX_LISTED_FIELDS = 8
MAX_FIELD_NAME_LENGTH = 32

# The header of a log record. These fields identify a record and hold no measurement.
HEADER_FIELDS = frozenset({"v", "kind", "received", "device"})
_EMPTY_VALUES = (None, "")


def has_any_value(record: Mapping[str, Any], field_names: Iterable[str]) -> bool:
    """Return whether `record` has a value other than null or "" for one of `field_names`."""
    return any(record.get(name) not in _EMPTY_VALUES for name in field_names)


def find_unrecognized_fields(record: Mapping[str, Any], known_fields: Container[str]) -> list[str]:
    """Return the fields of `record` that hold a value and are not known or header fields."""
    return [
        name
        for name in record
        if name not in known_fields
        and name not in HEADER_FIELDS
        and record[name] not in _EMPTY_VALUES
    ]


def format_rejection_reason(field_names: Sequence[str]) -> str:
    """Return a printable reason of bounded length that lists `field_names`.

    The names come from the sender, so a counter must be named after the rejection code instead.
    """
    listed_names = ", ".join(
        "".join(char if char.isprintable() else "?" for char in name[:MAX_FIELD_NAME_LENGTH])
        for name in field_names[:MAX_LISTED_FIELDS]
    )
    omitted_count = len(field_names) - MAX_LISTED_FIELDS
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    message = RejectionCode.NO_RECOGNIZED_MEASUREMENT.message
    return f"{message}; unrecognized fields: {listed_names}{suffix}"
