"""Creation, configuration and deletion of a namespace's Kafka topics.

An acknowledged record is either on two brokers (`min.insync.replicas=2`, with three replicas) or
synced to disk (`flush.messages=1`). The requests are built here because aiokafka's admin client
cannot reassign replicas, and its metadata request makes a broker auto-create the topic.
"""

import asyncio
import functools
import json
import logging
from typing import Any

from aiokafka import errors
from aiokafka.admin.config_resource import ConfigResourceType
from aiokafka.client import CoordinationType
from aiokafka.protocol.admin import (
    AlterConfigsRequest,
    AlterPartitionReassignmentsRequest,
    CreatePartitionsRequest,
    CreateTopicsRequest,
    DeleteTopicsRequest,
    DescribeConfigsRequest,
    DescribeGroupsRequest,
)
from aiokafka.protocol.metadata import MetadataRequest

from edge_agent.errors import HubbubError
from stream_processor.messaging.kafka_client import (
    TIMEOUT_S,
    check_error_code,
    connect_cluster,
    send_request,
    translate_errors,
)
from stream_processor.model.jobs import RESULT_TOPIC_JOBS
from stream_processor.model.localtime import DAY_MS, HOUR_MS
from stream_processor.runtime.errors import ServiceUnavailableError
from stream_processor.settings import Settings

