"""Tests of authentication, the private routes, ingestion over HTTP and the server's start."""

import asyncio
import json
import logging
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from deploy.servers import LOOPBACK, find_free_port
from edge_agent.errors import HubbubError
from edge_agent.limits import MAX_BATCH_SAMPLES, MAX_MESSAGE_BYTES
from stream_processor.runtime.errors import ServiceUnavailableError
from stream_processor.settings import ConfigConflictError, Settings
from stream_processor.web.server import serve_dashboard
from tests.support.pipeline_harness import START_MS, PipelineHarness, make_sample_table, run_replay
from tests.support.result_factories import LAT, LON, make_two_stays
from tests.support.web_server import (
    TOKEN,
    build_auth_header,
    enroll_device,
    start_web_server,
    wait_for_response,
)

PUBLIC_PATH_PATTERN = re.compile(
    r"/(healthz|metrics|api/v1/(streets|history|stations.*|basemap|names|sites|zones|"
    r"pois.*|cells.*|noise|alerts|overview|events|study|enrollments.*))"
)
SECRET = "adas-secret"
FIX = {"_type": "location", "tst": START_MS // 1000, "lat": LAT, "lon": LON, "acc": 12}


@pytest.fixture
async def enrolled_devices(harness):
    await enroll_device(harness.store, "ada", SECRET)
    await enroll_device(harness.store, "bob", "bobs-secret")
    await harness.send(make_sample_table(make_two_stays()))


def get_log_records(harness, kind):
    records = map(json.loads, harness.log.records[0])
    return [record for record in records if record["kind"] == kind]


async def list_private_routes(http):
    paths = (await http.get("/openapi.json")).json()["paths"]
    routes = [
        (method, path)
        for path in paths
        if not PUBLIC_PATH_PATTERN.fullmatch(path)
        for method in paths[path]
    ]
    assert len(routes) > 10
    return routes


async def test_private_routes_do_not_reveal_whether_a_device_exists(
    http, harness, enrolled_devices
):
    original_records = list(harness.log.records[0])
    invalid_headers = [
        {},
        build_auth_header("wrong"),
        build_auth_header("bobs-secret"),
        {"Authorization": "Basic \xe9".encode()},
    ]
    for method, path in await list_private_routes(http):
        for headers in invalid_headers:
            known, unknown = [
                await http.request(
                    method,
                    path.format(device=device, table="stays", name="x"),
                    params={"device": device, "token": TOKEN},
                    headers=headers | {"Content-Type": "application/json"},
                    content=b"{",
                )
                for device in ("ada", "nobody")
            ]
            expected_status = 503 if headers and path.endswith("owntracks") else 401
            assert (known.status_code, known.text) == (expected_status, unknown.text), path
    assert harness.log.records[0] == original_records


async def test_operator_routes_are_closed_without_a_configured_token(harness):
    async with start_web_server(harness.store, harness.log, Settings()) as http:
        for headers in ({}, {"Authorization": "Bearer"}, build_auth_header("None")):
            assert (await http.get("/api/v1/operator/status", headers=headers)).status_code == 401
        assert (await http.post("/api/v1/apps/gpslogger", auth=("ada", ""))).status_code == 401


async def test_device_secret_gives_access_to_device_routes_only(http, enrolled_devices):
    response = await http.get("/api/v1/devices/ada/stays", headers=build_auth_header(SECRET))
    assert (
        response.json()
        == (await http.get("/api/v1/devices/ada/stays", headers=build_auth_header())).json()
    )
    request = {"headers": build_auth_header(SECRET), "json": {"offset_db": 3}}
    assert (await http.put("/api/v1/devices/ada/calibration", **request)).status_code == 401


async def test_stays_equal_replay_results(http, harness, enrolled_devices):
    stays = (await http.get("/api/v1/devices/ada/stays", headers=build_auth_header())).json()
    expected = run_replay(make_sample_table(make_two_stays()), harness.settings).stays
    assert list(stays[0]) == expected.columns
    assert [stay["lat"] for stay in stays] == expected["lat"].to_list()
    assert stays[0]["start"] == "2026-03-02T11:00:00+01:00"
    assert (
        await http.get("/api/v1/devices/nobody/stays", headers=build_auth_header())
    ).json() == []


async def test_device_tables_are_filtered_and_paginated(http, enrolled_devices):
    async def get_table(path):
        return await http.get(f"/api/v1/devices/ada/{path}", headers=build_auth_header())

    first, second = (await get_table("stays")).json()
    assert (await get_table("stays?from=2026-03-02T14:00")).json() == [second]
    assert (await get_table(f"stays?bbox=4,45,5,{LAT + 0.005}")).json() == [first]
    page = await get_table("stays?limit=1")
    next_page = await http.get(page.links["next"]["url"], headers=build_auth_header())
    assert (page.json(), next_page.json(), next_page.links) == ([first], [second], {})
    assert len((await get_table("places")).json()) == 2
    assert len((await get_table("trips")).json()) == 1
    assert len((await get_table("exposure?from=2026-03-02")).json()) == 1
    assert (await get_table("exposure?to=2026-03-02")).json() == []


async def test_correction_is_applied_through_the_log(http, harness, enrolled_devices):
    async def post_correction(body):
        return await http.post(
            "/api/v1/devices/ada/corrections", headers=build_auth_header(SECRET), json=body
        )

    assert (await post_correction({"time": "2026-03-02T11:30", "indoor": False})).status_code == 202
    empty = await post_correction({"time": "2026-03-02T11:30"})
    assert (empty.status_code, "indoor or public" in empty.text) == (422, True)
    await harness.drain_log()
    stay = (await http.get("/api/v1/devices/ada/stays", headers=build_auth_header())).json()[0]
    assert (stay["outdoor"], stay["corrected"]) == (1, True)


async def test_leg_correction_is_applied_through_the_log(http, harness, enrolled_devices):
    async def get_rows(table):
        response = await http.get(f"/api/v1/devices/ada/{table}", headers=build_auth_header(SECRET))
        return response.json()

    (leg,) = await get_rows("legs")
    for mode, status in (("teleport", 422), ("rail", 202)):
        response = await http.post(
            "/api/v1/devices/ada/corrections",
            headers=build_auth_header(SECRET),
            json={"time": leg["start"], "mode": mode},
        )
        assert response.status_code == status
    await harness.drain_log()
    assert await get_rows("legs") == [leg | {"mode": "rail", "corrected": True}]
    (trip,) = await get_rows("trips")
    assert (trip["trip"], trip["mode"]) == (leg["trip"], "rail")
    assert trip["path"].startswith(f"LINESTRING ({trip['from_lon']} {trip['from_lat']}, ")
    assert [day["trip_count"] for day in await get_rows("mobility")] == [1]


async def test_calibration_override_is_applied_and_removed(http, harness, enrolled_devices):
    async def set_override(offset_db):
        body = {"offset_db": offset_db}
        response = await http.put(
            "/api/v1/devices/ada/calibration", headers=build_auth_header(), json=body
        )
        await harness.drain_log()
        await harness.query_caught_up_results()
        (device,) = (
            await http.get("/api/v1/operator/devices?name=ada", headers=build_auth_header())
        ).json()["devices"]
        assert device["days"][0]["noise_share"] == pytest.approx(48 / 288, abs=0.001)
        return response.status_code, device["offset_db"]

    assert await set_override(-4) == (202, -4)
    assert await set_override(900) == (422, -4)
    assert await set_override(None) == (202, None)


async def test_operator_map_ignores_the_privacy_threshold(http, harness):
    outdoor_rows = [row | {"light_lux": 20_000.0, "accuracy_m": 4.0} for row in make_two_stays()]
    await harness.send(make_sample_table(outdoor_rows))
    await harness.query_caught_up_results()
    assert (await http.get("/api/v1/operator/map", headers=build_auth_header())).json()["cells"]
    assert (await http.get("/api/v1/cells")).json()["features"] == []


async def test_each_app_gets_its_expected_response(http, harness, caplog):
    caplog.set_level(logging.DEBUG, "uvicorn")
    await enroll_device(harness.store, "a:da", SECRET)
    basic_auth = ("a:da", SECRET)
    owntracks = await http.post("/api/v1/apps/owntracks", auth=basic_auth, json=FIX)
    assert (owntracks.status_code, owntracks.json()) == (200, [])

    properties = {"timestamp": "2026-03-02T01:00:00-0700", "device_id": "someone else"}
    batch = {"locations": [{"geometry": {"coordinates": [LON, LAT]}, "properties": properties}]}
    overland = await http.post(
        "/api/v1/apps/overland?device=a:da", headers=build_auth_header(SECRET), json=batch
    )
    assert overland.json() == {"result": "ok"}

    fields = {"lat": LAT, "lon": LON, "time": "2026-03-02T09:00:00.000Z"}
    for method, keyword in (("GET", "params"), ("POST", "params"), ("POST", "data")):
        response = await http.request(
            method, "/api/v1/apps/gpslogger", auth=basic_auth, **{keyword: fields}
        )
        assert response.status_code == 200
    samples = get_log_records(harness, "sample")
    assert [(sample["device"], sample["lat"], sample["lon"]) for sample in samples] == [
        ("a:da", LAT, LON)
    ] * 5
    assert not [record for record in caplog.records if record.name == "uvicorn.access"]


async def test_apps_store_no_unknown_speed_and_no_event(http, harness):
    await enroll_device(harness.store, "ada", SECRET)
    visit = {"action": "visit", "arrival_date": "2026-03-02T07:00:00Z", "departure_date": None}
    features = [
        {"geometry": {"coordinates": [LON, LAT]}, "properties": {"timestamp": FIX["tst"], **event}}
        for event in (visit, {"action": "paused_location_updates"})
    ]
    for app, arguments in {
        "owntracks": {"json": FIX | {"vel": 0}},
        "gpslogger": {"data": {"lat": LAT, "lon": LON, "time": FIX["tst"] + 1, "spd": "0.0"}},
        "overland": {"json": {"locations": features}},
    }.items():
        await http.post(f"/api/v1/apps/{app}", auth=("ada", SECRET), **arguments)
    samples = get_log_records(harness, "sample")
    assert [(sample["time"], sample.get("speed_mps")) for sample in samples] == [
        (FIX["tst"], None),
        (FIX["tst"] + 1, None),
        (1_772_434_800, None),
    ]


async def test_permanently_rejected_messages_are_counted_and_acknowledged(http, harness):
    for body in (b"", b'{"_type":"lwt"}', json.dumps(FIX | {"lat": 999}), b"{"):
        response = await http.post("/api/v1/apps/owntracks", auth=("ada", TOKEN), content=body)
        assert (response.status_code, response.json()) == (200, [])
    await harness.drain_log()
    metrics = list(text_string_to_metric_families((await http.get("/metrics")).text))
    (samples,) = [family.samples for family in metrics if family.name == "hubbub_samples"]
    counts = {sample.labels["outcome"]: sample.value for sample in samples}
    assert counts == {"accepted": 0, "duplicates": 0, "rejected": 2, "skipped": 2}

    (rejected,) = [family.samples for family in metrics if family.name == "hubbub_rejected"]
    status = (await http.get("/api/v1/operator/status", headers=build_auth_header())).json()
    counts_by_code = {sample.labels["code"]: sample.value for sample in rejected}
    assert counts_by_code == status["rejected_by_code"]
    assert sum(counts_by_code.values()) == 2


async def test_oversized_and_rate_limited_messages_get_error_statuses(harness):
    settings = Settings(intake={"burst_samples": 10_000, "samples_per_s": 0.01})
    await enroll_device(harness.store, "ada", SECRET)
    async with start_web_server(harness.store, harness.log, settings) as http:

        async def post_owntracks(**body):
            return await http.post("/api/v1/apps/owntracks", auth=("ada", SECRET), **body)

        assert (await post_owntracks(content=b" " * (MAX_MESSAGE_BYTES + 1))).status_code == 413
        assert (await post_owntracks(json=[FIX] * (MAX_BATCH_SAMPLES + 1))).status_code == 413
        assert (await post_owntracks(json=[FIX] * MAX_BATCH_SAMPLES)).status_code == 200
        rate_limited = await post_owntracks(json=[FIX] * MAX_BATCH_SAMPLES)
        assert (rate_limited.status_code, int(rate_limited.headers["Retry-After"]) > 0) == (
            503,
            True,
        )
        assert rate_limited.json() == {"detail": "past the rate limit"}


async def test_log_outage_fails_health_check_and_ingestion_with_503(http, harness):
    async def raise_unavailable(*_):
        raise ServiceUnavailableError("Kafka at 10.1.2.3 is unavailable")

    harness.log.append = harness.log.get_bounds = raise_unavailable
    health = await http.get("/healthz")
    assert (health.status_code, health.json()["log"]) == (503, False)
    response = await http.post("/api/v1/apps/owntracks", auth=("ada", TOKEN), json=FIX)
    assert (response.status_code, "10.1.2.3" in response.text) == (503, False)


async def test_port_in_use_raises_hubbub_error(http, harness):
    with pytest.raises(HubbubError, match="cannot serve"):
        await serve_dashboard(
            harness.store, harness.log, Settings(), LOOPBACK, http.base_url.port, None
        )


async def test_dashboard_adopts_the_configuration_of_a_namespace_created_later():
    pipeline = PipelineHarness(Settings(timezone="Asia/Tokyo"))
    async with start_web_server(pipeline.store, pipeline.log, Settings()) as http:
        assert (await http.get("/api/v1/overview")).json()["timezone"] == "UTC"
        await pipeline.send(make_sample_table(make_two_stays()))
        await wait_for_response(
            http, "/api/v1/overview", lambda response: response.json()["timezone"] == "Asia/Tokyo"
        )


async def test_dashboard_exits_if_a_setting_conflicts_with_the_stored_configuration():
    pipeline = PipelineHarness(Settings(privacy={"min_devices": 10}))
    await pipeline.send(make_sample_table(make_two_stays()))
    settings, stop = Settings(privacy={"min_devices": 5}), asyncio.Event()
    with pytest.raises(ConfigConflictError, match=r"privacy\.min_devices=10, but 5"):
        async with asyncio.timeout(30):
            await serve_dashboard(
                pipeline.store, pipeline.log, settings, LOOPBACK, find_free_port(), stop
            )
