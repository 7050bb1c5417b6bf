"""Retained OwnTracks positions are stored once, whatever happens to the log and the session."""

from contextlib import closing

import pytest

from stream_processor.messaging.mqtt_session import open_mqtt_session
from tests.support.mqtt import START_S, MqttTestClient, make_sample, start_bridge, wait_until
from tests.support.servers import Mosquitto

pytestmark = pytest.mark.parametrize("mqtt5", [False, True])

BRIDGE_CLIENT_ID = "hubbub-bridge-hubbub"


@pytest.fixture
def url(tmp_path):
    with Mosquitto(tmp_path) as server:
        yield server.url


async def publish_position(url, index, qos=1):
    payload = f'{{"_type": "location", "tst": {START_S + index}, "lat": 1.5, "lon": 2.5}}'
    async with MqttTestClient(url) as phone:
        publication = phone.client.publish("owntracks/ben/ben", payload, qos=qos, retain=True)
        await wait_until(publication.is_published)


async def collect_positions(url, mqtt5):
    """Run a bridge on an empty log, as after an erasure; return the positions' indexes."""
    async with start_bridge(url, intake={"mqtt5": mqtt5}) as log, MqttTestClient(url) as phone:
        await phone.subscribe("hubbub/v1/ana/ack")
        await phone.publish("hubbub/v1/ana/samples", make_sample())
        await wait_until(lambda: phone.acks)
    return [
        record["time"] - START_S
        for record in log.get_records("sample")
        if record["device"] == "ben"
    ]


async def delete_bridge_session(url):
    async with MqttTestClient(url, BRIDGE_CLIENT_ID):
        pass


@pytest.mark.parametrize("qos", [0, 1])
async def test_each_retained_position_is_stored_exactly_once(url, mqtt5, qos):
    await publish_position(url, 1, qos)
    assert await collect_positions(url, mqtt5) == [1]
    assert await collect_positions(url, mqtt5) == []
    await publish_position(url, 2, qos)
    assert await collect_positions(url, mqtt5) == [2]
    await delete_bridge_session(url)
    assert await collect_positions(url, mqtt5) == []


async def test_position_that_a_session_received_without_a_watermark_is_not_stored(url, mqtt5):
    with closing(await open_mqtt_session(url, BRIDGE_CLIENT_ID, mqtt5=mqtt5)) as connection:
        await connection.subscribe(["owntracks/+/+"])
        await publish_position(url, 1)
        (message,) = await connection.receive_messages(30)
        connection.acknowledge_message(message)
    assert await collect_positions(url, mqtt5) == []
    await delete_bridge_session(url)
    assert await collect_positions(url, mqtt5) == []
