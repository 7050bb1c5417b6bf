"""Replication on three brokers, of which one is killed."""

import asyncio
import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from deploy.servers import LOOPBACK, find_free_port
from stream_processor.messaging.kafka_admin import delete_topics
from stream_processor.runtime.retry import retry_while_unavailable
from tests.support.kafka import (
    RestrictedKafka,
    build_account_settings,
    build_entries,
    build_settings,
    get_log_topics,
    open_admin,
    open_consumer,
    open_kafka_log,
    read_entries,
    wait_until,
)

NODE_IDS = (1, 2, 3)


class ClusterNode(RestrictedKafka):
    def __init__(self, directory, node_id, controller_ports):
        self.node_id, self.controller_ports = node_id, controller_ports
        super().__init__(directory)

    def _build_local_config(self):
        ports = self.controller_ports
        voters = ",".join(f"{node_id}@{LOOPBACK}:{port}" for node_id, port in ports.items())
        return [
            *super()._build_local_config(),
            f"node.id={self.node_id}",
            f"listeners=CLIENTS://{self.url},CONTROLLER://{LOOPBACK}:{ports[self.node_id]},"
            f"ACCOUNTS://{self.account_address}",
            f"controller.quorum.voters={voters}",
            "offsets.topic.replication.factor=3",
            "auto.create.topics.enable=true",  # Kafka's default
        ]

    def _java(self, *arguments):
        return super()._java("-Xmx256m", *arguments)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    ports = {node_id: find_free_port() for node_id in NODE_IDS}
    nodes = {id_: ClusterNode(tmp_path_factory.mktemp("node"), id_, ports) for id_ in NODE_IDS}
    with contextlib.ExitStack() as stack:
        for node in nodes.values():
            stack.callback(node.kill)
        with ThreadPoolExecutor() as executor:  # no node is ready until a quorum has started
            list(executor.map(ClusterNode.start, nodes.values()))
        yield nodes


@pytest.fixture
async def cluster_url(cluster):
    for node in cluster.values():
        if not node.is_running:
            node.start()
    for node in cluster.values():

        async def has_all_brokers(node=node):
            async with open_admin(node.url) as admin:
                return len((await admin.describe_cluster())["brokers"]) == len(cluster)

        await wait_until(has_all_brokers)
    return ",".join(node.url for node in cluster.values())


async def is_fully_replicated(admin, settings):
    topics = [await admin.get_partitions(topic) for topic in get_log_topics(settings)]
    return all(topics) and all(len(item["isr"]) == 3 for topic in topics for item in topic)


async def test_single_replica_topics_gain_replicas(cluster_url):
    settings, entries = build_settings(cluster_url), build_entries("sample")
    records_topic, _ = get_log_topics(settings)
    async with open_admin(cluster_url) as admin:
        await admin.create_unreplicated_topics(settings)
        async with open_kafka_log(settings) as log:
            await log.append(entries)
        await wait_until(lambda: is_fully_replicated(admin, settings))
        await wait_until(lambda: admin.has_config(records_topic, {"flush.messages": "1"}))
        async with open_kafka_log(settings) as log, open_consumer(log, shared=False) as consumer:
            await read_entries(consumer, entries)
        await wait_until(lambda: admin.has_config(records_topic, {"min.insync.replicas": "2"}))


async def test_unauthorized_reassignment_logs_the_command(cluster, cluster_url, caplog):
    settings = await build_account_settings(cluster[1])
    async with open_admin(cluster_url) as admin:
        await admin.create_unreplicated_topics(settings)
    async with open_kafka_log(settings) as log:
        await log.append(build_entries("sample"))
    warning = next(line for line in caplog.messages if "kafka-reassign-partitions.sh" in line)
    plan = json.loads(warning.partition("plan.json: ")[2])["partitions"]
    assert {item["topic"] for item in plan} == {get_log_topics(settings)[0]}
    assert [sorted(item["replicas"]) for item in plan] == [[1, 2, 3]] * 3


async def test_auto_created_topic_is_extended_to_its_partition_count(cluster_url):
    settings, entries = build_settings(cluster_url), build_entries("after")
    async with open_kafka_log(settings) as log, open_consumer(log) as consumer:
        await log.append(build_entries("before"))
        await delete_topics(settings)
        async with open_admin(cluster_url) as admin:  # its metadata request creates one partition
            await wait_until(lambda: admin.get_partitions(get_log_topics(settings)[0]))
        async with asyncio.timeout(40):
            await retry_while_unavailable(lambda: log.append(entries))
        await read_entries(consumer, entries)


async def test_appends_and_reads_survive_a_killed_broker(cluster, cluster_url):
    settings = build_settings(cluster_url)
    before, during, after = map(build_entries, ("before", "during", "after"))
    async with open_kafka_log(settings) as log, open_consumer(log) as consumer:
        await log.append(before)
        await read_entries(consumer, before)
        async with open_admin(cluster_url) as admin:
            coordinator_id = await admin.find_coordinator(f"hubbub.{settings.namespace}.processors")
        cluster[coordinator_id].kill()  # it also leads one of the three partitions

        async with asyncio.timeout(40), open_kafka_log(settings) as restarted_log:
            await retry_while_unavailable(lambda: log.append(during))
            await retry_while_unavailable(lambda: restarted_log.append(after))
            await retry_while_unavailable(lambda: restarted_log.append_dead_letters(after))
        await read_entries(consumer, during + after)
    async with open_kafka_log(settings) as log, open_consumer(log) as consumer:
        await read_entries(consumer, before + during + after)

    new_settings = build_settings(cluster_url)
    async with open_kafka_log(new_settings) as log, open_admin(cluster_url) as admin:
        await log.append(after)
        for topic in get_log_topics(new_settings):
            assert {len(item["replicas"]) for item in await admin.get_partitions(topic)} == {3}
            assert await admin.has_config(topic, {"min.insync.replicas": "2"})
