"""One connection to the broker, with paho driven by the event loop instead of a thread.

It never reconnects. Packet ids are valid only within a connection, so a late PUBACK goes to the
closed connection that it belongs to, and cannot acknowledge a different message.
"""

import asyncio
import contextlib
import socket as sockets
import ssl
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

from paho.mqtt.client import Client, ConnectFlags, MQTTMessage, MQTTv5
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from edge_agent.errors import HubbubError
from edge_agent.mqtt_connection import create_mqtt_client
from stream_processor.runtime.errors import ServiceUnavailableError

# At either limit the socket is not read, so further messages stay queued in the broker.
MAX_BUFFERED_MESSAGES, MAX_BUFFERED_BYTES = 2_000, 4 * 1024 * 1024
RESPONSE_TIMEOUT_S = 10
MQTT5_TIMEOUT_S = 1  # some older brokers misparse an MQTT 5 CONNECT and wait for more bytes
SESSION_NEVER_EXPIRES = 0xFFFF_FFFF
TCP_CORK = getattr(sockets, "TCP_CORK", None)  # only Linux has it
AUTHENTICATION_FAILURES = ("Bad user name or password", "Not authorized")


class ReceivedMessage(NamedTuple):
    """A compact message. paho's own have dozens of objects each, which slows garbage collection."""

    topic: str
    payload: bytes
    mid: int
    qos: int
    is_retained: bool  # sent because of a subscription request, not when it was published
    is_redelivered: bool


class _ConnectionRejectedError(ServiceUnavailableError):
    """The server accepted the TCP connection, but not this version of MQTT."""


async def open_mqtt_session(
    url: str, client_id: str = "", *, mqtt5: bool = False, clean_session: bool = False
) -> MqttSession:
    """Connect to the broker at `url`.

    Args:
        url: The broker, as `mqtt[s]://user:password@host:port`.
        client_id: If not empty, the session is persistent: the broker queues its messages while
            the client is disconnected.
        mqtt5: Try MQTT 5, and fall back to 3.1.1. Only MQTT 5 lets a client raise Mosquitto's
            default of 20 messages in flight, with which a burst overflows its queue of 1,000.
        clean_session: Delete the stored session of `client_id`, with its queued messages.

    Raises:
        ServiceUnavailableError: The broker is unreachable, or does not accept the connection.
        HubbubError: The URL, the credentials or the broker's certificate is invalid.
    """
    if mqtt5 and not clean_session:
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.SessionExpiryInterval, properties.ReceiveMaximum = SESSION_NEVER_EXPIRES, 0xFFFF
        client = create_mqtt_client(url, client_id, protocol=MQTTv5)
        with contextlib.suppress(_ConnectionRejectedError):
            return await MqttSession(client).open(
                MQTT5_TIMEOUT_S, clean_start=False, properties=properties
            )
    client = create_mqtt_client(url, client_id, clean_session=clean_session or not client_id)
    return await MqttSession(client).open(RESPONSE_TIMEOUT_S)


