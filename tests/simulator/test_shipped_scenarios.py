"""Each shipped scenario has its effect on the public results."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from hubbub.cli import hubbub
from hubbub.simulation_options import build_simulation
from simulator import CityPlan, read_scenario
from simulator.fleet import SimulatedFeed
from simulator.scenario import list_shipped_scenarios
from stream_processor.analytics.indoor.counting import compute_flow_error
from stream_processor.batch.player import play_feed
from stream_processor.formats.floor_plan import read_plan
from stream_processor.model.localtime import HOUR_MS
from stream_processor.model.log_records import encode_log_record
from stream_processor.model.time_range import TimeRange
from stream_processor.pipeline.processor import run_processor
from stream_processor.runtime.playback_clock import PlaybackClock
from stream_processor.services.floor_plans import set_floor_plan
from stream_processor.settings import Settings
from tests.support.indoor import build_live_flows, read_live_zones
from tests.support.pipeline_harness import START_MS, PipelineHarness, run_replay

MONDAY = datetime.fromtimestamp(START_MS / 1000, UTC)


def simulate_scenario(name, **changes):
    scenario = read_scenario(name).model_copy(update=changes)
    return build_simulation(scenario, CityPlan(), MONDAY)


def replay_scenario(name, settings=None, **changes):
    simulation, end_ms = simulate_scenario(name, **changes)
    return simulation, run_replay(simulation.samples(START_MS, end_ms), settings)


def compute_distance_m(simulation, table, position, prefix=""):
    to_points = simulation.city.projection.to_points
    points = to_points(table[f"{prefix}lat"], table[f"{prefix}lon"])
    return np.abs(points - to_points(position.lat, position.lon))


def test_every_shipped_scenario_has_a_test_and_is_in_the_help():
    help_text = "".join(CliRunner().invoke(hubbub, ["simulate", "--help"]).output.split())
    for name in list_shipped_scenarios():
        assert any(test.startswith(f"test_{name.replace('-', '_')}_") for test in globals())
        assert name in help_text


def test_concert_becomes_a_poi_and_the_loudest_crowd():
    simulation, results = replay_scenario("concert")
    (concert,) = simulation.plan.concerts
    poi = results.pois.filter(compute_distance_m(simulation, results.pois, concert) < 20)
    assert poi["devices"].item() == pytest.approx(0.33 * 300, rel=0.25)
    assert poi["dwell_s"].item() == pytest.approx(3.4 * 3600, rel=0.15)
    loud = results.noise.filter(pl.col("level_db") > 90)
    assert compute_distance_m(simulation, loud, concert).max() < 30
    assert loud["devices"].max() > 50
    assert abs(loud["start"].min() - concert.start) <= timedelta(minutes=10)
    assert abs(loud["end"].max() - concert.end) <= timedelta(minutes=10)


def test_roadworks_raise_alerts_that_locate_them():
    simulation, results = replay_scenario("roadworks")
    (works,) = simulation.plan.sources
    alerts = results.alerts.filter(compute_distance_m(simulation, results.alerts, works) < 150)
    assert works.start <= alerts["start"].min() <= works.start + timedelta(minutes=45)
    located = alerts.drop_nulls("source_lat")
    assert np.median(compute_distance_m(simulation, located, works, "source_")) < 25


def test_closed_road_makes_its_cells_quieter():
    cells, (closure,) = [], simulate_scenario("closed-road")[0].plan.closures
    for changes in ({}, {"closures": []}):
        simulation, end_ms = simulate_scenario("closed-road", **changes)
        period = TimeRange(START_MS + 29 * HOUR_MS, end_ms)
        cells.append(run_replay(simulation.samples(START_MS, end_ms), None, period).noise_map)

    both = cells[0].join(cells[1], "cell", suffix="_open").drop_nulls(["laeq_db", "laeq_db_open"])
    change_db = (both["laeq_db"] - both["laeq_db_open"]).to_numpy()
    distance_m = compute_distance_m(simulation, both, closure)
    assert np.median(change_db[distance_m < 250]) < -3
    assert abs(np.median(change_db[distance_m > 600])) < 1


async def test_outage_empties_the_noise_windows_until_the_backlog_arrives():
    simulation, _ = simulate_scenario("outage")
    (outage,) = simulation.plan.outages
    settings = Settings(timezone="UTC")
    feed, harness = SimulatedFeed(simulation, START_MS + 22 * HOUR_MS), PipelineHarness(settings)
    in_outage = pl.col("start").is_between(outage.start, outage.end, closed="left")

    async def count_published_devices(*hours):
        for hour in hours:
            samples = feed.read_samples(START_MS + hour * HOUR_MS)
            await harness.log.append(
                [encode_log_record("sample", name, START_MS, fields) for name, fields in samples]
            )
        await harness.drain_log()
        return (await harness.query_caught_up_results()).noise.filter(in_outage)["devices"].sum()

    during, after = await count_published_devices(18, 21), await count_published_devices(22)
    expected = run_replay(simulation.samples(START_MS, feed.end_ms), settings).noise.filter(
        in_outage
    )
    assert after == expected["devices"].sum() > 300
    assert during < 0.2 * after


def test_shift_workers_skip_lunch_and_their_households_stay_private():
    simulation, results = replay_scenario("shift-workers")
    _, baseline = replay_scenario("shift-workers", people=read_scenario("concert").people)
    lunch_visits, baseline_lunch_visits = (
        pois.filter(pl.col("category").is_in(["Ramen shop", "Canteen", "Pizzeria"]))["visits"].sum()
        for pois in (results.pois, baseline.pois)
    )
    assert 0 < lunch_visits < 0.85 * baseline_lunch_visits
    city = simulation.city
    assert (np.bincount(city.household) >= 5).sum() > 20
    pois = city.projection.to_points(results.pois["lat"], results.pois["lon"])
    assert np.abs(pois[:, None] - city.position[city.venue_count :]).min() > 25


def test_mixed_fleet_has_all_pois_smaller_noise_clusters_and_accurate_stations():
    names = [meter.name for meter in read_scenario("mixed-fleet").meters]
    settings = Settings(stations={"public": names})
    simulation, results = replay_scenario("mixed-fleet", settings, days=1)
    _, baseline = replay_scenario("mixed-fleet", days=1, phone_types=[], meters=[])
    poi_share, noise_share = (
        getattr(results, table)["devices"].sum() / getattr(baseline, table)["devices"].sum()
        for table in ("pois", "noise")
    )
    assert poi_share > 0.85
    assert 0.2 < noise_share < 0.7
    stations = results.stations
    assert (set(stations["station"]), len(stations)) == (set(names), 3 * 24)
    times_ms = stations["start"].dt.epoch("ms").to_numpy()[:, None] + 60_000 * np.arange(60)
    energy = 10 ** (simulation.level_db(stations[["lat"]], stations[["lon"]], times_ms) / 10)
    assert stations["laeq_db"].to_numpy() == pytest.approx(10 * np.log10(energy.mean(1)), abs=0.5)


async def test_mall_has_the_flows_of_its_true_tracks_in_files_and_live(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in (
        "simulate --scenario mall --phones 1 --start 2026-03-02T10:00 --days 0.1"
        " --out city.csv --truth truth",
        "flows city.mall.csv --zones truth/site-mall.geojson --out measured",
        "flows truth/site-mall.csv --column x_m=true_x_m --column y_m=true_y_m"
        " --zones truth/site-mall.geojson --out true",
    ):
        result = CliRunner().invoke(hubbub, command.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
    assert pl.read_csv("measured/rejected.csv").is_empty()
    measured, true = (pl.read_csv(f"{name}/flows.csv") for name in ("measured", "true"))
    assert compute_flow_error(measured, true) < 0.15
    zones = json.loads((tmp_path / "truth/site-mall.geojson").read_text())["features"]
    assert set(measured["to_zone"]) == {zone["properties"]["name"] for zone in zones}
    assert true.filter(from_zone="Corridor 0", to_zone="Corridor 1")["people"].item() > 50

    scenario = read_scenario("mall").model_copy(update={"phones": 1, "days": 0.1})
    simulation, end_ms = build_simulation(scenario, CityPlan(), MONDAY + timedelta(hours=10))
    harness = PipelineHarness(Settings(privacy={"min_devices": 1}))
    await set_floor_plan(harness.store, "mall", read_plan(tmp_path / "truth/site-mall.geojson"))
    clock = PlaybackClock(simulation.start_ms, end_ms, speed=60)
    stop = asyncio.Event()
    processor = asyncio.create_task(
        run_processor(harness.log, harness.store, harness.settings, stop, clock)
    )
    try:
        await play_feed(
            SimulatedFeed(simulation, end_ms), clock, harness.log, harness.store, end_ms
        )
    finally:
        stop.set()
        await processor
    live_zones = await read_live_zones(harness.store, "mall")
    assert compute_flow_error(build_live_flows(live_zones), true) < 0.15
    positions = pl.read_csv("truth/site-mall.csv", try_parse_dates=True)
    present_count = positions.filter(pl.col("time").dt.epoch("ms") >= end_ms - 2000).height
    assert present_count > 5
    assert sum(zone["present"] for zone in live_zones.values()) == pytest.approx(
        present_count, abs=3
    )
