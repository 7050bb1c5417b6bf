"""Fixtures that provide each store and log backend."""

import uuid

import pytest

from stream_processor.messaging.kafka_log import KafkaLog
from stream_processor.messaging.memory_log import MemoryLog
from stream_processor.messaging.redis_log import RedisLog
from stream_processor.settings import Settings
from stream_processor.storage.memory import MemoryStore
from stream_processor.storage.redis import RedisStore


@pytest.fixture
def namespace():
    return uuid.uuid4().hex[:12]


@pytest.fixture
def server(request):
    """The parameter's backend name and its server's URL. Only that server is started."""
    backend = request.param
    return backend, None if backend == "memory" else request.getfixturevalue(backend).url


@pytest.fixture
async def store(server, namespace):
    backend, url = server
    store = MemoryStore() if backend == "memory" else RedisStore(url, namespace)
    yield store
    await store.close()


@pytest.fixture
async def log(server, namespace):
    backend, url = server
    if backend == "kafka":
        log = await KafkaLog.open(Settings(kafka=url, namespace=namespace, partitions=4))
    elif backend == "redis":
        log = RedisLog(Settings(redis=url, namespace=namespace))
    else:
        log = MemoryLog(4)
    yield log
    await log.close()
