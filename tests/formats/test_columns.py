"""Positions, levels and speeds under other headers, in other notations and from known loggers."""

import io
import json
import logging

import polars as pl
import pytest
import shapely

from edge_agent.errors import HubbubError
from tests.support.files import get_rejection_reasons, get_sample_dicts, parse_utc

START_S, START_TIME = 1_710_410_400, parse_utc("2024-03-14 10:00")
POINT = shapely.Point(-70.75, -33.5)
POSITION = (pytest.approx(POINT.y), pytest.approx(POINT.x))


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("latitudeE7;longitudeE7", "-335000000;-707500000"),
        ("lat_e6;lng_e6", "-33500000;-70750000"),
        ("position_lat (semicircles);position_long (semicircles)", "-399670568;-844080378"),
        ("LATITUDE N/S;LONGITUDE E/W", "33.500S;070.750W"),
        ("lat;lon", "S 33,5;W 70,75"),
        ("lat;lon", "33°30\u203200\u2033 S;70° 45.0' W"),
        ("lat;lon", "3330.000S;07045.000W"),
        ("LATITUDE;N/S;LONGITUDE;E/W", "33.5;S;-70.75;W"),
        ("location-lat;location-long", "-33.5;-70.75"),
        ("locationLatitude(WGS84);locationLongitude(WGS84)", "-33.5;-70.75"),
        ("Phone latitude;Phone longitude;lat_error", "-33.5;-70.75;3"),
        ("Breite;Länge", "-33,5;-70,75"),
        ("geom", POINT.wkt),
        ("shape", '"SRID=4326;POINT Z (-70.75 -33.5 9)"'),
        ("the_geom", POINT.wkb_hex),
        ("where", "-33.5000, -70.7500"),
        ("coordinates", "[-70.75, -33.50]"),
        ("latlng", "[-33.5, -70.75]"),
        ("lon/lat", "-70.75 -33.5"),
        ("GPS", "33.50S 70.75W"),
    ],
)
def test_a_position_is_read_in_any_notation(read_content, header, cells):
    batch = read_content("t.csv", f"time;{header};accuracy\n{START_S};{cells};5\n")
    assert batch.samples["lat", "lon"].rows() == [POSITION]


@pytest.mark.parametrize(
    "fields",
    [
        {"coords": {"latitude": -33.5, "longitude": -70.75}},
        {"location": {"type": "Point", "coordinates": [-70.75, -33.5]}},
        {"latE7": -335000000, "lngE7": -707500000},
        {"position": "geo:-33.50,-70.75"},
    ],
)
def test_a_json_position_may_be_nested(read_content, fields):
    text = json.dumps({"points": [{"timestamp": START_S, "accuracy": 5, **fields}]})
    assert read_content("t.json", text).samples["lat", "lon"].rows() == [POSITION]


def test_another_vector_is_not_read_as_a_position(read_content):
    text = json.dumps({"time": START_S, "noise": 50, "tilt": [0.123456, 0.987654]})
    assert read_content("t.json", text).samples["lat", "noise_db"].rows() == [(None, 50)]


def test_geoparquet_points_are_read(read_content):
    file = io.BytesIO()
    pl.DataFrame({"time": [START_S], "geometry": [POINT.wkb], "note": ["a"]}).write_parquet(file)
    assert read_content("t.parquet", file.getvalue()).samples["lat", "lon"].rows() == [POSITION]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("lat;lon", "33.5E;70.75W"),
        ("lat;lon", "33°61'S;70W"),
        ("geom", "LINESTRING (1 2, 3 4)"),
        ("lat;lon;accuracy", "1;2;5 dB"),
        ("noise", "60 dBC"),
    ],
)
def test_a_cell_in_a_wrong_notation_or_unit_rejects_its_row(read_content, header, cells):
    batch = read_content("t.csv", f"time;{header}\n{START_S};{cells}\n")
    assert (len(batch.samples), list(get_rejection_reasons(batch))) == (0, [2])


