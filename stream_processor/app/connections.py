"""Opens the event log that the settings select."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from stream_processor.messaging.log import EventLog
from stream_processor.messaging.redis_log import RedisLog
from stream_processor.runtime.retry import retry_while_unavailable
from stream_processor.settings import Settings
lazy from stream_processor.messaging.kafka_log import KafkaLog


@asynccontextmanager
async def open_log(
    settings: Settings, *, wait: bool = False, create_topics: bool = True
) -> AsyncIterator[EventLog]:
    """Yield the log, and close it on exit.

    Args:
        settings: The log is Kafka if `settings.kafka` is set, and a Redis Stream otherwise.
        wait: Whether to retry while Kafka is unavailable. Long-running roles should.
        create_topics: Whether to create the namespace's Kafka topics if they are missing.

    Raises:
        HubbubError: Kafka rejects the connection, or is unavailable and `wait` is false.
    """
    log: EventLog
    if settings.kafka:
        connect = partial(KafkaLog.open, settings, create_topics=create_topics)
        log = await (retry_while_unavailable(connect) if wait else connect())
    else:
        log = RedisLog(settings)
    try:
        yield log
    finally:
        await log.close()
