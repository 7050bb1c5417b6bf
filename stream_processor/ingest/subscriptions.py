"""Selects the topics that a bridge reads.

It always reads its namespace's topics, and the unscoped ones while the namespace owns their claim.
"""

import logging

from edge_agent.claim import Claim
from edge_agent.errors import HubbubError
from edge_agent.topics import (
    CLAIM_TOPIC,
    UNSCOPED,
    Topics,
    build_owntracks_topic,
    build_presence_topic,
)
from stream_processor.ingest.retained import Watermarks
from stream_processor.messaging.mqtt_session import MqttSession
from stream_processor.messaging.topic_claim import ClaimSession, open_claim_session

DROPPED_COUNT_TOPIC = "$SYS/broker/publish/messages/dropped"
OWNTRACKS_FILTER = build_owntracks_topic("+", "+")
PRESENCE_PAYLOAD = '{"v":1}'

logger = logging.getLogger(__name__)


class BridgeSubscriptions:
    """A bridge's cached claim and the subscriptions that follow from it, across connections.

    Attributes:
        reads_unscoped: Whether the bridge stores unscoped messages; None before `update_claim`.
        may_use_operator_topics: False if the broker's ACLs deny `hubbub/operator/...`.
        retained_claim: The claim that the broker retained at the last `update_claim`.
        watermarks: The OwnTracks watermarks, loaded whenever the namespace owns the claim.
    """

    def __init__(self, url: str, namespace: str) -> None:
        self.reads_unscoped: bool | None = None
        self.may_use_operator_topics = True
        self.retained_claim: Claim | None = None
        self.watermarks = Watermarks()
        self._url, self._namespace = url, namespace
        self._claim: Claim | None = None
        self._may_propose_claim = True

    async def update_claim(self) -> None:
        """Read, acquire or restore the claim.

        This uses a separate connection, because the main one delivers its backlog first.
        """
        async with open_claim_session(self._url, self._namespace, self._claim) as session:
            await session.acquire_claim(self._namespace, may_propose=self._may_propose_claim)
            reads_unscoped = session.may_use_unscoped_topics(self._namespace)
            if reads_unscoped and session.is_authorized:
                await self.watermarks.load_from_broker(session)
        if (reads_unscoped, session.claim) != (self.reads_unscoped, self._claim):
            _log_claim_owner(session, reads_unscoped)
        self._claim, self.retained_claim = session.claim, session.retained_claim
        self.reads_unscoped, self.may_use_operator_topics = reads_unscoped, session.is_authorized
        # A running bridge must not inherit the devices of a namespace that is dropped.
        self._may_propose_claim &= session.claim is None

    async def subscribe(self, connection: MqttSession) -> None:
        """Subscribe `connection` according to the claim, and publish the presence marker.

        Raises:
            HubbubError: The broker denies every samples topic.
        """
        scopes = [Topics(self._namespace)]
        if self.reads_unscoped:
            scopes.append(UNSCOPED)
        else:
            connection.unsubscribe(_build_filters(UNSCOPED))
        filters = [topic for scope in scopes for topic in _build_filters(scope)]
        if self.may_use_operator_topics:
            filters.append(CLAIM_TOPIC)
        # Without watermarks, a retained position that is resent could be stored again.
        resent_filters = [OWNTRACKS_FILTER] if self.may_use_operator_topics else []
        denied = await connection.subscribe([*filters, DROPPED_COUNT_TOPIC], resent_filters)
        sample_filters = [scope.build_device_topic("+", "samples") for scope in scopes]
        if all(topic in denied for topic in sample_filters):
            raise HubbubError(
                f"{connection.name} does not let this account read {' or '.join(sample_filters)}"
            )
        for topic in denied:
            if topic != DROPPED_COUNT_TOPIC:
                logger.warning("%s does not let the bridge read %s", connection.name, topic)
        if self.may_use_operator_topics:
            presence_topic = build_presence_topic(self._namespace)
            await connection.publish_acknowledged(presence_topic, PRESENCE_PAYLOAD, retain=True)


def _build_filters(topics: Topics) -> list[str]:
    return [
        topics.build_device_topic("+", "samples"),
        topics.build_device_topic("+", "corrections"),
        topics.build_device_topic("+", "offers"),
        topics.build_refill_topic("+"),
        *([OWNTRACKS_FILTER] if topics == UNSCOPED else []),
    ]


def _log_claim_owner(session: ClaimSession, reads_unscoped: bool) -> None:
    if session.claim:
        logger.info("The unscoped topics feed namespace %r", session.claim.namespace)
    elif reads_unscoped:
        logger.warning(
            "%s denies access to %s, so every bridge that may read the unscoped topics"
            " stores their messages",
            session.connection.name,
            CLAIM_TOPIC,
        )
    else:
        logger.info("The unscoped topics have no owner; the next bridge to start claims them")
