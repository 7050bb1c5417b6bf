"""Tests of `hubbub simulate --load-test`, on brokers that the tests start on loopback."""

import asyncio
import re

import pytest
from click.testing import CliRunner

from edge_agent.errors import HubbubError
from hubbub.cli import hubbub
from simulator import Simulation
from simulator.fleet import publish_samples
from simulator.load_test import connect_phones
from stream_processor.services.broker_accounts import open_accounts
from stream_processor.settings import Settings
from stream_processor.storage.redis import open_store
from stream_processor.storage.repositories.credentials import CredentialRepository
from tests.support.mqtt import FailingLog, start_bridge, wait_until
from tests.support.pipeline_harness import PipelineHarness, simulate_samples
from tests.support.process_harness import create_stack_config
from tests.support.servers import Mosquitto

HOUR_MS = 3_600_000
MONDAY_MS = 1_772_409_600_000
APPEND_DELAY_S = 0.2


class SlowLog(FailingLog):
    async def append(self, entries):
        await asyncio.sleep(APPEND_DELAY_S)
        await super().append(entries)


def list_expected_samples(simulation, end_ms):
    samples = simulation.samples(MONDAY_MS, end_ms)
    return set(zip(samples["device"], samples["time"].dt.epoch("s"), strict=True))


def list_stored_samples(log):
    return {(record["device"], record["time"]) for record in log.get_records("sample")}


async def test_each_phone_has_an_account_during_the_test(tmp_path):
    stack = create_stack_config(tmp_path, uses_kafka=False)
    with stack.mosquitto, stack.redis:
        mqtt, redis = (stack.environment[f"HUBBUB_{name}"] for name in ("MQTT", "REDIS"))
        options = f"--phones 12 --days 0.125 --start 2026-03-02 --load-test --mqtt {mqtt}"
        arguments = ["simulate", *options.split()]
        async with (
            open_store(Settings(redis=redis)) as store,
            start_bridge(mqtt, SlowLog()) as log,
            open_accounts(mqtt, "hubbub") as accounts,
        ):
            await PipelineHarness(store=store).send(simulate_samples(1, 0.01))
            result = await asyncio.to_thread(CliRunner().invoke, hubbub, arguments)
            assert "requires --redis" in result.output
            result = await asyncio.to_thread(
                CliRunner().invoke, hubbub, [*arguments, "--redis", redis], catch_exceptions=False
            )
            simulation = Simulation(12, 0, MONDAY_MS)
            assert await CredentialRepository(store).read_credentials() == {}
            assert await accounts.find_accounts(simulation.people.names, ()) == set()

        with (
            pytest.raises(HubbubError, match="rejected the connection of sim-00000"),
            connect_phones(mqtt, {"sim-00000": "revoked"}, None),
        ):
            pass
    assert "Connections: 12, each with its own account; 0 reconnections" in result.output
    assert list_stored_samples(log) == list_expected_samples(simulation, MONDAY_MS + 3 * HOUR_MS)
    latencies_ms = re.search(r"median (\S+) ms, p95 .* maximum (\S+) ms", result.output).groups()
    median_ms, maximum_ms = (float(text.replace(",", "")) for text in latencies_ms)
    assert 1000 * APPEND_DELAY_S <= median_ms <= maximum_ms


async def test_phones_reconnect_and_lose_no_sample_when_the_broker_restarts(tmp_path, monkeypatch):
    monkeypatch.setattr("simulator.load_test.INITIAL_RESEND_TIMEOUT_S", 0.5)
    simulation, end_ms = Simulation(30, 0, MONDAY_MS), MONDAY_MS + 2 * HOUR_MS

    def run_load(url):
        with connect_phones(url, dict.fromkeys(simulation.people.names), None) as connections:
            publish_samples(simulation, connections, end_ms, 3600, int)
            return connections

    with Mosquitto(tmp_path) as broker:
        async with start_bridge(broker.url) as log:
            load = asyncio.create_task(asyncio.to_thread(run_load, broker.url))
            await wait_until(lambda: log.records[0])
            broker.kill()
            await asyncio.to_thread(broker.start)
            connections = await load
    assert connections.reconnect_count == 30
    assert list_stored_samples(log) == list_expected_samples(simulation, end_ms)
