"""Access to the files in tests/fixtures/release_0_1_0, and to the release's results for them."""

import json
from dataclasses import MISSING, fields, replace
from pathlib import Path

import polars as pl
import polars.selectors as cs
from polars.testing import assert_frame_equal

from stream_processor.model.results import Results
from tests.support.pipeline_harness import assert_same_results, remove_calibration

FIXTURE_DIRECTORY = Path(__file__).parent.parent / "fixtures" / "release_0_1_0"
EXPECTED_DIRECTORY = FIXTURE_DIRECTORY / "expected"
MANIFEST = json.loads((EXPECTED_DIRECTORY / "manifest.json").read_text())
LEVELS = cs.ends_with("_db") | cs.matches("^hours$")
CONFIDENCES = cs.matches("^(indoor|outdoor|private|public)$")
TABLE_NAMES = [
    field.name for field in fields(Results) if field.default is MISSING and field.name != "summary"
]


def read_expected_results(name):
    """Return the tables in the directory `expected/<name>`, and None for those that it lacks."""
    directory = EXPECTED_DIRECTORY / name
    tables = {path.stem: pl.read_parquet(path) for path in directory.glob("*.parquet")}
    return Results(summary={}, **dict.fromkeys(TABLE_NAMES) | tables)


def assert_same_alerts(actual, expected):
    """Compare the release's columns. `usual_db` has steps of 0.5 dB."""
    assert_frame_equal(actual[expected.columns].drop("usual_db"), expected.drop("usual_db"))
    assert (actual["usual_db"] - expected["usual_db"]).abs().max() <= 0.5


def assert_contains(actual, expected):
    """Assert that `actual` has every entry of `expected`. Nested dicts may have gained keys."""
    for key, value in expected.items():
        if isinstance(value, dict):
            assert_contains(actual[key], value)
        else:
            assert actual[key] == value, key


def assert_device_tables_of_release(results, expected, min_same_trip_share=0.8):
    """Compare the stays, places, trips, exposure and POIs.

    Samples that the release had not processed can give other path lengths, trips that lack a stay,
    other weights for the levels of a phone that reports every 15 minutes, and another assignment of
    an outlier's sensors to a stay.
    """
    assert_same_results(results, expected, ["places"])
    results = replace(results, exposure=remove_calibration(results.exposure))
    for name, keys in (("stays", "device"), ("exposure", "device")):
        actual, table = (
            getattr(tables, name).sort(keys, maintain_order=True) for tables in (results, expected)
        )
        exact = table.drop(LEVELS | CONFIDENCES)
        assert_frame_equal(actual.select(exact.columns), exact)
        assert_frame_equal(actual.select(CONFIDENCES), table.select(CONFIDENCES), abs_tol=0.01)
        assert ((actual["laeq_db"] - table["laeq_db"]).abs() < 0.015).mean() >= 0.7
    assert_features_of_release(results.pois, expected.pois, "laeq_db")
    trips = results.trips.drop_nulls(["from_place", "to_place"])[expected.trips.columns]
    assert_frame_equal(*(table.drop("distance_m", "activity") for table in (trips, expected.trips)))
    ratios = trips["distance_m"] / expected.trips["distance_m"]
    assert (ratios == 1).mean() >= min_same_trip_share
    assert ratios.is_between(0.8, 1.2).mean() >= 0.9
    assert trips["activity"].eq_missing(expected.trips["activity"]).mean() >= 0.95


def assert_results_of_release(results, expected, min_same_trip_share=0.8):
    """Compare all tables but the alerts. The release computes the map by another method."""
    assert_features_of_release(results.noise, expected.noise, "level_db")
    assert_device_tables_of_release(results, expected, min_same_trip_share)
    is_colocated = pl.col("device").is_in(expected.calibration["device"].implode())
    assert_frame_equal(results.calibration.filter(is_colocated), expected.calibration)
    assert_cells_of_release(results, expected)


def assert_features_of_release(table, expected, level_column):
    """POIs and clusters lack their incomplete groups, so they are only close to the release's."""
    pairs = table.join(expected, "start") if "start" in table else table.join(expected, how="cross")
    matches = pairs.filter(
        (pl.col(name) - pl.col(f"{name}_right")).abs() < 3e-4 for name in ("lat", "lon")
    )
    assert len(matches) >= 0.8 * max(len(table), len(expected))
    assert (matches[level_column] - matches[f"{level_column}_right"]).abs().median() < 1


def assert_cells_of_release(results, expected):
    """A cell needs a whole group of passing or of stationary phones, so not all remain."""
    cells, expected_cells = (set(tables.noise_map["cell"]) for tables in (results, expected))
    assert cells <= expected_cells
    assert len(cells) >= 0.7 * len(expected_cells)
