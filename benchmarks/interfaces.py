"""Time commands, file formats, Python functions and HTTP routes on inputs of several sizes.

Commands are timed from start to exit with compiled kernels, except for one run with an empty cache.
"""

import asyncio
import gzip
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import polars as pl

import hubbub
from benchmarks.city import wait_until_caught_up
from benchmarks.timing import parse_arguments
from deploy.servers import LOOPBACK, Process, Redis, find_free_port
from stream_processor.app.connections import open_log
from stream_processor.settings import Settings
from stream_processor.storage.redis import open_store

HUBBUB = [sys.executable, "-m", "hubbub"]
TOKEN = "only-for-this-benchmark"
ROUTES = [
    "pois",
    "cells",
    "noise",
    "alerts",
    "overview",
    "devices/sim-00001/stays",
    "devices/sim-00001/days",
    "operator/status",
    "operator/devices",
    "operator/map",
]
GOOGLE_NAMES = {"lat": "latitudeE7", "lon": "longitudeE7"}
Jobs = dict[str, Callable[[], object]]


def build_command_job(command_line: str, **env: str) -> Callable[[], object]:
    run = partial(subprocess.run, check=True, capture_output=True, env=os.environ | env)
    return partial(run, [*HUBBUB, *command_line.split()])


def write_formats(samples: pl.DataFrame) -> list[str]:
    """Write `samples` in each format and return the file names. App formats get a fix every 5 s."""
    Path("city.csv.gz").write_bytes(gzip.compress(Path("city.csv").read_bytes(), 1))
    samples.write_parquet("city.parquet")
    samples.write_ndjson("city.jsonl")
    samples.with_columns(pl.col("time").dt.to_string("%d.%m.%Y %H:%M:%S")).write_csv(
        "spreadsheet.csv", separator=";", decimal_comma=True
    )
    track = (
        samples.drop_nulls("lat")
        .sort("device", "time")
        .select("lat", "lon", tst=1_700_000_000 + 5 * pl.int_range(pl.len()))
    )
    iso_time = pl.from_epoch("tst").dt.to_string("%Y-%m-%dT%H:%M:%SZ")
    location_json = pl.struct(pl.lit("location").alias("_type"), pl.all()).struct.json_encode()
    point = pl.format('<trkpt lat="{}" lon="{}"><time>{}</time></trkpt>', "lat", "lon", iso_time)
    e7 = (pl.col("lat", "lon") * 1e7).cast(int).name.map(GOOGLE_NAMES.__getitem__)

    def join_rows(row_expression: pl.Expr, separator: str) -> str:
        return track.select(row_expression.str.join(separator)).item()

    Path("track.rec").write_text(join_rows(pl.format("{}\t*\t{}", iso_time, location_json), "\n"))
    Path("track.gpx").write_text(f"<gpx><trk><trkseg>{join_rows(point, '')}</trkseg></trk></gpx>")
    records = join_rows(pl.struct(e7, timestamp=iso_time).struct.json_encode(), ",\n")
    Path("Records.json").write_text(f'{{"locations": [{records}]}}')
    tables = ["city.csv", "city.csv.gz", "city.parquet", "city.jsonl", "spreadsheet.csv"]
    return [*tables, "track.rec", "track.gpx", "Records.json"]


