"""Reads the records topic with an aiokafka consumer, and replaces one that has stalled.

aiokafka fetches, sends heartbeats and rejoins in background tasks. If one of them hangs or exits,
`getmany` returns nothing, exactly as it does for an idle topic or a standby. So health is observed
directly: fetches must get responses, and the broker must list the consumer as a group member.
"""

import asyncio
import contextlib
import logging
import time
import uuid
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition

from edge_agent.errors import HubbubError
from stream_processor.messaging.kafka_admin import build_topic_names, list_stable_members
from stream_processor.messaging.kafka_client import (
    TIMEOUT_S,
    build_connection_options,
    start_client,
    stop_client,
    translate_errors,
)
from stream_processor.messaging.log import MAX_POLL_RECORDS, LogBatch
from stream_processor.settings import Settings

MAX_FETCH_BYTES = 8 * 1024 * 1024
METADATA_MAX_AGE_MS = 2000  # a group member with no partitions learns of a new topic this often
POLL_MARGIN_S = 0.5
# A broker loses records only across a restart, which takes longer than this.
MAX_CONTINUOUS_INTERVAL_MS = 1000
# A consumer may wait for two rebalances of `failover_s` each, and for one request to time out.
STALL_MARGIN_S = TIMEOUT_S

logger = logging.getLogger(__name__)


class KafkaConsumer:
    """Implements `LogConsumer`. Call `connect` first.

    `cluster_client` is a started `AIOKafkaClient`, through which the group is described.
    """

    def __init__(
        self, settings: Settings, cluster_client: Any, partition_count: int, *, shared: bool
    ) -> None:
        self._settings, self._cluster_client = settings, cluster_client
        self._partition_count, self._is_shared = partition_count, shared
        self._session: _ConsumerSession | None = None

    async def connect(self) -> None:
        session = _ConsumerSession(self._settings, self._partition_count, shared=self._is_shared)
        await session.start(self._cluster_client)
        self._session = session

    def get_owned_partitions(self) -> frozenset[int]:
        return self._session.get_owned_partitions() if self._session else frozenset()

    def seek(self, offsets: dict[int, int]) -> None:
        if self._session:
            self._session.seek(offsets)

    async def poll(self, timeout_s: float) -> list[LogBatch] | None:
        if self._session and (reason := self._session.find_stall_reason()):
            logger.warning("Replacing the Kafka consumer, which %s", reason)
            await self.close()
        if self._session is None:
            await self.connect()
            return None
        try:
            return await self._session.poll(timeout_s)
        except HubbubError:
            await self.close()  # aiokafka does not restart a background task that has failed
            raise

    async def release_offsets(self, offsets: dict[int, int]) -> None:
        """Do nothing: Kafka retains records for `retention.ms`, so that Redis can be rebuilt."""

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.stop()


