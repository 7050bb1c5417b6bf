"""The geo set, rankings and series, on a Redis with the stacks' accounts."""

import asyncio
import json
import os
import re
import subprocess
import time
import uuid
from pathlib import Path

import h3
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deploy.redis_config import create_redis_server
from deploy.servers import Redis, find_free_port
from stream_processor.services.configuration import change_config
from stream_processor.settings import Settings
from stream_processor.storage.base import WriteBatch
from stream_processor.storage.redis import RedisStore
from stream_processor.views.publisher import Publisher, ViewChange
from tests.support.pipeline_harness import START_MS, PipelineHarness, make_sample_table, wait_until

RESOLUTION = Settings().noise.h3_resolution
LATS = [48.85, 48.86]
WINDOWS = st.dictionaries(
    st.integers(1, 5),
    st.dictionaries(st.sampled_from(LATS), st.sampled_from([50.0, 70.0])),
    max_size=3,
)


def encode_window(levels_db):
    clusters = [
        {"lat": lat, "lon": 2.35, "level_db": db, "devices": 5} for lat, db in levels_db.items()
    ]
    return json.dumps({"features": [{"properties": cluster} for cluster in clusters]}).encode()


@settings(max_examples=25)
@given(changes=st.lists(st.tuples(WINDOWS, st.booleans()), min_size=4, max_size=10))
def test_series_and_ranking_follow_any_changes_of_the_windows(redis, changes):
    async def check_changes():
        store, windows, publisher = RedisStore(redis.url, uuid.uuid4().hex), {}, None
        prefix = f"{store.prefix}public:"
        for changed, is_restarted in changes:
            if is_restarted or not publisher:
                publisher = await Publisher.open(store, ["noise"], h3_resolution=RESOLUTION)
            put = {str(start): encode_window(levels) for start, levels in changed.items() if levels}
            await publisher.commit(WriteBatch(), ViewChange("noise", put, list(map(str, changed))))
            windows = {
                start: levels for start, levels in sorted((windows | changed).items()) if levels
            }
            cells = {lat: h3.latlng_to_cell(lat, 2.35, RESOLUTION) for lat in LATS}
            for lat, cell in cells.items():
                entries = await store.client.xrange(f"{prefix}series:cell:{cell}")
                actual = [
                    (int(id_.split(b"-")[0]), float(entry[b"level_db"])) for id_, entry in entries
                ]
                assert actual == [
                    (1000 * s, levels[lat]) for s, levels in windows.items() if lat in levels
                ]
            city = [entry for _, entry in await store.client.xrange(f"{prefix}series:city")]
            for entry, levels in zip(city, windows.values(), strict=True):
                assert int(entry[b"devices"]) == 5 * len(levels)
                assert float(entry[b"level_db"]) == (
                    67.0 if len({*levels.values()}) > 1 else max(levels.values())
                )
            ranking = await store.client.zrange(f"{prefix}rank:loudest", 0, -1, withscores=True)
            newest = windows[max(windows)] if windows else {}
            assert dict(ranking) == {cells[lat].encode(): db for lat, db in newest.items()}
        await store.close()

    asyncio.run(check_changes())


async def test_the_documented_commands_work_with_the_read_only_account(tmp_path):
    if not Redis.is_installed():
        pytest.skip("Redis is not installed; `make servers` installs it")
    secrets = {"redis": "operator-secret", "public": "public-secret"}
    with create_redis_server(
        tmp_path / "redis", "127.0.0.1", find_free_port(), "hubbub", secrets
    ) as server:
        address = f"127.0.0.1:{server.port}"
        store = RedisStore(f"redis://hubbub:operator-secret@{address}", "hubbub")
        harness, now_s = PipelineHarness(Settings(timezone="UTC"), store=store), int(time.time())
        harness.clock.now_ms = now_s * 1000
        # Seven phones visit a square, go elsewhere, and are back at the square.
        rows = [
            {
                "device": f"p{n}",
                "time": now_s - START_MS / 1000 - 300 * slot,
                "noise_db": 60.0 + slot % 2,
            }
            | {
                "lat": 48.85 + (0.01 * (n + 1) if 6 <= slot < 12 else 0),
                "lon": 2.35 + slot % 3 * 1e-5,
            }
            for n in range(7)
            for slot in range(18)
        ]
        async with harness.run_crowd_stage():
            await harness.send(make_sample_table(rows))
            await harness.wait_until_caught_up()
            harness.clock.now_ms += 10_000
            await wait_until(lambda: store.client.exists(f"{store.prefix}public:rank:busiest"))

        cell = h3.latlng_to_cell(48.85, 2.35, RESOLUTION)
        environment = os.environ | {
            "PUBLIC_REDIS": f"redis://public:public-secret@{address}",
            "CELL": cell,
        }
        page = (Path(__file__).parents[2] / "docs/redis.md").read_text()

        def run_commands():
            return [
                subprocess.run(
                    command, shell=True, env=environment, capture_output=True, text=True
                ).stdout.split()
                for command in re.findall(r"^redis-cli .*", page, re.MULTILINE)
            ]

        near, loudest, busiest, cell_series, city_series = await asyncio.to_thread(run_commands)
        (poi,) = await store.list_fields("public:pois")
        assert (near[0], float(near[1]) < 5) == (poi, True)
        assert (loudest[0], 60 <= float(loudest[1]) <= 61) == (cell, True)
        assert busiest == [poi, "5"]
        assert cell_series.count("level_db") >= 8
        assert city_series[1::2] == ["level_db", "devices", "clusters"]

        await change_config(store, harness.log, "hubbub", {"privacy.min_devices": "10"})
        assert await asyncio.to_thread(run_commands) == [[]] * 5
        await store.close()
