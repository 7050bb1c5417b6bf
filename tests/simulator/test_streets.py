"""Tests of the routes, the traffic noise and the truth of generated and mapped streets."""

import json
from datetime import UTC, datetime

import h3
import numpy as np
import polars as pl
import pytest
import shapely

from edge_agent.errors import HubbubError
from simulator import CityPlan, RoadClosure, Simulation, Street, Venue
from simulator.geometry import LocalProjection
from simulator.streets import route_trees
from simulator.streets.graph import GraphNetwork
from simulator.streets.network import Trips
from stream_processor.formats.osm import read_osm
from tests.support.cli import run_hubbub

HOUR_MS, DAY_MS = 3_600_000, 86_400_000
MONDAY_MS = 1_772_409_600_000
CENTER = 45.76, 4.84
PROJECTION = LocalProjection(*CENTER)


def make_street(points, highway, name=None, **options):
    return Street(*PROJECTION.to_degrees(np.array(points, complex)), highway, name, **options)


# A square of side 800 m, crossed by a primary road (west to east) and a path (south to north).
STREETS = [
    make_street([-400, 0, 400], "primary", "High Street"),
    make_street([-400j, 0, 400j], "footway"),
    make_street([-400, -400 + 400j, 400j, 400 + 400j, 400], "residential", "North Loop"),
    make_street([-400, -400 - 400j, -400j, 400 - 400j, 400], "residential", "South Loop"),
    make_street([200 + 200j, 250 + 200j], "footway", "Disconnected Path"),
]


def make_mapped_simulation(phone_count=40, **options):
    plan = CityPlan(centre=CENTER, radius_m=600, streets=STREETS, timezone="UTC", **options)
    return Simulation(phone_count, 0, MONDAY_MS, plan)


def make_venues(*points):
    lat, lon = PROJECTION.to_degrees(np.array(points, complex))
    return [Venue(lat=row[0], lon=row[1], kind="office") for row in zip(lat, lon, strict=True)]


def trace_route(simulation, is_driving, time_s=0.0):
    """Return the length of the route from venue 0 to venue 1, and 200 points along it."""
    trips = Trips(*(np.full(200, value) for value in (0, 1, is_driving, time_s)))
    length_m = simulation.city.router.compute_length_m(trips)
    return length_m[0], simulation.city.router.compute_positions(
        trips, np.linspace(0, 1, 200) * length_m
    )


def get_level_db(simulation, point, hour=11):
    lat, lon = PROJECTION.to_degrees(np.array([point], complex))
    return simulation.level_db(lat, lon, MONDAY_MS + hour * HOUR_MS).item()


@pytest.mark.parametrize(
    "make_simulation", [lambda: Simulation(300, 0, MONDAY_MS), make_mapped_simulation]
)
def test_people_move_continuously_along_the_streets(make_simulation):
    simulation = make_simulation()
    day = simulation.samples(MONDAY_MS + 7 * HOUR_MS, MONDAY_MS + 20 * HOUR_MS, truth=True)
    moving = day.filter(pl.col("stayed_s").is_null())
    points = simulation.city.projection.to_points(moving["true_lat"], moving["true_lon"])
    streets = shapely.multilinestrings(simulation.city.streets.get_lines().lines)
    distance_m = shapely.distance(shapely.points(points.real, points.imag), streets)
    assert len(moving) > 100
    assert (distance_m < 1).mean() > 0.8  # the rest are between a door and its street
    assert distance_m.max() < 90

    city = simulation.city
    homes = city.venue_count + np.arange(30)
    trips = Trips(homes, homes % city.venue_count, homes % 2 == 0, np.zeros(30))
    length_m = city.router.compute_length_m(trips)
    route = np.array(
        [city.router.compute_positions(trips, step / 100 * length_m) for step in range(101)]
    )
    assert route[0] == pytest.approx(city.position[trips.origin], abs=0.01)
    assert route[-1] == pytest.approx(city.position[trips.destination], abs=0.01)
    assert (np.abs(np.diff(route, axis=0)) < 1.1 * length_m / 100).all()


def test_walkers_take_the_path_and_vehicles_take_roads():
    simulation = make_mapped_simulation(venues=make_venues(400j, -400j))
    (walking_m, walk), (driving_m, drive) = (
        trace_route(simulation, mode) for mode in (False, True)
    )
    assert (walking_m, driving_m) == pytest.approx((800, 1600), abs=1)
    assert np.abs(walk.real).max() < 1 < 399 < np.abs(drive.real).max()


def test_venues_share_hubs_when_the_trees_would_be_too_large(monkeypatch):
    monkeypatch.setattr(route_trees, "MAX_TREE_ENTRIES", 1)
    simulation = make_mapped_simulation(venues=make_venues(400j, -400j))
    length_m, route = trace_route(simulation, False)
    assert length_m == pytest.approx(800, abs=1)
    assert route == pytest.approx(np.linspace(400j, -400j, 200), abs=1)


def test_traffic_noise_follows_the_roads():
    simulation = make_mapped_simulation(venues=make_venues(400j))
    primary, beside, path, residential = (
        get_level_db(simulation, point) for point in (200, 200 + 80j, -250j, -200 - 400j)
    )
    assert primary == pytest.approx(70, abs=5)
    assert primary > residential + 8 > path + 10
    assert primary - beside == pytest.approx(12, abs=2)


