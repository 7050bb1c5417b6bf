"""The result topics on real Kafka, read by the consumer of docs/kafka.md."""

import asyncio
import contextlib
import json
import shutil
from typing import get_args

import polars as pl
import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from edge_agent.errors import HubbubError
from stream_processor.messaging import kafka_results
from stream_processor.messaging.kafka_admin import RESULT_CONFIG, delete_topics
from stream_processor.model.jobs import RESULT_TOPIC_JOBS
from stream_processor.model.views import View
from stream_processor.pipeline.crowd import runner, topic_job
from stream_processor.runtime.errors import ServiceUnavailableError
from stream_processor.services.configuration import change_config
from stream_processor.storage.repositories.jobs import JobRepository
from stream_processor.storage.repositories.public_views import PublicViewRepository
from stream_processor.views.features import encode_features, format_datetime_columns
from tests.support.docs import read_code_blocks
from tests.support.kafka import build_settings, open_admin
from tests.support.pipeline_harness import (
    START_MS,
    PipelineHarness,
    make_sample_table,
    simulate_samples,
    wait_until,
)

VISITORS = [f"visitor-{index}" for index in range(14)]
EXAMPLE = {"__name__": "example"}
exec(read_code_blocks("kafka.md", "A consumer", "python")[0], EXAMPLE)


class TopicHarness(PipelineHarness):
    """The log stays in memory, and has Kafka's name so that the result topics are written."""

    def __init__(self, url):
        super().__init__(build_settings(url, privacy={"min_devices": 2}))
        self.log.backend, self.url = "kafka", url
        self.topics = [f"hubbub.{self.settings.namespace}.{name}" for name in RESULT_TOPIC_JOBS]

    async def read_end_offsets(self):
        partitions = [TopicPartition(topic, 0) for topic in self.topics]
        async with AIOKafkaConsumer(bootstrap_servers=self.url) as consumer:
            offsets = await consumer.end_offsets(partitions)
        return [offsets[partition] for partition in partitions]

    async def consume_rows(self, topic, end_offset):
        if not end_offset:
            return {}
        async with contextlib.aclosing(EXAMPLE["follow_rows"](self.url, topic)) as updates:
            async for offset, rows in updates:
                if offset == end_offset - 1:
                    return {tuple(json.loads(key).values()): row for key, row in rows.items()}

    async def assert_topics_match_export(self):
        """Wait for the running crowd stage, and return the rows of both topics."""
        await self.wait_until_caught_up()
        end_offsets = await self.read_end_offsets()
        device_rows, public_rows = await asyncio.gather(
            *map(self.consume_rows, self.topics, end_offsets, strict=True)
        )
        results = await self.query_results()
        assert device_rows == {
            (name, row["device"], start_ms): row
            for name, table in (("stays", results.stays), ("trips", results.trips))
            for start_ms, row in zip(
                table["start"].dt.epoch("ms"),
                format_datetime_columns(table).to_dicts(),
                strict=True,
            )
        }
        repository = PublicViewRepository(self.store)
        items = {view: await repository.read_view(view) for view in get_args(View)}
        assert items["pois"] == encode_features(results.pois, "poi")
        assert public_rows == {
            (view, item_id): json.loads(item)
            for view in get_args(View)
            for item_id, item in items[view].items()
        }
        return device_rows, public_rows


def make_visit(devices):
    """Return an hour's stay of each device, which then leaves."""
    return make_sample_table(
        {"device": device, "time": 36_000 + 300 * index, "lat": lat, "lon": 2.35}
        for device in devices
        for index, lat in enumerate([48.85] * 13 + [48.855, 48.86, 48.865, 48.87])
    )


@pytest.fixture
def harness(kafka, monkeypatch):
    monkeypatch.setattr(topic_job, "CHECK_INTERVAL_S", 0.3)
    monkeypatch.setattr(runner, "FIRST_CHECKPOINT_DELAY_S", 0)
    return TopicHarness(kafka.url)


