"""The fault suite: a fleet sends samples while faults are injected into every process.

The seed determines the samples, the faults and their durations, but their exact timing depends on
the scheduler. Most faults wait until processing has resumed; the rest occur during a recovery.
"""

import asyncio
import contextlib
import itertools
import random
import resource
import signal
import time
from functools import partial

import polars as pl

from simulator import Simulation
from stream_processor.model.samples import add_missing_columns
from stream_processor.queries.status import read_pipeline_status
from tests.support.pipeline_harness import START_MS
from tests.support.process_harness import FAILOVER_S, RECOVERY_TIMEOUT_S, ProcessHarness

PHONE_COUNT = 60
STEP_MS, STEP_INTERVAL_S = 300_000, 0.15
INITIAL_STEP_COUNT = 150  # half a day, so that even a short run has POIs to compare
MAX_PROCESSOR_COUNT = 3


async def run_faults(directory, *, uses_kafka, seed, count=None):
    """Inject `count` faults, or one of each kind, check the results and return the counters."""
    rng, start_s = random.Random(seed), time.monotonic()
    async with ProcessHarness(directory, uses_kafka=uses_kafka) as harness:
        injector = FaultInjector(harness, rng)
        faults = injector.build_faults()
        rounds = (rng.sample(list(faults), len(faults)) for _ in itertools.count())
        fleet = asyncio.create_task(_send_fleet_samples(harness, seed))
        for index, name in enumerate(
            itertools.islice(itertools.chain.from_iterable(rounds), count or len(faults))
        ):
            if index == 0 or rng.random() < 0.7:
                await injector.wait_for_progress()
            await asyncio.sleep(rng.uniform(0, STEP_INTERVAL_S))
            print(f"{time.monotonic() - start_s:4.0f} s  {index + 1}: {name}")
            await faults[name]()
        assert not fleet.done(), fleet.exception()
        fleet.cancel()
        expected = await harness.assert_matches_replay()
        assert all(len(table) for table in (expected.stays, expected.pois, expected.noise))
        assert (await read_pipeline_status(harness.store))["recent_gaps"] == []
        return await harness.read_counters()


async def _send_fleet_samples(harness, seed):
    """Send the fleet's samples forever. About 5% are delayed until after newer ones."""
    rng, simulation = random.Random(seed), Simulation(PHONE_COUNT, seed, START_MS)
    delayed_batches = []
    boundaries_ms = (START_MS + step * STEP_MS for step in itertools.count(INITIAL_STEP_COUNT))
    for start_ms, end_ms in itertools.pairwise(itertools.chain([START_MS], boundaries_ms)):
        samples = add_missing_columns(simulation.samples(start_ms, end_ms))
        is_delayed = pl.col("device").hash(seed + start_ms) % 20 == 0
        delayed_batches.append(samples.filter(is_delayed))
        harness.send_samples(samples.filter(~is_delayed))
        if rng.random() < 0.1:
            harness.send_samples(pl.concat(delayed_batches))
            delayed_batches.clear()
        await asyncio.sleep(STEP_INTERVAL_S)


