"""A compacted result topic, which a crowd job writes and reads back. See docs/kafka.md."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from stream_processor.messaging.kafka_admin import ensure_result_topic, has_topic
from stream_processor.messaging.kafka_client import (
    build_connection_options,
    start_client,
    stop_client,
    translate_errors,
)
from stream_processor.messaging.log import Bounds
from stream_processor.runtime.errors import ServiceUnavailableError
from stream_processor.settings import Settings

MAX_BATCH_BYTES = 512 * 1024  # a larger record is a batch of its own
FETCH_TIMEOUT_MS = 100
# A broker can auto-create a deleted topic with its defaults, which do not compact.
CONFIG_CHECK_INTERVAL_S = 600

type ResultRecord = tuple[bytes, bytes | None]  # a key, and a value or None for a tombstone


class FetchedRecords(NamedTuple):
    offsets: list[int]
    records: list[ResultRecord]
    next_offset: int


class ResultTopic:
    """Uses only partition 0, so that all records are in one order.

    Methods raise `ServiceUnavailableError` during an outage, and `HubbubError` if Kafka denies the
    request. After either, call `close` and then `connect`.
    """

    def __init__(self, settings: Settings, name: str) -> None:
        self.name, self._settings = name, settings
        self._partition = TopicPartition(name, 0)
        self._producer: Any = None
        self._consumer: Any = None
        self._config_due_s = 0.0

    @property
    def is_connected(self) -> bool:
        return self._consumer is not None

    async def connect(self) -> None:
        """Create the topic if it is missing, and start the clients."""
        await self._ensure_topic()
        options = build_connection_options(self._settings)
        producer = AIOKafkaProducer(**options, acks="all", max_batch_size=MAX_BATCH_BYTES)
        async with start_client(producer):
            await producer.partitions_for(self.name)
        self._producer = producer
        consumer = AIOKafkaConsumer(**options, auto_offset_reset="earliest", fetch_max_wait_ms=10)
        async with start_client(consumer):
            consumer.assign([self._partition])
            consumer.pause(self._partition)
        self._consumer = consumer

    async def _ensure_topic(self) -> None:
        await ensure_result_topic(self._settings, self.name)
        self._config_due_s = time.monotonic() + CONFIG_CHECK_INTERVAL_S

    async def read_bounds(self) -> Bounds:
        if not await has_topic(self._producer.client, self.name):
            raise ServiceUnavailableError(f"Kafka has no topic {self.name}")
        if time.monotonic() > self._config_due_s:
            await self._ensure_topic()
        async with translate_errors():
            starts = await self._consumer.beginning_offsets([self._partition])
            ends = await self._consumer.end_offsets([self._partition])
        return Bounds(starts[self._partition], ends[self._partition])

    async def fetch_records(self, offset: int) -> FetchedRecords:
        """Return about 1 MB of records from `offset`, which must be within the topic's bounds."""
        consumer, partition = self._consumer, self._partition
        async with translate_errors():
            consumer.seek(partition, offset)
            consumer.resume(partition)
            fetched: list[Any] = []
            # The position also advances over a batch that compaction has emptied.
            while (next_offset := await consumer.position(partition)) == offset and not fetched:
                fetched = (await consumer.getmany(timeout_ms=FETCH_TIMEOUT_MS)).get(partition, [])
            consumer.pause(partition)
        records = [(record.key or b"", record.value) for record in fetched]
        return FetchedRecords([record.offset for record in fetched], records, next_offset)

    async def append_records(self, records: Sequence[ResultRecord], expected_offset: int) -> bool:
        """Store `records`, and return whether they have the offsets from `expected_offset` on."""
        is_consecutive, index = True, 0
        while index < len(records):
            batch, batch_offset = self._producer.create_batch(), expected_offset + index
            while index < len(records) and batch.append(
                key=records[index][0], value=records[index][1], timestamp=None
            ):
                index += 1
            batch.close()
            async with translate_errors():
                delivery = await self._producer.send_batch(batch, self.name, partition=0)
                is_consecutive &= (await delivery).offset == batch_offset
        return is_consecutive

    async def close(self) -> None:
        clients = [client for client in (self._producer, self._consumer) if client is not None]
        self._producer = self._consumer = None
        await asyncio.gather(*map(stop_client, clients))
