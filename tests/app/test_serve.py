"""`hubbub serve` as a child process, on servers without accounts."""

import asyncio

import pytest

from deploy.servers import Process, find_free_port
from edge_agent.topics import UNSCOPED
from stream_processor.queries.status import read_pipeline_status
from stream_processor.settings import Settings
from stream_processor.storage.redis import open_store
from tests.support.cli import HUBBUB_COMMAND
from tests.support.mqtt import MqttTestClient, make_sample, wait_until
from tests.support.process_harness import RECOVERY_TIMEOUT_S, wait_for_json
from tests.support.servers import Mosquitto, Redis


@pytest.mark.parametrize("uses_kafka", [True, False], ids=["Kafka", "Redis Stream"])
async def test_serve_exits_cleanly_on_sigterm_and_resumes_after_a_restart(
    tmp_path, request, uses_kafka
):
    port = find_free_port()
    with Mosquitto(tmp_path / "mosquitto") as broker, Redis(tmp_path / "redis") as redis:
        urls = {"mqtt": broker.url, "redis": redis.url}
        if uses_kafka:
            urls["kafka"] = request.getfixturevalue("kafka").url
        settings = Settings(namespace="sigterm", **urls)
        command = [
            *HUBBUB_COMMAND,
            "serve",
            f"--port={port}",
            *(f"--{name}={url}" for name, url in urls.items()),
        ]
        environment = {"HUBBUB_NAMESPACE": "sigterm", "HUBBUB_OPERATOR_TOKEN": "t" * 32}
        stays_url = f"http://127.0.0.1:{port}/api/v1/devices/ana/stays"
        headers = {"Authorization": f"Bearer {'t' * 32}"}
        with Process(command, tmp_path / "serve.log", environment) as serve:
            await wait_until(lambda: "connected" in serve.log.read_text(), RECOVERY_TIMEOUT_S)
            async with MqttTestClient(broker.url) as phone:
                await phone.publish(
                    UNSCOPED.build_device_topic("ana", "samples"),
                    *map(make_sample, range(0, 3600, 60)),
                )
                await wait_for_json(serve, stays_url, headers=headers)
                await phone.subscribe(UNSCOPED.build_device_topic("ana", "ack"))
                await phone.publish(
                    UNSCOPED.build_device_topic("ana", "samples"),
                    *map(make_sample, range(3600, 9600)),
                )
                await wait_until(lambda: phone.acks)
                assert await asyncio.to_thread(serve.stop, 8) == 0
            serve.start()
            await wait_for_json(
                serve, stays_url, lambda stays: stays[0]["samples"] == 6060, headers=headers
            )
            async with open_store(settings) as store:
                counters = (await read_pipeline_status(store))["counters"]
    assert counters["accepted"] == 6060
    assert "Traceback" not in serve.log.read_text()
