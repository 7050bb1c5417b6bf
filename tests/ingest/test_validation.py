"""Validation of one message: acks, dead letters, counters and limits."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from edge_agent import limits, schema
from edge_agent.rejections import RejectionCode
from stream_processor.ingest import RateLimiter, validate_message
from stream_processor.ingest.validation import MODELS_BY_KIND
from stream_processor.settings import Settings
from tests.support.mqtt import START_S, make_sample

NOW_MS = 1_800_000_000_000
SETTINGS = Settings()


def validate_document(document, device="ana", received_ms=NOW_MS, settings=SETTINGS, **options):
    payload = document if isinstance(document, bytes) else json.dumps(document).encode()
    return validate_message(device, payload, received_ms, settings, **options)


def get_records(result, kind):
    records = (json.loads(line) for _, line in result.entries)
    return [record for record in records if record["kind"] == kind]


def test_payload_cannot_set_the_record_header():
    result = validate_document(
        make_sample(device="ben", kind="erasure", received=1, v=9, noise_db=61)
    )
    header = {"v": 1, "kind": "sample", "received": NOW_MS, "device": "ana"}
    assert get_records(result, "sample") == [header | make_sample(noise_db=61)]
    assert result.ack.stored == [START_S]


def test_time_without_an_offset_uses_the_configured_zone():
    result = validate_document(
        {"time": "2024-01-01T09:00"}, settings=Settings(timezone="Asia/Tokyo")
    )
    assert result.ack.stored == [1_704_067_200]


@pytest.mark.parametrize(
    ("invalid_sample", "time", "code"),
    [
        (make_sample(1, lat=0, lon=0), START_S + 1, RejectionCode.NULL_POSITION),
        (make_sample(1, lat=999), START_S + 1, RejectionCode.INVALID_LAT),
        (make_sample(1, lat=float("nan")), START_S + 1, RejectionCode.INVALID_LAT),
        (make_sample(1, noise_db=True), START_S + 1, RejectionCode.INVALID_NOISE_DB),
        (make_sample(1, activity="flying"), START_S + 1, RejectionCode.INVALID_ACTIVITY),
        (make_sample(1, mode="ferry"), START_S + 1, RejectionCode.INVALID_MODE),
        (make_sample(1, indoor="yes"), START_S + 1, RejectionCode.INVALID_INDOOR),
        (make_sample(1, label="x" * 201), START_S + 1, RejectionCode.LABEL_TOO_LONG),
        (make_sample(1, label="half an emoji \ud83d"), START_S + 1, RejectionCode.INVALID_LABEL),
        (make_sample(time="1970-01-01T00:00:05Z"), 5, RejectionCode.TIME_TOO_EARLY),
        (make_sample(time=4e9), 4e9, RejectionCode.TIME_IN_FUTURE),
        (make_sample(time="soon"), None, RejectionCode.INVALID_TIME),
        ({"lat": 1, "lon": 1}, None, RejectionCode.INVALID_TIME),
        (7, None, RejectionCode.NOT_AN_OBJECT),
    ],
)
def test_invalid_sample_is_rejected_and_valid_ones_are_stored(invalid_sample, time, code):
    reason = code.message
    result = validate_document([make_sample(0), invalid_sample, make_sample(2)])
    assert result.ack.stored == [START_S, START_S + 2]
    assert result.ack.refused == [schema.Rejection(time=time, reason=reason, code=code)]
    (dead_letter,) = (json.loads(line) for _, line in result.dead_letters)
    assert (dead_letter["reason"], dead_letter["payload"]) == (reason, json.dumps(invalid_sample))
    (increment,) = get_records(result, "tally")
    assert (increment["counter"], increment["count"]) == (f"rejected:{code}", 1)


def get_counters(result):
    return {increment["counter"]: increment["count"] for increment in get_records(result, "tally")}


@pytest.mark.parametrize(
    ("fields", "expected_names"),
    [
        ({"latitude": 1, "longitude": 2, "noise": 60}, "latitude, longitude, noise"),
        ({"lat": None, "lon": None, "label": "", "noise": 0}, "noise"),
        ({"Lat": 1, "LON": 2}, "Lat, LON"),
        ({"device": "ana", "location": {"lat": 1, "lon": 2}}, "location"),
        ({"a\n\ud83d": 1}, "a??"),
    ],
)
def test_a_sample_without_a_recognized_measurement_is_rejected(fields, expected_names):
    result = validate_document([make_sample(0), {"time": START_S + 1, **fields}])
    assert result.ack.stored == [START_S]
    (rejection,) = result.ack.refused
    (dead_letter,) = (json.loads(line) for _, line in result.dead_letters)
    assert (rejection.time, rejection.reason) == (START_S + 1, dead_letter["reason"])
    assert rejection.reason.endswith(f"fields: {expected_names}")
    assert get_counters(result) == {"rejected:no_recognized_measurement": 1}


def test_the_field_names_in_a_reason_are_bounded():
    fields = {f"{index}{'x' * 1000}": 1 for index in range(100)}
    (rejection,) = validate_document({"time": START_S, **fields}).ack.refused
    assert len(rejection.reason) < 400
    assert rejection.reason.endswith(" and 92 more")


@pytest.mark.parametrize("fields", [{}, {"lat": None, "latitude": None}, {"device": "ana"}])
def test_a_sample_with_only_a_time_is_stored(fields):
    result = validate_document({"time": START_S, **fields})
    assert (result.ack.stored, get_counters(result)) == ([START_S], {})


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("sample", {"charging": False, "latitude": 1, "longitude": 2}),
        ("correction", {"indoor": True, "is_public": True}),
        ("offer", {"price": None, "campaign_name": "a"}),
    ],
)
def test_a_record_stored_without_its_unrecognized_fields_is_counted(kind, fields):
    result = validate_document({"time": START_S, **fields}, kind=kind)
    assert (result.ack.stored, get_counters(result)) == ([START_S], {"unrecognized_fields": 1})


@pytest.mark.parametrize(("kind", "expected_field"), [("correction", "indoor"), ("offer", "price")])
def test_a_command_without_a_recognized_field_is_rejected(kind, expected_field):
    (rejection,) = validate_document(
        {"time": START_S, "Indoor": True, "cost": 3}, kind=kind
    ).ack.refused
    assert expected_field in rejection.reason


def make_nested_payload(depth):
    return (
        b'{"time": 1700000000, "lat": 1, "lon": 2, "x": '
        + b"[" * (depth - 1)
        + b"]" * (depth - 1)
        + b"}"
    )


def test_each_limit_is_inclusive():
    padded = json.dumps(make_sample()).encode().ljust(limits.MAX_MESSAGE_BYTES)
    full_batch = [make_sample(index) for index in range(limits.MAX_BATCH_SAMPLES)]
    for at_limit, above_limit, code in [
        (padded, padded + b" ", RejectionCode.MESSAGE_TOO_LARGE),
        (full_batch, [*full_batch, make_sample()], RejectionCode.TOO_MANY_SAMPLES),
        (
            make_nested_payload(limits.MAX_NESTING),
            make_nested_payload(limits.MAX_NESTING + 1),
            RejectionCode.MESSAGE_TOO_DEEP,
        ),
    ]:
        assert not validate_document(at_limit).ack.refused
        assert validate_document(above_limit).ack == schema.Ack(
            refused=[schema.Rejection(time=None, reason=code.message, code=code)]
        )


def test_brackets_in_a_label_are_not_nesting():
    assert validate_document(make_sample(label='\\"' + "[" * 100)).ack.stored


def test_worst_case_messages_are_rejected_within_memory_and_cpu_limits():
    program = """
