"""Tests of zone assignment and of the visit and flow counts."""

import polars as pl
import pytest
import shapely
from polars.testing import assert_frame_equal

from stream_processor.analytics.indoor.analysis import analyze_flows
from stream_processor.analytics.indoor.counting import build_totals_table, build_zone_table
from stream_processor.analytics.indoor.zones import Zone
from tests.analytics.indoor.factories import (
    HALL_ZONES,
    add_position_error,
    get_flow_counts,
    make_crossing_tracks,
    make_track,
    make_turning_tracks,
)


def test_counts_two_tracks_by_window():
    one_way_track = make_track("a", [(0, 10.5, 0), (20, 30.5, 0), (100, 30.5, 0)])
    round_trip_track = make_track("b", [(0, 10.5, 9), (20, 30.5, 9), (41, 9.5, 9)])
    visits = analyze_flows(pl.concat([one_way_track, round_trip_track]), HALL_ZONES).visits
    columns = ("zone", "entered", "left", "present", "linger_s", "ratio", "visit_probability")
    assert build_zone_table(visits, 60, "UTC").select(columns).rows() == [
        ("east", 2, 1, 2, (90.5 + 21) / 2 + 0.05, 2.0, 0.5),
        ("west", 1, 2, 2, round((9.5 + 9.5 + 10.5) / 3, 1), 0.5, 0.5),
        ("east", 0, 0, 1, 90.5, None, 1.0),
    ]
    assert dict(build_totals_table(visits, "UTC").select("zone", "ctd").rows()) == {
        "east": 1,
        "west": 0.25,
    }


def test_arrivals_equal_departures_and_transitions_equal_entries():
    analysis = analyze_flows(add_position_error(make_turning_tracks(40)), grid_m=10)
    sums = (
        build_zone_table(analysis.visits, 30, "UTC").group_by("zone").agg(pl.col(pl.UInt32).sum())
    )
    assert (sums["entered"] + sums["appeared"] == sums["left"] + sums["vanished"]).all()
    assert sums["entered"].sum() == analysis.flows["people"].sum() > 200


def test_visits_do_not_depend_on_row_order_or_duplicates():
    rows = add_position_error(make_turning_tracks(20))
    shuffled_rows = pl.concat([rows, rows[:300]]).sample(fraction=1, shuffle=True, seed=0)
    assert_frame_equal(
        analyze_flows(shuffled_rows, grid_m=10).visits, analyze_flows(rows, grid_m=10).visits
    )


def test_each_floor_has_separate_zones():
    upper_floor_track = make_track("a", [(0, 10, 0), (20, 30, 0)], floor="2")
    floor_change_tracks = [
        make_track("b", [(0, 5, 0), (30, 5, 0)], floor="1"),
        make_track("b", [(40, 5, 0), (70, 5, 0)], floor="2"),
    ]
    rows = pl.concat([upper_floor_track, *floor_change_tracks])
    rows[30, "floor"] = "2"  # One sample has the wrong floor.
    assert get_flow_counts(analyze_flows(rows, HALL_ZONES)) == {
        ("2/west", "2/east"): 1,
        ("1/west", "2/west"): 1,
    }
    assert get_flow_counts(analyze_flows(rows, grid_m=20)) == {
        ("2/x0y0", "2/x1y0"): 1,
        ("1/x0y0", "2/x0y0"): 1,
    }


def test_long_gap_is_not_a_transition():
    rows = pl.concat([make_track("a", [(t, x, 0), (t + 9, x, 0)]) for t, x in [(0, 5), (3600, 35)]])
    analysis = analyze_flows(rows, HALL_ZONES)
    assert get_flow_counts(analysis) == {}
    assert build_totals_table(analysis.visits, "UTC")["linger_s"].to_list() == [9, 9]


def test_sparse_track_is_interpolated_through_every_zone():
    analysis = analyze_flows(make_track("a", [(0, 5, 5), (20, 25, 5)], step_s=20), grid_m=10)
    assert get_flow_counts(analysis) == {("x0y0", "x1y0"): 1, ("x1y0", "x2y0"): 1}


def test_corridors_are_ignored_unless_inside_a_zone():
    shops = [Zone(name, None, shapely.box(x, 0, x + 10, 20)) for name, x in [("a", 0), ("b", 30)]]
    outline = Zone("mall", None, shapely.box(0, 0, 40, 20))
    rows = pl.concat(make_crossing_tracks(1))
    assert get_flow_counts(analyze_flows(rows, shops)) == {("a", "b"): 1}
    assert get_flow_counts(analyze_flows(rows, [*shops, outline])) == {
        ("a", "mall"): 1,
        ("mall", "b"): 1,
    }


def test_discovers_zones_at_stationary_locations():
    route = [(0, 0, 0), (200, 0, 0), (225, 30, 0), (425, 30, 0), (450, 30, 30), (650, 30, 30)]
    analysis = analyze_flows(add_position_error([make_track(n, route) for n in range(12)]))
    stop_points = shapely.points([(0, 0), (30, 0), (30, 30)])
    a, b, c = (
        next(z.name for z in analysis.zones if z.shape.contains(point)) for point in stop_points
    )
    assert get_flow_counts(analysis) == {(a, b): 12, (b, c): 12}


@pytest.mark.parametrize("seconds", [0, 1, 5])
def test_single_stationary_track_gives_one_zone(seconds):
    analysis = analyze_flows(make_track("a", [(0, 3, 3), (seconds, 3, 3)]), compact=True)
    assert (len(analysis.zones), len(analysis.visits), get_flow_counts(analysis)) == (1, 1, {})
