"""A pipeline that a test runs step by step, and comparisons with a replay."""

import asyncio
import functools
import json
from contextlib import asynccontextmanager
from dataclasses import fields

import polars as pl
from polars.testing import assert_frame_equal

from simulator import Simulation
from stream_processor.analytics.device.exposure_revision import LEVEL_COLUMNS
from stream_processor.batch.playback import to_wire_samples
from stream_processor.batch.replay import replay_batches
from stream_processor.formats import REJECTED_COLUMNS, SampleBatch
from stream_processor.messaging.memory_log import MemoryLog
from stream_processor.model.localtime import DAY_MS
from stream_processor.model.log_records import encode_log_record
from stream_processor.model.samples import SAMPLE_COLUMNS, add_missing_columns
from stream_processor.model.time_range import ALL_TIME
from stream_processor.model.timezones import find_timezone
from stream_processor.pipeline.crowd.stage import CrowdStage
from stream_processor.pipeline.device.stage import DeviceStage
from stream_processor.queries.export import query_results
from stream_processor.queries.status import (
    is_caught_up,
    is_device_stage_caught_up,
    read_pipeline_status,
)
from stream_processor.runtime.clock import Clock
from stream_processor.settings import Settings
from stream_processor.settings.timezone import apply_default_timezone
from stream_processor.storage import keys
from stream_processor.storage.memory import MemoryStore
from stream_processor.storage.repositories.jobs import JobRepository
from stream_processor.storage.repositories.namespace import NamespaceRepository
from stream_processor.storage.repositories.status import StatusRepository
from stream_processor.views.features import encode_features, encode_windows

START_MS = 1_772_409_600_000  # a Monday, at midnight UTC
DEVICE_TABLES = ("stays", "places", "trips", "legs", "mobility", "exposure")


@functools.cache
def simulate_samples(phones, days, seed=1):
    samples = Simulation(phones, seed, START_MS).samples(START_MS, START_MS + int(days * DAY_MS))
    return add_missing_columns(samples).unique(["device", "time"], maintain_order=True)


def make_sample_table(rows):
    """Convert `rows`, whose `time` is in seconds after START_MS, to a sample table."""
    converted = [row | {"time": START_MS + round(row["time"] * 1000)} for row in rows]
    return pl.DataFrame(converted, SAMPLE_COLUMNS)


def make_sample_batch(samples):
    return SampleBatch(samples, REJECTED_COLUMNS.to_frame(), [], 0)


def run_replay(samples, settings=None, period=ALL_TIME):
    settings = apply_default_timezone(settings or Settings(), find_timezone(samples))
    return replay_batches([make_sample_batch(samples)], settings, period)


def assert_same_results(actual, expected, names=None):
    """Compare the tables in `names`, or all. POI ids and alerts depend on the order of arrival."""
    all_names = [f.name for f in fields(expected) if f.name not in ("summary", "alerts")]
    for name in names or all_names:
        actual_table, expected_table = getattr(actual, name), getattr(expected, name)
        if expected_table is None:
            assert actual_table is None, name
            continue
        if name == "pois":
            actual_table, expected_table = (
                pois.drop("poi").sort("lat", "lon") for pois in (actual_table, expected_table)
            )
        if name == "exposure" and names and "calibration" not in names:
            tables = map(remove_calibration, (actual_table, expected_table))
            assert_frame_equal(*tables, check_exact=True)
        else:
            assert_frame_equal(actual_table, expected_table, check_exact=True)


def remove_calibration(exposure):
    levels = pl.col(LEVEL_COLUMNS) - pl.col("offset_db").fill_null(0)
    return exposure.with_columns(levels.round(2)).drop("offset_db")


def assert_similar_cells(actual, expected, tolerance_db=0.5):
    """Compare two maps of the same readings, of which different days have been finalized."""
    columns = ["cell", "laeq_db", "l50_db", "lden_db", "withheld"]
    assert_frame_equal(actual[columns], expected[columns], abs_tol=tolerance_db)


