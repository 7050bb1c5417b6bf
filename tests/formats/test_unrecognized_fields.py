"""Rejection of JSON records whose measurements all have unrecognized names."""

import json

import pytest

from tests.support.files import get_rejection_reasons

START_S = 1_710_410_400


def encode_lines(records):
    return "\n".join(map(json.dumps, records))


@pytest.mark.parametrize("encode", [encode_lines, lambda records: json.dumps(records, indent=0)])
@pytest.mark.parametrize(
    ("fields", "expected_names"),
    [
        ({"north": 1, "east": 2}, "north, east"),
        ({"lat": None, "lon": None, "din": 60}, "din"),
        ({"location": {"n": 1, "e": 2}}, "location.n, location.e"),
        ({"x": 1, "y": 2}, "x, y"),
        ({"v": 1, "kind": "sample", "received": 1, "device": "a", "din": 60}, "din"),
    ],
)
def test_a_json_record_without_a_recognized_measurement_is_rejected(
    read_content, encode, fields, expected_names
):
    records = [{"time": START_S, "lat": 1, "lon": 2}, {"time": START_S + 1, **fields}]
    batch = read_content("a.json", encode(records), device="a")
    (reason,) = get_rejection_reasons(batch).values()
    assert len(batch.samples) == 1
    assert reason.endswith(f"fields: {expected_names}")


def test_a_json_record_that_loses_no_measurement_is_accepted(read_content):
    field_sets = [
        {"Latitude": 1, "Longitude": 2, "battery": 80},
        {},
        {"user": "a", "id": 7, "timestamp": START_S, "battery": None},
        {"activity": "excluded by the columns option"},
    ]
    records = [{"time": START_S + index, **fields} for index, fields in enumerate(field_sets)]
    batch = read_content("a.jsonl", encode_lines(records), columns={"activity": ""}, device="a")
    assert (len(batch.samples), get_rejection_reasons(batch)) == (4, {})
