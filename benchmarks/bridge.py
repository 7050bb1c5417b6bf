"""Time the bridge, from Mosquitto to Kafka, against a minimal paho subscriber that only replies.

Each consumes the same backlog of one-sample messages from its own broker. The peer uses MQTT 3.1.1,
which is paho's default and fastest version. The bridge runs once with each version.
"""

import asyncio
import json
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from paho.mqtt.client import Client, MQTTMessage

from benchmarks.timing import parse_arguments, print_ratios
from deploy.servers import Kafka, Mosquitto
from edge_agent.mqtt_connection import create_mqtt_client
from edge_agent.topics import UNSCOPED
from hubbub.cli import configure_gc
from hubbub.signals import run_until_signal
from stream_processor.app.connections import open_log
from stream_processor.ingest import run_bridge
from stream_processor.model.log_records import LogEntry
from stream_processor.settings import Settings
from stream_processor.settings.intake import IntakeSettings

PHONE_COUNT = 10_000
SENSORS = {"lat": 48.8566, "lon": 2.3522, "accuracy_m": 12.5, "noise_db": 61.2, "light_lux": 310.0}


def publish_backlog(url: str, message_count: int) -> None:
    client = create_mqtt_client(url, "phones")
    client.loop_start()
    while not client.is_connected():
        time.sleep(0.01)
    for index in range(message_count):
        payload = json.dumps({"time": 1_700_000_000 + index, **SENSORS})
        message_info = client.publish(
            UNSCOPED.build_device_topic(f"phone-{index % PHONE_COUNT}", "samples"), payload, qos=1
        )
        if index % 500 == 0 or index == message_count - 1:
            message_info.wait_for_publish()
    client.disconnect()
    client.loop_stop()


def run_paho_subscriber(settings: Settings, message_count: int) -> None:
    def send_ack(client: Client, _: object, message: MQTTMessage) -> None:
        nonlocal message_count
        client.publish(
            UNSCOPED.build_device_topic(message.topic.split("/")[2], "ack"),
            b'{"stored":[1700000000.0]}',
        )
        message_count -= 1
        if not message_count:
            client.disconnect()

    client = create_mqtt_client(settings.mqtt, "bare", clean_session=False)
    client.on_connect = lambda *_: client.subscribe(
        UNSCOPED.build_device_topic("+", "samples"), qos=1
    )
    client.on_subscribe = lambda *_: message_count or client.disconnect()
    client.on_message = send_ack
    client.loop_forever()


def run_hubbub_bridge(settings: Settings, message_count: int) -> None:
    async def consume_backlog(done: asyncio.Event) -> None:
        async with open_log(settings) as log:
            append = log.append

            async def append_and_count(entries: Sequence[LogEntry]) -> None:
                nonlocal message_count
                await append(entries)
                message_count -= sum(b'"kind":"sample"' in record for _, record in entries)
                if not message_count:
                    done.set()

            log.append = append_and_count  # type: ignore[method-assign]
            await run_bridge(log, settings, stop=done, ready=None if message_count else done)

    run_until_signal(consume_backlog)


def time_subscriber(
    run_subscriber: Callable[[Settings, int], None],
    kafka: Kafka,
    message_count: int,
    *,
    mqtt5: bool,
) -> tuple[float, float]:
    """Return the elapsed and CPU seconds that it takes to consume `message_count` messages."""
    with (
        tempfile.TemporaryDirectory() as directory,
        Mosquitto(Path(directory), config="allow_anonymous true") as broker,
    ):
        settings = Settings(mqtt=broker.url, kafka=kafka.url, intake=IntakeSettings(mqtt5=mqtt5))
        run_subscriber(settings, 0)  # only subscribes
        publish_backlog(broker.url, message_count)
        start_s, start_cpu_s = time.perf_counter(), time.process_time()
        run_subscriber(settings, message_count)
        return time.perf_counter() - start_s, time.process_time() - start_cpu_s


def main() -> None:
    configure_gc()  # as the CLI does
    message_count, round_count = (10_000, 1) if parse_arguments(__doc__).quick else (100_000, 5)
    subscribers = {
        "Hubbub, default settings (MQTT 5)": (run_hubbub_bridge, True),
        "Hubbub, as in `make stack` (MQTT 3.1.1)": (run_hubbub_bridge, False),
        "bare paho": (run_paho_subscriber, False),
    }
    elapsed_s, cpu_s = defaultdict(list), defaultdict(list)
    with tempfile.TemporaryDirectory() as directory, Kafka(Path(directory)) as kafka:
        time_subscriber(run_hubbub_bridge, kafka, 10_000, mqtt5=True)  # warm-up for Kafka
        for _ in range(round_count):
            for name, (run_subscriber, mqtt5) in subscribers.items():
                round_elapsed_s, round_cpu_s = time_subscriber(
                    run_subscriber, kafka, message_count, mqtt5=mqtt5
                )
                elapsed_s[name].append(round_elapsed_s)
                cpu_s[name].append(round_cpu_s)
    *bridge_names, peer_name = subscribers
    for clock, times_s in (("elapsed", elapsed_s), ("the subscriber's CPU", cpu_s)):
        for name in bridge_names:
            pair = {name: times_s[name], peer_name: times_s[peer_name]}
            print_ratios(f"Bridge, {message_count:,} messages, {clock}", pair)


if __name__ == "__main__":
    main()
