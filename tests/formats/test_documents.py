"""Reading of Google exports, other JSON, GPX, GeoLife and NoiseCapture files."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hubbub
from edge_agent.errors import HubbubError
from edge_agent.rejections import RejectionCode
from stream_processor.model.commands import ErasureCommand
from tests.support.files import (
    build_zip,
    get_rejection_reasons,
    get_sample_dicts,
    parse_utc,
    read_combined_batch,
    write_file,
)

START_TIME = parse_utc("2024-03-14 10:00")
RECORD = {"latitudeE7": 525000000, "longitudeE7": 134000000, "timestamp": "2024-03-14T10:00:00Z"}
PLT_PREAMBLE = (
    "Geolife trajectory\r\nWGS 84\r\nAltitude is in Feet\r\nReserved 3\r\n0,2,255\r\n0\r\n"
)


def build_records_json(*changes):
    return json.dumps({"locations": [RECORD | change for change in changes]}, indent=1)


def test_two_device_tags_are_two_tracks(read_content):
    batch = read_content(
        "ann/Records.json", build_records_json({"deviceTag": -12}, {"deviceTag": 34}, {})
    )
    assert batch.samples["device"].to_list() == ["-12", "34", "ann"]


def test_a_wrapped_longitude_is_unwrapped(read_content):
    change = {"latitudeE7": 2**32 - 339000000, "longitudeE7": 2**32 - 1224000000}
    assert read_content("Records.json", build_records_json(change)).samples[
        "lat", "lon"
    ].rows() == [(-33.9, -122.4)]


def test_legacy_records_are_read_with_their_sensors(read_content):
    activities = [{"activity": [{"type": "ON_BICYCLE", "confidence": 80}]}]
    legacy_fields = {"timestamp": None, "timestampMs": "1710410400000", "activity": activities}
    batch = read_content(
        "a.json",
        build_records_json(legacy_fields | {"accuracy": 9, "velocity": 5, "batteryCharging": True}),
    )
    assert get_sample_dicts(batch) == [
        {
            "device": "a",
            "time": START_TIME,
            "lat": 52.5,
            "lon": 13.4,
            "accuracy_m": 9,
            "speed_mps": 5,
        }
        | {"charging": True, "activity": "cycling"}
    ]


def test_an_invalid_record_is_rejected_alone_with_its_line_number(read_content, any_block_size):
    text = build_records_json(
        {"note": 'a \\" } ] {'}, {"latitudeE7": 999000000}, {"accuracy": "oops"}, {}
    )
    batch = read_content("Records.json", text.replace('"oops"', "oops"))
    start_lines = [index + 1 for index, line in enumerate(text.splitlines()) if line == "  {"]
    assert len(batch.samples) == 2
    assert get_rejection_reasons(batch) == {
        start_lines[1]: RejectionCode.INVALID_LAT.message,
        start_lines[2]: "the record is not JSON: expected value",
    }


def test_android_timeline_yields_visits_paths_and_raw_positions(read_content, any_block_size):
    span = {"startTime": "2024-03-14T11:00:00+01:00", "endTime": "2024-03-14T12:00:00+01:00"}
    visit = {"topCandidate": {"placeLocation": {"latLng": "1.5°, -2.5°"}}}
    fix = {"LatLng": "5°, 6°", "accuracyMeters": 13, "timestamp": "2024-03-14T13:00:00Z"}
    timeline = {
        "semanticSegments": [
            span | {"visit": visit},
            span | {"timelinePath": [{"point": "3°, 4°", "time": "2024-03-14T10:30:00Z"}]},
        ],
        "rawSignals": [{"wifiScan": {}}, {"position": fix}],
        "userLocationProfile": {"frequentPlaces": [{"placeLocation": "7°, 8°"}]},
    }
    batch = read_content("Timeline.json", json.dumps(timeline, ensure_ascii=False))
    assert batch.samples["time", "lat", "lon", "accuracy_m"].rows() == [
        (START_TIME, 1.5, -2.5, None),
        (parse_utc("2024-03-14 11:00"), 1.5, -2.5, None),
        (parse_utc("2024-03-14 10:30"), 3, 4, None),
        (parse_utc("2024-03-14 13:00"), 5, 6, 13),
    ]
    assert (batch.skipped, len(batch.rejected)) == (1, 0)


def test_a_multiday_ios_visit_is_one_stay_at_the_visit_position(tmp_path):
    times = ["2024-03-14T09:30:00Z", "2024-03-14T10:00:00Z", "2024-03-17T10:00:00Z"]
    trip = {"startTime": times[0], "endTime": times[1]}
    point = {"point": "geo:52.45,13.4", "durationMinutesOffsetFromStartTime": "15"}
    timeline = [
        trip | {"activity": {"start": "geo:52.4,13.4", "end": "geo:52.49,13.4"}},
        {"startTime": times[1], "endTime": times[2]}
        | {"visit": {"topCandidate": {"placeLocation": "geo:52.5,13.4"}}},
        trip | {"timelinePath": [point]},
    ]
    samples = hubbub.read(write_file(tmp_path / "location-history.json", json.dumps(timeline)))
    assert samples.filter(lat=52.45)["time"].to_list() == [parse_utc("2024-03-14 09:45")]
    ((start, end, lat),) = hubbub.detect_stays(samples)["start", "end", "lat"].rows()
    assert (start, end, lat) == (
        pytest.approx(START_TIME, abs=START_TIME - parse_utc("2024-03-14 09:45")),
        parse_utc("2024-03-17 10:00"),
        pytest.approx(52.5),
    )


SEMANTIC_TRIP = {
    "activitySegment": {
        "startLocation": {"latitudeE7": 10_000_000, "longitudeE7": 20_000_000},
        "endLocation": {"latitudeE7": 30_000_000, "longitudeE7": 20_000_000},
        "duration": {"startTimestampMs": "1710410400000", "endTimestamp": "2024-03-14T11:00:00Z"},
        "activityType": "IN_TRAIN",
        "simplifiedRawPath": {
            "points": [{"latE7": 20_000_000, "lngE7": 20_000_000, "timestampMs": "1710412200000"}]
        },
    }
}


def test_semantic_history_is_read_unless_its_takeout_has_the_raw_fixes(tmp_path):
    visit = {
        "location": {"latitudeE7": 31_000_000, "longitudeE7": 20_000_000},
        "duration": {"startTimestamp": "2024-03-14T11:00Z", "endTimestamp": "2024-03-14T12:00Z"},
    }
    history = json.dumps({"timelineObjects": [SEMANTIC_TRIP, {"placeVisit": visit}]})
    write_file(tmp_path / "ann/Semantic Location History/2024/2024_MARCH.json", history)
    samples = read_combined_batch(tmp_path).samples.sort("time")
    assert samples["device", "lat", "activity"].rows() == [
        *(("ann", lat, "vehicle") for lat in (1, 2, 3)),
        *[("ann", 3.1, None)] * 2,
    ]
    write_file(tmp_path / "ann/Records.json", build_records_json({"deviceTag": 5}))
    assert read_combined_batch(tmp_path).samples["device"].to_list() == ["5"]


def test_the_fixes_within_a_timeline_trip_get_its_mode(read_content, any_block_size):
    def build_span(start, end):
        return {"startTime": f"2024-03-14T{start}:00Z", "endTime": f"2024-03-14T{end}:00Z"}

    path = [{"point": "2°, 2°", "time": f"2024-03-14T{time}:00Z"} for time in ("09:30", "10:30")]
    loop = {"start": "geo:1,2", "end": "geo:1,2", "topCandidate": {"type": "in subway"}}
    timeline = [
        build_span("09:00", "11:00") | {"timelinePath": path},
        build_span("10:00", "11:00") | {"activity": loop},
        build_span("11:00", "12:00") | {"visit": {"topCandidate": {"placeLocation": "geo:1,2"}}},
    ]
    samples = read_content("a.json", json.dumps(timeline)).samples.sort("time")
    assert samples["mode", "activity"].rows() == [
        (None, None),
        *[("rail", "vehicle")] * 3,
        *[(None, None)] * 2,
    ]


def test_timeline_edits_yield_their_raw_positions(read_content):
    fix = {"point": {"latE7": 15_000_000, "lngE7": 25_000_000}, "accuracyMm": 12_000}
    signals = [{"position": fix | {"timestamp": RECORD["timestamp"]}}, {"wifiScan": {}}]
    edits = [{"deviceId": "5", "rawSignal": {"signal": signal}} for signal in signals]
    batch = read_content("Timeline Edits.json", json.dumps({"timelineEdits": edits}))
    assert (get_sample_dicts(batch), batch.skipped) == (
        [{"device": "5", "time": START_TIME, "lat": 1.5, "lon": 2.5, "accuracy_m": 12}],
        1,
    )


def test_a_geojson_line_needs_a_time_for_each_point(read_content):
    line = {"type": "Feature", "geometry": {"type": "LineString", "coordinates": [[2, 1], [4, 3]]}}
    features = [line | {"properties": {"coordTimes": [1710410400, 1710410460]}}, line]
    batch = read_content("a.geojson", json.dumps({"features": features}))
    assert batch.samples["lat", "lon"].rows() == [(1, 2), (3, 4)]
    assert "without a time for each point" in get_rejection_reasons(batch)[1]


def test_malformed_json_lines_do_not_affect_other_lines(read_content, any_block_size):
    valid_line = '{"device":"007","time":1710410400,"noise_db":50}'
    lines = [
        '{"device": "a',
        valid_line,
        "",
        "[1]",
        valid_line.replace("50", '"loud"'),
        valid_line,
        valid_line[:-9],
    ]
    batch = read_content("t.jsonl", "\n".join(lines))
    assert get_sample_dicts(batch) == [{"device": "007", "time": START_TIME, "noise_db": 50}] * 2
    assert list(get_rejection_reasons(batch)) == [1, 4, 5, 7]


WIRE_SAMPLES = st.fixed_dictionaries(
    {"time": st.sampled_from([1710410400, 1710410400.123, "2024-03-14T11:00:00+01:00", "x", None])},
    optional={
        "device": st.sampled_from(["007", "NA", "a/b", None]),
        "noise_db": st.sampled_from([50, 60.5, None]),
        "charging": st.booleans(),
        "indoor": st.booleans(),
        "mode": st.sampled_from(["rail", "3D"]),
        "activity": st.sampled_from(["still", "flying"]),
        "label": st.sampled_from(["Bar", "Café", ""]),
    },
)


@given(st.lists(WIRE_SAMPLES, max_size=5))
def test_json_lines_and_an_array_give_equal_batches(tmp_path_factory, samples):
    samples = [{"device": "a", "time": 1710410400, "lat": 1, "lon": 2}, *samples]
    lines = list(map(json.dumps, samples))
    path = tmp_path_factory.getbasetemp() / "same.json"
    from_lines, from_array = (
        read_combined_batch(write_file(path, text))
        for text in ("\n".join(lines), "[" + ",\n".join(lines) + "]")
    )
    assert from_lines.samples.equals(from_array.samples)
    assert from_lines.rejected.equals(from_array.rejected)


def test_a_sample_may_contain_an_array(read_content):
    line = '{"Timestamp": 1710410400, "Latitude": 1, "lng": 2, "data": [{"x": 1}]}\n'
    assert (
        get_sample_dicts(read_content("t.jsonl", line * 2))
        == [{"device": "t", "time": START_TIME, "lat": 1, "lon": 2}] * 2
    )


def test_noisecapture_uses_the_phone_id_and_keeps_levels_without_a_fix(read_content):
    properties = {"leq_mean": 60.5, "leq_utc": 1710410400000, "location_utc": 5, "leq_100": 30}
    features = [
        {"type": "Feature", "geometry": geometry, "properties": properties}
        for geometry in (None, {"type": "Point", "coordinates": [-2.3, 47.2, 45]})
    ]
    members = {
        "track.geojson": json.dumps({"type": "FeatureCollection", "features": features}),
        "meta.properties": "#NoiseCapture export header file\nuuid=ab-12\n",
        "README.txt": "time,lat,lon\n1710410400,1,2\n",
    }
    expected = {"device": "ab-12", "time": START_TIME, "noise_db": 60.5}
    assert get_sample_dicts(read_content("a.zip", build_zip(members))) == [
        expected,
        expected | {"lat": 47.2, "lon": -2.3},
    ]


def build_feature_collection(*property_sets):
    geometry = {"type": "Point", "coordinates": [2, 1]}
    features = [
        {"type": "Feature", "geometry": geometry, "properties": properties}
        for properties in property_sets
    ]
    return json.dumps({"type": "FeatureCollection", "features": features})


@pytest.mark.parametrize(
    ("metadata", "expected_row"),
    [
        ("version_number=27\ntags=road", (1.5, None)),
        ("version_number=28\ntags=chatting,indoor", (90, True)),
        ("tags=test", (90, True)),
    ],
)
def test_noisecapture_metadata_gives_the_speed_and_the_surroundings(
    read_content, metadata, expected_row
):
    properties = {"leq_mean": 60, "leq_utc": 1710410400000, "speed": 90, "bearing": 1.5}
    members = {
        "track.geojson": build_feature_collection(properties),
        "meta.properties": f"uuid=ab\n{metadata}\n",
    }
    samples = read_content("a.zip", build_zip(members)).samples
    assert samples["speed_mps", "indoor"].rows() == [expected_row]


def test_a_noisecapture_dump_is_read_with_the_tags_of_its_tracks(tmp_path, caplog):
    point = {"time_epoch": 1710410400000, "time_gps_epoch": 0, "noise_level": 60, "accuracy": 4}
    files = {
        "a.areas.geojson": build_feature_collection({"cell_q": 1, "cell_r": 2, "laeq": 50}),
        "a.points.geojson": build_feature_collection(
            point | {"pk_track": 1}, point | {"pk_track": 2}
        ),
        "a.tracks.geojson": build_feature_collection(
            *(
                point | {"pk_track": track, "time_length": 1, "tags": tags}
                for track, tags in ((1, None), (2, ["road", "indoor"]))
            )
        ),
    }
    for name, text in files.items():
        write_file(tmp_path / "dump" / name, text)
    for path in (tmp_path / "dump", write_file(tmp_path / "dump.zip", build_zip(files))):
        assert read_combined_batch(path).samples[
            "device", "time", "lat", "noise_db", "indoor"
        ].rows() == [
            ("noisecapture-track-1", START_TIME, 1, 60, None),
            ("noisecapture-track-2", START_TIME, 1, 60, True),
        ]
    assert not caplog.records
    read_combined_batch(tmp_path / "dump/a.points.geojson")
    assert ".tracks.geojson" in caplog.text


def build_gpx(body):
    return f'\n<?xml version="1.0"?>\n<gpx xmlns="http://www.topografix.com/GPX/1/1">\n{body}</gpx>'


WAYPOINT = '<wpt lat="9" lon="9"><time>2024-03-14T10:00:00Z</time></wpt>\n'


def test_gpx_track_points_are_read_in_utc_and_waypoints_are_skipped(read_content, any_block_size):
    track = """<trk><trkseg>
      <trkpt lat="1.5" lon="2.5"><time> 2024-03-14T10:00:00 </time><hdop>3</hdop>
        <extensions><osmand:speed>2.9</osmand:speed></extensions></trkpt>
      <trkpt lat="1.5" lon="2.5"/>
    </trkseg><trkseg/></trk>"""
    batch = read_content("ann.gpx", build_gpx(WAYPOINT + track), timezone="Asia/Tokyo")
    assert get_sample_dicts(batch) == [
        {"device": "ann", "time": START_TIME, "lat": 1.5, "lon": 2.5, "speed_mps": 2.9}
    ]
    assert (get_rejection_reasons(batch), batch.skipped) == (
        {8: RejectionCode.INVALID_TIME.message},
        1,
    )


def test_waypoints_are_used_if_there_is_no_track(read_content):
    assert read_content("a.gpx", build_gpx(WAYPOINT)).samples["lat"].to_list() == [9]


def test_geolife_is_read_from_a_directory_and_from_a_zip(tmp_path, any_block_size):
    fix = "39.98,116.31,0,492,45365.4166666667,2024-03-14,10:00:00"
    files = {
        "Data/000/Trajectory/1.plt": f"{PLT_PREAMBLE}{fix}\r\n{fix}",
        "Data/001/Trajectory/1.plt": PLT_PREAMBLE,
        "Data/001/Trajectory/2.plt": f"{PLT_PREAMBLE}{fix}\r\n\r\n{fix[:9]}\r\n{fix}\r\n",
        "Data/001/labels.txt": "Start Time\tEnd Time\tTransportation Mode\n",
    }
    for name, text in files.items():
        write_file(tmp_path / name, text)
    for path in (tmp_path / "Data", write_file(tmp_path / "all.zip", build_zip(files))):
        batch = read_combined_batch(path, timezone="Asia/Shanghai")
        assert get_sample_dicts(batch) == [
            {"device": device, "time": START_TIME, "lat": 39.98, "lon": 116.31}
            for device in ("000", "000", "001", "001")
        ]
        ((file, line, _),) = batch.rejected.rows()
        assert (file[-20:], line) == ("001/Trajectory/2.plt", 9)


def test_a_recording_of_another_version_is_refused(read_content):
    with pytest.raises(HubbubError, match="version 2"):
        read_content(
            "r.jsonl", '{"v":2,"kind":"sample","received":1,"device":"a","time":1710410400}\n'
        )


def test_a_damaged_command_in_a_recording_is_a_rejected_row(read_content):
    header = {"v": 1, "received": 1, "device": "a"}
    commands = [{"kind": "erasure"}, {"kind": "pin", "offset_db": "x"}, {"kind": "correction"}]
    batch = read_content("r.jsonl", "\n".join(json.dumps(header | command) for command in commands))
    assert (batch.commands, list(get_rejection_reasons(batch))) == (
        [ErasureCommand(device="a", received_ms=1)],
        [2, 3],
    )
