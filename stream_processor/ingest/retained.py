"""Detects retained messages that a bridge has already received.

A broker resends retained messages on subscription, and OwnTracks retains each position. Stored
again, a position would return to a namespace that was dropped or a device that was erased. So the
broker also retains a watermark for each OwnTracks topic: the newest time stored from it, under a
hash of the topic. Watermarks belong to no namespace and share the lifetime of the broker's data.
"""

import contextlib
import hashlib
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, ValidationError

from edge_agent.topics import build_watermark_topic
from stream_processor.messaging.mqtt_session import MqttSession, ReceivedMessage
from stream_processor.messaging.topic_claim import ClaimSession


class Watermark(BaseModel):
    """The retained payload: the newest stored sample `time`, in Unix seconds."""

    v: Literal[1] = 1
    time: float


def was_queued(connection: MqttSession, message: ReceivedMessage) -> bool:
    """Return whether `message` is the retained copy of one that the session already queued.

    A broker queues no QoS 0 message, and a redelivered one is itself the unconfirmed original.
    """
    return (
        message.is_retained
        and connection.is_session_resumed
        and message.qos > 0
        and not message.is_redelivered
    )


class Watermarks:
    """A bridge's cache of the watermarks."""

    def __init__(self) -> None:
        self._times_s: dict[str, float] = {}  # by watermark topic
        self._unpublished_topics: set[str] = set()

    async def load_from_broker(self, session: ClaimSession) -> None:
        """Merge the broker's retained watermarks into the cache, keeping the newer time."""
        topic_filter = build_watermark_topic("+")
        await session.connection.subscribe([topic_filter])
        for message in await session.wait_for_echo():
            with contextlib.suppress(ValidationError):
                time_s = Watermark.model_validate_json(message.payload).time
                self._times_s[message.topic] = max(time_s, self._times_s.get(message.topic, 0))
        session.connection.unsubscribe([topic_filter])

    def register_message(
        self, connection: MqttSession, message: ReceivedMessage, times_s: Sequence[float]
    ) -> bool:
        """Advance the watermark to the sample `times_s`; return whether to store `message`."""
        topic = build_watermark_topic(hashlib.sha256(message.topic.encode()).hexdigest()[:32])
        watermark_s = self._times_s.get(topic)
        is_newer = bool(times_s) and max(times_s) > (watermark_s or 0)
        if is_newer:
            self._times_s[topic] = max(times_s)
            self._unpublished_topics.add(topic)
        if watermark_s is None:
            return not was_queued(connection, message)
        return is_newer or not message.is_retained

    def publish_changes(self, connection: MqttSession) -> None:
        """Publish the advanced watermarks. Call it only after their messages are in the log."""
        for topic in self._unpublished_topics:
            payload = Watermark(time=self._times_s[topic]).model_dump_json()
            connection.publish(topic, payload, retain=True)
        self._unpublished_topics.clear()
