"""The device stage's work on one set of partitions, for as long as its cached state is valid."""

import logging
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import numpy as np
from pydantic_core import to_json

from edge_agent.rejections import RejectionCode
from stream_processor.messaging.cursor import LogCursor, PollResult
from stream_processor.messaging.log import EventLog, LogBatch, LogConsumer
from stream_processor.model.arrays import IntArray
from stream_processor.model.erasures import ErasureIndex
from stream_processor.model.localtime import DAY_MS
from stream_processor.model.log_positions import Gap, Position, get_partition
from stream_processor.model.log_records import encode_dead_letter
from stream_processor.pipeline.device.decoding import RECORD_COLUMNS, decode_log_records
from stream_processor.pipeline.device.deferred_queue import DeferredQueue
from stream_processor.pipeline.device.reprocessor import Reprocessor
from stream_processor.pipeline.device.retention import RetentionJob
from stream_processor.pipeline.device.state_cache import DeviceStateCache
from stream_processor.pipeline.device.timezone import decide_timezone
from stream_processor.pipeline.device.transaction import DeviceTransaction
from stream_processor.runtime.clock import Clock
from stream_processor.runtime.duty_cycle import DutyCycleLimiter
from stream_processor.settings import Settings
from stream_processor.storage.base import Store, WriteBatch
from stream_processor.storage.history.changes import ChangeBatch
from stream_processor.storage.history_reader import HistoryReader
from stream_processor.storage.repositories.bundle import Repositories
from stream_processor.storage.repositories.namespace import Namespace, NamespaceRepository
from stream_processor.storage.repositories.offsets import OffsetRepository, PartitionCommitter

POLL_TIMEOUT_S = 0.25
BUSY_POLL_TIMEOUT_S = 0.04  # while retention or reprocessing has work
HEARTBEAT_INTERVAL_S = 2.0
RETENTION_DUTY_CYCLE = 0.15  # while samples are arriving
MAX_DEVICE_NAME_LENGTH = 64
MAX_DEFERRED_SAMPLES = 500_000  # beyond this, no more of the log is read

logger = logging.getLogger(__name__)


