"""`make stack` as a child process: its accounts, TLS, and a restart with an expired log."""

import asyncio
import contextlib
import json
import socket
import sys

import httpx
import polars as pl
import pytest
from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete
from polars.testing import assert_frame_equal

from deploy.servers import Process, find_free_port
from edge_agent.errors import HubbubError
from edge_agent.topics import UNSCOPED
from stream_processor.app.connections import open_log
from stream_processor.messaging.kafka_admin import build_topic_names
from stream_processor.messaging.kafka_client import build_connection_options
from stream_processor.queries.status import is_caught_up
from stream_processor.settings import Settings
from stream_processor.storage import keys
from stream_processor.storage.redis import open_store
from tests.support.cli import run_hubbub
from tests.support.mqtt import MqttTestClient, make_sample
from tests.support.pipeline_harness import wait_until
from tests.support.process_harness import RECOVERY_TIMEOUT_S, create_stack_config, wait_for_json

ROUTES = ("pois", "cells", "noise", "campaigns", "devices/sim-00000/stays")


def find_free_port_range():
    """Return the first of five consecutive free ports."""
    while True:
        first_port = find_free_port()
        with contextlib.suppress(OSError, OverflowError), contextlib.ExitStack() as listeners:
            for port in range(first_port, first_port + 5):
                listeners.enter_context(socket.create_server(("127.0.0.1", port)))
            return first_port


def read_environment(stack_directory):
    exports = (stack_directory / "operator" / "env").read_text().replace("export ", "").split()
    return dict(export.split("=", 1) for export in exports)


async def expire_log(settings):
    """Delete every record of the log, and return their count."""
    topic, _ = build_topic_names(settings.namespace)
    async with open_log(settings) as log:
        end_offsets = [bounds.end for bounds in await log.get_bounds()]
        admin = AIOKafkaAdminClient(**build_connection_options(settings))
        await admin.start()
        await admin.delete_records(
            {TopicPartition(topic, p): RecordsToDelete(end) for p, end in enumerate(end_offsets)}
        )
        await admin.close()
        assert [bounds.start for bounds in await log.get_bounds()] == end_offsets
    return sum(end_offsets)


async def wait_until_caught_up(settings):
    """Wait until every running job has made a commit, and every result is up to date."""
    async with open_store(settings) as store, open_log(settings, wait=True) as log:
        initial_heartbeat = await store.read_hash(keys.JOB_PROGRESS)

        async def is_up_to_date():
            heartbeat = await store.read_hash(keys.JOB_PROGRESS)
            return heartbeat.items().isdisjoint(initial_heartbeat.items()) and await is_caught_up(
                store, log
            )

        await wait_until(is_up_to_date, RECOVERY_TIMEOUT_S)


async def read_routes(api_url, headers):
    async with httpx.AsyncClient(base_url=api_url, headers=headers, trust_env=False) as client:
        return {route: (await client.get(route)).raise_for_status().json() for route in ROUTES}


