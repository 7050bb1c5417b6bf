"""Tests of `hubbub evaluate stays` and `hubbub evaluate environment`."""

import polars as pl
import pytest
from click.testing import CliRunner

from edge_agent.errors import HubbubError
from hubbub.cli import hubbub
from stream_processor.evaluation.environment import compute_balanced_accuracy
from stream_processor.evaluation.stays import score_stays
from tests.analytics.device.factories import POSITION_B, make_fixes, make_frame, to_time


def run_evaluate(*arguments):
    result = CliRunner().invoke(hubbub, ["evaluate", *map(str, arguments)], catch_exceptions=False)
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in result.stdout.splitlines()]


def test_stay_scores_match_manual_calculation():
    def make_periods(*rows):
        table = [
            ("ana", kind, to_time(start), to_time(end), lat, 0.0) for kind, start, end, lat in rows
        ]
        return pl.DataFrame(table, ["device", "kind", "start", "end", "lat", "lon"], orient="row")

    truth = make_periods(
        ("span", 0, 1000, 50.0),
        *(("stay", start, start + 100, 50.0) for start in (0, 200, 400)),
        ("pause", 600, 620, 50.0),
    )
    detected = make_periods(
        ("matches after clipping", -500, 90, 50.0),
        ("overlap too short", 200, 240, 50.0),
        ("too far away", 400, 500, 50.1),
        ("overlaps a pause", 600, 630, 50.0),
        ("too short to count", 700, 705, 50.0),
        ("outside the span", 1100, 1200, 50.0),
    )
    assert score_stays(detected, truth.with_columns(pl.col("start", "end").dt.epoch("ms"))) == {
        "stays": 3,
        "missed": 2,
        "extra": 2,
        "errors": 4,
        "f1": pytest.approx(1 / 3),
        "wrong_time": (10 + 60 + 10 + 5) / 1000,
    }


def test_balanced_accuracy_weights_classes_equally():
    scored = pl.DataFrame({"indoor": [0.9, 0.8, 0.5, 0.1, 0.2], "truth": [True] * 4 + [False]})
    assert compute_balanced_accuracy(scored) == (2.5 / 4 + 1) / 2
    assert compute_balanced_accuracy(scored.head(2)) is None


@pytest.fixture
def samples_path(tmp_path):
    rows = make_fixes(range(0, 61, 5), accuracy_m=50, light_lux=200, charging=True)
    rows += make_fixes(range(70, 131, 5), POSITION_B, light_lux=20_000)
    make_frame(rows).with_columns(indoor=pl.col("light_lux") < 1000).write_csv(tmp_path / "day.csv")
    truth = make_frame([rows[0], rows[-1]]).select("device", "lat", "lon")
    truth.with_columns(
        start=pl.Series([to_time(0), to_time(70)]),
        end=pl.Series([to_time(60), to_time(130)]),
        indoor=pl.Series([1, 0]),
    ).write_csv(tmp_path / "day_truth.csv")
    return tmp_path / "day.csv"


def test_stays_are_scored_against_adjacent_truth_file(samples_path):
    lines = run_evaluate("stays", samples_path.parent)
    assert ["field", "2", "0", "0", "0", "1.000", "0.000"] in lines
    assert ["minutes", "field", "paper", "classic"] in lines


def test_environments_are_scored_by_sample_and_by_stay(samples_path):
    assert ["field", "all", "26", "1.000", "0.000"] in run_evaluate("environment", samples_path)
    stay_lines = run_evaluate(
        "environment", samples_path, "--truth", samples_path.with_name("day_truth.csv")
    )
    assert ["paper", "indoor", "2", "1.000", "0.000"] in stay_lines


def test_rejects_invalid_truth_with_reason(samples_path):
    with pytest.raises(HubbubError, match="no column named start"):
        run_evaluate("stays", samples_path, "--truth", samples_path)
    truth = samples_path.with_name("day_truth.csv")
    truth.write_text(truth.read_text().replace("ana", "bo"))
    with pytest.raises(HubbubError, match="none of the samples' devices"):
        run_evaluate("stays", samples_path)
