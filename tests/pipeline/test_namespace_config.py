"""Every role and every export uses the namespace's one stored configuration."""

import asyncio
import json
import random
import uuid

import h3
import pytest

from deploy.servers import Process
from edge_agent.errors import HubbubError
from edge_agent.topics import Topics
from stream_processor.app.connections import open_log
from stream_processor.model.localtime import DAY_MS
from stream_processor.services.configuration import change_config
from stream_processor.settings import ConfigConflictError, Settings
from stream_processor.storage.memory import MemoryStore
from stream_processor.storage.redis import open_store
from stream_processor.storage.repositories.namespace import NamespaceRepository
from stream_processor.views.client import Client
from tests.support.cli import HUBBUB_COMMAND, run_hubbub
from tests.support.mqtt import MqttTestClient
from tests.support.pipeline_harness import (
    START_MS,
    PipelineHarness,
    assert_published,
    make_sample_table,
    run_replay,
    simulate_samples,
    wait_until,
)


def restart_with(harness, settings):
    harness.settings = settings
    harness.restart_device_stage()


async def configure_namespace(harness, values):
    change = await change_config(harness.store, harness.log, "hubbub", values)
    restart_with(harness, Settings())
    return change


async def read_config(store):
    return (await NamespaceRepository(store).find_namespace()).config


@pytest.mark.parametrize("is_store_emptied", [False, True], ids=["restart", "rebuild"])
async def test_default_settings_do_not_replace_stored_ones(is_store_emptied):
    given = Settings(timezone="Asia/Tokyo", privacy={"min_devices": 10})
    harness, samples = PipelineHarness(given), simulate_samples(80, 1)
    await harness.run_step()
    if is_store_emptied:
        harness.store = MemoryStore()
    restart_with(harness, Settings())
    await harness.send(samples)
    results = await harness.query_caught_up_results()
    assert results.summary["settings"] == given.get_analysis_settings()
    await assert_published(harness.store, run_replay(samples, given))


@pytest.mark.parametrize(
    ("values", "advice"),
    [
        ({"privacy": {"min_devices": 5}}, "hubbub configure privacy.min_devices=5"),
        ({"retention": {"poi_days": 3}}, "has retention.poi_days=90, but 3 was given"),
        ({"timezone": "Asia/Tokyo"}, "replay a recording"),
    ],
)
async def test_a_role_with_a_conflicting_value_refuses_to_start(values, advice):
    harness = PipelineHarness(Settings(timezone="UTC", privacy={"min_devices": 10}))
    await harness.run_step()
    stored = await read_config(harness.store)
    restart_with(harness, Settings(**values))
    with pytest.raises(ConfigConflictError, match=advice):
        await harness.run_step()
    with pytest.raises(ConfigConflictError, match=advice):
        async with harness.run_crowd_stage():
            pass
    assert await read_config(harness.store) == stored


async def test_a_log_with_another_partition_count_is_refused():
    harness = PipelineHarness()
    await harness.run_step()
    with pytest.raises(HubbubError, match="has 1 partitions, but its log has 2"):
        await PipelineHarness(partitions=2, store=harness.store).run_step()


async def test_an_export_uses_the_stored_retention():
    harness = PipelineHarness(Settings(retention={"poi_days": 2}))
    await harness.send(simulate_samples(80, 1))
    restart_with(harness, Settings())
    assert len((await harness.query_results()).pois) > 0
    await harness.advance_days(3)
    assert (await harness.query_results()).pois.is_empty()


def make_alert_samples(device_count, lat):
    rng = random.Random(0)
    return [
        {"device": f"{lat}-{index}", "time": 300 * slot + index, "lat": lat, "lon": 2.35}
        | {"noise_db": rng.gauss(60 if slot < 22 else 75, 1)}
        for slot in range(24)
        for index in range(device_count)
    ]


async def test_raising_the_threshold_withdraws_results_at_once_and_rebuilds_the_rest():
    samples = make_sample_table(make_alert_samples(1, 48.85) + make_alert_samples(8, 48.9))
    harness = PipelineHarness(Settings(privacy={"min_devices": 1}))
    client = Client(harness.store)

    async def read_alert_device_counts():
        alerts = await client.snapshot("alerts")
        return sorted(alert["properties"]["devices"] for alert in alerts.values())

    await harness.send(samples)
    async with harness.run_crowd_stage():
        await harness.wait_until_caught_up()
        assert await read_alert_device_counts() == [1, 8]
        change = await configure_namespace(harness, {"privacy.min_devices": "5"})
        assert change.values == {"privacy.min_devices": (1, 5)}
        assert await read_alert_device_counts() == []
        await harness.wait_until_caught_up()
    assert await read_alert_device_counts() == [8]
    await assert_published(harness.store, run_replay(samples))


