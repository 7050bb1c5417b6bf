"""Tests of the stay detector on patterns that real phones produce."""

import math

import numpy as np
import pytest

from stream_processor.analytics.geo.distance import compute_haversine_m
from stream_processor.settings import Settings
from tests.analytics.device.factories import (
    LONDON,
    PAPER_SETTINGS,
    POSITION_A,
    POSITION_B,
    build_tables,
    make_fixes,
    to_time,
)
from tests.analytics.mobility.factories import detect_checked_stays, detect_intervals, to_minutes

FIRST_HOUR_MINUTES = range(0, 61, 5)


def test_overnight_gap_is_inferred_stay_time():
    (stay,) = detect_checked_stays(make_fixes([1370, 1380]) + make_fixes([1860], (20, 0)))
    assert (stay["start"], stay["end"], stay["inferred_s"]) == (
        to_time(1370),
        to_time(1860),
        8 * 3600,
    )


def test_stay_ends_shortly_before_the_first_fix_after_a_gap():
    (stay,) = detect_checked_stays(
        make_fixes(range(21)) + make_fixes([380], (300, 0), speed_mps=1.4)
    )
    assert 374 < to_minutes(stay["end"]) <= 380
    assert stay["inferred_s"] == pytest.approx(60 * (to_minutes(stay["end"]) - 20), abs=1)


@pytest.mark.parametrize("days", [2, 5, 800])
def test_no_stay_spans_a_gap_of_days(days):
    assert detect_checked_stays(make_fixes([0, days * 1440])) == []


def test_a_flight_is_not_a_stay_at_the_airport():
    rows = make_fixes([0, 2, 4]) + make_fixes([480, 482, 484], origin=(40.6, -73.8))
    assert detect_checked_stays(rows) == []


def test_check_ins_hours_apart_are_not_stays():
    assert (
        detect_checked_stays(make_fixes(range(0, 900, 180), lambda minute: (10 * minute, 0))) == []
    )


def test_a_fix_every_quarter_hour_all_night_is_one_stay():
    assert detect_intervals(make_fixes(range(0, 481, 15))) == [(0, 480)]


def test_ongoing_stay_is_reported_as_open():
    (stay,) = detect_checked_stays(make_fixes(range(31)))
    assert (stay["open"], stay["end"], stay["samples"], stay["inferred_s"]) == (
        True,
        to_time(30),
        31,
        0,
    )


def test_the_next_stay_keeps_its_first_fix():
    first, second = detect_checked_stays(
        make_fixes(FIRST_HOUR_MINUTES) + make_fixes(range(65, 126, 5), POSITION_B)
    )
    assert (first["end"], first["open"], first["samples"]) == (to_time(60), False, 13)
    assert (second["start"], second["open"], second["samples"]) == (to_time(65), True, 13)


@pytest.mark.parametrize("step", [1 / 6, 1, 5, 15])
@pytest.mark.parametrize("accuracy_m", [5, 20, None])
def test_positions_200_m_apart_are_two_stays(step, accuracy_m):
    first = make_fixes(np.arange(0, 60, step), accuracy_m=accuracy_m, jitter_m=10)
    second = make_fixes(np.arange(60, 120, step), (200, 0), accuracy_m=accuracy_m, jitter_m=10)
    assert [start for start, _ in detect_intervals(first + second)] == [0, 60]


@pytest.mark.parametrize("step", [1 / 60, 1, 5])
@pytest.mark.parametrize(
    "outliers",
    [
        [((900, 0), 10), ((-400, -1200), 10)],
        [((50_000, 0), 15)],
        [((260, 0), 400)],
    ],
    ids=["two in a row", "50 km away", "coarse"],
)
def test_outliers_neither_split_nor_move_a_stay(outliers, step):
    rows = make_fixes(range(0, 31, 5)) + make_fixes(range(45, 76, 5))
    for index, (position, accuracy_m) in enumerate(outliers, 1):
        rows += make_fixes([30 + index * step], position, accuracy_m=accuracy_m)
    (stay,) = detect_checked_stays(rows)
    assert (stay["start"], stay["end"]) == (to_time(0), to_time(75))
    assert compute_haversine_m(stay["lat"], stay["lon"], *LONDON) < 5