async def test_results_and_campaign_survive_a_restart_with_an_expired_log(tmp_path):
    create_stack_config(tmp_path, uses_kafka=True)
    port = find_free_port()
    options = [f"--folder={tmp_path}", f"--port={port}", f"--first-port={find_free_port_range()}"]
    command = [sys.executable, "-m", "deploy.stack", *options, "--phones=0"]
    api_url = f"http://127.0.0.1:{port}/api/v1/"
    with Process(command, tmp_path / "stack.log") as stack:
        await wait_for_json(stack, f"{api_url}overview")
        environment = read_environment(tmp_path)
        settings = Settings(redis=environment["HUBBUB_REDIS"], kafka=environment["HUBBUB_KAFKA"])
        headers = {"Authorization": f"Bearer {environment['HUBBUB_OPERATOR_TOKEN']}"}
        run_hubbub("simulate", "--phones=60", "--days=1", "--start=2026-03-02", env=environment)
        area = ["--centre=51.5,-0.13", "--radius-m=900"]
        dates = ["--from=2026-03-02", "--to=2026-03-03", "--rehearsal"]
        run_hubbub("campaign", "create", "cafes", *area, *dates, "--budget=10", env=environment)
        await wait_until_caught_up(settings)
        run_hubbub("export", "--format=parquet", f"--out={tmp_path / 'before'}", env=environment)
        expected = await read_routes(api_url, headers)
        status = await wait_for_json(stack, f"{api_url}operator/status", headers=headers)
        # The log expires before the stop, so that the next start cannot read any of it.
        assert await expire_log(settings) >= status["counters"]["accepted"] > 0
        assert await asyncio.to_thread(stack.stop, 60) == 0

        stack.start()
        await wait_for_json(stack, f"{api_url}overview")
        await wait_until_caught_up(settings)
        run_hubbub("export", "--format=parquet", f"--out={tmp_path / 'after'}", env=environment)
        assert await read_routes(api_url, headers) == expected
        restarted_status = await wait_for_json(stack, f"{api_url}operator/status", headers=headers)
        assert restarted_status["counters"] == status["counters"]
        assert not restarted_status["recent_gaps"]

    assert [campaign["name"] for campaign in expected["campaigns"]] == ["cafes"]
    assert all(expected[view]["features"] for view in ("pois", "cells", "noise"))
    table_files = list((tmp_path / "before").glob("*.parquet"))
    assert "stays.parquet" in [path.name for path in table_files]
    for path in table_files:
        assert_frame_equal(pl.read_parquet(tmp_path / "after" / path.name), pl.read_parquet(path))


async def test_stack_serves_a_fleet_and_a_phone_over_tls(tmp_path, certificate):
    create_stack_config(tmp_path, uses_kafka=True)
    (tmp_path / "tls").symlink_to(certificate)
    port, first_port = find_free_port(), find_free_port_range()
    options = [
        f"--folder={tmp_path}",
        f"--port={port}",
        f"--first-port={first_port}",
        "--phones=60",
    ]
    command = [sys.executable, "-m", "deploy.stack", *options, "--tls-host=127.0.0.1"]
    with Process(command, tmp_path / "stack.log") as stack:
        api_url = f"http://127.0.0.1:{port}/api/v1"
        await wait_for_json(stack, f"{api_url}/pois", lambda pois: pois["features"])
        environment = read_environment(tmp_path)
        output_lines = run_hubbub("device", "add", "ana", "ben", env=environment).splitlines()
        secret = json.loads(output_lines[0])["secret"]

        url = f"mqtts://ana:{secret}@127.0.0.1:{first_port + 1}?ca={certificate}/cert.pem"
        async with MqttTestClient(url) as phone:
            await phone.publish(
                UNSCOPED.build_device_topic("ana", "samples"),
                [*map(make_sample, range(0, 3600, 60))],
            )
        device_headers = {"Authorization": f"Bearer {secret}"}
        assert (
            len(await wait_for_json(stack, f"{api_url}/devices/ana/stays", headers=device_headers))
            == 1
        )
        async with httpx.AsyncClient(trust_env=False, headers=device_headers) as client:
            assert (await client.get(f"{api_url}/devices/ben/stays")).status_code in (401, 403)
            run_hubbub("device", "revoke", "ana", env=environment)
            assert (await client.get(f"{api_url}/devices/ana/stays")).status_code in (401, 403)
        with pytest.raises(HubbubError):
            async with open_log(Settings(kafka=f"127.0.0.1:{first_port + 4}")):
                pass
        assert await asyncio.to_thread(stack.stop, 60) == 0

    for closed_port in (port, *range(first_port, first_port + 5)):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", closed_port))
    logs = "".join(log.read_text() for log in tmp_path.rglob("*.log") if "data" not in log.parts)
    secrets = json.loads((tmp_path / "operator" / "secrets.json").read_text())
    assert not [value for value in (secret, *secrets.values()) if value in logs]
