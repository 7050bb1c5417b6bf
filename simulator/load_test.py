"""A load test: each phone has its own MQTT connection, and the latency of each ack is measured.

One thread serves every socket through a selector. Like the edge agent, a phone has one batch in
flight, resends it after a timeout, and pauses when the bridge asks it to.
"""

import contextlib
import resource
import selectors
import time
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
from pydantic import ValidationError
from pydantic_core import to_json

from edge_agent.agent import BATCH_SAMPLES, INITIAL_RESEND_TIMEOUT_S, MAX_RESEND_TIMEOUT_S
from edge_agent.errors import HubbubError
from edge_agent.mqtt_connection import CONNECT_TIMEOUT_S, create_mqtt_client
from edge_agent.schema import Ack
from edge_agent.spool import DeviceSample, convert_to_ms
from edge_agent.tasks import Task
from edge_agent.topics import Topics

SPARE_FILE_DESCRIPTORS = 100
SWEEP_INTERVAL_S = 1.0  # for keepalives, resends and reconnections
SENDS_PER_POLL = 200  # acks are read in between, so that sending does not count as latency
PERCENTILES = (50, 95, 99, 100)


@dataclass(eq=False)
class _Phone:
    name: str
    client: Any  # paho's Client
    is_subscribed: bool = False
    queue: dict[int, Mapping[str, Any]] = field(default_factory=dict)  # by time in ms
    unacknowledged_ms: set[int] = field(default_factory=set)
    first_sent_s: float = 0
    next_send_s: float = 0
    timeout_s: float = INITIAL_RESEND_TIMEOUT_S


