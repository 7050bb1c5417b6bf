"""The agent against real Mosquitto and the real bridge."""

import asyncio
import signal
import sys
import threading

import pytest

from edge_agent import mqtt_connection
from edge_agent.agent import open_agent
from edge_agent.delivery import deliver
from edge_agent.errors import HubbubError
from edge_agent.mqtt_connection import create_mqtt_client
from tests.support.mqtt import make_sample, start_bridge, wait_until
from tests.support.servers import Mosquitto


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path / "broker") as server:
        yield server


async def test_deliver_acknowledges_every_sample_without_a_rate_limit(broker):
    samples = [("a", make_sample(index)) for index in range(12_000)]
    samples += [("ü b", make_sample(0)), ("ü b", make_sample(1, lat=999))]
    async with start_bridge(
        broker.url, intake={"burst_samples": 10_000, "samples_per_s": 0.01}
    ) as log:
        result = await asyncio.to_thread(deliver, broker.url, samples)
    assert (result.stored, result.refused.total(), result.duplicates) == (12_001, 1, 0)
    stored = {(record["device"], record["time"]) for record in log.get_records("sample")}
    assert stored == {(device, fields["time"]) for device, fields in samples[:-1]}


async def test_deliver_sends_while_the_iterable_blocks_and_raises_its_error(broker):
    first_sample_stored = threading.Event()

    def generate_samples():
        yield "a", make_sample()
        assert first_sample_stored.wait(30)
        raise HubbubError("the file is truncated")

    async with start_bridge(broker.url) as log:
        delivery_task = asyncio.create_task(
            asyncio.to_thread(deliver, broker.url, generate_samples())
        )
        await wait_until(lambda: log.get_records("sample"))
        first_sample_stored.set()
        with pytest.raises(HubbubError, match="truncated"):
            await delivery_task


async def test_agent_reconnects_and_sends_the_spool_of_an_earlier_run(broker, tmp_path):
    def spool_sample():
        with open_agent(broker.url, tmp_path / "spool", "a") as agent:
            agent.add_samples([("a", make_sample(0))])

    def send_across_broker_restart():
        with open_agent(broker.url, tmp_path / "spool", "a") as agent:
            for index in (1, 2):
                agent.add_samples([("a", make_sample(index))])
                while agent.has_backlog:
                    agent.poll_connection(0.05)
                    agent.check_progress(40)
                if index == 1:
                    broker.kill()
                    broker.start()
            return agent.connection.connection_count

    spool_sample()
    async with start_bridge(broker.url) as log:
        assert await asyncio.to_thread(send_across_broker_restart) == 2
    stored_times_s = {record["time"] for record in log.get_records("sample")}
    assert stored_times_s == {make_sample(index)["time"] for index in range(3)}


def test_deliver_times_out_without_a_bridge(broker):
    with pytest.raises(HubbubError, match="nothing acknowledged them; is the bridge running"):
        deliver(broker.url, [("a", make_sample())], timeout_s=0.3)


def test_login_error_names_the_broker_and_omits_the_password(tmp_path):
    with (
        Mosquitto(tmp_path, config="allow_anonymous false") as broker,
        pytest.raises(HubbubError, match=f"{broker.port} rejected the connection") as raised,
    ):
        deliver(broker.url.replace("//", "//me:hunter2@"), [("a", make_sample())])
    assert "hunter2" not in str(raised.value)


def test_unreachable_broker_is_reported(broker, monkeypatch):
    monkeypatch.setattr(mqtt_connection, "CONNECT_TIMEOUT_S", 0.5)
    broker.kill()
    with pytest.raises(HubbubError, match=r"cannot be reached .*refused"):
        deliver(broker.url, [("a", make_sample())])


def test_broker_urls_are_parsed_and_validated():
    client = create_mqtt_client("mqtts://a%40b:p%2Fq@broker.example", "id")
    assert (client.host, client.port) == ("broker.example", 8883)
    assert (client.username, client.password) == ("a@b", "p/q")
    assert create_mqtt_client("localhost:1999", "id").port == 1999
    for url in ("http://host:80", "mqtt://", "mqtt://host:port", "mqtt://host?ca=ca.pem"):
        with pytest.raises(HubbubError, match="the broker's URL"):
            create_mqtt_client(url, "id")


async def test_agent_command_samples_until_sigterm(broker, tmp_path):
    (tmp_path / "lux").write_text("312.5\n")
    options = "--device balcony --position 45.76,4.83 --microphone none --interval-s 1 --price 3"
    path_options = ["--light", tmp_path / "lux", "--spool", tmp_path / "spool"]
    command = [sys.executable, "-m", "hubbub", "agent", "--mqtt", broker.url, *path_options]
    async with start_bridge(broker.url) as log:
        agent = await asyncio.create_subprocess_exec(*command, *options.split())
        try:
            await wait_until(lambda: len(log.get_records("sample")) >= 2)
        finally:
            agent.send_signal(signal.SIGTERM)
        assert await agent.wait() == 0
    first_record = log.get_records("sample")[0]
    assert (first_record["device"], first_record["lat"], first_record["light_lux"]) == (
        "balcony",
        45.76,
        312.5,
    )
    assert [offer["price"] for offer in log.get_records("offer")] == [3]


async def test_agent_command_spools_until_its_namespace_has_a_bridge(broker, tmp_path):
    options = "--device roof --position 45.76,4.83 --microphone none --set namespace=trial"
    command = [sys.executable, "-m", "hubbub", "agent", "--mqtt", broker.url, *options.split()]
    async with start_bridge(broker.url, namespace="live") as live:
        agent = await asyncio.create_subprocess_exec(
            *command, "--spool", tmp_path / "spool", stderr=asyncio.subprocess.PIPE
        )
        try:
            warning = b"No bridge has answered for namespace 'trial'"
            await asyncio.wait_for(agent.stderr.readuntil(warning), 60)
            async with start_bridge(broker.url, namespace="trial") as trial:
                await wait_until(lambda: trial.get_records("sample"))
        finally:
            agent.send_signal(signal.SIGTERM)
        assert await agent.wait() == 0
    assert not live.records[0]
