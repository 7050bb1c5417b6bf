"""An end-to-end test with agents, Mosquitto, the bridge, Kafka, two processors and Redis."""

import asyncio
import uuid

import httpx

from deploy.servers import find_free_port
from edge_agent.delivery import deliver
from simulator import Simulation, run_fleet
from stream_processor.app.connections import open_log
from stream_processor.app.runner import run_roles
from stream_processor.batch.playback import to_wire_samples
from stream_processor.model.localtime import DAY_MS
from stream_processor.pipeline.processor import run_processor
from stream_processor.queries.status import is_caught_up
from stream_processor.runtime.concurrency import run_concurrently
from stream_processor.settings import Settings
from stream_processor.storage.redis import open_store
from tests.support.pipeline_harness import (
    START_MS,
    assert_published,
    assert_same_results,
    export_results,
    run_replay,
    simulate_samples,
    wait_until,
)


async def test_live_results_of_a_simulated_day_equal_a_replay(mosquitto, kafka, redis):
    settings = Settings(
        namespace=uuid.uuid4().hex, mqtt=mosquitto.url, kafka=kafka.url, redis=redis.url
    )
    expected = run_replay(simulate_samples(80, 1))
    stop, subscribed, port = asyncio.Event(), asyncio.Event(), find_free_port()

    async def send_samples(log, store):
        await subscribed.wait()
        # Evening samples are sent first, so the day's samples are late and include duplicates.
        evening = to_wire_samples(simulate_samples(80, 1)[-3000:-2000])
        await asyncio.to_thread(deliver, mosquitto.url, evening, namespace=settings.namespace)
        fleet = Simulation(80, 1, START_MS)
        await asyncio.to_thread(
            run_fleet,
            fleet,
            mosquitto.url,
            namespace=settings.namespace,
            end_ms=START_MS + DAY_MS,
            speed=30_000,
        )
        await wait_until(lambda: is_caught_up(store, log))
        async with httpx.AsyncClient(trust_env=False) as client:
            response = await client.get(f"http://127.0.0.1:{port}/api/v1/pois")
        assert len(response.json()["features"]) == len(expected.pois) > 0
        stop.set()

    async with open_store(settings) as store, open_log(settings) as log:
        await run_concurrently(
            run_roles(log, store, settings, "127.0.0.1", port, stop, subscribed),
            run_processor(log, store, settings, stop),
            send_samples(log, store),
        )
        actual = await export_results(store, settings)
        await assert_published(store, expected)
    assert_same_results(actual, expected)
    assert actual.summary["accepted"] == expected.summary["accepted"]
    assert actual.summary["duplicates"] >= 1000
