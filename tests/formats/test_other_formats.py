"""Reading of KML, TCX, FIT, NMEA, Apple Health and workbooks."""

import io
import struct
from datetime import timedelta
from functools import reduce
from operator import xor

import pytest
import xlsxwriter
from fitdecode.utils import compute_crc

from stream_processor.formats.tables import read_table
from tests.support.files import (
    build_zip,
    get_rejection_reasons,
    get_sample_dicts,
    parse_utc,
    read_combined_batch,
    write_file,
)

START_TIME = parse_utc("2024-03-14 10:00")
FIXES = [(START_TIME, -33.5, 151.25), (START_TIME + timedelta(minutes=1), -33.75, 151.5)]


def build_fit(fixes):
    """Encode `record` messages with a timestamp and a position, and one without a position."""
    fields = [(253, 4, 0x86), (0, 4, 0x85), (1, 4, 0x85)]
    body = struct.pack("<BBBHB", 0x40, 0, 0, 20, len(fields)) + b"".join(map(bytes, fields))
    for time, lat, lon in fixes:
        fit_time = int((time - parse_utc("1989-12-31")).total_seconds())
        body += struct.pack(
            "<BIii", 0, fit_time, round(lat * 2**31 / 180), round(lon * 2**31 / 180)
        )
    body += struct.pack("<BIii", 0, fit_time + 1, 2**31 - 1, 2**31 - 1)
    content = struct.pack("<BBHI4s", 12, 16, 2100, len(body), b".FIT") + body
    return content + struct.pack("<H", compute_crc(content))


def build_sentence(body):
    return f"${body}*{reduce(xor, body.encode()):02X}\r\n"


def build_workbook(sheets):
    file = io.BytesIO()
    options = {"default_date_format": "yyyy-mm-dd hh:mm", "remove_timezone": True}
    with xlsxwriter.Workbook(file, options) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index + 1, 1, row)
    return file.getvalue()


def build_kml(body):
    namespaces = (
        'xmlns="http://www.opengis.net/kml/2.2" xmlns:gx="http://www.google.com/kml/ext/2.2"'
    )
    return f'\n<?xml version="1.0" encoding="UTF-8"?>\n<!-- <a> --><kml {namespaces}>{body}</kml>'


