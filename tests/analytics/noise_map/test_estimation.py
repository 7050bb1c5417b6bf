"""Levels from walking phones: microphones, pockets, hours, events, streets and stations."""

import h3
import numpy as np
import polars as pl
import pytest

from stream_processor.analytics.noise_map.grid import compute_spot_centers, compute_spots
from stream_processor.evaluation.noise_map import score_cells
from stream_processor.model.localtime import HOUR_MS
from stream_processor.model.records import E7, compute_device_key
from stream_processor.settings import Settings
from tests.analytics.noise.factories import (
    MIDNIGHT_MS,
    ORIGIN,
    compute_noise_map,
    compute_whole_map,
    make_readings,
    to_meters,
)
from tests.analytics.noise_map.walks import (
    DAILY_MEAN_DB,
    HALF_LENGTH_M,
    MAIN_STREET_DB,
    NIGHT_DB,
    SIDE_STREET_DB,
    STREET_NORTHS_M,
    compute_true_db,
    make_extract,
    make_walks,
    to_degrees,
)

CENTER_CELL = h3.latlng_to_cell(*ORIGIN, 9)
CENTER_DB = SIDE_STREET_DB + DAILY_MEAN_DB
READINGS, BIASES_DB = make_walks(0)
EXTRACT = make_extract()


def compute_true_cells():
    positions_m = (
        np.arange(-HALF_LENGTH_M, HALF_LENGTH_M, 5) + 1j * STREET_NORTHS_M[:, None]
    ).ravel()
    cells = [
        h3.latlng_to_cell(*position, 9) for position in zip(*to_degrees(positions_m), strict=True)
    ]
    points = pl.DataFrame({"cell": cells, "energy": 10 ** (compute_true_db(positions_m) / 10)})
    day_db = 10 * pl.mean("energy").log10()
    return points.group_by("cell").agg(laeq_db=day_db + DAILY_MEAN_DB, lnight_db=day_db + NIGHT_DB)


def get_center_cell(*parts, settings=None):
    cells = compute_noise_map(np.concatenate(parts), settings or Settings())
    return cells.row(by_predicate=pl.col("cell") == CENTER_CELL, named=True)


def make_station_readings(name, levels_db, slots, position_m=0j):
    readings = make_readings(np.reshape(levels_db, (-1, 1)), slots, position_m)
    readings["device"] = compute_device_key(name)
    return readings


@pytest.mark.parametrize("extract", [None, EXTRACT], ids=["no streets", "streets"])
def test_cells_are_right_despite_microphones_and_pockets(extract):
    whole = compute_whole_map(READINGS, extract=extract)
    for score in score_cells(whole.cells, compute_true_cells()).to_dicts():
        assert score["published"] > 0.7
        assert score["rmse_db"] < 1.5 < score["constant_rmse_db"] / 3
        assert score["within_2u"] > 0.9


def test_phones_that_never_meet_calibrate_each_other():
    offsets = compute_whole_map(READINGS).offsets
    assert np.std(offsets.offsets_db + BIASES_DB) < 1 < np.std(BIASES_DB) / 3


def test_hourly_levels_follow_the_day():
    hourly_db = get_center_cell(READINGS)["hourly_db"]
    assert (hourly_db[3], hourly_db[15]) == pytest.approx(
        [SIDE_STREET_DB + NIGHT_DB, SIDE_STREET_DB], abs=1.5
    )


def test_hours_in_which_nobody_walks_have_no_level():
    hours = (READINGS["time"] - MIDNIGHT_MS) // HOUR_MS % 24
    cell = get_center_cell(READINGS[(hours >= 6) & (hours < 23)])
    assert [hour for hour in range(24) if cell["hourly_db"][hour]] == list(range(6, 23))
    assert (cell["lnight_db"], cell["lden_db"]) == (None, None)
    assert cell["laeq_db"] == pytest.approx(CENTER_DB, abs=1.5)


@pytest.mark.parametrize(
    ("level_db", "device_count"), [(85, 8), (30, 8), (80, 1)], ids=["bar", "bedroom", "fixed phone"]
)
def test_unrecognized_indoor_phones_do_not_set_the_level_of_a_street(level_db, device_count):
    indoors = make_readings([level_db] * device_count, range(576), 20j, first_device=100)
    before, after = get_center_cell(READINGS), get_center_cell(READINGS, indoors)
    assert after == before


def test_an_event_that_every_passing_phone_hears_counts_in_full():
    rng = np.random.default_rng(1)
    positions_m = np.arange(-160, 161, 80)[:, None] + 1j * rng.choice([-150, 0, 150], 30)
    levels_db = 95 + BIASES_DB[:30]
    crowd = [
        make_readings(
            levels_db[index], 240 + index / 3 + np.arange(5) / 5, positions_m[:, [index]], index + 1
        )
        for index in range(30)
    ]
    is_other_hour = (READINGS["time"] - MIDNIGHT_MS) // HOUR_MS != 20
    expected_db = 10 * np.log10(10**9.5 / 48 + 10 ** (CENTER_DB / 10))
    cell = get_center_cell(READINGS[is_other_hour], *crowd)
    assert cell["laeq_db"] == pytest.approx(expected_db, abs=1.5)
    assert cell["hourly_db"][15] == pytest.approx(SIDE_STREET_DB, abs=1.5)


