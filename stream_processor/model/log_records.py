"""The log's records: one line of JSON each, with a version, a kind and the receive timestamp."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic_core import to_json

from edge_agent.rejections import RejectionCode

LOG_VERSION = 1
MAX_DEAD_LETTER_PAYLOAD_LENGTH = 1000

# A `sample` has the wire schema's fields. The other kinds are the classes in `commands`.
RecordKind = Literal["sample", "correction", "erasure", "pin", "offer", "tally"]
LogEntry = tuple[str, bytes]  # the device name, which selects the partition, and the record


def encode_log_record(
    kind: RecordKind, device: str, received_ms: int, fields: Mapping[str, Any]
) -> LogEntry:
    header = {"v": LOG_VERSION, "kind": kind, "received": received_ms, "device": device}
    return device, to_json({**header, **fields})


def encode_dead_letter(
    device: str, received_ms: int, code: RejectionCode, payload: str, reason: str | None = None
) -> LogEntry:
    """Encode a rejected `payload`, truncated. `reason` defaults to the message of `code`."""
    return device, to_json(
        {
            "v": LOG_VERSION,
            "received": received_ms,
            "device": device,
            "code": code.value,
            "reason": reason or code.message,
            "payload": payload[:MAX_DEAD_LETTER_PAYLOAD_LENGTH],
        }
    )