RETENTION_MS = 7 * 86_400_000
RETENTION_CONFIG = {"retention.ms": str(RETENTION_MS), "segment.ms": str(RETENTION_MS // 7)}
COMPACTED_CONFIG = {"cleanup.policy": "compact"}
# These bound how long an erased device's rows and keys remain, which docs/privacy.md states.
RESULT_CONFIG = COMPACTED_CONFIG | {
    "segment.ms": str(HOUR_MS),
    "max.compaction.lag.ms": str(12 * HOUR_MS),
    "delete.retention.ms": str(DAY_MS),
    "max.message.bytes": str(64 * 1024 * 1024),  # one record has all the clusters of a window
}
MAX_REPLICA_COUNT = 3
MIN_IN_SYNC_COUNT = 2
REPLICATED_CONFIG = {"min.insync.replicas": str(MIN_IN_SYNC_COUNT)}
SYNCED_CONFIG = {"flush.messages": "1"}
TOPIC_CONFIG_SOURCE = 1  # in DescribeConfigs: set on the topic, not inherited from the broker
REQUEST_TIMEOUT_MS = TIMEOUT_S * 1000
METADATA_POLL_INTERVAL_S = 0.05
MONITOR_INTERVAL_S = 1.0

logger = logging.getLogger(__name__)


def build_topic_names(namespace: str) -> tuple[str, str]:
    """Return the names of the records topic and the dead-letter topic."""
    return f"hubbub.{namespace}.records", f"hubbub.{namespace}.dead-letters"


def build_config_topic_name(namespace: str) -> str:
    return f"hubbub.{namespace}.config"


async def ensure_config_topic(settings: Settings) -> None:
    """Create the compacted topic of the namespace's configuration, if it is missing."""
    async with connect_cluster(settings) as client:
        await _ensure_topic(
            client, build_config_topic_name(settings.namespace), 1, COMPACTED_CONFIG
        )


def build_result_topic_name(namespace: str, job_name: str) -> str:
    return f"hubbub.{namespace}.{job_name}"


async def ensure_result_topic(settings: Settings, topic: str) -> None:
    """Create `topic`, or else set those values of `RESULT_CONFIG` that it does not override."""
    async with connect_cluster(settings) as client:
        if not await _describe_partitions(client, topic):
            await _ensure_topic(client, topic, 1, RESULT_CONFIG)
        try:
            _, overrides = await _describe_config(client, topic)
            if RESULT_CONFIG.keys() - overrides.keys():
                await _replace_config(client, topic, RESULT_CONFIG | overrides)
        except ServiceUnavailableError:
            raise
        except HubbubError as error:
            _warn_of_unknown_config(str(error))


@functools.cache
def _warn_of_unknown_config(cause: str) -> None:
    config = ",".join(f"{name}={value}" for name, value in RESULT_CONFIG.items())
    logger.warning("%s. Erased results leave that topic in time only if it has %s", cause, config)


async def has_topic(client: Any, topic: str) -> bool:
    """Return whether `topic` exists, without causing its auto-creation."""
    async with translate_errors():
        return bool(await _describe_partitions(client, topic))


async def list_stable_members(client: Any, group_id: str) -> list[str]:
    """Return the client id of each member of the group, or an empty list during a rebalance."""
    async with translate_errors():
        coordinator_id = await client.coordinator_lookup(CoordinationType.GROUP, group_id)
        response = await client.send(coordinator_id, DescribeGroupsRequest([group_id]))
    [group] = response.to_object()["groups"]
    check_error_code(group["error_code"], f"describe group {group_id}")
    members = group["members"] if group["state"] == "Stable" else []
    return [member["client_id"] for member in members]


async def ensure_topics(settings: Settings, partition_count: int | None = None) -> None:
    """Create the namespace's missing topics, and make the existing ones durable.

    An open log passes its `partition_count`, which the records topic then has at least. Otherwise
    a new topic has `settings.partitions`, and an existing one keeps its count.
    """
    records_topic, dead_letter_topic = build_topic_names(settings.namespace)
    async with connect_cluster(settings) as client:
        await _ensure_topic(client, records_topic, partition_count or settings.partitions)
        await _ensure_topic(client, dead_letter_topic, 1)
        if partition_count:
            await _add_missing_partitions(client, records_topic, partition_count)


async def require_records_topic(settings: Settings) -> None:
    """Raise `ServiceUnavailableError` if the namespace's records topic does not exist."""
    records_topic, _ = build_topic_names(settings.namespace)
    async with connect_cluster(settings) as client:
        if not await has_topic(client, records_topic):
            raise ServiceUnavailableError(f"Kafka has no topic {records_topic}")


async def monitor_topics(client: Any, settings: Settings, partition_count: int) -> None:
    """Until cancelled, recreate the namespace's topics whenever `client` finds one missing."""
    records_topic, dead_letter_topic = build_topic_names(settings.namespace)
    logged_message = None
    while True:
        await asyncio.sleep(MONITOR_INTERVAL_S)
        try:
            async with translate_errors():
                records = await _describe_partitions(client, records_topic)
                dead_letters = await _describe_partitions(client, dead_letter_topic)
            if len(records) < partition_count or not dead_letters:
                await ensure_topics(settings, partition_count)
                logger.warning("Recreated the missing topics of namespace %s", settings.namespace)
            logged_message = None
        except ServiceUnavailableError:
            pass  # the appends and polls that fail report the outage
        except HubbubError as error:
            if str(error) != logged_message:
                logged_message = str(error)
                logger.error("Cannot restore the topics of %s: %s", settings.namespace, error)


async def delete_topics(settings: Settings) -> bool:
    """Delete the namespace's topics, and return whether any existed.

    The configuration and result topics are optional, so a denial of those only gets a warning.

    Raises:
        HubbubError: Kafka rejects the deletion of the records or the dead-letter topic.
    """
    optional_topics = [
        build_config_topic_name(settings.namespace),
        *(build_result_topic_name(settings.namespace, name) for name in RESULT_TOPIC_JOBS),
    ]
    topics = [*build_topic_names(settings.namespace), *optional_topics]
    request = DeleteTopicsRequest(topics, REQUEST_TIMEOUT_MS)
    async with connect_cluster(settings) as client:
        response = await send_request(client, request)
    has_deleted = False
    for topic, error_code in response.topic_error_codes:
        if topic in optional_topics and error_code == errors.TopicAuthorizationFailedError.errno:
            logger.warning("This account may not delete topic %s; delete it if it exists", topic)
        elif error_code != errors.UnknownTopicOrPartitionError.errno:
            check_error_code(error_code, f"delete topic {topic}")
            has_deleted = True
    return has_deleted


async def _ensure_topic(
    client: Any, topic: str, partition_count: int, cleanup_config: dict[str, str] = RETENTION_CONFIG
) -> None:
    if partitions := await _describe_partitions(client, topic):
        await _add_replicas(client, topic, partitions)
        await _configure_durability(client, topic, partitions)
        return
    await _create_topic(client, topic, partition_count, cleanup_config)
    while not await _describe_partitions(client, topic):  # noqa: ASYNC110
        await asyncio.sleep(METADATA_POLL_INTERVAL_S)


async def _describe_partitions(client: Any, topic: str) -> list[dict[str, Any]]:
    """Return the metadata of each partition, or an empty list if `topic` does not exist."""
    response = await send_request(client, MetadataRequest([topic], allow_auto_topic_creation=False))
    [topic_info] = response.to_object()["topics"]
    if topic_info["error_code"] != errors.UnknownTopicOrPartitionError.errno:
        check_error_code(topic_info["error_code"], f"describe topic {topic}")
    return list(topic_info["partitions"])


async def _create_topic(
    client: Any, topic: str, partition_count: int, cleanup_config: dict[str, str]
) -> None:
    # Metadata omits stopped brokers, so the controller decides which replica count is possible.
    for replica_count in range(MAX_REPLICA_COUNT, 0, -1):
        if replica_count == MAX_REPLICA_COUNT:
            config = cleanup_config | REPLICATED_CONFIG
        else:
            config = cleanup_config | SYNCED_CONFIG | {"min.insync.replicas": "1"}
        definition: Any = (topic, partition_count, replica_count, [], list(config.items()))
        request = CreateTopicsRequest([definition], REQUEST_TIMEOUT_MS, validate_only=False)
        [(_, error_code, message)] = (await send_request(client, request)).topic_errors
        if error_code != errors.InvalidReplicationFactorError.errno:
            break
    else:
        raise ServiceUnavailableError(f"Kafka has no active broker for topic {topic} ({message})")
    if error_code != errors.TopicAlreadyExistsError.errno:
        check_error_code(error_code, f"create topic {topic}", message)


async def _add_missing_partitions(client: Any, topic: str, partition_count: int) -> None:
    """Extend a deleted topic that a broker has auto-created with its default partition count."""
    if len(await _describe_partitions(client, topic)) < partition_count:
        request = CreatePartitionsRequest(
            [(topic, (partition_count, None))], REQUEST_TIMEOUT_MS, validate_only=False
        )
        [(_, error_code, message)] = (await send_request(client, request)).topic_errors
        if error_code != errors.InvalidPartitionsError.errno:  # another process has extended it
            check_error_code(error_code, f"add partitions to topic {topic}", message)


def select_replicas(first_broker: int, partition: int, racks: dict[int, str | None]) -> list[int]:
    """Return up to three broker ids from `racks`: `first_broker`, then unused racks first."""
    replicas = [first_broker]
    candidates = sorted(racks.keys() - {first_broker})
    rotation = partition % max(1, len(candidates))
    candidates = candidates[rotation:] + candidates[:rotation]
    while candidates and len(replicas) < MAX_REPLICA_COUNT:
        used_racks = {racks.get(broker) for broker in replicas}
        candidates.sort(key=lambda broker: racks[broker] in used_racks)
        replicas.append(candidates.pop(0))
    return replicas


async def _add_replicas(client: Any, topic: str, partitions: list[dict[str, Any]]) -> None:
    """Replicate each partition that has one replica, if the cluster has other brokers."""
    racks = {broker.nodeId: broker.rack for broker in client.cluster.brokers()}
    assignments = [
        (
            info["partition"],
            select_replicas(info["replicas"][0], info["partition"], racks),
        )
        for info in partitions
        if len(info["replicas"]) == 1 and racks.keys() - info["replicas"]
    ]
    if not assignments:
        return
    request = AlterPartitionReassignmentsRequest(REQUEST_TIMEOUT_MS, [(topic, assignments)])
    response = await send_request(client, request)
    results = [result for _, topic_results in response.responses for result in topic_results]
    try:
        for _, error_code, message in [(0, response.error_code, response.error_message), *results]:
            check_error_code(error_code, f"add replicas to topic {topic}", message)
    except ServiceUnavailableError:
        raise
    except HubbubError as error:
        plan = [{"topic": topic, "partition": index, "replicas": ids} for index, ids in assignments]
        logger.warning(
            "%s. The topic has one replica, so a stopped broker blocks appends. As an "
            "administrator, run `kafka-reassign-partitions.sh --bootstrap-server HOST:PORT "
            "--execute --reassignment-json-file plan.json` with this plan.json: %s",
            error,
            json.dumps({"version": 1, "partitions": plan}),
        )
    else:
        logger.info("Adding replicas to %d partitions of topic %s", len(assignments), topic)


async def _configure_durability(client: Any, topic: str, partitions: list[dict[str, Any]]) -> None:
    # Requiring two in-sync replicas before the second has caught up would block appends.
    is_replicated = all(
        len(info["replicas"]) >= MAX_REPLICA_COUNT and len(info["isr"]) >= MIN_IN_SYNC_COUNT
        for info in partitions
    )
    [(name, value)] = (REPLICATED_CONFIG if is_replicated else SYNCED_CONFIG).items()
    try:
        effective, overrides = await _describe_config(client, topic)
        replica_count = min(len(info["replicas"]) for info in partitions)
        in_sync_count = min(replica_count, int(effective["min.insync.replicas"]))
        if in_sync_count >= MIN_IN_SYNC_COUNT or effective[name] == value:
            return
        # `_create_topic` pairs min.insync.replicas=1 with a sync, which remains durable.
        if name not in overrides:
            await _replace_config(client, topic, overrides | {name: value})
            logger.info("Set %s=%s on topic %s", name, value, topic)
        elif not SYNCED_CONFIG.items() <= effective.items():
            raise HubbubError(f"Topic {topic} sets {name}={overrides[name]}")
    except ServiceUnavailableError:
        raise
    except HubbubError as error:
        logger.warning(
            "%s. Without %s=%s, a power failure can lose acknowledged samples. As an "
            "administrator, run `kafka-configs.sh --bootstrap-server HOST:PORT --alter "
            "--topic %s --add-config %s=%s`",
            *(error, name, value, topic, name, value),
        )


async def _describe_config(client: Any, topic: str) -> tuple[dict[str, str], dict[str, str]]:
    """Return the effective configuration of `topic`, and the subset that is set on the topic."""
    request = DescribeConfigsRequest([(ConfigResourceType.TOPIC, topic, None)])
    [(error_code, message, _, _, entries)] = (await send_request(client, request)).resources
    check_error_code(error_code, f"read the configuration of topic {topic}", message)
    return (
        {name: value for name, value, *_ in entries},
        {name: value for name, value, _, source, *_ in entries if source == TOPIC_CONFIG_SOURCE},
    )


async def _replace_config(client: Any, topic: str, overrides: dict[str, str]) -> None:
    """AlterConfigs resets every topic-level value that is not in `overrides`."""
    request = AlterConfigsRequest([(ConfigResourceType.TOPIC, topic, list(overrides.items()))])
    [(error_code, message, _, _)] = (await send_request(client, request)).resources
    check_error_code(error_code, f"configure topic {topic}", message)
