"""Runs the roles and an agent as child processes, on servers configured as in `make stack`."""

import asyncio
import contextlib
import itertools
import json
import sys
import time

import httpx
import polars as pl
import pytest
from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete

from deploy.servers import Kafka, Mosquitto, Process, Redis, find_free_port
from deploy.stack_config import Ports, StackConfig
from edge_agent.errors import HubbubError
from stream_processor.app.connections import open_log
from stream_processor.batch.playback import to_wire_samples
from stream_processor.messaging.kafka_client import build_connection_options
from stream_processor.queries.status import is_caught_up, read_pipeline_status
from stream_processor.runtime.errors import ServiceUnavailableError
from stream_processor.settings import Settings
from stream_processor.storage import keys
from stream_processor.storage.history.directory import HistoryDirectory
from stream_processor.storage.redis import RedisStore
from tests.support.cli import HUBBUB_COMMAND
from tests.support.pipeline_harness import (
    assert_published,
    assert_same_results,
    export_results,
    run_replay,
)

FAILOVER_S = 2
RECOVERY_TIMEOUT_S = 240  # covers numba compilation and an agent's resend backoff of up to 60 s


async def wait_for_json(process, url, predicate=bool, **request_options):
    """Poll `url` until its JSON satisfies `predicate`, and return it. Fail if `process` exits."""
    async with httpx.AsyncClient(trust_env=False) as client, asyncio.timeout(RECOVERY_TIMEOUT_S):
        while True:
            assert process.is_running, process.log.read_text()
            with contextlib.suppress(httpx.HTTPError):
                response = await client.get(url, **request_options)
                if predicate(body := response.raise_for_status().json()):
                    return body
            await asyncio.sleep(0.2)


def create_stack_config(directory, *, uses_kafka):
    """Return a `StackConfig` on free ports. Skip the test if a required server is missing."""
    for server in (Mosquitto, Redis, *[Kafka] * uses_kafka):
        if not server.is_installed():
            pytest.skip(f"{server.__name__} is not installed; `make servers` installs it")
    try:
        return StackConfig(directory, Ports(*(find_free_port() for _ in Ports._fields)), "hubbub")
    except HubbubError as error:
        pytest.skip(str(error))


