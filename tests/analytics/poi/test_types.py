"""Tests of POI types, the `kind` column."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from stream_processor.analytics.poi import POI_COLUMNS
from stream_processor.analytics.poi.types import add_poi_types
from tests.analytics.poi.profile_factories import compute_rand_index, replay_simulated_pois

CANTEEN_TYPE = "weekday lunchtime, short, loud, indoors"
CLUB_TYPE = "weekend night, a few hours, very loud, indoors"


def make_pois(count, hours, dwell_s, level_db, weekend_share):
    rng = np.random.default_rng(count)
    rows = [
        {
            "popular_hours": [
                int(rng.integers(20, 30)) if hour in hours else None for hour in range(24)
            ],
            "dwell_s": dwell_s * rng.lognormal(0, 0.08),
            "laeq_db": rng.normal(level_db, 1.5),
            "indoor_share": rng.uniform(0.9, 1),
            "weekend_share": weekend_share,
        }
        for _ in range(count)
    ]
    return pl.DataFrame(rows, POI_COLUMNS)


def make_canteens(count):
    return make_pois(count, (12, 13), 1800, 76, 0.05)


def make_clubs(count):
    return make_pois(count, (22, 23, 0, 1), 8000, 86, 0.7)


def test_types_match_simulated_venue_types():
    assert compute_rand_index(replay_simulated_pois(device_count=200, day_count=3, seed=11)) >= 0.8


def test_type_with_two_pois_is_separated_and_named():
    type_names = add_poi_types(pl.concat([make_canteens(30), make_clubs(2)]))["kind"]
    assert type_names.to_list() == [CANTEEN_TYPE] * 30 + [CLUB_TYPE] * 2


def test_similar_pois_have_one_type():
    assert add_poi_types(make_canteens(300))["kind"].unique().to_list() == [CANTEEN_TYPE]


def test_outlier_has_own_type_unless_it_has_no_statistics():
    blank = pl.DataFrame([{"poi": "blank"}], POI_COLUMNS)
    type_names = add_poi_types(pl.concat([make_canteens(10), make_clubs(1), blank]))["kind"]
    assert type_names.to_list() == [CANTEEN_TYPE] * 10 + [CLUB_TYPE, None]


def test_poi_without_hours_is_typed_by_other_features():
    without_hours = make_clubs(1).with_columns(popular_hours=pl.lit([None] * 24, pl.List(pl.Int64)))
    assert (
        add_poi_types(pl.concat([make_canteens(10), make_clubs(4), without_hours]))["kind"][-1]
        == CLUB_TYPE
    )


def test_check_ins_alone_are_grouped_by_their_hours():
    pois = pl.concat([make_canteens(8), make_clubs(5)]).with_columns(
        pl.lit(None, pl.Float64).alias(name) for name in ("dwell_s", "laeq_db", "indoor_share")
    )
    assert (
        add_poi_types(pois)["kind"].to_list() == ["weekday lunchtime"] * 8 + ["weekend night"] * 5
    )


@pytest.mark.parametrize("count", [0, 5])
def test_too_few_pois_have_no_types(count):
    type_names = add_poi_types(make_canteens(count))["kind"]
    assert (type_names.dtype, type_names.null_count()) == (pl.String, count)


def test_types_do_not_import_scikit_learn(tmp_path):
    make_canteens(50).write_parquet(tmp_path / "pois")
    script = (
        "import sys, polars; from stream_processor.analytics.poi.types import add_poi_types;"
        "assert add_poi_types(polars.read_parquet(sys.argv[1]))['kind'].count();"
        "assert not {'sklearn', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "pois"], check=True)
