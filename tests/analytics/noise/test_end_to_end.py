"""End-to-end tests from samples to the noise tables, and tests of the evaluation commands."""

import h3
import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from scipy import stats

from edge_agent.errors import HubbubError
from hubbub.cli import hubbub
from simulator.simulation import TRUTH_COLUMNS, Simulation
from stream_processor.batch.replay import Replay
from stream_processor.evaluation.noise import compare_noise_methods, evaluate_split_half
from stream_processor.formats import ReadOptions, read_batches
from stream_processor.model.records import E7
from stream_processor.model.time_range import TimeRange
from tests.analytics.noise.factories import (
    DEFAULT_SETTINGS,
    ORIGIN,
    draw_complex_normal,
    make_biased_fleet,
    make_readings,
    to_meters,
)
from tests.analytics.noise_map.walks import make_walks

INDOOR_SENSOR_COLUMNS = ("light_lux", "charging", "activity")


def write_samples_csv(readings, path, **sensors):
    samples = {
        "device": [f"phone-{device_key}" for device_key in readings["device"]],
        "time": readings["time"] / 1000,
        "lat": readings["lat_e7"] / E7,
        "lon": readings["lon_e7"] / E7,
        "accuracy_m": readings["accuracy_m"],
        "noise_db": readings["level_db"],
    }
    pl.DataFrame(samples).with_columns(**sensors).write_csv(path)
    return path


def run_replay(tmp_path, levels_db, **sensors):
    readings = make_readings(
        levels_db,
        range(len(levels_db)),
        3 * draw_complex_normal(np.random.default_rng(1), *np.shape(levels_db)),
    )
    path = write_samples_csv(readings, tmp_path / "samples.csv", **sensors)
    return Replay(read_batches([path], ReadOptions()), DEFAULT_SETTINGS).compute_results(
        TimeRange()
    )


def make_jittered_levels(level_db, slot_count, device_count=5):
    return level_db + np.random.default_rng(0).normal(0, 0.2, (slot_count, device_count))


def make_truth_table(true_db):
    readings = make_readings(true_db, positions_m=500 * np.arange(len(true_db)))
    return pl.DataFrame(
        {"lat": readings["lat_e7"] / E7, "lon": readings["lon_e7"] / E7, "level_db": true_db}
    )


def run_evaluation(*arguments):
    """Run `hubbub evaluate`, and return each printed table as a list of rows."""
    result = CliRunner().invoke(hubbub, ["evaluate", *map(str, arguments)], catch_exceptions=False)
    tables = []
    for block in result.stdout.split("\n\n"):
        if block.startswith("|"):
            names, _, *rows = (
                [cell.strip() for cell in line.split("|")[1:-1]] for line in block.splitlines()
            )
            tables.append([dict(zip(names, row, strict=True)) for row in rows])
    return tables


def test_constant_level_samples_give_expected_lden(tmp_path):
    results = run_replay(tmp_path, make_jittered_levels(60, 288))
    assert results.noise_map["lden_db"].item() == pytest.approx(66.4, abs=0.05)
    assert len(results.noise) == 288


@pytest.mark.parametrize("broken_db", [-160, 58])
def test_dead_or_stuck_microphone_is_excluded(tmp_path, broken_db):
    results = run_replay(tmp_path, np.c_[make_jittered_levels(60, 48), np.full(48, broken_db)])
    assert set(results.noise.select("devices", "outliers").rows()) == {(5, 0)}
    assert results.noise_map["laeq_db"].item() == pytest.approx(60, abs=0.1)


def test_biased_device_is_calibrated(tmp_path):
    results = run_replay(tmp_path, make_jittered_levels(np.array([60, 60, 72]), 12, 3))
    assert results.calibration["offset_db"].to_list() == pytest.approx([0, 0, -12], abs=0.5)


def test_devices_indoors_at_night_publish_no_results(tmp_path):
    night = {"light_lux": 0, "charging": True, "activity": pl.lit("still"), "accuracy_m": 20}
    results = run_replay(tmp_path, make_jittered_levels(30, 84, 6), **night)
    assert results.noise.is_empty()
    assert results.noise_map.is_empty()


