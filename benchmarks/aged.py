"""Measure a deployment that has days of history, under live traffic through real servers.

It times new public results, queries, three misbehaving phones and the recovery from a killed
processor, and gives the memory and the CPU time. Creating the history takes most of the run.
"""

import asyncio
import json
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import polars as pl
import psutil

from benchmarks.aging import add_history, process_until_idle
from benchmarks.city import fill_log
from benchmarks.probes import ALERT_DELAY_S, SLOT_S, Probes
from benchmarks.timing import create_parser
from benchmarks.traffic import start_traffic
from deploy.servers import Kafka, Mosquitto, Process, Redis, find_free_port
from hubbub.cli import configure_gc
from simulator import Simulation
from stream_processor.app.connections import open_log
from stream_processor.model.localtime import DAY_MS
from stream_processor.model.samples import SAMPLE_COLUMNS
from stream_processor.queries.status import is_device_stage_caught_up, read_pipeline_status
from stream_processor.settings import Settings
from stream_processor.storage.redis import RedisStore, open_store

HUBBUB_COMMAND = [sys.executable, "-m", "hubbub"]
TOKEN = "benchmark-operator-token"
TRAFFIC_DURATION_MS = 900_000
WARM_UP_S, MISBEHAVIOR_S = 30, 15
MESSAGE_SAMPLE_COUNT = 5000
DENSE_DEVICE, DENSE_SAMPLE_COUNT = "every-second", 7 * 86_400


async def create_history(settings: Settings, simulation: Simulation) -> None:
    async with open_store(settings) as store, open_log(settings, wait=True) as log:
        start_s = time.process_time()
        await add_history(log, store, settings, simulation, int(time.time()) * 1000)
        if not any(await store.read_fields("benchmark", ["dense"])):
            await fill_log(settings, generate_dense_samples())
            await store.client.hset(store.prefix + "benchmark", "dense", 1)
        await process_until_idle(log, store, settings)
        accepted_count = (await read_pipeline_status(store))["counters"]["accepted"]
        print(
            f"  {accepted_count:,} samples in {time.process_time() - start_s:.0f} CPU s", flush=True
        )


def generate_dense_samples() -> pl.DataFrame:
    """Return one phone's week at 1 Hz."""
    index = pl.int_range(DENSE_SAMPLE_COUNT)
    samples = pl.select(
        device=pl.lit(DENSE_DEVICE),
        time=((int(time.time()) - DENSE_SAMPLE_COUNT + index) * 1000).cast(SAMPLE_COLUMNS["time"]),
        lat=-10 + index // 7200 % 5 / 100 + index % 7 * 1e-5,
        lon=20.0,
        noise_db=50.0 + index % 13,
    )
    return pl.concat([SAMPLE_COLUMNS.to_frame(), samples], how="diagonal")


def list_misbehaviors(probes: Probes) -> dict[str, Callable[[], None]]:
    now_s, position = time.time(), {"lat": -11.0, "lon": 21.0}

    def send_in_messages(device: str, samples: list[dict[str, object]]) -> None:
        for start in range(0, len(samples), MESSAGE_SAMPLE_COUNT):
            probes.send_samples(
                f"{device}-{now_s:.0f}", *samples[start : start + MESSAGE_SAMPLE_COUNT]
            )

    spread = [
        {"time": now_s - n * 63_000, **position, "noise_db": 50 + n % 9} for n in range(10_000)
    ]
    labeled = [{"time": now_s - n / 10, **position, "label": f"label {n}"} for n in range(100_000)]
    late = {"time": now_s - 6.5 * 86_400, "lat": -10.0, "lon": 20.0}
    return {
        "10,000 samples over 20 years": lambda: send_in_messages("spread", spread[::-1]),
        "a late sample in a week at 1 Hz": lambda: probes.send_samples(DENSE_DEVICE, late),
        "100,000 labels": lambda: send_in_messages("labels", labeled[::-1]),
    }


async def probe_results(
    probes: Probes, duration_s: float, interval_s: float, suffix: str = ""
) -> None:
    end_s = time.time() + duration_s
    public = {"cell": probes.probe_cell, "poi": probes.probe_poi, "cluster": probes.probe_cluster}
    await asyncio.gather(
        probes.repeat_probe(f"state{suffix}", probes.probe_state, 0.11, end_s),
        *(
            probes.repeat_probe(name + suffix, probe, interval_s, end_s)
            for name, probe in public.items()
        ),
    )


def time_queries(flags: list[str], port: int, device: str, directory: Path) -> None:
    today = datetime.now(UTC).date()
    period = [f"--from={today - timedelta(2)}", f"--to={today - timedelta(1)}"]
    start_s = time.monotonic()
    command = [*HUBBUB_COMMAND, "export", *flags, *period, f"--out={directory / 'export'}"]
    subprocess.run(command, check=True, capture_output=True)
    print(f"  hubbub export of one day: {time.monotonic() - start_s:.2f} s")
    headers = {"Authorization": f"Bearer {TOKEN}"}
    query = f"from={today - timedelta(2)}&to={today - timedelta(1)}"
    with httpx.Client(
        base_url=f"http://127.0.0.1:{port}/api/v1/", headers=headers, timeout=300
    ) as client:
        for route in (
            "operator/map",
            f"devices/{device}/export",
            f"cells?{query}",
            f"pois?{query}",
        ):
            times_s = [
                client.get(route).raise_for_status().elapsed.total_seconds() for _ in range(2)
            ]
            print(
                f"  GET {route}: {times_s[0]:.2f} s at first, then {times_s[1]:.2f} s", flush=True
            )


