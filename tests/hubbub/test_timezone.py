"""An unset `timezone` is taken from the positions."""

import json
from datetime import datetime, timedelta

import polars as pl
import pytest
import shapely
from click.testing import CliRunner

import hubbub
from hubbub.cli import hubbub as cli
from simulator import CityPlan, Venue
from stream_processor.model.timezones import find_timezone

HOME, OFFICE = (35.7, 139.6), (35.68, 139.76)


def write_commute(path, utc_offset):
    """Write four weekdays in Tokyo, at the office from 09:00 to 19:00."""
    times = [
        datetime.fromisoformat("2026-03-02") + timedelta(minutes=10 * step)
        for step in range(4 * 144)
    ]
    rows = [
        (time.isoformat() + utc_offset, *(OFFICE if 9 <= time.hour < 19 else HOME))
        for time in times
    ]
    pl.DataFrame(rows, ["time", "lat", "lon"], orient="row").write_csv(path)
    return path


def run_replay(path, *arguments):
    output_directory = path.parent / "results"
    result = CliRunner().invoke(
        cli, ["replay", str(path), "--out", str(output_directory), *arguments]
    )
    assert result.exit_code == 0, result.output
    return result.output, output_directory


@pytest.mark.parametrize("utc_offset", ["+09:00", ""])
def test_replay_takes_the_zone_from_the_positions(tmp_path, utc_offset):
    output, directory = run_replay(write_commute(tmp_path / "ana.csv", utc_offset))
    assert "Time zone: Asia/Tokyo" in output
    summary = json.loads((directory / "summary.json").read_text())
    assert summary["settings"]["timezone"] == "Asia/Tokyo"
    assert pl.read_csv(directory / "stays.csv")["start"][0] == "2026-03-02T00:00:00+09:00"
    places = pl.read_csv(directory / "places.csv").sort("role")
    assert places.select("role", "lat", "lon").rows() == [("home", *HOME), ("work", *OFFICE)]


def test_a_given_zone_is_kept(tmp_path):
    path = write_commute(tmp_path / "ana.csv", "+09:00")
    output, directory = run_replay(path, "--set", "timezone=UTC")
    assert "Time zone" not in output
    assert pl.read_csv(directory / "stays.csv")["start"][0] == "2026-03-01T15:00:00+00:00"


def test_read_takes_times_without_an_offset_as_local(tmp_path):
    path = write_commute(tmp_path / "ana.csv", "")
    assert hubbub.read(path)["time"][0].isoformat() == "2026-03-01T15:00:00+00:00"
    assert hubbub.read(path, timezone="UTC")["time"][0].isoformat() == "2026-03-02T00:00:00+00:00"


def test_a_scenario_starts_at_midnight_in_its_city(tmp_path):
    scenario, path = tmp_path / "tokyo.toml", tmp_path / "tokyo.parquet"
    scenario.write_text(
        "phones = 5\ndays = 0.1\nstart = 2026-03-02\n[city]\ncentre = [35.7, 139.6]"
    )
    result = CliRunner().invoke(cli, ["simulate", "--scenario", str(scenario), "--out", str(path)])
    assert "Time zone: Asia/Tokyo" in result.output
    assert hubbub.read(path)["time"][0].isoformat().startswith("2026-03-01T15:")


def test_the_zone_of_most_positions_wins():
    samples = pl.DataFrame({"lat": [48.9, None, 35.7, 35.6], "lon": [2.3, None, 139.6, 139.7]})
    assert find_timezone(samples) == "Asia/Tokyo"
    assert find_timezone(samples[1:2]) is None


def test_a_simulated_city_uses_its_own_zone():
    assert CityPlan().timezone == "Europe/London"
    assert CityPlan(centre=HOME).timezone == "Asia/Tokyo"
    assert CityPlan(venues=[Venue(lat=45.76, lon=4.84)]).timezone == "Europe/Paris"
    assert CityPlan(area=shapely.box(-74, 40.7, -73.9, 40.8)).timezone == "America/New_York"
    assert CityPlan(centre=HOME, timezone="UTC").timezone == "UTC"
