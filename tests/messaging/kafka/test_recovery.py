"""Recovery from a killed group member and from lost topics."""

import asyncio
import contextlib
import shutil
import sys
import time

import pytest
from aiokafka.errors import GroupCoordinatorNotAvailableError

from deploy.servers import Process
from stream_processor.messaging.kafka_admin import delete_topics, ensure_topics
from stream_processor.messaging.kafka_log import KafkaLog
from stream_processor.runtime.errors import ServiceUnavailableError
from stream_processor.runtime.retry import retry_while_unavailable
from tests.support.kafka import (
    PARTITION_COUNT,
    build_entries,
    build_settings,
    get_log_topics,
    open_admin,
    open_consumer,
    open_kafka_log,
    read_entries,
    wait_until,
)
from tests.support.servers import Kafka


def build_processor(settings, redis, directory):
    command = [sys.executable, "-m", "hubbub", "process", "--stage", "device"]
    environment = {
        "HUBBUB_KAFKA": settings.kafka,
        "HUBBUB_REDIS": redis.url,
        "HUBBUB_NAMESPACE": settings.namespace,
        "HUBBUB_FAILOVER_S": str(settings.failover_s),
    }
    return Process(command, directory / "processor.log", environment)


async def wait_for_group_state(settings, expected_state):
    async def has_state():
        with contextlib.suppress(GroupCoordinatorNotAvailableError):
            group_id = f"hubbub.{settings.namespace}.processors"
            [response] = await admin.describe_consumer_groups([group_id])
            return response.groups[0][2] == expected_state

    async with open_admin(settings.kafka) as admin:
        await wait_until(has_state, 120)


async def test_group_is_rejoined_when_the_killed_members_session_expires(kafka, redis, tmp_path):
    """`failover_s` exceeds the 15 s request timeout plus the 3 s close timeout."""
    settings, entries = build_settings(kafka.url, failover_s=20), build_entries("sample")
    async with open_kafka_log(settings) as log:
        with build_processor(settings, redis, tmp_path) as processor:
            await wait_for_group_state(settings, "Stable")
            processor.kill()
        await log.append(entries)
        async with asyncio.timeout(settings.failover_s + 10), open_consumer(log) as consumer:
            await read_entries(consumer, entries)


async def test_sigterm_interrupts_the_wait_for_the_group(kafka, redis, tmp_path):
    settings = build_settings(kafka.url, failover_s=300)
    with build_processor(settings, redis, tmp_path) as processor:
        await wait_for_group_state(settings, "Stable")
        processor.kill()
        processor.start()
        await wait_for_group_state(settings, "PreparingRebalance")
        assert processor.stop(timeout_s=8) == 0
    assert "Traceback" not in processor.log.read_text()


async def test_append_recreates_deleted_topics_with_their_partition_count(kafka):
    settings, entries = build_settings(kafka.url), build_entries("after")
    await ensure_topics(settings)
    async with open_kafka_log(settings.model_copy(update={"partitions": 1})) as log:
        await log.append(build_entries("before"))
        await delete_topics(settings)
        async with asyncio.timeout(10):
            await retry_while_unavailable(lambda: log.append(entries))
            await retry_while_unavailable(lambda: log.append_dead_letters(entries))
    async with open_kafka_log(settings) as log, open_consumer(log, shared=False) as consumer:
        assert log.partitions == PARTITION_COUNT
        await read_entries(consumer, entries)


async def test_group_consumer_recreates_topics_after_data_loss(tmp_path):
    before, after = build_entries("before", 300), build_entries("after")
    with Kafka(tmp_path) as server:
        settings = build_settings(server.url)
        async with (
            open_kafka_log(settings) as bridge_log,
            open_kafka_log(settings) as processor_log,
            open_consumer(processor_log) as consumer,
        ):
            async with open_kafka_log(settings) as log:
                await log.append(before)
            await read_entries(consumer, before)
            server.kill()
            shutil.rmtree(server.directory / "data")
            await asyncio.to_thread(server.start)
            async with open_admin(server.url) as admin:
                await wait_until(lambda: admin.has_topics(settings))
            await retry_while_unavailable(lambda: bridge_log.append(after))
            await read_entries(consumer, after)


async def test_unshared_consumer_does_not_recreate_topics(kafka):
    settings = build_settings(kafka.url)
    async with open_kafka_log(settings) as log, open_consumer(log, shared=False) as consumer:
        await delete_topics(settings)
        deadline = time.monotonic() + 3
        while time.monotonic() < deadline:
            await consumer.poll(0.1)
    assert await delete_topics(settings) is False


async def test_open_without_creation_reports_missing_topics(kafka):
    settings = build_settings(kafka.url)
    with pytest.raises(ServiceUnavailableError, match=f"no topic {get_log_topics(settings)[0]}"):
        await KafkaLog.open(settings, create_topics=False)
    assert await delete_topics(settings) is False