KML_TRACK = build_kml(
    "<Placemark><gx:Track>"
    + "".join(f"<when>{time:%FT%TZ}</when>" for time, _, _ in FIXES)
    + "".join(f"<gx:coord>{lon} {lat} 5</gx:coord>" for _, lat, lon in FIXES)
    + "</gx:Track></Placemark>"
)
KML_POINTS = "".join(
    f"<Placemark><TimeStamp><when>{time:%FT%TZ}</when></TimeStamp>"
    f"<Point><coordinates> {lon}, {lat},0 </coordinates></Point></Placemark>"
    for time, lat, lon in FIXES
)
KML_LINE = (
    "<Placemark><LineString><coordinates>151.25,-33.5 151.3,-33.6 151.5,-33.75</coordinates>"
    "</LineString><TimeSpan><begin>2024-03-14T10:00:00Z</begin><end>2024-03-14T10:01:00Z</end>"
    "</TimeSpan></Placemark>"
)
TCX_POINTS = "".join(
    f"<Trackpoint><Time>{time:%FT%TZ}</Time><Position><LatitudeDegrees>{lat}</LatitudeDegrees>"
    f"<LongitudeDegrees>{lon}</LongitudeDegrees></Position></Trackpoint>"
    for time, lat, lon in FIXES
)
TCX = f'<TrainingCenterDatabase xmlns="urn:a">{TCX_POINTS}</TrainingCenterDatabase>'
NMEA_BODIES = [
    "GPRMC,095900.00,V,,,,,,,140324,,,N",
    "GPGGA,100000.00,3330.000,S,15115.000,E,1,08,0.9,5,M,4,M,,",
    "GPRMC,100000.00,A,3330.000,S,15115.000,E,9.72,0.0,140324,,,A",
    "GNRMC,100100.00,A,3345.000,S,15130.000,E,,,140324,,,A",
]
SHEET = [["Walks"], ["Time (UTC)", "Latitude", "Longitude"], *FIXES]
FILES = {
    "a.kml": KML_TRACK.encode(),
    "utf16.kml": KML_TRACK.replace("UTF-8", "UTF-16").encode("utf-16"),
    "points.kml": build_kml(KML_POINTS).encode(),
    "line.kml": build_kml(KML_LINE).encode(),
    "a.kmz": build_zip({"doc.kml": KML_TRACK}),
    "a.tcx": TCX.encode(),
    "a.fit": build_fit(FIXES),
    "a.nmea": "".join(map(build_sentence, NMEA_BODIES)).encode(),
    "a.xlsx": build_workbook({"Sheet1": SHEET}),
    "sheets.xlsx": build_workbook({"Notes": [["A pilot study"]], "Empty": [], "Data": SHEET}),
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_yields_the_same_fixes(read_content, any_block_size, name):
    batch = read_content(f"ann/{name}", FILES[name], timezone="Asia/Tokyo")
    assert batch.samples["time", "lat", "lon"].rows() == [
        (time, pytest.approx(lat), pytest.approx(lon)) for time, lat, lon in FIXES
    ]
    assert batch.rejected.is_empty()
    assert batch.samples["device"][0] in ("ann", name.partition(".")[0])


def test_nmea_speed_is_in_knots_and_a_wrong_checksum_rejects_its_line(read_content):
    batch = read_content("a.nmea", FILES["a.nmea"].replace(b"3345", b"3346"))
    assert batch.samples["speed_mps"].to_list() == [pytest.approx(5, abs=0.01)]
    assert (list(get_rejection_reasons(batch)), batch.skipped) == ([4], 1)


def test_a_truncated_fit_file_keeps_its_complete_records(tmp_path):
    write_file(tmp_path / "b.fit", FILES["a.fit"])
    write_file(tmp_path / "a.fit", FILES["a.fit"][:-20])
    batch = read_combined_batch(tmp_path)
    assert batch.samples["device"].to_list() == ["a", "b", "b"]
    assert "truncated" in get_rejection_reasons(batch)[None]


def test_apple_health_gives_environmental_levels_only(read_content):
    records = "".join(
        f'<Record type="HKQuantityTypeIdentifier{kind}AudioExposure" value="{level_db}"'
        ' startDate="2024-03-14 11:00:00 +0100"/>'
        for kind, level_db in (("Headphone", 80), ("Environmental", 61.5))
    )
    text = (
        f'<?xml version="1.0"?><!DOCTYPE HealthData [<!ATTLIST ]><HealthData>{records}</HealthData>'
    )
    batch = read_content("ann/export.zip", build_zip({"apple_health_export/export.xml": text}))
    assert get_sample_dicts(batch) == [{"device": "ann", "time": START_TIME, "noise_db": 61.5}]


def test_a_workbook_keeps_its_row_numbers_and_joins_dates_with_times(read_content):
    rows = [["user", "date", "time", "dBA"], [7, START_TIME.date(), "10:00", 50], [7, "", "x", 50]]
    batch = read_content("a.xlsx", build_workbook({"a": rows}))
    assert get_sample_dicts(batch) == [{"device": "7", "time": START_TIME, "noise_db": 50}]
    assert list(get_rejection_reasons(batch)) == [4]


@pytest.mark.parametrize("device", [None, "ann"])
def test_the_position_and_noise_sheets_of_a_workbook_are_merged(read_content, device):
    sheets = {"GPS": SHEET[:3], "Noise": [["time", "dBA"], [START_TIME, 50]]}
    batch = read_content("ann.xlsx", build_workbook(sheets), device=device)
    assert batch.samples["device", "lat", "noise_db"].rows() == [("ann", -33.5, 50)] * 2


def test_any_table_may_be_a_workbook(tmp_path):
    content = build_workbook({"a": [["name", "x"], ['a "b"', 1.5], ["c", 2]]})
    assert read_table(write_file(tmp_path / "a.xlsx", content)).rows() == [('a "b"', 1.5), ("c", 2)]
