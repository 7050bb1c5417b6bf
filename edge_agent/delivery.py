"""Sends the samples of many devices through one agent, and waits for their acknowledgement."""

import logging
import queue
import secrets
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from edge_agent.agent import Agent, open_agent
from edge_agent.errors import HubbubError
from edge_agent.mqtt_connection import MqttConnection
from edge_agent.spool import DeviceSample
from edge_agent.topics import PresenceTopic, build_presence_topic, parse_topic

ACK_TIMEOUT_S = 60.0
MAX_BACKLOG_SAMPLES = 100_000
TICK_S = 0.02
REGISTRATION_TIMEOUT_S = 10.0  # for a bridge that is starting for the first time, or reconnecting

logger = logging.getLogger(__name__)


class DeliveryResult(NamedTuple):
    """Sample counts of one delivery."""

    stored: int  # appended to the log; the processors remove duplicates later
    refused: Counter[str]  # by reason
    duplicates: int = 0  # not sent, because the same device and time was still in the spool


def infer_namespace(url: str, default_namespace: str) -> str | None:
    """Return the namespace to send to when the user has configured none.

    That is `default_namespace` if the broker has a bridge for it, or else the broker's only
    namespace. Return None, for the unscoped topics, if the broker lists no namespace, and raise
    `HubbubError` if it lists several.
    """
    connection = MqttConnection(url, f"hubbub-agent-{secrets.token_hex(5)}")
    # The connection is ready at the second SUBACK, after the first filter's retained messages.
    for name in ("+", default_namespace):
        connection.subscribe(build_presence_topic(name), required=False)
    with connection:
        connection.wait_until_connected()
        topics = [
            parse_topic(message.topic)
            for message in connection.receive_messages(0)
            if message.payload
        ]
    namespaces = sorted({topic.namespace for topic in topics if isinstance(topic, PresenceTopic)})
    if default_namespace in namespaces:
        return default_namespace
    if len(namespaces) > 1:
        raise HubbubError(
            f"{connection.broker} serves the namespaces {', '.join(namespaces)};"
            " select one with --set namespace=NAME"
        )
    if not namespaces:
        return None
    logger.info("Sending to namespace %r, the only one on %s", namespaces[0], connection.broker)
    return namespaces[0]


def _wait_for_bridge(agent: Agent) -> None:
    deadline = time.monotonic() + REGISTRATION_TIMEOUT_S
    while not agent.router.is_served:
        if time.monotonic() > deadline:
            if not agent.connection.is_connected:
                raise HubbubError(agent.connection.last_error)
            namespace = agent.router.namespace
            other_namespaces = ", ".join(sorted(agent.router.registered_namespaces))
            raise HubbubError(
                f"no bridge serves namespace {namespace!r} on {agent.connection.broker};"
                " start `hubbub serve` or `hubbub bridge` with that namespace"
                + (f", or select one of: {other_namespaces}" if other_namespaces else "")
            )
        agent.poll_connection(TICK_S)


@contextmanager
def open_operator_agent(url: str, namespace: str | None = None) -> Iterator[Agent]:
    """Yield a connected agent for any number of devices, with a temporary spool.

    Raises:
        HubbubError: The connection fails, or no bridge serves `namespace`.
    """
    with (
        tempfile.TemporaryDirectory(prefix="hubbub-") as directory,
        open_agent(url, Path(directory, "spool.sqlite"), namespace=namespace) as agent,
    ):
        agent.connection.wait_until_connected()
        _wait_for_bridge(agent)
        yield agent


def deliver(
    url: str,
    samples: Iterable[DeviceSample],
    timeout_s: float = ACK_TIMEOUT_S,
    *,
    namespace: str | None = None,
) -> DeliveryResult:
    """Send `samples` with the operator's account, and return when all are acknowledged.

    Args:
        url: The broker, as `mqtt[s]://user:password@host:port`.
        samples: `(device, sample)` pairs, each sent as it is yielded. The iterable runs on another
            thread, so it may block. Its exception is raised after the earlier samples are sent.
        timeout_s: The maximum time without a newly acknowledged sample.
        namespace: The namespace to send to. None selects the unscoped topics.

    Raises:
        HubbubError: The connection fails, no bridge serves `namespace`, or `timeout_s` elapses.
    """
    with open_operator_agent(url, namespace) as agent:
        prefetcher = _SamplePrefetcher(samples)
        duplicate_count = 0
        while not prefetcher.is_exhausted or agent.has_backlog:
            if agent.backlog < MAX_BACKLOG_SAMPLES:
                chunk = prefetcher.drain_queue()
                duplicate_count += len(chunk) - agent.add_samples(chunk)
            agent.poll_connection(TICK_S)
            agent.check_progress(timeout_s)
        if prefetcher.error:
            raise prefetcher.error
        return DeliveryResult(agent.stored_count, agent.rejection_counts, duplicate_count)


class _SamplePrefetcher:
    """Reads `samples` into a bounded queue on a daemon thread."""

    def __init__(self, samples: Iterable[DeviceSample]) -> None:
        self.error: BaseException | None = None
        self._queue: queue.Queue[DeviceSample] = queue.Queue(MAX_BACKLOG_SAMPLES // 4)
        self._thread = threading.Thread(target=self._fill_queue, args=(samples,), daemon=True)
        self._thread.start()

    @property
    def is_exhausted(self) -> bool:
        return not self._thread.is_alive() and self._queue.empty()

    def drain_queue(self) -> list[DeviceSample]:
        return [self._queue.get() for _ in range(self._queue.qsize())]

    def _fill_queue(self, samples: Iterable[DeviceSample]) -> None:
        try:
            for sample in samples:
                self._queue.put(sample)
        except BaseException as error:
            self.error = error
