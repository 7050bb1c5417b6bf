"""The device names that files get from their paths."""

import json
from pathlib import PurePath

import pytest
from click.testing import CliRunner

from hubbub.cli import hubbub
from stream_processor.formats.devices import DeviceNamer
from tests.support.files import (
    build_zip,
    get_rejection_reasons,
    get_sample_dicts,
    read_combined_batch,
    write_file,
)

START_S = 1_710_410_400


def derive_names(paths):
    paths = [PurePath("/study", path) for path in paths]
    namer = DeviceNamer(paths)
    return [namer.derive_name(path).name for path in paths]


def build_track(lat, start_s=START_S):
    return "time,lat,lon\n" + "".join(f"{start_s + 300 * step},{lat},2\n" for step in range(12))


ONE_DEVICE_PATHS = """
    20260302.gpx | 2026-03-02.csv.gz | 02.03.2026.csv | 3-2-2026.csv | 02032026.csv | 260302.csv
    gps/2026-03-02 22_00_00+00_00.csv | 2026-03-14-101500.txt | 20260302T101500Z.gpx
    20260302-101500.txt | 20260302_2.gpx | 2026-03-02_10-15_Mon.gpx | 1772488800.csv
    1772488800000.json | 2026/03/02.gpx | 2026/03/02/22.csv | 2026-03-02/2200.csv | 22-00.csv
    22h.csv | 2026-03.csv | 2026-W10.csv | 2 March 2026.gpx | Mar 2, 2026.gpx | March.csv
    Monday.gpx | day1.gpx | week 2/day 3.gpx | date=2026-03-02/part-00001.snappy.parquet
    Records.json | Records (1).json | Zeitachse.json | location-history.json | Timeline copy.json
    Takeout/Location History (Timeline)/Semantic Location History/2026/2026_MAY.json
    takeout-20260302T101500Z-001.zip/Takeout/Timeline Edits.json | Track 001.gpx | track_7.gpx
    Track_2026-03-02 101500.gpx | Morning_Run.gpx | activity_12345678901.tcx | Current.gpx
    Garmin/Activity/A3C81234.FIT | workout-routes/route_2026-03-02_10.15am.gpx
    gpslogger_20260302.gpx | 2026-02-06_SLM_000_123_Log.txt | xl2_123_Log.txt | export.xml
    2026-03-02_1234567890_To the lake.gpx | 12345678901_ACTIVITY.fit | G3C81234.FIT | GPS00012.TXT
    Running_2026-03-02T10_15_00.gpx | DATA0001.CSV
    data.xlsx/Sheet2.sheet | ann-2026-03-02.gpx | 20260302_ann.gpx | ann_day2.gpx
    ann (2).gpx | ann monday.gpx | ann_gps.csv | noise-ann.csv
"""


def test_dates_times_and_default_names_name_no_device():
    names = [
        name.strip() for line in ONE_DEVICE_PATHS.strip().split("\n") for name in line.split("|")
    ]
    devices = derive_names(f"ann/{name}" for name in names)
    assert {
        name: device for name, device in zip(names, devices, strict=True) if device != "ann"
    } == {}


@pytest.mark.parametrize(
    "name",
    [
        *("volunteer-7", "007", "12", "1042", "p01", "phone1", "jan", "May", "logan", "ann_gps"),
        *("Ana Silva", "356938035643809", "6y6s1w4g", "3f2a2026-0302-4e49-8514-f3a2a1fc576d"),
    ],
)
def test_any_other_file_name_is_the_device(name):
    assert derive_names([f"{name}.gpx", "ben.gpx"]) == [name, "ben"]


@pytest.mark.parametrize(
    ("paths", "expected_names"),
    [
        ("ann/Timeline.json ben/Timeline.json", "ann ben"),
        ("ann/phone.csv ann/watch.csv ben/phone.csv ben/watch.csv", "ann ann ben ben"),
        ("ann.zip/phone.csv ben.zip/phone.csv", "ann ben"),
        ("ann/Pixel/2026-03-02.gpx ben/Pixel/2026-03-02.gpx", "ann-Pixel ben-Pixel"),
        ("north/p1.csv north/p2.csv south/p1.csv", "north-p1 p2 south-p1"),
        ("2026-03-02/ann.gpx 2026-03-03/ann.gpx 2026-03-03/ben.gpx", "ann ann ben"),
        ("gps/ann.csv noise/ann.csv gps/ben.csv", "ann ann ben"),
        ("ann.gpx extra/ann.gpx ben.gpx", "ann ann ben"),
        ("p7_2026-03-02.gpx p7_2026-03-03.gpx p8_2026-03-02.gpx", "p7 p7 p8"),
        ("volunteer-7-20260302.gpx volunteer-8-20260302.gpx", "volunteer-7 volunteer-8"),
        ("ann/jan.csv ann/feb.csv ann/may.csv", "ann ann ann"),
        ("device=ann/part-0.parquet device=ben/part-0.parquet", "ann ben"),
    ],
)
def test_directories_separate_people_but_not_dates_or_sensors(paths, expected_names):
    assert derive_names(paths.split()) == expected_names.split()