async def measure_cost(
    store: RedisStore, processor: Process, probes: Probes, duration_s: int
) -> None:
    """Measure the processor's CPU time under the traffic alone, and then the latencies."""

    async def read_usage() -> tuple[float, int]:
        cpu_s = sum(psutil.Process(processor.child.pid).cpu_times()[:2])
        return cpu_s, (await read_pipeline_status(store))["counters"]["accepted"]

    before = await read_usage()
    await asyncio.sleep(duration_s)
    cpu_s, sample_count = (
        end - start for start, end in zip(before, await read_usage(), strict=True)
    )
    print(
        f"  {sample_count / duration_s:.0f} samples a second, {cpu_s / duration_s:.0%} of a core,"
        f" {cpu_s / sample_count * 1000:.1f} ms each",
        flush=True,
    )
    await probe_results(probes, duration_s, duration_s / 20)


async def measure_deployment(
    settings: Settings, simulation: Simulation, duration_s: int, directory: Path
) -> None:
    flags = [f"--{name}={getattr(settings, name)}" for name in ("mqtt", "kafka", "redis")]
    flags += [f"--set=data_directory={settings.data_directory}", f"--set=operator_token={TOKEN}"]
    port, now_ms = find_free_port(), int(time.time()) * 1000
    options = {
        "bridge": ["--set=intake.mqtt5=false"],
        "process": [],
        "dashboard": [f"--port={port}"],
    }
    roles = {
        role: Process([*HUBBUB_COMMAND, role, *flags, *options[role]], directory / f"{role}.log")
        for role in options
    }
    samples = simulation.samples(now_ms, now_ms + TRAFFIC_DURATION_MS)
    # Simulated times are whole seconds, so add an offset per device, as real phones have.
    offset_ms = (pl.col("device").hash() % 1000).cast(pl.Int64)
    samples = samples.with_columns(pl.col("time").cast(pl.Int64) - now_ms + offset_ms).sort("time")
    async with open_store(settings) as store, open_log(settings) as log:
        with ExitStack() as stack:
            stack.enter_context(roles["bridge"])
            stack.enter_context(roles["dashboard"])
            while "connected" not in roles["bridge"].log.read_text():  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            stack.callback(start_traffic(settings.mqtt, samples, now_ms / 1000, directory).kill)
            probes = Probes(store, settings, now_ms // 60_000 % 40)
            last_slot = math.ceil((time.time() + WARM_UP_S - ALERT_DELAY_S) / SLOT_S) - 1
            alerts = asyncio.gather(*(probes.measure_alert(last_slot) for _ in range(20)))
            await asyncio.sleep(1)
            processor = stack.enter_context(roles["process"])
            await asyncio.sleep(WARM_UP_S)
            while not await is_device_stage_caught_up(store, log):  # noqa: ASYNC110
                await asyncio.sleep(0.05)

            await measure_cost(store, processor, probes, duration_s)
            redis_bytes = (await store.client.info("memory"))["used_memory"]
            rss_bytes = psutil.Process(processor.child.pid).memory_info().rss
            print(f"  Redis: {redis_bytes / len(simulation.devices) / 1000:.1f} KB a phone")
            print(f"  the processor: {rss_bytes / 1e9:.2f} GB", flush=True)
            await asyncio.to_thread(time_queries, flags, port, simulation.devices[0], directory)
            for name, send_samples in list_misbehaviors(probes).items():
                await asyncio.to_thread(send_samples)
                await probe_results(probes, MISBEHAVIOR_S, 3, f", beside {name}")
            await alerts
            processor.kill()
            processor.start()
            await probe_results(probes, 0.05, 1, ", after killing the processor")
            probes.print_latencies()


def run_benchmark(phone_count: int, day_count: int, duration_s: int, directory: Path) -> None:
    print(f"{phone_count:,} phones with {day_count} days of history", flush=True)
    directory.mkdir(parents=True, exist_ok=True)
    if not (start_file := directory / "start.json").exists():
        start_file.write_text(json.dumps(int(time.time()) * 1000 - day_count * DAY_MS))
    simulation = Simulation(phone_count, 0, json.loads(start_file.read_text()))
    with ExitStack() as stack:
        servers = {
            "mqtt": Mosquitto(directory / "mqtt", config="allow_anonymous true"),
            "kafka": Kafka(directory / "kafka"),
            "redis": Redis(directory / "redis"),
        }
        urls = {kind: stack.enter_context(server).url for kind, server in servers.items()}
        settings = Settings(**urls, data_directory=directory / "history", timezone="UTC")
        asyncio.run(create_history(settings, simulation))
        if duration_s:
            asyncio.run(measure_deployment(settings, simulation, duration_s, directory))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument(
        "--size", metavar="PHONES,DAYS", action="append", help="instead of the defaults"
    )
    parser.add_argument(
        "--keep", type=Path, help="keep the history here, and continue it next time"
    )
    parser.add_argument(
        "--duration-s", type=int, default=60, help="of a phase; 0 only creates history"
    )
    arguments = parser.parse_args()
    configure_gc()
    default_sizes = ["300,2"] if arguments.quick else ["10000,3", "10000,30", "100000,9"]
    for size in arguments.size or default_sizes:
        phone_count, day_count = map(int, size.split(","))
        with tempfile.TemporaryDirectory() as temporary:
            directory = (arguments.keep or Path(temporary)) / f"{phone_count}-{day_count}"
            run_benchmark(phone_count, day_count, arguments.duration_s, directory)


if __name__ == "__main__":
    main()
