"""Tests of access control on the servers that `make stack` and compose.yaml configure."""

import json

import pytest
import redis

from edge_agent.errors import HubbubError
from edge_agent.topics import UNSCOPED
from stream_processor.services import enrollment
from stream_processor.services.broker_accounts import CONTROL_TOPIC, open_accounts
from stream_processor.storage import keys
from stream_processor.storage.redis import RedisStore
from stream_processor.storage.repositories.credentials import CredentialRepository
from tests.deploy.accounts import LOCATION, build_phone_url, can_connect
from tests.support.cli import run_hubbub
from tests.support.mqtt import START_S, MqttTestClient, make_sample, start_bridge, wait_until


@pytest.fixture
def operator_url(stack_config):
    return stack_config.environment["HUBBUB_MQTT"]


@pytest.fixture
async def store(stack_config):
    store = RedisStore(stack_config.environment["HUBBUB_REDIS"], "hubbub")
    yield store
    await store.delete_all()
    await store.close()


@pytest.fixture
def enroll_devices(stack_config, operator_url, store):
    async def enroll_devices(*devices):
        async with open_accounts(operator_url, "hubbub") as broker:
            secrets = await enrollment.add_devices(store, broker, devices)
        return [build_phone_url(stack_config, *pair) for pair in secrets.items()]

    return enroll_devices


async def test_broker_rejects_clients_without_a_valid_secret(stack_config, enroll_devices):
    (ana_url,) = await enroll_devices("ana")
    assert await can_connect(ana_url)
    assert not await can_connect(build_phone_url(stack_config, "ana", "guess"))
    assert not await can_connect(stack_config.mosquitto.url)
    assert not await can_connect(f"mqtt://127.0.0.1:{stack_config.ports.phones}")
    with pytest.raises(HubbubError, match="refused the user name and password"):
        async with start_bridge(stack_config.mosquitto.url):
            pass


async def test_phone_publishes_only_to_its_own_topics(operator_url, enroll_devices):
    ana_url, *_ = await enroll_devices("ana", "ana-ana", "ana-pixel", "ben")
    async with (
        start_bridge(operator_url) as log,
        MqttTestClient(ana_url) as phone,
        MqttTestClient(operator_url) as subscriber,
    ):
        await subscriber.subscribe("hubbub/v1/#")
        for forbidden in (
            UNSCOPED.build_device_topic("ben", "samples"),
            UNSCOPED.build_device_topic("ana", "task"),
            UNSCOPED.build_refill_topic("ana"),
        ):
            await phone.publish(forbidden, make_sample())
        for user, name in [
            ("ana", "pixel"),
            ("ana-ana", "ana-ana"),
            ("ben", "ana"),
            ("ana", "ana"),
        ]:
            await phone.publish(f"owntracks/{user}/{name}", LOCATION)
        await phone.publish(UNSCOPED.build_device_topic("ana", "samples"), make_sample())
        await wait_until(
            lambda: (
                UNSCOPED.build_device_topic("ana", "ack")
                in [message.topic for message in subscriber.messages]
            )
        )
    assert [record["device"] for record in log.get_records("sample")] == ["ana", "ana"]
    assert [message.topic for message in subscriber.messages] == [
        UNSCOPED.build_device_topic("ana", "samples"),
        UNSCOPED.build_device_topic("ana", "ack"),
    ]


async def test_phone_reads_only_its_own_topics_and_cannot_manage_accounts(
    stack_config, operator_url, enroll_devices
):
    unusual_name = "Zoë 100% $x"
    zoe_url, _ = await enroll_devices(unusual_name, "ben")
    async with start_bridge(operator_url), MqttTestClient(zoe_url) as phone:
        foreign_topics = [
            "#",
            "hubbub/#",
            UNSCOPED.build_device_topic("+", "ack"),
            UNSCOPED.build_device_topic("ben", "ack"),
            UNSCOPED.build_device_topic("ben", "samples"),
        ]
        for forbidden in [*foreign_topics, "owntracks/+/+", "$SYS/#", f"{CONTROL_TOPIC}/response"]:
            assert not await phone.subscribe(forbidden), forbidden
        command = {"command": "createClient", "username": "friend", "password": "secret"}
        await phone.publish(CONTROL_TOPIC, {"commands": [command]})
        assert await phone.subscribe(UNSCOPED.build_device_topic(unusual_name, "ack"))
        await phone.publish(UNSCOPED.build_device_topic(unusual_name, "samples"), make_sample())
        await wait_until(lambda: phone.acks)
    assert not await can_connect(build_phone_url(stack_config, "friend", "secret"))


