"""Tests of fixes that imitate a departure or a stay."""

import numpy as np
import pytest

from tests.analytics.device.factories import POSITION_B, build_tables, make_fixes
from tests.analytics.mobility.factories import detect_intervals, make_route

NIGHT_MINUTES, DAY_MINUTES = (0, 300), (600, 900)


def make_flapping_fixes(period, step, flap_minutes, position, accuracy_m):
    """Build fixes at the origin, except for `flap_minutes` at `position` every 90 minutes."""
    minutes = np.arange(period[0], period[1] + step / 2, step)
    is_flap = ((minutes - period[0]) % 90 >= 90 - flap_minutes) & (minutes < period[1])
    flaps = make_fixes(minutes[is_flap], position, jitter_m=1, accuracy_m=accuracy_m)
    return make_fixes(minutes[~is_flap], jitter_m=15, accuracy_m=65) + flaps


@pytest.mark.parametrize(
    ("period", "step", "flap_minutes", "position", "accuracy_m"),
    [
        (NIGHT_MINUTES, 5, 15, (200, 400), 65),
        (NIGHT_MINUTES, 5, 35, (200, 400), 65),
        (DAY_MINUTES, 1, 10, (200, 400), 20),
        (DAY_MINUTES, 0.25, 25, (200, 400), 65),
        (NIGHT_MINUTES, 5, 20, (900, 1800), 1414),
        (DAY_MINUTES, 5, 60, (900, 1800), 1414),
        (DAY_MINUTES, 1, 20, (3000, 0), 600),
        (DAY_MINUTES, 2, 40, (400_000, 0), 20),
    ],
)
def test_flapping_position_is_one_stay_and_no_trip(
    period, step, flap_minutes, position, accuracy_m
):
    rows = make_flapping_fixes(period, step, flap_minutes, position, accuracy_m)
    assert detect_intervals(rows) == [period]
    assert build_tables(rows).trips.is_empty()


def test_flap_at_the_end_leaves_the_stay_open():
    rows = make_fixes(range(0, 61, 5)) + make_fixes([65, 70, 75, 80], (450, 0), accuracy_m=65)
    tables = build_tables(rows)
    assert (tables.stays["open"].to_list(), len(tables.trips)) == ([True], 0)


@pytest.mark.parametrize(("start", "accuracy_m"), [(600, 65), (0, 8)])
def test_credible_visit_without_travel_fixes_is_a_stay(start, accuracy_m):
    rows = make_fixes(range(start, start + 61, 5)) + make_fixes(range(start + 90, start + 150, 5))
    rows += make_fixes(range(start + 65, start + 86, 5), (450, 0), accuracy_m=accuracy_m)
    assert [first - start for first, _ in detect_intervals(rows)] == [0, 65, 90]


@pytest.mark.parametrize(("distance_m", "duration"), [(556_000, 16), (40_000, 16), (556_000, 70)])
def test_wrong_position_in_a_subway_is_neither_a_stay_nor_a_detour(distance_m, duration):
    rows = make_fixes(range(0, 61, 5)) + make_fixes(range(61, 65), lambda m: (0, 80 * (m - 60)))
    rows += make_fixes(range(66, 67 + duration, 2), (0, distance_m), accuracy_m=20)
    rows += make_fixes(range(69 + duration, 130 + duration, 5), (10_000, 0))
    assert [start for start, _ in detect_intervals(rows)] == [0, 69 + duration]
    assert build_tables(rows).trips["distance_m"].to_list() == [pytest.approx(10_300, rel=0.03)]


def test_stay_after_a_stale_fix_from_before_a_flight_is_kept():
    rows = make_fixes(range(0, 121, 5), jitter_m=0) + make_fixes(range(125, 160, 5), (900_000, 0))
    rows += make_fixes(range(160, 170), lambda minute: (900_000 + 500 * (minute - 159), 0))
    assert [start for start, _ in detect_intervals(rows)] == [0, 125]


@pytest.mark.parametrize(("speed_mps", "distance_m"), [(3.8, 58_000), (1.3, 14_000)])
def test_travel_without_fixes_is_not_a_stay(speed_mps, distance_m):
    rows = make_fixes(range(0, 41, 5))
    rows += make_fixes(range(41, 47), lambda minute: (60 * speed_mps * (minute - 40), 0))
    rows += make_fixes(range(240, 301, 5), (distance_m, 0))
    assert [start for start, _ in detect_intervals(rows)] == [0, 240]
    assert build_tables(rows).trips["distance_m"].to_list() == [pytest.approx(distance_m, abs=50)]


@pytest.mark.parametrize("next_position", [(3300, 0), (-8000, 0), (14_000, 0)])
def test_one_fix_at_home_before_a_silent_night_is_a_stay(next_position):
    rows = make_fixes(range(6), lambda minute: (600 * minute, 0), activity="vehicle")
    rows += make_fixes(range(545, 600, 5), next_position)
    (start, end), _ = detect_intervals(rows)
    assert (start, end) == (5, pytest.approx(530, abs=15))


@pytest.mark.parametrize(
    ("jam_mps", "activity"), [(0.17, "vehicle"), (0, "vehicle"), (0.17, None), (0.12, None)]
)
def test_traffic_jam_is_part_of_a_road_trip(jam_mps, activity):
    rows = make_route([(16.7, 5), (jam_mps, 40), (15, 5)], step_s=30, activity=activity)
    assert len(detect_intervals(rows)) == 2
    assert build_tables(rows).legs["mode"].to_list() == ["road"]


def test_stale_vehicle_activity_does_not_hide_a_night():
    rows = make_fixes(range(0, 481, 5), activity="vehicle") + make_fixes([490], POSITION_B)
    assert detect_intervals(rows) == [(0, 480)]


def test_stated_mode_separates_two_stays_at_one_place():
    rows = make_fixes([0, 150]) + make_fixes([150.5, 269.5], mode="cycling", speed_mps=4.9)
    rows += make_fixes([270, 350])
    assert detect_intervals(rows) == [(0, 150.5), (269.5, 350)]
    legs = build_tables(rows).legs.select("mode", "distance_m").rows()
    assert legs == [("cycling", pytest.approx(35_000, rel=0.01))]
