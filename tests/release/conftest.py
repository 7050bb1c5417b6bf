"""Fixtures that load the stored data of release 0.1.0."""

import gzip

import pytest
from redis import Redis as RedisClient

from stream_processor.analytics.environment import evidence
from stream_processor.messaging.redis_log import RedisLog
from stream_processor.settings import Settings
from stream_processor.storage.redis import RedisStore
from tests.release.stored_data import FIXTURE_DIRECTORY, MANIFEST
from tests.support.pipeline_harness import PipelineHarness
from tests.support.servers import Redis


@pytest.fixture
async def dump_harness(tmp_path):
    """A harness on a Redis that has loaded the dump, with its clock at the dump's time."""
    server = Redis(tmp_path / "redis", config="appendonly no")
    dump = gzip.decompress((FIXTURE_DIRECTORY / "redis.rdb.gz").read_bytes())
    (server.directory / "dump.rdb").write_bytes(dump)
    with server:
        with RedisClient.from_url(server.url) as client:
            assert client.dbsize() == MANIFEST["key_count"]
        settings = Settings(redis=server.url, **MANIFEST["settings"])
        harness = PipelineHarness(
            settings, store=RedisStore(server.url, settings.namespace, tmp_path)
        )
        harness.log, harness.clock.now_ms = RedisLog(settings), MANIFEST["now_ms"]
        harness.restart_device_stage()
        yield harness
        await harness.log.close()
        await harness.store.close()


@pytest.fixture(autouse=True)
def stored_confidences_only(monkeypatch):
    """Report the stored confidences, as the release does, so that they can be compared exactly."""
    monkeypatch.setattr(evidence, "_combine_evidence", lambda *arguments: None)
    monkeypatch.setattr(evidence, "remove_weak_confidences", lambda stays, settings: stays)
    monkeypatch.setitem(evidence.MIN_CONFIDENCE_MARGINS, "field", 0.05)
