"""Deletes the messages that a broker retains for devices: OwnTracks positions, and tasks."""

import secrets
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing

from edge_agent.errors import HubbubError
from edge_agent.topics import UNSCOPED, Topics, build_owntracks_topic, build_sync_topic
from stream_processor.messaging.mqtt_session import open_mqtt_session
from stream_processor.messaging.topic_claim import ECHO_TIMEOUT_S, read_claim_owner


async def delete_device_messages(url: str, namespace: str, devices: Collection[str]) -> set[str]:
    """Delete the retained messages of `devices`, and return the devices that had any."""
    include_unscoped = await read_claim_owner(url) in (None, namespace)
    devices_by_root = {}
    for device in devices:
        devices_by_root[Topics(namespace).build_device_topic(device, "task")] = device
        if include_unscoped:
            devices_by_root[UNSCOPED.build_device_topic(device, "task")] = device
            devices_by_root |= dict.fromkeys(_list_owntracks_topics(device), device)
    deleted = await _delete_matching(url, [f"{root}/#" for root in devices_by_root])
    roots = {"/".join(topic.split("/")[:depth]) for topic in deleted for depth in (3, 4, 5)}
    return {devices_by_root[root] for root in roots & devices_by_root.keys()}


async def delete_namespace_messages(url: str, namespace: str, devices: Collection[str]) -> bool:
    """Delete all retained messages of `namespace`, and return whether it had any.

    Where no namespace has claimed the unscoped topics, only those of `devices` are deleted.
    """
    filters = [Topics(namespace).build_device_filter("+")]
    if await read_claim_owner(url) == namespace:
        filters += [UNSCOPED.build_device_filter("+"), build_owntracks_topic("+", "+") + "/#"]
    deleted = await _delete_matching(url, filters)
    return bool(deleted | await delete_device_messages(url, namespace, devices))


def _list_owntracks_topics(device: str) -> Iterator[str]:
    """Yield each topic that `formats.apps.build_owntracks_device_name` maps to `device`."""
    yield build_owntracks_topic(device, device)
    for index, character in enumerate(device):
        user, phone = device[:index], device[index + 1 :]
        if character == "-" and user != phone:
            yield build_owntracks_topic(user, phone)


async def _delete_matching(url: str, filters: Sequence[str]) -> set[str]:
    """Delete the retained messages that match `filters`, and return their topics.

    It lists them again until none is left: a broker truncates a long listing, and discards a
    forbidden deletion without an error.
    """
    deleted: set[str] = set()
    while filters and (topics := await _list_retained(url, filters)):
        with closing(await open_mqtt_session(url)) as connection:
            if topics <= deleted:
                raise HubbubError(
                    f"{connection.name} still retains {min(topics)}: this account may not publish"
                    " to it, or its phone is still sending"
                )
            for topic in topics:
                await connection.publish_acknowledged(topic, "", retain=True)
        deleted |= topics
    return deleted


async def _list_retained(url: str, filters: Sequence[str]) -> set[str]:
    topics: set[str] = set()
    sync_topic = build_sync_topic(secrets.token_hex(8))
    with closing(await open_mqtt_session(url)) as connection:
        await connection.subscribe([sync_topic])
        if denied := await connection.subscribe(filters):
            raise HubbubError(f"{connection.name} does not let this account read {denied[0]}")
        await connection.publish_acknowledged(sync_topic, "end")  # queued behind the listing
        deadline = time.monotonic() + ECHO_TIMEOUT_S
        while (timeout_s := deadline - time.monotonic()) > 0:
            for message in await connection.receive_messages(timeout_s):
                connection.acknowledge_message(message)
                if message.topic == sync_topic:
                    return topics
                if message.is_retained:
                    topics.add(message.topic)
                    deadline = time.monotonic() + ECHO_TIMEOUT_S
    return topics
