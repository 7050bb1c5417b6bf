"""The `EventLog` contract, for every backend."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from stream_processor.model.log_positions import get_partition
from stream_processor.settings import Settings
from stream_processor.storage.repositories.namespace import NamespaceRepository

all_backends = pytest.mark.parametrize("server", ["memory", "redis", "kafka"], indirect=True)


def make_entries(count, device_count=7, padding_bytes=0):
    devices = [f"d{index % device_count}" for index in range(count)]
    padding = "x" * padding_bytes
    return [
        (device, f"{device} {index} {padding}".encode()) for index, device in enumerate(devices)
    ]


@asynccontextmanager
async def open_positioned_consumer(log, offsets=None, shared=False):
    consumer = await log.open_consumer(shared=shared)
    try:
        async with asyncio.timeout(40):
            while await consumer.poll(0.05) is not None:
                pass
            consumer.seek(
                {
                    partition: (offsets or {}).get(partition, 0)
                    for partition in consumer.get_owned_partitions()
                }
            )
            yield consumer
    finally:
        await consumer.close()


async def read_batches(consumer, count):
    batches = []
    while sum(len(batch.records) for batch in batches) < count:
        batches += await consumer.poll(0.05)
    return batches


def flatten_records(batches):
    return [record for batch in batches for record in batch.records]


@all_backends
async def test_records_of_a_device_stay_ordered_in_its_partition(log):
    entries = make_entries(3000, padding_bytes=2000)  # several of Kafka's batches
    await log.append(entries)
    async with open_positioned_consumer(log, shared=True) as consumer:
        batches = await read_batches(consumer, len(entries))
    for device in {device for device, _ in entries}:
        partition = get_partition(device, log.partitions)
        records = flatten_records(batch for batch in batches if batch.partition == partition)
        expected = [record for key, record in entries if key == device]
        assert [record for record in records if record.startswith(device.encode())] == expected
    assert len(flatten_records(batches)) == len(entries)


@all_backends
async def test_new_consumer_resumes_from_stored_offsets(log):
    entries = make_entries(40)
    await log.append(entries[:25])
    async with open_positioned_consumer(log) as consumer:
        offsets = {batch.partition: batch.next_offset for batch in await read_batches(consumer, 25)}
        await consumer.release_offsets(offsets)
    await log.append(entries[25:])
    async with open_positioned_consumer(log, offsets) as consumer:
        assert sorted(flatten_records(await read_batches(consumer, 15))) == sorted(
            record for _, record in entries[25:]
        )


@all_backends
async def test_seeking_back_returns_the_same_records(log):
    await log.append(make_entries(10))
    async with open_positioned_consumer(log) as consumer:
        expected = sorted(flatten_records(await read_batches(consumer, 10)))
        consumer.seek(dict.fromkeys(consumer.get_owned_partitions(), 0))
        assert sorted(flatten_records(await read_batches(consumer, 10))) == expected


@all_backends
async def test_bounds_and_read_records_agree_with_the_consumer(log):
    assert await log.get_bounds() == [(0, 0)] * log.partitions
    await log.append(make_entries(40, device_count=40))
    async with open_positioned_consumer(log) as consumer:
        last_batches = {batch.partition: batch for batch in await read_batches(consumer, 40)}
    bounds = {partition: (0, batch.next_offset) for partition, batch in last_batches.items()}
    assert dict(enumerate(await log.get_bounds())) == bounds
    assert await log.read_records(
        {partition: end - 1 for partition, (_, end) in bounds.items()}
    ) == {partition: batch.records[-1] for partition, batch in last_batches.items()}
    assert await log.read_records({partition: end for partition, (_, end) in bounds.items()}) == {}


@all_backends
async def test_dead_letters_are_not_consumed(log):
    await log.append_dead_letters([("d0", b"rejected")])
    await log.append_dead_letters([])
    await log.append([])
    await log.append(make_entries(1))
    async with open_positioned_consumer(log) as consumer:
        assert flatten_records(await read_batches(consumer, 1)) == [make_entries(1)[0][1]]


def make_config(min_devices):
    settings = Settings(timezone="Asia/Tokyo", privacy={"min_devices": min_devices})
    return settings.get_namespace_config()


@all_backends
async def test_new_log_has_no_config(log):
    assert await log.read_config() is None


@pytest.mark.parametrize("server", ["memory", "kafka"], indirect=True)
async def test_read_config_returns_the_last_written_copy(log):
    for config in map(make_config, (7, 9)):
        await log.write_config(config)
        assert await log.read_config() == config
    assert await log.get_bounds() == [(0, 0)] * log.partitions


@pytest.mark.parametrize("server", ["redis"], indirect=True)
async def test_redis_log_reads_the_config_of_the_store(log, store):
    await NamespaceRepository(store).create_namespace(make_config(7), "redis", log.partitions)
    await log.write_config(make_config(9))  # this backend has no separate copy
    assert await log.read_config() == make_config(7)


@pytest.mark.parametrize("server", ["redis", "kafka"], indirect=True)
async def test_shared_consumers_divide_and_take_over_partitions(log):
    all_partitions = frozenset(range(log.partitions))
    async with open_positioned_consumer(log, shared=True) as first:
        second = await log.open_consumer(shared=True)
        while True:
            await asyncio.gather(first.poll(0.1), second.poll(0.1))
            if (
                len(second.get_owned_partitions()) == log.partitions // 2
                and not first.get_owned_partitions() & second.get_owned_partitions()
            ):
                break
        assert first.get_owned_partitions() | second.get_owned_partitions() == all_partitions
    async with asyncio.timeout(30):
        while second.get_owned_partitions() != all_partitions:
            await second.poll(0.1)
    await second.close()
