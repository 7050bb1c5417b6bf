"""Lost, truncated and expired logs on real servers, observed through commands and HTTP."""

import asyncio
import contextlib
import shutil
import signal
import time
import uuid

import httpx
import pytest
from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete
from prometheus_client.parser import text_string_to_metric_families
from redis.asyncio import Redis as RedisClient

from deploy.servers import Process, find_free_port
from stream_processor.app.connections import open_log
from stream_processor.model.log_records import encode_log_record
from stream_processor.settings import Settings
from tests.support.cli import HUBBUB_COMMAND, run_hubbub
from tests.support.servers import Kafka, Redis

START_S = 1_772_409_600
TOKEN = "t" * 32
TIMEOUT_S = 120
ACCEPTED_METRIC = "hubbub_samples_total:accepted"

parametrize_backends = pytest.mark.parametrize("backend", ["kafka", "redis"])


class LogGapHarness:
    """A processor and a dashboard as child processes, and direct access to their log."""

    def __init__(self, directory, redis_url, kafka_url=None):
        self.namespace, port = uuid.uuid4().hex[:12], find_free_port()
        values = {"namespace": self.namespace, "redis": redis_url, "kafka": kafka_url}
        values |= {"partitions": 2, "failover_s": 2, "operator_token": TOKEN}
        self.settings = Settings(**values)
        self.env = {f"HUBBUB_{name.upper()}": str(value or "") for name, value in values.items()}
        self.processor = Process(
            [*HUBBUB_COMMAND, "process"], directory / "processor.log", self.env
        )
        self.dashboard = Process(
            [*HUBBUB_COMMAND, "dashboard", f"--port={port}"], directory / "dashboard.log", self.env
        )
        self.http = httpx.AsyncClient(
            base_url=f"http://127.0.0.1:{port}",
            headers={"Authorization": f"Bearer {TOKEN}"},
            trust_env=False,
        )
        self.redis = RedisClient.from_url(redis_url)
        self.prefix = f"hubbub:{{{self.namespace}}}:"
        self.stream = f"{self.prefix}log:records"

    async def __aenter__(self):
        self.dashboard.start()
        return self

    async def __aexit__(self, *_):
        self.processor.kill()
        self.dashboard.kill()
        await self.http.aclose()
        await self.redis.aclose()

    async def append_samples(self, minutes, devices=("a", "b", "c", "d")):
        """Append one sample for each device and minute. The devices cover both partitions."""
        received_ms = time.time_ns() // 1_000_000
        position = {"lat": 48.85, "lon": 2.35}
        entries = [
            encode_log_record(
                "sample", device, received_ms, {"time": START_S + 60 * minute, **position}
            )
            for minute in minutes
            for device in devices
        ]
        async with open_log(self.settings, wait=True) as log:
            await log.append(entries)

    async def expire_log(self, partitions=(0, 1)):
        if not self.settings.kafka:
            await self.redis.xtrim(self.stream, maxlen=0, approximate=False)
            return
        admin = AIOKafkaAdminClient(bootstrap_servers=self.settings.kafka)
        await admin.start()
        topic = f"hubbub.{self.namespace}.records"
        await admin.delete_records(
            {TopicPartition(topic, partition): RecordsToDelete(-1) for partition in partitions}
        )
        await admin.close()

    async def get_metrics(self):
        families = text_string_to_metric_families((await self.http.get("/metrics")).text)
        return {
            ":".join([sample.name, *sample.labels.values()]): sample.value
            for family in families
            for sample in family.samples
        }

    async def wait_until(self, predicate):
        async with asyncio.timeout(TIMEOUT_S):
            while True:
                with contextlib.suppress(httpx.TransportError):
                    if await predicate():
                        return
                await asyncio.sleep(0.1)

    async def wait_for_metric(self, name, expected):
        async def has_expected_value():
            return (await self.get_metrics()).get(name) == expected

        await self.wait_until(has_expected_value)

    async def wait_for_health(self, expected_status):
        async def has_expected_status():
            return (await self.http.get("/healthz")).status_code == expected_status

        await self.wait_until(has_expected_status)

    async def get_stays(self, device):
        return (await self.http.get(f"/api/v1/devices/{device}/stays")).json()

    async def run_command(self, *arguments, succeeds=True):
        return await asyncio.to_thread(run_hubbub, *arguments, env=self.env, succeeds=succeeds)


@pytest.fixture
async def harness(request, tmp_path, redis, backend):
    kafka_url = request.getfixturevalue("kafka").url if backend == "kafka" else None
    async with LogGapHarness(tmp_path, redis.url, kafka_url) as harness:
        yield harness


async def test_samples_in_a_truncated_kafka_log_are_not_skipped(tmp_path, redis):
    """The processor is suspended, so it sees no outage, only a log that ends after its offsets."""
    with Kafka(tmp_path / "kafka") as kafka:
        async with LogGapHarness(tmp_path, redis.url, kafka.url) as harness:
            await harness.append_samples(range(100))
            shutil.copytree(
                kafka.directory / "data", tmp_path / "snapshot", copy_function=copy_unless_index
            )
            await harness.append_samples(range(100, 200))
            harness.processor.start()
            await harness.wait_for_metric(ACCEPTED_METRIC, 800)

            harness.processor.child.send_signal(signal.SIGSTOP)
            kafka.kill()
            shutil.rmtree(kafka.directory / "data")
            (tmp_path / "snapshot").rename(kafka.directory / "data")
            await asyncio.to_thread(kafka.start)
            await harness.append_samples(range(200, 500))
            harness.processor.child.send_signal(signal.SIGCONT)

            await harness.wait_for_metric(ACCEPTED_METRIC, 2000)
            await harness.wait_for_metric("hubbub_log_gaps_total:replaced", 2)
    assert "truncated or replaced" in harness.processor.log.read_text()