class _ConsumerSession(ConsumerRebalanceListener):  # type: ignore[misc]
    """One aiokafka consumer, with its assignment and the evidence that it is healthy."""

    def __init__(self, settings: Settings, partition_count: int, *, shared: bool) -> None:
        self._topic, _ = build_topic_names(settings.namespace)
        self._partition_count, self._failover_s = partition_count, settings.failover_s
        self._group_id = f"hubbub.{settings.namespace}.processors" if shared else None
        self._client_id = f"hubbub-{uuid.uuid4().hex}"
        self._consumer = AIOKafkaConsumer(
            **build_connection_options(settings),
            client_id=self._client_id,
            group_id=self._group_id,
            enable_auto_commit=False,
            metadata_max_age_ms=METADATA_MAX_AGE_MS,
            auto_offset_reset="earliest",
            session_timeout_ms=round(settings.failover_s * 1000),
            heartbeat_interval_ms=round(settings.failover_s * 1000 / 6),
            # A partition that was just drained is not fetched again until the open fetch returns.
            fetch_max_wait_ms=50,
            # The more of a device's backlog is in one batch, the less often its state is written.
            max_partition_fetch_bytes=MAX_FETCH_BYTES,
        )
        self._last_timestamps_ms: dict[int, int] = {}
        self._is_rebalancing = False
        self._is_reassigned = not shared
        self._membership_monitor: asyncio.Task[None] | None = None
        self._membership_confirmed_at_s = time.monotonic()
        self._last_fetch_ms = 0
        self._fetch_wait_s = 0.0  # the time spent in `poll` since the last fetch response

    async def start(self, cluster_client: Any) -> None:
        # A consumer that subscribes before `start` blocks there until it has joined the group,
        # which takes up to `failover_s` after a member is killed.
        async with start_client(self._consumer):
            if self._group_id:
                self._consumer.subscribe([self._topic], listener=self)
                monitor = self._monitor_membership(cluster_client, self._group_id)
                self._membership_monitor = asyncio.create_task(monitor)
            else:
                self._consumer.assign(
                    [TopicPartition(self._topic, index) for index in range(self._partition_count)]
                )

    async def stop(self) -> None:
        if self._membership_monitor:
            self._membership_monitor.cancel()
        await stop_client(self._consumer)

    async def _monitor_membership(self, cluster_client: Any, group_id: str) -> None:
        while True:
            await asyncio.sleep(self._failover_s / 2)
            with contextlib.suppress(HubbubError):  # the membership stays unconfirmed
                client_ids = await list_stable_members(cluster_client, group_id)
                may_be_standby = len(client_ids) > self._partition_count
                if self._client_id in client_ids and (
                    may_be_standby or self.get_owned_partitions()
                ):
                    self._membership_confirmed_at_s = time.monotonic()

    def find_stall_reason(self) -> str | None:
        """Return why this consumer must be replaced, or None if it is healthy."""
        timeout_s = 2 * self._failover_s + STALL_MARGIN_S
        if self._group_id and time.monotonic() - self._membership_confirmed_at_s > timeout_s:
            return f"has not been an active member of group {self._group_id} for {timeout_s:g} s"
        if self._fetch_wait_s > timeout_s:
            return f"has had no fetch response from topic {self._topic} for {timeout_s:g} s"
        return None

    # aiokafka suppresses exceptions from these callbacks, so they only set state for `poll`.
    def on_partitions_revoked(self, revoked: object) -> None:
        self._is_reassigned |= bool(self.get_owned_partitions())
        self._is_rebalancing = True

    def on_partitions_assigned(self, assigned: object) -> None:
        self._is_reassigned, self._is_rebalancing = True, False
        self._membership_confirmed_at_s = time.monotonic()

    def get_owned_partitions(self) -> frozenset[int]:
        if self._is_rebalancing:
            return frozenset()
        return frozenset(assigned.partition for assigned in self._consumer.assignment())

    def seek(self, offsets: dict[int, int]) -> None:
        for partition in self.get_owned_partitions() & offsets.keys():
            self._last_timestamps_ms.pop(partition, None)
            self._consumer.seek(TopicPartition(self._topic, partition), offsets[partition])

    async def poll(self, timeout_s: float) -> list[LogBatch] | None:
        fetched = {} if self._is_reassigned else await self._fetch_records(timeout_s)
        if self._is_reassigned:
            self._is_reassigned = False
            return None
        return [self._build_batch(key.partition, records) for key, records in fetched.items()]

    async def _fetch_records(self, timeout_s: float) -> dict[Any, list[Any]]:
        fetched: dict[Any, list[Any]] = {}
        async with translate_errors():
            # During a rebalance, `getmany` ignores `timeout_ms` and waits for the assignment.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout_s + POLL_MARGIN_S):
                    fetched = await self._consumer.getmany(
                        timeout_ms=round(timeout_s * 1000), max_records=MAX_POLL_RECORDS
                    )
        fetch_times_ms = [
            self._consumer.last_poll_timestamp(TopicPartition(self._topic, partition)) or 0
            for partition in self.get_owned_partitions()
        ]
        last_fetch_ms = max(fetch_times_ms, default=0)
        if fetched or not fetch_times_ms or last_fetch_ms != self._last_fetch_ms:
            self._last_fetch_ms, self._fetch_wait_s = last_fetch_ms, 0.0
        else:
            self._fetch_wait_s += timeout_s
        return fetched

    def _build_batch(self, partition: int, records: list[Any]) -> LogBatch:
        interval_ms = records[0].timestamp - self._last_timestamps_ms.get(partition, 0)
        self._last_timestamps_ms[partition] = records[-1].timestamp
        return LogBatch(
            partition,
            [record.value or b"" for record in records],
            records[0].offset,
            records[-1].offset + 1,
            is_continuous=abs(interval_ms) < MAX_CONTINUOUS_INTERVAL_MS,
        )
