"""Tests that `hubbub device` and `hubbub drop` report their changes, and stay in one namespace."""

import os
import subprocess
import time
import uuid

import pytest
from redis import from_url

from deploy.servers import Process, find_free_port
from stream_processor.app.connections import open_log
from stream_processor.messaging.topic_claim import claim_unscoped_topics
from stream_processor.model.log_records import encode_log_record
from stream_processor.settings import Settings
from tests.deploy.accounts import (
    LOCATION,
    add_devices,
    build_environment,
    build_phone_url,
    find_valid_devices,
    find_writable_topics,
    list_retained_topics,
)
from tests.support.cli import HUBBUB_COMMAND, run_hubbub
from tests.support.mqtt import MqttTestClient, make_sample, wait_until
from tests.support.process_harness import create_stack_config
from tests.support.servers import Mosquitto


@pytest.fixture
def stack(tmp_path):
    stack = create_stack_config(tmp_path, uses_kafka=False)
    with stack.redis, stack.mosquitto:
        yield stack


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path / "broker") as server:
        yield server


@pytest.fixture
def settings(broker, redis):
    return Settings(mqtt=broker.url, redis=redis.url, namespace=uuid.uuid4().hex)


def run_command(settings, *arguments):
    names = ("mqtt", "kafka", "redis", "namespace")
    environment = {f"HUBBUB_{name.upper()}": getattr(settings, name) or "" for name in names}
    return subprocess.run(
        [*HUBBUB_COMMAND, *arguments], env=os.environ | environment, capture_output=True, text=True
    )


def list_keys(redis_url, namespace):
    with from_url(redis_url) as client:
        return client.keys(f"hubbub:{{{namespace}}}:*")


async def append_record(settings, device, kind="sample", **fields):
    now_s = int(time.time())
    async with open_log(settings) as log:
        await log.append(
            [encode_log_record(kind, device, now_s * 1000, make_sample(time=now_s, **fields))]
        )


async def publish_retained(url, topics):
    async with MqttTestClient(url) as phone:
        for topic in topics:
            await phone.publish(topic, LOCATION, retain=True)


async def test_erase_reports_unknown_devices_and_erases_the_others(settings, tmp_path):
    await append_record(settings, "processed")
    await append_record(settings, "bidder", "offer", price=1.0)
    run_command(settings, "device", "add", "enrolled")
    options = ["--redis", settings.redis, "--set", f"namespace={settings.namespace}"]
    with Process([*HUBBUB_COMMAND, "process", *options], tmp_path / "process.log"):
        with from_url(settings.redis) as client:
            offers_key = f"hubbub:{{{settings.namespace}}}:private:campaigns:offers"
            await wait_until(lambda: client.exists(offers_key), timeout_s=240)
            devices = ["processed", "typo", "bidder", "a/b", "enrolled"]
            result = run_command(settings, "device", "erase", *devices)
            assert not client.exists(offers_key), result.stderr
        assert result.returncode == 1
        assert result.stdout.startswith("Erased 3.")
        assert "'typo', 'a/b'" in result.stderr
        assert run_command(settings, "device", "erase", "processed").returncode == 0
        result = run_command(settings, "device", "erase", "typo")
        assert (result.returncode, result.stdout) == (1, "")


async def test_erase_accepts_a_device_that_is_only_in_the_log(settings):
    await append_record(settings, "waiting")
    result = run_command(settings, "device", "erase", "waiting", "typo", "--timeout", "0.1")
    assert (result.returncode, result.stdout) == (1, "")
    assert "no processor applied it" in result.stderr
    assert "'typo'" in result.stderr
    assert "'waiting'" not in result.stderr


async def test_revoke_reports_invalid_names_and_revokes_the_others(settings):
    run_command(settings, "device", "add", "ana")
    result = run_command(settings, "device", "revoke", "a/b", "ana")
    assert result.returncode == 1
    assert result.stdout.startswith("Revoked 1 ")
    assert "'a/b'" in result.stderr
    assert not run_command(settings, "device", "list").stdout


async def test_retained_messages_are_deleted_with_their_device(settings):
    scoped = f"hubbub/{settings.namespace}/v1"
    expected = {
        "revoke": {"owntracks/ana/phone", "owntracks/ana/phone/info", f"{scoped}/ana-phone/task"},
        "erase": {"owntracks/ben/ben", "hubbub/v1/ben/task"},
        "drop": {"owntracks/ben/tablet", "owntracks/ana/ana", f"{scoped}/cy/task"},
    }
    foreign = {"hubbub/other/v1/ben/task"}
    await publish_retained(settings.mqtt, foreign.union(*expected.values()))
    assert await claim_unscoped_topics(settings.mqtt, settings.namespace)
    run_command(settings, "device", "add", "ana-phone")
    for action, arguments in [
        ("revoke", ["device", "revoke", "ana-phone"]),
        ("erase", ["device", "erase", "ben", "--timeout", "0.1"]),
    ]:
        before = await list_retained_topics(settings.mqtt)
        run_command(settings, *arguments)
        assert before - await list_retained_topics(settings.mqtt) == expected[action]
    assert run_command(settings, "drop", settings.namespace, "--yes").returncode == 0
    assert await list_retained_topics(settings.mqtt) == foreign


