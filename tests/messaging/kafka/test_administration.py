"""Topic configuration and refused requests on a single node."""

import asyncio
import contextlib
import logging
import socket
import sys
import time

import httpx
import pytest
from aiokafka import AIOKafkaClient

from deploy.servers import LOOPBACK, Process, find_free_port
from edge_agent.delivery import deliver
from edge_agent.errors import HubbubError
from stream_processor.messaging.kafka_admin import delete_topics, ensure_topics
from stream_processor.runtime.errors import ServiceUnavailableError
from tests.support.kafka import (
    RestrictedKafka,
    build_account_settings,
    build_entries,
    build_settings,
    get_log_topics,
    open_admin,
    open_consumer,
    open_kafka_log,
    read_entries,
    wait_until,
)
from tests.support.mqtt import make_sample
from tests.support.servers import Mosquitto

OPERATOR_TOKEN = "operator-token-of-the-kafka-tests"


@pytest.fixture(scope="module")
def restricted_kafka(tmp_path_factory):
    config = """
        delete.topic.enable=false
        log.flush.offset.checkpoint.interval.ms=100
        log.initial.task.delay.ms=100
    """
    with RestrictedKafka(tmp_path_factory.mktemp("restricted"), config=config) as server:
        yield server


def assert_permanent(raised):
    assert not isinstance(raised.value, ServiceUnavailableError)


@pytest.mark.parametrize("topics_exist", [False, True])
async def test_single_node_syncs_each_append(restricted_kafka, topics_exist):
    settings = build_settings(restricted_kafka.url)
    records_topic, dead_letter_topic = get_log_topics(settings)
    checkpoint = restricted_kafka.directory / "data" / "recovery-point-offset-checkpoint"

    async def is_synced():
        """Kafka's recovery point is the offset up to which it has synced a partition."""
        rows = [line.split() for line in checkpoint.read_text().splitlines()[2:]]
        return [
            sum(int(offset) for name, _, offset in rows if name == topic)
            for topic in (records_topic, dead_letter_topic)
        ] == [30, 2]

    async with open_admin(restricted_kafka.url) as admin:
        if topics_exist:
            await admin.create_unreplicated_topics(settings)
        async with open_kafka_log(settings) as log:
            await wait_until(lambda: admin.has_config(dead_letter_topic, {"flush.messages": "1"}))
            await log.append(build_entries("sample", 30))
            await log.append_dead_letters(build_entries("letter", 2))
    await wait_until(is_synced, 10)


async def test_upgrade_preserves_operator_configuration(kafka):
    settings = build_settings(kafka.url)
    config = {"retention.ms": "123456789", "compression.type": "zstd"}
    async with open_admin(kafka.url) as admin:
        await admin.create_unreplicated_topics(settings, config)
        await ensure_topics(settings)
        expected = config | {"flush.messages": "1"}
        await wait_until(lambda: admin.has_config(get_log_topics(settings)[0], expected), 5)


async def test_operator_flush_interval_is_kept_with_a_warning(kafka, caplog):
    settings = build_settings(kafka.url)
    async with open_admin(kafka.url) as admin:
        await admin.create_unreplicated_topics(settings, {"flush.messages": "500"})
        await ensure_topics(settings)
        assert await admin.has_config(get_log_topics(settings)[0], {"flush.messages": "500"})
    assert "sets flush.messages=500" in caplog.text


async def test_delete_topics_returns_whether_any_existed(kafka):
    settings = build_settings(kafka.url)
    await ensure_topics(settings)
    assert await delete_topics(settings) is True
    assert await delete_topics(settings) is False


async def test_disabled_deletion_raises(restricted_kafka):
    settings = build_settings(restricted_kafka.url)
    await ensure_topics(settings)
    with pytest.raises(HubbubError, match=r"delete\.topic\.enable") as raised:
        await delete_topics(settings)
    assert_permanent(raised)


async def test_unauthorized_creation_raises(restricted_kafka):
    settings = await build_account_settings(restricted_kafka)
    with pytest.raises(HubbubError, match=r"refused the account.*create topic") as raised:
        await ensure_topics(settings)
    assert_permanent(raised)