@pytest.mark.parametrize(
    ("header", "cell", "field", "expected_value"),
    [
        ("speed", "18 km/h", "speed_mps", 5),
        ("Speed (km/h)", "18 km/h", "speed_mps", 5),
        ("Speed (knots)", "9,72", "speed_mps", 5),
        ("gps_speed_mph", "11.185", "speed_mps", 5),
        ("accuracy", "±100 ft", "accuracy_m", 30.48),
        ("Accuracy (ft)", "100", "accuracy_m", 30.48),
        ("noise", "55,5 dB(A)", "noise_db", 55.5),
        ("light", "300lx", "light_lux", 300),
    ],
)
def test_units_are_converted(read_content, header, cell, field, expected_value):
    text = f"time;{header}\n{START_S};{cell}\n"
    for columns in ({}, {field: header}):
        value = read_content("t.csv", text, columns=columns).samples[field].item()
        assert value == pytest.approx(expected_value, abs=0.001)


@pytest.mark.parametrize(
    "header",
    [
        "LAeq;LAeq_dt;LAFmax_dt",
        "LAeq(t);LAeq(1s);LZeq(1s)",
        "noise_LA_min;noise_LAeq;noise_LA95",
        "LAF;LAeq,15min [dB];LCeq",
        "Leq 100 Hz;Leq A;Leq C",
        "Signal (dB);Sound pressure level (dB);Peak (dB)",
        "Max dBA;Avg dBA;31.5",
        "Running LAeq;LAS;battery_level",
    ],
)
def test_the_level_of_each_interval_is_chosen(read_content, caplog, header):
    caplog.set_level(logging.INFO)
    batch = read_content("t.csv", f"time;{header}\n{START_S};40;50;60\n")
    assert batch.samples["noise_db"].to_list() == [50]
    assert f"noise_db is read from {header.split(';')[1]}, not from" in caplog.text


@pytest.mark.parametrize(
    ("header", "cells", "unread_headers"),
    [
        ("lat,lon,LAFmax", "1,2,80", "LAFmax"),
        ("lat,lon,LAeq left,LAeq right", "1,2,50,60", "LAeq left, LAeq right"),
        ("lat,lon,level", "1,2,50", "level"),
        ("noise,easting,northing", "50,1,2", "easting, northing"),
        ("noise,start_lat,start_lon", "50,1,2", "start_lat, start_lon"),
        ("noise,location", "50,E 691.5 N 5341.5", "location"),
        ("noise,φ,λ", "50,48.123456,11.123456", "φ, λ"),
    ],
)
def test_an_unread_position_or_level_is_reported(
    read_content, caplog, header, cells, unread_headers
):
    record = dict(zip(f"time,{header}".split(","), f"{START_S},{cells}".split(","), strict=True))
    for text in (f"time,{header}\n{START_S},{cells}\n", json.dumps(record)):
        caplog.clear()
        assert len(read_content("t.txt", text).samples) == 1
        assert f"none of {unread_headers} is read as the" in caplog.text


@pytest.mark.parametrize("is_running", [True, False])
def test_a_running_average_is_recognized_by_its_values(read_content, is_running):
    spl_db = pl.Series([80.0] * 5 + [50.0, 54.0] * 20)
    running_db = 10 * ((10 ** (spl_db / 10)).cum_sum() / pl.Series(range(1, 46))).log10()
    leq_db = (running_db if is_running else spl_db + 1).round(1)
    table = pl.DataFrame({"time": range(START_S, START_S + 45), "Leq": leq_db, "SPL": spl_db})
    levels_db = read_content("t.csv", table.write_csv()).samples["noise_db"]
    assert levels_db.to_list() == (spl_db if is_running else leq_db).to_list()


def test_other_columns_are_ignored_without_a_message(read_content, caplog):
    caplog.set_level(logging.INFO)
    header = "time,lat,lon,battery_level,noise_source,long_name,location,signal_db,max_speed"
    read_content("t.csv", f"{header}\n{START_S},1,2,80,traffic,x,Kitchen,-70,3\n")
    assert not caplog.records


def test_a_header_in_another_encoding_is_named_as_the_cause(read_content):
    with pytest.raises(HubbubError, match=r"its header .*--encoding"):
        read_content("t.csv", f"Zeit;Breite;Länge\n{START_S};1;2\n".encode("cp1252"))


def test_a_table_whose_only_position_is_unusable_is_refused(read_content):
    with pytest.raises(HubbubError, match=r"easting, northing .*--column lat=HEADER"):
        read_content("t.csv", f"time,accuracy,easting,northing\n{START_S},5,1,2\n")


