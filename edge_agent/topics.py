"""Builds and parses every MQTT topic. `+` as a device or a name gives a subscription filter."""

import contextlib
import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from edge_agent.errors import HubbubError

Channel = Literal["samples", "ack", "corrections", "offers", "task"]

NAMESPACE_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"

# As a namespace's level these would overlap the unscoped and the operator's topics, so they get a
# leading underscore, with which no namespace starts.
RESERVED_LEVELS = ("v1", "operator")

CLAIM_TOPIC = "hubbub/operator/claim"  # retained: the namespace that owns the unscoped topics


@dataclass(frozen=True)
class Topics:
    """The topics of `namespace`, or the unscoped topics if it is None."""

    namespace: str | None = None

    def __post_init__(self) -> None:
        if self.namespace is not None and not re.fullmatch(NAMESPACE_PATTERN, self.namespace):
            raise HubbubError(f"namespace {self.namespace!r} must match {NAMESPACE_PATTERN}")

    @property
    def _root(self) -> str:
        if self.namespace is None:
            return "hubbub"
        escape = "_" if self.namespace in RESERVED_LEVELS else ""
        return f"hubbub/{escape}{self.namespace}"

    def build_device_topic(self, device: str, channel: Channel) -> str:
        return f"{self._root}/v1/{device}/{channel}"

    def build_device_filter(self, device: str) -> str:
        """Return the filter that matches every channel of `device`."""
        return f"{self._root}/v1/{device}/#"

    def build_refill_topic(self, device: str) -> str:
        """Return the operator-only topic that resets the rate limit of `device`."""
        return f"{self._root}/operator/{device}/refill"


UNSCOPED = Topics()


class DeviceTopic(NamedTuple):
    """A parsed topic of one device."""

    topics: Topics
    device: str
    channel: str  # a `Channel`, or "refill"


class OwnTracksTopic(NamedTuple):
    """A parsed OwnTracks topic. These are always unscoped."""

    user: str
    device_id: str


class PresenceTopic(NamedTuple):
    """A parsed topic of a bridge's presence marker."""

    namespace: str


def build_owntracks_topic(user: str, device_id: str) -> str:
    return f"owntracks/{user}/{device_id}"


def build_presence_topic(namespace: str) -> str:
    """Return the topic of the retained marker that a bridge has subscribed for `namespace`."""
    return f"hubbub/operator/bridges/{namespace}/presence"


def build_sync_topic(client_id: str) -> str:
    """Return the topic on which a client echoes a message to itself as an ordering barrier."""
    return f"hubbub/operator/clients/{client_id}/sync"


def build_watermark_topic(key: str) -> str:
    """Return the topic that retains the newest stored time of the OwnTracks topic with `key`."""
    return f"hubbub/operator/owntracks/{key}/watermark"


def parse_topic(topic: str) -> DeviceTopic | OwnTracksTopic | PresenceTopic | None:
    """Return the parts of `topic`, or None if it has none of these three forms."""
    match topic.split("/"):
        case ["hubbub", "v1", device, channel] if channel != "refill":
            return DeviceTopic(UNSCOPED, device, channel)
        case ["hubbub", "operator", device, "refill"]:
            return DeviceTopic(UNSCOPED, device, "refill")
        case ["hubbub", "operator", "bridges", namespace, "presence"]:
            return PresenceTopic(namespace)
        case ["hubbub", level, kind, device, channel] if level not in RESERVED_LEVELS:
            if kind == ("operator" if channel == "refill" else "v1"):
                with contextlib.suppress(HubbubError):
                    return DeviceTopic(Topics(level.removeprefix("_")), device, channel)
        case ["owntracks", user, device_id]:
            return OwnTracksTopic(user, device_id)
    return None
