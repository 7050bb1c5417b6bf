"""Helpers for tests of phones' broker accounts."""

import json
import uuid
from urllib.parse import quote

from tests.support.cli import run_hubbub
from tests.support.mqtt import START_S, MqttTestClient, wait_until

LOCATION = {"_type": "location", "tst": START_S, "lat": 1.5, "lon": 2.5}


def build_phone_url(stack, device, secret):
    return f"mqtt://{quote(device, safe='')}:{secret}@127.0.0.1:{stack.ports.phones}"


def build_environment(stack, namespace="hubbub"):
    return stack.environment | {"HUBBUB_KAFKA": "", "HUBBUB_NAMESPACE": namespace}


def parse_secrets(output):
    return {row["device"]: row["secret"] for row in map(json.loads, output.splitlines())}


def add_devices(stack, *arguments, namespace="hubbub"):
    environment = build_environment(stack, namespace)
    return parse_secrets(run_hubbub("device", "add", *arguments, env=environment))


async def can_connect(url):
    async with MqttTestClient(url) as phone:
        return phone.is_accepted


async def find_valid_devices(stack, secrets):
    """Return the devices whose secret the broker accepts."""
    return {
        device
        for device, secret in secrets.items()
        if await can_connect(build_phone_url(stack, device, secret))
    }


async def receive_pending_topics(subscriber):
    """Return the topics of all messages that the broker has routed to `subscriber` so far."""
    marker = f"hubbub/{uuid.uuid4().hex}"
    await subscriber.subscribe(marker)
    await subscriber.publish(marker, b"marker")
    await wait_until(lambda: marker in [message.topic for message in subscriber.messages])
    return {message.topic for message in subscriber.messages} - {marker}


async def list_retained_topics(url):
    async with MqttTestClient(url) as subscriber:
        await subscriber.subscribe("owntracks/#")
        await subscriber.subscribe("hubbub/#")
        topics = await receive_pending_topics(subscriber)
    return {topic for topic in topics if not topic.endswith("/watermark")}


async def find_writable_topics(stack, device, secret, topics):
    """Return the `topics` on which the broker accepts a message from the device."""
    async with MqttTestClient(stack.environment["HUBBUB_MQTT"]) as subscriber:
        for topic in topics:
            await subscriber.subscribe(topic)
        async with MqttTestClient(build_phone_url(stack, device, secret)) as phone:
            assert phone.is_accepted
            for topic in topics:
                await phone.publish(topic, LOCATION)
        return await receive_pending_topics(subscriber)
