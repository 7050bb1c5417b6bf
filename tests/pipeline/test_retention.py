"""Retention, erasure and stored format versions."""

import json
from dataclasses import replace

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from edge_agent.errors import HubbubError
from stream_processor.messaging.memory_log import MemoryLog
from stream_processor.model.localtime import DAY_MS
from stream_processor.model.log_records import encode_log_record
from stream_processor.model.records import compute_device_key
from stream_processor.model.time_range import TimeRange
from stream_processor.queries.status import read_pipeline_status
from stream_processor.storage import keys
from stream_processor.storage.base import WriteBatch
from stream_processor.storage.repositories.bundle import Repositories
from tests.support.pipeline_harness import (
    DEVICE_TABLES,
    START_MS,
    PipelineHarness,
    assert_published,
    assert_same_results,
    assert_similar_cells,
    make_sample_table,
    run_replay,
    simulate_samples,
)


def list_stored_keys(store):
    """Return every non-empty key of a memory store, with its fields."""
    lists = {key: [] for key, items in (store._lists | store._streams).items() if items}
    return lists | {key: list(fields) for key, fields in store._hashes.items() if fields}


async def test_finalized_readings_give_the_same_results():
    harness = PipelineHarness(partitions=2)
    await harness.send(simulate_samples(80, 1))
    first_day = TimeRange(START_MS, START_MS + DAY_MS)
    before = await harness.query_caught_up_results(first_day)
    cells = await harness.store.read_hash(keys.build_view_key("cells"))

    await harness.advance_days(8)
    await harness.query_caught_up_results()
    assert "readings" in harness.list_stored_tables()
    assert "clusters" not in harness.list_stored_tables()

    await harness.advance_days(1)
    after = await harness.query_caught_up_results(first_day)
    assert_same_results(after, before, [*DEVICE_TABLES, "pois", "noise"])
    assert_similar_cells(after.noise_map, before.noise_map)
    assert_frame_equal(
        *(results.calibration.filter(pl.col("meetings") > 0) for results in (after, before))
    )
    assert harness.list_stored_tables() & {"readings", "clusters", "samples"} == {
        "clusters",
        "samples",
    }
    assert (
        (await harness.store.read_hash(keys.build_view_key("cells"))).keys()
        == cells.keys()
        != set()
    )
    await assert_published(
        harness.store, replace(await harness.query_results(), noise=after.noise.clear())
    )
    assert await harness.store.read_hash(keys.build_view_key("noise")) == {}


async def test_later_days_do_not_change_the_places_and_pois_of_a_period():
    samples, harness = simulate_samples(80, 5), PipelineHarness()
    is_early = samples["time"].cast(pl.Int64) < START_MS + 3 * DAY_MS
    first_day = TimeRange(START_MS, START_MS + DAY_MS)
    await harness.send(samples.filter(is_early))
    before = await harness.query_caught_up_results(first_day)
    await harness.send(samples.filter(~is_early))
    after = await harness.query_caught_up_results(first_day)

    assert len(before.pois) > 0
    assert after.pois.equals(before.pois)
    has_no_open_stay = ~pl.col("device").is_in(before.stays.filter("open")["device"].to_list())
    places = [actual.places.filter(has_no_open_stay).drop("role") for actual in (before, after)]
    assert places[0].equals(places[1])
    assert after.places["visits"].sum() == len(after.stays)


async def test_a_sample_from_before_its_devices_oldest_snapshot_is_a_dead_letter():
    measurement = {"lat": 48.85, "lon": 2.35, "noise_db": 60.0, "light_lux": 20_000.0}
    harness = PipelineHarness()
    await harness.send(make_sample_table([{"device": "a", "time": 600, **measurement}]))
    await harness.advance_days(9)
    await harness.query_caught_up_results()
    await harness.send(
        make_sample_table([{"device": name, "time": 300, **measurement} for name in "ab"])
    )
    actual = await harness.query_caught_up_results()
    assert harness.get_dead_letter_codes() == ["sample_expired"]
    assert actual.exposure["device"].to_list() == ["a", "b"]


@pytest.mark.parametrize("newest_first", [False, True])
async def test_a_backlog_of_weeks_gives_complete_device_results(newest_first):
    samples, harness = simulate_samples(1, 14), PipelineHarness()
    await harness.send(samples[:100])
    await harness.advance_days(20)
    for chunk in (samples[-1:], samples[100:-1]) if newest_first else (samples[100:],):
        await harness.send(chunk)
    assert_same_results(await harness.query_results(), run_replay(samples), DEVICE_TABLES)