def test_mode_and_indoor_are_missing_unless_they_are_statements(read_content):
    text = f"time,noise,mode,indoor\n{START_S},50,Bus,yes\n{START_S},50,3D,0.7\n"
    samples = read_content("t.csv", text).samples
    assert samples["mode", "indoor"].rows() == [("road", True), (None, None)]


LOGS = {
    "Traccar": (
        "id,deviceId,serverTime,deviceTime,fixTime,valid,latitude,longitude,speed\n"
        "1,3,x,x,2024-03-14 19:00:00,true,1,2,9.71922\n",
        {"device": "3", "lat": 1, "lon": 2, "speed_mps": 5},
    ),
    "Traccar's forwarded JSON": (
        '{"position": {"deviceTime": "x", "fixTime": "2024-03-14T10:00:00Z", "latitude": 1,'
        ' "longitude": 2, "speed": 9.71922}, "device": {"id": 3}}',
        {"device": "3", "lat": 1, "lon": 2, "speed_mps": 5},
    ),
    "GPSLogger's GPX": (
        '<gpx creator="GPSLogger 131"><trkpt lat="1" lon="2"><time>2024-03-14T10:00:00Z</time>'
        "<speed>0.0</speed><src>network</src></trkpt></gpx>",
        {"lat": 1, "lon": 2},
    ),
    "BasicAirData": (
        "type,date time,latitude,longitude,accuracy(m),speed(m/s),sat_used,sat_inview\n"
        "T,2024-03-14 10:00:00,1,2,4,5,9,9\n",
        {"lat": 1, "lon": 2, "accuracy_m": 4, "speed_mps": 5},
    ),
    "Columbus": (
        "INDEX,TAG,DATE,TIME,LATITUDE N/S,LONGITUDE E/W,HEIGHT,SPEED,HEADING\n"
        "1\0\0,T,240314,100000,01.000000N,002.000000W,5\0,18\0\0,0\0\n",
        {"lat": 1, "lon": -2, "speed_mps": 5},
    ),
    "Sensor.Community": (
        "sensor_id;sensor_type;location;lat;lon;timestamp;noise_LAeq;noise_LA_max\n"
        "77;Laerm;9;1.000;2.000;2024-03-14T10:00:00;51.5;70\n",
        {"device": "77", "lat": 1, "lon": 2, "noise_db": 51.5},
    ),
    "XL2": (
        "XL2 Broadband Logging:\t\ta\n\n# Time\n\tStart:\t2024-03-14, 18:59:00\n\n"
        "# Broadband LOG Results\n\tDate  \tTime  \tTimer \tLAeq_dt \tLAeq\n"
        "\t[YYYY-MM-DD]\t[hh:mm:ss]\t[hh:mm:ss]\t[dB]  \t[dB]\n"
        "\t2024-03-14  \t19:00:00  \t00:01:00  \t51.5  \t70.0\n\n"
        "# Broadband LOG Results over whole log period\n"
        "\t2024-03-14  \t19:01:00  \t00:01:00  \t70.0  \t70.0\n",
        {"noise_db": 51.5},
    ),
    "OpeNoise": (
        "DataTime    \tdB(A)\t16\t31.5\n2024/03/14 19:00:00\t51.5\t40.0\t41.0\n",
        {"noise_db": 51.5},
    ),
}


@pytest.mark.parametrize("source", LOGS)
def test_a_known_logger_is_read_with_its_units_and_time_zone(read_content, source):
    text, expected_fields = LOGS[source]
    batch = read_content("t.txt", text, timezone="Asia/Tokyo")
    (sample,) = get_sample_dicts(batch)
    assert (sample.pop("time"), len(batch.rejected)) == (START_TIME, 0)
    assert sample == pytest.approx({"device": "t"} | expected_fields, abs=1e-4)


def test_input_timezone_overrides_the_zone_of_a_known_logger(read_content):
    batch = read_content("t.csv", LOGS["Columbus"][0], input_timezone="Europe/Paris")
    assert batch.samples["time"][0] == parse_utc("2024-03-14 09:00")


def test_an_invalid_traccar_fix_is_rejected(read_content):
    batch = read_content("t.csv", LOGS["Traccar"][0].replace("true", "false"))
    assert get_rejection_reasons(batch) == {2: "the tracker marked the fix as invalid"}
