"""Reading of delimited and Parquet tables, including time and number formats."""

import csv
import gzip
import io
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hubbub
from edge_agent.errors import HubbubError
from edge_agent.rejections import RejectionCode
from stream_processor.formats import ReadOptions
from stream_processor.formats.tables import read_indoor_table, read_table
from stream_processor.formats.times import TimeReader
from tests.support.files import (
    get_rejection_reasons,
    get_sample_dicts,
    parse_utc,
    read_combined_batch,
    write_file,
)

CANONICAL_CSV = """device,time,lat,lon,accuracy_m,charging,activity,label
007,2024-03-14T10:00:00Z,52.52,-13.405,8.5,true,still,Café
NA,2024-03-14T15:05:00Z,52.521,-13.406,1200.5,false,vehicle,
"""
EXPECTED = [
    {"device": "007", "time": parse_utc("2024-03-14 10:00"), "lat": 52.52, "lon": -13.405}
    | {"accuracy_m": 8.5, "charging": True, "activity": "still", "label": "Café"},
    {"device": "NA", "time": parse_utc("2024-03-14 15:05"), "lat": 52.521, "lon": -13.406}
    | {"accuracy_m": 1200.5, "charging": False, "activity": "vehicle"},
]
HEADER, FIRST_ROW, SECOND_ROW = CANONICAL_CSV.splitlines()
DECIMAL_COMMA_CSV = CANONICAL_CSV.replace(",", ";").replace(".", ",")
QUOTED_CSV = "\n".join(
    ",".join(f'"{cell}"' for cell in line.split(",")) for line in CANONICAL_CSV.splitlines()
)
VARIANTS = {
    "clean": CANONICAL_CSV,
    "byte-order mark": "\ufeff" + CANONICAL_CSV,
    "UTF-16": CANONICAL_CSV.encode("utf-16"),
    "units in cells": CANONICAL_CSV.replace("8.5", "8.5 m").replace("1200.5", "1200.5m"),
    "a row of units": CANONICAL_CSV.replace("label\n", "label\n,[UTC],[deg],[deg],[m],,,\n"),
    "Windows": CANONICAL_CSV.replace("\n", "\r\n"),
    "old Mac": CANONICAL_CSV.replace("\n", "\r"),
    "tabs": CANONICAL_CSV.replace(",", "\t"),
    "bars": CANONICAL_CSV.replace(",", "|"),
    "spaces after commas": CANONICAL_CSV.replace(",", ", "),
    "quoted": QUOTED_CSV,
    "quoted, with spaces": QUOTED_CSV.replace(",", ", "),
    "decimal commas": DECIMAL_COMMA_CSV,
    "thousands points": DECIMAL_COMMA_CSV.replace("1200,5", "1.200,5"),
    "thousands spaces": DECIMAL_COMMA_CSV.replace("1200,5", "1\u00a0200,5"),
    "thousands commas": CANONICAL_CSV.replace("1200.5", '"1,200.5"'),
    "typographic minus": CANONICAL_CSV.replace("-13", "\u221213"),
    "title": "Walks, spring 2024,,,,,,\nExported,2024-03-15\n\n" + CANONICAL_CSV,
    "Excel's hint": "sep=;\n" + DECIMAL_COMMA_CSV,
    "empty rows": f"\n{HEADER}\n\n{FIRST_ROW}\n   \n,,,,,,,\n{SECOND_ROW}\n,,,,,,,\n\n",
    "trailing separators": CANONICAL_CSV.replace("\n", ",\n"),
    "synonyms": CANONICAL_CSV.replace(
        HEADER, "User ID,Timestamp,Latitude,LNG ,Accuracy (m),Is Charging,ACTIVITY,Label"
    ),
    "an index": f",{HEADER}\n0,{FIRST_ROW}\n1,{SECOND_ROW}",
    "value synonyms": CANONICAL_CSV.replace("true", "YES").replace("vehicle", "IN_VEHICLE"),
    "combining accents": CANONICAL_CSV.replace("é", "e\u0301"),
    "separate date and time columns": CANONICAL_CSV.replace("time", "date,time").replace(
        "14T", "14,"
    ),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_table_variant_yields_the_canonical_samples(read_content, variant):
    batch = read_content("t.csv", VARIANTS[variant])
    assert get_sample_dicts(batch) == EXPECTED
    assert batch.rejected.is_empty()


def test_each_invalid_row_is_rejected_alone_with_its_line_number(read_content, any_block_size):
    rows = [
        "time,lat,lon,noise_db,label",
        "1710410400,1,2,50,",
        "",
        '1710410401,1,2,50,"two',
        'lines"',
        "1710410402,1,2",
        "1710410403,1,2,50,x,y",
        '1710410404,1,2,50,"never closed',
        '1710410405,1,2,NaN,5" nail',
        "1710410406,north,2,50,",
        "1710410407,NaN,NaN,50,",
        "soon,1,2,50,",
        "86400,1,2,50,",
        "1710410408,0,0,50,",
        "1710410409,51.48,0,n/a,",
    ]
    batch = read_content("t.csv", "\n".join(rows))
    assert batch.samples.select("noise_db", "label").rows() == [
        (50, None),
        (50, "two\nlines"),
        (None, '5" nail'),
        (None, None),
    ]
    assert get_rejection_reasons(batch) == {
        6: "the row has 3 fields where 5 are expected",
        7: "the row has 6 fields where 5 are expected",
        8: "a quote in the row is not closed properly",
        10: "lat 'north' cannot be read as a number",
        11: RejectionCode.INVALID_LAT.message,
        12: RejectionCode.INVALID_TIME.message,
        13: RejectionCode.TIME_TOO_EARLY.message,
        14: RejectionCode.NULL_POSITION.message,
    }


@given(
    st.lists(st.text('ab ,;"\n', min_size=1, max_size=8).map("x{}x".format), min_size=1),
    st.sampled_from(",;\t|"),
)
def test_labels_written_by_the_csv_module_round_trip(tmp_path_factory, labels, separator):
    text = io.StringIO()
    rows = [("time", "label"), *((1710410400 + index, label) for index, label in enumerate(labels))]
    csv.writer(text, delimiter=separator).writerows(rows)
    batch = read_combined_batch(
        write_file(tmp_path_factory.getbasetemp() / "labels.csv", text.getvalue())
    )
    assert batch.samples["label"].to_list() == labels


@pytest.mark.parametrize(
    "text",
    [
        "1710424800",
        "1710424800000",
        "1710424800000000000",
        "1.7104248e9",
        " 1710424800,0",
        "2024-03-14T14:00:00.000Z",
        "2024-03-14 19:30:00+05:30",
        "2024-03-14T09:00-0500",
        "2024-03-14 14:00:00 UTC",
        "2024-03-14 15:00:00",
        "2024-03-14T15:00",
        "2024/3/14 15:00",
        "20240314T140000Z",
        "20240314150000",
        "Thu Mar 14 2024 15:00:00 GMT+0100 (Central European Standard Time)",
        "Thu Mar 14 15:00:00 CET 2024",
        "2024-03-14T15:00:00+01:00[Europe/Paris]",
        "'14/03/2024 15h00",
        "20240314_150000",
        "2024-03-14 15:00:00:000",
        "2024-03-14 07:00:00 PDT",
        "2024-03-14 14:00:00 +0000",
        "14/03/2024 15:00",
        "3/14/24 3:00:00 PM",
        "14-03-24 15:00:00",
        "14.03.2024 15:00",
        "14 Mar 2024 15:00",
        "March 14, 2024 3:00 pm",
        "Thu, 14 Mar 2024 14:00:00 GMT",
        "Thu Mar 14 14:00:00 +0000 2024",
    ],
)
def test_every_time_format_parses_to_the_same_instant(text):
    assert TimeReader("Europe/Paris").parse_times(pl.Series([text, None])).to_list() == [
        1710424800000,
        None,
    ]


@pytest.mark.parametrize("text", ["2024-02-30 10:00", "10:00", "14/03/2024 25:00", "NaN", "x"])
def test_an_invalid_time_parses_to_null(text):
    assert TimeReader("Europe/Paris").parse_times(pl.Series([text])).to_list() == [None]


def test_an_ambiguous_date_requires_the_date_order_option(read_content):
    text = "time,lat,lon\n03/04/2026 10:00,1,2\n"
    with pytest.raises(HubbubError, match=r"t\.csv: .*03/04/2026.*--date-order"):
        read_content("t.csv", text)
    assert read_content("t.csv", text, date_order="mdy").samples["time"][0] == parse_utc(
        "2026-03-04 10:00"
    )
    unambiguous_batch = read_content("t.csv", text + "13/04/2026 10:00,1,2\n")
    assert unambiguous_batch.samples["time"][0] == parse_utc("2026-04-03 10:00")


@pytest.mark.parametrize("start", ["2024-10-26 23:00", "2024-03-30 23:00"])
@pytest.mark.parametrize("step_min", [10, 60])
@pytest.mark.parametrize("direction", [1, -1], ids=["oldest first", "newest first"])
def test_local_times_are_correct_across_a_dst_transition(
    read_content, any_block_size, start, step_min, direction
):
    times = [parse_utc(start) + timedelta(minutes=minutes) for minutes in range(0, 240, step_min)]
    times = times[::direction]
    paris = ZoneInfo("Europe/Paris")
    rows = [f"{device},{time.astimezone(paris):%F %T},50" for time in times for device in "ab"]
    batch = read_content("t.csv", "\n".join(["device,time,noise", *rows]), timezone="Europe/Paris")
    assert batch.samples["time"].to_list() == [time for time in times for _ in "ab"]


def test_a_date_in_the_file_name_gives_the_date_order(read_content):
    batch = read_content("2026-03-04-100000.csv", "time,noise\n03/04/2026 10:00,50\n")
    assert batch.samples["time"][0] == parse_utc("2026-03-04 10:00")


@pytest.mark.parametrize("time", ["45365.41667", "1.71041E+09"])
def test_a_time_in_a_lossy_spreadsheet_format_is_rejected(read_content, time):
    assert (
        "spreadsheet"
        in get_rejection_reasons(read_content("t.csv", f"time,Level (dB)\n{time},50"))[2]
    )


@pytest.mark.parametrize(
    ("text", "expected_time"),
    [
        ("time,noise\n2024-03-14 10:00,50", "2024-03-14 01:00"),
        ("Time (UTC),noise\n2024-03-14 10:00,50", "2024-03-14 10:00"),
        ("Time (UTC+1),noise\n2024-03-14 10:00,50", "2024-03-14 09:00"),
        ('"Date Time, GMT-03:30",noise\n2024-03-14 10:00,50', "2024-03-14 13:30"),
        ("time,timezone,noise\n2024-03-14 10:00,America/Toronto,50", "2024-03-14 14:00"),
        ("time,utc_offset,noise\n2024-03-14 10:00,+05:30,50", "2024-03-14 04:30"),
        ("time,timezone,noise\n2024-03-14 10:00,local,50", "2024-03-14 01:00"),
        ("utc_time,timezone,noise\n2024-03-14 10:00,America/Toronto,50", "2024-03-14 10:00"),
        ("UTC date,UTC time,noise\n20240314,100000,50", "2024-03-14 10:00"),
        ("Start date,Start time,LAeq\n2024-03-14,24:00:00,50", "2024-03-14 15:00"),
        ('{"utc_time": "2024-03-14 10:00", "noise": 50}', "2024-03-14 10:00"),
    ],
)
def test_a_zone_that_the_file_states_overrides_the_timezone(read_content, text, expected_time):
    for options in ({"timezone": "Asia/Tokyo"}, {"input_timezone": "Asia/Tokyo"}):
        assert read_content("t.csv", text, **options).samples["time"][0] == parse_utc(expected_time)


def test_an_ambiguous_comma_in_a_number_is_rejected(read_content):
    text = "time;light\n1710410400;1,200\n"
    assert get_rejection_reasons(read_content("t.csv", text)) == {
        2: "light_lux '1,200' cannot be read as a number"
    }
    assert read_content("t.csv", text + "1710410401;3,5").samples["light_lux"].to_list() == [
        1.2,
        3.5,
    ]


def test_other_headers_are_mapped_or_ignored(read_content):
    text = "who,recorded_at,lat,lon,Speed (km/h),activity\nann,1710410400,1,2,36,shopping\n"
    with pytest.raises(HubbubError, match=r"among who, recorded_at.*--column time=HEADER"):
        read_content("t.csv", text)
    columns = {"time": "recorded_at", "device": "WHO", "activity": ""}
    assert get_sample_dicts(read_content("t.csv", text, columns=columns)) == [
        {
            "device": "ann",
            "time": parse_utc("2024-03-14 10:00"),
            "lat": 1,
            "lon": 2,
            "speed_mps": 10,
        }
    ]
    with pytest.raises(HubbubError, match="no file has a column called Lvl"):
        read_content("t.csv", text, columns=columns | {"noise_db": "Lvl"})
    with pytest.raises(HubbubError, match="no column for device"):
        read_content("t.csv", text, columns=columns | {"device": "whom"})


@pytest.mark.parametrize(
    ("header", "expected_message"),
    [
        ("time,foo,bar", "no column for a position or a sensor"),
        ("time,lat,bar", "no column for lon"),
        ("time,x_m,y_m", "hubbub flows"),
        ("time,noise,noise", "two columns are called noise"),
    ],
)
def test_a_table_that_would_be_misread_is_refused(read_content, header, expected_message):
    with pytest.raises(HubbubError, match=expected_message):
        read_content("t.csv", f"{header}\n1710410400,1,2\n")


@pytest.mark.parametrize(("ids", "devices"), [("1122", ["1", "1", "2", "2"]), ("1234", ["t"] * 4)])
def test_an_id_names_a_device_only_if_it_repeats(read_content, ids, devices):
    rows = [f"{id_},171041040{index},50" for index, id_ in enumerate(ids)]
    assert (
        read_content("t.csv", "\n".join(["id,time,noise", *rows])).samples["device"].to_list()
        == devices
    )


def test_non_utf8_text_requires_the_encoding_option(read_content):
    assert (
        "--encoding"
        in get_rejection_reasons(read_content("t.csv", CANONICAL_CSV.encode("cp1252")))[2]
    )
    with pytest.raises(HubbubError, match="--encoding utf-16"):
        read_content("t.csv", CANONICAL_CSV.encode("utf-16-le"))
    for encoding in ("cp1252", "utf-16"):
        assert (
            get_sample_dicts(
                read_content("t.csv", CANONICAL_CSV.encode(encoding), encoding=encoding)
            )
            == EXPECTED
        )


def test_foursquare_is_read_with_and_without_a_header(read_content):
    row = [
        "12",
        "a" * 24,
        "b" * 24,
        "Bar",
        "35.7",
        "139.6",
        "540",
        "Tue Apr 03 18:17:18 +0000 2012",
    ]
    header = "userId,venueId,venueCategoryId,venueCategory,latitude,longitude,timezoneOffset"
    for text in ("\t".join(row), f"{header},utcTimestamp\n{','.join(row)}"):
        assert get_sample_dicts(read_content("tokyo.txt", text)) == [
            {"device": "12", "time": parse_utc("2012-04-03 18:17:18")}
            | {"lat": 35.7, "lon": 139.6, "label": "Bar"}
        ]


def test_a_parquet_int96_time_keeps_its_time_zone(read_content):
    time = parse_utc("2024-03-14T10:00")
    file = io.BytesIO()
    table = pl.DataFrame({"time": [time], "lat": [1], "lon": [2]})
    table.write_parquet(file, use_pyarrow=True, pyarrow_options={"flavor": "spark"})
    batch = read_content("t.parquet", file.getvalue(), timezone="Asia/Tokyo")
    assert batch.samples["time"].to_list() == [time]


def test_parquet_keeps_its_types_and_may_be_gzipped(read_content):
    file = io.BytesIO()
    naive_time = datetime(2024, 3, 14, 19, tzinfo=UTC).replace(tzinfo=None)
    table = {"uid": [7, 7], "datetime": [naive_time, naive_time], "lat": [1.5, 99.0], "lng": [2, 2]}
    pl.DataFrame(table).write_parquet(file)
    for content in (file.getvalue(), gzip.compress(file.getvalue())):
        batch = read_content("t [1].parquet", content, timezone="Asia/Tokyo")
        assert get_sample_dicts(batch) == [
            {"device": "7", "time": parse_utc("2024-03-14 10:00"), "lat": 1.5, "lon": 2}
        ]
        assert get_rejection_reasons(batch) == {2: RejectionCode.INVALID_LAT.message}


def test_read_drops_duplicates_and_logs_rejected_rows(tmp_path, caplog):
    path = write_file(tmp_path / "t.csv", CANONICAL_CSV + FIRST_ROW.replace("8.5", "9") + "\nx,y\n")
    assert hubbub.read(str(path))["accuracy_m"].to_list() == [8.5, 1200.5]
    assert "line 5" in caplog.text
    with pytest.raises(HubbubError, match="before the year 2000"):
        hubbub.read(write_file(path, "time,noise\n5,50"))


def test_read_table_infers_column_types(tmp_path):
    text = "Survey\n\ndevice;code;n;x;ok;note\n1;007;1;1,5;TRUE;a\n2;010;NA;2;false;NA\n"
    assert read_table(write_file(tmp_path / "t.csv", text)).to_dict(as_series=False) == {
        "device": ["1", "2"],
        "code": ["007", "010"],
        "n": [1, None],
        "x": [1.5, 2.0],
        "ok": [True, False],
        "note": ["a", "NA"],
    }


@pytest.mark.parametrize("text", [" 1.5e0\t 2\t\n 3\t 4\t\n", "1.5  2\n  3 4\n"])
def test_a_table_of_numbers_needs_no_header(tmp_path, text):
    table = read_table(write_file(tmp_path / "t.txt", text))
    assert table.to_dict(as_series=False) == {"column_1": [1.5, 3.0], "column_2": [2, 4]}


@pytest.mark.parametrize(
    ("text", "headers"),
    [
        ("5.1,3.5,setosa\n4.9,3,setosa\n", ["column_1", "column_2", "column_3"]),
        ("town,2019,2020\na,1,2\nb,3,4\n", ["town", "2019", "2020"]),
        ("Sizes,,\n,b,c\n0,1,2\n1,3,4\n", ["column_1", "b", "c"]),
    ],
)
def test_no_data_row_is_mistaken_for_the_header(tmp_path, text, headers):
    table = read_table(write_file(tmp_path / "t.csv", text))
    assert (table.columns, len(table)) == (headers, 2)


def test_any_table_with_a_ragged_row_is_refused(tmp_path):
    with pytest.raises(HubbubError, match=r"t\.csv: line 3: the row has 3 fields"):
        read_table(write_file(tmp_path / "t.csv", "a,b\n1,2\n1,2,3\n4,5\n"))


def test_indoor_rows_without_a_valid_position_are_rejected(tmp_path):
    text = "Person;Timestamp;X;Y;Floor\n01;1300000000,8;1,5;2;F1\n01;1300000001;;2;F1\n"
    text += "01;1300000002;3e38;2;F1\n"
    rows, rejected = read_indoor_table(write_file(tmp_path / "t.csv", text), ReadOptions())
    assert rows.rows() == [("01", parse_utc("2011-03-13 07:06:40.8"), 1.5, 2.0, "F1")]
    assert rejected["line"].to_list() == [3, 4]
