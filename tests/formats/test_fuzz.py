"""Arbitrary file or message content yields samples, rejected rows or one `HubbubError`."""

import contextlib
import gzip
import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_agent.errors import HubbubError
from stream_processor.formats import apps
from stream_processor.formats.tables import read_table
from stream_processor.model.samples import (
    SAMPLE_COLUMNS,
    build_rejection_expression,
    to_sample_records,
)
from tests.formats import test_apps, test_documents, test_other_formats, test_tables
from tests.support.files import build_zip, read_combined_batch, write_file

SPAN = {"startTime": "2024-03-14T10:00:00Z", "endTime": "2024-03-16T10:00:00Z"}
MESSAGES = [
    test_apps.FIX | {"created_at": 1, "vel": 1, "bs": 1, "topic": "a/b/c", "motionactivities": []},
    test_apps.FEATURE,
    test_documents.RECORD | {"deviceTag": 1, "activity": [{"activity": [{"confidence": 90}]}]},
    SPAN | {"visit": {"topCandidate": {"placeLocation": "geo:1,2"}}},
    SPAN | {"timelinePath": [{"point": "1, 2", "durationMinutesOffsetFromStartTime": 1}]},
    test_documents.SEMANTIC_TRIP,
    {
        "placeVisit": {
            "location": {"latitudeE7": 1, "longitudeE7": 2},
            "duration": {"startTimestampMs": "1"},
        }
    },
    {"type": "Feature", "geometry": {"coordinates": [[[1, 2]]]}, "properties": {"times": [[17e8]]}},
    {"type": "Feature", "properties": {"pk_track": 1, "noise_level": 50, "time_epoch": 17e11}},
    {"time": 17e8, "geom": "POINT (1 2)", "gps": {"speed": "1 km/h"}, "mode": "bus", "indoor": 1},
    {"type": "Feature", "geometry": {"coordinates": [1, 2]}, "properties": {"time": 17e8}},
    {"device": "a", "time": 17e8, "lat": 1, "lon": 2, "charging": True, "label": "x"},
    {"v": 1, "kind": "sample", "received": 1, "time": 17e8, "activity": "still", "date": "x"},
]
FILES = {
    "t.csv": test_tables.QUOTED_CSV.encode(),
    "german.csv": test_tables.DECIMAL_COMMA_CSV.replace("2024-03-14T", "14.03.2024 ").encode(),
    "t.json": json.dumps({"locations": MESSAGES}, indent=1).encode(),
    "t.jsonl": "\n".join(map(json.dumps, MESSAGES[-2:])).encode(),
    "t.rec": test_apps.build_recorder_file(*MESSAGES[:1] * 2).encode(),
    "t.gpx": test_documents.build_gpx(test_documents.WAYPOINT * 2).encode(),
    "t.plt": (test_documents.PLT_PREAMBLE + "1,2,0,0,0,2024-03-14,10:00:00\n" * 2).encode(),
    "angles.csv": "date,time,lat,ns,lon,speed\n20240314,100000,4812.5,S,1°2'3''E,5 kn\n".encode(),
    **{name: test_other_formats.FILES[name] for name in ("a.kml", "a.tcx", "a.nmea", "a.fit")},
    "t.csv.gz": gzip.compress(test_tables.CANONICAL_CSV.encode(), mtime=0),
    "t.zip": build_zip({"a.csv": test_tables.CANONICAL_CSV}),
}
SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers() | st.just(10**400),
    st.floats(),
    st.text(max_size=8),
    st.sampled_from(
        ["9999-12-31T23:59:59-23:00", "0001-01-01", "1e999", "1,5", "geo:e,.", "10:00"]
    ),
)
JSON = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=3
)
BYTE_FRAGMENTS = st.binary(max_size=3) | st.sampled_from(
    [bytes([byte]) for byte in b'"\n\r,;\t\\{}[]<>\0 9']
)


@st.composite
def mutate_json(draw, value):
    """Draw a copy of the JSON `value` with one element replaced."""
    if not value or not isinstance(value, dict | list) or draw(st.integers(0, 5)) == 5:
        return draw(JSON)
    copy = value.copy()
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy[key] = draw(mutate_json(value[key]))
    return copy


def assert_valid_batch_or_error(path):
    try:
        batch = read_combined_batch(path, timezone="Europe/Paris")
    except HubbubError as error:
        message = str(error)
    else:
        assert batch.samples.schema == SAMPLE_COLUMNS
        assert batch.samples.select(build_rejection_expression(2**42)).to_series().count() == 0
        assert len(to_sample_records(batch.samples)) == len(batch.samples)
        assert not batch.rejected["reason"].has_nulls()
        return
    assert path.name in message


@pytest.mark.parametrize("name", FILES)
@given(
    st.lists(
        st.tuples(st.integers(0, 2000), st.integers(0, 9), BYTE_FRAGMENTS), min_size=1, max_size=4
    )
)
def test_damaged_files_yield_valid_samples_or_an_error(tmp_path_factory, name, edits):
    content = FILES[name]
    for offset, length, fragment in edits:
        offset %= len(content) + 1
        content = content[:offset] + fragment + content[offset + length :]
    path = write_file(tmp_path_factory.getbasetemp() / name, content)
    assert_valid_batch_or_error(path)
    with contextlib.suppress(HubbubError):
        assert isinstance(read_table(path), pl.DataFrame)


@pytest.mark.parametrize("message", MESSAGES, ids=range(len(MESSAGES)))
@given(st.data())
def test_values_of_any_type_yield_valid_samples_or_an_error(tmp_path_factory, message, data):
    messages = data.draw(st.lists(mutate_json(message), min_size=1, max_size=4))
    assert_valid_batch_or_error(
        write_file(tmp_path_factory.getbasetemp() / "t.json", json.dumps({"locations": messages}))
    )
    for parse, payload in (
        (apps.parse_owntracks, messages),
        (apps.parse_overland, {"locations": messages}),
    ):
        samples, skipped = parse(json.dumps(payload).encode())
        assert len(samples) + skipped == len(messages)


@given(
    st.dictionaries(st.sampled_from(["lat", "lon", "time", "acc", "act"]), st.text()) | st.text()
)
def test_any_gpslogger_query_yields_one_sample(query):
    (sample,), _ = apps.parse_gpslogger(query)
    assert {"time", "lat", "lon"} <= sample.keys()
