"""Time the device stage, from Kafka to Redis, against bytewax and Quix Streams.

All read the same topic of one-sample records. The peers only detect stays. Hubbub also stores every
sample and state, and computes environments, exposure and noise readings. Times are the CPU seconds
of the consuming process, reported with and without those of Redis.
"""

import asyncio
import shutil
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import redis

from benchmarks.city import START_MS, fill_log
from benchmarks.peer_environment import build_peer_command
from benchmarks.timing import parse_arguments, print_ratios
from deploy.servers import Kafka, Redis
from hubbub.cli import configure_gc
from hubbub.signals import run_until_signal
from simulator import Simulation
from stream_processor.app.connections import open_log
from stream_processor.messaging.kafka_admin import build_topic_names
from stream_processor.model.localtime import HOUR_MS
from stream_processor.pipeline.device.stage import DeviceStage
from stream_processor.settings import Settings
from stream_processor.storage import keys
from stream_processor.storage.redis import open_store


def time_hubbub(settings: Settings, record_count: int) -> float:
    cpu_times_s = []

    async def consume_records(_: asyncio.Event) -> None:
        async with open_log(settings) as log, open_store(settings) as store:
            stage, consumer = (
                DeviceStage(log, store, settings),
                await log.open_consumer(shared=True),
            )
            while not consumer.get_owned_partitions():
                await stage.run_step(consumer)
            start_s = time.process_time()
            while (
                int((await store.read_fields(keys.COUNTERS, ["accepted"]))[0] or 0) < record_count
            ):
                await stage.run_step(consumer)
            cpu_times_s.append(time.process_time() - start_s)
            await consumer.close()

    run_until_signal(consume_records)
    return cpu_times_s[0]


def time_peer(name: str, settings: Settings, record_count: int) -> float:
    with tempfile.TemporaryDirectory() as directory:
        topic, _ = build_topic_names(settings.namespace)
        arguments = [name, str(settings.kafka), topic, settings.redis, str(record_count), directory]
        command = build_peer_command("streams", *arguments)
        cpu_s, stay_count = subprocess.check_output(command, text=True).split()
    print(f"  {name} wrote {int(stay_count):,} stays")
    return float(cpu_s)


def main() -> None:
    configure_gc()  # as the CLI does
    phone_count, hours, round_count = (
        (1000, 1, 1) if parse_arguments(__doc__).quick else (20_000, 4, 3)
    )
    morning_ms = START_MS + 7 * HOUR_MS
    samples = Simulation(phone_count, 0, START_MS).samples(morning_ms, morning_ms + hours * HOUR_MS)
    record_count = len(samples)
    with (
        tempfile.TemporaryDirectory() as directory,
        Kafka(Path(directory, "kafka")) as kafka,
        Redis(Path(directory, "redis")) as server,
    ):
        settings = Settings(
            kafka=kafka.url.removeprefix("kafka://"),
            redis=server.url,
            data_directory=Path(directory, "history"),
        )
        asyncio.run(fill_log(settings, samples))
        client = redis.Redis.from_url(server.url)
        time_hubbub(settings, 1)  # loads the kernels
        times_s, times_with_redis_s = defaultdict(list), defaultdict(list)
        for _ in range(round_count):
            for name in ("hubbub", "bytewax", "quix"):
                client.flushall()
                shutil.rmtree(settings.data_directory, ignore_errors=True)
                before = client.info("cpu")
                is_hubbub = name == "hubbub"
                cpu_s = (
                    time_hubbub(settings, record_count)
                    if is_hubbub
                    else time_peer(name, settings, record_count)
                )
                after = client.info("cpu")
                redis_cpu_s = sum(
                    after[kind] - before[kind] for kind in ("used_cpu_sys", "used_cpu_user")
                )
                times_s[name].append(cpu_s)
                times_with_redis_s[name].append(cpu_s + redis_cpu_s)
    print_ratios(f"Device stage, {record_count:,} records of {phone_count:,} phones", times_s)
    print_ratios("With Redis's CPU time added", times_with_redis_s)


if __name__ == "__main__":
    main()
