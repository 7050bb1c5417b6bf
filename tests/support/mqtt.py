"""Helpers for the ingestion tests: a plain MQTT client, and a bridge on an in-memory log."""

import asyncio
import json
import uuid
from contextlib import asynccontextmanager

from edge_agent.mqtt_connection import create_mqtt_client
from stream_processor.ingest import run_bridge
from stream_processor.messaging.memory_log import MemoryLog
from stream_processor.runtime.errors import ServiceUnavailableError
from stream_processor.settings import Settings

START_S = 1_700_000_000


def make_sample(index=0, **fields):
    return {"time": START_S + index, "lat": 48.85, "lon": 2.35, **fields}


async def wait_until(condition, timeout_s=30):
    async with asyncio.timeout(timeout_s):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


class FailingLog(MemoryLog):
    """A log whose appends fail while `is_down` is true."""

    is_down = False
    append_count = 0

    async def append(self, entries):
        self.append_count += 1
        if self.is_down:
            raise ServiceUnavailableError("the log is down")
        await super().append(entries)

    def get_records(self, kind):
        return [record for record in map(json.loads, self.records[0]) if record["kind"] == kind]


@asynccontextmanager
async def start_bridge(url, log=None, **settings):
    """Run a bridge with `settings` in this event loop, and yield its log once it has subscribed."""
    log, stop, ready = log or FailingLog(), asyncio.Event(), asyncio.Event()
    task = asyncio.create_task(run_bridge(log, Settings(mqtt=url, **settings), stop, ready))
    try:
        await wait_until(lambda: ready.is_set() or task.done())
        yield log
    finally:
        stop.set()
        await task


class MqttTestClient:
    """A plain MQTT client, with no spool, retries or reconnection."""

    def __init__(self, url, client_id=None):
        self.messages, self._reason_codes, self.is_disconnected = [], [], False
        client = create_mqtt_client(url, client_id or uuid.uuid4().hex, reconnect_on_failure=False)
        client.on_connect = lambda *event: self._reason_codes.append(event[3])
        client.on_subscribe = lambda *event: self._reason_codes.extend(event[3])
        client.on_message = lambda *event: self.messages.append(event[2])
        client.on_disconnect = lambda *_: setattr(self, "is_disconnected", True)
        self.client = client

    async def __aenter__(self):
        self.client.loop_start()
        self.is_accepted = await self._wait_for_success()
        return self

    async def __aexit__(self, *_):
        self.client.disconnect()
        await asyncio.to_thread(self.client.loop_stop)

    async def subscribe(self, topic):
        self.client.subscribe(topic)
        return await self._wait_for_success()

    async def publish(self, topic, *documents, retain=False):
        for document in documents:
            payload = document if isinstance(document, bytes) else json.dumps(document)
            publication = self.client.publish(topic, payload, qos=1, retain=retain)
        await wait_until(publication.is_published)

    @property
    def acks(self):
        return [json.loads(message.payload) for message in self.messages]

    async def _wait_for_success(self):
        await wait_until(lambda: self._reason_codes)
        return not self._reason_codes.pop().is_failure
