"""Campaigns from creation to results, with real Mosquitto and Redis and a simulated fleet."""

import asyncio
import json
import uuid
from collections import Counter
from contextlib import asynccontextmanager

import httpx
import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from deploy.servers import find_free_port
from hubbub.cli import hubbub
from simulator import Simulation, run_fleet
from simulator.workers import Workers
from stream_processor.app.connections import open_log
from stream_processor.ingest import run_bridge
from stream_processor.pipeline.processor import run_processor
from stream_processor.queries.devices import query_samples
from stream_processor.queries.status import is_caught_up
from stream_processor.settings import Settings
from stream_processor.storage.redis import open_store
from stream_processor.web.server import serve_dashboard
from tests.support.pipeline_harness import START_MS, wait_until
from tests.support.servers import Mosquitto

HOUR_MS, DAY_MS = 3_600_000, 86_400_000
SIMULATION = Simulation(120, 1, START_MS)
CENTER = {"lat": 51.5074, "lon": -0.1278}


class CampaignHarness:
    def __init__(self, settings, store, log):
        self.settings, self.store, self.log = settings, store, log

    async def run_simulation(self, start_ms, end_ms):
        """Run the fleet on new connections, so it was offline when its tasks were sent."""
        simulation = Simulation(120, 1, start_ms)
        await asyncio.to_thread(run_fleet, simulation, self.settings.mqtt, end_ms=end_ms)
        await wait_until(lambda: is_caught_up(self.store, self.log))

    async def run_campaign_command(self, command_line):
        settings = self.settings
        servers = [
            "--mqtt",
            settings.mqtt,
            "--redis",
            settings.redis,
            "--set",
            f"namespace={settings.namespace}",
        ]
        arguments = ["campaign", *command_line.split(), *servers]
        result = await asyncio.to_thread(
            CliRunner().invoke, hubbub, arguments, catch_exceptions=False
        )
        assert result.exit_code == 0, result.output
        return result.output


@pytest.fixture
def settings(redis, tmp_path):
    with Mosquitto(tmp_path / "broker") as broker:
        name = uuid.uuid4().hex
        yield Settings(
            mqtt=broker.url, redis=redis.url, namespace=name, operator_token="operator-token"
        )


@asynccontextmanager
async def start_roles(settings, port=None):
    stop, ready = asyncio.Event(), asyncio.Event()
    async with open_store(settings) as store, open_log(settings) as log:
        roles = [
            run_bridge(log, settings, stop, ready),
            run_processor(log, store, settings, stop),
        ]
        if port:
            roles.append(serve_dashboard(store, log, settings, "127.0.0.1", port, stop))
        roles_future = asyncio.gather(*roles)
        try:
            await asyncio.wait_for(ready.wait(), 30)
            harness = CampaignHarness(settings, store, log)
            # The workers make their offers in this hour.
            await harness.run_simulation(START_MS, START_MS + HOUR_MS)
            yield harness
        finally:
            stop.set()
            await roles_future


async def test_campaign_finds_pois_and_stops_hiring_dishonest_workers(settings, tmp_path):
    worker_types, rounds = Workers(SIMULATION).behaviors, []
    options = "--centre 51.5074,-0.1278 --radius-m 900 --budget 100 --rehearsal"
    async with start_roles(settings) as harness:
        for day in (1, 3, 5):
            await harness.run_campaign_command(
                f"create day{day} {options} --from 2026-03-0{day + 2} --to 2026-03-0{day + 4}"
            )
            hired = json.loads(await harness.run_campaign_command(f"recruit day{day} --json"))
            assert 95 < hired["spent"] <= 100
            rounds.append(
                Counter(worker_types[contract["device"]] for contract in hired["contracts"])
            )
            if day < 5:
                await harness.run_simulation(START_MS + day * DAY_MS, START_MS + (day + 2) * DAY_MS)
        contracts = pl.DataFrame(
            json.loads(await harness.run_campaign_command("status day1 --json"))["contracts"]
        )
        assert "day1 (ended)" in await harness.run_campaign_command("status")
        assert "Found" in await harness.run_campaign_command("results day3")
        await harness.run_campaign_command(f"results day3 --out {tmp_path}/pois.csv")

    print("Hired in each round:", *map(dict, rounds))
    assert rounds[0]["dishonest"] >= 10
    assert rounds[2]["dishonest"] <= 1
    assert rounds[2]["careful"] > rounds[0]["careful"]
    mean_reputation = dict(
        contracts.group_by(pl.col("device").replace(worker_types)).agg(pl.mean("reputation")).rows()
    )
    assert (
        mean_reputation["careful"]
        > mean_reputation["careless"]
        > 0.5
        > 0.3
        > mean_reputation["dishonest"]
    )

    pois, venues = (
        pl.read_csv(tmp_path / "pois.csv").drop_nulls("category"),
        SIMULATION.get_venues(),
    )
    poi_points, venue_points = (
        SIMULATION.city.projection.to_points(table["lat"], table["lon"]) for table in (pois, venues)
    )
    nearest = np.abs(poi_points[:, None] - venue_points).argmin(axis=1)
    assert len(pois) >= 6
    assert pois["category"].to_list() == venues["category"][nearest].to_list()


