"""The roles of Mosquitto's dynamic security plugin that define what a phone may do.

A phone has two roles. Its device role allows its scoped and its unscoped topics; Mosquitto 2.0
cannot put a user name into a shared role's topics. Its namespace role records which namespace
owns the account, and denies the unscoped topics unless they feed that namespace.
"""

from collections.abc import Sequence
from typing import Any

from edge_agent.topics import UNSCOPED, Channel, Topics, build_owntracks_topic

DEVICE_ROLE_PREFIX = "hubbub-device/"
NAMESPACE_ROLE_PREFIX = "hubbub-namespace/"
PUBLISHED_CHANNELS: tuple[Channel, ...] = ("samples", "corrections", "offers")
OWNTRACKS_FILTER = "owntracks/#"

Role = dict[str, Any]
Client = dict[str, Any]


def build_role(
    name: str, publish_topics: Sequence[str], read_topics: Sequence[str], *, allow: bool = True
) -> Role:
    """Return a role that allows, or denies, access to `publish_topics` and `read_topics`."""
    topics_by_acl_type = {
        "publishClientSend": publish_topics,
        "subscribePattern": read_topics,
        "publishClientReceive": read_topics,
    }
    acls = [
        {"acltype": acl_type, "topic": topic, "allow": allow}
        for acl_type, topics in topics_by_acl_type.items()
        for topic in topics
    ]
    return {"rolename": name, "acls": acls}


def build_device_role(namespace: str, device: str) -> Role:
    """Return the role that gives `device` its scoped, unscoped and OwnTracks topics."""
    # With the whole name on both levels, no two devices can share a topic.
    owntracks_topic = build_owntracks_topic(device, device)
    publish_topics, read_topics = [owntracks_topic], [f"{owntracks_topic}/#"]
    for topics in (Topics(namespace), UNSCOPED):
        publish_topics += [topics.build_device_topic(device, name) for name in PUBLISHED_CHANNELS]
        read_topics.append(topics.build_device_filter(device))
    return build_role(DEVICE_ROLE_PREFIX + device, publish_topics, read_topics)


def build_namespace_role(namespace: str, *, allow_unscoped: bool) -> Role:
    """Return the role that marks an account's namespace, and may deny the unscoped topics."""
    denied_topics = [] if allow_unscoped else [UNSCOPED.build_device_filter("+"), OWNTRACKS_FILTER]
    return build_role(NAMESPACE_ROLE_PREFIX + namespace, denied_topics, denied_topics, allow=False)


def build_role_assignments(namespace: str, client: Client) -> list[dict[str, Any]]:
    """Return a phone's two roles, and any role that the operator has given `client`."""
    custom_roles = [
        assignment
        for assignment in client.get("roles", [])
        if not is_generated_role(assignment["rolename"])
    ]
    return [
        {"rolename": NAMESPACE_ROLE_PREFIX + namespace, "priority": 1},  # evaluated first
        {"rolename": DEVICE_ROLE_PREFIX + client["username"]},
        *custom_roles,
    ]


def is_generated_role(role_name: str) -> bool:
    return role_name.startswith((DEVICE_ROLE_PREFIX, NAMESPACE_ROLE_PREFIX))


def is_phone_account(client: Client) -> bool:
    return DEVICE_ROLE_PREFIX + client["username"] in _list_role_names(client)


def get_account_namespace(client: Client) -> str | None:
    """Return the namespace that owns `client`. Accounts of release 0.1.0 name none."""
    for role_name in _list_role_names(client):
        if role_name.startswith(NAMESPACE_ROLE_PREFIX):
            return role_name.removeprefix(NAMESPACE_ROLE_PREFIX)
    return None


def _list_role_names(client: Client) -> list[str]:
    return [assignment["rolename"] for assignment in client.get("roles", [])]