async def test_the_map_has_one_resolution_after_it_is_changed():
    samples, harness = simulate_samples(80, 3), PipelineHarness()
    times_ms = samples["time"].cast(int)
    await harness.send(samples.filter(times_ms < START_MS + DAY_MS))
    await harness.advance_days(9)
    await harness.query_caught_up_results()
    await harness.send(samples.filter(times_ms >= START_MS + 2 * DAY_MS))
    original = (await harness.query_caught_up_results()).noise_map

    change = await configure_namespace(harness, {"noise.h3_resolution": "8"})
    assert change.finalized_day_count == 1
    exported = (await harness.query_caught_up_results()).noise_map
    assert {h3.get_resolution(cell) for cell in exported["cell"]} == {8}
    assert set(await Client(harness.store).snapshot("cells")) == set(exported["cell"])

    await configure_namespace(harness, {"noise.h3_resolution": "9"})
    assert (await harness.query_caught_up_results()).noise_map.equals(original)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("stays.min_duration_s", "300", "cannot change"),
        ("failover_s", "3", "belongs to each process"),
        ("privacy.min_device", "3", "did you mean privacy.min_devices"),
        ("privacy.min_devices", "0", "greater than or equal to 1"),
    ],
)
async def test_an_invalid_change_is_refused(key, value, message):
    harness = PipelineHarness()
    await harness.run_step()
    with pytest.raises(HubbubError, match=message):
        await configure_namespace(harness, {key: value})
    assert await read_config(harness.store) == Settings().get_namespace_config()


@pytest.mark.parametrize("backend", ["kafka", "redis"])
async def test_separate_roles_and_commands_share_the_configuration(
    request, tmp_path, mosquitto, redis, backend
):
    name = uuid.uuid4().hex[:12]
    kafka_url = request.getfixturevalue("kafka").url if backend == "kafka" else ""
    env = {"HUBBUB_NAMESPACE": name, "HUBBUB_MQTT": mosquitto.url, "HUBBUB_KAFKA": kafka_url}
    redis_env = env | {"HUBBUB_REDIS": redis.url}
    settings = Settings(namespace=name, redis=redis.url, kafka=kafka_url or None)
    bridge = Process(
        [*HUBBUB_COMMAND, "bridge"], tmp_path / "bridge.log", env if kafka_url else redis_env
    )
    command = [*HUBBUB_COMMAND, "process", "--set", "timezone=Asia/Tokyo"]

    async def run_command(*arguments, succeeds=True):
        return await asyncio.to_thread(run_hubbub, *arguments, env=redis_env, succeeds=succeeds)

    async def is_bridge_connected():
        return "connected" in bridge.log.read_text()

    async def has_ack():
        return phone.messages

    async def has_new_threshold():
        return (await Client(store).read_meta()).get("min_devices") == "7"

    with Process(command, tmp_path / "processor.log", redis_env):
        async with open_store(settings) as store, open_log(settings) as log:
            await wait_until(log.read_config)
            with bridge:
                await wait_until(is_bridge_connected)
                async with MqttTestClient(mosquitto.url) as phone:
                    await phone.subscribe(Topics(name).build_device_topic("a", "ack"))
                    sample = {"time": "2026-03-02T09:00:00", "noise_db": 50}
                    await phone.publish(Topics(name).build_device_topic("a", "samples"), sample)
                    await wait_until(has_ack)
            assert json.loads(phone.messages[0].payload)["stored"] == [START_MS / 1000]

            assert "from 5 to 7" in await run_command("configure", "privacy.min_devices=7")
            await wait_until(has_new_threshold)
            assert (await log.read_config()).privacy.min_devices == 7
    assert 'timezone = "Asia/Tokyo"' in await run_command("configure")
    export = "export", "--out", tmp_path / "results", "--set", "stays.min_duration_s=300"
    assert "has stays.min_duration_s=720" in await run_command(*export, succeeds=False)
