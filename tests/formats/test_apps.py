"""Parsing of OwnTracks, Overland and GPSLogger messages and files."""

import json
import math

import pytest
from pydantic import ValidationError

import hubbub
from edge_agent.errors import HubbubError
from edge_agent.schema import Sample
from stream_processor.formats import apps
from tests.support.files import (
    get_rejection_reasons,
    get_sample_dicts,
    parse_utc,
    read_combined_batch,
    write_file,
)

START_S = 1710410400  # 2024-03-14 10:00 UTC
FIX = {"_type": "location", "tst": START_S, "lat": 52.5, "lon": 13.4}
FEATURE = {
    "type": "Feature",
    "geometry": {"type": "Point", "coordinates": [13.4, 52.5]},
    "properties": {
        "timestamp": "2024-03-14T03:00:00-0700",
        "speed": 4,
        "horizontal_accuracy": 30,
        "motion": ["stationary", "driving"],
        "activity": "other_navigation",
        "battery_state": "full",
        "device_id": "ann",
    },
}
EVENT = {"type": "Feature", "properties": {"battery_state": "full", "action": "paused"}}


def build_recorder_file(*messages):
    return "".join(
        f"2024-03-14T10:00:00Z\t*      \t{json.dumps(message)}\n" for message in messages
    )


def test_owntracks_converts_units_and_skips_other_messages():
    fix = FIX | {"acc": 10, "vel": 36, "bs": 2, "motionactivities": ["cycling"]}
    samples, skipped = apps.parse_owntracks(
        json.dumps([fix, {**FIX, "_type": "waypoint"}, 5]).encode()
    )
    assert skipped == 2
    assert [Sample(**sample) for sample in samples] == [
        Sample(
            time=START_S,
            lat=52.5,
            lon=13.4,
            accuracy_m=10,
            speed_mps=10,
            charging=True,
            activity="cycling",
        )
    ]
    assert apps.parse_owntracks(b"") == ([], 1)


@pytest.mark.parametrize(
    ("extra_fields", "expected_delay_s"),
    [
        ({"created_at": START_S + 2}, 0),
        ({"created_at": START_S + 2, "t": "p"}, 2),
        ({"created_at": 5}, 0),
    ],
)
def test_owntracks_keeps_the_time_of_a_fresh_fix(extra_fields, expected_delay_s):
    assert (
        apps.convert_owntracks_message(FIX | extra_fields)[0]["time"] == START_S + expected_delay_s
    )


def test_an_owntracks_ping_extends_presence_to_created_at(tmp_path):
    pings = [FIX | {"created_at": START_S + 900 * index, "t": "p"} for index in range(1, 5)]
    stays = hubbub.detect_stays(
        hubbub.read(write_file(tmp_path / "ann.rec", build_recorder_file(FIX, *pings)))
    )
    assert stays.select("start", "end").rows() == [
        (parse_utc("2024-03-14 10:00"), parse_utc("2024-03-14 11:00"))
    ]


def test_a_resent_fix_is_a_duplicate(tmp_path):
    path = write_file(
        tmp_path / "ann.rec", build_recorder_file(FIX | {"acc": 5}, FIX | {"acc": 9, "batt": 3})
    )
    assert hubbub.read(path)["accuracy_m"].to_list() == [5]


def test_a_location_without_a_position_is_rejected():
    (sample,), _ = apps.parse_owntracks(b'{"_type": "location", "tst": 1710410400}')
    assert math.isnan(sample["lat"])
    with pytest.raises(ValidationError):
        Sample(**sample)


def test_monthly_recorder_files_belong_to_one_device(tmp_path):
    write_file(
        tmp_path / "rec/ann/phone/2024-03.rec",
        build_recorder_file(FIX, {"_type": "lwt"}) + "torn\n",
    )
    write_file(tmp_path / "rec/ann/phone/2024-04.rec", build_recorder_file(FIX))
    write_file(tmp_path / "z.rec", build_recorder_file(FIX | {"topic": "owntracks/ann/phone"}))
    batch = read_combined_batch(tmp_path)
    assert batch.samples["device"].to_list() == ["ann-phone"] * 3
    assert (batch.skipped, list(get_rejection_reasons(batch))) == (1, [3])


