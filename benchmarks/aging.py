"""Gives a namespace days of history, much faster than a log could deliver them.

The samples pass through the device stage's own transaction, the archive and every crowd job. Only
their encoding as log records is skipped.
"""

import asyncio

import polars as pl

from simulator import Simulation
from stream_processor.messaging.log import EventLog
from stream_processor.model.erasures import ErasureIndex
from stream_processor.model.localtime import DAY_MS
from stream_processor.model.samples import SAMPLE_COLUMNS
from stream_processor.pipeline.device.deferred_queue import DeferredQueue
from stream_processor.pipeline.device.state_cache import DeviceStateCache
from stream_processor.pipeline.device.transaction import DeviceTransaction
from stream_processor.pipeline.namespace import open_namespace
from stream_processor.pipeline.processor import run_processor
from stream_processor.queries.status import is_caught_up
from stream_processor.runtime.clock import Clock
from stream_processor.runtime.concurrency import run_concurrently
from stream_processor.settings import Settings, SettingsResolver
from stream_processor.storage.base import Store, WriteBatch
from stream_processor.storage.history.changes import ChangeBatch
from stream_processor.storage.history.maintenance import HistoryMaintenance
from stream_processor.storage.history.tables import TABLES
from stream_processor.storage.history_reader import HistoryReader
from stream_processor.storage.history_writer import archive_changes
from stream_processor.storage.repositories.bundle import Repositories

SAMPLES_PER_BATCH = 400_000
CLOCK_LAG_MS = 900_000


class _LaggingClock(Clock):
    """Leaves the newest slots unevaluated, so that an alert's probe can still use them."""

    def get_time_ms(self) -> int:
        return super().get_time_ms() - CLOCK_LAG_MS


async def add_history(
    log: EventLog, store: Store, settings: Settings, simulation: Simulation, end_ms: int
) -> None:
    """Process the simulation's samples before `end_ms`, each as received on its own day.

    It continues after the newest sample that the namespace has. No processor may be running.
    """
    resolver = SettingsResolver(settings)
    namespace, directory = await open_namespace(store, log, resolver)
    repositories = Repositories(store, namespace.partition_count)
    cache = DeviceStateCache(repositories.states, await repositories.states.read_states())
    deferred, maintenance = DeferredQueue(repositories.deferred, []), HistoryMaintenance(directory)
    last_times_ms = await repositories.states.read_last_times_ms()
    own_times_ms = [last_times_ms[name] for name in simulation.devices if name in last_times_ms]
    start_ms = max(own_times_ms, default=simulation.start_ms - 1) + 1
    if not own_times_ms:
        writes = WriteBatch()
        for partition in range(namespace.partition_count):
            repositories.status.set_retention_day(writes, partition, start_ms // DAY_MS)
        await store.commit(writes)
    batch_ms = min(SAMPLES_PER_BATCH * DAY_MS // (240 * len(simulation.devices)), DAY_MS)
    while start_ms < end_ms:
        day = start_ms // DAY_MS
        batch_end_ms = min(start_ms + batch_ms, (day + 1) * DAY_MS, end_ms)
        samples = pl.concat(
            [SAMPLE_COLUMNS.to_frame(), simulation.samples(start_ms, batch_end_ms)],
            how="diagonal_relaxed",
        )
        transaction = DeviceTransaction(
            repositories=repositories,
            history=HistoryReader(store, directory),
            cache=cache,
            deferred=deferred,
            erasures=ErasureIndex(),
            settings=resolver.settings,
            changes=ChangeBatch(day),
        )
        await transaction.apply_records(samples.with_columns(received=batch_end_ms - 1), [])
        await store.commit(transaction.finish_writes())
        await archive_changes(store, namespace, directory)
        while step := maintenance.plan_step(directory.read_manifest(), dict.fromkeys(TABLES, 0)):
            step()
        start_ms = batch_end_ms


async def process_until_idle(log: EventLog, store: Store, settings: Settings) -> None:
    """Run a processor until retention has reached today and no job has work left."""
    stop, repositories = asyncio.Event(), Repositories(store, log.partitions)
    clock = _LaggingClock()

    async def stop_when_idle() -> None:
        while not (  # noqa: ASYNC110
            min(await repositories.status.read_retention_days(log.partitions))
            >= clock.get_time_ms() // DAY_MS
            and await is_caught_up(store, log)
        ):
            await asyncio.sleep(0.5)
        stop.set()

    await run_concurrently(run_processor(log, store, settings, stop, clock), stop_when_idle())
