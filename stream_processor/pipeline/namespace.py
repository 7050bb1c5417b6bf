"""Opens a namespace for a stage: creates, restores or migrates it, and resolves its settings."""

import asyncio
import contextlib
import secrets
from typing import NamedTuple

from edge_agent.errors import HubbubError
from stream_processor.messaging.log import EventLog
from stream_processor.pipeline.restoration import restore_namespace
from stream_processor.settings import Settings, SettingsResolver
from stream_processor.storage.base import CommitConflictError, Store, WriteBatch
from stream_processor.storage.history.directory import HistoryDirectory
from stream_processor.storage.history_reader import find_directory
from stream_processor.storage.history_writer import archive_changes
from stream_processor.storage.migrations import migrate_namespace
from stream_processor.storage.repositories.bundle import Repositories
from stream_processor.storage.repositories.namespace import Namespace, NamespaceRepository
from stream_processor.storage.versions import FORMAT_VERSION


class OpenNamespace(NamedTuple):
    namespace: Namespace
    directory: HistoryDirectory


async def open_namespace(store: Store, log: EventLog, resolver: SettingsResolver) -> OpenNamespace:
    """Return the namespace in the current format, and update `resolver.settings` from it.

    A namespace that Redis lacks is restored from its history. Without one, it is created with the
    log's copy of its configuration, if there is any, so that a rebuild keeps it.

    Raises:
        HubbubError: The namespace has another log, a newer format or a conflicting setting, or its
            history cannot be read or written.
    """
    while True:
        try:
            with contextlib.suppress(CommitConflictError):
                if opened := await _advance_namespace(store, log, resolver):
                    return opened
        except OSError as error:
            raise HubbubError(f"cannot use data_directory: {error}") from None


async def _advance_namespace(
    store: Store, log: EventLog, resolver: SettingsResolver
) -> OpenNamespace | None:
    """Return the namespace if it is ready, or else take one step toward that."""
    repository = NamespaceRepository(store)
    if (namespace := await repository.find_namespace()) is None:
        if not await restore_namespace(store, log, HistoryDirectory(store.history_path)):
            config = resolver.apply_config(await log.read_config()).get_namespace_config()
            await repository.create_namespace(config, log.backend, log.partitions)
        return None
    settings = resolver.apply_config(namespace.config)
    namespace.check_log_backend(log.backend)
    if namespace.partition_count != log.partitions:
        raise HubbubError(
            f"namespace {settings.namespace!r} has {namespace.partition_count} partitions, but"
            f" its log has {log.partitions}: use the original log, or another namespace"
        )
    if (directory := await asyncio.to_thread(find_directory, store, namespace)) is None:
        history_id = await asyncio.to_thread(_create_history, HistoryDirectory(store.history_path))
        await repository.attach_history(history_id, store.history_path)
        return None
    store.history_path = directory.path  # a restore must find it without the namespace
    repositories = Repositories(store, namespace.partition_count)
    manifest = await asyncio.to_thread(directory.read_manifest)
    if manifest.sequence > await repositories.changes.read_last_sequence():
        writes = WriteBatch()  # Redis has lost its newest writes, so the files replace its state
        repositories.durable.delete_namespace_state(writes, namespace.partition_count)
        await store.commit(writes, namespace.build_checks())
        return None
    if not namespace.log_backend or "retention" not in namespace.config.model_fields_set:
        await _complete_config(store, log, namespace, settings)
        return None
    if namespace.format_version < FORMAT_VERSION:
        await migrate_namespace(store, lambda: archive_changes(store, namespace, directory))
        return None
    return OpenNamespace(namespace, directory)


def _create_history(directory: HistoryDirectory) -> str:
    """Return the id of an empty history in `directory`."""
    manifest = directory.read_manifest()
    if manifest.hashes:
        raise HubbubError(
            f"{directory.path} holds the history of another deployment than this Redis does: choose"
            " another data_directory, or empty Redis to restore that deployment"
        )
    if not manifest.history_id:
        created = manifest.model_copy(update={"history_id": secrets.token_hex(8)})
        manifest = directory.commit_manifest(manifest, created)
    return manifest.history_id


async def _complete_config(
    store: Store, log: EventLog, namespace: Namespace, settings: Settings
) -> None:
    """Store the sections that format 1 lacks. Its samples keep the retention that they had."""
    retention = settings.retention
    if "archive_days" not in retention.model_fields_set:
        retention = retention.model_copy(update={"archive_days": retention.samples_days})
    config = settings.model_copy(update={"retention": retention}).get_namespace_config()
    writes, repository = WriteBatch(), NamespaceRepository(store)
    check = repository.write_config(writes, config, log.backend, namespace.config_revision)
    await store.commit(writes, [check])
