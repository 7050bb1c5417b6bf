"""Tests of the simulated samples and their ground truth."""

from datetime import UTC, datetime
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.spatial import KDTree

from simulator import CityPlan, NoiseSource, Simulation, Venue
from stream_processor.model.samples import (
    SAMPLE_COLUMNS,
    add_missing_columns,
    build_rejection_expression,
)

HOUR_MS, DAY_MS = 3_600_000, 86_400_000
MONDAY_MS = 1_772_409_600_000


@pytest.fixture(scope="module")
def simulation():
    return Simulation(300, 1, MONDAY_MS)


@pytest.fixture(scope="module")
def day_samples(simulation):
    return simulation.samples(MONDAY_MS, MONDAY_MS + DAY_MS, truth=True)


def project_positions(simulation, frame, prefix=""):
    return simulation.city.projection.to_points(frame[f"{prefix}lat"], frame[f"{prefix}lon"])


def test_samples_are_valid_unique_and_in_order(simulation):
    samples = simulation.samples(MONDAY_MS, MONDAY_MS + DAY_MS)
    assert samples.schema == simulation.samples(0, 1).schema
    assert add_missing_columns(samples).schema == SAMPLE_COLUMNS
    assert samples.select(build_rejection_expression(MONDAY_MS + DAY_MS)).drop_nulls().is_empty()
    assert_frame_equal(samples, samples.unique(["device", "time"]).sort("time", "device"))


@given(st.lists(st.integers(0, 6 * HOUR_MS), max_size=4))
def test_samples_do_not_depend_on_period_boundaries(cuts):
    edges = [MONDAY_MS + edge for edge in sorted([0, *cuts, 6 * HOUR_MS])]
    frames = [Simulation(5, 3, start).samples(start, end) for start, end in pairwise(edges)]
    assert_frame_equal(pl.concat(frames), Simulation(5, 3, 0).samples(edges[0], edges[-1]))


@pytest.mark.parametrize("date", [(2026, 3, 28), (2026, 10, 24), (2026, 4, 4)])
@pytest.mark.parametrize("timezone", ["Europe/Paris", "Australia/Lord_Howe"])
def test_dst_transition_neither_skips_nor_repeats_a_sample(timezone, date):
    start_ms = int(datetime(*date, tzinfo=UTC).timestamp() * 1000)
    simulation = Simulation(20, 0, start_ms, CityPlan(timezone=timezone))
    non_dozing_devices = simulation.get_phones().filter(~pl.col("sleeps"))["device"].implode()
    samples = simulation.samples(start_ms, start_ms + 2 * DAY_MS).filter(
        pl.col("device").is_in(non_dozing_devices)
    )
    gaps = samples.select(pl.col("time").diff().over("device").dt.total_seconds()).drop_nulls()
    assert set(gaps["time"]) == {300}


def test_stay_truth_matches_sample_truth(simulation, day_samples):
    stays = simulation.stays(MONDAY_MS, MONDAY_MS + DAY_MS).filter(pl.col("kind") != "span")
    assert stays.select((pl.col("start") > pl.col("end").shift().over("device")).all()).item()
    joined = day_samples.join(stays, on="device", suffix="_stay").filter(
        pl.col("time").is_between("start", "end", closed="left")
    )
    assert len(joined) == day_samples["stayed_s"].count()
    assert joined["true_lat"].equals(joined["lat_stay"])
    assert joined["indoor"].equals(joined["indoor_stay"])


def test_people_sleep_at_home_and_work_on_weekdays(simulation):
    stays = simulation.stays(MONDAY_MS, MONDAY_MS + 7 * DAY_MS).join(
        simulation.get_phones(), on="device"
    )
    homes, offices = (stays.filter(place_kind=kind) for kind in ("home", "office"))
    assert homes["lat"].equals(homes["home_lat"])
    assert (
        np.abs(
            project_positions(simulation, offices) - project_positions(simulation, offices, "work_")
        ).max()
        < 20
    )
    assert set(offices["start"].dt.weekday()) == {1, 2, 3, 4, 5}
    night = pl.lit(datetime(2026, 3, 4, 4, tzinfo=UTC))
    assert len(homes.filter(night.is_between("start", "end"))) == 300


def test_samples_include_sensor_faults(simulation, day_samples):
    error_m = np.abs(
        project_positions(simulation, day_samples)
        - project_positions(simulation, day_samples, "true_")
    )
    day_samples = day_samples.with_columns(
        error_m=error_m, excess_db=pl.col("noise_db") - pl.col("true_db")
    )
    inside, outside = (
        day_samples.filter(indoor=indoor)["error_m"].median() for indoor in (True, False)
    )
    assert inside > 2 * outside
    assert (day_samples["accuracy_m"] > 300).mean() > 0.01
    assert len(day_samples.filter(pl.col("error_m") > 1000, pl.col("accuracy_m") < 30)) > 50
    repeats = (pl.col("lat", "lon").diff().over("device") == 0).name.keep()
    assert len(day_samples.filter(pl.all_horizontal(repeats), activity="vehicle")) > 0
    assert (
        day_samples.select(pl.col("time").diff().over("device").dt.total_hours().max()).item() >= 3
    )
    assert day_samples.filter("pocketed")["excess_db"].mean() < -8
    offsets = day_samples.filter(~pl.col("pocketed")).group_by("device").agg(pl.mean("excess_db"))
    offsets = offsets.join(simulation.get_phones(), on="device")
    assert (
        (offsets["excess_db"] - offsets["offset_db"]).std() < 0.3 < 2 < offsets["offset_db"].std()
    )


