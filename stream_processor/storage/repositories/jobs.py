"""The crowd jobs' leases, fences and progress, and the ids that POIs keep."""

import json
import secrets
from collections.abc import Iterable
from typing import NamedTuple

from pydantic_core import to_json

from stream_processor.storage import keys
from stream_processor.storage.base import CommitConflictError, Store, VersionCheck, WriteBatch
from stream_processor.storage.repositories.durable_hashes import StoreVersion
from stream_processor.storage.repositories.namespace import Namespace


class JobProgress(NamedTuple):
    heartbeat_s: float  # Unix time
    idle_version: str | None  # the digest of the `StoreVersion` at which nothing was left to do
    sequence: int  # the last change batch that it has read


class CrowdProgress(NamedTuple):
    jobs: dict[str, JobProgress]
    version: StoreVersion

    def is_caught_up(self, name: str) -> bool:
        return name in self.jobs and self.jobs[name].idle_version == self.version.compute_digest()


class JobRepository:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def acquire_lease(self, name: str, holder: str, ttl_s: float) -> bool:
        """Acquire or renew the right to run the job `name`. A `ttl_s` of 0 releases it."""
        return await self._store.acquire_lease(keys.build_job_lease_key(name), holder, ttl_s)

    async def take_over(self, name: str, namespace: Namespace) -> list[VersionCheck]:
        """Fence out the job's earlier owners, and return the checks for the new owner's commits.

        The checks also fail once the configuration changes, or Redis loses the namespace.

        Raises:
            CommitConflictError: One of those has just happened.
        """
        (previous,) = await self._store.read_fields(keys.JOB_FENCES, [name])
        token, checks = secrets.randbits(40), namespace.build_checks()
        takeover = VersionCheck(keys.JOB_FENCES, name, int(previous or 0), token)
        if not await self._store.commit(WriteBatch(), [takeover, *checks]):
            raise CommitConflictError
        return [VersionCheck(keys.JOB_FENCES, name, token, token), *checks]

    def set_progress(self, writes: WriteBatch, name: str, progress: JobProgress) -> None:
        writes.set_fields(keys.JOB_PROGRESS, {name: to_json(progress)})

    async def read_progress(self) -> CrowdProgress:
        *version, stored = await self._store.read_hashes([*keys.VERSION_HASHES, keys.JOB_PROGRESS])
        jobs = {name: JobProgress(*json.loads(progress)) for name, progress in stored.items()}
        return CrowdProgress(jobs, StoreVersion.from_hashes(*version))

    async def read_poi_ids(self) -> list[str]:
        return await self._store.list_fields(keys.POI_IDS)

    def update_poi_ids(
        self, writes: WriteBatch, added: Iterable[str], removed: Iterable[str]
    ) -> None:
        writes.set_fields(keys.POI_IDS, dict.fromkeys(added, 1))
        writes.delete_fields(keys.POI_IDS, removed)
