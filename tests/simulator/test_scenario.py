"""Tests of scenario files, and of the devices and events that they add."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from polars.testing import assert_frame_equal

from hubbub.cli import hubbub
from simulator import Building, CityPlan, Meter, PhoneType, Simulation
from tests.support.docs import read_code_blocks, read_commands

HOUR_MS, DAY_MS = 3_600_000, 86_400_000
MONDAY_MS = 1_772_409_600_000
PERIOD = "time = 09:00:00\nhours = 2\n"


@pytest.fixture
def simulate_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_simulate(text, options=""):
        (tmp_path / "s.toml").write_text(text)
        arguments = f"simulate --scenario s.toml --out a.parquet {options}"
        return CliRunner().invoke(hubbub, arguments.split())

    return run_simulate


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("phone = 3", "s.toml: phone: unknown key; did you mean phones?"),
        ("phones = 0", "phones: Input should be greater than or equal to 1"),
        ("phones = ", "s.toml is not valid TOML: Invalid value (at end of document)"),
        ("days = nan", "days: Input should be a finite number"),
        ("start = 3", "start: Input should be a valid date"),
        ("city = 3", "city: must be a table"),
        ("[city]\ncentre = [139.7, 35.6]", "city.centre[0]: Input should be less"),
        ("[people]\nhousehold_size = [4, 2]", "people.household_size: must be [minimum, maximum]"),
        ("[people]\nzzz = 1", "people.zzz: unknown key; the keys are household_size, shift"),
        (f"[concerts]\n{PERIOD}", "concerts: write [[concerts]], with double brackets"),
        (
            f"[[concerts]]\n{PERIOD}level = 3",
            "concerts[0].level: unknown key; did you mean level_db",
        ),
        ("[[concerts]]\ntime = 19\nhours = 2", "concerts[0].time: must be a local time"),
        (f"[[outages]]\n{PERIOD}[[outages]]\nhours = 1", "outages[1].time: Field required"),
        (f"[[outages]]\n{PERIOD}day = 3", "outages[0].day: 3 is after the end, with days = 1"),
        (f"[[roadworks]]\n{PERIOD}lat = 51.5", "roadworks[0]: lat and lon must be given together"),
        (
            f"[[roadworks]]\n{PERIOD}lat = -0.1\nlon = 51.5",
            "roadworks[0]: lat -0.1, lon 51.5 is far",
        ),
        (f"[[roadworks]]\n{PERIOD}venue = 'zoo'", "roadworks[0].venue: no venue has the name"),
        (f"[[closures]]\n{PERIOD}street = 'A1'", "closures[0]: there is no road named 'A1'"),
        ("[[phone_types]]\nshare = 0.5", "phone_types: the values of share must sum to 1"),
        (
            "[[phone_types]]\nsensors = ['gps']",
            "phone_types[0].sensors[0]: Input should be 'noise'",
        ),
        ("phones = 2000\n[[phone_types]]\ninterval_s = 1", "interval_s gives 7,200,000 samples"),
        ("[[meters]]\nname = 'a/b'", "meters[0].name: must be a device name"),
        ("[[meters]]\nname = 'a'\ninterval = 1", "meters[0].interval: unknown key"),
        ("[[meters]]\nname = 'a'\n" * 2, "meters[1].name: 'a' is used twice"),
        ("[[buildings]]\nsite = '../x'", "buildings[0].site: String should match pattern"),
        ("[[buildings]]\nsite = 'x'\nfloor = 2", "buildings[0].floor: unknown key"),
    ],
)
def test_mistake_is_reported_with_its_key(simulate_text, text, message):
    result = simulate_text(text)
    assert result.exit_code != 0
    assert message in result.output + str(result.exception)


def test_unknown_scenario_lists_the_shipped_ones(simulate_text):
    result = simulate_text("", "--scenario concerto")
    assert "are closed-road, concert," in result.output + str(result.exception)


def test_times_are_local_and_options_override_the_file(simulate_text):
    text = (
        "phones = 50\ndays = 2\nstart = 2026-03-28\n[city]\ncentre = [45.76, 4.84]\n"
        f"[[roadworks]]\n{PERIOD}days = 2\nnorth_m = 1000"
    )
    result = simulate_text(text, "--phones 4 --truth t --set timezone=Europe/Paris")
    assert "of 4 phones" in result.output
    works = pl.read_csv("t/sources.csv").drop_nulls("start")
    assert works["start"].to_list() == ["2026-03-28T08:00:00+00:00", "2026-03-29T07:00:00+00:00"]
    assert works.row(0)[:2] == pytest.approx((45.76 + 1000 / 111_195, 4.84), abs=1e-6)


def test_scenario_without_a_start_ends_at_the_last_midnight(simulate_text):
    simulate_text("phones = 5")
    times = pl.read_parquet("a.parquet")["time"]
    assert times.dt.date().n_unique() == 1
    assert timedelta(0) < datetime.now(UTC) - times.max() < timedelta(hours=25)


def test_phone_types_set_the_interval_and_the_sensors():
    phone_types = [
        PhoneType(name="fast", share=0.25, interval_s=7),
        PhoneType(name="slow", share=0.75, interval_s=900, sensors=["light"]),
    ]
    simulation = Simulation(80, 0, MONDAY_MS, CityPlan(phone_types=phone_types))
    samples = simulation.samples(MONDAY_MS + 3 * HOUR_MS, MONDAY_MS + 14 * HOUR_MS)
    assert_frame_equal(samples, samples.sort("time", "device"))
    samples = samples.join(simulation.get_phones().filter(sleeps=False), "device").sort("time")
    gaps_s = samples.select(pl.col("time").diff().over("device").dt.total_seconds())["time"]
    assert (gaps_s == samples["interval_s"]).all()
    fast, slow = (samples.filter(phone_type=name) for name in ("fast", "slow"))
    assert 2 * fast["device"].n_unique() < slow["device"].n_unique()
    columns = pl.col("lat", "light_lux", "noise_db", "speed_mps", "charging", "activity")
    assert fast.select(columns.count() > 0).row(0) == (True,) * 6
    assert slow.select(columns.count() > 0).row(0) == (True, True, False, False, False, False)
    assert 0 < fast["label"].count() < 3 * fast["device"].n_unique()


def test_meter_measures_the_true_level_and_changes_no_phone():
    meter = Meter(name="roof", lat=51.508, lon=-0.127, interval_s=30)
    simulation = Simulation(10, 0, MONDAY_MS, CityPlan(meters=[meter]))
    period = MONDAY_MS, MONDAY_MS + 8 * HOUR_MS
    samples = simulation.samples(*period)
    readings = samples.filter(device="roof")
    true_db = simulation.level_db(meter.lat, meter.lon, readings["time"].to_physical())
    assert len(readings) == 8 * 120
    assert np.sqrt(((readings["noise_db"] - true_db) ** 2).mean()) == pytest.approx(0.3, abs=0.05)
    phone_samples = samples.filter(pl.col("device") != "roof")
    assert_frame_equal(phone_samples, Simulation(10, 0, MONDAY_MS).samples(*period))


def test_building_samples_are_continuous_and_independent_of_period_boundaries():
    plan = CityPlan(buildings=[Building(site="hall", floors=3, from_hour=1, to_hour=3)])

    def simulate_building(start_ms, end_ms):
        (building,) = Simulation(1, 0, MONDAY_MS, plan).buildings
        return pl.concat(building.iterate_hours(start_ms, end_ms, truth=True))

    edges = MONDAY_MS + np.array([0, 1, 1.5, 2.01, 5]) * HOUR_MS
    samples = simulate_building(MONDAY_MS, MONDAY_MS + 5 * HOUR_MS)
    parts = [simulate_building(int(start), int(end)) for start, end in pairwise(edges)]
    assert_frame_equal(pl.concat(parts), samples)
    visits = samples.group_by("device").agg(
        hour=pl.col("time").first().dt.hour(),
        step_m=(pl.col("true_x_m").diff() ** 2 + pl.col("true_y_m").diff() ** 2).max().sqrt(),
        exit_x_m=pl.col("true_x_m").last(),
    )
    assert set(visits["hour"]) == {1, 2}
    assert visits["step_m"].max() < 2.5 > visits["exit_x_m"].max()
    assert set(samples["floor"]) == {0, 1, 2}
    assert (samples["x_m"] - samples["true_x_m"]).std() == pytest.approx(2, abs=0.1)


def test_walk_through_of_the_docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (text,) = read_code_blocks("scenarios.md", "Walk-through", "toml")
    (tmp_path / "festival.toml").write_text(text)
    for arguments in read_commands("scenarios.md", "Walk-through"):
        result = CliRunner().invoke(hubbub, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    crowd = pl.read_csv("results/noise.csv").filter(pl.col("level_db") > 90)
    assert crowd["devices"].median() == pytest.approx(50, rel=0.2)
    assert crowd["level_db"].median() == pytest.approx(95, abs=1.5)
    assert crowd["lat", "lon"].median().row(0) == pytest.approx((45.7618, 4.84), abs=1e-4)
    assert set(crowd["start"].str.head(13)) == {"2026-06-06T20", "2026-06-06T21"}
    assert (tmp_path / "results/report.html").exists()
