"""The same samples give the same results, whatever the order, batches, partitions or crashes."""

import asyncio
import random

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_processor.model.localtime import DAY_MS
from stream_processor.model.log_records import encode_log_record
from stream_processor.model.time_range import TimeRange
from stream_processor.pipeline.device.stage import DeviceStage
from stream_processor.runtime.errors import ServiceUnavailableError
from stream_processor.settings import Settings, load_settings
from stream_processor.storage import keys
from stream_processor.storage.memory import MemoryStore
from tests.support.pipeline_harness import (
    DEVICE_TABLES,
    START_MS,
    PipelineHarness,
    assert_published,
    assert_same_results,
    make_sample_table,
    run_replay,
    simulate_samples,
    wait_until,
)


def split_and_shuffle(samples, rng, chunk_count):
    """Split `samples` into chunks, repeat a third of them, and shuffle the result."""
    bounds = sorted(rng.sample(range(1, len(samples)), chunk_count - 1))
    chunks = [samples[a:b] for a, b in zip([0, *bounds], [*bounds, len(samples)], strict=True)]
    chunks += rng.sample(chunks, chunk_count // 3)
    rng.shuffle(chunks)
    return chunks


@settings(max_examples=12)
@given(
    seed=st.integers(0, 1000),
    chunk_count=st.integers(1, 12),
    partitions=st.sampled_from([1, 3]),
    is_shuffled=st.booleans(),
    timezone=st.sampled_from(["UTC", "Asia/Kolkata"]),
)
def test_device_results_do_not_depend_on_delivery(
    seed, chunk_count, partitions, is_shuffled, timezone
):
    samples, rng = simulate_samples(3, 2.5), random.Random(seed)
    harness = PipelineHarness(Settings(timezone=timezone), partitions)
    chunks = split_and_shuffle(
        samples.sample(fraction=1, shuffle=is_shuffled, seed=seed), rng, chunk_count
    )

    async def send_chunks():
        for chunk in chunks:
            await harness.send(chunk)
            if rng.random() < 0.3:
                harness.restart_device_stage()
        return await harness.query_results()

    actual = asyncio.run(send_chunks())
    assert_same_results(actual, run_replay(samples, harness.settings), DEVICE_TABLES)
    assert actual.summary["accepted"] == len(samples)
    assert actual.summary["read"] == sum(map(len, chunks))


@pytest.mark.parametrize(
    "overrides", [{}, {"noise.window_s": 900, "timezone": "Asia/Kolkata", "stays.preset": "paper"}]
)
async def test_crowd_results_do_not_depend_on_delivery(overrides):
    samples, harness = (
        simulate_samples(80, 1),
        PipelineHarness(load_settings(overrides), partitions=3),
    )
    chunks = split_and_shuffle(samples, random.Random(0), 6)
    for chunk_group in (chunks[:4], chunks[4:]):
        async with harness.run_crowd_stage():
            for chunk in chunk_group:
                await harness.send(chunk)
            await harness.wait_until_caught_up()
    expected = run_replay(samples, harness.settings)
    assert min(len(expected.pois), len(expected.noise), len(expected.noise_map)) > 0
    await assert_published(harness.store, expected)
    assert_same_results(await harness.query_caught_up_results(), expected)
    noon = TimeRange(START_MS + DAY_MS // 2, START_MS + DAY_MS * 3 // 4)
    assert_same_results(
        await harness.query_caught_up_results(noon),
        run_replay(samples, harness.settings, noon),
    )


async def test_the_current_window_is_published_as_readings_arrive():
    harness = PipelineHarness()
    harness.clock.now_ms = START_MS + 200_000
    colocated = [
        {"device": f"p{n}", "time": 10 + n, "lat": 48.85, "lon": 2.35, "noise_db": 60.0 + n / 10}
        for n in range(10)
    ]
    async with harness.run_crowd_stage():
        for count in (4, 5, 10):
            await harness.send(make_sample_table(colocated[:count]))
            await harness.wait_until_caught_up()
            await assert_published(harness.store, run_replay(make_sample_table(colocated[:count])))
    assert (await harness.query_caught_up_results()).noise["devices"].to_list() == [10]


async def test_readings_of_a_stuck_microphone_are_retracted():
    rows = [
        {
            "device": f"p{n}",
            "time": 82_800 + 300 * slot,
            "lat": 48.85,
            "lon": 2.35,
            "noise_db": 61.0,
        }
        for slot in range(36)
        for n in range(5)
    ]
    harness = PipelineHarness()
    await harness.send(make_sample_table(rows[:30]))
    assert len((await harness.query_caught_up_results()).noise) == 6
    for start in range(30, len(rows), 5):
        await harness.send(make_sample_table(rows[start : start + 5]))
    actual = await harness.query_caught_up_results()
    assert actual.noise.is_empty()
    assert_same_results(actual, run_replay(make_sample_table(rows)))
    await assert_published(harness.store, actual)


async def test_the_first_of_two_samples_with_the_same_time_is_kept():
    hour = [{"device": "a", "time": 300 * n, "lat": 48.85, "lon": 2.35} for n in range(13)]
    repeated = [row | {"lat": 10.0, "label": "Cafe"} for row in hour]
    for deliveries in ([hour, repeated], [hour + repeated]):
        harness = PipelineHarness(load_settings({"privacy.min_devices": 1, "timezone": "UTC"}))
        for rows in deliveries:
            await harness.send(make_sample_table(rows))
        actual = await harness.query_results()
        assert actual.stays["lat"].to_list() == [48.85]
        assert (actual.summary["accepted"], actual.summary["duplicates"]) == (13, 13)
        assert_same_results(
            actual, run_replay(make_sample_table(hour + repeated), harness.settings)
        )


class ReplyLosingStore(MemoryStore):
    """Every third commit is applied, and then raises as if its reply had been lost."""

    commit_count = 0

    async def commit(self, writes, checks=()):
        is_committed = await super().commit(writes, checks)
        self.commit_count += 1
        if self.commit_count % 3 == 0:
            raise ServiceUnavailableError("no reply")
        return is_committed


async def test_a_lost_reply_counts_nothing_twice():
    samples, harness = simulate_samples(3, 2.5), PipelineHarness(store=ReplyLosingStore())
    lost_reply_count = 0
    for chunk in samples.iter_slices(200):
        await harness.append(chunk)
        while True:
            try:
                await harness.drain_log()
                break
            except ServiceUnavailableError:
                lost_reply_count += 1
    actual = await harness.query_results()
    assert lost_reply_count > 3
    assert (actual.summary["accepted"], actual.summary["duplicates"]) == (len(samples), 0)
    assert_same_results(actual, run_replay(samples), DEVICE_TABLES)


async def test_a_stale_processor_cannot_commit():
    samples, harness = simulate_samples(3, 2.5), PipelineHarness()
    other_stage = DeviceStage(harness.log, harness.store, harness.settings, harness.clock)
    consumer = await harness.log.open_consumer(shared=True)
    for index, chunk in enumerate(samples.iter_slices(300)):
        await harness.append(chunk)
        steps = [harness.run_step, lambda: other_stage.run_step(consumer)]
        for step in 2 * (steps if index % 2 else steps[::-1]):
            await step()
    await harness.drain_log()
    actual = await harness.query_results()
    assert (actual.summary["accepted"], actual.summary["duplicates"]) == (len(samples), 0)
    assert_same_results(actual, run_replay(samples), DEVICE_TABLES)


POISON_RECORDS = [
    b"",
    b"\xff\xfe",
    b"not json",
    b"[1, 2]",
    b"7",
    b'{"v": 1}\n{"v": 1}',
    b'{"v": 1, "kind": "unknown", "received": 1, "device": "a"}',
    b'{"v": 1, "kind": "tally", "received": 1, "device": "a"}',
    b'{"v": 1, "kind": "sample", "received": 1, "device": "a", "lat": {"deep": []}}',
    b'{"v": 1, "kind": "sample", "received": 1800000000000, "device": "a", "time": 1e300}',
    b'{"v": 1, "kind": "correction", "received": 1800000000000, "device": "a"}',
    b"[" * 100_000,
    b'{"v": 1, "x": ' + b"[" * 100_000,
]


async def test_a_poison_record_does_not_affect_valid_records():
    samples, harness = simulate_samples(3, 2.5), PipelineHarness()
    for chunk, poison in zip(
        samples.iter_slices(len(samples) // len(POISON_RECORDS) + 1), POISON_RECORDS, strict=True
    ):
        await harness.append(chunk)
        await harness.log.append([("a", poison)])
    await harness.drain_log()
    actual = await harness.query_results()
    assert (actual.summary["accepted"], actual.summary["rejected"]) == (
        len(samples),
        len(POISON_RECORDS),
    )
    assert "invalid_log_record" in harness.get_dead_letter_codes()
    assert_same_results(actual, run_replay(samples), DEVICE_TABLES)


async def test_corrections_and_overrides_are_applied_from_the_log():
    samples, harness = simulate_samples(3, 2.5), PipelineHarness()
    await harness.send(samples)
    stay = (await harness.query_results()).stays.filter(pl.col("indoor") > 0.5).row(0, named=True)
    during_s = stay["start"].timestamp() + 60
    for indoor in (False, True, False):
        harness.clock.now_ms += 1
        correction = {"time": during_s, "indoor": indoor}
        await harness.log.append(
            [encode_log_record("correction", stay["device"], harness.clock.now_ms, correction)]
        )
    await harness.send_command("pin", stay["device"], offset_db=-3.5)
    actual = await harness.query_caught_up_results()
    assert actual.stays.filter(device=stay["device"], start=stay["start"])["outdoor"].item() == 1
    assert actual.calibration.filter("pinned").select("device", "offset_db").rows() == [
        (stay["device"], -3.5)
    ]


def test_a_period_without_a_night_does_not_show_a_home():
    def compute_pois(first_hour, period):
        slots = range(first_hour * 12, 17 * 12)
        rows = [
            {"device": f"p{n}", "time": 300 * slot, "lat": 48.85, "lon": 2.35 + lon_offset}
            for n in range(6)
            for slot in slots
            for lon_offset in [0.03 * (n + 1) if 96 <= slot < 144 or slot >= 192 else 0]
        ]
        return run_replay(make_sample_table(rows), period=period).pois

    afternoon = TimeRange(START_MS + DAY_MS * 13 // 24, START_MS + DAY_MS)
    assert len(compute_pois(8, afternoon)) == 1
    assert compute_pois(0, afternoon).is_empty()


async def test_an_alert_is_raised_when_its_slots_end_without_another_sample():
    rng = random.Random(0)
    rows = [
        {"device": f"p{n}", "time": 300 * slot + n, "lat": 48.85, "lon": 2.35, "noise_db": level}
        for slot in range(24)
        for n in range(8)
        for level in [rng.gauss(60 if slot < 22 else 75, 1)]
    ]
    harness = PipelineHarness()
    harness.clock.now_ms = START_MS + 7_100_000
    async with harness.run_crowd_stage():
        await harness.send(make_sample_table(rows))
        await harness.wait_until_caught_up()
        assert await harness.store.read_hash(keys.build_view_key("alerts")) == {}
        harness.clock.now_ms += 300_000
        await wait_until(lambda: harness.store.read_hash(keys.build_view_key("alerts")))
    published = await harness.store.read_hash(keys.build_view_key("alerts"))
    assert list(published) == run_replay(make_sample_table(rows)).alerts["alert"].to_list()
