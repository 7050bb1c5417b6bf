"""Phones' accounts survive a corrupted accounts.json and an interrupted enrollment."""

import asyncio
import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import redis

from deploy.servers import Mosquitto, Process, find_free_port
from deploy.stack_config import StackConfig
from stream_processor.services.broker_accounts import CONTROL_TOPIC
from stream_processor.services.broker_roles import build_role
from stream_processor.storage.redis import RedisStore
from stream_processor.storage.repositories.credentials import CredentialRepository
from tests.deploy.accounts import (
    add_devices,
    build_environment,
    can_connect,
    find_valid_devices,
    find_writable_topics,
    parse_secrets,
)
from tests.support.cli import HUBBUB_COMMAND, run_hubbub
from tests.support.mqtt import MqttTestClient, wait_until
from tests.support.process_harness import create_stack_config

CORRUPTIONS = {
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 3),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "missing": Path.unlink,
}


@pytest.fixture
def stack(tmp_path):
    stack = create_stack_config(tmp_path, uses_kafka=False)
    with stack.redis, stack.mosquitto:
        yield stack


def get_accounts_path(stack):
    return stack.mosquitto.directory / "accounts.json"


def restart_broker(stack, corruption=None):
    stack.mosquitto.kill()
    if corruption:
        CORRUPTIONS[corruption](get_accounts_path(stack))
    stack.mosquitto.start()


async def is_http_secret(stack, device, secret, namespace="hubbub"):
    store = RedisStore(stack.environment["HUBBUB_REDIS"], namespace)
    try:
        return await CredentialRepository(store).verify_secret(device, secret)
    finally:
        await store.close()


async def create_release_account(stack, device, secret, namespace=None):
    """Create an account as release 0.1.0 did. Without `namespace`, Redis has no credential."""
    owntracks, role_name = f"owntracks/{device}/{device}", f"hubbub-device/{device}"
    writable = [f"hubbub/v1/{device}/{name}" for name in ("samples", "corrections", "offers")]
    readable = [f"hubbub/v1/{device}/#", f"{owntracks}/#"]
    client = {"username": device, "password": secret, "roles": [{"rolename": role_name}]}
    commands = [
        {"command": "createRole", **build_role(role_name, [*writable, owntracks], readable)},
        {"command": "createClient", **client},
    ]
    async with MqttTestClient(stack.environment["HUBBUB_MQTT"]) as operator:
        await operator.subscribe(f"{CONTROL_TOPIC}/response")
        await operator.publish(CONTROL_TOPIC, {"commands": commands})
        await wait_until(lambda: operator.messages)
    if namespace:
        sha256 = hashlib.sha256(secret.encode()).hexdigest()
        credential = json.dumps({"v": 1, "sha256": sha256, "added": "2026-01-01T00:00:00Z"})
        with redis.from_url(stack.environment["HUBBUB_REDIS"]) as client:
            client.hset(f"hubbub:{{{namespace}}}:private:credentials", device, credential)


async def test_accounts_are_restored_after_any_corruption(stack):
    secrets = add_devices(stack, "ana", "Zoë 100%", "revoked", "replaced")
    secrets |= add_devices(stack, "ben", namespace="other")
    old_secret = {"replaced": secrets["replaced"]}
    secrets |= add_devices(stack, "replaced", "--replace")
    run_hubbub("device", "revoke", "revoked", env=build_environment(stack))
    topics = ["hubbub/v1/ana/samples", "hubbub/v1/ben/samples", "hubbub/other/v1/ben/samples"]
    for corruption in CORRUPTIONS:
        restart_broker(stack, corruption)
        assert await can_connect(stack.environment["HUBBUB_MQTT"]), corruption
        assert await find_valid_devices(stack, secrets) == secrets.keys() - {"revoked"}, corruption
        assert not await find_valid_devices(stack, old_secret)
    assert await find_writable_topics(stack, "ana", secrets["ana"], topics) == {topics[0]}
    assert await find_writable_topics(stack, "ben", secrets["ben"], topics) == {topics[2]}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
async def test_the_operator_can_connect_after_corruption_without_redis(tmp_path, corruption):
    stack = create_stack_config(tmp_path, uses_kafka=False)
    CORRUPTIONS[corruption](get_accounts_path(stack))
    with StackConfig(tmp_path, stack.ports, "hubbub").mosquitto:
        assert await can_connect(stack.environment["HUBBUB_MQTT"])


async def test_release_accounts_are_imported_and_gain_scoped_topics(stack):
    secrets = {"ana": "a" * 32, "not-in-redis": "b" * 32, "ben": "c" * 32}
    for device, namespace in [("ana", "hubbub"), ("not-in-redis", None), ("ben", "other")]:
        await create_release_account(stack, device, secrets[device], namespace)
    restart_broker(stack)
    restart_broker(stack, "empty")

    for device in ("ana", "not-in-redis"):
        topics = {f"hubbub/v1/{device}/samples", f"hubbub/hubbub/v1/{device}/samples"}
        topics.add(f"owntracks/{device}/{device}")
        assert await find_writable_topics(stack, device, secrets[device], topics) == topics
        assert await is_http_secret(stack, device, secrets[device])
        assert not await is_http_secret(stack, device, secrets["ben"])
    topics = ["hubbub/other/v1/ben/samples", "hubbub/hubbub/v1/ben/samples"]
    assert await find_writable_topics(stack, "ben", secrets["ben"], topics) == {topics[0]}
    assert not await is_http_secret(stack, "ben", secrets["ben"])