async def assert_published(store, expected):
    """Check that the public views hold the `expected` results."""
    assert await store.read_hash(keys.build_view_key("cells")) == encode_features(
        expected.noise_map, "cell"
    )
    assert await store.read_hash(keys.build_view_key("noise")) == encode_windows(expected.noise)

    def list_without_ids(pois):
        properties = [json.loads(poi)["properties"] | {"poi": None} for poi in pois.values()]
        return sorted(properties, key=lambda poi: (poi["lat"], poi["lon"]))

    published = await store.read_hash(keys.build_view_key("pois"))
    assert list_without_ids(published) == list_without_ids(encode_features(expected.pois, "poi"))


async def export_results(store, settings):
    """Return the results with the namespace's configuration, as `hubbub export` does."""
    return await query_results(store, await NamespaceRepository(store).resolve_settings(settings))


async def wait_until(condition, timeout_s=120):
    async with asyncio.timeout(timeout_s):
        while not await condition():  # noqa: ASYNC110
            await asyncio.sleep(0.05)


class ManualClock(Clock):
    def __init__(self, now_ms):
        self.now_ms = now_ms

    def get_time_ms(self):
        return self.now_ms


class PipelineHarness:
    """Both stages in this process, on a log in memory. Set `clock.now_ms` to move the date."""

    def __init__(self, settings=None, partitions=1, store=None):
        self.settings = settings or Settings()
        self.log, self.store = MemoryLog(partitions), store or MemoryStore()
        self.clock = ManualClock(START_MS + 5 * DAY_MS)
        self.restart_device_stage()

    def restart_device_stage(self):
        self._device_stage = DeviceStage(self.log, self.store, self.settings, self.clock)
        self._consumer = None

    async def append(self, samples):
        await self.log.append(
            [
                encode_log_record("sample", device, self.clock.now_ms, fields)
                for device, fields in to_wire_samples(samples)
            ]
        )

    async def send(self, samples):
        await self.append(samples)
        await self.drain_log()

    async def send_command(self, kind, device, **fields):
        await self.log.append([encode_log_record(kind, device, self.clock.now_ms, fields)])
        await self.drain_log()

    async def run_step(self):
        self._consumer = self._consumer or await self.log.open_consumer(shared=True)
        await self._device_stage.run_step(self._consumer)

    async def drain_log(self):
        while not await is_device_stage_caught_up(self.store, self.log):
            await self.run_step()

    async def advance_days(self, day_count):
        """Move the clock, and run the device stage's retention."""
        self.clock.now_ms += day_count * DAY_MS
        self.restart_device_stage()
        while await self._read_retention_day() != self.clock.now_ms // DAY_MS:
            await self.run_step()

    async def _read_retention_day(self):
        return min(await StatusRepository(self.store).read_retention_days(self.log.partitions))

    @asynccontextmanager
    async def run_crowd_stage(self):
        stop = asyncio.Event()
        self._crowd_start_ms = self.clock.now_ms = self.clock.now_ms + 1
        stage = CrowdStage(self.log, self.store, self.settings, self.clock)
        self._crowd_task = asyncio.create_task(stage.run(stop))
        try:
            yield
        finally:
            stop.set()
            await self._crowd_task

    async def wait_until_caught_up(self):
        """Wait until every job of the running crowd stage has started, and has no work left."""

        async def is_current():
            assert not self._crowd_task.done(), self._crowd_task.exception()
            jobs = (await JobRepository(self.store).read_progress()).jobs.values()
            has_started = all(job.heartbeat_s >= self._crowd_start_ms / 1000 for job in jobs)
            return has_started and await is_caught_up(self.store, self.log)

        await wait_until(is_current)

    async def query_caught_up_results(self, period=ALL_TIME):
        async with self.run_crowd_stage():
            await self.wait_until_caught_up()
        return await self.query_results(period)

    async def query_results(self, period=ALL_TIME):
        settings = await NamespaceRepository(self.store).resolve_settings(self.settings)
        return await query_results(self.store, settings, period)

    def list_stored_tables(self):
        return {path.parts[-3] for path in self.store.history_path.glob("tables/*/*/*.parquet")}

    async def read_counters(self):
        return (await read_pipeline_status(self.store))["counters"]

    def get_dead_letter_codes(self):
        return [json.loads(dead_letter)["code"] for dead_letter in self.log.dead_letters]
