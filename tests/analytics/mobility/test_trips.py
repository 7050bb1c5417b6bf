"""Tests of trips, legs, modes and their corrections."""

import json

import numpy as np
import polars as pl
import pytest
import shapely

import hubbub
from edge_agent.schema import Correction
from stream_processor.analytics.device import build_device_tables
from stream_processor.analytics.mobility import modes
from stream_processor.model import osm
from stream_processor.model.earth import METERS_PER_DEGREE
from tests.analytics.device.factories import (
    FIELD_SETTINGS,
    LONDON,
    POSITION_B,
    build_tables,
    make_fixes,
    process_samples,
    to_time,
)
from tests.analytics.mobility.factories import make_route, to_minutes

WALK_DRIVE_WALK = [(1.4, 10), (13, 15), (1.4, 10)]


def get_modes(rows, **options):
    return build_tables(rows, **options).legs["mode"].to_list()


def test_ride_with_one_stop_keeps_the_travel_before_and_after_it():
    rows = make_route([(5, 33), (0, 20), (5, 33)], has_stays=False)
    tables = build_tables(rows)
    first, second = tables.trips.to_dicts()
    (place,) = tables.places["place"]
    assert [first["from_place"], first["to_place"]] == [None, place]
    assert [second["from_place"], second["to_place"]] == [place, None]
    assert first["distance_m"] + second["distance_m"] == pytest.approx(19_800, rel=0.01)
    assert (first["start"], first["from_lon"]) == (
        to_time(0),
        pytest.approx(rows[0]["lon"], abs=1e-6),
    )
    assert second["to_lon"] == pytest.approx(rows[-1]["lon"], abs=0.001)
    assert tables.trips["mode"].to_list() == ["cycling", "cycling"]


def test_recording_without_a_stay_is_one_trip_for_each_ride():
    rows = make_route([(5, 20)], has_stays=False)
    rows += make_route([(5, 20)], has_stays=False, start=3000)
    assert build_tables(rows).trips["distance_m"].to_list() == pytest.approx([6000] * 2, rel=0.02)


@pytest.mark.parametrize(
    "rows",
    [
        make_fixes(range(0, 900, 180), lambda minute: (10 * minute, 0)),
        make_fixes(range(30)) + make_fixes([30], (900, 0)) + make_fixes([31], (-400, -1200)),
        make_fixes([0], (5000, 0)) + make_fixes(range(1, 30)),
        make_fixes(np.arange(0, 8, 0.1), jitter_m=15),
    ],
    ids=["check-ins", "outliers at the end", "a wrong first fix", "a short wait"],
)
def test_no_trip_is_invented(rows):
    assert build_tables(rows).trips.is_empty()


def test_walk_between_adjacent_stays_has_a_plausible_duration():
    rows = make_route([(0, 20), (1.4, 2.5), (0, 20)], step_s=1, has_stays=False)
    (trip,) = build_tables(rows).trips.to_dicts()
    assert (trip["end"] - trip["start"]).total_seconds() >= 30
    assert trip["distance_m"] == pytest.approx(210, abs=25)


@pytest.mark.parametrize("origin", [LONDON, (-16.8, 179.99)])
def test_path_is_simplified_to_its_corners(origin):
    def get_position(minute):
        return np.clip(300 * (minute - 30), 0, 3000), np.clip(300 * (minute - 40), 0, 1500)

    rows = make_fixes(np.arange(0, 75, 1 / 12), get_position, jitter_m=2, origin=origin)
    (trip,) = build_tables(rows).trips.to_dicts()
    path = shapely.get_coordinates(shapely.from_wkt(trip["path"]))
    scale = METERS_PER_DEGREE * np.array([np.cos(np.radians(origin[0])), 1])
    expected = shapely.LineString([(0, 0), (3000, 0), (3000, 1500)])
    assert len(path) <= 4
    assert shapely.LineString((path - origin[::-1]) * scale).hausdorff_distance(expected) < 40
    assert path[0].tolist() == [trip["from_lon"], trip["from_lat"]]


def test_coarse_fixes_carry_a_trip():
    rows = make_route([(20, 40)], step_s=60, has_stays=False, accuracy_m=1400, jitter_m=300)
    assert build_tables(rows).trips["distance_m"].to_list() == [pytest.approx(48_000, rel=0.1)]


@pytest.mark.parametrize("step_s", [1, 30, 300])
@pytest.mark.parametrize(
    ("speed_mps", "expected"),
    [(1.3, "walking"), (4.5, "cycling"), (13, "road"), (70, "rail"), (230, "air")],
)
def test_steady_speed_gives_its_mode_at_any_sampling_rate(speed_mps, expected, step_s):
    assert get_modes(make_route([(speed_mps, 25)], step_s)) == [expected]


@pytest.mark.parametrize("step_s", [2, 30, 300])
def test_legs_partition_their_trip(step_s):
    tables = build_tables(make_route(WALK_DRIVE_WALK, step_s))
    (trip,), legs = tables.trips.to_dicts(), tables.legs
    assert legs["mode"].to_list() == ["walking", "road", "walking"]
    assert [trip["start"], *legs["end"]] == [*legs["start"], trip["end"]]
    assert list(map(to_minutes, legs["start"][1:])) == pytest.approx([40, 55], abs=1)
    assert (set(legs["trip"]), legs["distance_m"].sum()) == ({trip["trip"]}, trip["distance_m"])
    assert (trip["mode"], trip["activity"]) == ("road", "vehicle")


def test_flight_without_fixes_is_air():
    rows = make_fixes(range(0, 60, 5)) + make_fixes(range(200, 260, 5), origin=(41.3, 2.1))
    assert get_modes(rows) == ["air"]


