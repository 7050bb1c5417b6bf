"""Redis is a cache: the history restores it, moves it, and lets the jobs resume."""

import copy
import re
import shutil
from pathlib import Path

import duckdb
import polars as pl
import pytest

from edge_agent.errors import HubbubError
from stream_processor.analytics.operators.pois import PoiOperator
from stream_processor.messaging.memory_log import MemoryLog
from stream_processor.model.jobs import JOB_NAMES
from stream_processor.pipeline.crowd import runner
from stream_processor.pipeline.crowd.jobs import JOB_TYPES
from stream_processor.queries.status import read_pipeline_status
from stream_processor.services.backup import restore_backup, write_backup
from stream_processor.services.enrollment import add_devices
from stream_processor.storage import keys
from stream_processor.storage.repositories.credentials import CredentialRepository
from tests.support.pipeline_harness import (
    DEVICE_TABLES,
    START_MS,
    PipelineHarness,
    assert_published,
    assert_same_results,
    run_replay,
    simulate_samples,
)


def split_by_time(samples):
    """Return the first two thirds of `samples`, and the rest."""
    samples = samples.sort("time", maintain_order=True)
    return samples[: 2 * len(samples) // 3], samples[2 * len(samples) // 3 :]


def expire_log(harness):
    for partition, records in enumerate(harness.log.records):
        harness.log.first_offsets[partition] += len(records)
        records.clear()


async def test_everything_returns_after_redis_is_emptied_and_the_log_has_expired():
    samples, harness = simulate_samples(80, 1), PipelineHarness(partitions=2)
    first, second = split_by_time(samples)
    await harness.send(first.gather_every(2))
    await harness.send(first)  # half of them are late
    device = samples["device"][0]
    await harness.send_command("correction", device, time=START_MS / 1000 + 3600, indoor=False)
    await harness.send_command("pin", device, offset_db=4.0)
    await harness.send_command("offer", device, time=START_MS / 1000, price=2.0)
    secrets = await add_devices(harness.store, None, ["ana"], replace=False, output_secrets=len)
    before = await harness.query_caught_up_results()
    hashes = {key: await harness.store.read_hash(key) for key in keys.DURABLE_HASHES - {keys.META}}
    states = [await harness.store.read_hash(keys.build_states_key(p)) for p in range(2)]

    expire_log(harness)
    await harness.store.delete_all()
    harness.restart_device_stage()
    await harness.drain_log()
    assert {key: await harness.store.read_hash(key) for key in hashes} == hashes
    assert [await harness.store.read_hash(keys.build_states_key(p)) for p in range(2)] == states
    assert await CredentialRepository(harness.store).verify_secret("ana", secrets["ana"])
    after = await harness.query_caught_up_results()
    assert_same_results(after, before)
    assert after.pois["poi"].equals(before.pois["poi"])
    await assert_published(harness.store, before)

    await harness.send(second)
    assert_same_results(await harness.query_results(), run_replay(samples), ["trips", "pois"])
    assert (await harness.read_counters())["accepted"] == len(samples)
    assert (await read_pipeline_status(harness.store))["recent_gaps"] == []


async def test_a_device_that_has_been_silent_for_months_keeps_its_state():
    harness = PipelineHarness()
    await harness.send(simulate_samples(3, 2.5))
    states = await harness.store.read_hash(keys.build_states_key(0))
    for day_count in (5, 5, 100):
        await harness.advance_days(day_count)
    await harness.query_caught_up_results()
    assert "samples" not in harness.list_stored_tables()
    await harness.store.delete_all()
    await harness.advance_days(0)
    assert await harness.store.read_hash(keys.build_states_key(0)) == states


async def test_the_history_replaces_a_redis_that_was_rolled_back():
    samples, harness = simulate_samples(3, 2.5), PipelineHarness()
    first, second = split_by_time(samples)
    await harness.send(first)
    old_state = copy.deepcopy((harness.store._hashes, harness.store._streams))
    await harness.send(second)
    await harness.query_caught_up_results()
    expire_log(harness)
    harness.store._hashes, harness.store._streams = old_state
    await harness.drain_log()
    assert_same_results(await harness.query_results(), run_replay(samples), DEVICE_TABLES)
    assert (await harness.read_counters())["accepted"] == len(samples)


async def test_a_missing_history_is_an_error_and_never_an_empty_result():
    harness = PipelineHarness()
    await harness.send(simulate_samples(3, 2.5))
    await harness.query_caught_up_results()
    shutil.rmtree(harness.store.history_path)
    with pytest.raises(HubbubError, match="set data_directory"):
        await harness.query_results()


async def test_a_backup_continues_on_another_deployment(tmp_path):
    samples, source, path = simulate_samples(3, 2.5), PipelineHarness(), tmp_path / "city.tar"
    first, second = split_by_time(samples)
    await source.send(first)
    await write_backup(source.store, "hubbub", path)
    assert path.stat().st_mode & 0o077 == 0

    target = PipelineHarness(partitions=3)
    (truncated_path := tmp_path / "truncated.tar").write_bytes(path.read_bytes()[:20_000])
    with pytest.raises(HubbubError, match="truncated"):
        await restore_backup(target.store, target.log, truncated_path)
    await restore_backup(target.store, target.log, path)
    with pytest.raises(HubbubError, match="has the namespace already"):
        await restore_backup(target.store, MemoryLog(), path)
    await target.send(second.vstack(first[:50]))
    assert_same_results(await target.query_results(), run_replay(samples), DEVICE_TABLES)
    assert (await target.read_counters())["accepted"] == len(samples)
    assert (await read_pipeline_status(target.store))["recent_gaps"] == []


async def test_a_restarted_job_reads_only_what_follows_its_checkpoint(monkeypatch):
    monkeypatch.setattr(runner, "FIRST_CHECKPOINT_DELAY_S", 0)
    samples, harness = simulate_samples(80, 1), PipelineHarness()
    last_device = pl.col("device") == samples["device"].max()
    await harness.send(samples.filter(~last_device))
    await harness.query_caught_up_results()
    await harness.send(samples.filter(last_device))

    applied_keys, apply_visits = set(), PoiOperator._apply_visits

    def record_visits(operator, event):
        applied_keys.update(event.stays["device"].tolist())
        apply_visits(operator, event)

    monkeypatch.setattr(PoiOperator, "_apply_visits", record_visits)
    async with harness.run_crowd_stage():
        await harness.wait_until_caught_up()
    assert len(applied_keys) == 1
    await assert_published(harness.store, run_replay(samples))
    assert tuple(JOB_TYPES) == JOB_NAMES


async def test_the_documented_queries_give_the_samples_and_the_current_stays():
    samples, harness = simulate_samples(3, 2.5), PipelineHarness()
    for chunk in (samples.gather_every(2), samples):
        await harness.send(chunk)
        results = await harness.query_caught_up_results()
    page = (Path(__file__).parents[2] / "docs/history.md").read_text()
    page = page.replace("hubbub-data/hubbub", str(harness.store.history_path))
    counts, stays = (duckdb.sql(sql).pl() for sql in re.findall(r"```sql\n(.*?)```", page, re.S))
    assert (
        counts["sample_count"].to_list()
        == samples.group_by("device").len().sort("device")["len"].to_list()
    )
    expected = results.stays.sort("device", "start")
    for frame in (stays, expected):
        frame.replace_column(frame.columns.index("end"), frame["end"].dt.epoch("ms"))
    assert stays["device", "end"].equals(expected["device", "end"])
