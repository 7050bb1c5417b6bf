"""The base of the jobs that keep a compacted Kafka topic equal to a set of results.

Kafka's writes cannot be part of a fenced commit, so the topic itself is the record of what has been
published. The job follows it, and keeps a digest of each row. A group of rows is *stale* if its
results may have changed, or if the job reads a record of it that it has not just written: one from
before a crash, from a request that timed out, or from a former owner. A step computes some stale
groups, and writes the differences from the digests.
"""

import asyncio
import functools
import itertools
import logging
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, ClassVar, override

from edge_agent.errors import HubbubError
from stream_processor.model.jobs import JOB_NAMES, RESULT_TOPIC_JOBS
from stream_processor.pipeline.crowd.context import Job, Step
from stream_processor.pipeline.crowd.topic_digests import TopicDigests, compute_digest
from stream_processor.runtime.errors import ServiceUnavailableError
from stream_processor.runtime.retry import retry_while_unavailable
from stream_processor.settings import Settings
lazy from stream_processor.messaging.kafka_admin import build_result_topic_name
lazy from stream_processor.messaging.kafka_results import ResultRecord, ResultTopic

CHECK_INTERVAL_S = 2.0
DENIAL_RETRY_INTERVAL_S = 60.0
# Kafka compacts only closed segments, and closes one only at an append. So a topic without new
# results gets a tombstone of this key, which has no row.
HEARTBEAT_KEY = b"{}"
HEARTBEAT_INTERVAL_S = 4 * 3600.0

logger = logging.getLogger(__name__)

type GroupChanges = Mapping[str, Mapping[int, bytes | None]]