def test_unobserved_trip_with_an_ambiguous_speed_has_no_mode():
    assert get_modes(make_fixes(range(61)) + make_fixes(range(69, 120), POSITION_B)) == [None]


@pytest.mark.parametrize(
    ("speed_mps", "sensors", "expected"),
    [
        (4.5, {"activity": "vehicle"}, "road"),
        (8.5, {"activity": "cycling"}, "cycling"),
        (2.9, {"activity": "walking"}, "walking"),
        (4.5, {"mode": "rail"}, "rail"),
    ],
)
def test_reported_activity_or_mode_decides(speed_mps, sensors, expected):
    assert get_modes(make_route([(speed_mps, 20)], 30, **sensors)) == [expected]


def make_extract(north_m, railway="rail"):
    line = make_fixes([0, 1], lambda minute: (40_000 * minute - 1000, north_m), jitter_m=0)
    way = {name: [row[name] for row in line] for name in ("lat", "lon")}
    street = {"lat": [LONDON[0] - 0.1, LONDON[0] + 0.1], "lon": way["lon"]}
    return osm.OsmExtract(
        pl.DataFrame([street], osm.STREET_SCHEMA),
        pl.DataFrame([way | {"railway": railway, "is_tunnel": False}], osm.RAILWAY_SCHEMA),
        osm.BUILDING_SCHEMA.to_frame(),
        osm.VENUE_SCHEMA.to_frame(),
    )


@pytest.mark.parametrize(
    ("speed_mps", "north_m", "expected"),
    [
        (15, 0, "rail"),
        (15, 800, "road"),
        (42, 800, "road"),
        (1.3, 0, "walking"),
        (4.5, 0, "cycling"),
    ],
)
def test_railways_separate_rail_from_road(speed_mps, north_m, expected):
    rows = make_route([(speed_mps, 15)], 10)
    assert get_modes(rows, extract=make_extract(north_m)) == [expected]


def test_modes_do_not_depend_on_other_trips_or_on_chunks(monkeypatch):
    rows = make_route(WALK_DRIVE_WALK)
    others = make_route([(5, 20)], device="al") + make_route([(60, 20)], device="bo")
    expected = build_tables(rows).legs
    assert build_tables(rows + others).legs.filter(device="ana").equals(expected)
    monkeypatch.setattr(modes, "CHUNK_ROWS", 50)
    assert build_tables(rows + others).legs.filter(device="ana").equals(expected)


def test_stays_without_travel_points_give_their_stored_trip():
    result = process_samples(make_route(WALK_DRIVE_WALK))
    result.stays["trip_m"][1] = 15_000
    tables = build_device_tables(result.names, result.stays, result.days, {}, FIELD_SETTINGS)
    assert tables.trips.select("distance_m", "activity").rows() == [(15_000, "vehicle")]
    assert tables.legs.select("distance_m", "mode").rows() == [(15_000, "road")]


def make_drives(origins_m):
    """Build a drive from each of `origins_m`, two days apart, and then a walk."""
    routes = [([(13, 15)], origin_m) for origin_m in origins_m] + [([(1.3, 15)], 0)]
    return [
        row
        for index, (parts, origin_m) in enumerate(routes)
        for row in make_route(parts, 30, start=2880 * index, origin_m=origin_m)
    ]


def make_correction(trip_index, mode):
    return Correction(time=to_time(2880 * trip_index + 35).timestamp(), mode=mode)


def test_one_correction_revises_its_route_only():
    corrections = [make_correction(0, "cycling"), make_correction(0, "rail")]
    tables = build_tables(make_drives([0, 0, 30_000]), corrections=corrections)
    assert tables.legs["mode"].to_list() == ["rail", "rail", "road", "walking"]
    assert tables.legs["corrected"].to_list() == [True, False, False, False]
    assert tables.trips["mode"].equals(tables.legs["mode"])
    assert not tables.stays["corrected"].any()


def test_several_corrections_revise_other_routes_of_that_speed():
    rows = make_drives(range(0, 150_000, 30_000))
    corrections = [make_correction(index, "cycling") for index in range(4)]
    assert get_modes(rows, corrections=corrections) == [*5 * ["cycling"], "walking"]


def test_correction_outside_any_leg_changes_nothing():
    rows, correction = make_drives([0]), Correction(time=to_time(60).timestamp(), mode="air")
    assert build_tables(rows, corrections=[correction]).legs.equals(build_tables(rows).legs)


def test_timeline_activities_without_a_path_keep_their_mode_and_length(tmp_path):
    def make_segment(start, end, **content):
        times = {"startTime": to_time(start).isoformat(), "endTime": to_time(end).isoformat()}
        return times | content

    def make_activity(start, end, kind, distance_m):
        ends = {"start": start, "end": end}
        return ends | {"distanceMeters": str(distance_m), "topCandidate": {"type": kind}}

    home, work = "geo:48.2,11.6", "geo:48.254,11.708"
    segments = [
        make_segment(0, 200, visit={"topCandidate": {"placeLocation": home}}),
        make_segment(200, 900, activity=make_activity(home, work, "in passenger vehicle", 14_000)),
        make_segment(900, 915, visit={"topCandidate": {"placeLocation": work}}),
        make_segment(915, 1035, activity=make_activity(work, work, "cycling", 35_000)),
        make_segment(1035, 1100, visit={"topCandidate": {"placeLocation": work}}),
    ]
    path = tmp_path / "location-history.json"
    path.write_text(json.dumps(segments))
    results = hubbub.analyze(path)
    assert (len(results.stays), results.trips["mode"].to_list()) == (3, ["road", "cycling"])
    assert results.trips["distance_m"].to_list() == pytest.approx([14_000, 35_000], rel=0.01)
