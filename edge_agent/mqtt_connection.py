"""A reconnecting MQTT connection, whose network loop runs on paho's thread."""

import logging
import queue
import socket
import ssl
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qs, unquote, urlsplit

from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from edge_agent.errors import HubbubError

DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
KEEPALIVE_S = 30
MAX_RECONNECT_DELAY_S = 30
MAX_MESSAGES_IN_FLIGHT = 1000
CONNECT_TIMEOUT_S = 10.0

logger = logging.getLogger(__name__)


def create_mqtt_client(url: str, client_id: str, **options: Any) -> Client:
    """Return a paho client that connects when its network loop starts.

    Args:
        url: `mqtt[s]://user:password@host:port`; `?ca=FILE` names a private certificate authority.
        client_id: The MQTT client id.
        **options: Passed to paho's `Client`.

    Raises:
        HubbubError: `url` is malformed, or its certificate cannot be loaded.
    """
    try:
        parts = urlsplit(url if "://" in url else f"mqtt://{url}")
        port = parts.port or DEFAULT_PORTS[parts.scheme]
        host = (parts.hostname or "").encode("idna").decode()
    except ValueError, KeyError:
        host = ""
    if not host or parts.scheme not in DEFAULT_PORTS:
        # The URL may contain a password, so the message omits it.
        raise HubbubError("the broker's URL must look like mqtt[s]://user:password@host:port")
    client = Client(CallbackAPIVersion.VERSION2, client_id, **options)
    if parts.username:
        client.username_pw_set(unquote(parts.username), unquote(parts.password or "") or None)
    ca_path = parse_qs(parts.query).get("ca", [None])[0]
    if parts.scheme == "mqtts":
        try:
            client.tls_set_context(ssl.create_default_context(cafile=ca_path))
        except OSError as error:
            raise HubbubError(f"cannot use {ca_path} as a certificate: {error}") from None
    elif ca_path:
        raise HubbubError("the broker's URL names a certificate, so it must start with mqtts://")
    client.max_inflight_messages_set(MAX_MESSAGES_IN_FLIGHT)
    client.reconnect_delay_set(1, MAX_RECONNECT_DELAY_S)
    client.on_socket_open = _disable_nagle
    client.connect_async(host, port, KEEPALIVE_S)
    return client


def _disable_nagle(client: Client, userdata: object, connection: Any) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class Message(NamedTuple):
    topic: str
    payload: bytes


class MqttConnection:
    """Reconnects automatically, and queues received messages for the thread that owns it.

    An exception in a callback would silently end paho's thread, so callbacks only record state.
    """

    def __init__(self, url: str, client_id: str) -> None:
        self.is_connected = False
        self.connection_count = 0  # incremented each time that `is_connected` becomes true
        self.denied_topics: set[str] = set()  # among the optional subscriptions
        self._is_required_by_topic: dict[str, bool] = {}
        self._pending_subscriptions: dict[int | None, str] = {}  # topics by packet id
        self._subscription_lock = threading.Lock()
        self._is_rejected = False
        self._failure_reason = ""
        self._received: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._client = client = create_mqtt_client(url, client_id)
        self.broker = f"the broker at {client.host}:{client.port}"
        client.on_connect = self._on_connect
        client.on_connect_fail = self._on_connect_fail
        client.on_subscribe = self._on_subscribe
        client.on_disconnect = self._on_disconnect
        client.on_message = self._on_message

    def __enter__(self) -> Self:
        self._client.loop_start()
        return self

    def __exit__(self, *_: object) -> None:
        self._client.on_disconnect = None
        self._client.disconnect()
        self._client.loop_stop()

    @property
    def last_error(self) -> str:
        """The reason why `is_connected` is false."""
        return f"{self.broker} {self._failure_reason or 'does not respond'}"

    def wait_until_connected(self) -> None:
        """Wait for the first connection; raise `HubbubError` on a rejection or a timeout."""
        deadline = time.monotonic() + CONNECT_TIMEOUT_S
        while not self.connection_count:
            if self._is_rejected or time.monotonic() > deadline:
                raise HubbubError(self.last_error)
            time.sleep(0.01)

    def subscribe(self, topic: str, *, required: bool = True) -> None:
        """Subscribe on this and every later connection.

        If the broker denies a `required` topic, `is_connected` stays false. Any other denied
        topic is added to `denied_topics`.
        """
        with self._subscription_lock:
            if topic not in self._is_required_by_topic:
                self._is_required_by_topic[topic] = required
                if self._client.is_connected():
                    self._pending_subscriptions[self._client.subscribe(topic)[1]] = topic

    def publish(self, topic: str, payload: bytes, *, retain: bool = False) -> MQTTMessageInfo:
        return self._client.publish(topic, payload, qos=1, retain=retain)

    def receive_messages(self, timeout_s: float) -> Iterator[Message]:
        """Yield the queued messages, waiting up to `timeout_s` for the first.

        Raises:
            HubbubError: The broker rejects the account, and has never accepted it.
        """
        if self._is_rejected and not self.connection_count:
            raise HubbubError(self.last_error)
        try:
            first = self._received.get(timeout=max(timeout_s, 0))
        except queue.Empty:
            return
        yield from filter(
            None, [first, *(self._received.get() for _ in range(self._received.qsize()))]
        )

    def _on_connect(
        self, client: Client, _: object, __: object, code: ReasonCode, *___: Any
    ) -> None:
        self._is_rejected = code.is_failure
        if code.is_failure:
            self._mark_disconnected(
                f"rejected the connection ({code}); check the user name and password"
            )
            return
        # With a request for each topic, the last SUBACK follows the others' retained messages.
        with self._subscription_lock:
            self._pending_subscriptions = {
                client.subscribe(topic)[1]: topic for topic in self._is_required_by_topic
            }
        self._mark_connected_if_ready()

    def _on_subscribe(
        self, client: Client, _: object, packet_id: int, codes: list[ReasonCode], *___: Any
    ) -> None:
        with self._subscription_lock:
            topic = self._pending_subscriptions.pop(packet_id, None)
        if topic is None:
            return
        if not codes[0].is_failure:
            self.denied_topics.discard(topic)
        elif self._is_required_by_topic[topic]:
            self._is_rejected = True
            self._mark_disconnected(
                f"does not let this account subscribe to {topic};"
                " check the device's name and the namespace"
            )
        else:
            self.denied_topics.add(topic)
        self._mark_connected_if_ready()

    def _on_connect_fail(self, *_: object) -> None:
        self._mark_disconnected(f"cannot be reached ({sys.exception()})")

    def _on_disconnect(self, *_: object) -> None:
        self._mark_disconnected(
            self._failure_reason if self._is_rejected else "closed the connection"
        )

    def _on_message(self, client: Client, _: object, message: MQTTMessage) -> None:
        self._received.put(Message(message.topic, bytes(message.payload)))

    def _mark_connected_if_ready(self) -> None:
        if not (self._pending_subscriptions or self._is_rejected or self.is_connected):
            if self._failure_reason:
                logger.info("Connected to %s", self.broker)
            self._failure_reason = ""
            self.connection_count += 1
            self.is_connected = True
            self._received.put(None)  # wakes `receive_messages`

    def _mark_disconnected(self, reason: str) -> None:
        was_connected, self.is_connected, self._failure_reason = self.is_connected, False, reason
        if was_connected:
            logger.warning("Reconnecting: %s", self.last_error)