async def test_phone_cannot_take_over_the_bridge_session(operator_url, enroll_devices):
    (ana_url,) = await enroll_devices("ana")
    async with start_bridge(operator_url):
        pass
    async with MqttTestClient(ana_url) as phone:
        await phone.publish(UNSCOPED.build_device_topic("ana", "samples"), make_sample(77))
    async with MqttTestClient(ana_url, client_id="hubbub-bridge-hubbub") as phone:
        assert phone.is_accepted
    async with start_bridge(operator_url) as log:
        await wait_until(lambda: log.get_records("sample"))
    assert log.get_records("sample")[-1]["time"] == START_S + 77
    with pytest.raises(HubbubError, match="reserved"):
        await enroll_devices("hubbub-bridge-hubbub")


async def test_add_list_and_revoke(stack_config, store, tmp_path):
    def run_device_command(*arguments, **options):
        return run_hubbub("device", *arguments, env=stack_config.environment, **options)

    names_path = tmp_path / "names.txt"
    names_path.write_text("\ufeffcy\r\n\r\n dee \r\n")
    added = map(json.loads, run_device_command("add", "bo", "--from", names_path).splitlines())
    secrets = {row["device"]: row["secret"] for row in added}
    assert list(secrets) == ["bo", "cy", "dee"]
    assert "--replace" in run_device_command("add", "eve", "bo", succeeds=False)

    async with MqttTestClient(build_phone_url(stack_config, "cy", secrets["cy"])) as phone:
        assert phone.is_accepted
        assert "'typo'" in run_device_command("revoke", "cy", "typo", succeeds=False)
        await wait_until(lambda: phone.is_disconnected)
    async with MqttTestClient(build_phone_url(stack_config, "dee", secrets["dee"])) as phone:
        assert phone.is_accepted
        new_secret = json.loads(run_device_command("add", "dee", "--replace"))["secret"]
        await wait_until(lambda: phone.is_disconnected)
    assert await can_connect(build_phone_url(stack_config, "dee", new_secret))
    assert not await can_connect(build_phone_url(stack_config, "dee", secrets["dee"]))
    assert [json.loads(row)["device"] for row in run_device_command("list").splitlines()] == [
        "bo",
        "dee",
    ]

    stack_config.mosquitto.kill()
    stack_config.mosquitto.start()
    for name, secret in [*secrets.items(), ("dee", new_secret), ("bo", new_secret)]:
        is_valid = (name, secret) in [("bo", secrets["bo"]), ("dee", new_secret)]
        assert await can_connect(build_phone_url(stack_config, name, secret)) == is_valid
        assert await CredentialRepository(store).verify_secret(name, secret) == is_valid

    stack_config.mosquitto.stop()  # which writes its database
    stack_config.mosquitto.start()
    directories = [stack_config.mosquitto.directory, stack_config.redis.directory]
    on_disk = b"".join(f.read_bytes() for directory in directories for f in directory.rglob("*.*"))
    assert b"hubbub-device/bo" in on_disk
    operator_secrets = json.loads(
        (stack_config.directory / "operator" / "secrets.json").read_text()
    )
    for secret in [*secrets.values(), new_secret, *operator_secrets.values()]:
        assert secret.encode() not in on_disk


async def test_operator_account_cannot_be_revoked_as_a_phone(operator_url, store):
    async with open_accounts(operator_url, "hubbub") as broker:
        assert not await enrollment.revoke_devices(store, broker, ["hubbub-operator"])
    assert await can_connect(operator_url)


async def test_secret_is_valid_for_http_on_a_broker_without_accounts(
    mosquitto, stack_config, store
):
    environment = stack_config.environment | {"HUBBUB_MQTT": mosquitto.url}
    row = json.loads(run_hubbub("device", "add", "ana", env=environment))
    assert await CredentialRepository(store).verify_secret("ana", row["secret"])


def test_public_redis_account_reads_public_keys_only(stack_config):
    prefix = keys.build_prefix("hubbub")
    spoofed_key = prefix + "private:x}:public:pois"
    with redis.from_url(stack_config.environment["HUBBUB_REDIS"]) as operator_client:
        for key in (prefix + keys.build_view_key("pois"), spoofed_key):
            operator_client.hset(key, "a", "b")
    with redis.from_url(stack_config.environment["PUBLIC_REDIS"]) as public_client:
        assert public_client.hgetall(prefix + keys.build_view_key("pois")) == {b"a": b"b"}
        assert not public_client.xread({prefix + keys.CHANGES: "0"})
        for command in [
            ("HGETALL", spoofed_key),
            ("XRANGE", prefix + keys.LOG, "-", "+"),
            ("HSET", prefix + keys.build_view_key("pois"), "a", "c"),
            ("SCAN", 0),
            ("KEYS", "*"),
            ("RANDOMKEY",),
            ("EVAL", "return 1", 0),
            ("CLIENT", "LIST"),
        ]:
            with pytest.raises(redis.exceptions.NoPermissionError):
                public_client.execute_command(*command)
    with (
        redis.from_url(stack_config.redis.url) as anonymous_client,
        pytest.raises(redis.AuthenticationError),
    ):
        anonymous_client.hgetall(prefix + keys.build_view_key("pois"))
