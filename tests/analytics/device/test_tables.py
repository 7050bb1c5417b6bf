"""Tests of places, trips, environments and corrections."""

import numpy as np
import polars as pl
import pytest
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import haversine_distances

from edge_agent.schema import Correction
from stream_processor.analytics.device import DAILY_EXPOSURE_DTYPE, build_device_tables
from stream_processor.model.earth import EARTH_RADIUS_M
from stream_processor.model.records import STAY_DTYPE
from stream_processor.settings import Settings
from tests.analytics.device.factories import (
    FIELD_SETTINGS,
    PAPER_SETTINGS,
    POSITION_A,
    POSITION_B,
    build_tables,
    make_fixes,
    make_fixes_with_levels,
    process_samples,
    to_time,
)

CAFE = (0, 1500)


def make_daily_visits(*visits, days=1):
    """Build fixes for `days` days. Each visit is a position, an arrival and a departure hour."""
    return [
        row
        for day in range(days)
        for position, arrival_h, departure_h in visits
        for row in make_fixes(
            range(60 * (24 * day + arrival_h) + 10, 60 * (24 * day + departure_h), 10), position
        )
    ]


def make_correction(minute, **answers):
    return Correction(time=to_time(minute).timestamp(), **answers)


def test_place_ids_are_stable_when_visits_are_added_or_expire():
    result = process_samples(
        make_daily_visits(
            (POSITION_A, 0, 8), (POSITION_B, 8, 17), (CAFE, 17, 19), (POSITION_A, 19, 24), days=4
        )
    )

    def get_place_ids(stays):
        return (
            build_device_tables(result.names, stays, result.days, {}, FIELD_SETTINGS)
            .stays["place"]
            .to_list()
        )

    all_ids = get_place_ids(result.stays[::-1])
    assert len(set(all_ids)) == 3
    assert get_place_ids(result.stays[:5]) == all_ids[:5]
    assert get_place_ids(result.stays[5:])[:2] == all_ids[5:7]


@pytest.mark.parametrize(
    ("zone", "roles"), [("UTC", ["home", "work"]), ("Pacific/Auckland", ["work", "home"])]
)
def test_home_and_work_use_the_configured_time_zone(zone, roles):
    rows = make_daily_visits((POSITION_A, 0, 7), (POSITION_B, 7, 19), (POSITION_A, 19, 24), days=4)
    assert build_tables(rows, Settings(timezone=zone)).places["role"].to_list() == roles


@pytest.mark.parametrize("days", [1, 5])
@pytest.mark.parametrize(
    ("visits", "roles"),
    [
        ([(POSITION_A, 0, 6), (POSITION_B, 6, 22), (POSITION_A, 22, 24)], ["work", "home"]),
        ([(POSITION_A, 0, 6), (POSITION_B, 6, 14), (POSITION_A, 14, 24)], ["home", "work"]),
        ([(POSITION_A, 0, 12), (POSITION_B, 12, 22), (POSITION_A, 22, 24)], ["home", "work"]),
    ],
    ids=["night", "early", "late"],
)
def test_shift_workers_have_a_home_and_a_workplace(visits, roles, days):
    assert build_tables(make_daily_visits(*visits, days=days)).places["role"].to_list() == roles


def test_weekend_place_is_not_work():
    rows = [
        row
        for row in make_daily_visits((POSITION_A, 0, 9), (POSITION_B, 9, 17), days=7)
        if row["time"].weekday() >= 5
    ]
    assert build_tables(rows).places["role"].to_list() == ["home", None]


def test_paper_preset_places_match_dbscan():
    rng = np.random.default_rng(1)
    stays = np.zeros(150, STAY_DTYPE)
    stays["start"], stays["accuracy_m"] = np.arange(150), 30
    stays["lat_e7"], stays["lon_e7"] = rng.integers(0, 80_000, (2, 150))
    actual = build_device_tables(
        {0: "ana"}, stays, np.zeros(0, DAILY_EXPOSURE_DTYPE), {}, PAPER_SETTINGS
    ).stays["place"]
    radians = np.radians(np.column_stack([stays["lat_e7"], stays["lon_e7"]]) / 1e7)
    distance_m = haversine_distances(radians) * EARTH_RADIUS_M
    expected = DBSCAN(60, min_samples=1, metric="precomputed").fit_predict(distance_m)
    assert adjusted_rand_score(expected, actual) == 1


