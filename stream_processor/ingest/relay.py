"""Stores a bridge's MQTT messages in the event log, in batches.

A batch is appended to the log before the devices get their acks and the broker its PUBACKs, so a
crash in between causes duplicates, never a loss. While the log is down the relay retries one batch
and the connection stops reading, so the backlog stays queued in the broker.
"""

import logging
import time
from collections import deque

from edge_agent.claim import parse_claim
from edge_agent.schema import PROBE_PAYLOAD, Ack, ProbeAck
from edge_agent.topics import CLAIM_TOPIC, DeviceTopic, OwnTracksTopic, Topics, parse_topic
from stream_processor.formats import apps
from stream_processor.ingest.rate_limiter import RateLimiter
from stream_processor.ingest.retained import was_queued
from stream_processor.ingest.subscriptions import DROPPED_COUNT_TOPIC, BridgeSubscriptions
from stream_processor.ingest.validation import ValidationResult, append_to_log, validate_message
from stream_processor.messaging.log import EventLog
from stream_processor.messaging.mqtt_session import MqttSession, ReceivedMessage
from stream_processor.runtime.retry import retry_while_unavailable
from stream_processor.settings import SettingsResolver

# Two bytes of invalid input can produce a dead letter, so a byte limit alone is insufficient.
MAX_BATCH_RECORDS = 20_000

logger = logging.getLogger(__name__)


class _Batch:
    """Received messages, and the results of validating them."""

    def __init__(self) -> None:
        self.received_ms = time.time_ns() // 1_000_000
        self.messages: list[ReceivedMessage] = []
        self.results: list[ValidationResult] = []
        self.acks: list[tuple[str, Ack]] = []  # each with its topic
        self.record_count = 0
        self.discarded_count = 0  # unscoped messages that belong to another namespace
        self.has_claim_changed = False


class MessageRelay:
    """Validates, stores and acknowledges messages. `is_storing` is true during a batch."""

    def __init__(
        self, log: EventLog, resolver: SettingsResolver, subscriptions: BridgeSubscriptions
    ) -> None:
        self.is_storing = False
        self._log, self._resolver, self._subscriptions = log, resolver, subscriptions
        self._limiter = RateLimiter(resolver.settings.intake)
        self._dropped_count_payload = b"0"

    async def relay_batch(self, connection: MqttSession, pending: deque[ReceivedMessage]) -> bool:
        """Remove one batch from the front of `pending`, store it, and acknowledge it.

        Returns:
            True if the batch ended at a changed claim. The caller must then update the
            subscriptions before the next batch.
        """
        self.is_storing = True
        batch = _Batch()
        while pending and batch.record_count < MAX_BATCH_RECORDS and not batch.has_claim_changed:
            self._add_message(batch, connection, pending.popleft())
        await retry_while_unavailable(lambda: append_to_log(self._log, batch.results))
        if self._subscriptions.may_use_operator_topics:
            self._subscriptions.watermarks.publish_changes(connection)
        for topic, ack in batch.acks:
            connection.publish(topic, ack.model_dump_json())
        for message in batch.messages:
            connection.acknowledge_message(message)
        self.is_storing = False
        if batch.discarded_count:
            logger.warning(
                "Discarded %d queued messages: namespace %r does not own the unscoped topics",
                batch.discarded_count,
                self._resolver.settings.namespace,
            )
        return batch.has_claim_changed

    def _add_message(
        self, batch: _Batch, connection: MqttSession, message: ReceivedMessage
    ) -> None:
        settings, subscriptions = self._resolver.settings, self._subscriptions
        arguments = (message.payload, batch.received_ms, settings, self._limiter)
        result = None
        match parse_topic(message.topic):
            case DeviceTopic(Topics(None)) | OwnTracksTopic() if not subscriptions.reads_unscoped:
                batch.discarded_count += 1
            case DeviceTopic() if was_queued(connection, message):
                pass
            case DeviceTopic(topics, device, "samples"):
                ack: Ack
                if message.payload == PROBE_PAYLOAD:
                    ack = ProbeAck(namespace=settings.namespace)
                else:
                    result = validate_message(device, *arguments)
                    ack = result.ack
                batch.acks.append((topics.build_device_topic(device, "ack"), ack))
            case DeviceTopic(_, device, "corrections"):
                # An ack would make the agent delete a sample with the same time, so none is sent.
                result = validate_message(device, *arguments, kind="correction")
            case DeviceTopic(_, device, "offers"):
                result = validate_message(device, *arguments, kind="offer")
            case DeviceTopic(_, device, "refill"):
                self._limiter.refill_bucket(device)
            case OwnTracksTopic(user, device_id) if message.payload:
                device = apps.build_owntracks_device_name(user, device_id)
                result = validate_message(device, *arguments, parse=apps.parse_owntracks)
                times_s = result.ack.stored
                if not subscriptions.watermarks.register_message(connection, message, times_s):
                    result = None
            case None if message.topic == CLAIM_TOPIC:
                claim = parse_claim(message.payload)
                batch.has_claim_changed = claim != subscriptions.retained_claim
            case None if message.topic == DROPPED_COUNT_TOPIC:
                self._report_dropped_count(message.payload)
        batch.messages.append(message)
        if result:
            batch.results.append(result)
            batch.record_count += len(result.entries) + len(result.dead_letters)

    def _report_dropped_count(self, payload: bytes) -> None:
        if payload not in (self._dropped_count_payload, b"0"):
            logger.warning(
                "The broker has dropped %s messages since it started, because a client's"
                " queue was full; raise its max_queued_messages",
                payload.decode(errors="replace"),
            )
        self._dropped_count_payload = payload
