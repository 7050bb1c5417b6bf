"""Selects the form of topic on which an agent reaches its namespace.

An agent with a namespace uses that namespace's topics. Its account, or its bridge's, may be limited
to the unscoped topics, so until the first ack arrives it also probes those with an empty batch. It
switches to them only if the ack of the probe names its namespace.
"""

import logging
import time

from pydantic import ValidationError

from edge_agent.errors import HubbubError
from edge_agent.mqtt_connection import Message, MqttConnection
from edge_agent.schema import PROBE_PAYLOAD, ProbeAck
from edge_agent.topics import (
    UNSCOPED,
    DeviceTopic,
    PresenceTopic,
    Topics,
    build_presence_topic,
    parse_topic,
)

INITIAL_PROBE_INTERVAL_S, MAX_PROBE_INTERVAL_S = 2.0, 60.0
WARNING_PROBE_COUNT = 3
OPERATOR_PROBE_DEVICE = "hubbub-probe"

logger = logging.getLogger(__name__)


class Router:
    """Selects the topics for `device`, or for every device if it is None.

    Create it before `connection` connects, because it adds the subscriptions.
    """

    def __init__(
        self, connection: MqttConnection, device: str | None, namespace: str | None
    ) -> None:
        self.namespace = namespace
        self.topics = self._scoped_topics = Topics(namespace)
        self.registered_namespaces: set[str] = set()
        self._connection, self._device = connection, device
        self._is_verified = namespace is None
        self._unscoped_owner: str | None = None
        self._probe_count, self._next_probe_at_s = 0, 0.0
        if namespace and device is None:
            connection.subscribe(build_presence_topic("+"), required=False)
        for topic in (
            self._build_task_filter(self._scoped_topics),
            self._build_ack_filter(self._scoped_topics),
        ):
            connection.subscribe(topic, required=namespace is None)

    @property
    def can_publish(self) -> bool:
        return self._build_ack_filter(self.topics) not in self._connection.denied_topics

    @property
    def is_served(self) -> bool:
        """Whether a bridge has answered, or has a broker session that queues messages for it."""
        return self._is_verified or self.namespace in self.registered_namespaces

    def send_due_probes(self) -> None:
        """Publish a probe if one is due.

        Raises:
            HubbubError: The account can reach the namespace on neither form of topic.
        """
        if self._is_verified:
            return
        self._check_authorization()
        now_s = time.monotonic()
        if now_s < self._next_probe_at_s:
            return
        device = self._device or OPERATOR_PROBE_DEVICE
        if self.can_publish:
            self._connection.publish(
                self._scoped_topics.build_device_topic(device, "samples"), PROBE_PAYLOAD
            )
        if self._unscoped_owner is None and (self._probe_count or not self.can_publish):
            self._connection.subscribe(self._build_ack_filter(UNSCOPED), required=False)
            self._connection.publish(UNSCOPED.build_device_topic(device, "samples"), PROBE_PAYLOAD)
        interval_s = INITIAL_PROBE_INTERVAL_S * 2 ** min(self._probe_count, 10)
        self._next_probe_at_s = now_s + min(interval_s, MAX_PROBE_INTERVAL_S)
        self._probe_count += 1
        if self._probe_count == WARNING_PROBE_COUNT:
            logger.warning("No bridge has answered for namespace %r; retrying", self.namespace)

    def route_message(self, message: Message) -> DeviceTopic | None:
        """Return the parsed topic of `message` if it is an ack or a task of this namespace."""
        match parse_topic(message.topic):
            case PresenceTopic(namespace) if message.payload:
                self.registered_namespaces.add(namespace)
            case DeviceTopic(topics, _, channel) as parsed:
                if channel == "ack" and topics == self._scoped_topics:
                    self.topics, self._is_verified = topics, True
                elif channel == "ack" and not self._is_verified:
                    self._handle_unscoped_ack(message.payload)
                if topics in (self.topics, self._scoped_topics):
                    return parsed
        return None

    def _handle_unscoped_ack(self, payload: bytes) -> None:
        try:
            self._unscoped_owner = ProbeAck.model_validate_json(payload).namespace
        except ValidationError:
            return  # an ack for another client
        if self._unscoped_owner == self.namespace:
            logger.info("Using the unscoped topics, which feed namespace %r", self.namespace)
            self.topics, self._is_verified = UNSCOPED, True
            self._connection.subscribe(self._build_task_filter(UNSCOPED), required=False)

    def _check_authorization(self) -> None:
        if self.can_publish:
            return
        denial = (
            f"{self._connection.broker} does not let this account subscribe to"
            f" {self._build_ack_filter(self._scoped_topics)} of namespace {self.namespace!r}"
        )
        if self._unscoped_owner:
            raise HubbubError(f"{denial}, and the unscoped topics feed {self._unscoped_owner!r}")
        if self._build_ack_filter(UNSCOPED) in self._connection.denied_topics:
            raise HubbubError(denial)

    def _build_ack_filter(self, topics: Topics) -> str:
        return topics.build_device_topic(self._device or "+", "ack")

    def _build_task_filter(self, topics: Topics) -> str:
        return topics.build_device_topic(self._device or "+", "task")