def test_stationary_phones_are_withheld_where_such_phones_disagree_with_the_streets():
    sites_m = [20j, 300 + 20j, -300 + 20j, 5000]
    rooms = [
        make_readings([30] * 5, range(144, 244), site_m, 100 + 5 * index)
        for index, site_m in enumerate(sites_m)
    ]
    far_cell = h3.latlng_to_cell(*(degrees[0] for degrees in to_degrees(5000)), 9)
    cells = compute_noise_map(np.concatenate([READINGS, *rooms])).filter(cell=far_cell)
    assert cells.select("withheld", "laeq_db", "l50_db").rows() == [
        ("possibly_indoors", None, None)
    ]
    assert compute_noise_map(rooms[-1]).select("withheld", "laeq_db").rows() == [(None, 30)]


def test_uncertainty_falls_with_more_phones():
    few, many = (get_center_cell(READINGS[READINGS["device"] <= count]) for count in (6, 40))
    assert few["uncertainty_db"] > many["uncertainty_db"] + 0.4 > 1.4


def test_streets_are_measured_where_phones_walk_and_modeled_elsewhere():
    streets = compute_whole_map(READINGS, extract=EXTRACT).streets
    by_name = streets.group_by("name").agg(
        pl.median("laeq_db", "uncertainty_db"),
        pl.len(),
        measured=(pl.col("basis") == "measured").mean(),
    )
    main, side, unvisited = (
        by_name.row(by_predicate=pl.col("name") == f"Street {north_m}", named=True)
        for north_m in (450, 0, -2500)
    )
    expected_db = np.array([MAIN_STREET_DB, SIDE_STREET_DB, MAIN_STREET_DB]) + DAILY_MEAN_DB
    assert [row["laeq_db"] for row in (main, side, unvisited)] == pytest.approx(
        expected_db, abs=1.5
    )
    assert min(main["measured"], side["measured"]) > 0.5
    assert unvisited["measured"] == 0
    assert unvisited["uncertainty_db"] > main["uncertainty_db"]
    assert main["len"] >= 2 * HALF_LENGTH_M / 100
    assert streets["street"].is_unique().all()


def test_a_street_that_is_louder_than_its_class_gets_its_own_level():
    readings = READINGS.copy()
    readings["level_db"] += 10 * (
        np.abs(to_meters(readings["lat_e7"] / E7, readings["lon_e7"] / E7).imag) < 10
    )
    streets = compute_whole_map(readings, extract=EXTRACT).streets
    loud_db, neighbor_db = (
        streets.filter(name=f"Street {north_m}")["laeq_db"].median() for north_m in (0, -150)
    )
    assert loud_db - neighbor_db == pytest.approx(10, abs=2.5)


@pytest.mark.parametrize("visibility", ["private", "public"])
def test_a_station_removes_a_bias_that_all_phones_share(visibility):
    readings, biases_db = make_walks(0, bias_db=6)
    slots = 12 * np.arange(48)
    station = make_station_readings("meter", compute_true_db(0j, slots), slots)
    assert get_center_cell(readings)["laeq_db"] == pytest.approx(CENTER_DB + 6, abs=1)
    whole = compute_whole_map(
        np.concatenate([readings, station]), Settings(stations={visibility: "meter"})
    )
    laeq, _ = score_cells(whole.cells, compute_true_cells()).to_dicts()
    assert abs(laeq["bias_db"]) < 1.2
    assert np.mean(whole.offsets.offsets_db + biases_db) == pytest.approx(0, abs=1)


def test_a_station_counts_as_one_location():
    station = make_station_readings("meter", [75] * 576, range(576), 75j)
    before = get_center_cell(READINGS)
    after = get_center_cell(READINGS, station, settings=Settings(stations={"public": "meter"}))
    assert before["lnight_db"] < after["lnight_db"] < 75 - 5


def test_only_a_public_station_has_a_cell_of_its_own():
    station = make_station_readings("meter", [60] * 24, 12 * np.arange(24))
    assert compute_noise_map(station, Settings(stations={"private": "meter"})).is_empty()
    cells = compute_noise_map(station, Settings(stations={"public": "meter"}))
    assert cells.select("devices", "laeq_db", "lden_db").rows() == [(1, 60, 66.4)]


@pytest.mark.parametrize("origin", [(0.0, 180.0), (87.0, -20.0), (-45.0, -179.999)])
def test_grid_works_at_any_position(origin):
    readings = make_readings(np.zeros(50), positions_m=np.arange(-25, 25) * (7 + 3j), origin=origin)
    lat, lon = readings["lat_e7"] / E7, readings["lon_e7"] / E7
    center_lat, center_lon = compute_spot_centers(compute_spots(lat, lon))
    positions = zip(lat, lon, center_lat, center_lon, strict=True)
    assert max(h3.great_circle_distance(row[:2], row[2:], "m") for row in positions) < 9