def test_overland_payloads_and_files_give_the_same_sample(read_content):
    payload = json.dumps({"locations": [FEATURE, EVENT], "current": FEATURE})
    expected = {"lat": 52.5, "lon": 13.4, "accuracy_m": 30, "speed_mps": 4}
    expected |= {"charging": True, "activity": "vehicle"}
    (sample,), skipped = apps.parse_overland(payload.encode())
    assert (Sample(**sample), skipped) == (Sample(time=START_S, **expected), 1)
    batch = read_content("batches.json", f"{payload}\n{payload}\n")
    assert (
        get_sample_dicts(batch)
        == [{"device": "ann", "time": parse_utc("2024-03-14 10:00"), **expected}] * 2
    )
    assert batch.skipped == 2


@pytest.mark.parametrize(
    "query",
    [
        "lat=52.5&lon=13.4&time=2024-03-14T10%3A00%3A00.000Z&acc=8.0&spd=1.5&ischarging=false&act=",
        {"lat": "52.5", "longitude": "13.4", "timestamp": str(START_S), "acc": "8", "s": "1.5"}
        | {"ischarging": "False"},
    ],
)
def test_gpslogger_query_strings_and_forms_are_parsed(query):
    (sample,), _ = apps.parse_gpslogger(query)
    assert Sample(**sample) == Sample(
        time=START_S, lat=52.5, lon=13.4, accuracy_m=8, speed_mps=1.5, charging=False
    )


@pytest.mark.parametrize(
    ("parse", "payload", "expected_speed_mps"),
    [
        (apps.parse_gpslogger, "spd=0.0", None),
        (apps.parse_gpslogger, "spd=0.0&prov=network", None),
        (apps.parse_gpslogger, "spd=0.0&prov=gps", 0),
        (apps.parse_owntracks, json.dumps(FIX | {"vel": 0}).encode(), None),
        (apps.parse_owntracks, json.dumps(FIX | {"vel": 0, "p": 101.3}).encode(), 0),
    ],
)
def test_speed_zero_is_kept_only_if_it_was_measured(parse, payload, expected_speed_mps):
    (sample,), _ = parse(payload)
    assert sample.get("speed_mps") == expected_speed_mps


def test_speed_zero_in_a_gpslogger_file_is_kept_only_for_a_satellite_fix(read_content):
    rows = [f"{START_S},1,2,{cells}" for cells in ("0.0,7,gps", "0.0,0,network", "2,0,fused")]
    batch = read_content("a.csv", "\n".join(["time,lat,lon,speed,satellites,provider", *rows]))
    assert batch.samples["speed_mps"].to_list() == [0, None, 2]


def test_overland_events_are_skipped_and_visits_have_their_own_times(read_content):
    arrival, departure = "2024-03-14T06:00:00Z", "2024-03-14T08:00:00Z"
    changes = [
        {"action": "paused_location_updates"},
        {"action": "visit", "arrival_date": arrival, "departure_date": departure},
        {"action": "visit", "arrival_date": arrival, "departure_date": None},
        {"action": "visit", "arrival_date": None, "departure_date": departure},
    ]
    features = [FEATURE | {"properties": FEATURE["properties"] | change} for change in changes]
    payload = json.dumps({"locations": features})
    samples, skipped = apps.parse_overland(payload.encode())
    assert (samples, skipped) == (
        [
            {"time": time, "lat": 52.5, "lon": 13.4, "accuracy_m": 30}
            for time in (arrival, departure) * 2
        ],
        1,
    )
    batch = read_content("a.json", payload)
    assert (batch.samples["time"].dt.hour().to_list(), batch.skipped) == ([6, 8, 6, 8], 1)


def test_a_recorder_file_may_have_spaces_for_tabs(read_content):
    text = build_recorder_file(FIX).replace("\t", "  ")
    assert read_content("ann.rec", text).samples["device", "lat"].rows() == [("ann", 52.5)]


@pytest.mark.parametrize("parse", [apps.parse_owntracks, apps.parse_overland])
@pytest.mark.parametrize(
    "payload", [b"{", b"\xff", b"[" * 100_000, b" " * 3_000_000 + b"{}"], ids=len
)
def test_an_invalid_payload_is_rejected_with_a_reason(parse, payload):
    with pytest.raises(HubbubError, match="the message is"):
        parse(payload)
