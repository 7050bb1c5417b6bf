"""The edge agent: spools samples, publishes them, and deletes those that the bridge acknowledges.

A sample is acknowledged when the bridge's ack lists it as stored or rejected. The broker's PUBACK
does not count, because a broker may drop a message that it has accepted.

Each device has at most one batch in flight, so its samples arrive in order. An unacknowledged batch
is resent with exponential backoff and still counts toward `MAX_BATCHES_IN_FLIGHT`, so the broker's
queue does not grow with the number of devices while the bridge is down.
"""

import logging
import math
import secrets
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from edge_agent.errors import HubbubError
from edge_agent.mqtt_connection import MqttConnection
from edge_agent.rejections import RejectionCode
from edge_agent.routing import Router
from edge_agent.schema import Ack, is_valid_device_name
from edge_agent.spool import DeviceSample, Spool, convert_to_ms
from edge_agent.tasks import Offer, Task, Tasks

BATCH_SAMPLES = 1000
MAX_BATCHES_IN_FLIGHT = 400  # Mosquitto's default queue for the bridge holds 1,000
MAX_SAMPLES_IN_FLIGHT = 50_000
INITIAL_RESEND_TIMEOUT_S, MAX_RESEND_TIMEOUT_S = 5.0, 60.0
MIN_BRIDGE_SAMPLES_PER_S = 2000  # extends a batch's timeout for the samples queued before it
MAX_PAUSE_S = 3600.0
REFILL_INTERVAL_SAMPLES = 5000

logger = logging.getLogger(__name__)


@dataclass
class _InFlightBatch:
    unacknowledged_ms: set[int]
    timeout_s: float
    resend_at_s: float


