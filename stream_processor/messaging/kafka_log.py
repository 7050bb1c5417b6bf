"""The event log on Kafka.

Consumer groups assign the partitions, but offsets are never committed to Kafka: they are stored
with the results. The producer is not idempotent, because aiokafka's idempotent producer hangs while
the broker is down, and the processors deduplicate a record that is stored twice.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from stream_processor.messaging.kafka_admin import (
    build_topic_names,
    ensure_topics,
    monitor_topics,
    require_records_topic,
)
from stream_processor.messaging.kafka_client import (
    build_connection_options,
    start_client,
    stop_client,
    translate_errors,
)
from stream_processor.messaging.kafka_config import ConfigTopic
from stream_processor.messaging.kafka_consumer import KafkaConsumer
from stream_processor.messaging.log import Bounds, LogBackend
from stream_processor.model.log_positions import get_partition
from stream_processor.model.log_records import LogEntry
from stream_processor.runtime.errors import ServiceUnavailableError
from stream_processor.settings import NamespaceConfig, Settings

MAX_BATCH_BYTES = 512 * 1024


class KafkaLog:
    """Implements `EventLog`. Create it with `open`."""

    backend: LogBackend = "kafka"

    def __init__(self, settings: Settings, producer: Any, partitions: int) -> None:
        self._settings, self._producer, self.partitions = settings, producer, partitions
        self._topic, self._dead_letter_topic = build_topic_names(settings.namespace)
        self._config_topic = ConfigTopic(settings, producer)
        self._topic_monitor: asyncio.Task[None] | None = None
        self._lookup_consumer: Any = None
        self._lookup_lock = asyncio.Lock()

    @classmethod
    async def open(cls, settings: Settings, *, create_topics: bool = True) -> KafkaLog:
        """Connect, and create the missing topics. An existing topic keeps its partition count.

        Raises:
            ServiceUnavailableError: Kafka is down, or the records topic is missing and
                `create_topics` is false.
            HubbubError: Kafka rejects the account or the request.
        """
        await (ensure_topics if create_topics else require_records_topic)(settings)
        options = build_connection_options(settings)
        producer = AIOKafkaProducer(**options, acks="all", max_batch_size=MAX_BATCH_BYTES)
        async with start_client(producer):
            partitions = await producer.partitions_for(build_topic_names(settings.namespace)[0])
        return cls(settings, producer, len(partitions))

    async def append(self, entries: Sequence[LogEntry]) -> None:
        entries_by_partition: dict[int, list[LogEntry]] = defaultdict(list)
        for entry in entries:
            entries_by_partition[get_partition(entry[0], self.partitions)].append(entry)
        await self._send_entries(self._topic, entries_by_partition)

    async def append_dead_letters(self, entries: Sequence[LogEntry]) -> None:
        if entries:
            await self._send_entries(self._dead_letter_topic, {0: list(entries)})

    async def _send_entries(
        self, topic: str, entries_by_partition: dict[int, list[LogEntry]]
    ) -> None:
        self._start_topic_monitor()
        producer, deliveries = self._producer, []
        async with translate_errors():
            if missing_partitions := entries_by_partition.keys() - await producer.partitions_for(
                topic
            ):
                await producer.client.force_metadata_update()
                raise ServiceUnavailableError(
                    f"Kafka's topic {topic} has no partition {min(missing_partitions)}"
                )
            for partition, entries in entries_by_partition.items():
                batch = producer.create_batch()
                for device, record in entries:
                    while not batch.append(key=device.encode(), value=record, timestamp=None):
                        deliveries.append(
                            await producer.send_batch(batch, topic, partition=partition)
                        )
                        batch = producer.create_batch()
                batch.close()
                deliveries.append(await producer.send_batch(batch, topic, partition=partition))
            await asyncio.gather(*deliveries)

    def _start_topic_monitor(self) -> None:
        """Only a log that appends or joins the group recreates topics, so a recorder does not."""
        if self._topic_monitor is None:
            monitor = monitor_topics(self._producer.client, self._settings, self.partitions)
            self._topic_monitor = asyncio.create_task(monitor)

    async def get_bounds(self) -> list[Bounds]:
        partitions = self._list_partitions()
        async with self._borrow_lookup_consumer() as consumer:
            starts = await consumer.beginning_offsets(partitions)
            ends = await consumer.end_offsets(partitions)
        return [Bounds(starts[partition], ends[partition]) for partition in partitions]

    async def read_records(self, offsets: Mapping[int, int]) -> dict[int, bytes]:
        records, bounds = {}, await self.get_bounds()
        async with self._borrow_lookup_consumer() as consumer:
            for partition, offset in offsets.items():
                if offset in range(*bounds[partition]):
                    topic_partition = TopicPartition(self._topic, partition)
                    consumer.seek(topic_partition, offset)
                    consumer.resume(topic_partition)
                    record = await consumer.getone(topic_partition)
                    consumer.pause(topic_partition)
                    if record.offset == offset:
                        records[partition] = record.value or b""
        return records

    @contextlib.asynccontextmanager
    async def _borrow_lookup_consumer(self) -> AsyncIterator[Any]:
        """Yield the consumer that reads offsets and single records. An error discards it."""
        async with self._lookup_lock:
            consumer, self._lookup_consumer = self._lookup_consumer, None
            if consumer is None:
                consumer = AIOKafkaConsumer(
                    **build_connection_options(self._settings),
                    auto_offset_reset="earliest",
                    max_partition_fetch_bytes=1,  # the broker still returns one whole batch
                    fetch_max_wait_ms=10,
                )
                async with start_client(consumer):
                    consumer.assign(self._list_partitions())
                    consumer.pause(*self._list_partitions())
            try:
                async with translate_errors():
                    yield consumer
            except BaseException:
                await stop_client(consumer)
                raise
            self._lookup_consumer = consumer

    async def read_config(self) -> NamespaceConfig | None:
        return await self._config_topic.read_config()

    async def write_config(self, config: NamespaceConfig) -> None:
        await self._config_topic.write_config(config)

    def _list_partitions(self) -> list[Any]:
        return [TopicPartition(self._topic, index) for index in range(self.partitions)]

    async def open_consumer(self, *, shared: bool) -> KafkaConsumer:
        consumer = KafkaConsumer(
            self._settings, self._producer.client, self.partitions, shared=shared
        )
        await consumer.connect()
        if shared:
            self._start_topic_monitor()
        return consumer

    async def close(self) -> None:
        if self._topic_monitor is not None:
            self._topic_monitor.cancel()
            await asyncio.wait([self._topic_monitor])
        await stop_client(self._producer)
        if self._lookup_consumer is not None:
            await stop_client(self._lookup_consumer)