def build_offline_jobs(samples: pl.DataFrame) -> Jobs:
    rng, row_count = np.random.default_rng(0), len(samples) // 10
    positions = samples.drop_nulls("lat").select("lat", "lon").sample(row_count, seed=0)
    positions.write_csv("spots.csv")
    blobs = rng.normal(size=(row_count, 4)) + 8 * rng.integers(3, size=(row_count, 1))
    pl.DataFrame(blobs, list("abcd")).write_csv("blobs.csv")
    walks = rng.normal(size=(2, len(samples) // 100, 100)).cumsum(2).reshape(2, -1) + 50
    step = np.arange(walks.shape[1])
    indoor_columns = {
        "device": step // 100,
        "time": 1.7e9 + step % 1000,
        "x_m": walks[0],
        "y_m": walks[1],
    }
    pl.DataFrame(indoor_columns).write_csv("walks.csv")
    recruitment_arguments = *rng.uniform(0.1, 1, (2, row_count // 20)), row_count / 200
    functions = {
        **{f"read({name})": partial(hubbub.read, name) for name in write_formats(samples)},
        "detect_stays": partial(hubbub.detect_stays, samples),
        "classify_environment": partial(hubbub.classify_environment, samples),
        "recruit, exact": partial(hubbub.recruit, *recruitment_arguments),
        "recruit, genetic": partial(hubbub.recruit, *recruitment_arguments, method="genetic"),
        "HaversineDBSCAN": partial(hubbub.cluster.HaversineDBSCAN().fit, positions.to_numpy()),
        "HierarchicalDBSCAN": partial(hubbub.cluster.HierarchicalDBSCAN().fit, blobs),
        "CompactClustering": partial(hubbub.cluster.CompactClustering().fit, blobs),
    }
    command_lines = [
        "--help",
        "replay city.csv --out a",
        "replay city.csv --out b --format geojson --set stays.preset=paper",
        "replay city.csv --out c --format parquet",
        "replay track.gpx --out d",
        "compare a b",
        "cluster spots.csv --method haversine --out out.csv",
        "cluster blobs.csv --method hierarchical --out out.csv",
        "cluster blobs.csv --method compact --out out.csv",
        "flows walks.csv --grid-m 10 --out e",
    ]
    return functions | {
        f"hubbub {command_line}": build_command_job(command_line) for command_line in command_lines
    }


def run_benchmark(
    phone_count: int, record_time: Callable[[str, float], None], should_warm_up: bool
) -> None:
    def time_job(name: str, job: Callable[[], object], is_repeatable: bool = True) -> None:
        if should_warm_up and is_repeatable:
            job()
        start_s = time.perf_counter()
        job()
        record_time(name, time.perf_counter() - start_s)

    simulation_options = (
        f"--phones {phone_count} --days 2 --seed 41 --start 2026-05-15 --out city.csv"
    )
    time_job("hubbub simulate", build_command_job(f"simulate {simulation_options}"))
    samples = hubbub.read("city.csv")
    print(f"{len(samples):,} samples", flush=True)
    for name, job in build_offline_jobs(samples).items():
        time_job(name, job)
    if should_warm_up:
        cold_replay = build_command_job(
            "replay city.csv --out a", NUMBA_CACHE_DIR=os.path.abspath("empty")
        )
        time_job("hubbub replay, first run", cold_replay, is_repeatable=False)

    port = find_free_port()
    with Redis(Path("redis").absolute()) as redis:
        env = {"HUBBUB_REDIS": redis.url, "HUBBUB_OPERATOR_TOKEN": TOKEN}
        http = httpx.Client(
            base_url=f"http://{LOOPBACK}:{port}/api/v1/",
            headers={"Authorization": f"Bearer {TOKEN}"},
            timeout=300,
        )
        replay_to_redis = build_command_job(f"replay city.csv --redis {redis.url}")
        time_job("hubbub replay --redis", replay_to_redis, is_repeatable=False)
        with (
            Process([*HUBBUB, "process"], Path("process.log"), env),
            Process([*HUBBUB, "dashboard", f"--port={port}"], Path("dashboard.log"), env),
        ):
            time_job(
                "hubbub process, until caught up",
                partial(wait_for_pipeline, redis.url),
                is_repeatable=False,
            )
            time_job("hubbub export", build_command_job("export --out f", **env))
            while True:
                with suppress(httpx.ConnectError):
                    http.get("overview")
                    break
            for route in ROUTES:
                time_job(f"GET {route}", lambda route=route: http.get(route).raise_for_status())


def wait_for_pipeline(url: str) -> None:
    async def poll_status() -> None:
        settings = Settings(redis=url)
        async with open_store(settings) as store, open_log(settings) as log:
            await wait_until_caught_up(store, log)

    asyncio.run(poll_status())


def main() -> None:
    phone_counts = (20, 200) if parse_arguments(__doc__).quick else (20, 200, 2000)
    times_s: dict[str, list[float]] = defaultdict(list)
    for phone_count in phone_counts:
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            run_benchmark(
                phone_count,
                lambda name, elapsed_s: times_s[name].append(elapsed_s),
                phone_count == phone_counts[0],
            )
    print(f"Seconds, for two days of {', '.join(map(str, phone_counts))} phones")
    for name, elapsed_s in times_s.items():
        print(
            *(f"{time_s:8.3f}" for time_s in elapsed_s),
            " " * 9 * (len(phone_counts) - len(elapsed_s)) + name,
        )


if __name__ == "__main__":
    main()
