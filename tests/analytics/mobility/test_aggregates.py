"""Tests of the daily mobility features and the origin-destination table."""

from datetime import date

import h3
import polars as pl
import pytest
import shapely
from scipy.stats import entropy

from stream_processor.analytics.mobility.origin_destination import build_od_table
from stream_processor.model.districts import District
from stream_processor.model.time_range import ALL_TIME, TimeRange
from stream_processor.settings import Settings
from tests.analytics.device.factories import POSITION_B, build_tables, make_fixes, to_time
from tests.analytics.mobility.factories import make_route

ORIGIN, DESTINATION = (51.5, -0.1), (51.55, -0.05)


def test_features_of_a_commuting_day():
    rows = make_fixes(range(0, 481, 10)) + make_fixes(range(490, 971, 10), POSITION_B)
    rows += make_fixes(range(980, 1441, 10))
    day = build_tables(rows).mobility.row(0, named=True)
    work_share = 480 / 1420
    assert day == {
        "device": "ana",
        "date": date(2026, 3, 2),
        "distance_m": pytest.approx(4000, abs=30),
        "trip_count": 2,
        "place_count": 2,
        "home_hours": pytest.approx(940 / 60, abs=0.01),
        "radius_of_gyration_m": pytest.approx(2000 * (work_share * (1 - work_share)) ** 0.5, abs=3),
        "location_entropy": pytest.approx(entropy([940, 480], base=2), abs=0.001),
        "observed_share": 1,
        "inferred_share": 0,
    }


def test_shares_tell_how_much_of_a_day_was_observed():
    rows = make_fixes([0, 10, 370]) + make_fixes([4000], POSITION_B)
    shares = build_tables(rows).mobility.select("observed_share", "inferred_share", "place_count")
    assert shares.rows() == [(0.257, 0.25, 1), (0, 0, 0)]


def test_trip_across_midnight_counts_once_and_shares_its_distance():
    mobility = build_tables(make_route([(10, 40)], 30, start=1400)).mobility
    assert mobility["trip_count"].to_list() == [1, 0]
    assert mobility["distance_m"].to_list() == pytest.approx([6000, 18_000], rel=0.01)


@pytest.mark.parametrize(("zone", "day"), [("America/Los_Angeles", 8), ("America/Havana", 8)])
def test_day_of_a_clock_change_has_23_hours(zone, day):
    mobility = build_tables(make_fixes(range(7200, 11_520, 15)), Settings(timezone=zone)).mobility
    features = mobility.filter(date=date(2026, 3, day)).select("home_hours", "observed_share")
    assert features.rows() == [(23, 1)]


def make_trips(devices, **changes):
    """Build a trip from ORIGIN to DESTINATION for each of `devices`, one hour apart."""
    columns = {
        "device": list(devices),
        "end": [to_time(60 * index) for index in range(len(devices))],
        "from_place": "a",
        "to_place": "b",
        **dict(
            zip(("from_lat", "from_lon", "to_lat", "to_lon"), ORIGIN + DESTINATION, strict=True)
        ),
    }
    return pl.DataFrame(columns).with_columns(**changes)


@pytest.mark.parametrize(
    ("devices", "expected"),
    [("abcd" * 9, []), ("aabcde", [(6, 5)]), ("abcdefghi", [(5, 5)]), ("abcdefghia", [(10, 9)])],
)
def test_od_counts_only_complete_groups(devices, expected):
    cells = tuple(h3.latlng_to_cell(*position, 8) for position in (ORIGIN, DESTINATION))
    rows = build_od_table(make_trips(devices), 5, ALL_TIME).rows()
    assert rows == [(*cells, *counts) for counts in expected]


def test_od_of_overlapping_periods_differ_by_whole_groups():
    trips, start_ms = make_trips("abcdefghij"), int(to_time(0).timestamp() * 1000)
    counts = [
        build_od_table(trips, 5, TimeRange(start_ms + hours * 3_600_000))["trips"].sum()
        for hours in range(11)
    ]
    assert counts == [*5 * [10], *5 * [5], 0]


@pytest.mark.parametrize("to_place", [None, "a"])
def test_od_omits_unfinished_trips_and_loops(to_place):
    trips = make_trips("abcde", to_place=pl.lit(to_place, pl.String))
    assert build_od_table(trips, 5, ALL_TIME).is_empty()


def test_od_uses_districts_as_zones():
    south = District("South", shapely.box(-1, 51, 1, 51.52))
    north = District("North", shapely.box(-1, 51.52, 1, 52))
    trips = make_trips("abcde")
    assert build_od_table(trips, 5, ALL_TIME, [north, south]).rows() == [("South", "North", 5, 5)]
    assert build_od_table(trips, 5, ALL_TIME, [south]).is_empty()
