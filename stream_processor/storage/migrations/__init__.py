"""Upgrades a namespace's private keys to the current format, one version at a time."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable

from stream_processor.storage import keys
from stream_processor.storage.base import Store, VersionCheck, WriteBatch
from stream_processor.storage.migrations import format_1
from stream_processor.storage.repositories.namespace import Namespace, NamespaceRepository
from stream_processor.storage.versions import FORMAT_VERSION

# The entry at index `n` converts format `n + 1` to format `n + 2`. It yields the writes of each
# commit, which must leave the store in a state from which a new run can continue.
MIGRATIONS: list[Callable[[Store, Namespace], AsyncIterator[WriteBatch]]] = [format_1.plan_commits]

logger = logging.getLogger(__name__)


async def migrate_namespace(store: Store, after_commit: Callable[[], Awaitable[object]]) -> None:
    """Apply the migrations that the namespace lacks. Concurrent or interrupted runs are safe."""
    while True:
        (stored_step,) = await store.read_fields(keys.META, ["migration_step"])
        namespace = await NamespaceRepository(store).find_namespace()
        if namespace is None or (version := namespace.format_version) == FORMAT_VERSION:
            return
        step = int(stored_step or 0)
        logger.info("Migrating the namespace from format %d to %d", version, version + 1)
        async for writes in MIGRATIONS[version - 1](store, namespace):
            checks = [
                VersionCheck(keys.META, "format", version, version),
                VersionCheck(keys.META, "migration_step", step, step + 1),
            ]
            if not await store.commit(writes, checks):
                break
            step += 1
            await after_commit()
        else:
            writes = WriteBatch()
            writes.delete_fields(keys.META, ["migration_step"])
            await store.commit(writes, [VersionCheck(keys.META, "format", version, version + 1)])