class PhoneConnections:
    """A `Publisher` with a connection for each device. Create it with `connect_phones`.

    Attributes:
        latencies_s: For each batch, the time from its first publication to its complete ack.
    """

    def __init__(self, namespace: str | None) -> None:
        self.stored_count = self.resend_count = self.reconnect_count = 0
        self.rejection_counts: Counter[str] = Counter()
        self.latencies_s = array("d")
        self.tasks: Mapping[str, Sequence[Task]] = {}  # a load test takes no part in campaigns
        self._topics, self._selector = Topics(namespace), selectors.DefaultSelector()
        self._phones: dict[str, _Phone] = {}
        self._ready: dict[_Phone, None] = {}  # an ordered set
        self._offline_devices: Set[str] = frozenset()
        self._queued_count, self._failure_reason = 0, ""
        self._next_sweep_s = self._last_progress_s = time.monotonic()

    @property
    def backlog(self) -> int:
        offline_count = sum(len(self._phones[device].queue) for device in self._offline_devices)
        return self._queued_count - offline_count

    def compute_latency_percentiles_ms(self) -> dict[int, float]:
        """Return the ack latency at each of PERCENTILES, or nothing before the first ack."""
        if not self.latencies_s:
            return {}
        latencies_ms = 1000 * np.percentile(self.latencies_s, PERCENTILES)
        return dict(zip(PERCENTILES, latencies_ms.tolist(), strict=True))

    def add_phone(self, url: str, device: str, secret: str | None) -> None:
        """Connect as `device`, with its `secret` if it has one, and subscribe to its acks."""
        client = create_mqtt_client(url, device)
        phone = self._phones[device] = _Phone(device, client)
        client.username_pw_set(device if secret else None, secret)
        client.user_data_set(phone)
        configure_socket = client.on_socket_open

        def register_socket(client: Any, phone: _Phone, socket: Any) -> None:
            if configure_socket:
                configure_socket(client, phone, socket)
            self._selector.register(socket, selectors.EVENT_READ, phone)

        client.on_socket_open = register_socket
        client.on_socket_close = self._handle_close
        client.on_connect = self._handle_connack
        client.on_subscribe = self._handle_suback
        client.on_message = self._handle_ack
        try:
            client.reconnect()
        except OSError as error:
            raise HubbubError(
                f"{device} cannot connect to the broker at {client.host}:{client.port}: {error}"
            ) from None
        self.poll_connection(0)

    def wait_until_subscribed(self) -> None:
        """Wait for every phone's subscription; raise `HubbubError` if there is no progress."""
        waiting_count, deadline_s = 0, 0.0
        while waiting := [name for name, phone in self._phones.items() if not phone.is_subscribed]:
            if len(waiting) != waiting_count:
                waiting_count, deadline_s = len(waiting), time.monotonic() + CONNECT_TIMEOUT_S
            if self._failure_reason or time.monotonic() > deadline_s:
                raise HubbubError(
                    self._failure_reason
                    or f"the broker did not accept {len(waiting):,} of {len(self._phones):,} phones"
                )
            self.poll_connection(0.05)

    def add_samples(self, samples: Iterable[DeviceSample]) -> None:
        for device, sample in samples:
            phone, time_ms = self._phones[device], convert_to_ms(sample["time"])
            self._queued_count += time_ms not in phone.queue
            phone.queue[time_ms] = sample
            self._ready[phone] = None

    def set_offline(self, devices: Set[str]) -> None:
        self._ready.update((self._phones[name], None) for name in self._offline_devices - devices)
        self._offline_devices = devices

    def poll_connection(self, timeout_s: float) -> None:
        if time.monotonic() >= self._next_sweep_s:
            self._sweep_phones()
        while True:
            for phone in list(islice(self._ready, SENDS_PER_POLL)):
                del self._ready[phone]
                self._send_due_batch(phone)
            for key, _ in self._selector.select(0 if self._ready else timeout_s):
                self._read_packets(key.data)
            if not self._ready:
                break
            timeout_s = 0
        if not self.backlog:
            self._last_progress_s = time.monotonic()

    def check_progress(self, timeout_s: float) -> None:
        if time.monotonic() - self._last_progress_s > timeout_s:
            cause = self._failure_reason or "no sample was acknowledged; is the bridge running?"
            raise HubbubError(f"timed out after {timeout_s:g} s: {cause}")

    def close(self) -> None:
        """Disconnect every phone."""
        for phone in self._phones.values():
            phone.client.disconnect()
            phone.client.on_socket_close = None
        self._selector.close()

    def _read_packets(self, phone: _Phone) -> None:
        client = phone.client
        client.loop_read()
        # TLS may have buffered more records, which the selector does not report.
        while getattr(client.socket(), "pending", int)():
            client.loop_read()
        if client.want_write():
            client.loop_write()

    def _sweep_phones(self) -> None:
        for phone in self._phones.values():
            if phone.client.socket() is None:
                with contextlib.suppress(OSError):  # the next sweep retries
                    phone.client.reconnect()
                    self.reconnect_count += 1
                continue
            phone.client.loop_misc()
            if phone.client.want_write():
                phone.client.loop_write()
            if phone.queue:
                self._ready[phone] = None
        self._next_sweep_s = time.monotonic() + SWEEP_INTERVAL_S

    def _send_due_batch(self, phone: _Phone) -> None:
        now_s = time.monotonic()
        is_online = phone.is_subscribed and phone.name not in self._offline_devices
        if not (phone.queue and is_online and now_s >= phone.next_send_s):
            return
        if phone.unacknowledged_ms:
            self.resend_count += 1
            phone.timeout_s = min(2 * phone.timeout_s, MAX_RESEND_TIMEOUT_S)
        else:
            phone.unacknowledged_ms = set(islice(phone.queue, BATCH_SAMPLES))
            phone.first_sent_s, phone.timeout_s = now_s, INITIAL_RESEND_TIMEOUT_S
        phone.next_send_s = now_s + phone.timeout_s
        payload = to_json([phone.queue[time_ms] for time_ms in sorted(phone.unacknowledged_ms)])
        phone.client.publish(self._topics.build_device_topic(phone.name, "samples"), payload, 1)

    def _handle_connack(
        self, client: Any, phone: _Phone, _: object, code: Any, *__: object
    ) -> None:
        if code.is_failure:
            self._failure_reason = f"the broker rejected the connection of {phone.name} ({code})"
        else:
            client.subscribe(self._topics.build_device_topic(phone.name, "ack"))

    def _handle_suback(self, _: object, phone: _Phone, __: int, codes: Any, *___: object) -> None:
        phone.is_subscribed = not codes[0].is_failure
        if not phone.is_subscribed:
            self._failure_reason = f"the broker does not let {phone.name} subscribe to its acks"

    def _handle_close(self, _: object, phone: _Phone, socket: Any) -> None:
        self._selector.unregister(socket)
        phone.is_subscribed = False

    def _handle_ack(self, _: object, phone: _Phone, message: Any) -> None:
        try:
            ack = Ack.model_validate_json(message.payload)
        except ValidationError:
            return
        now_s, unacknowledged_ms = time.monotonic(), phone.unacknowledged_ms
        stored_ms = unacknowledged_ms.intersection(map(convert_to_ms, ack.stored))
        reasons = {convert_to_ms(item.time): item.reason for item in ack.refused if item.time}
        rejected_ms = (unacknowledged_ms & reasons.keys()) - stored_ms
        self.stored_count += len(stored_ms)
        self.rejection_counts.update(reasons[time_ms] for time_ms in rejected_ms)
        for time_ms in stored_ms | rejected_ms:
            unacknowledged_ms.remove(time_ms)
            del phone.queue[time_ms]
            self._queued_count -= 1
            self._last_progress_s = now_s
        if ack.retry_after_s is not None:
            phone.next_send_s = self._last_progress_s = now_s + ack.retry_after_s
        elif (stored_ms or rejected_ms) and not unacknowledged_ms:
            self.latencies_s.append(now_s - phone.first_sent_s)
            phone.next_send_s = now_s
            self._ready[phone] = None


def reserve_file_descriptors(connection_count: int) -> None:
    """Increase the limit on open files; raise `HubbubError` if the hard limit is too low."""
    required_count = connection_count + SPARE_FILE_DESCRIPTORS
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        if 0 <= soft_limit < required_count:
            resource.setrlimit(resource.RLIMIT_NOFILE, (required_count, hard_limit))
    except ValueError:
        raise HubbubError(
            f"{connection_count:,} connections need {required_count:,} open files, "
            f"but `ulimit -Hn` allows {hard_limit:,}"
        ) from None


@contextlib.contextmanager
def connect_phones(
    url: str, secrets: Mapping[str, str | None], namespace: str | None
) -> Iterator[PhoneConnections]:
    """Connect each device of `secrets` to the broker at `url`, whose own credentials are not used.

    Raises:
        HubbubError: The broker is unreachable or rejects a phone, or there are too many phones.
    """
    reserve_file_descriptors(len(secrets))
    with contextlib.closing(PhoneConnections(namespace)) as connections:
        for device, secret in secrets.items():
            connections.add_phone(url, device, secret)
        connections.wait_until_subscribed()
        yield connections
