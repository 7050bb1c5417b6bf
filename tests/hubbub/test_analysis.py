"""Tests of `hubbub.analyze`."""

import json
from dataclasses import MISSING, fields

import geopandas
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner
from polars.testing import assert_frame_equal

import hubbub
from hubbub.cli import hubbub as command_line
from simulator import Simulation
from stream_processor.model.localtime import DAY_MS
from stream_processor.model.results import Results
from tests.analytics.device.factories import MONDAY, make_fixes, make_frame

START_MS = int(MONDAY.timestamp() * 1000)
SETTINGS = hubbub.Settings(timezone="Europe/Paris", privacy={"min_devices": 2})
TABLE_NAMES = [
    field.name for field in fields(Results) if field.default is MISSING and field.name != "summary"
]
HOUR_OF_FIXES = make_frame(make_fixes(range(0, 61, 5))).select("device", "time", "lat", "lon")


@pytest.fixture(scope="module")
def recording_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("recording") / "day.parquet"
    Simulation(40, 0, START_MS).samples(START_MS, START_MS + DAY_MS).write_parquet(path)
    return path


@pytest.fixture(scope="module")
def analysis(recording_path):
    return hubbub.analyze(recording_path, SETTINGS)


def test_tables_and_summary_equal_those_of_replay(recording_path, analysis, tmp_path):
    arguments = ["replay", str(recording_path), "--out", str(tmp_path), "--format", "parquet"]
    arguments += ["--set", "timezone=Europe/Paris", "--set", "privacy.min_devices=2"]
    assert CliRunner().invoke(command_line, arguments, catch_exceptions=False).exit_code == 0
    assert min(map(len, (analysis.stays, analysis.trips, analysis.pois, analysis.noise_map))) > 0
    paths = list(tmp_path.glob("*.parquet"))
    assert {path.stem for path in paths} >= {"stays", "noise_map"}
    for path in paths:
        expected = pl.read_parquet(path).drop("geometry")
        assert_frame_equal(getattr(analysis, path.stem).select(expected.columns), expected)
    assert analysis.summary == json.loads((tmp_path / "summary.json").read_text())


def test_shuffled_polars_frame_gives_the_tables_of_its_file(recording_path, analysis):
    samples = pl.read_parquet(recording_path).sample(fraction=1, shuffle=True, seed=0)
    actual = hubbub.analyze(samples, SETTINGS)
    for name in TABLE_NAMES:
        assert_frame_equal(getattr(actual, name), getattr(analysis, name))


def test_pandas_frame_gives_pandas_tables(recording_path, analysis):
    actual = hubbub.analyze(pd.read_parquet(recording_path), SETTINGS)
    for name in TABLE_NAMES:
        pd.testing.assert_frame_equal(getattr(actual, name), getattr(analysis, name).to_pandas())
    for name in ("trips", "noise_map"):
        assert actual.to_geopandas(name).geometry.equals(analysis.to_geopandas(name).geometry)


@pytest.mark.parametrize(
    ("name", "geometry_type"),
    [("stays", "Point"), ("trips", "LineString"), ("noise_map", "Polygon")],
)
def test_geopandas_table_has_a_geometry_for_each_row(analysis, name, geometry_type):
    table = analysis.to_geopandas(name)
    assert (len(table), table.crs.to_epsg()) == (len(getattr(analysis, name)), 4326)
    assert set(table.geom_type) == {geometry_type}


def test_unknown_table_name_raises_with_the_known_names(analysis):
    with pytest.raises(hubbub.HubbubError, match="'stay' is not one of the tables: stays, places"):
        analysis.to_geopandas("stay")


def build_projected_frame(frame):
    points = geopandas.points_from_xy(frame["lon"], frame["lat"], crs=4326)
    return geopandas.GeoDataFrame(frame.drop(columns=["lat", "lon"]), geometry=points).to_crs(3857)


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.set_index(["device", "time"]),
        lambda frame: frame.rename(columns={"lat": "Latitude", "time": "Timestamp"}),
        lambda frame: frame.astype({"device": "category", "time": str}),
        lambda frame: frame.assign(notes=[{"a": 1}, 2, *[None] * 11]),
        lambda frame: pl.from_pandas(frame).lazy(),
        build_projected_frame,
    ],
    ids=["index", "headers", "dtypes", "unused mixed column", "lazy", "projected points"],
)
def test_frame_variants_give_the_same_stay(convert):
    columns = ["device", "start", "end", "lat", "lon"]
    actual = pl.DataFrame(hubbub.analyze(convert(HOUR_OF_FIXES.to_pandas())).stays[columns])
    assert actual.rows() == hubbub.analyze(HOUR_OF_FIXES).stays[columns].rows() != []


def test_naive_times_are_in_the_configured_zone_and_the_device_is_optional():
    samples = HOUR_OF_FIXES.select("lat", "lon", pl.col("time").dt.replace_time_zone(None))
    device, start = hubbub.analyze(samples, SETTINGS).stays.select("device", "start").row(0)
    assert (device, start.isoformat()) == ("frame", "2026-03-02T00:00:00+01:00")


def test_unset_time_zone_is_taken_from_the_positions():
    assert hubbub.analyze(HOUR_OF_FIXES).stays.schema["start"].time_zone == "Europe/London"


def test_invalid_cells_reject_only_their_rows(caplog):
    samples = HOUR_OF_FIXES.to_pandas().astype({"lat": object})
    samples.loc[[3, 5], "lat"] = ["north", 91.0]
    analysis = hubbub.analyze(samples)
    assert analysis.rejected["line"].tolist() == [4, 6]
    assert analysis.stays["samples"].tolist() == [11]
    assert "2 of the rows cannot be used. frame, line 4: lat 'north'" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ([[1, 2]], "DataFrame or a path, not list"),
        ([HOUR_OF_FIXES, {"timezone": "UTC"}], "must be a hubbub.Settings, not dict"),
        (["missing.csv"], "missing.csv"),
        ([HOUR_OF_FIXES.drop("time")], "no column for time"),
        ([HOUR_OF_FIXES.clear()], "no row that can be used"),
        ([HOUR_OF_FIXES.with_columns(lat=100)], "13 of the rows cannot be used"),
        ([HOUR_OF_FIXES.with_columns(lat=[1.0, 2.0])], "the column for lat holds List"),
    ],
)
def test_invalid_input_raises_with_a_reason(arguments, reason):
    with pytest.raises(hubbub.HubbubError, match=reason):
        hubbub.analyze(*arguments)