@dataclass(kw_only=True)
class DeviceSession:
    """Retention follows the records' receive times. The clock counts only once all are read."""

    log: EventLog
    consumer: LogConsumer
    cursor: LogCursor
    committer: PartitionCommitter
    repositories: Repositories
    namespaces: NamespaceRepository
    namespace: Namespace
    settings: Settings
    clock: Clock
    cache: DeviceStateCache
    deferred: DeferredQueue
    history: HistoryReader
    reprocessor: Reprocessor
    erasures: ErasureIndex
    retention_days: dict[int, int]  # by partition, the day up to which retention has run
    current_days: dict[int, int]  # by partition, the day up to which it should run
    retention_limiter: DutyCycleLimiter
    _retention_job: RetentionJob | None = None
    _heartbeat_due_s: float = float("-inf")

    @classmethod
    async def load_state(
        cls,
        log: EventLog,
        consumer: LogConsumer,
        store: Store,
        namespace: Namespace,
        history: HistoryReader,
        settings: Settings,
        clock: Clock,
    ) -> Self:
        """Load the state of the partitions that `consumer` owns, and seek to their offsets."""
        partitions = sorted(consumer.get_owned_partitions())
        committer = await OffsetRepository(store).open_committer(
            partitions, namespace.build_checks()
        )
        repositories = Repositories(store, namespace.partition_count)
        days = await repositories.status.read_retention_days(namespace.partition_count)
        cache = DeviceStateCache(
            repositories.states, await repositories.states.read_states(partitions)
        )
        entries = await repositories.deferred.read_entries()
        deferred = DeferredQueue(
            repositories.deferred,
            (
                entry
                for entry in entries
                if get_partition(entry.device, log.partitions) in partitions
            ),
        )
        erasures = await repositories.erasures.read_index()
        cursor = LogCursor(log, consumer)
        cursor.seek(committer.positions)
        return cls(
            log=log,
            consumer=consumer,
            cursor=cursor,
            committer=committer,
            repositories=repositories,
            namespaces=NamespaceRepository(store),
            namespace=namespace,
            settings=settings,
            clock=clock,
            cache=cache,
            deferred=deferred,
            history=history,
            reprocessor=Reprocessor(history, cache, deferred, settings, clock),
            erasures=erasures,
            retention_days={partition: days[partition] for partition in partitions},
            current_days={partition: days[partition] for partition in partitions},
            retention_limiter=DutyCycleLimiter(RETENTION_DUTY_CYCLE, clock),
        )

    async def run_step(self) -> bool:
        """Process one poll. Returns False if the session must be loaded again.

        Raises:
            CommitConflictError: Another owner has committed, or the store was emptied.
        """
        if self.deferred.sample_count > MAX_DEFERRED_SAMPLES:
            await self._advance_reprocessing(POLL_TIMEOUT_S, is_urgent=True)
            return True
        is_busy = self._retention_job or self.deferred.sample_count
        polled = await self.cursor.poll(BUSY_POLL_TIMEOUT_S if is_busy else POLL_TIMEOUT_S)
        if polled is None:
            return False
        if polled.gaps:
            await self._skip_gaps(polled.gaps)
            return False  # a gap may have held an erasure, or the log's copy of the configuration
        if await decide_timezone(self.namespaces, self.namespace, self.settings, polled.batches):
            return False
        if self.committer.positions and self.clock.get_monotonic_s() >= self._heartbeat_due_s:
            if await self.namespaces.find_namespace() != self.namespace:
                return False
            # First, so that a pending erasure spares the samples that were received after it.
            await self._apply_pending_erasures()
            await self._send_heartbeat()
        if polled.batches:
            await self._process_batches(polled)
        await self._advance_reprocessing(0, is_urgent=not polled.batches)
        return True

    async def _advance_reprocessing(self, timeout_s: float, *, is_urgent: bool) -> None:
        """Commit a finished task and start the next. Retention runs only in between."""
        if finished := await self.reprocessor.take_result(timeout_s):
            entries, result = finished
            now_ms, code = self.clock.get_time_ms(), RejectionCode.SAMPLE_EXPIRED
            dead_letters = [
                encode_dead_letter(device, now_ms, code, to_json({"time": ms / 1000}).decode())
                for device, ms in result.expired
            ]
            if dead_letters:
                await self.log.append_dead_letters(dead_letters)
            transaction = self._begin_transaction(result.changes)
            for device, count in Counter(device for device, _ in result.expired).items():
                transaction.add_rejection(device, now_ms, code.value, count)
            await transaction.apply_reprocessing(entries, result)
            writes, positions = transaction.finish_writes(), dict(self.committer.positions)
            await self.committer.commit(writes, positions, new_epoch=True)
        if not self.reprocessor.is_running:
            if is_urgent or self.retention_limiter.is_ready():
                await self._run_retention_step()
            if is_urgent or self.reprocessor.limiter.is_ready():
                self.reprocessor.start_task(max(self.retention_days.values(), default=0))

    async def _skip_gaps(self, gaps: list[Gap]) -> None:
        writes = WriteBatch()
        for gap in gaps:
            self.repositories.status.add_gap(writes, gap, self.clock.get_time_ms())
        positions = {gap.partition: Position(gap.resume_offset) for gap in gaps}
        await self.committer.commit(writes, positions, new_epoch=True)
        for gap in gaps:
            logger.error("%s", gap)

    def _begin_transaction(self, changes: ChangeBatch) -> DeviceTransaction:
        return DeviceTransaction(
            self.repositories,
            self.cache,
            self.deferred,
            self.erasures,
            self.settings,
            changes,
            self.history,
        )

    async def _process_batches(self, polled: PollResult) -> None:
        records = [record for batch in polled.batches for record in batch.records]
        samples, commands, rejected, received_times_ms = decode_log_records(records)
        received_ms, writes = int(received_times_ms.max()), WriteBatch()
        self._write_progress(writes, polled.batches, received_times_ms)
        day = max(self.current_days[batch.partition] for batch in polled.batches)
        transaction = self._begin_transaction(ChangeBatch(day))
        transaction.writes = writes
        await transaction.apply_records(samples, commands)
        dead_letters = []
        for index, device, code in rejected:
            transaction.counts[code.counter_name] += 1
            name, payload = (device or "")[:MAX_DEVICE_NAME_LENGTH], records[index]
            dead_letters.append(
                encode_dead_letter(name, received_ms, code, payload.decode(errors="replace"))
            )
        if dead_letters:
            await self.log.append_dead_letters(dead_letters)
        await self.committer.commit(transaction.finish_writes(), polled.positions)

    def _write_progress(
        self, writes: WriteBatch, batches: list[LogBatch], received_times_ms: IntArray
    ) -> None:
        status, now_ms = self.repositories.status, self.clock.get_time_ms()
        first_indices = list(accumulate((len(batch.records) for batch in batches[:-1]), initial=0))
        newest_times_ms = np.maximum.reduceat(received_times_ms, first_indices).tolist()
        for batch, received_ms in zip(batches, newest_times_ms, strict=True):
            partition = batch.partition
            # One bridge's clock being far ahead must not expire everything.
            day = max(self.current_days[partition], min(received_ms, now_ms) // DAY_MS)
            self.current_days[partition] = day
            if not self.retention_days[partition]:  # its first records: nothing can have expired
                self.retention_days[partition] = day
                status.set_retention_day(writes, partition, day)
            status.set_batch_progress(writes, partition, received_ms, now_ms)

    async def _apply_pending_erasures(self) -> None:
        commands = [
            command
            for command in await self.repositories.erasures.read_pending()
            if get_partition(command.device, self.log.partitions) in self.committer.positions
        ]
        if commands:
            transaction = self._begin_transaction(ChangeBatch())
            await transaction.apply_records(RECORD_COLUMNS.to_frame(), commands)
            writes, positions = transaction.finish_writes(), dict(self.committer.positions)
            await self.committer.commit(writes, positions, new_epoch=True)

    async def _send_heartbeat(self) -> None:
        """An idle session must still notice another owner, and a new day."""
        self._heartbeat_due_s = self.clock.get_monotonic_s() + HEARTBEAT_INTERVAL_S
        now_ms, bounds = self.clock.get_time_ms(), await self.log.get_bounds()
        positions, writes = dict(self.committer.positions), WriteBatch()
        offsets = {partition: position.offset for partition, position in positions.items()}
        caught_up = [
            partition for partition in offsets if offsets[partition] == bounds[partition].end
        ]
        for partition in caught_up:
            self.current_days[partition] = max(self.current_days[partition], now_ms // DAY_MS)
        self.repositories.status.set_device_heartbeat(writes, caught_up, now_ms)
        await self.committer.commit(writes, positions)
        await self.consumer.release_offsets(offsets)

    async def _run_retention_step(self) -> None:
        job = self._retention_job = self._retention_job or self._create_due_job()
        if job is None:
            return
        with self.retention_limiter.measure_run():
            writes, changes = WriteBatch(), ChangeBatch(job.today)
            job.run_step(writes, changes)
            self.repositories.changes.append_batch(writes, changes)
            if job.is_finished and job.partition == 0:  # one hash serves all partitions
                first_day = job.today - self.settings.retention.results_days
                await self.repositories.activity.expire_receipt_times(writes, first_day * DAY_MS)
            if job.is_finished:
                self.repositories.status.set_retention_day(writes, job.partition, job.today)
                self.retention_days[job.partition], self._retention_job = job.today, None
            position = {job.partition: self.committer.positions[job.partition]}
            await self.committer.commit(writes, position, new_epoch=True)

    def _create_due_job(self) -> RetentionJob | None:
        for partition, today in self.current_days.items():
            previous_day = self.retention_days[partition]
            # Deferred samples are judged by the date on which they arrived.
            if today > previous_day and not self.deferred.has_entries_before(today):
                return RetentionJob(
                    self.repositories.states,
                    self.cache,
                    self.settings,
                    partition,
                    previous_day=previous_day,
                    today=today,
                )
        return None
