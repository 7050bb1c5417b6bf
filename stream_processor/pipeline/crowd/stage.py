"""Ownership of the crowd jobs.

A lease decides which processor runs a job. A fence on each commit makes that safe: after a conflict
or an outage, the owner discards the job and loads it again.
"""

import asyncio
import contextlib
import secrets
from collections.abc import Sequence
from functools import partial

from stream_processor.messaging.log import EventLog
from stream_processor.model.jobs import JOB_NAMES
from stream_processor.pipeline.crowd.context import JobContext
from stream_processor.pipeline.crowd.inputs import InputSource
from stream_processor.pipeline.crowd.jobs import JOB_TYPES
from stream_processor.pipeline.crowd.runner import JobRunner
from stream_processor.pipeline.namespace import open_namespace
from stream_processor.runtime.clock import SYSTEM_CLOCK, Clock
from stream_processor.runtime.concurrency import run_concurrently, wait_for_stop
from stream_processor.runtime.errors import ServiceUnavailableError
from stream_processor.runtime.retry import retry_while_unavailable
from stream_processor.settings import Settings, SettingsResolver
from stream_processor.storage.base import CommitConflictError, Store
from stream_processor.storage.history.checkpoints import CheckpointStore
from stream_processor.storage.repositories.bundle import Repositories
from stream_processor.storage.repositories.jobs import JobRepository
from stream_processor.views.publisher import Publisher

RENEWALS_PER_LEASE = 5


class _LeaseEndedError(Exception):
    """The lease was lost, or the stage was told to stop."""


class CrowdStage:
    def __init__(
        self,
        log: EventLog,
        store: Store,
        settings: Settings,
        clock: Clock = SYSTEM_CLOCK,
        job_names: Sequence[str] = JOB_NAMES,
    ) -> None:
        self._log, self._store, self._clock, self._job_names = log, store, clock, job_names
        self._resolver = SettingsResolver(settings)
        self._jobs = JobRepository(store)
        self._holder = secrets.token_hex(8)
        self._lease_s = settings.failover_s
        self._source: InputSource | None = None
        self._source_lock = asyncio.Lock()

    async def run(self, stop: asyncio.Event) -> None:
        """Run each job whenever this processor holds its lease, until `stop` is set."""
        if self._job_names:
            await retry_while_unavailable(self._open_source)
        await run_concurrently(*(self._supervise_job(name, stop) for name in self._job_names))

    async def _supervise_job(self, name: str, stop: asyncio.Event) -> None:
        while not stop.is_set():
            with contextlib.suppress(CommitConflictError, _LeaseEndedError):
                await retry_while_unavailable(partial(self._run_as_owner, name, stop))
            await wait_for_stop(stop, self._lease_s / RENEWALS_PER_LEASE / 2)
        with contextlib.suppress(ServiceUnavailableError):
            await self._jobs.acquire_lease(name, self._holder, 0)

    async def _run_as_owner(self, name: str, stop: asyncio.Event) -> None:
        if await self._acquire_lease(name, stop):
            await run_concurrently(self._renew_lease(name, stop), self._run_job(name))

    async def _acquire_lease(self, name: str, stop: asyncio.Event) -> bool:
        return not stop.is_set() and await self._jobs.acquire_lease(
            name, self._holder, self._lease_s
        )

    async def _renew_lease(self, name: str, stop: asyncio.Event) -> None:
        while await self._acquire_lease(name, stop):
            await wait_for_stop(stop, self._lease_s / RENEWALS_PER_LEASE)
        raise _LeaseEndedError

    async def _open_source(self) -> InputSource:
        async with self._source_lock:
            namespace, directory = await open_namespace(self._store, self._log, self._resolver)
            if self._source is None or not self._source.is_valid_for(namespace):
                self._source = InputSource(self._store, namespace, directory, self._clock)
            return self._source

    async def _run_job(self, name: str) -> None:
        source = await self._open_source()
        namespace, settings = source.namespace, self._resolver.settings
        job, fence = JOB_TYPES[name](settings), await self._jobs.take_over(name, namespace)
        described = f"{namespace.generation} {namespace.config.model_dump_json()}"
        context = JobContext(
            settings=settings,
            namespace=namespace,
            store=self._store,
            repositories=Repositories(self._store, namespace.partition_count),
            directory=source.directory,
            checkpoints=CheckpointStore(source.directory, described),
            publisher=await Publisher.open(
                self._store, job.views, fence, settings.noise.h3_resolution
            ),
        )
        try:
            await JobRunner(name, job, context, source, self._clock).run()
        except OSError as error:  # such as a full disk. Redis keeps the changes meanwhile.
            raise ServiceUnavailableError(f"data_directory is unavailable ({error})") from error