def test_files_that_are_far_apart_at_the_same_time_are_separate_devices(tmp_path):
    tracks = [build_track(1), build_track(1.1), build_track(1), build_track(1.2, START_S + 3600)]
    for index, track in enumerate(tracks):
        write_file(tmp_path / f"ann/track{index}.csv", track)
    devices = read_combined_batch(tmp_path).samples["device"]
    assert devices.gather_every(12).to_list() == ["ann", "ann-2", "ann", "ann"]


def test_same_named_files_of_different_formats_are_checked_for_conflicts(tmp_path):
    write_file(tmp_path / "ann/phone.csv", build_track(1))
    write_file(tmp_path / "ben/phone.txt", build_track(2))
    assert set(read_combined_batch(tmp_path).samples["device"]) == {"phone", "phone-2"}


def test_same_named_files_in_nested_archives_are_separate_devices(tmp_path):
    members = {f"{name}.zip": build_zip({"phone.csv": build_track(1)}) for name in ("ann", "ben")}
    batch = read_combined_batch(write_file(tmp_path / "study.zip", build_zip(members)))
    assert batch.samples["device"].n_unique() == 2


def test_the_sensor_files_of_a_directory_are_merged(tmp_path):
    write_file(tmp_path / "ann/gps.csv", f"time,lat,lon\n{START_S},1,2\n")
    write_file(tmp_path / "ann/noise.csv", f"time,noise\n{START_S},60\n")
    write_file(tmp_path / "ben/noise.csv", f"time,noise\n{START_S},70\n")
    samples = read_combined_batch(tmp_path).samples["device", "lat", "noise_db"]
    assert samples.rows() == [("ann", 1, 60), ("ann", 1, 60), ("ben", None, 70)]


def test_beiwe_streams_without_positions_are_skipped(tmp_path):
    time = f"{START_S}000,2024-03-14T10:00:00.000"
    for stream, cells in (("gps", "latitude,longitude"), ("gyro", "x,y")):
        text = f"timestamp,UTC time,{cells},accuracy\n{time},1,2,3\n"
        write_file(tmp_path / f"p01/{stream}/2024-03-14 10_00_00+00_00.csv", text)
    batch = read_combined_batch(tmp_path)
    assert (batch.samples["device"].to_list(), len(batch.rejected)) == (["p01"], 0)


def test_an_empty_device_column_is_ignored_and_an_empty_cell_is_named_as_the_cause(read_content):
    text = f"device,time,noise\n,{START_S},50\n"
    assert get_sample_dicts(read_content("ann.csv", text))[0]["device"] == "ann"
    batch = read_content("ann.csv", f"{text}ben,{START_S},50\n")
    assert get_rejection_reasons(batch)[2].startswith("the device is missing")


def test_replay_publishes_no_poi_from_daily_files_and_summarizes_the_devices(tmp_path):
    for day in range(10, 18):
        track = build_track(1, START_S + 86_400 * (day - 14))
        write_file(tmp_path / f"input/ann/202403{day}.csv", track)
    write_file(tmp_path / "input/volunteer-7.csv", build_track(3))
    write_file(tmp_path / "input/z.csv", f"user,time,noise\nben,{START_S},50\n")
    result = CliRunner().invoke(hubbub, f"replay {tmp_path}/input --out {tmp_path}/out")
    assert (
        "Found 3 devices: 1 named by directory name (ann); 1 named by the files' content (ben);"
        " 1 named by file name (volunteer-7)."
    ) in result.output
    assert " 0 POIs" in result.output
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["devices"], summary["devices_named_by"]["file name"]) == (3, 1)


@pytest.mark.parametrize("rows", ["", "soon,50\n"])
def test_replay_fails_if_no_row_can_be_used(tmp_path, rows):
    path = write_file(tmp_path / "a.csv", f"time,noise\n{rows}")
    result = CliRunner().invoke(hubbub, f"replay {path} --out {tmp_path}/out")
    assert (result.exit_code, str(result.exception)) == (1, "the input has no row that can be used")
    assert (tmp_path / "out/rejected.csv").read_text().count("\n") == 1 + bool(rows)