async def test_noise_campaign_over_http(settings):
    port, start_ms = find_free_port(), START_MS + 7 * HOUR_MS
    request = {
        "name": "traffic",
        "asks_for": "noise",
        "area": {**CENTER, "radius_m": 400},
        "budget": 60,
    }
    request |= {"start": "2026-03-02T07:00Z", "end": "2026-03-02T10:00Z", "rehearsal": True}
    auth_header = {"Authorization": "Bearer operator-token"}
    client = httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}/api/v1", timeout=120)
    async with start_roles(settings, port) as harness, client:
        routes = ["GET ", "POST ", "GET /traffic", "POST /traffic/recruit", "GET /traffic/results"]
        for method, path in (route.split(" ") for route in routes):
            assert (await client.request(method, f"campaigns{path}")).status_code == 401
        client.headers.update(auth_header)
        assert (await client.get("campaigns/traffic")).status_code == 404
        assert (await client.post("campaigns", json=request | {"budget": -1})).status_code == 422
        assert (await client.post("campaigns", json=request)).status_code == 201
        assert (await client.post("campaigns", json=request)).status_code == 409
        hired = (await client.post("campaigns/traffic/recruit?method=genetic")).json()["contracts"]
        await harness.run_simulation(start_ms, start_ms + 4 * HOUR_MS)
        status = (await client.get("campaigns/traffic")).json()
        results = await client.get("campaigns/traffic/results")
        assert "laeq_db" in await harness.run_campaign_command("results traffic")
        assert hired[0]["device"] in await harness.run_campaign_command("status traffic")
        samples = list(
            (
                await query_samples(harness.store, [contract["device"] for contract in hired])
            ).values()
        )

    assert max(contract["valid"] for contract in status["contracts"]) > 300
    task_samples = np.concatenate(samples)
    task_samples = task_samples[task_samples["time"] % 1000 > 0]
    assert (
        start_ms <= task_samples["time"].min() < task_samples["time"].max() < start_ms + 3 * HOUR_MS
    )
    assert (
        np.abs(
            SIMULATION.city.projection.to_points(
                task_samples["lat_e7"] / 1e7, task_samples["lon_e7"] / 1e7
            )
        ).max()
        < 401
    )
    cells = [feature["properties"] for feature in results.json()["features"]]
    assert cells
    assert min(cell["devices"] for cell in cells) >= 5
    assert "sim-" not in results.text


def test_create_reads_a_geojson_area_and_reports_invalid_options(redis, tmp_path):
    ring = [[2, 48, 0], [3, 48, 0], [3, 49, 0], [2, 48, 0]]
    feature = {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}}
    area = tmp_path / "area.geojson"
    area.write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))

    def run_campaign_command(command_line):
        servers = [
            "--redis",
            redis.url,
            "--set",
            "namespace=invalid-options",
            "--set",
            "timezone=Asia/Tokyo",
        ]
        return CliRunner().invoke(hubbub, ["campaign", *command_line.split(), *servers]).output

    assert "no campaign yet" in run_campaign_command("status")
    options = f"--area {area} --to 2100-01-01"
    assert "to 2100-01-01T00:00:00+09:00" in run_campaign_command(f"create a {options} --budget 5")
    assert "on 0 workers" in run_campaign_command("recruit a")
    assert "No requested POI or noise cell" in run_campaign_command("results a")
    assert "budget: " in run_campaign_command(f"create b {options} --budget nan")
    assert "name: " in run_campaign_command(f"create b/c {options} --budget 5")
    assert "must end after" in run_campaign_command(
        f"create b {options} --from 2101-01-01 --budget 5"
    )
    assert "either --area" in run_campaign_command("create b --to 2100-01-01 --budget 5")