class TopicJob(Job):
    """Does nothing unless the log is Kafka. `topic_suffix` is also the name of the job."""

    topic_suffix: ClassVar[str]
    duty_cycle = 0.02
    periodic_interval_s = 1

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._digests = TopicDigests()
        self._stale_groups: dict[str, None] = {}  # in the order of processing
        self._erased_groups: set[str] = set()  # stale ones that go first
        self._has_listed_all_groups = False
        self._appended_at_s = float("-inf")  # Unix time
        self._topic: ResultTopic | None = None
        self._end_offset = 0
        self._is_checked = self._is_denied = False
        self._check_due_s = 0.0

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_topic": None}

    def format_key(self, group: str, row_id: int) -> bytes:
        raise NotImplementedError

    def parse_key(self, key: bytes) -> tuple[str, int]:
        """Return the group and the row id. Raises `ValueError` for a key of no row."""
        raise NotImplementedError

    def estimate_cost(self, group: str) -> float:
        """Return the share of one step that `group` takes."""
        raise NotImplementedError

    def is_erased(self, step: Step, group: str) -> bool:
        """Return whether the topic may hold rows of `group` from before an erasure."""
        return False

    async def find_stale_groups(
        self, step: Step, *, is_reset: bool, is_final: bool
    ) -> Iterable[str]:
        """Return the groups that may have changed since the last call, or all if `is_reset`.

        Unless `is_final`, another call follows, to which costly changes can be left.
        """
        raise NotImplementedError

    async def compute_values(
        self, step: Step, groups: Sequence[str]
    ) -> Mapping[str, Mapping[int, bytes]]:
        """Return the current rows by group and id. A group without rows may be missing."""
        raise NotImplementedError

    @override
    async def start(self, step: Step) -> None:
        self._is_checked = self._is_denied = False
        if self.settings.kafka and step.context.namespace.log_backend == "kafka":
            name = build_result_topic_name(self.settings.namespace, self.topic_suffix)
            self._topic = ResultTopic(self.settings, name)
            step.context.resources.push_async_callback(self._topic.close)

    @override
    def can_checkpoint(self) -> bool:
        return self._is_connected() and not (self._erased_groups or self._has_unread_records())

    @override
    def is_due(self, now_ms: int) -> bool:
        is_waiting = self._topic is not None and (self._is_checked or self._is_denied)
        return is_waiting and time.monotonic() > self._check_due_s

    @override
    async def apply_changes(self, step: Step) -> None:
        self._is_checked = False
        self._is_denied &= time.monotonic() < self._check_due_s

    @override
    def has_periodic_work(self) -> bool:
        return self._topic is not None and not (self._is_checked or self._is_denied)

    @override
    async def run_periodic_step(self, step: Step) -> None:
        """Look for changes of the topic and of the results."""
        # Other jobs change the results without a new `StoreVersion`, so they must finish first.
        progress = await step.context.repositories.jobs.read_progress()
        is_final = progress.version == step.inputs.version and all(
            progress.is_caught_up(name) for name in JOB_NAMES if name not in RESULT_TOPIC_JOBS
        )
        await retry_while_unavailable(self._check_topic)
        if not self._is_denied:
            is_reset = not self._has_listed_all_groups
            self._mark_stale(
                await self.find_stale_groups(step, is_reset=is_reset, is_final=is_final)
            )
            self._has_listed_all_groups = True
            self._is_checked = is_final and self._is_connected()
            self._check_due_s = time.monotonic() + CHECK_INTERVAL_S

    async def _check_topic(self) -> None:
        """Connect, read the end offset, and discard the digests if the topic was replaced."""
        async with self._use_topic() as topic:
            if is_new_connection := not topic.is_connected:
                await topic.connect()
            start_offset, end_offset = await topic.read_bounds()
            digests = self._digests
            is_same = start_offset == digests.start_offset and end_offset >= digests.next_offset
            if is_same and digests.last_record and is_new_connection:
                fetched = await topic.fetch_records(digests.last_record[0])
                records = map(_identify_record, fetched.offsets, fetched.records, strict=True)
                is_same = next(records, None) == digests.last_record
            if not is_same:
                self._digests, self._has_listed_all_groups = TopicDigests(start_offset), False
                if not is_new_connection:  # `connect` restores the topic's configuration
                    raise ServiceUnavailableError(f"Kafka's topic {topic.name} has lost records")
            self._end_offset = end_offset
            is_current = not self._has_unread_records()
            is_overdue = time.time() > self._appended_at_s + HEARTBEAT_INTERVAL_S
            if end_offset and is_current and is_overdue:
                await self._append_records(topic, [(HEARTBEAT_KEY, None)], {})

    @asynccontextmanager
    async def _use_topic(self) -> AsyncIterator[ResultTopic]:
        """Disconnect after an error. A denial is logged once, and pauses the job."""
        assert self._topic is not None
        try:
            yield self._topic
        except HubbubError as error:
            await self._topic.close()
            self._is_checked = False
            if isinstance(error, ServiceUnavailableError):
                raise
            _warn_once(self._topic.name, str(error))
            self._is_denied, self._check_due_s = True, time.monotonic() + DENIAL_RETRY_INTERVAL_S

    def _mark_stale(self, groups: Iterable[str]) -> None:
        self._stale_groups.update(dict.fromkeys(groups))

    def _is_connected(self) -> bool:
        return self._topic is not None and self._topic.is_connected

    def _has_unread_records(self) -> bool:
        return self._digests.next_offset < self._end_offset

    @override
    def has_background_work(self) -> bool:
        return self._is_connected() and (bool(self._stale_groups) or self._has_unread_records())

    @override
    async def run_background_step(self, step: Step) -> None:
        groups = [] if self._has_unread_records() else self._select_next_groups()
        values = await self.compute_values(step, groups) if groups else {}
        try:
            async with self._use_topic() as topic:
                if groups:
                    await self._write_groups(topic, groups, values)
                else:
                    await self._read_records(topic, step)
        except ServiceUnavailableError as error:  # the periodic step connects again
            logger.info("Results for topic %s are delayed: %s", self.topic_suffix, error)

    def _select_next_groups(self) -> list[str]:
        groups: dict[str, None] = {}
        cost = 0.0
        for group in itertools.chain(self._erased_groups, self._stale_groups):
            cost += self.estimate_cost(group)
            if groups and cost > 1:
                break
            groups[group] = None
        return list(groups)

    async def _read_records(self, topic: ResultTopic, step: Step) -> None:
        fetched = await topic.fetch_records(self._digests.next_offset)

        def apply_records() -> None:
            changes: dict[str, dict[int, bytes | None]] = defaultdict(dict)
            for key, value in fetched.records:
                try:
                    group, row_id = self.parse_key(key)
                except ValueError:
                    continue
                changes[group][row_id] = value
            self._update_digests(changes)
            self._mark_stale(changes)
            self._erased_groups.update(group for group in changes if self.is_erased(step, group))

        await asyncio.to_thread(apply_records)
        self._digests.next_offset = fetched.next_offset
        if fetched.records:
            self._digests.last_record = _identify_record(fetched.offsets[-1], fetched.records[-1])

    async def _write_groups(
        self, topic: ResultTopic, groups: Sequence[str], values: Mapping[str, Mapping[int, bytes]]
    ) -> None:
        def find_changes() -> tuple[list[ResultRecord], GroupChanges]:
            changes = {
                group: rows
                for group in groups
                if (rows := self._digests.find_changes(group, values.get(group, {})))
            }
            records = [
                (self.format_key(group, row_id), value)
                for group, rows in changes.items()
                for row_id, value in rows.items()
            ]
            return records, changes

        records, changes = await asyncio.to_thread(find_changes)
        if records:
            await self._append_records(topic, records, changes)
        for group in groups:
            self._stale_groups.pop(group, None)
        self._erased_groups.difference_update(groups)

    async def _append_records(
        self, topic: ResultTopic, records: Sequence[ResultRecord], changes: GroupChanges
    ) -> None:
        digests = self._digests
        if await topic.append_records(records, digests.next_offset):
            await asyncio.to_thread(self._update_digests, changes)
            digests.next_offset += len(records)
            digests.last_record = _identify_record(digests.next_offset - 1, records[-1])
        else:  # The topic has other records too, or was replaced. Connecting finds out which.
            self._is_checked = False
            await topic.close()
        self._appended_at_s = time.time()

    def _update_digests(self, changes: GroupChanges) -> None:
        for group, rows in changes.items():
            self._digests.apply_changes(group, rows)


def _identify_record(offset: int, record: ResultRecord) -> tuple[int, int]:
    key, value = record
    return offset, compute_digest(key + (value or b""))


@functools.cache
def _warn_once(topic: str, cause: str) -> None:
    logger.warning("%s. No results are written to topic %s", cause, topic)
