"""Send a city's live traffic through real servers on this machine, one sample per message.

Three probes run alongside the traffic, each timed from publication to its result in Redis: one
phone's sample, five phones that form a noise cluster, and five that have stayed at a new POI. The
million-phone run uses ten adjacent copies of a city of 100,000 and one process per stage.
"""

import asyncio
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from benchmarks.city import START_MS, fill_log, wait_until_caught_up
from benchmarks.probes import Probes
from benchmarks.timing import parse_arguments
from benchmarks.traffic import start_traffic
from deploy.servers import Kafka, Mosquitto, Process, Redis
from simulator import Simulation
from stream_processor.app.connections import open_log
from stream_processor.model.localtime import HOUR_MS
from stream_processor.queries.status import read_pipeline_status
from stream_processor.settings import Settings
from stream_processor.storage.redis import open_store

CITY_PHONES = 100_000
# Some simulated phones are inactive, so the full traffic requires this many times more phones.
INACTIVE_PHONE_FACTOR = 1.26
WARM_UP_MS = 900_000  # history loaded first, so that most phones are in a stay


def generate_traffic(phone_count: int, duration_s: int) -> pl.DataFrame:
    """Return late-morning samples, with `time` in milliseconds since the measurement's start."""
    start_ms = START_MS + 11 * HOUR_MS
    simulated_count = round(min(phone_count, CITY_PHONES) * INACTIVE_PHONE_FACTOR)
    simulation = Simulation(simulated_count, 0, START_MS)
    city = simulation.samples(start_ms - WARM_UP_MS, start_ms + duration_s * 1000)
    copies = (
        city.with_columns(pl.col("device") + f"-{copy}", pl.col("lon") + copy)
        for copy in range(max(1, phone_count // CITY_PHONES))
    )
    # Simulated times are whole seconds, so add an offset per device, as real phones have.
    offset_ms = (pl.col("device").hash() % 1000).cast(pl.Int64)
    sent_ms = pl.col("time").cast(pl.Int64) - start_ms + offset_ms
    return pl.concat(copies).with_columns(sent_ms).sort("time")


async def measure_latencies(
    settings: Settings, samples: pl.DataFrame, duration_s: int, directory: Path
) -> None:
    history = samples.filter(pl.col("time") < 0)
    async with open_store(settings) as store, open_log(settings) as log:
        await fill_log(settings, history.with_columns(pl.col("time") + int(time.time() * 1000)))
        await wait_until_caught_up(store, log)
        start_s = time.time() + 3
        live = samples.filter(pl.col("time") >= 0)
        publisher = start_traffic(settings.mqtt, live, start_s, directory)
        await asyncio.sleep(3)
        probes, end_s = Probes(store, settings), start_s + duration_s
        await asyncio.gather(
            probes.repeat_probe("state", probes.probe_state, 0.23, end_s),
            probes.repeat_probe("cluster", probes.probe_cluster, duration_s / 20, end_s),
            probes.repeat_probe("poi", probes.probe_poi, duration_s / 20, end_s),
        )
        publisher.join()
        accepted_count = (await read_pipeline_status(store))["counters"]["accepted"] - len(history)

    message_rate = (len(samples) - len(history)) / duration_s
    print(f"  {message_rate:,.0f} messages a second; {accepted_count:,} stored")
    probes.print_latencies()
    tenths = np.array_split(probes.latencies_s["state"], 10)
    print("  state's median by tenth of the run:", *(f"{np.median(tenth):.3f}" for tenth in tenths))


def run_benchmark(phone_count: int, duration_s: int) -> None:
    print(f"The traffic of {phone_count:,} phones for {duration_s} s", flush=True)
    samples = generate_traffic(phone_count, duration_s)
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        directory = Path(name)
        servers = {
            "mqtt": Mosquitto(directory / "mqtt", config="allow_anonymous true"),
            "kafka": Kafka(directory / "kafka"),
            "redis": Redis(directory / "redis"),
        }
        urls = {kind: stack.enter_context(server).url for kind, server in servers.items()}
        flags = [f"--{kind}={url}" for kind, url in urls.items()]
        urls["data_directory"] = str(directory / "history")
        flags.append(f"--set=data_directory={urls['data_directory']}")
        flags.append("--set=intake.mqtt5=false")  # as in `make stack`
        stage_commands = ["process --stage=device", "process --stage=crowd"]
        roles = {
            role: Process([sys.executable, "-m", "hubbub", *role.split(), *flags], directory / role)
            for role in ["bridge", *(stage_commands if phone_count > CITY_PHONES else ["process"])]
        }
        for role in roles.values():
            stack.enter_context(role)
        asyncio.run(measure_latencies(Settings(**urls), samples, duration_s, directory))
        for kind, service in (servers | roles).items():
            process = psutil.Process(service.child.pid)
            cpu_s, megabytes = sum(process.cpu_times()[:2]), process.memory_info().rss / 1e6
            print(f"  {kind}: {cpu_s:.0f} CPU s with the warm-up, {megabytes:,.0f} MB")


if __name__ == "__main__":
    for size in (
        [(10_000, 30)] if parse_arguments(__doc__).quick else [(100_000, 120), (1_000_000, 600)]
    ):
        run_benchmark(*size)
