"""Publishes workers' tasks. The broker retains them for devices that are offline."""

import secrets
import time
from collections.abc import Mapping

from edge_agent.claim import parse_claim
from edge_agent.errors import HubbubError
from edge_agent.mqtt_connection import MqttConnection
from edge_agent.tasks import Task, Tasks
from edge_agent.topics import CLAIM_TOPIC, UNSCOPED, Topics

ECHO_TIMEOUT_S = 10.0


def send_tasks(mqtt_url: str, namespace: str, tasks: Mapping[str, list[Task]]) -> None:
    """Publish on the topics of `namespace`, and on the unscoped ones unless another owns those.

    A broker discards a forbidden message without an error, so each must be received back on at
    least one form of topic. Otherwise this raises `HubbubError`.
    """
    scopes = [Topics(namespace), UNSCOPED]
    connection = MqttConnection(mqtt_url, f"hubbub-tasks-{secrets.token_hex(5)}")
    for topic in (CLAIM_TOPIC, *(scope.build_device_topic("+", "task") for scope in scopes)):
        connection.subscribe(topic, required=False)
    with connection:
        connection.wait_until_connected()
        for message in connection.receive_messages(0):
            claim = parse_claim(message.payload) if message.topic == CLAIM_TOPIC else None
            if claim and claim.namespace != namespace:
                scopes = [Topics(namespace)]
        expected: dict[tuple[str, bytes], str] = {}  # the device of each topic and payload
        for scope in scopes:
            if scope.build_device_topic("+", "task") not in connection.denied_topics:
                for device, device_tasks in tasks.items():
                    topic = scope.build_device_topic(device, "task")
                    payload = Tasks(tasks=device_tasks).model_dump_json().encode()
                    expected[topic, payload] = device
                    connection.publish(topic, payload, retain=True)
        if _receive_echoes(connection, expected) != tasks.keys():
            raise HubbubError(f"{connection.broker} did not take them; use the operator's account")


def _receive_echoes(
    connection: MqttConnection, expected: Mapping[tuple[str, bytes], str]
) -> set[str]:
    """Return the devices of the `expected` messages that arrive before the timeout."""
    pending, devices = dict(expected), set[str]()
    deadline = time.monotonic() + ECHO_TIMEOUT_S
    while pending and time.monotonic() < deadline:
        for message in connection.receive_messages(0.1):
            if device := pending.pop(message, None):
                devices.add(device)
                deadline = time.monotonic() + ECHO_TIMEOUT_S
    return devices