async def test_consumer_ends_with_the_export_after_a_crash_late_samples_and_an_erasure(
    harness, monkeypatch
):
    samples = simulate_samples(12, 1)
    erased, late, corrected = samples["device"].unique().sort()[:3]
    hour = (pl.col("time").dt.epoch("ms") - START_MS) // 3_600_000
    is_late = (pl.col("device") == late) & (hour < 3)
    await harness.send(samples.filter(~is_late, hour < 14))
    async with harness.run_crowd_stage():
        first_rows, _ = await harness.assert_topics_match_export()

    # The stage is killed after Kafka has stored a part of one step's records.
    append_records, has_crashed = kafka_results.ResultTopic.append_records, asyncio.Event()

    async def append_and_hang(topic, records, expected_offset):
        await append_records(topic, records[: len(records) // 2 + 1], expected_offset)
        if topic.name == harness.topics[0]:
            has_crashed.set()
        await asyncio.Event().wait()

    await harness.send(samples.filter(hour >= 14))
    with monkeypatch.context() as patch:
        patch.setattr(kafka_results.ResultTopic, "append_records", append_and_hang)
        async with harness.run_crowd_stage():
            await asyncio.wait_for(has_crashed.wait(), 60)

    await harness.send_command("erasure", erased)
    async with harness.run_crowd_stage():
        await harness.send(samples.filter(is_late))
        await harness.send_command(
            "correction", corrected, time=START_MS / 1000 + 7200, indoor=False
        )
        rows, public_rows = await harness.assert_topics_match_export()
    assert {erased, late} <= {device for _, device, _ in first_rows.keys() - rows.keys()}
    assert erased not in {device for _, device, _ in rows}
    assert {table for table, _, _ in rows} == {"stays", "trips"}
    assert any(row.get("corrected") for row in rows.values())
    assert public_rows
    for checkpoint in harness.store.history_path.glob("checkpoints/*-results.pickle"):
        assert erased.encode() not in checkpoint.read_bytes()


async def test_restart_writes_no_row_again_and_a_deleted_topic_is_filled_again(harness):
    await harness.send(make_visit(["ana", 'b"é\\n', *VISITORS]))
    async with harness.run_crowd_stage():
        rows, public_rows = await harness.assert_topics_match_export()
    assert (len(rows), len(public_rows)) == (32, 1)
    end_offsets, checkpoints = await harness.read_end_offsets(), harness.store.history_path
    assert (checkpoints / "checkpoints" / "device-results.pickle").exists()

    shutil.rmtree(checkpoints / "checkpoints")
    async with harness.run_crowd_stage(), open_admin(harness.url) as admin:
        await harness.assert_topics_match_export()
        for before, after in zip(end_offsets, await harness.read_end_offsets(), strict=True):
            assert after <= before + 1  # the heartbeat

        async def has_rows_again():
            has_topics = set(harness.topics) <= set(await admin.list_topics())
            return has_topics and all(await harness.read_end_offsets())

        assert await delete_topics(harness.settings)
        await asyncio.sleep(0.2)  # the broker deletes after the controller has replied
        await wait_until(has_rows_again, 60)
        await harness.assert_topics_match_export()
        assert await admin.has_config(harness.topics[0], RESULT_CONFIG)


async def test_erasure_former_owner_and_retention_while_the_jobs_run(harness):
    await harness.send(make_visit(["ana", "ben", "cy"]))
    async with harness.run_crowd_stage():
        await harness.assert_topics_match_export()
        await harness.send_command("erasure", "ana")
        rows, _ = await harness.assert_topics_match_export()
        assert {device for _, device, _ in rows} == {"ben", "cy"}

        key = b'{"table":"stays","device":"ana","start_ms":%d}' % START_MS
        async with AIOKafkaProducer(bootstrap_servers=harness.url) as producer:
            await producer.send_and_wait(harness.topics[0], None, b"not JSON")
            written = await producer.send_and_wait(harness.topics[0], b"{}", key)

        async def has_tombstone():
            return (await harness.read_end_offsets())[0] > written.offset + 1

        await wait_until(has_tombstone, 30)
        await harness.assert_topics_match_export()

        await harness.advance_days(harness.settings.retention.results_days + 2)
        assert await harness.assert_topics_match_export() == ({}, {})


async def test_new_poi_revises_other_stays_and_a_higher_threshold_withdraws_it(harness):
    await harness.send(make_visit(["ana"]))
    async with harness.run_crowd_stage():
        alone, _ = await harness.assert_topics_match_export()
        await harness.send(make_visit(VISITORS))
        rows, public_rows = await harness.assert_topics_match_export()
        [(key, row)] = (item for item in alone.items() if item[0][0] == "stays")
        assert rows[key] != row
        assert len(public_rows) == 1
        values = {"privacy.min_devices": "20"}
        await change_config(harness.store, harness.log, harness.settings.namespace, values)
        harness.settings = harness.settings.model_copy(
            update={"privacy": harness.settings.privacy.model_copy(update={"min_devices": 20})}
        )
        rows, public_rows = await harness.assert_topics_match_export()
    assert (rows[key], public_rows) == (row, {})


async def test_denial_is_logged_once_and_an_outage_delays_only_the_topics(
    harness, monkeypatch, caplog
):
    errors = [HubbubError("Kafka refused the account")]
    ensure_result_topic = kafka_results.ensure_result_topic

    async def fail_or_ensure(settings, topic):
        if errors:
            raise errors[0]
        await ensure_result_topic(settings, topic)

    async def are_other_jobs_caught_up():
        progress = await JobRepository(harness.store).read_progress()
        return {name for name in progress.jobs if not progress.is_caught_up(name)} == set(
            RESULT_TOPIC_JOBS
        )

    monkeypatch.setattr(kafka_results, "ensure_result_topic", fail_or_ensure)
    monkeypatch.setattr(topic_job, "DENIAL_RETRY_INTERVAL_S", 0.5)
    await harness.send(make_visit(["ana", "ben"]))
    async with harness.run_crowd_stage():
        await harness.wait_until_caught_up()
        await harness.send_command("erasure", "ana")
        await harness.wait_until_caught_up()
        errors[0] = ServiceUnavailableError("Kafka is unavailable")
        await asyncio.sleep(0.6)
        await harness.send(make_visit(["cy"]))
        await wait_until(are_other_jobs_caught_up, 30)
        errors.clear()
        rows, _ = await harness.assert_topics_match_export()
    assert {device for _, device, _ in rows} == {"ben", "cy"}
    assert caplog.text.count(f"No results are written to topic {harness.topics[0]}") == 1


def test_documented_configuration_is_the_topics():
    (block,) = read_code_blocks("kafka.md", "Accounts", "properties")
    assert dict(line.split("=") for line in block.split()) == RESULT_CONFIG