async def test_serve_gives_scoped_topics_to_release_accounts_on_a_running_broker(stack, tmp_path):
    await create_release_account(stack, "ana", "a" * 32, "hubbub")
    await create_release_account(stack, "ben", "b" * 32, "other")
    command = [*HUBBUB_COMMAND, "serve", "--port", str(find_free_port())]
    with Process(command, tmp_path / "serve.log", build_environment(stack)) as process:
        await wait_until(lambda: "may use" in process.log.read_text(), timeout_s=240)
    topics = {"hubbub/v1/ana/samples", "hubbub/hubbub/v1/ana/samples"}
    assert await find_writable_topics(stack, "ana", "a" * 32, topics) == topics
    assert not await find_writable_topics(stack, "ben", "b" * 32, ["hubbub/hubbub/v1/ben/samples"])


async def test_release_accounts_are_recovered_from_a_truncated_file(stack):
    secrets = {"ana": "a" * 32, "ben": "b" * 32}
    for device, secret in secrets.items():
        await create_release_account(stack, device, secret, "hubbub")
    stack.mosquitto.kill()
    path = get_accounts_path(stack)
    os.truncate(path, path.read_bytes().index(b"hubbub-device/ben"))
    stack.mosquitto.start()
    assert await find_valid_devices(stack, secrets) == {"ana"}


async def test_accounts_are_imported_into_an_emptied_redis(stack):
    secrets = add_devices(stack, "ana", namespace="other")
    with redis.from_url(stack.environment["HUBBUB_REDIS"]) as client:
        client.flushall()
    restart_broker(stack)
    restart_broker(stack, "missing")
    assert await find_valid_devices(stack, secrets) == {"ana"}
    assert await is_http_secret(stack, "ana", secrets["ana"], "other")


async def test_a_revocation_while_the_broker_is_down_applies_at_its_start(stack):
    secrets = add_devices(stack, "ana", "ben")
    stack.mosquitto.kill()
    error = run_hubbub("device", "revoke", "ana", env=build_environment(stack), succeeds=False)
    assert "cannot be reached" in error
    stack.mosquitto.start()
    assert await find_valid_devices(stack, secrets) == {"ben"}
    assert not await is_http_secret(stack, "ana", secrets["ana"])


async def test_an_enrollment_interrupted_by_a_killed_broker_resumes(stack, tmp_path):
    devices = [f"phone-{index}" for index in range(200)]
    (tmp_path / "names.txt").write_text("\n".join(devices))
    arguments = ["--from", str(tmp_path / "names.txt")]
    async with MqttTestClient(stack.environment["HUBBUB_MQTT"]) as operator:
        await operator.subscribe(f"{CONTROL_TOPIC}/response")
        command = [*HUBBUB_COMMAND, "device", "add", *arguments]
        with Process(command, tmp_path / "add.log", build_environment(stack)) as process:
            await wait_until(lambda: any(b"createClient" in m.payload for m in operator.messages))
            stack.mosquitto.kill()
            assert process.child.wait(60) == 1
    stack.mosquitto.start()
    assert b"phone-" not in get_accounts_path(stack).read_bytes()

    secrets = add_devices(stack, *arguments)
    assert list(secrets) == devices
    sampled_secrets = {device: secrets[device] for device in devices[::40]}
    assert await find_valid_devices(stack, sampled_secrets) == sampled_secrets.keys()


async def test_an_enrollment_whose_output_failed_resumes(stack):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    result = await asyncio.to_thread(
        subprocess.run,
        [*HUBBUB_COMMAND, "device", "add", "ana", "ben"],
        env=os.environ | build_environment(stack),
        stdout=write_descriptor,
    )
    os.close(write_descriptor)
    assert result.returncode != 0
    secrets = parse_secrets(run_hubbub("device", "add", "ana", "ben", env=build_environment(stack)))
    assert await find_valid_devices(stack, secrets) == {"ana", "ben"}


async def test_the_container_command_waits_for_redis_and_restores_accounts(stack, tmp_path):
    secrets = add_devices(stack, "ana")
    stack.mosquitto.kill()
    stack.redis.stop()
    CORRUPTIONS["empty"](get_accounts_path(stack))
    command = [sys.executable, "-m", "deploy.accounts", str(get_accounts_path(stack))]
    with Process(command, tmp_path / "restore.log", stack.environment) as process:
        await wait_until(lambda: "retrying" in process.log.read_text() or not process.is_running)
        stack.redis.start()
        assert process.child.wait(60) == 0, process.log.read_text()
    Mosquitto.start(stack.mosquitto)  # the base class does not restore accounts
    assert await find_valid_devices(stack, secrets) == {"ana"}


def test_an_interrupted_first_start_leaves_no_partial_secrets_file(tmp_path):
    script = (
        "import resource, sys, pathlib, deploy.stack_config as config;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20));"
        "config.StackConfig(pathlib.Path(sys.argv[1]), config.Ports(1, 2, 3, 4, 5), 'hubbub')"
    )
    result = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True)
    assert b"File too large" in result.stderr
    assert create_stack_config(tmp_path, uses_kafka=False).environment["HUBBUB_OPERATOR_TOKEN"]