async def test_an_archived_day_accepts_late_samples():
    samples, harness = simulate_samples(3, 2.5), PipelineHarness()
    for chunk in samples.gather_every(2).iter_slices(100):
        await harness.send(chunk)
    await harness.advance_days(1)
    await harness.query_caught_up_results()
    assert keys.CHANGE_BATCHES not in list_stored_keys(harness.store)
    await harness.send(samples)
    assert_same_results(await harness.query_results(), run_replay(samples), DEVICE_TABLES)


async def test_retention_deletes_all_results_and_an_export_reports_it():
    harness = PipelineHarness()
    await harness.send(simulate_samples(80, 1))
    await harness.advance_days(91)
    actual = await harness.query_caught_up_results()
    assert actual.pois.is_empty()
    assert "expired" not in actual.summary
    assert "samples" not in harness.list_stored_tables()
    await assert_published(harness.store, replace(actual, noise=actual.noise.clear()))
    await harness.advance_days(310)
    actual = await harness.query_caught_up_results()
    assert actual.stays.is_empty()
    assert actual.summary["expired"]["from"] == "2026-03-02"
    assert harness.list_stored_tables() == set()
    assert not any("states" in key or "frozen" in key for key in list_stored_keys(harness.store))


@pytest.mark.parametrize("in_one_batch", [False, True])
async def test_results_after_an_erasure_equal_a_replay_without_the_device(in_one_batch):
    samples, harness = simulate_samples(80, 1), PipelineHarness()
    name = run_replay(samples).calibration["device"][0]
    own, others = samples.filter(device=name), samples.filter(pl.col("device") != name)
    await harness.append(samples)
    if not in_one_batch:
        await harness.send_command("correction", name, time=START_MS / 1000 + 3600, indoor=False)
        await harness.send_command("pin", name, offset_db=4.0)
        await harness.query_caught_up_results()
    async with harness.run_crowd_stage():
        await harness.send_command("erasure", name)
        await harness.send(own)  # a late resend
        await harness.wait_until_caught_up()

    await assert_published(harness.store, run_replay(others))
    assert_same_results(await harness.query_caught_up_results(), run_replay(others))
    store, key = harness.store, compute_device_key(name)
    repositories = await Repositories.open(store)
    assert (await repositories.erasures.read_index()).get_cutoff_ms(name) >= START_MS + 5 * DAY_MS
    assert not any(
        k.endswith(f":{name}") or name in fields for k, fields in list_stored_keys(store).items()
    )
    state = await repositories.noise.read_state()
    assert key not in {*state.calibrations["device"].tolist(), *state.overrides_db}
    files = [pl.read_parquet(path) for path in store.history_path.rglob("*.parquet")]
    assert len(files) >= 4
    assert not any(key in rows["device_key"] for rows in files if "device_key" in rows)
    assert harness.get_dead_letter_codes() == []


async def test_samples_after_an_erasure_start_a_new_history():
    harness = PipelineHarness()
    hour = [{"device": "a", "time": 300 * n, "lat": 48.85, "lon": 2.35} for n in range(13)]
    await harness.send(make_sample_table(hour))
    await harness.send_command("erasure", "a")
    harness.clock.now_ms += 1
    later = make_sample_table([row | {"time": row["time"] + 5.5 * 86_400} for row in hour])
    await harness.send(later)
    assert_same_results(await harness.query_results(), run_replay(later), DEVICE_TABLES)


async def test_reading_the_log_again_does_not_repeat_an_erasure():
    harness = PipelineHarness()
    hour = [{"device": "a", "time": 300 * n, "lat": 48.85, "lon": 2.35} for n in range(13)]
    later = make_sample_table([row | {"time": row["time"] + 5.5 * 86_400} for row in hour])
    erasure = encode_log_record("erasure", "a", harness.clock.now_ms, {})
    await harness.log.append([erasure])
    harness.clock.now_ms += 1
    await harness.send(later)

    harness.log = MemoryLog()  # truncated after the erasure
    harness.restart_device_stage()
    await harness.log.append([erasure])
    await harness.drain_log()
    assert (await read_pipeline_status(harness.store))["gaps"]["replaced"] == 1
    assert_same_results(await harness.query_results(), run_replay(later), DEVICE_TABLES)


async def test_formats_from_a_newer_release_are_refused():
    harness = PipelineHarness()
    await harness.log.append([("a", json.dumps({"v": 2}).encode())])
    with pytest.raises(HubbubError, match="newer release"):
        await harness.drain_log()
    writes = WriteBatch()
    writes.set_fields(keys.META, {"format": 99})
    await harness.store.commit(writes)
    with pytest.raises(HubbubError, match="stored in format 99"):
        await harness.query_results()
