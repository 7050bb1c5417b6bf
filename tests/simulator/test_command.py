"""Tests of `hubbub simulate`."""

import time

import polars as pl
import pytest
from click.testing import CliRunner

from hubbub.cli import hubbub
from stream_processor import formats

SMALL_SIMULATION = "--phones 12 --days 0.5 --start 2026-03-02T06:00"


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_simulate(options):
    return CliRunner().invoke(hubbub, ["simulate", *options.split()])


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "csv.gz", "jsonl.gz", "parquet"])
def test_output_is_reproducible_and_readable(tmp_path, suffix):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        assert (
            run_simulate(f"{SMALL_SIMULATION} --seed {seed} --out {name}.{suffix}").exit_code == 0
        )
    first, repeated, reseeded = ((tmp_path / f"{name}.{suffix}").read_bytes() for name in "abc")
    assert first == repeated != reseeded
    run_simulate(f"{SMALL_SIMULATION} --seed 1 --out plain.csv --truth truth")
    samples = formats.read(tmp_path / f"a.{suffix}")
    assert samples.equals(formats.read(tmp_path / "plain.csv"))
    assert len(samples) == len(pl.read_csv("truth/samples.csv")) > 1000


def test_period_ends_at_the_current_time_by_default():
    run_simulate("--phones 30 --days 0.1 --out a.parquet")
    assert 0 <= time.time() - pl.read_parquet("a.parquet")["time"].max().timestamp() < 400


def test_reads_venues_and_sources_in_spreadsheet_formats(tmp_path):
    (tmp_path / "v.csv").write_text("\ufeffLatitude;Longitude;Category\n45,76;4,83;Bar\n")
    (tmp_path / "s.csv").write_text("lat,lon,level_db,start\n45.76,4.83,90,2026-03-02 09:00\n")
    options = "--venues v.csv --sources s.csv --set timezone=Europe/Paris"
    assert run_simulate(f"{SMALL_SIMULATION} {options} --out a.csv --truth t").exit_code == 0
    assert pl.read_csv("t/venues.csv").row(0)[1:5] == (45.76, 4.83, "Bar", "nightlife")
    assert pl.read_csv("t/sources.csv")["start"].to_list() == ["2026-03-02T08:00:00+00:00"]
    assert pl.read_csv("a.csv")["lat"].median() == pytest.approx(45.76, abs=0.01)


@pytest.mark.parametrize(
    ("options", "content", "reason"),
    [
        ("", "", "either --out FILE or --mqtt URL"),
        ("--out a.csv --load-test", "", "require --mqtt"),
        ("--out a.xlsx", "", "must end in one of"),
        ("--out a.csv --start tomorrow", "", "is not like"),
        ("--out a.csv --start 1999-01-01", "", "before the year 2000"),
        ("--out a.csv --start 9999-12-31", "", "future"),
        ("--out a.csv --centre 139.7,35.6", "", "latitude comes first"),
        ("--out a.csv --radius-m 1e9", "", "radius must be"),
        ("--out a.csv --phones 99999999", "", "from 1 to 200,000 phones"),
        ("--out a.csv --days nan", "", "'--days': nan is not a number"),
        ("--out a.csv --area input", "{", "not GeoJSON"),
        ("--out a.csv --area input", '{"type": "Point", "coordinates": [1, 2]}', "no polygon"),
        ("--out a.csv --venues input", "lat,lon\n1,2\n999,2\n", "row 2, lat"),
        ("--out a.csv --venues input", "lat,lon,kind\n1,2,zoo\n", "must be one of"),
        ("--out a.csv --sources input", "lat,lon\n1,2\n", "level_db: Field required"),
    ],
)
def test_invalid_input_is_rejected_with_a_reason(tmp_path, options, content, reason):
    (tmp_path / "input").write_text(content)
    result = run_simulate(options)
    assert result.exit_code != 0
    assert reason in result.output + str(result.exception)
