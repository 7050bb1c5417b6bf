"""Decides which namespace owns a broker's unscoped topics, using only the broker.

The claim is one retained message. MQTT has no compare-and-set, so it is acquired in two steps:

1. A client that finds no claim publishes a proposal. All contenders subscribed before the first
   proposal was published, so all receive the same one first, and that one wins.
2. The winner publishes the claim with the time of its confirmation.

Every bridge caches the claim. If the broker has lost it, or has a newer one, the bridge publishes
the cached claim again, whichever namespace it names.
"""

import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from edge_agent.claim import Claim, parse_claim
from edge_agent.errors import HubbubError
from edge_agent.topics import CLAIM_TOPIC, build_presence_topic, build_sync_topic
from stream_processor.messaging.mqtt_session import MqttSession, ReceivedMessage, open_mqtt_session

ECHO_TIMEOUT_S = 3  # after the PUBACK; a broker discards a forbidden message without an error


def build_bridge_client_id(namespace: str) -> str:
    return f"hubbub-bridge-{namespace}"


def _build_claim_client_id(namespace: str) -> str:
    return f"hubbub-claim-{namespace}"


class ClaimSession:
    """A connection that is subscribed to the claim topic."""

    def __init__(self, connection: MqttSession, client_id: str, cached_claim: Claim | None) -> None:
        self.connection = connection
        self.claim = cached_claim  # the winner among the cached and the received claims
        self.is_authorized = True  # False if the ACLs deny the operator's topics
        self.retained_claim: Claim | None = None
        self._sync_topic = build_sync_topic(client_id)

    async def subscribe(self) -> None:
        """Subscribe to the claim topic, and read the retained claim."""
        self.is_authorized = not await self.connection.subscribe([CLAIM_TOPIC, self._sync_topic])
        await self.wait_for_echo()

    async def wait_for_echo(self) -> list[ReceivedMessage]:
        """Wait until the broker has handled all earlier packets; return the other messages."""
        messages: list[ReceivedMessage] = []
        if not self.is_authorized:
            return messages
        nonce = secrets.token_hex(8)
        await self.connection.publish_acknowledged(self._sync_topic, nonce)
        is_echoed = False
        while not is_echoed and (batch := await self.connection.receive_messages(ECHO_TIMEOUT_S)):
            for message in batch:
                if message.topic == CLAIM_TOPIC:
                    self._merge_claim(parse_claim(message.payload))
                elif message.topic == self._sync_topic:
                    is_echoed |= message.payload == nonce.encode()
                else:
                    messages.append(message)
                    continue
                self.connection.acknowledge_message(message)
        self.is_authorized = is_echoed
        return messages

    async def acquire_claim(self, namespace: str, *, may_propose: bool = True) -> None:
        """Claim the topics for `namespace` if nobody has, and restore a claim that was lost."""
        if self.claim is None and may_propose:
            await self._publish_claim(Claim(namespace=namespace))
            self.is_authorized &= self.claim is not None
        if self.claim == Claim(namespace=namespace):
            await self._publish_claim(Claim(namespace=namespace, confirmed_at_s=time.time()))
        if self.claim and self.claim.confirmed_at_s and self.claim != self.retained_claim:
            await self._publish_claim(self.claim)

    def may_use_unscoped_topics(self, namespace: str) -> bool:
        """Return whether `namespace` owns the claim, or the ACLs hide it and so decide alone."""
        return self.claim.namespace == namespace if self.claim else not self.is_authorized

    async def _publish_claim(self, claim: Claim) -> None:
        if self.is_authorized:
            await self.connection.publish_acknowledged(
                CLAIM_TOPIC, claim.model_dump_json(), retain=True
            )
            await self.wait_for_echo()

    def _merge_claim(self, received: Claim | None) -> None:
        self.retained_claim = received
        if received is None or self.claim is None or received.rank < self.claim.rank:
            self.claim = received


@asynccontextmanager
async def open_claim_session(
    url: str, namespace: str | None = None, cached_claim: Claim | None = None
) -> AsyncIterator[ClaimSession]:
    """Connect and read the claim.

    With a `namespace` the session is persistent, so that its bridge learns of a release that
    happened while it was disconnected and does not restore `cached_claim`.
    """
    client_id = _build_claim_client_id(namespace) if namespace else ""
    with closing(await open_mqtt_session(url, client_id)) as connection:
        session = ClaimSession(connection, client_id or secrets.token_hex(8), cached_claim)
        await session.subscribe()
        yield session


async def read_claim_owner(url: str) -> str | None:
    """Return the namespace that owns the unscoped topics; None if none does or ACLs hide it."""
    async with open_claim_session(url) as session:
        return session.claim.namespace if session.claim else None


async def claim_unscoped_topics(url: str, namespace: str) -> bool:
    """Claim the unscoped topics unless another namespace has; return whether `namespace` owns them.

    If the ACLs deny the claim topic there is no other known owner, and the result is True.
    """
    async with open_claim_session(url) as session:
        await session.acquire_claim(namespace)
        return session.may_use_unscoped_topics(namespace)


async def unregister_namespace(url: str, namespace: str) -> None:
    """Delete the claim, presence marker, broker sessions and queued messages of `namespace`.

    Its bridge must be stopped. Raises `ServiceUnavailableError` if the broker is down.
    """
    for client_id in (build_bridge_client_id(namespace), _build_claim_client_id(namespace)):
        (await open_mqtt_session(url, client_id, clean_session=True)).close()
    async with open_claim_session(url) as session:
        connection = session.connection
        if session.is_authorized:
            await connection.publish_acknowledged(build_presence_topic(namespace), "", retain=True)
        if session.claim and session.claim.namespace == namespace:
            await connection.publish_acknowledged(CLAIM_TOPIC, "", retain=True)
            await session.wait_for_echo()
            if session.claim and session.claim.namespace == namespace:
                raise HubbubError(
                    f"{connection.name} still has the claim of namespace {namespace!r}: stop its"
                    f" bridge, and use an account that may publish to {CLAIM_TOPIC}"
                )