async def test_read_write_account_uses_existing_topics(restricted_kafka, caplog):
    settings = await build_account_settings(restricted_kafka)
    async with open_admin(restricted_kafka.url) as admin:
        await admin.create_unreplicated_topics(settings)
    entries = build_entries("sample")
    with caplog.at_level(logging.WARNING):
        async with open_kafka_log(settings) as log, open_consumer(log, shared=False) as consumer:
            await log.append(entries)
            await read_entries(consumer, entries)
    assert f"--topic {get_log_topics(settings)[0]} --add-config flush.messages=1" in caplog.text


async def test_account_without_the_config_topic_runs_every_role(restricted_kafka, redis, tmp_path):
    """`serve` runs the bridge, both processor stages and the web server."""
    settings, port = await build_account_settings(restricted_kafka), find_free_port()
    async with open_admin(restricted_kafka.url) as admin:
        await admin.create_unreplicated_topics(settings)
    command = [sys.executable, "-m", "hubbub", "serve", "--host", LOOPBACK, "--port", str(port)]

    async def has_bridge():
        assert server.is_running, server.log.read_text()
        return "is connected to the bridge" in server.log.read_text()

    async def has_processed_sample():
        assert server.is_running, server.log.read_text()
        with contextlib.suppress(httpx.TransportError):
            response = await client.get(f"http://{LOOPBACK}:{port}/api/v1/operator/status")
            return response.is_success and response.json()["counters"].get("accepted") == 1

    with Mosquitto(tmp_path / "broker") as broker:
        environment = {
            "HUBBUB_KAFKA": settings.kafka,
            "HUBBUB_MQTT": broker.url,
            "HUBBUB_REDIS": redis.url,
            "HUBBUB_NAMESPACE": settings.namespace,
            "HUBBUB_OPERATOR_TOKEN": OPERATOR_TOKEN,
        }
        headers = {"Authorization": f"Bearer {OPERATOR_TOKEN}"}
        with Process(command, tmp_path / "serve.log", environment) as server:
            await wait_until(has_bridge, 120)
            samples = [("ana", make_sample(time=time.time()))]
            await asyncio.to_thread(deliver, broker.url, samples, namespace=settings.namespace)
            async with httpx.AsyncClient(headers=headers, trust_env=False) as client:
                await wait_until(has_processed_sample, 240)  # a first run compiles the kernels
            assert server.stop() == 0
    assert server.log.read_text().count(f"Without topic hubbub.{settings.namespace}.config") == 1


async def test_denied_config_topic_is_requested_once(restricted_kafka, monkeypatch):
    settings = await build_account_settings(restricted_kafka)
    async with open_admin(restricted_kafka.url) as admin:
        await admin.create_unreplicated_topics(settings)
    send, requests = AIOKafkaClient.send, []

    async def record_request(client, node_id, request, **options):
        requests.append(request)
        return await send(client, node_id, request, **options)

    async with open_kafka_log(settings) as log:
        monkeypatch.setattr(AIOKafkaClient, "send", record_request)
        assert [await log.read_config() for _ in range(3)] == [None] * 3
    assert len(requests) == 1


async def test_account_without_the_config_topic_deletes_the_log_topics(tmp_path, caplog):
    with RestrictedKafka(tmp_path) as server:
        settings = await build_account_settings(server, may_delete=True)
        async with open_admin(server.url) as admin:
            await admin.create_unreplicated_topics(settings)
            assert await delete_topics(settings) is True
            await wait_until(lambda: admin.has_no_topics(settings))
    assert f"may not delete topic hubbub.{settings.namespace}.config" in caplog.text


async def test_wrong_password_is_permanent(restricted_kafka):
    settings = build_settings(f"kafka://hubbub:mistyped@{restricted_kafka.account_address}")
    with pytest.raises(HubbubError, match="refused the account") as raised:
        await ensure_topics(settings)
    assert_permanent(raised)


async def test_oversized_batch_is_permanent(kafka):
    settings = build_settings(kafka.url)
    async with open_admin(kafka.url) as admin:
        await admin.create_unreplicated_topics(settings, {"max.message.bytes": "100"})
    async with open_kafka_log(settings) as log:
        with pytest.raises(HubbubError, match="MessageSizeTooLarge") as raised:
            await log.append([("phone", bytes(1000))])
    assert_permanent(raised)


async def test_refused_connection_is_transient():
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind((LOOPBACK, 0))
        with pytest.raises(ServiceUnavailableError):
            await ensure_topics(
                build_settings(f"{LOOPBACK}:{non_listening_socket.getsockname()[1]}")
            )