async def test_another_namespace_leaves_unscoped_retained_messages(settings):
    await publish_retained(settings.mqtt, ["owntracks/ana/ana", "hubbub/v1/ana/task"])
    assert await claim_unscoped_topics(settings.mqtt, "live")
    expected = await list_retained_topics(settings.mqtt)
    run_command(settings, "device", "add", "ana")
    assert run_command(settings, "device", "revoke", "ana").returncode == 0
    assert run_command(settings, "drop", settings.namespace, "--yes").returncode == 0
    assert await list_retained_topics(settings.mqtt) == expected


async def test_commands_report_an_unreachable_broker(settings, broker):
    broker.kill()
    assert run_command(settings, "device", "add", "ana").returncode == 0
    for arguments in (["device", "revoke", "ana"], ["drop", settings.namespace, "--yes"]):
        result = run_command(settings, *arguments)
        assert result.returncode == 0
        assert "cannot be reached" in result.stderr
        assert "retained" in result.stderr
    assert not list_keys(settings.redis, settings.namespace)


async def test_erase_and_drop_find_a_namespace_that_is_only_in_kafka(settings, kafka):
    settings = settings.model_copy(update={"kafka": kafka.url})
    await append_record(settings, "waiting")
    result = run_command(settings, "device", "erase", "typo", "waiting", "--timeout", "0.1")
    assert "no device named 'typo'\n" in result.stderr
    assert "no processor applied it" in result.stderr
    assert "Kafka topics" in run_command(settings, "drop", settings.namespace, "--yes").stdout


async def test_drop_deletes_more_retained_messages_than_the_broker_queues(redis, tmp_path):
    config = "allow_anonymous true\nmax_inflight_messages 20\nmax_queued_messages 100"
    with Mosquitto(tmp_path, config=config) as broker:
        async with MqttTestClient(broker.url) as phone:
            for index in range(150):
                phone.client.publish(f"hubbub/large/v1/{index}/task", "{}", qos=1, retain=True)
            await phone.publish("hubbub/large/v1/last/task", {}, retain=True)
        settings = Settings(mqtt=broker.url, redis=redis.url)
        assert run_command(settings, "drop", "large", "--yes").returncode == 0
        assert not await list_retained_topics(broker.url)


def test_drop_rejects_an_unknown_namespace(settings):
    result = run_command(settings, "drop", "typo", "--yes")
    assert (result.returncode, result.stdout) == (1, "")
    assert "'typo'" in result.stderr


@pytest.mark.parametrize(
    "fields", [{"format": 1, "partitions": 12}, {"format": 2, "partitions": 1, "log": "kafka"}]
)
def test_drop_without_kafka_rejects_a_namespace_that_uses_kafka(settings, fields):
    with from_url(settings.redis) as client:
        metadata = {"settings": "{}", "secret": "0" * 32, **fields}
        client.hset(f"hubbub:{{{settings.namespace}}}:private:meta", mapping=metadata)
    result = run_command(settings, "drop", settings.namespace, "--yes")
    assert (result.returncode, result.stdout) == (1, "")
    assert "--kafka" in result.stderr
    assert list_keys(settings.redis, settings.namespace)

    result = run_command(settings, "drop", settings.namespace, "--yes", "--no-kafka")
    assert result.returncode == 0
    assert "Kafka topics were not deleted" in result.stderr
    assert not list_keys(settings.redis, settings.namespace)


async def test_drop_removes_only_its_own_accounts_and_releases_the_unscoped_topics(stack, tmp_path):
    secrets = add_devices(stack, "ana") | add_devices(stack, "ben", namespace="other")
    topics = {"hubbub/v1/ben/samples", "owntracks/ben/ben", "hubbub/other/v1/ben/samples"}
    foreign_topic = "hubbub/hubbub/v1/ben/samples"
    writable = await find_writable_topics(stack, "ben", secrets["ben"], {*topics, foreign_topic})
    assert writable == {"hubbub/other/v1/ben/samples"}
    async with MqttTestClient(build_phone_url(stack, "ben", secrets["ben"])) as phone:
        assert await phone.subscribe("hubbub/other/v1/ben/ack")
        assert not await phone.subscribe("hubbub/v1/ben/task")

    run_hubbub("drop", "hubbub", "--yes", env=build_environment(stack))
    assert await find_valid_devices(stack, secrets) == {"ben"}
    stack.mosquitto.stop()
    stack.mosquitto.start()
    assert await find_valid_devices(stack, secrets) == {"ben"}
    assert not list_keys(stack.environment["HUBBUB_REDIS"], "hubbub")

    assert await claim_unscoped_topics(stack.environment["HUBBUB_MQTT"], "other")
    command = [*HUBBUB_COMMAND, "serve", "--port", str(find_free_port())]
    with Process(command, tmp_path / "serve.log", build_environment(stack, "other")) as process:
        await wait_until(lambda: "may use" in process.log.read_text(), timeout_s=240)
    assert await find_writable_topics(stack, "ben", secrets["ben"], topics) == topics


async def test_a_namespace_cannot_change_another_namespaces_account(stack):
    secrets = add_devices(stack, "ana")
    environment = build_environment(stack, "other")
    for arguments in (["add", "ana"], ["add", "ana", "--replace"]):
        assert "'hubbub'" in run_hubbub("device", *arguments, env=environment, succeeds=False)
    assert "'ana'" in run_hubbub("device", "revoke", "ana", env=environment, succeeds=False)
    add_devices(stack, "ana", "--no-broker", namespace="other")
    run_hubbub("device", "revoke", "ana", env=environment)
    stack.mosquitto.stop()
    stack.mosquitto.start()
    assert await find_valid_devices(stack, secrets) == {"ana"}
