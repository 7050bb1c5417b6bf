"""Several namespaces on one real Mosquitto."""

import asyncio
from contextlib import AsyncExitStack, closing

import pytest
from click.testing import CliRunner

from deploy.servers import find_free_port
from deploy.stack_config import Ports, StackConfig
from edge_agent import delivery, routing
from edge_agent.agent import open_agent
from edge_agent.delivery import deliver
from edge_agent.errors import HubbubError
from edge_agent.topics import UNSCOPED, Topics
from hubbub.cli import hubbub
from stream_processor.messaging import topic_claim
from stream_processor.messaging.mqtt_session import open_mqtt_session
from stream_processor.messaging.task_dispatch import send_tasks
from stream_processor.messaging.topic_claim import (
    claim_unscoped_topics,
    read_claim_owner,
    unregister_namespace,
)
from stream_processor.services.broker_accounts import CONTROL_TOPIC
from stream_processor.services.broker_roles import build_role
from tests.support.mqtt import START_S, MqttTestClient, make_sample, start_bridge, wait_until
from tests.support.servers import Mosquitto

UNSCOPED_SAMPLES = "hubbub/v1/ana/samples"


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path / "broker") as server:
        yield server


def get_sample_indexes(log):
    return sorted({record["time"] - START_S for record in log.get_records("sample")})


async def deliver_sample(url, namespace, index):
    """Deliver one sample. Its ack also proves that the bridge has handled all earlier messages."""
    result = await asyncio.to_thread(
        deliver, url, [("ana", make_sample(index))], namespace=namespace
    )
    assert result.stored == 1


async def run_command(*arguments):
    return await asyncio.to_thread(CliRunner().invoke, hubbub, list(map(str, arguments)))


async def simulate_fleet(url, *options):
    return await run_command("simulate", "--phones", 3, "--days", 0.1, "--mqtt", url, *options)


@pytest.mark.parametrize("command", ["simulate", "replay"])
async def test_command_writes_only_to_the_configured_namespace(broker, tmp_path, command):
    recording = tmp_path / "samples.csv"
    recording.write_text(f"device,time,lat,lon\nben,{START_S + 9},48.85,2.35\n")
    arguments = [recording] if command == "replay" else ["--phones", 3, "--days", 0.1]
    async with (
        start_bridge(broker.url, namespace="live") as live,
        start_bridge(broker.url, namespace="trial") as trial,
        MqttTestClient(broker.url) as phone,
    ):
        result = await run_command(
            command, *arguments, "--mqtt", broker.url, "--set", "namespace=trial"
        )
        assert result.exit_code == 0, result.output
        await phone.publish(UNSCOPED_SAMPLES, make_sample(0))
        await wait_until(lambda: 0 in get_sample_indexes(live))
    assert len(live.records[0]) == 1
    assert get_sample_indexes(trial)[0] > 0


async def test_command_without_a_namespace_rejects_an_ambiguous_broker(broker):
    async with start_bridge(broker.url, namespace="live") as live:
        assert (await simulate_fleet(broker.url)).exit_code == 0
        record_count = len(live.records[0])
        async with start_bridge(broker.url, namespace="trial"):
            result = await simulate_fleet(broker.url)
            assert "live, trial; select one" in f"{result.output}{result.exception}"
            async with start_bridge(broker.url) as default:
                assert (await simulate_fleet(broker.url)).exit_code == 0
    assert len(live.records[0]) == record_count > 0
    assert default.get_records("sample")


@pytest.mark.parametrize("other_namespace", ["trial", "v1", "operator"])
async def test_every_channel_is_isolated(broker, other_namespace):
    limits = {"burst_samples": 10_000, "samples_per_s": 0.01}
    topics, batch = Topics(other_namespace), [make_sample(index) for index in range(5000)]
    async with (
        start_bridge(broker.url, namespace="live", intake=limits) as live,
        start_bridge(broker.url, namespace=other_namespace) as log,
        MqttTestClient(broker.url) as phone,
    ):
        await phone.subscribe("hubbub/v1/ana/#")
        await phone.publish(UNSCOPED_SAMPLES, batch, batch)
        for channel, fields in {"corrections": {"indoor": True}, "offers": {"price": 2}}.items():
            await phone.publish(
                topics.build_device_topic("ana", channel), {"time": START_S, **fields}
            )
        await phone.publish(topics.build_refill_topic("ana"), b"")
        await phone.publish(topics.build_device_topic("ana", "samples"), make_sample(-1))
        await asyncio.to_thread(send_tasks, broker.url, other_namespace, {"ana": []})
        await wait_until(lambda: log.get_records("sample"))
        await phone.publish(UNSCOPED_SAMPLES, make_sample(-2))
        await wait_until(lambda: len(phone.messages) >= 6)
    channels = sorted(message.topic.rpartition("/")[2] for message in phone.messages)
    assert channels == ["ack"] * 3 + ["samples"] * 3
    assert phone.acks[-1]["retry_after_s"], "the other namespace's refill has no effect"
    assert len(live.records[0]) == 10_000
    assert [len(log.get_records(kind)) for kind in ("sample", "correction", "offer")] == [1, 1, 1]