class ProcessHarness:
    """An agent, a bridge and processors. Without `uses_kafka`, the log is a Redis Stream."""

    def __init__(self, directory, *, uses_kafka):
        self.directory, self.stack = (
            directory,
            create_stack_config(directory, uses_kafka=uses_kafka),
        )
        self.servers = {"Mosquitto": self.stack.mosquitto, "Redis": self.stack.redis}
        self.environment = self.stack.environment | {"HUBBUB_FAILOVER_S": str(FAILOVER_S)}
        if uses_kafka:
            self.servers["Kafka"] = self.stack.kafka
        else:
            self.environment["HUBBUB_KAFKA"] = ""
        urls = {name: self.environment[f"HUBBUB_{name.upper()}"] for name in ("kafka", "redis")}
        self.settings = Settings(**urls)
        self.store = RedisStore(self.settings.redis, "hubbub")
        self.proxy = TcpProxy(self.stack.redis.port)
        self.inbox = directory / "inbox"
        self.inbox.mkdir()
        self.agent = self._create_process(
            "agent", sys.executable, "-m", "tests.support.agent_process", self.inbox
        )
        self.bridge = self._create_process("bridge", *HUBBUB_COMMAND, "bridge")
        self.processors = []
        self.sent_batches = []
        self.expected_stopped = set()  # processes that the test has stopped on purpose
        self._sequence = itertools.count()

    @property
    def processes(self):
        return [*self.servers.values(), self.bridge, self.agent, *self.processors]

    async def __aenter__(self):
        try:
            await asyncio.gather(
                *(asyncio.to_thread(server.start) for server in self.servers.values())
            )
            await self.proxy.start()
            self.add_processor()
            self.bridge.start()
            await self.wait_until(self._is_bridge_connected)
            self.agent.start()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_):
        for process in self.processes:
            process.kill()
        self.proxy.close()
        await self.store.close()

    def add_processor(self):
        proxied_url = self.settings.redis.rpartition(":")[0] + f":{self.proxy.port}"
        processor = self._create_process(
            f"processor-{next(self._sequence)}", *HUBBUB_COMMAND, "process"
        )
        processor.env = self.environment | {"HUBBUB_REDIS": proxied_url}
        self.processors.append(processor)
        processor.start()

    def send_samples(self, samples):
        """Write `samples` to the inbox directory, from which the agent sends them."""
        self.sent_batches.append(samples)
        partial_path = self.inbox / f"{next(self._sequence):08}.partial"
        partial_path.write_text(json.dumps(list(to_wire_samples(samples))))
        partial_path.rename(partial_path.with_suffix(".json"))

    async def read_counters(self):
        return (await read_pipeline_status(self.store))["counters"]

    async def delete_archived_records(self):
        directory = HistoryDirectory(self.stack.directory / "history/hubbub")
        stored = {}
        while not any(field.isdigit() for field in stored):
            await asyncio.sleep(0.05)
            with contextlib.suppress(FileNotFoundError):
                stored = directory.read_hashes(directory.read_manifest()).get(keys.OFFSETS, {})
        offsets = {int(field): int(value) for field, value in stored.items() if field.isdigit()}
        if not self.settings.kafka:
            stream, first_id = self.store.prefix + keys.LOG, f"0-{offsets[0] + 1}"
            await self.store.client.xtrim(stream, minid=first_id, approximate=False)
            return
        topic = "hubbub.hubbub.records"
        admin = AIOKafkaAdminClient(**build_connection_options(self.settings))
        await admin.start()
        await admin.delete_records(
            {TopicPartition(topic, p): RecordsToDelete(offset) for p, offset in offsets.items()}
        )
        await admin.close()

    async def _is_bridge_connected(self):
        return "connected" in self.bridge.log.read_text()

    async def wait_until(self, condition):
        """Wait until the async `condition` is true. Fail if a process exits unexpectedly."""
        deadline = time.monotonic() + RECOVERY_TIMEOUT_S
        while True:
            for process in set(self.processes) - self.expected_stopped:
                assert process.is_running or not process.child, (
                    f"{process.log}:\n{process.log.read_text()[-3000:]}"
                )
            with contextlib.suppress(ServiceUnavailableError):
                if await condition():
                    return
            assert time.monotonic() < deadline, f"timed out; the logs are in {self.directory}"
            await asyncio.sleep(0.05)

    async def wait_until_caught_up(self):
        """Wait until the agent's spool is empty, and every result includes its samples."""

        async def has_agent_exited():
            return not self.agent.is_running

        self.expected_stopped.add(self.agent)
        (self.inbox / "no-more").touch()
        await self.wait_until(has_agent_exited)
        assert self.agent.stop() == 0, self.agent.log.read_text()
        (self.inbox / "no-more").unlink()
        self.agent.start()
        self.expected_stopped.remove(self.agent)
        async with open_log(self.settings, wait=True) as log:
            await self.wait_until(lambda: is_caught_up(self.store, log))

    async def assert_matches_replay(self):
        """Assert that each sample counts once and the results equal a replay's. Return those."""
        await self.wait_until_caught_up()
        samples = pl.concat(self.sent_batches)
        expected = run_replay(samples)
        assert_same_results(await export_results(self.store, self.settings), expected)
        await assert_published(self.store, expected)
        sent_count = samples.n_unique(["device", "time"])
        assert (await self.read_counters())["accepted"] == sent_count
        return expected

    def _create_process(self, name, *command):
        return Process(list(map(str, command)), self.directory / f"{name}.log", self.environment)


class TcpProxy:
    """A proxy between the processors and Redis that can drop the reply to a commit."""

    def __init__(self, redis_port):
        self.port, self._redis_port = find_free_port(), redis_port
        # The reply to the next commit that contains these bytes is dropped, which resets this.
        self.drop_reply_pattern = None
        self._server = None

    async def start(self):
        self._server = await asyncio.start_server(self._handle_connection, "127.0.0.1", self.port)

    def close(self):
        if self._server:
            self._server.close()

    async def _handle_connection(self, client_reader, client_writer):
        should_drop_reply = False

        async def forward_requests(redis_writer):
            nonlocal should_drop_reply
            with contextlib.suppress(OSError), contextlib.closing(redis_writer):
                while chunk := await client_reader.read(1 << 20):
                    should_drop_reply |= (
                        self.drop_reply_pattern is not None and self.drop_reply_pattern in chunk
                    )
                    redis_writer.write(chunk)

        with (
            contextlib.suppress(OSError, asyncio.CancelledError),
            contextlib.closing(client_writer),
        ):
            redis_reader, redis_writer = await asyncio.open_connection(
                "127.0.0.1", self._redis_port
            )
            request_task = asyncio.create_task(forward_requests(redis_writer))
            while chunk := await redis_reader.read(1 << 20):
                if should_drop_reply and chunk == b":1\r\n":  # the commit was applied
                    self.drop_reply_pattern = None
                    break
                should_drop_reply = False
                client_writer.write(chunk)
            request_task.cancel()