@pytest.mark.parametrize("night", [range(84), [0, 1, 2, 3, 4]], ids=["awake", "silent"])
def test_a_shared_house_is_blurred_even_without_indoor_sensors(tmp_path, night):
    house_m, square_m = 90 + 40j, 2090 + 40j
    # The night is followed by a morning in the square and the rest of the day at home.
    slots = np.r_[night, 96:120, 126:130, 216:240]
    position = np.where((slots >= 96) & (slots < 120), square_m, house_m)[:, None]
    positions_m = position + 3 * draw_complex_normal(np.random.default_rng(1), len(slots), 6)
    path = write_samples_csv(
        make_readings(make_jittered_levels(45, len(slots), 6), slots, positions_m),
        tmp_path / "samples.csv",
    )
    clusters = (
        Replay(read_batches([path], ReadOptions()), DEFAULT_SETTINGS)
        .compute_results(TimeRange())
        .noise
    )

    hour = pl.col("start").dt.hour()
    in_square = clusters.filter(hour.is_between(8, 9))
    at_home = clusters.filter(hour.is_between(4, 6) | (hour >= 18))
    assert len(in_square) == 24 <= len(at_home)
    assert not in_square["blurred"].any()
    assert (
        max(abs(to_meters(*position) - square_m) for position in in_square["lat", "lon"].rows())
        < 10
    )
    assert at_home["blurred"].all()
    # The origin is the center of the H3 cell.
    assert max(abs(to_meters(*position)) for position in at_home["lat", "lon"].rows()) < 1


def test_comparison_reports_baselines_and_t_tests():
    levels_db = make_jittered_levels(np.array([59, 60, 61, 62, 45, 46, 80]), 12, 7)
    comparison = compare_noise_methods(
        make_readings(levels_db, range(12)), make_truth_table(np.array([60.0])), DEFAULT_SETTINGS
    )
    methods = {row["method"]: row for row in comparison.methods.to_dicts()}
    assert methods["full population"]["mean_db"] == pytest.approx(levels_db.mean())
    assert methods["two-phase (paper)"]["mean_db"] == pytest.approx(levels_db[:, :6].mean())
    assert methods["two-phase (paper)"]["outliers"] == 12
    error_db = np.median(levels_db, axis=1) - 60
    assert methods["median"]["rmse_db"] == pytest.approx(np.sqrt(np.mean(error_db**2)), abs=1e-4)
    expected = stats.ttest_rel(levels_db.mean(axis=1), levels_db[:, :6].mean(axis=1))
    t_test = comparison.t_tests.filter(method="full population", against="level only")
    assert t_test["t"].item() == pytest.approx(expected.statistic, rel=1e-3)


def test_split_halves_disagree_when_levels_depend_only_on_device():
    rng = np.random.default_rng(0)
    positions_m = 500 * rng.integers(20, size=(60, 1))
    visits = [
        make_readings([rng.uniform(40, 80)], index, positions_m[index], first_device=index)
        for index in range(60)
    ]
    row = evaluate_split_half(np.concatenate(visits), DEFAULT_SETTINGS).row(0, named=True)
    assert row["mae_db"] > row["blind_mae_db"] > 5


def test_evaluate_noise_finds_truth_file_next_to_recording(tmp_path):
    readings, _, true_db = make_biased_fleet(0, device_count=60, site_count=5, slots=36)
    make_truth_table(true_db).write_csv(tmp_path / "town_truth.csv")
    methods, _, halves = run_evaluation("noise", write_samples_csv(readings, tmp_path / "town.csv"))
    rmse_db = {row["method"]: float(row["rmse_db"]) for row in methods}
    assert rmse_db["ours, calibrated_db"] < 1.35 < rmse_db["two-phase (paper)"]
    assert float(halves[0]["mae_db"]) < float(halves[0]["blind_mae_db"])


