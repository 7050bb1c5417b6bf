"""The copy of a namespace's configuration in a compacted Kafka topic.

It serves a bridge that has no Redis, and a processor that rebuilds an emptied Redis.
"""

import functools
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from aiokafka import AIOKafkaConsumer, TopicPartition
from pydantic import BaseModel

from edge_agent.errors import HubbubError
from stream_processor.messaging.kafka_admin import (
    build_config_topic_name,
    ensure_config_topic,
    has_topic,
)
from stream_processor.messaging.kafka_client import (
    build_connection_options,
    start_client,
    stop_client,
    translate_errors,
)
from stream_processor.runtime.errors import ServiceUnavailableError
from stream_processor.settings import NamespaceConfig, Settings

RECORD_KEY = b"config"
DENIAL_RETRY_INTERVAL_S = 60.0

logger = logging.getLogger(__name__)


class _ConfigRecord(BaseModel):
    v: Literal[1]
    config: NamespaceConfig


class ConfigTopic:
    """Reads and writes the topic over the connections of a started `producer`."""

    def __init__(self, settings: Settings, producer: Any) -> None:
        self._settings, self._producer = settings, producer
        self._topic = build_config_topic_name(settings.namespace)
        self._next_read_s = float("-inf")

    async def read_config(self) -> NamespaceConfig | None:
        """Return the last configuration that was written, or None.

        After a denial, Kafka is not asked again for `DENIAL_RETRY_INTERVAL_S`.
        """
        if time.monotonic() < self._next_read_s:
            return None
        with _tolerate_denial(self._topic):
            if not await has_topic(self._producer.client, self._topic):
                return None
            partition = TopicPartition(self._topic, 0)
            return _decode_config(await _read_last_value(self._settings, partition))
        self._next_read_s = time.monotonic() + DENIAL_RETRY_INTERVAL_S
        return None

    async def write_config(self, config: NamespaceConfig) -> None:
        """Append `config`, creating the topic if it is missing."""
        value = _ConfigRecord(v=1, config=config).model_dump_json(exclude_unset=True).encode()
        with _tolerate_denial(self._topic):
            await ensure_config_topic(self._settings)
            async with translate_errors():
                await self._producer.send_and_wait(self._topic, value, RECORD_KEY, partition=0)


async def _read_last_value(settings: Settings, partition: Any) -> bytes | None:
    consumer = AIOKafkaConsumer(**build_connection_options(settings), fetch_max_wait_ms=10)
    async with start_client(consumer):
        consumer.assign([partition])
        record = None
        if end_offset := (await consumer.end_offsets([partition]))[partition]:
            consumer.seek(partition, end_offset - 1)
            record = await consumer.getone()
    await stop_client(consumer)
    return record.value if record else None


def _decode_config(value: bytes | None) -> NamespaceConfig | None:
    return _ConfigRecord.model_validate_json(value).config if value else None


@contextmanager
def _tolerate_denial(topic: str) -> Iterator[None]:
    """Log a permanent error once instead of raising it.

    An account that may use only the records and dead-letter topics must be able to run every role.
    """
    try:
        yield
    except ServiceUnavailableError:
        raise
    except HubbubError as error:
        _warn_once(f"{error}. Without topic {topic}")


@functools.cache
def _warn_once(cause: str) -> None:
    logger.warning("%s, give every role the namespace's settings explicitly", cause)