async def test_tasks_of_the_owner_are_retained_on_both_forms_of_topic(broker):
    assert await claim_unscoped_topics(broker.url, "live")
    await asyncio.to_thread(send_tasks, broker.url, "live", {"ana": []})
    async with MqttTestClient(broker.url) as phone:
        for topic in ("hubbub/live/v1/ana/task", "hubbub/v1/ana/task"):
            await phone.subscribe(topic)
        await wait_until(lambda: len(phone.messages) == 2)


async def test_unserved_namespace_fails_and_a_restarting_bridge_is_awaited(broker, monkeypatch):
    monkeypatch.setattr(delivery, "REGISTRATION_TIMEOUT_S", 0.5)
    monkeypatch.setattr(routing, "INITIAL_PROBE_INTERVAL_S", 0.1)
    async with start_bridge(broker.url, namespace="live") as live:
        with pytest.raises(HubbubError, match=r"no bridge serves namespace 'typo'.*one of: live"):
            await deliver_sample(broker.url, "typo", 0)
    delivery_task = asyncio.create_task(deliver_sample(broker.url, "live", 1))
    await asyncio.sleep(1)
    assert not delivery_task.done()
    async with start_bridge(broker.url, live, namespace="live"):
        await delivery_task
    assert get_sample_indexes(live) == [1]


async def test_concurrent_bridges_agree_on_one_owner(broker):
    namespaces = ["a", "b", "c", "d"]
    async with AsyncExitStack() as stack:
        contexts = [start_bridge(broker.url, namespace=namespace) for namespace in namespaces]
        logs = await asyncio.gather(*map(stack.enter_async_context, contexts))
        await deliver_sample(broker.url, None, 0)
        for namespace in namespaces:
            await deliver_sample(broker.url, namespace, 1)
    owners = [name for name, log in zip(namespaces, logs, strict=True) if len(log.records[0]) > 1]
    assert owners == [await read_claim_owner(broker.url)]


async def test_non_owner_restores_the_claim_after_a_broker_kill(broker):
    assert await claim_unscoped_topics(broker.url, "live")
    async with start_bridge(broker.url, namespace="trial") as trial:
        broker.kill()
        broker.start()
        await deliver_sample(broker.url, "trial", 1)
        assert await read_claim_owner(broker.url) == "live"
        async with start_bridge(broker.url, namespace="live") as live:
            await deliver_sample(broker.url, None, 0)
    assert (get_sample_indexes(live), get_sample_indexes(trial)) == ([0], [1])


async def test_older_claim_replaces_one_made_while_the_broker_had_lost_it(broker):
    async with topic_claim.open_claim_session(broker.url) as session:
        await session.acquire_claim("live")
    broker.kill()
    broker.start()
    async with (
        start_bridge(broker.url, namespace="trial") as trial,
        MqttTestClient(broker.url) as phone,
    ):
        assert await read_claim_owner(broker.url) == "trial"
        async with topic_claim.open_claim_session(broker.url, "live", session.claim) as restored:
            await restored.acquire_claim("live")
        await phone.publish(UNSCOPED_SAMPLES, make_sample(0))
        await deliver_sample(broker.url, "trial", 1)
    assert get_sample_indexes(trial) == [1]