def test_trip_distance_follows_the_route_without_outliers():
    def get_route_position(minute):
        return min(100 * (minute - 30), 1500), max(0, 100 * (minute - 45))

    route = make_fixes(
        [m for m in range(31, 60) if m != 40], get_route_position, activity="cycling"
    )
    rows = (
        make_fixes(range(31))
        + route
        + make_fixes([40], (0, -9000))
        + make_fixes(range(60, 90), (1500, 1500))
    )
    result = build_tables(rows)
    (trip,) = result.trips.to_dicts()
    assert [trip["from_place"], trip["to_place"]] == result.stays["place"].to_list()
    assert (trip["start"], trip["end"]) == (result.stays["end"][0], result.stays["start"][1])
    assert (trip["distance_m"], trip["activity"]) == (pytest.approx(3000, rel=0.05), "cycling")


def test_no_trip_spans_a_long_gap_or_two_devices():
    rows = (
        make_fixes(range(30))
        + make_fixes(range(10_000, 10_030), POSITION_B)
        + make_fixes(range(30), device="bo")
    )
    result = build_tables(rows)
    assert (len(result.stays), len(result.trips)) == (3, 0)


def test_empty_tables_have_the_full_schema():
    empty = build_device_tables(
        {}, np.zeros(0, STAY_DTYPE), np.zeros(0, DAILY_EXPOSURE_DTYPE), {}, FIELD_SETTINGS
    )
    full = build_tables(make_daily_visits((POSITION_A, 0, 8), (POSITION_B, 8, 17)))
    assert [table.schema for table in vars(empty).values()] == [
        t.schema for t in vars(full).values()
    ]


@pytest.mark.parametrize(
    ("level_db", "sensors", "expected"),
    [
        (38, {"accuracy_m": 40, "light_lux": 90, "charging": True}, "indoor private"),
        (76, {"accuracy_m": 40, "light_lux": 300}, "indoor public"),
        (66, {"accuracy_m": 5, "light_lux": 9000}, "outdoor public"),
        (-160, {"accuracy_m": 5, "light_lux": 9000}, "outdoor"),
        (-160, {"accuracy_m": None}, "unclassified"),
    ],
)
def test_environment_column_names_the_leading_classes(level_db, sensors, expected):
    rows = make_fixes_with_levels(POSITION_A, range(0, 60, 5), level_db, **sensors)
    assert build_tables(rows).stays["environment"].to_list() == [expected]


def test_paper_preset_confidences_match_the_equations():
    # The walk sets the microphone's range to 40-80 dB, so 50 dB is 2.5 and 70 dB is 7.5.
    rows = make_fixes_with_levels(lambda m: (0, 100 * m - 7000), range(0, 30, 5), 40)
    rows += make_fixes_with_levels(lambda m: (0, 100 * m - 7000), range(30, 60, 5), 80)
    rows += make_fixes_with_levels(
        POSITION_A, range(60, 120, 5), 50, accuracy_m=45, charging=True, activity="still"
    )
    rows += make_fixes_with_levels(
        POSITION_B, range(120, 180, 5), 70, accuracy_m=15, light_lux=2000, activity="walking"
    )
    confidences = build_tables(rows, PAPER_SETTINGS).stays.select(
        "indoor", "outdoor", "private", "public"
    )
    assert confidences.rows() == [(0.55, 0, 0.55, 0), (0, 0.55, 0, 0.55)]


def test_paper_preset_private_confidence_is_null_during_warmup():
    stays = build_tables(
        make_fixes_with_levels(POSITION_A, range(0, 45, 5), 50, accuracy_m=900), PAPER_SETTINGS
    ).stays
    assert stays.select("indoor", "private", "environment").rows() == [(0.9, None, "indoor")]


def test_latest_correction_applies_to_every_stay_at_its_place():
    rows = make_daily_visits((POSITION_A, 0, 8), (POSITION_B, 8, 17), (POSITION_A, 17, 24))
    corrections = [
        make_correction(10, indoor=False, public=False),
        make_correction(10, indoor=True),
    ]
    stays = build_tables(rows, corrections=corrections).stays
    assert stays["corrected"].to_list() == [True, False, True]
    corrected_stays = stays.filter("corrected").select("indoor", "outdoor", "public", "environment")
    assert corrected_stays.unique().rows() == [(1, 0, 0, "indoor private")]


def test_a_correction_outside_any_stay_changes_nothing():
    rows = make_daily_visits((POSITION_A, 1, 8), (POSITION_B, 12, 17)) + make_fixes(
        range(485, 720, 5), lambda m: (0, 100 * m - 47_000)
    )
    corrections = [make_correction(0, indoor=True), make_correction(600, indoor=True)]
    assert build_tables(rows, corrections=corrections).stays.equals(build_tables(rows).stays)


def test_corrections_do_not_affect_other_devices():
    rows = make_daily_visits((POSITION_A, 0, 8)) + make_fixes(range(0, 480, 10), device="bo")
    stays = build_tables(rows, corrections=[make_correction(60, indoor=True)]).stays
    assert stays.filter(pl.col("device") == "bo").equals(
        build_tables(rows).stays.filter(device="bo")
    )