class MqttSession:
    """After a disconnection, a wait raises `ServiceUnavailableError` and `publish` does nothing."""

    def __init__(self, client: Client) -> None:
        self.name = f"The MQTT broker at {client.host}:{client.port}"
        self._client = client
        self._loop = asyncio.get_running_loop()
        self._state_changed = asyncio.Event()
        self._reason_codes: list[ReasonCode] = []
        self._messages: list[ReceivedMessage] = []
        self._buffered_bytes = 0
        self.is_session_resumed = False

    async def open(self, timeout_s: float, **connect_options: Any) -> MqttSession:
        """Connect with paho's `connect_options`, and wait up to `timeout_s` for the CONNACK."""
        client = self._client
        try:
            await asyncio.to_thread(client.connect, client.host, client.port, **connect_options)
        except ssl.SSLCertVerificationError as error:
            raise HubbubError(f"{self.name} is not trusted: {error.verify_message}") from None
        except OSError as error:
            raise ServiceUnavailableError(f"{self.name} cannot be reached ({error})") from None
        socket: Any = client.socket()
        client.manual_ack_set(True)
        client.on_connect = self._handle_connack
        client.on_subscribe = lambda _client, _data, _id, codes, _: self._reason_codes.extend(codes)
        client.on_message = self._buffer_message
        client.on_socket_close = self._unregister_socket
        client.on_socket_register_write = lambda *_: self._loop.add_writer(
            socket, self._write_packets, socket
        )
        client.on_socket_unregister_write = self._stop_writing
        self._resume_reading()
        self._run_keepalive()
        try:
            with contextlib.suppress(ServiceUnavailableError):
                await self._wait_until(lambda: self._reason_codes, timeout_s)
            code = self._reason_codes.pop() if self._reason_codes else None
            if code is not None and str(code) in AUTHENTICATION_FAILURES:
                raise HubbubError(f"{self.name} refused the user name and password in its URL")
            if code is None or code.is_failure:
                raise _ConnectionRejectedError(
                    f"{self.name} did not accept the connection ({code or 'no response'})"
                )
        except BaseException:
            self.close()
            raise
        return self

    async def subscribe(
        self, topics: Sequence[str], resend_retained: Container[str] = ()
    ) -> list[str]:
        """Subscribe at QoS 1, and return the topics that the broker refused.

        MQTT 5 sends retained messages only for a new subscription and for the topics in
        `resend_retained`. MQTT 3.1.1 always sends them.
        """
        if self._client.protocol == MQTTv5:
            if_new_options = SubscribeOptions(
                1, retainHandling=SubscribeOptions.RETAIN_SEND_IF_NEW_SUB
            )
            always_options = SubscribeOptions(1)
            self._client.subscribe(
                [
                    (topic, always_options if topic in resend_retained else if_new_options)
                    for topic in topics
                ]
            )
        else:
            self._client.subscribe([(topic, 1) for topic in topics])
        # A backlog may precede the SUBACK and fill the buffer, which must not cause a timeout.
        if not await self._wait_until(
            lambda: self._reason_codes or self._is_full(), RESPONSE_TIMEOUT_S
        ):
            raise ServiceUnavailableError(f"{self.name} did not acknowledge a subscription")
        codes, self._reason_codes = self._reason_codes, []
        return [topic for topic, code in zip(topics, codes, strict=False) if code.is_failure]

    def unsubscribe(self, topics: Sequence[str]) -> None:
        self._client.unsubscribe(list(topics))

    async def receive_messages(self, timeout_s: float) -> list[ReceivedMessage]:
        """Return all buffered messages, waiting up to `timeout_s` for the first.

        The broker redelivers a message in the next connection unless it is acknowledged.
        """
        await self._wait_until(lambda: self._messages, timeout_s)
        if self._is_full():
            self._resume_reading()
        messages, self._messages, self._buffered_bytes = self._messages, [], 0
        return messages

    def acknowledge_message(self, message: ReceivedMessage) -> None:
        """Acknowledge `message` to the broker, unless the connection is closed."""
        if self._client.socket():
            self._client.ack(message.mid, message.qos)

    def publish(self, topic: str, payload: str, *, retain: bool = False) -> None:
        """Publish at QoS 0, without waiting."""
        self._client.publish(topic, payload, retain=retain)

    async def publish_acknowledged(self, topic: str, payload: str, *, retain: bool = False) -> None:
        """Publish at QoS 1 and wait for the PUBACK, which a forbidden message also gets."""
        publication = self._client.publish(topic, payload, qos=1, retain=retain)
        if publication.rc or not await self._wait_until(
            lambda: publication.is_published() or self._is_full(), RESPONSE_TIMEOUT_S
        ):
            raise ServiceUnavailableError(f"{self.name} did not acknowledge a message on {topic}")

    def close(self) -> None:
        """Write the pending packets that the socket accepts without blocking, and disconnect."""
        self._client.disconnect()
        self._client.loop_write()
        if socket := self._client.socket():
            self._unregister_socket(self._client, None, socket)
            socket.close()

    async def _wait_until(self, condition: Callable[[], object], timeout_s: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while not condition():
                    if not self._client.socket():
                        raise ServiceUnavailableError(f"{self.name} closed the connection")
                    self._state_changed.clear()
                    await self._state_changed.wait()
        return bool(condition())

    def _is_full(self) -> bool:
        return (
            len(self._messages) >= MAX_BUFFERED_MESSAGES
            or self._buffered_bytes >= MAX_BUFFERED_BYTES
        )

    def _handle_connack(
        self, _client: Client, _data: object, flags: ConnectFlags, code: ReasonCode, _: object
    ) -> None:
        self.is_session_resumed = flags.session_present
        self._reason_codes.append(code)

    def _buffer_message(self, _client: Client, _data: object, message: MQTTMessage) -> None:
        self._messages.append(
            ReceivedMessage(
                message.topic,
                bytes(message.payload),
                message.mid,
                message.qos,
                bool(message.retain),
                bool(message.dup),
            )
        )
        self._buffered_bytes += len(message.payload)

    def _resume_reading(self) -> None:
        if socket := self._client.socket():
            self._loop.add_reader(socket, self._read_packets)
            self._loop.call_soon(self._read_packets)

    def _read_packets(self) -> None:
        self._state_changed.set()
        while socket := self._client.socket():
            if self._is_full():
                self._loop.remove_reader(socket)
                return
            previous_count = len(self._messages)
            self._client.loop_read()
            # TLS may buffer decrypted bytes, for which the event loop reports no readiness.
            has_pending_bytes = isinstance(socket, ssl.SSLSocket) and socket.pending()
            if len(self._messages) == previous_count and not has_pending_bytes:
                return

    def _write_packets(self, socket: Any) -> None:
        """Write with TCP_CORK, so that paho's packets share segments and wake the broker once."""
        if TCP_CORK:
            socket.setsockopt(sockets.IPPROTO_TCP, TCP_CORK, 1)
        self._client.loop_write()
        if TCP_CORK and self._client.socket():
            socket.setsockopt(sockets.IPPROTO_TCP, TCP_CORK, 0)

    def _run_keepalive(self) -> None:
        self._keepalive_timer = self._loop.call_later(1, self._run_keepalive)
        self._client.loop_misc()

    def _stop_writing(self, _client: Client, _data: object, socket: Any) -> None:
        self._loop.remove_writer(socket)

    def _unregister_socket(self, _client: Client, _data: object, socket: Any) -> None:
        self._loop.remove_reader(socket)
        self._loop.remove_writer(socket)
        self._keepalive_timer.cancel()
        self._state_changed.set()
