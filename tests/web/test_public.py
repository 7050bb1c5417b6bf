"""Tests of the public routes: filters, pagination, server-sent events and OpenAPI."""

import asyncio
import json
import math
from collections import defaultdict
from datetime import timedelta

import h3
import httpx
import pytest
import shapely

from stream_processor.web import view_cache
from tests.support.result_factories import (
    FIVE_MINUTES,
    LAT,
    LON,
    NOON,
    get_cells_around,
    make_alert,
    make_cell,
    make_cluster,
    make_poi,
    publish_rows,
)
from tests.support.web_server import start_web_server, wait_for_response


@pytest.fixture
def publish_view(harness, http):
    async def publish_view(view, rows=(), delete=()):
        previous_body = (await http.get(f"/api/v1/{view}?from=0")).text
        await publish_rows(harness.store, view, rows, delete)
        await wait_for_response(
            http, f"/api/v1/{view}?from=0", lambda response: response.text != previous_body
        )

    return publish_view


async def get_properties(http, path, **query):
    response = await http.get(f"/api/v1/{path}", params=query)
    assert response.status_code == 200, response.text
    return [feature["properties"] for feature in response.json()["features"]]


async def test_empty_namespace_returns_empty_collections(http):
    for view in ("pois", "cells", "noise", "alerts"):
        body = (await http.get(f"/api/v1/{view}")).json()
        assert body == {"type": "FeatureCollection", "matched": 0, "next": None, "features": []}
    assert (await http.get("/api/v1/overview")).json()["bounds"] is None


async def test_bbox_selects_pois_across_the_antimeridian(http, publish_view):
    await publish_view(
        "pois", [make_poi("lyon"), make_poi("east", -17, 179.9), make_poi("west", -17, -179.9)]
    )
    assert await get_properties(http, "pois", bbox="4,45,5,46") == [make_poi("lyon")]
    across = await get_properties(http, "pois", bbox="179,-18,-179,-16")
    assert [item["poi"] for item in across] == ["east", "west"]


async def test_invalid_filters_are_rejected(http):
    queries = ["bbox=1,2,3", "bbox=a,b,c,d", "bbox=0,50,1,40", "bbox=nan,0,1,1", "limit=0"]
    queries += ["from=yesterday", "from=2026-03-02&to=2026-03-01", "fit=-1"]
    for query in queries:
        assert (await http.get(f"/api/v1/noise?{query}")).status_code == 422, query


async def test_pagination_returns_each_poi_once_despite_concurrent_changes(http, publish_view):
    await publish_view("pois", [make_poi(name) for name in "bdfhj"])
    first = (await http.get("/api/v1/pois?limit=2")).json()
    await publish_view("pois", [make_poi("a")], delete=["b"])
    features, page = list(first["features"]), first
    while page["next"]:
        page = (await http.get(page["next"])).json()
        features += page["features"]
    assert [feature["id"] for feature in features] == list("bdfhj")


async def test_noise_defaults_to_the_hour_before_the_newest_cluster(http, publish_view):
    await publish_view(
        "noise", [make_cluster(NOON + window * FIVE_MINUTES) for window in range(24)]
    )
    starts = [item["start"] for item in await get_properties(http, "noise")]
    assert (len(starts), starts[0]) == (12, "2026-03-02T13:00:00+00:00")
    first = (await http.get("/api/v1/noise?limit=7")).json()
    await publish_view("noise", [make_cluster(NOON + timedelta(hours=9))])
    assert len((await http.get(first["next"])).json()["features"]) == 6


async def test_times_accept_iso_and_unix_and_default_to_the_namespace_timezone(http, publish_view):
    await publish_view("noise", [make_cluster(NOON + window * FIVE_MINUTES) for window in range(3)])
    await publish_view(
        "alerts", [make_alert("early", NOON), make_alert("late", NOON + timedelta(hours=1))]
    )
    second = NOON + FIVE_MINUTES
    for start in (second.isoformat(), int(second.timestamp()), "2026-03-02T13:05"):
        time_range = {"from": start, "to": (second + FIVE_MINUTES).isoformat()}
        assert [item["start"] for item in await get_properties(http, "noise", **time_range)] == [
            second.isoformat()
        ]
        assert [item["alert"] for item in await get_properties(http, "alerts", **time_range)] == [
            "early"
        ]


async def test_cells_are_valid_hexagons_around_their_centers(http, publish_view):
    await publish_view("cells", [make_cell(name) for name in get_cells_around(1)])
    features = (await http.get("/api/v1/cells")).json()["features"]
    assert [item["properties"] for item in features] == [
        make_cell(name) for name in get_cells_around(1)
    ]
    for feature in features:
        shape, properties = shapely.geometry.shape(feature["geometry"]), feature["properties"]
        assert shape.exterior.is_ccw
        assert shape.centroid.distance(shapely.Point(properties["lon"], properties["lat"])) < 1e-5


