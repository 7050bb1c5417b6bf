"""Helpers for tests that administer a Kafka broker or read a log from it."""

import asyncio
import contextlib
import itertools
import uuid

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.protocol.admin import CreateAclsRequest

from deploy.servers import LOOPBACK, find_free_port
from stream_processor.messaging.kafka_log import KafkaLog
from stream_processor.runtime.retry import retry_while_unavailable
from stream_processor.settings import Settings
from tests.support.servers import Kafka

PARTITION_COUNT = 3


class RestrictedKafka(Kafka):
    """`url` is an administrator's listener. `account_url` needs a password and obeys ACLs."""

    def _build_local_config(self):
        self.account_address = f"{LOOPBACK}:{find_free_port()}"
        self.account_url = f"kafka://hubbub:secret@{self.account_address}"
        config = dict(line.split("=", 1) for line in super()._build_local_config())
        config["listeners"] += f",ACCOUNTS://{self.account_address}"
        config["listener.security.protocol.map"] += ",ACCOUNTS:SASL_PLAINTEXT"
        return [
            *(f"{name}={value}" for name, value in config.items()),
            "sasl.enabled.mechanisms=PLAIN",
            "listener.name.accounts.plain.sasl.jaas.config=org.apache.kafka.common.security.plain"
            '.PlainLoginModule required user_hubbub="secret";',
            "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users=User:ANONYMOUS",
        ]


def build_settings(url, **overrides):
    return Settings(kafka=url, namespace=uuid.uuid4().hex, partitions=PARTITION_COUNT, **overrides)


async def build_account_settings(server, *, may_delete=False):
    """Return settings for an account that may use only the two log topics and their group."""
    settings = build_settings(server.account_url)
    async with open_admin(server.url) as admin:
        await admin.grant_log_access("User:hubbub", settings, may_delete=may_delete)
    return settings


def get_log_topics(settings):
    return [f"hubbub.{settings.namespace}.{suffix}" for suffix in ("records", "dead-letters")]


def build_entries(prefix, count=30):
    return [(f"phone-{index}", f"{prefix}-{index}".encode()) for index in range(count)]


@contextlib.asynccontextmanager
async def open_admin(url):
    async with contextlib.aclosing(AdminClient(bootstrap_servers=url)) as admin:
        await admin.start()
        yield admin


class AdminClient(AIOKafkaAdminClient):
    aclose = AIOKafkaAdminClient.close

    async def create_unreplicated_topics(self, settings, config=None):
        """Create the namespace's topics with one replica, as release 0.1.0 does."""
        sizes = zip(get_log_topics(settings), (PARTITION_COUNT, 1), strict=True)
        await self.create_topics([NewTopic(name, size, 1, None, config) for name, size in sizes])
        await wait_until(lambda: self.has_topics(settings))

    async def grant_log_access(self, principal, settings, *, may_delete):
        topic_type, group_type, literal_pattern, allow, read, write, delete = 2, 3, 3, 3, 3, 4, 6
        operations = [read, write, delete] if may_delete else [read, write]
        grants = [
            (group_type, f"hubbub.{settings.namespace}.processors", read),
            *itertools.product([topic_type], get_log_topics(settings), operations),
        ]
        for resource_type, name, operation in grants:
            acl = (resource_type, name, literal_pattern, principal, "*", operation, allow)
            response = await self._send_request(CreateAclsRequest(*acl))
            assert response.creation_responses[0][0] == 0
        await asyncio.sleep(0.5)  # the broker applies ACLs after the controller has replied

    async def has_topics(self, settings):
        return set(get_log_topics(settings)) <= set(await self.list_topics())

    async def has_no_topics(self, settings):
        return set(get_log_topics(settings)).isdisjoint(await self.list_topics())

    async def has_config(self, topic, expected):
        [response] = await self.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)])
        return expected.items() <= {entry[:2] for entry in response.resources[0][4]}

    async def get_partitions(self, topic):
        return (await self.describe_topics([topic]))[0]["partitions"]


@contextlib.asynccontextmanager
async def open_kafka_log(settings):
    log = await KafkaLog.open(settings)
    try:
        yield log
    finally:
        await log.close()


@contextlib.asynccontextmanager
async def open_consumer(log, *, shared=True):
    consumer = await retry_while_unavailable(lambda: log.open_consumer(shared=shared))
    try:
        yield consumer
    finally:
        await consumer.close()


async def wait_until(condition, timeout_s=20):
    async with asyncio.timeout(timeout_s):
        while not await condition():  # noqa: ASYNC110
            await asyncio.sleep(0.1)


async def read_entries(consumer, entries, timeout_s=30):
    """Poll until every record of `entries` is read, seeking to offset 0 after a reassignment."""
    missing = {record for _, record in entries}
    async with asyncio.timeout(timeout_s):
        while missing:
            batches = await retry_while_unavailable(lambda: consumer.poll(0.1))
            if batches is None:
                consumer.seek(dict.fromkeys(consumer.get_owned_partitions(), 0))
            for batch in batches or []:
                missing.difference_update(batch.records)