@pytest.mark.parametrize("mqtt5", [False, True])
async def test_non_owner_discards_the_unscoped_subscriptions_of_its_session(broker, caplog, mqtt5):
    with closing(
        await open_mqtt_session(broker.url, "hubbub-bridge-trial", mqtt5=mqtt5)
    ) as connection:
        await connection.subscribe(["hubbub/v1/+/samples", "owntracks/+/+"])
    async with start_bridge(broker.url, namespace="live"), MqttTestClient(broker.url) as phone:
        await phone.publish(UNSCOPED_SAMPLES, make_sample(0))
        async with start_bridge(broker.url, namespace="trial", intake={"mqtt5": mqtt5}) as trial:
            await phone.publish(UNSCOPED_SAMPLES, make_sample(2))
            await deliver_sample(broker.url, "trial", 1)
    assert get_sample_indexes(trial) == [1]
    assert caplog.text.count("Discarded") == caplog.text.count("Discarded 1 queued") == 1


async def test_unregister_deletes_the_claim_the_marker_and_the_queue(broker, monkeypatch):
    monkeypatch.setattr(delivery, "REGISTRATION_TIMEOUT_S", 0.2)
    async with start_bridge(broker.url, namespace="live"):
        pass
    async with start_bridge(broker.url, namespace="trial"), MqttTestClient(broker.url) as phone:
        await phone.publish("hubbub/live/v1/ana/samples", make_sample(0))
        await unregister_namespace(broker.url, "live")
        await deliver_sample(broker.url, "trial", 1)
        assert await read_claim_owner(broker.url) is None, "a running bridge does not inherit it"
    with pytest.raises(HubbubError, match="no bridge serves namespace 'live'"):
        await deliver_sample(broker.url, "live", 2)
    async with start_bridge(broker.url, namespace="live") as live:
        await deliver_sample(broker.url, None, 3)
    assert get_sample_indexes(live) == [3]


@pytest.mark.parametrize("allowed", [["hubbub/v1/#"], ["hubbub/v1/#", "hubbub/operator/#"]])
async def test_delivery_works_when_acls_allow_only_the_unscoped_topics(
    tmp_path, monkeypatch, allowed
):
    monkeypatch.setattr(topic_claim, "ECHO_TIMEOUT_S", 0.5)
    monkeypatch.setattr(routing, "INITIAL_PROBE_INTERVAL_S", 0.1)
    acl_path = tmp_path / "acl"
    acl_path.write_text("".join(f"topic readwrite {topic}\n" for topic in allowed))
    config = f"allow_anonymous true\nacl_file {acl_path}"
    with Mosquitto(tmp_path / "broker", config=config) as broker:
        async with start_bridge(broker.url, namespace="live") as live:
            await deliver_sample(broker.url, None, 0)
            await deliver_sample(broker.url, "live", 1)
            monkeypatch.setattr(delivery, "REGISTRATION_TIMEOUT_S", 0.5)
            with pytest.raises(HubbubError, match="no bridge serves namespace 'trial'"):
                await deliver_sample(broker.url, "trial", 2)
    assert get_sample_indexes(live) == [0, 1]


async def test_account_limited_to_the_unscoped_topics_reaches_only_their_owner(tmp_path):
    stack = StackConfig(tmp_path / "stack", Ports(*(find_free_port() for _ in range(5))), "live")
    operator_url = stack.environment["HUBBUB_MQTT"]
    device_url = f"mqtt://ana:secret@127.0.0.1:{stack.ports.phones}"
    permissions = build_role("unscoped", [UNSCOPED_SAMPLES], [UNSCOPED.build_device_filter("ana")])
    account = {"username": "ana", "password": "secret", "roles": [{"rolename": "unscoped"}]}
    commands = [{"command": "createRole", **permissions}, {"command": "createClient", **account}]

    def run_agent(namespace, index):
        with open_agent(device_url, tmp_path / namespace, "ana", namespace=namespace) as agent:
            agent.add_samples([("ana", make_sample(index))])
            while agent.has_backlog or "ana" not in agent.tasks:
                agent.poll_connection(0.01)
                agent.check_progress(20)

    with stack.mosquitto:
        async with (
            start_bridge(operator_url, namespace="live") as live,
            MqttTestClient(operator_url) as admin,
        ):
            await admin.publish(CONTROL_TOPIC, {"commands": commands})
            await asyncio.to_thread(send_tasks, operator_url, "live", {"ana": []})
            await asyncio.to_thread(run_agent, "live", 0)
            with pytest.raises(HubbubError, match=r"'trial', and the unscoped topics feed 'live'"):
                await asyncio.to_thread(run_agent, "trial", 1)
    assert get_sample_indexes(live) == [0]
