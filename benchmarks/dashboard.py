"""Time viewport queries on 10,000 POIs and 50,000 cells, and count Redis connections for 200 pages.

The benchmark starts Redis and `hubbub dashboard`, and updates the results once a second.
"""

import asyncio
import sys
import tempfile
import time
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import h3
import httpx
import numpy as np
import polars as pl

from benchmarks.timing import parse_arguments
from deploy.servers import LOOPBACK, Process, Redis, find_free_port
from stream_processor.storage.base import WriteBatch
from stream_processor.storage.redis import RedisStore
from stream_processor.views.features import encode_features
from stream_processor.views.publisher import Publisher, ViewChange

LAT, LON = 45.76, 4.84
# The dashboard page's queries, followed by plain paginated ones.
QUERIES = ("cells?fit=3000&", "pois?fit=1000&", "cells?", "pois?")
VIEWPORTS_DEGREES = {"street": 0.01, "district": 0.05, "whole city": 0.6}

rng = np.random.default_rng(0)


def generate_levels_db(*shape: int) -> np.ndarray:
    return rng.uniform(40, 80, shape).round(2)


def generate_views(poi_count: int, cell_count: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    cell_ids = h3.grid_disk(h3.latlng_to_cell(LAT, LON, 10), int((cell_count / 3) ** 0.5) + 1)
    cell_ids = cell_ids[:cell_count]
    lat, lon = np.round([h3.cell_to_latlng(name) for name in cell_ids], 6).T
    level_columns = ("laeq_db", "l10_db", "l50_db", "l90_db", "lden_db", "lnight_db")
    cells = pl.DataFrame(
        {"cell": cell_ids, "lat": lat, "lon": lon, "devices": rng.integers(5, 90, cell_count)}
        | {name: generate_levels_db(cell_count) for name in level_columns}
        | {"hourly_db": generate_levels_db(cell_count, 24)}
    )
    pois = cells.sample(poi_count, seed=0).select(
        "lat",
        "lon",
        "devices",
        "laeq_db",
        "hourly_db",
        poi="cell",
        visits=3 * pl.col("devices"),
        category=pl.lit("Ramen shop"),
        radius_m=20.0,
        popular_hours=rng.integers(5, 90, (poi_count, 24)),
        outline=(rng.normal(0, 1e-4, (poi_count, 9, 2)) + np.array([LON, LAT])).round(6),
    )
    return pois, cells


async def publish_views(publisher: Publisher, pois: pl.DataFrame, cells: pl.DataFrame) -> None:
    changes = (
        ViewChange("pois", encode_features(pois, "poi")),
        ViewChange("cells", encode_features(cells, "cell")),
    )
    await publisher.commit(WriteBatch(), *changes)


async def publish_updates(publisher: Publisher, pois: pl.DataFrame, cells: pl.DataFrame) -> None:
    while True:
        await asyncio.sleep(1)
        updates = (
            rows.sample(50).with_columns(laeq_db=generate_levels_db(50)) for rows in (pois, cells)
        )
        await publish_views(publisher, *updates)


async def read_server_cpu_s(http: httpx.AsyncClient) -> float:
    lines = (await http.get("/metrics")).text.splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith("process_cpu_seconds"))


async def time_viewports(http: httpx.AsyncClient, query_count: int, spread_degrees: float) -> None:
    print("A viewport's query, in ms: median, p95, and the server's mean CPU time")
    for name, height_degrees in VIEWPORTS_DEGREES.items():
        for query in QUERIES:
            times_ms, cpu_s = [], await read_server_cpu_s(http)
            offsets = rng.uniform(-spread_degrees, spread_degrees, (query_count, 2))
            for lat, lon in offsets + np.array([LAT, LON]):
                west, east = lon - height_degrees, lon + height_degrees
                south, north = lat - height_degrees / 2, lat + height_degrees / 2
                bbox = f"{west},{south},{east},{north}"
                start_s = time.perf_counter()
                response = await http.get(f"/api/v1/{query}bbox={bbox}")
                times_ms.append(1000 * (time.perf_counter() - start_s))
            cpu_ms = 1000 * (await read_server_cpu_s(http) - cpu_s) / query_count
            body = response.raise_for_status().json()
            median, p95 = np.percentile(times_ms, [50, 95])
            print(
                f"  {name}, {query[:-1]}: {median:.1f}, {p95:.1f}, {cpu_ms:.1f}"
                f" ({len(body['features']):,} features for {body['matched']:,})"
            )


async def count_connections(http: httpx.AsyncClient, store: RedisStore) -> None:
    event_streams = []

    async def open_page(stack: AsyncExitStack) -> None:
        """Read server-sent events until a change arrives, then request the page's routes."""
        events = await stack.enter_async_context(http.stream("GET", "/api/v1/events"))
        lines = events.aiter_lines()
        # keep a reference: garbage collection would close the connection
        event_streams.append(lines)
        while await anext(lines) != "event: change":
            pass
        for path in ("overview", "pois?fit=100", "noise", "alerts"):
            (await http.get(f"/api/v1/{path}")).raise_for_status()

    print("Connections to Redis, this benchmark's own included")
    async with AsyncExitStack() as stack:
        open_page_count = 0
        for page_count in (1, 20, 200):
            await asyncio.gather(*(open_page(stack) for _ in range(page_count - open_page_count)))
            open_page_count = page_count
            print(f"  {page_count} open pages: {len(await store.client.client_list())}")


async def run_benchmark(redis_url: str, directory: Path, is_quick: bool) -> None:
    pois, cells = generate_views(*((1000, 5000) if is_quick else (10_000, 50_000)))
    store = RedisStore(redis_url, "hubbub")
    publisher = await Publisher.open(store)
    await publish_views(publisher, pois, cells)
    port = find_free_port()
    command = [sys.executable, "-m", "hubbub", "dashboard", f"--port={port}", "--redis", redis_url]
    limits = httpx.Limits(max_connections=None)
    with Process(command, directory / "dashboard.log"):
        async with httpx.AsyncClient(
            base_url=f"http://{LOOPBACK}:{port}", limits=limits, timeout=60
        ) as http:
            async with asyncio.timeout(60):
                while True:
                    with suppress(httpx.ConnectError):
                        if (await http.get("/healthz")).is_success:
                            break
                    await asyncio.sleep(0.2)
            update_task = asyncio.create_task(publish_updates(publisher, pois, cells))
            await time_viewports(http, 10 if is_quick else 100, 0.02 if is_quick else 0.06)
            await count_connections(http, store)
            update_task.cancel()
    await store.close()


if __name__ == "__main__":
    arguments = parse_arguments(__doc__)
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        Redis(Path(temporary_directory)) as server,
    ):
        asyncio.run(run_benchmark(server.url, Path(temporary_directory), arguments.quick))
