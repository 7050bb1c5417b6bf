"""Converts one message into log entries, dead letters and the ack for its sender.

A message that exceeds a limit or cannot be parsed is rejected whole. Otherwise each sample is
validated separately. Rejections also spend rate-limit tokens, so bad input cannot flood the log.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import accumulate
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from pydantic import ValidationError

from edge_agent import limits, schema
from edge_agent.rejections import RejectionCode
from edge_agent.schema import Ack, Correction, Rejection, Sample, TimedMessage
from edge_agent.tasks import Offer
from stream_processor.formats.unrecognized_fields import (
    find_unrecognized_fields,
    format_rejection_reason,
    has_any_value,
)
from stream_processor.ingest.rate_limiter import RateLimiter
from stream_processor.messaging.log import EventLog
from stream_processor.model.commands import CounterIncrement, encode_command
from stream_processor.model.log_records import (
    LogEntry,
    RecordKind,
    encode_dead_letter,
    encode_log_record,
)
from stream_processor.model.timezones import find_message_timezone
from stream_processor.settings import Settings
from stream_processor.settings.timezone import has_timezone

Parser = Callable[[bytes], tuple[Sequence[Any], int]]  # the samples, and how many were skipped

MODELS_BY_KIND: dict[RecordKind, type[TimedMessage]] = {
    "sample": Sample,
    "correction": Correction,
    "offer": Offer,
}
MEASUREMENT_FIELDS = tuple(name for name in Sample.model_fields if name != "time")
UNRECOGNIZED_FIELDS_COUNTER = "unrecognized_fields"  # records stored without some of their fields
MAX_RETRY_AFTER_S = 60
JSON_STRING_PATTERN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
NON_BRACKET_BYTES = bytes(set(range(256)) - set(b"[]{}"))


class ValidationResult(NamedTuple):
    """Send `ack` only after `append_to_log` has stored `entries` and `dead_letters`."""

    entries: list[LogEntry]
    dead_letters: list[LogEntry]
    ack: Ack


class _MessageRejectedError(Exception):
    def __init__(self, code: RejectionCode) -> None:
        self.code = code


def _parse_json_items(payload: bytes) -> tuple[Sequence[Any], int]:
    # With surrogateescape, invalid UTF-8 affects only the sample that contains it.
    document = json.loads(payload.decode(errors="surrogateescape").removeprefix("\ufeff"))
    return document if isinstance(document, list) else [document], 0


def validate_message(
    device: str,
    payload: bytes,
    received_ms: int,
    settings: Settings,
    limiter: RateLimiter | None = None,
    parse: Parser = _parse_json_items,
    kind: RecordKind = "sample",
    atomic: bool = False,
) -> ValidationResult:
    """Validate one message. No payload makes it raise.

    Args:
        device: The sender's name, from the topic or the credentials.
        payload: The message body.
        received_ms: The time of receipt, in Unix milliseconds.
        settings: Gives the time zone of times without a UTC offset, and the rate limit.
        limiter: The rate limiter, or None for no limit. Items above the limit are neither stored
            nor rejected, and the ack has `retry_after_s`.
        parse: Converts `payload` into items, or raises `ValueError`.
        kind: The record kind of the items.
        atomic: `limiter` admits the whole message or none of it. Set it for a sender that resends
            the whole message, which would otherwise spend its tokens on the same prefix each time.
    """
    now_s = received_ms / 1000
    items: Sequence[Any]
    try:
        items, skipped_count = _parse_message(device, payload, parse)
    except _MessageRejectedError as error:
        items, skipped_count = [error], 0
    if not schema.is_valid_device_name(device):
        device = ""

    requested_count = max(len(items), 1)
    granted_count = (
        limiter.acquire_tokens(device, requested_count, now_s, atomic)
        if limiter
        else requested_count
    )
    model = MODELS_BY_KIND[kind]
    zone = ZoneInfo(settings.timezone if has_timezone(settings) else find_message_timezone(items))
    context = {"now_s": now_s, "timezone": zone}
    entries, dead_letters, stored_times_s, rejections = [], [], [], []
    counts: dict[str, int] = defaultdict(int)
    detailed_reasons: dict[str, str] = {}

    def reject_item(item: Any, code: RejectionCode, reason: str | None = None) -> None:
        if reason:
            detailed_reasons[code.counter_name] = reason
        reason = reason or code.message
        if isinstance(item, _MessageRejectedError):
            text = payload[:1000].decode(errors="replace")
        else:
            text = json.dumps(item, default=str)
        rejections.append(
            Rejection(time=_parse_claimed_time(item, zone), reason=reason, code=code.value)
        )
        dead_letters.append(encode_dead_letter(device, received_ms, code, text, reason))
        counts[code.counter_name] += 1

    for item in items[:granted_count]:
        if isinstance(item, _MessageRejectedError):
            reject_item(item, item.code)
            continue
        try:
            item_model = schema.select_sample_model(item) if model is Sample else model
            validated = item_model.model_validate(item, context=context)
        except ValidationError as error:
            reject_item(item, _get_rejection_code(error))
            continue
        values = vars(validated)
        if unrecognized := find_unrecognized_fields(item, values):
            if item_model is Sample and not has_any_value(values, MEASUREMENT_FIELDS):
                reject_item(
                    item,
                    RejectionCode.NO_RECOGNIZED_MEASUREMENT,
                    format_rejection_reason(unrecognized),
                )
                continue
            counts[UNRECOGNIZED_FIELDS_COUNTER] += 1
        fields = {name: value for name, value in values.items() if value is not None}
        entries.append(encode_log_record(kind, device, received_ms, fields))
        stored_times_s.append(validated.time)

    if skipped_count and granted_count:
        counts["skipped"] = skipped_count
    for counter, count in counts.items():
        increment = CounterIncrement(
            device=device,
            received_ms=received_ms,
            counter=counter,
            count=count,
            reason=detailed_reasons.get(counter),
        )
        entries.append(encode_command(increment))
    retry_after_s = min(
        (requested_count - granted_count) / settings.intake.samples_per_s, MAX_RETRY_AFTER_S
    )
    return ValidationResult(
        entries,
        dead_letters,
        Ack(stored=stored_times_s, refused=rejections, retry_after_s=retry_after_s or None),
    )


async def append_to_log(log: EventLog, results: Sequence[ValidationResult]) -> None:
    """Append the dead letters and the entries of `results` to `log`.

    A retry after `ServiceUnavailableError` is safe, because the processors deduplicate samples.
    """
    if dead_letters := [dead_letter for result in results for dead_letter in result.dead_letters]:
        await log.append_dead_letters(dead_letters)
    if entries := [entry for result in results for entry in result.entries]:
        await log.append(entries)


def _parse_message(device: str, payload: bytes, parse: Parser) -> tuple[Sequence[Any], int]:
    if not schema.is_valid_device_name(device):
        raise _MessageRejectedError(RejectionCode.INVALID_DEVICE)
    if len(payload) > limits.MAX_MESSAGE_BYTES:
        raise _MessageRejectedError(RejectionCode.MESSAGE_TOO_LARGE)
    if _is_too_deep(payload):
        raise _MessageRejectedError(RejectionCode.MESSAGE_TOO_DEEP)
    try:
        items, skipped_count = parse(payload)
    except ValueError:
        raise _MessageRejectedError(RejectionCode.INVALID_MESSAGE) from None
    if len(items) > limits.MAX_BATCH_SAMPLES:
        raise _MessageRejectedError(RejectionCode.TOO_MANY_SAMPLES)
    return items, skipped_count


def _is_too_deep(payload: bytes) -> bool:
    if payload.count(b"[") + payload.count(b"{") <= limits.MAX_NESTING:
        return False
    brackets = JSON_STRING_PATTERN.sub(b"", payload).translate(None, NON_BRACKET_BYTES)
    depths = accumulate(1 if bracket in b"[{" else -1 for bracket in brackets)
    return any(depth > limits.MAX_NESTING for depth in depths)


def _get_rejection_code(error: ValidationError) -> RejectionCode:
    details = error.errors(include_input=False)[0]
    if details["type"] in RejectionCode:
        return RejectionCode(details["type"])
    if details["type"] == "string_too_long":
        return RejectionCode.LABEL_TOO_LONG
    if not details["loc"]:
        return RejectionCode.NOT_AN_OBJECT
    return RejectionCode(f"invalid_{details['loc'][0]}")  # every field has such a code


def _parse_claimed_time(item: Any, zone: ZoneInfo) -> float | None:
    """Return the time of a rejected `item`, even if out of range, so its sender can delete it."""
    try:
        time = item["time"]
        if isinstance(time, str):
            timestamp = datetime.fromisoformat(time)
            time = timestamp.replace(tzinfo=timestamp.tzinfo or zone).timestamp()
        return round(float(time), 3) if math.isfinite(time) else None
    except TypeError, KeyError, ValueError, OverflowError:
        return None