@pytest.mark.parametrize(("phones", "hours", "venues"), [(300, 18, 20), (50, 3, 5)])
@pytest.mark.parametrize("weekday", [0, 5])
def test_crowds_form_at_venues_and_outdoors(phones, hours, venues, weekday):
    start = MONDAY_MS + weekday * DAY_MS
    simulation = Simulation(phones, 0, start)
    venue_samples = simulation.samples(start, start + DAY_MS, truth=True).drop_nulls("venue")
    is_crowd = pl.col("device").n_unique() >= 5
    assert venue_samples.group_by("venue").agg(is_crowd)["device"].sum() >= venues
    outside = venue_samples.filter(indoor=False, pocketed=False)
    windows = outside.group_by("venue", pl.col("time").dt.truncate("5m")).agg(is_crowd)
    assert windows.filter("device")["time"].dt.hour().n_unique() >= hours


def test_noise_source_attenuates_with_distance_and_changes_only_noise():
    start, end = (datetime(2026, 3, 2, hour, tzinfo=UTC) for hour in (9, 12))
    roadworks = NoiseSource(lat=51.5074, lon=-0.1278, level_db=100, start=start, end=end)
    baseline, with_roadworks = (
        Simulation(50, 1, MONDAY_MS),
        Simulation(50, 1, MONDAY_MS, CityPlan(sources=[roadworks])),
    )
    lat = 51.5074 + np.array([10, 40, 80]) / 111_195
    assert with_roadworks.level_db(lat, -0.1278, MONDAY_MS + 10 * HOUR_MS) == pytest.approx(
        [100, 88.3, 82.3], abs=1.3
    )
    for hour in (8.9, 12):
        coordinates = lat, -0.1278, MONDAY_MS + hour * HOUR_MS
        assert with_roadworks.level_db(*coordinates) == pytest.approx(
            baseline.level_db(*coordinates)
        )
    before, after = (
        simulation.samples(MONDAY_MS, MONDAY_MS + DAY_MS)
        for simulation in (baseline, with_roadworks)
    )
    assert_frame_equal(before.drop("noise_db"), after.drop("noise_db"))


def test_outdoor_truth_matches_level_db_and_nights_are_quieter(simulation, day_samples):
    venue_samples = day_samples.filter(~pl.col("indoor"), pl.col("venue").is_not_null())
    level_db = simulation.level_db(
        venue_samples["true_lat"], venue_samples["true_lon"], venue_samples["time"].to_physical()
    )
    assert level_db == pytest.approx(venue_samples["true_db"].to_numpy(), abs=0.05)
    homes = simulation.get_phones()
    night, rush = (
        simulation.level_db(homes["home_lat"], homes["home_lon"], MONDAY_MS + h * HOUR_MS)
        for h in (3, 8)
    )
    assert np.median(rush - night) > 8


def test_venues_are_separated_and_independent_of_fleet_size():
    small, large = (
        Simulation(n, 1, MONDAY_MS, CityPlan(design_phone_count=500)) for n in (10, 2000)
    )
    assert_frame_equal(small.get_venues(), large.get_venues())
    coordinates = project_positions(small, small.get_venues()).view(float).reshape(-1, 2)
    assert KDTree(coordinates).query(coordinates, 2)[0][:, 1].min() > 50


def test_plan_sets_the_area_and_venues():
    area = shapely.box(4.82, 45.75, 4.85, 45.77)
    venues = [Venue(lat=45.76, lon=4.83, category="Bouchon", kind="Lunch")]
    simulation = Simulation(40, 0, MONDAY_MS, CityPlan(area=area, venues=venues))
    samples = simulation.samples(MONDAY_MS, MONDAY_MS + 2 * DAY_MS, truth=True)
    assert shapely.contains_xy(area.buffer(6e-3), samples["true_lon", "true_lat"].to_numpy()).all()
    stays = samples.drop_nulls("stayed_s")["true_lon", "true_lat"]
    assert shapely.contains_xy(area.buffer(3e-4), stays.to_numpy()).all()
    assert simulation.get_venues().filter("public").select("lat", "kind").rows() == [
        (45.76, "lunch")
    ]
    assert samples["label"].drop_nulls().mode().item() == "Bouchon"


def test_city_can_span_the_antimeridian():
    simulation = Simulation(20, 0, MONDAY_MS, CityPlan(centre=(-16.8, 180)))
    lon = simulation.samples(MONDAY_MS, MONDAY_MS + DAY_MS)["lon"]
    assert lon.min() < 0 < lon.max()
    assert lon.abs().is_between(179.5, 180).all()
