"""The noise map's routes on a running pipeline: periods, history, streets, stations, operator."""

import json
import random

import pytest

from stream_processor.model.localtime import DAY_MS
from stream_processor.model.time_range import TimeRange
from stream_processor.pipeline.crowd import unfiltered_map
from stream_processor.queries import export
from stream_processor.settings import Settings
from stream_processor.web.routes import noise_map
from tests.support.pipeline_harness import (
    START_MS,
    PipelineHarness,
    assert_same_results,
    make_sample_table,
    run_replay,
)
from tests.support.web_server import TOKEN, build_auth_header, start_web_server

START_S = START_MS // 1000
SQUARE, PARK = {"lat": 48.85, "lon": 2.35}, {"lat": 48.87, "lon": 2.35}
LEVELS_DB = [50, 70, 60]  # by hour


def make_samples():
    """Five phones are in the square for three hours and then one alone. A meter is in the park."""
    rng = random.Random(0)
    rows = [
        {
            "device": f"p{n}",
            "time": 300 * slot + n,
            "noise_db": level_db + rng.gauss(0, 0.1),
            **SQUARE,
        }
        for slot in range(48)
        for level_db in [[*LEVELS_DB, 90][slot // 12]]
        for n in range(5 if slot < 36 else 1)
    ]
    rows += [{"device": "meter", "time": 3600 * n, "noise_db": 40.0 + n, **PARK} for n in range(3)]
    rows += [{"device": "secret", "time": 0, "noise_db": 40.0, "lat": 48.9, "lon": 2.35}]
    return make_sample_table(rows)


@pytest.fixture
async def harness(tmp_path):
    line = {"type": "LineString", "coordinates": [[2.349, 48.85], [2.351, 48.85]]}
    road = {
        "type": "Feature",
        "geometry": line,
        "properties": {"highway": "primary", "name": "Rue A"},
    }
    (path := tmp_path / "roads.geojson").write_text(json.dumps(road))
    stations = {"public": "meter", "private": "secret"}
    harness = PipelineHarness(
        Settings(operator_token=TOKEN, timezone="UTC", osm_path=path, stations=stations)
    )
    await harness.send(make_samples())
    await harness.query_caught_up_results()
    return harness


@pytest.fixture
async def http(harness):
    async with start_web_server(
        harness.store, harness.log, harness.settings, harness.clock
    ) as client:
        yield client


async def get_json(http, path, **query):
    response = await http.get(f"/api/v1/{path}", params=query)
    assert response.status_code == 200, response.text
    return response.json()


async def get_square_levels_db(http, start_s, end_s):
    period = {"from": START_S + start_s, "to": START_S + end_s}
    features = (await get_json(http, "cells", bbox="2,48,3,48.86", **period))["features"]
    return [round(feature["properties"]["laeq_db"]) for feature in features]


async def test_periods_and_history_are_the_same_before_and_after_finalization(
    http, harness, monkeypatch
):
    for day_count in (0, 9):
        await harness.advance_days(day_count)
        await harness.query_caught_up_results()
        assert await get_square_levels_db(http, 0, 3600) == [50]
        assert await get_square_levels_db(http, 3700, 3701) == [70]
        assert await get_square_levels_db(http, 0, 7200) == [67]
        assert await get_square_levels_db(http, 3 * 3600, 4 * 3600) == []
        assert await get_square_levels_db(http, 2 * 3600, 4 * 3600) == [60]
        history = await get_json(http, "history", **SQUARE, **{"from": START_S})
        assert [round(hour["laeq_db"]) for hour in history["hours"]] == LEVELS_DB
        assert history["hours"][1]["start"] == "2026-03-02T01:00:00+00:00"
        assert (await get_json(http, "history", lat=0, lon=0))["hours"] == []
    assert "map_intervals" in harness.list_stored_tables()

    monkeypatch.setattr(noise_map, "MAX_INTERVALS", 10)
    for path, reason in (
        (f"cells?from={START_S}&to={START_S + 3600}", "request a shorter one"),
        (f"history?lat=0&lon=0&from=1000000000&to={START_S}", "at most 400 days"),
        ("history?lat=91&lon=0", "lat"),
    ):
        response = await http.get(f"/api/v1/{path}")
        assert response.status_code == 422
        assert reason in response.json()["detail"]


async def test_streets_and_public_stations(http, harness):
    first_page = await get_json(http, "streets", limit=1)
    (feature,) = first_page["features"]
    assert (first_page["matched"], feature["geometry"]["type"]) == (2, "LineString")
    assert feature["geometry"]["coordinates"][0] == [2.349, 48.85]
    expected = run_replay(make_samples(), harness.settings)
    assert feature["properties"] == expected.streets.row(0, named=True)
    assert (await http.get(first_page["next"])).json()["next"] is None
    assert (await get_json(http, "streets", bbox="0,0,1,1"))["features"] == []

    (station,) = (await get_json(http, "stations"))["stations"]
    assert station == {
        "station": "meter",
        "start": "2026-03-02T02:00:00+00:00",
        "laeq_db": 42,
        **PARK,
    }
    assert [hour["laeq_db"] for hour in (await get_json(http, "stations/meter"))["hours"]] == [
        40,
        41,
        42,
    ]
    for name in ("secret", "p1"):
        assert (await http.get(f"/api/v1/stations/{name}")).status_code == 404
    assert_same_results(await harness.query_results(), expected)


async def test_a_large_namespace_is_served_from_stored_results(http, harness, monkeypatch):
    async def get_unfiltered_map():
        return await http.get("/api/v1/operator/map", headers=build_auth_header())

    computed = (await get_unfiltered_map()).json()
    monkeypatch.setattr(export, "MAX_RECALIBRATED_READINGS", 0)
    assert (await get_unfiltered_map()).status_code == 503
    monkeypatch.setattr(unfiltered_map, "MIN_PRECOMPUTED_READINGS", 0)
    await harness.query_caught_up_results()
    stored = (await get_unfiltered_map()).json()
    assert len(stored["cells"]) == 3
    assert stored["cells"] == computed["cells"]
    assert len(stored["noise"]) == 12
    for period in (TimeRange(), TimeRange(START_MS, START_MS + DAY_MS // 12)):
        expected = run_replay(make_samples(), harness.settings, period)
        assert_same_results(await harness.query_results(period), expected, ["noise_map", "streets"])

    await harness.send_command("erasure", "secret")
    await harness.query_caught_up_results()
    assert len((await get_unfiltered_map()).json()["cells"]) == 2