class Agent:
    """Publishes the samples of `device` or, if it is None, of any device. It is not thread-safe.

    Attributes:
        tasks: The current campaign tasks, by device.
    """

    def __init__(
        self,
        connection: MqttConnection,
        spool: Spool,
        device: str | None,
        namespace: str | None = None,
    ) -> None:
        self.connection, self.spool = connection, spool
        self.router = Router(connection, device, namespace)
        self.stored_count = 0
        self.rejection_counts: Counter[str] = Counter()  # the number of rejected samples, by reason
        self.tasks: dict[str, list[Task]] = {}
        self._is_operator = device is None
        self._ready_devices = dict.fromkeys(spool.counts)  # an ordered set, served round-robin
        self._in_flight: dict[str, _InFlightBatch] = {}
        self._paused_until_s: dict[str, float] = {}
        self._offline_devices: Set[str] = frozenset()
        self._sent_since_refill: Counter[str] = Counter()
        self._offers: dict[str, Offer] = {}
        self._handled_connection_count = 0
        self._last_progress_s = time.monotonic()

    def add_samples(self, samples: Iterable[DeviceSample]) -> int:
        """Spool `samples` for `poll_connection` to send, and return how many were new."""
        added_counts = self.spool.add_samples(samples)
        self._ready_devices.update(dict.fromkeys(added_counts))
        return added_counts.total()

    def submit_offer(self, device: str, price: float, campaign: str | None = None) -> None:
        """Offer the work of `device` at `price`, for `campaign` or, if it is None, for any.

        Offers have no ack, so they are republished on every connection.

        Raises:
            HubbubError: `price` or `campaign` is invalid.
        """
        try:
            self._offers[device] = Offer(time=time.time(), price=price, campaign=campaign)
        except ValidationError as error:
            raise HubbubError(f"the offer is invalid: {error.errors()[0]['msg']}") from None
        self._handled_connection_count = 0  # so that the next poll publishes it

    def set_offline(self, devices: Set[str]) -> None:
        """Suspend sending for `devices`, as if they had no signal, and resume it for all others."""
        self._ready_devices.update(dict.fromkeys(self._offline_devices - devices))
        self._offline_devices = devices

    @property
    def backlog(self) -> int:
        """The number of spooled samples, excluding those of offline devices."""
        counts = self.spool.counts
        return counts.total() - sum(counts[device] for device in self._offline_devices)

    @property
    def has_backlog(self) -> bool:
        return self.backlog > 0

    def poll_connection(self, timeout_s: float) -> None:
        """Publish the due messages, then handle incoming ones, waiting up to `timeout_s` for one.

        Raises:
            HubbubError: The broker rejects the account, or the spool cannot be written.
        """
        if self.connection.is_connected:
            self.router.send_due_probes()
            if self.router.can_publish:
                self._send_due_messages()
        topics = self.router.topics
        acknowledged_ms: dict[str, set[int]] = {}
        for message in self.connection.receive_messages(timeout_s):
            if (parsed := self.router.route_message(message)) is None:
                continue
            _, device, channel = parsed
            try:
                if channel == "task":
                    self._handle_tasks(device, message.payload)
                elif device in self.spool.counts:
                    times_ms = self._handle_ack(device, Ack.model_validate_json(message.payload))
                    acknowledged_ms.setdefault(device, set()).update(times_ms)
            except ValueError, OverflowError:
                logger.warning("Ignored a malformed message on %s", message.topic)
        self.spool.remove_samples(acknowledged_ms)
        if self.router.topics != topics:
            self._handled_connection_count = 0  # the next poll resends offers and batches
        if not self.has_backlog:
            self._last_progress_s = time.monotonic()

    def check_progress(self, timeout_s: float) -> None:
        """Raise `HubbubError` if there is a backlog and no ack for `timeout_s` has reduced it."""
        if time.monotonic() - self._last_progress_s <= timeout_s:
            return
        cause = self.connection.last_error
        if self.connection.is_connected:
            scope = f" for namespace {self.router.namespace!r}" if self.router.namespace else ""
            cause = (
                f"{self.connection.broker} accepted the samples, but nothing acknowledged them;"
                f" is the bridge running{scope}, and may this account publish as these devices?"
            )
        raise HubbubError(f"timed out after {timeout_s:g} s: {cause}")

    def _send_due_messages(self) -> None:
        now_s = time.monotonic()
        has_reconnected = self._handled_connection_count != self.connection.connection_count
        if has_reconnected:
            self._handled_connection_count = self.connection.connection_count
            for device, offer in self._offers.items():
                topic = self.router.topics.build_device_topic(device, "offers")
                self.connection.publish(topic, offer.model_dump_json().encode())
        in_flight_sample_count = self._resend_batches(now_s, has_reconnected)
        for device, until_s in list(self._paused_until_s.items()):
            if now_s >= until_s:
                del self._paused_until_s[device]
                self._ready_devices[device] = None
        self._send_new_batches(in_flight_sample_count)

    def _resend_batches(self, now_s: float, has_reconnected: bool) -> int:
        """Resend expired batches, or all if `has_reconnected`; return the samples in flight."""
        sample_count = 0
        for device, batch in list(self._in_flight.items()):
            if has_reconnected:
                self._send_batch(device, INITIAL_RESEND_TIMEOUT_S, sample_count)
            elif now_s >= batch.resend_at_s:
                timeout_s = min(2 * batch.timeout_s, MAX_RESEND_TIMEOUT_S)
                self._send_batch(device, timeout_s, sample_count)
            sample_count += len(batch.unacknowledged_ms)
        return sample_count

    def _send_new_batches(self, sample_count: int) -> None:
        """Send for ready devices up to the limits, with `sample_count` already in flight."""
        blocked = (self._in_flight, self._paused_until_s, self._offline_devices)
        for device in list(self._ready_devices):
            batch_count = len(self._in_flight)
            if batch_count >= MAX_BATCHES_IN_FLIGHT or sample_count >= MAX_SAMPLES_IN_FLIGHT:
                break
            del self._ready_devices[device]
            if device in self.spool.counts and not any(device in devices for devices in blocked):
                sample_count += self._send_batch(device, INITIAL_RESEND_TIMEOUT_S, sample_count)

    def _send_batch(self, device: str, timeout_s: float, queued_sample_count: int) -> int:
        """Publish the oldest samples of `device`, and return their count."""
        samples = self.spool.read_oldest_samples(device, BATCH_SAMPLES)
        if self._is_operator:
            self._sent_since_refill[device] += len(samples)
            if self._sent_since_refill[device] > REFILL_INTERVAL_SAMPLES:
                self._sent_since_refill[device] = len(samples)
                self.connection.publish(self.router.topics.build_refill_topic(device), b"")
        self.connection.publish(
            self.router.topics.build_device_topic(device, "samples"),
            b"[%b]" % b",".join(samples.values()),
        )
        resend_at_s = time.monotonic() + timeout_s + queued_sample_count / MIN_BRIDGE_SAMPLES_PER_S
        self._in_flight[device] = _InFlightBatch(set(samples), timeout_s, resend_at_s)
        return len(samples)

    def _handle_ack(self, device: str, ack: Ack) -> set[int]:
        """Apply `ack` to the batch of `device`, and return the newly acknowledged times in ms."""
        stored_ms = set(map(convert_to_ms, ack.stored))
        reasons_by_ms = {
            convert_to_ms(rejection.time): rejection.reason
            for rejection in ack.refused
            if rejection.time is not None
        }
        batch = self._in_flight.get(device)
        if batch is None:
            return set()
        stored_ms &= batch.unacknowledged_ms
        acknowledged_ms = stored_ms | (reasons_by_ms.keys() & batch.unacknowledged_ms)
        batch.unacknowledged_ms -= acknowledged_ms
        self.stored_count += len(stored_ms)
        for time_ms in acknowledged_ms - stored_ms:
            reason = reasons_by_ms[time_ms]
            if reason not in self.rejection_counts:
                logger.warning("The bridge rejected a sample of %s: %s", device, reason)
            self.rejection_counts[reason] += 1

        if acknowledged_ms:
            self._last_progress_s = time.monotonic()
        if ack.retry_after_s is not None and math.isfinite(ack.retry_after_s):
            pause_s = min(ack.retry_after_s, MAX_PAUSE_S)
            self._paused_until_s[device] = time.monotonic() + pause_s
            self._last_progress_s = max(self._last_progress_s, self._paused_until_s[device])
            self._sent_since_refill[device] = REFILL_INTERVAL_SAMPLES
            del self._in_flight[device]
        elif not batch.unacknowledged_ms:
            del self._in_flight[device]
            self._ready_devices[device] = None
        return acknowledged_ms

    def _handle_tasks(self, device: str, payload: bytes) -> None:
        self.tasks[device] = Tasks.model_validate_json(payload).tasks if payload else []


@contextmanager
def open_agent(
    url: str, spool_path: Path, device: str | None = None, *, namespace: str | None = None
) -> Iterator[Agent]:
    """Open the spool and yield an agent, which connects in the background.

    Args:
        url: The broker, as `mqtt[s]://user:password@host:port`.
        spool_path: The SQLite spool, which is created if it is missing.
        device: The device's name. None, with the operator's account, sends for any device.
        namespace: The only namespace to send to. None selects the unscoped topics, which feed the
            namespace that has claimed them.

    Raises:
        HubbubError: An argument is invalid, or the spool cannot be opened.
    """
    if device is not None and not is_valid_device_name(device):
        raise HubbubError(RejectionCode.INVALID_DEVICE.message)
    connection = MqttConnection(url, f"hubbub-agent-{secrets.token_hex(5)}")
    with Spool(spool_path) as spool:
        agent = Agent(connection, spool, device, namespace)
        with connection:
            yield agent
