"""Reads the positions in a FIT file, the format of Garmin and most other sports devices."""

import struct
from collections.abc import Iterator
from datetime import datetime

lazy import fitdecode

from edge_agent.errors import HubbubError
from stream_processor.formats.apps import Fields
from stream_processor.formats.sources import Source


def is_fit(head: bytes) -> bool:
    return head[8:12] == b".FIT"


def read_fit(source: Source) -> Iterator[Fields | None]:
    """Yield each `record` message as a row, or None if it has no position. `line` is its number.

    Raises:
        HubbubError: The file is truncated or damaged.
    """
    frames = fitdecode.FitReader(
        source.stream,
        check_crc=fitdecode.CrcCheck.RAISE,
        error_handling=fitdecode.ErrorHandling.IGNORE,  # devices write fields of the wrong size
    )
    records = (
        {field.name: field.value for field in frame.fields if field.value is not None}
        for frame in frames
        if isinstance(frame, fitdecode.FitDataMessage) and frame.name == "record"
    )
    try:
        for number, record in enumerate(records, 1):
            yield _convert_record(record, number) if "position_lat" in record else None
    except HubbubError:
        raise
    except (
        fitdecode.FitError,
        struct.error,
        AssertionError,
        ArithmeticError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        raise HubbubError(f"the FIT data is truncated or damaged ({error})") from None


def _convert_record(record: Fields, number: int) -> Fields:
    time = record.get("timestamp")
    return {
        "line": number,
        "time": time.timestamp() if isinstance(time, datetime) else None,
        "lat_semicircles": record["position_lat"],
        "lon_semicircles": record.get("position_long"),
        "accuracy_m": record.get("gps_accuracy"),
        "speed_mps": record.get("enhanced_speed", record.get("speed")),
    }
