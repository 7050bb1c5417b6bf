"""Deletes a namespace from Kafka, the MQTT broker, the data directory and Redis."""

import asyncio
from dataclasses import dataclass, field

from edge_agent.errors import HubbubError
from stream_processor.messaging.retained_messages import delete_namespace_messages
from stream_processor.messaging.topic_claim import read_claim_owner, unregister_namespace
from stream_processor.services.broker_accounts import open_accounts
from stream_processor.settings import Settings
from stream_processor.storage.base import Store
from stream_processor.storage.redis import open_store
from stream_processor.storage.repositories.credentials import CredentialRepository
from stream_processor.storage.repositories.namespace import NamespaceRepository
lazy from stream_processor.messaging.kafka_admin import delete_topics
lazy from stream_processor.queries.devices import list_devices
lazy from stream_processor.storage.history.directory import HistoryDirectory
lazy from stream_processor.storage.history_reader import find_directory


@dataclass
class DeletionReport:
    """The outcome of `drop_namespace`, as text for the user."""

    deleted: list[str] = field(default_factory=list)  # the kinds of resource that were deleted
    warnings: list[str] = field(default_factory=list)  # what may remain, and why


async def drop_namespace(
    settings: Settings, *, skip_kafka: bool = False, skip_broker: bool = False
) -> DeletionReport:
    """Delete what exists of the namespace. Repeating the call finishes a partial deletion.

    The log is deleted first, so that nothing can be rebuilt from it. A failure of Kafka or Redis
    raises `HubbubError`; a failure of the broker is a warning.
    """
    report = DeletionReport()
    async with open_store(settings) as store:
        uses_kafka = await _uses_kafka(store)
        if settings.kafka and not skip_kafka:
            if await delete_topics(settings):
                report.deleted.append("Kafka topics")
            elif uses_kafka:
                report.warnings.append("The Kafka cluster in --kafka had none of its topics.")
        elif uses_kafka:
            if not skip_kafka:
                raise HubbubError(
                    f"namespace {settings.namespace!r} keeps its samples in Kafka, so nothing was"
                    " deleted: give --kafka, or --no-kafka to leave its topics"
                )
            report.warnings.append("Its Kafka topics were not deleted.")
        if not skip_broker:
            await _delete_from_broker(settings, store, report)
        if await _delete_history(store):
            report.deleted.append("history files")
        if await store.delete_all():
            report.deleted.append("Redis keys")
    return report


async def _delete_history(store: Store) -> bool:
    """Delete the namespace's directory, or else the one from which it would be restored."""
    namespace, path = await NamespaceRepository(store).find_namespace(), store.history_path
    if namespace:
        try:
            directory = await asyncio.to_thread(find_directory, store, namespace)
        except HubbubError:  # it is gone already, or on another machine
            return False
        if directory is None:
            return False
        path = directory.path
    return await asyncio.to_thread(HistoryDirectory(path).delete_all)


async def _uses_kafka(store: Store) -> bool:
    namespace = await NamespaceRepository(store).find_namespace()
    if namespace is None:
        return False
    if namespace.log_backend:
        return namespace.log_backend == "kafka"
    # Format 1 does not name its log. A Redis Stream has one partition.
    return namespace.partition_count > 1


async def _delete_from_broker(settings: Settings, store: Store, report: DeletionReport) -> None:
    url, name = settings.mqtt, settings.namespace
    enrolled = await CredentialRepository(store).read_credentials()
    devices = {*enrolled, *await list_devices(store)}
    remaining = "accounts, retained messages and registration"
    try:
        is_claim_owner = await read_claim_owner(url) == name
        try:
            async with open_accounts(url, name) as accounts:
                if accounts and await accounts.revoke_all_accounts(enrolled):
                    report.deleted.append("broker accounts")
        except HubbubError as error:
            report.warnings.append(f"Its broker accounts, if any, were not deleted: {error}")
        remaining = "retained messages and registration"
        if await delete_namespace_messages(url, name, devices):
            report.deleted.append("retained messages")
        remaining = "registration"
        await unregister_namespace(url, name)
        if is_claim_owner:
            report.deleted.append("claim on the unscoped topics")
    except HubbubError as error:
        report.warnings.append(
            f"{error}. Its {remaining} on the broker, if any, were not deleted; run this command"
            " again with a working --mqtt."
        )