@pytest.mark.parametrize("step", [1, 5])
@pytest.mark.parametrize("onward_m", [2000, 15_000])
def test_repeated_fix_in_a_tunnel_is_not_a_stay(step, onward_m):
    rows = make_fixes(range(0, 10, step), lambda minute: (600 * (minute - 10), 0))
    rows += make_fixes(range(10, 31, step), jitter_m=0)
    rows += make_fixes(range(30 + step, 50, step), lambda m: (onward_m + 600 * (m - 30 - step), 0))
    assert detect_checked_stays(rows) == []


@pytest.mark.parametrize("minutes", [60, 480])
def test_a_cached_fix_at_home_is_one_stay(minutes):
    home = make_fixes(range(0, minutes + 1, 5), jitter_m=0, accuracy_m=None)
    assert (
        detect_intervals(home)
        == detect_intervals(home + make_fixes([minutes + 5], POSITION_B))
        == [(0, minutes)]
    )


@pytest.mark.parametrize("step", [1 / 6, 1, 5])
@pytest.mark.parametrize("speed_mps", [0.4, 0.8])
def test_slow_circular_walk_is_not_a_stay(step, speed_mps):
    def get_loop_position(minute):
        angle = 2 * math.pi * speed_mps * 60 * minute / 2000
        return 318 * math.cos(angle), 318 * math.sin(angle)

    assert (
        detect_checked_stays(
            make_fixes(np.arange(0, 2000 / speed_mps / 60, step), get_loop_position)
        )
        == []
    )


def test_high_speed_train_is_a_trip():
    train = make_fixes(range(65, 125, 5), lambda minute: (0, (minute - 60) * 250_000 / 60))
    rows = make_fixes(FIRST_HOUR_MINUTES) + train + make_fixes(range(125, 160, 5), (0, 260_000))
    assert detect_intervals(rows) == [(0, 60), (125, 155)]
    (trip,) = build_tables(rows).trips.to_dicts()
    assert (trip["distance_m"], trip["activity"]) == (pytest.approx(260_000, rel=0.01), "vehicle")


@pytest.mark.parametrize("origin", [(-16.8, 180), (87, 30), (51.48, 0)])
def test_stay_position_is_correct_at_extreme_coordinates(origin):
    rows = make_fixes(FIRST_HOUR_MINUTES, origin=origin)
    (stay,), (place,) = detect_checked_stays(rows), build_tables(rows).places.to_dicts()
    assert compute_haversine_m(stay["lat"], stay["lon"], *origin) < 5
    assert compute_haversine_m(place["lat"], place["lon"], *origin) < 5


def test_accurate_fixes_dominate_the_stay_position():
    rows = make_fixes(range(0, 60, 10)) + make_fixes(range(5, 60, 10), (120, 0), accuracy_m=150)
    (stay,) = detect_checked_stays(rows)
    assert compute_haversine_m(stay["lat"], stay["lon"], *LONDON) < 10


def test_a_day_away_on_cell_fixes_does_not_join_two_stays_at_home():
    away = make_fixes(range(75, 400, 5), (4000, 0), jitter_m=200, accuracy_m=600)
    rows = make_fixes(FIRST_HOUR_MINUTES) + away + make_fixes(range(415, 480, 5))
    assert [start for start, _ in detect_intervals(rows)] == [0, 75, 415]


def test_minimum_duration_and_radius_are_configurable():
    rows = make_fixes(range(9)) + make_fixes(range(9, 18), (300, 0))
    assert detect_intervals(rows) == []
    assert len(detect_intervals(rows, Settings(stays={"min_duration_s": 300}))) == 2
    assert detect_intervals(rows, Settings(stays={"radius_m": 400})) == [(0, 17)]


def test_paper_preset_derives_radius_from_accuracy_and_ends_at_the_next_fix():
    def make_track(accuracy_m):
        near = make_fixes(range(65, 126, 5), (70, 0), 1, accuracy_m)
        return make_fixes(FIRST_HOUR_MINUTES, POSITION_A, 1, accuracy_m) + near

    assert detect_intervals(make_track(30), PAPER_SETTINGS) == [(0, 65), (65, 125)]
    assert detect_intervals(make_track(40), PAPER_SETTINGS) == [(0, 125)]


def test_paper_preset_rejects_a_stay_that_ends_in_a_jump():
    assert (
        detect_intervals(
            make_fixes(FIRST_HOUR_MINUTES, jitter_m=1) + make_fixes([65], (9000, 0)), PAPER_SETTINGS
        )
        == []
    )
