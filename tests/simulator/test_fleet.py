"""Tests of publishing simulated samples through a real broker and bridge."""

import asyncio
import json
import threading
import time
from datetime import UTC, datetime
from unittest.mock import Mock

import polars as pl
import pytest

from simulator import Building, CityPlan, Outage, Simulation, run_fleet
from simulator.fleet import publish_samples
from simulator.workers import to_device_samples
from tests.support.mqtt import MqttTestClient, start_bridge, wait_until
from tests.support.servers import Mosquitto

HOUR_MS = 3_600_000
MONDAY_MS = 1_772_409_600_000


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as server:
        yield server


def index_stored_samples(log):
    return {(record["device"], record["time"]): record for record in log.get_records("sample")}


@pytest.mark.parametrize(
    ("phones", "length_ms", "speed"), [(60, 12 * HOUR_MS, 30_000), (10_000, 300_000, None)]
)
async def test_bridge_receives_exactly_the_simulated_samples(broker, phones, length_ms, speed):
    simulation, end_ms = Simulation(phones, 1, MONDAY_MS), MONDAY_MS + length_ms
    async with start_bridge(broker.url) as log:
        result = await asyncio.to_thread(
            run_fleet, simulation, broker.url, end_ms=end_ms, speed=speed
        )
    expected, actual = (
        list(to_device_samples(simulation.samples(MONDAY_MS, end_ms))),
        index_stored_samples(log),
    )
    assert len(actual) == len(expected) <= result.stored
    assert all(
        sample.items() <= actual[device, sample["time"]].items() for device, sample in expected
    )
    if speed:
        times = [record["time"] for record in log.get_records("sample")]
        assert len(times) > len(expected), "some are resent"
        assert any(
            simulation.get_offline_devices(time_ms) for time_ms in range(MONDAY_MS, end_ms, HOUR_MS)
        )


async def test_fleet_backfills_then_continues_in_real_time(broker):
    started_s, stop = time.time(), threading.Event()
    simulation = Simulation(600, 1, round(started_s * 1000) - HOUR_MS)
    async with start_bridge(broker.url) as log:
        fleet = asyncio.create_task(asyncio.to_thread(run_fleet, simulation, broker.url, stop=stop))
        try:
            await wait_until(lambda: len(log.records[0]) > 4000)
            caught_up_s = time.time()
            await wait_until(
                lambda: any(record["time"] > caught_up_s for record in log.get_records("sample"))
            )
        finally:
            stop.set()
            await fleet
    assert all(
        record["time"] * 1000 <= record["received"] + 1 for record in log.get_records("sample")
    )


def test_backfill_takes_phones_offline_for_exactly_an_outage():
    start, end = (datetime(2026, 3, 2, hour, tzinfo=UTC) for hour in (1, 2))
    plan = CityPlan(outages=[Outage(start=start, end=end, share=0.5)])
    publisher, steps_ms = Mock(backlog=0, tasks={}), []
    publish_samples(
        Simulation(200, 1, MONDAY_MS, plan),
        publisher,
        MONDAY_MS + 3 * HOUR_MS,
        None,
        steps_ms.append,
    )
    assert steps_ms[:3] == [MONDAY_MS + hours * HOUR_MS for hours in (1, 2, 3)]
    before, during, after = (len(call.args[0]) for call in publisher.set_offline.call_args_list[:3])
    assert after == 0 < before < 15
    assert during == pytest.approx(100, abs=20)


async def test_indoor_samples_are_published_like_any_other(broker):
    plan = CityPlan(buildings=[Building(site="hall", visitors_per_hour=10, interval_s=30)])
    simulation, end_ms = Simulation(1, 1, MONDAY_MS, plan), MONDAY_MS + HOUR_MS
    async with start_bridge(broker.url), MqttTestClient(broker.url) as subscriber:
        await subscriber.subscribe("hubbub/v1/+/samples")
        await asyncio.to_thread(run_fleet, simulation, broker.url, end_ms=end_ms)
        published = [
            (message.topic.split("/")[2], sample)
            for message in subscriber.messages
            for sample in json.loads(message.payload)
        ]
    expected = pl.concat(simulation.buildings[0].iterate_hours(MONDAY_MS, end_ms))
    assert expected.columns == ["device", "time", "site", "x_m", "y_m", "floor"]
    assert len(expected) > 50
    assert all(sample in published for sample in to_device_samples(expected))