class FaultInjector:
    """Injects faults into a `ProcessHarness`. `rng` selects processes and durations."""

    def __init__(self, harness, rng):
        self.harness, self.rng = harness, rng

    def build_faults(self):
        """Return the coroutine function that injects each kind of fault, by name."""
        harness = self.harness
        processes = {"the agent": harness.agent, "the bridge": harness.bridge, **harness.servers}
        faults = {
            f"kill {name}": partial(self.kill_process, process)
            for name, process in processes.items()
        }
        faults |= {
            "kill a processor": lambda: self.kill_process(self.rng.choice(harness.processors)),
            "add a processor": self.add_processor,
            "remove a processor": self.remove_processor,
            "suspend a processor": self.suspend_processor,
            "drop the reply to a device commit": partial(self.drop_reply, b"accepted"),
            "drop the reply to a crowd commit": partial(self.drop_reply, b"XCOUNTED"),
            "fill Redis": self.fill_redis,
            "expire the log and restart Redis": self.expire_log_and_restart_redis,
            "kill the archive while it writes": self.kill_archive_while_writing,
        }
        if "Kafka" in harness.servers:  # a Redis Stream would lose its unarchived samples
            faults["empty Redis"] = self.empty_redis
        if hasattr(resource, "prlimit"):
            for name in sorted(harness.servers.keys() - {"Mosquitto"}):
                faults[f"fill {name}'s disk"] = partial(self.fill_disk, harness.servers[name])
        return faults

    async def wait_for_progress(self):
        """Wait until the count of accepted samples changes."""
        counts = set()

        async def has_progressed():
            counts.add((await self.harness.read_counters())["accepted"])
            return len(counts) > 1

        await self.harness.wait_until(has_progressed)

    @contextlib.asynccontextmanager
    async def restart_on_exit(self, process):
        """Let the block terminate `process`, and restart it after a random delay."""
        self.harness.expected_stopped.add(process)
        yield
        await asyncio.sleep(self.rng.uniform(0, 1))
        await asyncio.to_thread(process.start)
        self.harness.expected_stopped.remove(process)

    async def kill_process(self, process):
        async with self.restart_on_exit(process):
            process.kill()

    async def fill_disk(self, server):
        """Limit the server's file size so that it exits, then restart it without the limit."""

        async def has_exited():
            return not server.is_running

        async with self.restart_on_exit(server):
            resource.prlimit(server.child.pid, resource.RLIMIT_CORE, (0, 0))
            resource.prlimit(server.child.pid, resource.RLIMIT_FSIZE, (1, 1))
            await self.harness.wait_until(has_exited)

    async def add_processor(self):
        if len(self.harness.processors) == MAX_PROCESSOR_COUNT:
            await self.remove_processor()
        self.harness.add_processor()

    async def remove_processor(self):
        if len(self.harness.processors) == 1:
            self.harness.add_processor()
        processor = self.harness.processors.pop(
            self.rng.randrange(len(self.harness.processors) - 1)
        )
        await asyncio.to_thread(processor.stop)

    async def suspend_processor(self):
        """Suspend the oldest processor until another takes over, and resume it with stale state."""
        await self.wait_for_progress()
        processor = self.harness.processors[0]
        processor.child.send_signal(signal.SIGSTOP)
        if len(self.harness.processors) == 1:
            self.harness.add_processor()
        await asyncio.sleep(2 * FAILOVER_S)
        await self.wait_for_progress()
        processor.child.send_signal(signal.SIGCONT)

    async def drop_reply(self, request_pattern):
        proxy = self.harness.proxy

        async def is_dropped():
            return proxy.drop_reply_pattern is None

        proxy.drop_reply_pattern = request_pattern
        await self.harness.wait_until(is_dropped)

    async def fill_redis(self):
        await self.wait_for_progress()
        redis = self.harness.store.client
        await redis.config_set("maxmemory", 1)
        initial_counters = await self.harness.read_counters()
        await asyncio.sleep(self.rng.uniform(0.5, 1.5))
        if "Kafka" in self.harness.servers:  # a Redis Stream is still drained
            assert await self.harness.read_counters() == initial_counters
        await redis.config_set("maxmemory", 0)

    async def kill_archive_while_writing(self):
        """Kill every processor while a file is incomplete, or is not in a manifest yet."""
        tables = self.harness.stack.directory / "history/hubbub/tables"
        known_paths = set(tables.glob("*/*/*"))

        def wait_for_new_file():
            deadline = time.monotonic() + RECOVERY_TIMEOUT_S
            while not set(tables.glob("*/*/*")) - known_paths:
                assert time.monotonic() < deadline
                time.sleep(0.001)
            for processor in self.harness.processors:
                processor.kill()

        await asyncio.to_thread(wait_for_new_file)
        for processor in self.harness.processors:
            processor.start()

    async def empty_redis(self):
        await self.wait_for_progress()
        await self.harness.store.client.flushall()

    async def expire_log_and_restart_redis(self):
        """The archived records are deleted, so a replay of the log cannot restore the results."""
        await self.wait_for_progress()
        await self.harness.delete_archived_records()
        await self.kill_process(self.harness.servers["Redis"])