async def test_fit_merges_cells_by_energy_mean(http, publish_view):
    rows = [make_cell(name, 40.0 + index % 37) for index, name in enumerate(get_cells_around(8))]
    for row in rows:
        row["hourly_db"][3] = None
    for row in rows[::2]:
        row["lden_db"] = None
    await publish_view("cells", rows)
    merged = await get_properties(http, "cells", fit=50)
    children = defaultdict(list)
    for row in rows:
        children[h3.cell_to_parent(row["cell"], 9)].append(row)
    assert [item["cell"] for item in merged] == sorted(children)
    for item in merged:
        assert item["hourly_db"][3] is None
        assert item["merged"] == len(children[item["cell"]])
        for name in ("laeq_db", "lden_db"):
            energies = [10 ** (row[name] / 10) for row in children[item["cell"]] if row[name]]
            mean = 10 * math.log10(sum(energies) / len(energies)) if energies else None
            assert item[name] == pytest.approx(mean, abs=0.051)


async def test_fit_keeps_the_most_visited_pois(http, publish_view):
    await publish_view("pois", [make_poi(str(visits), visits=visits) for visits in (7, 30, 9)])
    assert [item["poi"] for item in await get_properties(http, "pois", fit=2)] == ["30", "9"]


async def test_merged_poi_id_resolves(http, publish_view):
    old, new = (h3.latlng_to_cell(lat, LON, 12) for lat in (LAT + 0.0002, LAT))
    await publish_view("pois", [make_poi(old, LAT + 0.0002), make_poi(new)])
    assert (await http.get(f"/api/v1/pois/{old}")).json()["id"] == old
    await publish_view("pois", delete=[old])
    assert (await http.get(f"/api/v1/pois/{old}")).json()["id"] == new
    assert (await http.get("/api/v1/pois/nowhere")).status_code == 404


async def test_overview_bounds_exclude_a_distant_outlier(http, publish_view):
    await publish_view(
        "pois", [make_poi(str(n), LAT + n / 1000) for n in range(20)] + [make_poi("far", -33, 151)]
    )
    bounds = (await http.get("/api/v1/overview")).json()["bounds"]
    assert bounds == pytest.approx([LON, LAT, LON, LAT + 0.019])


async def read_events(http, count, last_id=None):
    """Return the first `count` events of a new connection, excluding status events."""
    events, event = [], {}
    headers = {"Last-Event-ID": last_id} if last_id else {}
    async with (
        asyncio.timeout(20),
        http.stream("GET", "/api/v1/events", headers=headers) as response,
    ):
        async for line in response.aiter_lines():
            name, _, value = line.partition(": ")
            event[name] = value
            if not line:
                events += [event] * ("id" in event)
                event = {}
            if len(events) == count:
                return events


async def test_events_resume_after_a_disconnection(http, publish_view):
    (first,) = await read_events(http, 1)
    assert first["event"] == "reset"
    await publish_view("pois", [make_poi("a")])
    await publish_view("pois", [make_poi("b")], delete=["a"])
    missed = await read_events(http, 2, first["id"])
    assert [json.loads(event["data"]) for event in missed] == [
        {"view": "pois", "put": ["a"], "delete": []},
        {"view": "pois", "put": ["b"], "delete": ["a"]},
    ]
    assert await read_events(http, 1, missed[0]["id"]) == missed[1:]


@pytest.fixture
def single_event_buffer(monkeypatch):
    monkeypatch.setattr(view_cache, "MAX_BUFFERED_EVENTS", 1)


async def test_resuming_from_an_evicted_event_sends_reset(single_event_buffer, http, publish_view):
    (first,) = await read_events(http, 1)
    await publish_view("pois", [make_poi("a")])
    await publish_view("pois", [make_poi("b")])
    assert (await read_events(http, 1, first["id"]))[0]["event"] == "reset"


async def test_event_stream_sends_retry_and_status_and_ends_at_shutdown(harness):
    async with httpx.AsyncClient(timeout=30, trust_env=False) as client:
        async with start_web_server(harness.store, harness.log, harness.settings) as http:
            request = client.build_request("GET", http.base_url.join("/api/v1/events"))
            response = await client.send(request, stream=True)
        await response.aread()  # raises if the server dropped the connection mid-stream
    assert response.headers["X-Accel-Buffering"] == "no"
    assert response.text.startswith('retry: 2000\n\nevent: status\ndata: {"connected":true,')


async def test_openapi_describes_parameters_and_security(http):
    paths = (await http.get("/openapi.json")).json()["paths"]
    noise = paths["/api/v1/noise"]["get"]
    assert {"bbox", "from", "to", "limit", "after"} <= {
        item["name"] for item in noise["parameters"]
    }
    assert "security" not in noise
    assert paths["/api/v1/devices/{device}/{table}"]["get"]["security"]
