"""Plain stay detection from Kafka to Redis, with recovery on, in bytewax and in Quix Streams.

Usage: python -m benchmarks.peers.streams NAME KAFKA TOPIC REDIS RECORD_COUNT STATE_DIRECTORY
Prints the CPU seconds from the first record to the last, and the number of stays.

This module runs on Python 3.12, which has no lazy imports. Each runner imports its own library.
"""

import json
import math
import os
import sys
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import redis

RADIUS_M, MIN_STAY_S = 100, 600
COMMIT_INTERVAL_S = 5
Record = dict[str, Any]


class StayDetector:
    def __init__(self, redis_url: str, expected_count: int) -> None:
        self.redis, self.expected_count = redis.Redis.from_url(redis_url), expected_count
        self.processed_count = self.stay_count = 0
        self.start_s = 0.0

    def detect_stay(
        self, state: Record | None, sample: Record
    ) -> tuple[Record | None, Record | None]:
        """Return the device's new state, and the stay that `sample` ends, if any."""
        self.processed_count += 1
        if self.processed_count == 1:
            self.start_s = time.process_time()
        elif self.processed_count == self.expected_count:
            print(time.process_time() - self.start_s, self.stay_count, flush=True)
            os._exit(0)
        if "lat" not in sample:
            return state, None
        if state:
            east_degrees = (sample["lon"] - state["lon"]) * math.cos(math.radians(state["lat"]))
            if 111_195 * math.hypot(sample["lat"] - state["lat"], east_degrees) <= RADIUS_M:
                return state | {"end": sample["time"]}, None
        new_state = {key: sample[key] for key in ("device", "lat", "lon")}
        is_stay = state and state["end"] - state["start"] >= MIN_STAY_S
        new_state |= {"start": sample["time"], "end": sample["time"]}
        return new_state, state if is_stay else None

    def write_stays(self, stays: list[Record]) -> None:
        pipeline = self.redis.pipeline(transaction=False)
        for stay in stays:
            pipeline.rpush(f"stays:{stay['device']}", json.dumps(stay))
        pipeline.execute()
        self.stay_count += len(stays)


def run_bytewax(detector: StayDetector, kafka: str, topic: str, state_directory: Path) -> None:
    import bytewax.operators as op
    from bytewax.connectors.kafka import KafkaSource
    from bytewax.dataflow import Dataflow
    from bytewax.outputs import DynamicSink, StatelessSinkPartition
    from bytewax.recovery import RecoveryConfig, init_db_dir
    from bytewax.testing import run_main

    class Partition(StatelessSinkPartition):
        def write_batch(self, items: list[tuple[str, Record]]) -> None:
            detector.write_stays([stay for _, stay in items])

    class Sink(DynamicSink):
        def build(self, *_: object) -> Partition:
            return Partition()

    flow = Dataflow("stays")
    messages = op.input("in", flow, KafkaSource([kafka], [topic]))
    samples = op.map(
        "parse", messages, lambda message: (message.key.decode(), json.loads(message.value))
    )
    stays = op.filter(
        "ended",
        op.stateful_map("detect", samples, detector.detect_stay),
        lambda item: bool(item[1]),
    )
    op.output("out", stays, Sink())
    init_db_dir(state_directory, 1)
    commit_interval = timedelta(seconds=COMMIT_INTERVAL_S)
    run_main(flow, epoch_interval=commit_interval, recovery_config=RecoveryConfig(state_directory))


def run_quix(detector: StayDetector, kafka: str, topic: str, state_directory: Path) -> None:
    from quixstreams import Application, State
    from quixstreams.sinks import BatchingSink, SinkBatch

    class Sink(BatchingSink):
        def write(self, batch: SinkBatch) -> None:
            detector.write_stays([item.value for item in batch])

    def update_state(sample: Record, state: State) -> Record | None:
        current, ended = detector.detect_stay(state.get("stay"), sample)
        state.set("stay", current)
        return ended

    app = Application(
        kafka,
        consumer_group=state_directory.name,
        auto_offset_reset="earliest",
        commit_interval=COMMIT_INTERVAL_S,
        state_dir=state_directory,
        loglevel="ERROR",
    )
    app.dataframe(app.topic(topic)).apply(update_state, stateful=True).filter(bool).sink(Sink())
    app.run()


if __name__ == "__main__":
    name, kafka, topic, redis_url, expected_count, state_directory = sys.argv[1:]
    {"bytewax": run_bytewax, "quix": run_quix}[name](
        StayDetector(redis_url, int(expected_count)), kafka, topic, Path(state_directory)
    )