def test_grid_and_graph_compute_the_same_traffic():
    city = Simulation(100, 0, MONDAY_MS).city
    graph = GraphNetwork(city.streets.get_lines(), city.outline, city.projection)
    grid_energy, graph_energy = (
        network.compute_traffic_energy(city.position, np.zeros(len(city.position)))
        for network in (city.streets, graph)
    )
    assert np.quantile(np.abs(10 * np.log10(grid_energy / graph_energy)), 0.95) < 1


def test_closure_moves_vehicles_and_their_noise_to_a_detour():
    start, end = (datetime(2026, 3, 2, hour, tzinfo=UTC) for hour in (12, 16))
    closure = RoadClosure(
        lat=CENTER[0], lon=CENTER[1], radius_m=500, street="high street", start=start, end=end
    )
    simulation = make_mapped_simulation(venues=make_venues(-400, 400), closures=[closure])
    lengths_m = [
        trace_route(simulation, is_driving, time.timestamp())[0]
        for is_driving, time in ((True, start), (False, start), (True, end))
    ]
    assert lengths_m == pytest.approx([1600, 800, 800], abs=1)
    closed, north, south = (
        get_level_db(simulation, point, 14) - get_level_db(simulation, point, 11)
        for point in (100, 400j, -400j)
    )
    assert closed < -12
    assert max(north, south) > 10 > 3 > min(north, south)


def test_street_and_cell_truth_average_the_true_level():
    simulation = make_mapped_simulation()
    truth = simulation.compute_street_truth(MONDAY_MS, MONDAY_MS + DAY_MS)
    streets, cells = truth.get_streets(), truth.get_cells(9)
    assert len(streets.filter(name="High Street")) in (8, 9)
    minutes = np.arange(1440)
    times_ms = MONDAY_MS + 60_000 * minutes
    road = streets.filter(name="High Street")[2:-2]
    energy = 10 ** (simulation.level_db(road[["lat"]], road[["lon"]], times_ms) / 10)
    is_night = (minutes < 7 * 60) | (minutes >= 23 * 60)
    penalty = np.select([is_night, minutes >= 19 * 60], [10, 10**0.5], 1)
    for column, values in (
        ("laeq_db", energy),
        ("lnight_db", energy[:, is_night]),
        ("lden_db", energy * penalty),
    ):
        assert road[column].to_numpy() == pytest.approx(10 * np.log10(values.mean(1)), abs=0.5)
    assert cells["street_m"].sum() == pytest.approx(4850, abs=20)
    loudest_cell = cells.sort("laeq_db")["cell"][-1]
    assert abs(PROJECTION.to_points(*h3.cell_to_latlng(loudest_cell)).imag) < 200

    daytime = simulation.compute_street_truth(MONDAY_MS + 8 * HOUR_MS, MONDAY_MS + 9 * HOUR_MS)
    assert daytime.get_streets().select(pl.col("^l.*_db$").count()).row(0) == (len(streets), 0, 0)


def test_command_uses_the_streets_and_venues_of_osm_path(tmp_path):
    features = [
        (shapely.linestrings(street.lon, street.lat), {"highway": street.highway})
        for street in STREETS
    ] + [
        (shapely.Point(4.841, 45.7602), {"name": "Le Zinc", "amenity": "pub"}),
        (shapely.Point(4.842, 45.7602), {"name": "Dr Roux", "amenity": "dentist"}),
        (shapely.Point(5.841, 45.7602), {"name": "Distant Inn", "amenity": "pub"}),
    ]
    (tmp_path / "map.geojsonl").write_text(
        "\n".join(
            json.dumps({"type": "Feature", "geometry": shape.__geo_interface__, "properties": tags})
            for shape, tags in features
        )
    )
    run_hubbub(
        *("simulate", "--phones=20", "--start=2026-03-02", "--out", tmp_path / "city.csv"),
        *("--truth", tmp_path, f"--set=osm_path={tmp_path / 'map.geojsonl'}"),
    )
    venues = pl.read_csv(tmp_path / "venues.csv")
    assert venues.filter(kind="nightlife")["name", "category", "lon"].rows() == [
        ("Le Zinc", "Pub", 4.841)
    ]
    assert "Dr Roux" not in venues["name"]
    assert pl.read_csv(tmp_path / "city.csv")["lat"].median() == pytest.approx(45.76, abs=0.005)
    assert set(pl.read_csv(tmp_path / "streets.csv")["highway"]) == {s.highway for s in STREETS}
    assert pl.read_csv(tmp_path / "cells.csv")["lden_db"].is_between(45, 85).all()
    written = read_osm(tmp_path / "streets.geojsonl")
    assert len(written.streets) == len(STREETS)
    assert "OpenStreetMap" in written.credit
    assert "Le Zinc" in written.venues["name"]


def test_area_without_streets_and_unknown_closure_are_rejected():
    with pytest.raises(HubbubError, match="no walkable street in the simulated area"):
        Simulation(10, 0, MONDAY_MS, CityPlan(centre=(48.85, 2.35), streets=STREETS))
    closure = RoadClosure(lat=CENTER[0], lon=CENTER[1], street="Low Street")
    with pytest.raises(HubbubError, match="no road named 'Low Street'"):
        make_mapped_simulation(closures=[closure])
