"""Recovery from requests that hang or fail inside aiokafka's background tasks."""

import asyncio
import contextlib
import time

import pytest
from aiokafka import AIOKafkaClient
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.group import HeartbeatRequest, JoinGroupRequest

from stream_processor.messaging import kafka_client, kafka_consumer
from stream_processor.runtime.errors import ServiceUnavailableError
from tests.support.kafka import (
    build_entries,
    build_settings,
    open_consumer,
    open_kafka_log,
    read_entries,
    wait_until,
)

FAILOVER_S = 1
STALL_TIMEOUT_S = 3
REPLACEMENT_MESSAGE = "Replacing the Kafka consumer"


@pytest.fixture
def settings(kafka, monkeypatch):
    monkeypatch.setattr(kafka_consumer, "STALL_MARGIN_S", STALL_TIMEOUT_S - 2 * FAILOVER_S)
    monkeypatch.setattr(kafka_client, "CLOSE_TIMEOUT_S", 0.5)
    return build_settings(kafka.url, failover_s=FAILOVER_S)


def inject_fault(monkeypatch, request_type, error=None):
    """Make `request_type` raise `error`, or else hang, in the first client that sends it."""
    send, faulty_clients = AIOKafkaClient.send, []

    async def send_with_fault(client, node_id, request, **options):
        if isinstance(request, request_type) and faulty_clients in ([], [client]):
            faulty_clients[:] = [client]
            if error:
                raise error
            await asyncio.Event().wait()
        return await send(client, node_id, request, **options)

    monkeypatch.setattr(AIOKafkaClient, "send", send_with_fault)


async def poll_for(consumers, duration_s):
    deadline_s = time.monotonic() + duration_s
    while time.monotonic() < deadline_s:
        await asyncio.gather(*(consumer.poll(0.1) for consumer in consumers))


async def test_failing_lookup_is_an_outage_and_leaks_no_task(settings, monkeypatch):
    """aiokafka's `stop` raises `CancelledError` while a fetch is waiting for its retry."""
    initial_tasks = asyncio.all_tasks()
    async with open_kafka_log(settings) as log:
        await log.append(build_entries("sample"))
        await log.get_bounds()
        inject_fault(monkeypatch, FetchRequest, KafkaConnectionError)
        with monkeypatch.context() as patch:
            patch.setattr(kafka_client, "TIMEOUT_S", 1)
            lookup = asyncio.create_task(log.read_records({0: 0}))
            await asyncio.wait([lookup])
        assert not lookup.cancelled()
        assert isinstance(lookup.exception(), ServiceUnavailableError)
        assert (await log.read_records({0: 0})).keys() == {0}
    assert asyncio.all_tasks() == initial_tasks


@pytest.mark.parametrize(
    ("request_type", "error", "shared", "expected_log"),
    [
        (JoinGroupRequest, None, True, "has not been an active member"),
        (JoinGroupRequest, asyncio.CancelledError, True, "background task"),
        (JoinGroupRequest, KeyError, True, "Unexpected error during coordination"),
        (FetchRequest, KeyError, False, "has had no fetch response"),
    ],
    ids=["join hangs", "coordinator is cancelled", "coordinator fails", "fetcher fails"],
)
async def test_stalled_consumer_is_replaced(
    settings, monkeypatch, caplog, request_type, error, shared, expected_log
):
    entries = build_entries("sample")
    inject_fault(monkeypatch, request_type, error)
    async with open_kafka_log(settings) as log, open_consumer(log, shared=shared) as consumer:
        await log.append(entries)
        await read_entries(consumer, entries)
    messages = [record.message for record in caplog.records if "aiokafka" not in record.name]
    assert any(expected_log in message for message in messages)


async def test_standby_is_kept_and_expired_member_is_replaced(settings, monkeypatch, caplog):
    async def has_one_owner():
        await poll_for(consumers, 0.1)
        return sum(len(consumer.get_owned_partitions()) for consumer in consumers) == 1

    async def has_replaced_consumer():
        await poll_for(consumers, 0.1)
        return REPLACEMENT_MESSAGE in caplog.text

    async with contextlib.AsyncExitStack() as stack:
        log = await stack.enter_async_context(
            open_kafka_log(settings.model_copy(update={"partitions": 1}))
        )
        consumers = [await stack.enter_async_context(open_consumer(log)) for _ in range(2)]
        await wait_until(has_one_owner)
        caplog.clear()
        await poll_for(consumers, STALL_TIMEOUT_S + 1.5)
        assert REPLACEMENT_MESSAGE not in caplog.text

        inject_fault(monkeypatch, HeartbeatRequest)
        await wait_until(has_replaced_consumer)
        await wait_until(has_one_owner)
        assert caplog.text.count(REPLACEMENT_MESSAGE) == 1