def copy_unless_index(source, destination):
    """Copy a Kafka file, except for the large sparse indexes, which the broker rebuilds."""
    if not source.endswith("index"):
        shutil.copy(source, destination)


@pytest.mark.parametrize("new_minute_count", [50, 100, 300], ids=["shorter", "equal", "longer"])
async def test_samples_in_a_recreated_stream_are_not_skipped(tmp_path, redis, new_minute_count):
    async with LogGapHarness(tmp_path, redis.url) as harness:
        await harness.append_samples(range(100))
        harness.processor.start()
        await harness.wait_for_metric(ACCEPTED_METRIC, 400)
        harness.processor.child.send_signal(signal.SIGSTOP)
        await harness.redis.delete(harness.stream)
        await harness.append_samples(range(100, 100 + new_minute_count))
        harness.processor.child.send_signal(signal.SIGCONT)
        await harness.wait_for_metric(ACCEPTED_METRIC, 400 + 4 * new_minute_count)
        await harness.wait_for_metric("hubbub_log_gaps_total:replaced", 1)


@parametrize_backends
async def test_expired_records_are_reported_and_an_expired_erasure_is_applied(harness, backend):
    await harness.append_samples(range(100))
    harness.processor.start()
    await harness.wait_for_metric(ACCEPTED_METRIC, 400)
    assert await asyncio.to_thread(harness.processor.stop) == 0

    await harness.append_samples(range(100, 200))
    await harness.run_command("device", "erase", "a", "--no-broker", "--timeout=0", succeeds=False)
    await harness.expire_log()
    await harness.append_samples(range(200, 300), devices="bcd")
    harness.processor.start()
    await harness.wait_for_metric(ACCEPTED_METRIC, 700)

    assert await harness.get_stays("a") == []
    assert await harness.get_stays("b") != []
    # An offset of a Redis Stream holds up to 200 records.
    gap_count, lost_offset_count = (2, 401) if backend == "kafka" else (1, 3)
    metrics = await harness.get_metrics()
    assert metrics["hubbub_log_gaps_total:expired"] == gap_count
    assert metrics["hubbub_log_lost_offsets_total"] == lost_offset_count
    status = (await harness.http.get("/api/v1/operator/status")).json()
    assert [gap["cause"] for gap in status["recent_gaps"]] == ["expired"] * gap_count
    assert harness.processor.log.read_text().count("Gap in the log") == gap_count


@parametrize_backends
async def test_stopped_processor_causes_lag_and_fails_the_health_check(harness, backend):
    await harness.append_samples(range(10))
    harness.processor.start()
    await harness.wait_for_metric(ACCEPTED_METRIC, 40)
    await harness.wait_for_health(200)
    harness.processor.kill()

    await harness.append_samples(range(10, 5010))
    await harness.wait_for_metric("hubbub_log_behind", 20_000 if backend == "kafka" else 100)
    await harness.wait_for_metric("hubbub_stage_stalled:device", 1)
    health = await harness.http.get("/healthz")
    assert (health.status_code, "device" in health.json()["stalled"]) == (503, True)
    assert (await harness.get_metrics())["hubbub_lag_seconds"] > 1

    harness.processor.start()
    await harness.wait_for_metric(ACCEPTED_METRIC, 20_040)
    await harness.wait_for_health(200)
    assert (await harness.get_metrics())["hubbub_log_behind"] == 0


async def test_stream_that_reached_maxmemory_is_drained(tmp_path):
    with Redis(tmp_path / "redis") as redis:
        async with LogGapHarness(tmp_path, redis.url) as harness:
            await harness.append_samples(range(10_000))
            await harness.redis.xadd(harness.stream, {"at": 0, "records": "poison"}, id="0-*")
            used_bytes = (await harness.redis.info("memory"))["used_memory"]
            await harness.redis.config_set("maxmemory", used_bytes - 200_000)
            harness.processor.start()
            await harness.wait_for_metric(ACCEPTED_METRIC, 40_000)

            async def is_trimmed():
                return not await harness.redis.xlen(harness.stream)

            await harness.wait_until(is_trimmed)
            await harness.append_samples(range(10_000, 10_010))
            await harness.wait_for_metric(ACCEPTED_METRIC, 40_040)


@pytest.mark.parametrize("backend", ["kafka"])
async def test_crowd_retention_advances_after_a_rebuild_with_an_expired_partition(harness):
    await harness.append_samples(range(10))
    await harness.expire_log(partitions=[0])
    harness.processor.start()

    async def has_crowd_stage_reached_today():
        day = await harness.redis.hget(f"{harness.prefix}private:finalization", "calibration")
        return int(day or 0) == time.time() // 86_400

    await harness.wait_until(has_crowd_stage_reached_today)


@pytest.mark.parametrize("backend", ["redis"])
async def test_a_permanent_redis_error_stops_the_processor_and_commits_nothing(harness):
    counters_key = f"{harness.prefix}private:counters"
    await harness.redis.set(counters_key, "not a hash")
    await harness.append_samples(range(10))
    assert "WRONGTYPE" in await harness.run_command("process", succeeds=False)
    await harness.redis.delete(counters_key)
    harness.processor.start()
    await harness.wait_for_metric(ACCEPTED_METRIC, 40)
