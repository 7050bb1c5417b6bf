"""The bridge on a real broker, with an in-memory log that can fail."""

import asyncio
import logging

import pytest

from deploy.servers import Process, find_free_port, find_program
from edge_agent.agent import open_agent
from edge_agent.delivery import deliver
from edge_agent.rejections import RejectionCode
from edge_agent.topics import UNSCOPED
from hubbub.demo import start_embedded_broker
from stream_processor.messaging import mqtt_session
from stream_processor.settings import Settings
from tests.support.mqtt import (
    START_S,
    FailingLog,
    MqttTestClient,
    make_sample,
    start_bridge,
    wait_until,
)
from tests.support.servers import Mosquitto

SAMPLES_TOPIC = UNSCOPED.build_device_topic("ana", "samples")
ACK_TOPIC = UNSCOPED.build_device_topic("ana", "ack")


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as server:
        yield server


def get_sample_indexes(log):
    return sorted({record["time"] - START_S for record in log.get_records("sample")})


async def test_each_topic_reaches_the_log(broker):
    location = {"_type": "location", "tst": START_S, "vel": 0, "lat": 1.5, "lon": 2.5, "acc": 9}
    async with start_bridge(broker.url) as log, MqttTestClient(broker.url) as phone:
        await phone.subscribe(ACK_TOPIC)
        await phone.publish("owntracks/ben/pixel", location, {"_type": "lwt"}, b"\xff")
        await phone.publish("hubbub/v1/ana/corrections", {"time": START_S, "indoor": True})
        await phone.publish("hubbub/v1/ana/offers", {"time": START_S, "price": 2.5})
        await phone.publish(f"hubbub/v1/{'x' * 65}/samples", make_sample())
        await phone.publish(SAMPLES_TOPIC, [make_sample(0), make_sample(1, lat=91)])
        await wait_until(lambda: phone.acks)
    (ack,) = phone.acks
    assert ack["stored"] == [START_S]
    assert ack["refused"] == [
        {"time": START_S + 1, "reason": RejectionCode.INVALID_LAT.message, "code": "invalid_lat"}
    ]
    stored = [(record["device"], record["lat"]) for record in log.get_records("sample")]
    assert stored == [("ben-pixel", 1.5), ("ana", 48.85)]
    assert "speed_mps" not in log.get_records("sample")[0]  # Android's 0 means unknown
    assert [record["indoor"] for record in log.get_records("correction")] == [True]
    assert [record["price"] for record in log.get_records("offer")] == [2.5]
    counters = [record["counter"].partition(":")[0] for record in log.get_records("tally")]
    assert counters == ["skipped", "rejected", "rejected", "rejected"]
    assert len(log.dead_letters) == 3


async def test_time_without_an_offset_uses_the_time_zone_of_the_logs_config(broker):
    log = FailingLog()
    await log.write_config(Settings(timezone="Asia/Tokyo").get_namespace_config())
    async with start_bridge(broker.url, log), MqttTestClient(broker.url) as phone:
        await phone.publish(SAMPLES_TOPIC, make_sample(time="2024-01-01T09:00"))
        await wait_until(lambda: log.get_records("sample"))
    assert log.get_records("sample")[0]["time"] == 1_704_067_200


async def test_bridge_works_with_the_embedded_broker():
    async with (
        start_embedded_broker(find_free_port()) as url,
        start_bridge(url) as log,
        MqttTestClient(url) as phone,
    ):
        await phone.subscribe(ACK_TOPIC)
        await phone.publish(SAMPLES_TOPIC, *map(make_sample, range(50)))
        await wait_until(lambda: len(phone.acks) == 50)
        await asyncio.to_thread(deliver, url, [("ben", make_sample(50))], namespace="hubbub")
    assert {message.topic for message in phone.messages} == {ACK_TOPIC}
    assert get_sample_indexes(log) == list(range(51))


async def test_log_outage_withholds_acks_and_bounds_the_buffer(broker, monkeypatch):
    monkeypatch.setattr(mqtt_session, "MAX_BUFFERED_MESSAGES", 10)
    buffered, buffer_message = [], mqtt_session.MqttSession._buffer_message
    monkeypatch.setattr(
        mqtt_session.MqttSession,
        "_buffer_message",
        lambda *event: (buffered.append(1), buffer_message(*event)),
    )
    async with start_bridge(broker.url) as log, MqttTestClient(broker.url) as phone:
        log.is_down = True
        await phone.subscribe(ACK_TOPIC)
        await phone.publish(SAMPLES_TOPIC, *map(make_sample, range(1500)))
        await wait_until(lambda: log.append_count > 2)
        assert not phone.acks
        assert len(buffered) < 30  # the current batch, the next, and the broker's $SYS counter
        log.is_down = False
        await wait_until(lambda: len(phone.acks) == 1500)
    assert get_sample_indexes(log) == list(range(1500))


async def test_batch_size_is_bounded_for_small_invalid_messages(broker):
    async with start_bridge(broker.url) as log, MqttTestClient(broker.url) as phone:
        batch_sizes = []

        async def record_batch_size(dead_letters):
            batch_sizes.append(len(dead_letters))

        log.is_down, log.append_dead_letters = True, record_batch_size
        await phone.publish(SAMPLES_TOPIC, make_sample())
        await wait_until(lambda: log.append_count)
        await phone.publish(SAMPLES_TOPIC, *[[0] * 5000] * 8)
        log.is_down = False
        await wait_until(lambda: sum(batch_sizes) == 40_000)
    assert max(batch_sizes) <= 25_000