import os, resource
from stream_processor.ingest import validate_message
from stream_processor.settings import Settings
size = 2 * 1024 * 1024 - 9
used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
resource.setrlimit(resource.RLIMIT_AS, (used + 200 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (15, 15))
for start, piece, end in [
    (b"", b"[", b""), (b"[", b"{},", b"{}]"), (b"[", b"[],", b"0]"), (b"", b"9", b""),
    (b"[]" * 40 + b'"', b'\\\\"', b""), (b"", b"\\xff", b""), (b"", b'{"a":', b""),
]:
    payload = start + piece * ((size - len(start)) // len(piece)) + end
    assert len(validate_message("ana", payload, 2 * 10**12, Settings()).ack.refused) == 1
"""
    if sys.platform != "linux":
        pytest.skip("needs /proc")
    subprocess.run([sys.executable, "-c", program], check=True)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=3,
) | st.sampled_from([10**400, START_S, "0001-01-01T00:00+14:00", "9999-12-31T23:59", "\udc80"])
ITEMS = st.dictionaries(st.sampled_from(list(schema.Sample.model_fields)), VALUES, max_size=2)


@hypothesis_settings(max_examples=200)
@given(st.lists(ITEMS.map(lambda fields: make_sample() | fields) | VALUES, max_size=4))
def test_every_sample_is_either_stored_or_rejected(items):
    result = validate_document(items)
    assert len(get_records(result, "sample")) == len(result.ack.stored)
    assert len(result.dead_letters) == len(result.ack.refused)
    assert len(result.ack.stored) + len(result.ack.refused) == len(items)
    assert schema.Ack.model_validate_json(result.ack.model_dump_json()) == result.ack


@given(st.binary(max_size=3), st.integers(0, 60), st.text(max_size=70))
def test_corrupted_payload_is_acknowledged(replacement, offset, device):
    payload = json.dumps(make_sample(label="café")).encode()
    ack = validate_document(payload[:offset] + replacement + payload[offset + 1 :], device).ack
    assert len(ack.stored) + len(ack.refused) == 1


def test_rate_limit_is_per_device():
    limiter, batch = RateLimiter(SETTINGS.intake), [make_sample(index) for index in range(100)]
    assert limiter.acquire_tokens("ana", 99_960, NOW_MS / 1000) == 99_960
    ack = validate_document(batch, limiter=limiter).ack
    assert (len(ack.stored), ack.refused, ack.retry_after_s) == (40, [], 30)
    assert validate_document(b"junk", limiter=limiter)[:2] == ([], [])
    assert len(validate_document(batch, "ben", limiter=limiter).ack.stored) == 100
    assert (
        len(validate_document(batch[40:], received_ms=NOW_MS + 30_000, limiter=limiter).ack.stored)
        == 60
    )


def test_default_limit_admits_a_weekly_backlog_every_day():
    limiter, weekly_sample_count = RateLimiter(SETTINGS.intake), 7 * 8640
    assert [
        limiter.acquire_tokens("ana", weekly_sample_count, day * 86_400) for day in range(3)
    ] == [weekly_sample_count] * 3


def test_docs_list_exactly_the_rejection_codes():
    page = (Path(__file__).parents[2] / "docs/phones.md").read_text()
    section = page.partition("## Rejection codes\n")[2].partition("\n## ")[0]
    code_cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    assert sorted(re.findall(r"`(\w+)`", " ".join(code_cells))) == sorted(RejectionCode)


@pytest.mark.parametrize("kind", MODELS_BY_KIND)
def test_every_field_has_a_rejection_code(kind):
    for name in MODELS_BY_KIND[kind].model_fields:
        result = validate_document(make_sample(price=1) | {name: []}, kind=kind)
        assert result.ack.refused[0].code == f"invalid_{name}"