def test_evaluate_noise_reports_missing_truth_columns(tmp_path):
    (tmp_path / "spots.csv").write_text("lat,lon\n1,2\n")
    with pytest.raises(HubbubError, match=r"spots\.csv needs the columns lat, lon, level_db"):
        run_evaluation(
            "noise",
            write_samples_csv(make_readings([60]), tmp_path / "a.csv"),
            "--truth",
            tmp_path / "spots.csv",
        )


def test_evaluate_noise_prints_empty_table_for_one_device(tmp_path):
    assert run_evaluation("noise", write_samples_csv(make_readings([60]), tmp_path / "a.csv")) == [
        []
    ]


def test_coverage_increases_with_device_count():
    ((small_fleet, large_fleet),) = run_evaluation("coverage", "--phones", "10,120", "--days", 1)
    assert 0 <= float(small_fleet["published"]) < float(large_fleet["published"]) <= 1
    assert float(large_fleet["laeq_rmse_db"]) < float(large_fleet["constant_rmse_db"])


def test_simulated_roadworks_are_found_and_located(monkeypatch):
    original_hours = Simulation.hours

    def iterate_outdoor_hours(simulation, start_ms, end_ms):
        """Yield outdoor samples without indoor sensors, to exclude classifier errors."""
        for hour in original_hours(simulation, start_ms, end_ms, truth=True):
            outdoor_samples = hour.filter(
                ~pl.col("indoor"), pl.col("activity").ne_missing("vehicle")
            )
            null_columns = [
                pl.lit(None, hour[name].dtype).alias(name) for name in INDOOR_SENSOR_COLUMNS
            ]
            yield outdoor_samples.drop(TRUTH_COLUMNS).with_columns(null_columns)

    monkeypatch.setattr(Simulation, "hours", iterate_outdoor_hours)
    (mapped, _), (busy, _) = run_evaluation("alerts", "--phones", 600, "--days", 2)
    assert int(busy["within_3_windows"]) >= 0.7 * int(busy["roadworks"]) > 0
    assert int(busy["within_25_m"]) >= 0.7 * int(busy["located"]) > 0
    assert float(mapped["per_100_cells_a_day"]) < 1


@pytest.mark.parametrize(
    ("sensors", "expected"),
    [
        ({"activity": pl.lit("walking")}, True),
        ({"speed_mps": 1.3}, True),
        ({"activity": pl.lit("still"), "speed_mps": 1.3}, False),
        ({"speed_mps": 0.2}, False),
    ],
)
def test_a_reading_is_moving_by_its_samples_activity_or_speed(tmp_path, sensors, expected):
    path = write_samples_csv(make_readings([60]), tmp_path / "samples.csv", **sensors)
    (readings,) = Replay(
        read_batches([path], ReadOptions()), DEFAULT_SETTINGS
    ).noise_history.readings
    assert readings["is_moving"].tolist() == [expected]


def test_evaluate_map_scores_cells_or_left_out_phones(tmp_path):
    path = write_samples_csv(make_walks(0)[0], tmp_path / "walks.csv")
    ((_, _, by_cell),) = run_evaluation("map", path, "--set", "timezone=UTC")
    assert float(by_cell["ratio"]) < 0.9
    cell = h3.latlng_to_cell(*ORIGIN, 9)
    (tmp_path / "cells_truth.csv").write_text(f"cell,laeq_db\n{cell},54.5\n8928308280fffff,70\n")
    ((score,),) = run_evaluation("map", path, "--set", "timezone=UTC")
    assert float(score["published"]) == 0.5
    assert float(score["rmse_db"]) < 1


def test_replay_takes_stations_from_a_table(tmp_path):
    path = write_samples_csv(make_readings([[60], [62]], [0, 12]), tmp_path / "meters.csv")
    arguments = ["replay", path, "--public-stations", path, "--out", tmp_path / "out"]
    assert CliRunner().invoke(hubbub, list(map(str, arguments))).exit_code == 0
    series = pl.read_csv(tmp_path / "out" / "stations.csv")
    assert series["station", "laeq_db"].rows() == [("phone-1", 60), ("phone-1", 62)]
    assert pl.read_csv(tmp_path / "out" / "noise_map.csv")["devices"].to_list() == [1]