async def test_unacknowledged_and_queued_messages_are_delivered_after_a_restart(
    broker, monkeypatch
):
    monkeypatch.setattr("stream_processor.ingest.bridge.DRAIN_TIMEOUT_S", 0.1)
    async with MqttTestClient(broker.url) as phone:
        async with start_bridge(broker.url) as log:
            log.is_down = True
            await phone.publish(SAMPLES_TOPIC, *map(make_sample, range(10)))
            await wait_until(lambda: log.append_count)
        await phone.publish(SAMPLES_TOPIC, *map(make_sample, range(10, 5000)))
    broker.stop()
    broker.start()
    async with start_bridge(broker.url) as log:
        await wait_until(lambda: len(log.records[0]) >= 5000)
    assert get_sample_indexes(log) == list(range(5000))


async def test_stop_finishes_the_current_batch(broker):
    async with MqttTestClient(broker.url) as phone:
        await phone.subscribe(ACK_TOPIC)
        async with start_bridge(broker.url) as log:
            log.is_down = True
            await phone.publish(SAMPLES_TOPIC, make_sample())
            await wait_until(lambda: log.append_count)
            asyncio.get_running_loop().call_later(0.2, setattr, log, "is_down", False)
        await wait_until(lambda: phone.acks)
    assert get_sample_indexes(log) == [0]


async def test_bridge_stores_its_batch_and_resubscribes_after_a_broker_kill(broker):
    async with start_bridge(broker.url) as log:
        log.is_down = True
        async with MqttTestClient(broker.url) as phone:
            await phone.publish(SAMPLES_TOPIC, make_sample(0))
        await wait_until(lambda: log.append_count)
        broker.kill()
        broker.start()
        log.is_down = False
        async with MqttTestClient(broker.url) as phone:
            await phone.subscribe(ACK_TOPIC)
            while not phone.acks:
                await phone.publish(SAMPLES_TOPIC, make_sample(1))
                await asyncio.sleep(0.1)
    assert get_sample_indexes(log) == [0, 1]


async def test_burst_is_not_lost_with_default_mosquitto_settings(broker, tmp_path):
    port = find_free_port()
    url = f"mqtt://127.0.0.1:{port}"
    with Process([find_program("mosquitto"), "-p", str(port)], tmp_path / "plain.log"):
        async with start_bridge(url) as log, MqttTestClient(url) as phone:
            log.is_down = True
            await phone.publish(SAMPLES_TOPIC, *map(make_sample, range(2016)))
            log.is_down = False
            await wait_until(lambda: len(log.records[0]) == 2016)
    assert get_sample_indexes(log) == list(range(2016))


async def test_retained_position_is_stored_once(broker):
    location = {"_type": "location", "tst": START_S, "lat": 1.5, "lon": 2.5}
    log = FailingLog()
    async with MqttTestClient(broker.url) as phone:
        await phone.publish("owntracks/ben/ben", location, retain=True)
        for index in (1, 2):
            async with start_bridge(broker.url, log):
                await phone.publish(SAMPLES_TOPIC, make_sample(index))
                await wait_until(lambda index=index: index in get_sample_indexes(log))
    assert [record["device"] for record in log.get_records("sample")] == ["ben", "ana", "ana"]


async def test_dropped_messages_are_logged(tmp_path, caplog):
    small_queue_config = (
        "allow_anonymous true\nmax_queued_messages 5\nmax_queued_bytes 0\nsys_interval 1"
    )
    with Mosquitto(tmp_path, config=small_queue_config) as broker, caplog.at_level(logging.WARNING):
        async with start_bridge(broker.url):
            pass
        async with MqttTestClient(broker.url) as phone:
            await phone.publish(SAMPLES_TOPIC, *map(make_sample, range(8)))
        async with start_bridge(broker.url):
            await wait_until(lambda: "has dropped" in caplog.text)


async def test_refill_resets_the_rate_limit(broker):
    batch = [make_sample(index) for index in range(5000)]
    limits = {"burst_samples": 10_000, "samples_per_s": 0.01}
    async with start_bridge(broker.url, intake=limits), MqttTestClient(broker.url) as phone:
        await phone.subscribe(ACK_TOPIC)
        await phone.publish(SAMPLES_TOPIC, batch, batch, batch)
        await phone.publish(UNSCOPED.build_refill_topic("ana"), b"")
        await phone.publish(SAMPLES_TOPIC, batch)
        await wait_until(lambda: len(phone.acks) == 4)
    assert [len(ack["stored"]) for ack in phone.acks] == [5000, 5000, 0, 5000]
    assert [bool(ack["retry_after_s"]) for ack in phone.acks] == [False, False, True, False]


async def test_rate_limited_agent_sends_the_remainder_later(broker, tmp_path):
    def send_backlog():
        with open_agent(broker.url, tmp_path / "spool", "ana") as agent:
            agent.add_samples(("ana", make_sample(index)) for index in range(10_600))
            while agent.has_backlog:
                agent.poll_connection(0.01)
                agent.check_progress(30)

    async with start_bridge(
        broker.url, intake={"burst_samples": 10_000, "samples_per_s": 300}
    ) as log:
        await asyncio.to_thread(send_backlog)
    assert get_sample_indexes(log) == list(range(10_600))
    received_times_ms = [record["received"] for record in log.get_records("sample")]
    assert max(received_times_ms) - min(received_times_ms) >= 600 / 300 * 1000 - 1
