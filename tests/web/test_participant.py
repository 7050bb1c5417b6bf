"""Tests of a participant's corrections, exposure and export, and of the operator's device list."""

import io
import json
import time
import zipfile
from dataclasses import replace

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hubbub
from stream_processor.batch.replay import replay_batches
from stream_processor.model.commands import encode_command, parse_command
from stream_processor.services.enrollment import request_erasures
from stream_processor.storage import keys
from stream_processor.storage.history.tables import REJECTIONS
from stream_processor.storage.history_reader import open_history
from tests.support.pipeline_harness import (
    DEVICE_TABLES,
    START_MS,
    assert_same_results,
    make_sample_batch,
    make_sample_table,
)
from tests.support.result_factories import LAT, LON, make_two_stays
from tests.support.web_server import build_auth_header, enroll_device

HOUR_S = 3600
FIRST_STAY_TIME = START_MS / 1000 + 11 * HOUR_S


def make_three_stays():
    """Return indoor stays of two hours at 50, 70 and 50 dB. The first and last share a place."""
    return [
        {"device": "ada", "time": 10 * HOUR_S + 300 * index, "lon": LON, "accuracy_m": 30.0}
        | {"lat": LAT + 0.01 * (index // 24 == 1), "light_lux": 100.0, "charging": True}
        | {"noise_db": (70 if index // 24 == 1 else 50) + index % 2 / 10}
        for index in range(72)
    ]


async def call_api(http, method, path, **options):
    response = await http.request(method, f"/api/v1/{path}", headers=build_auth_header(), **options)
    return response.raise_for_status().json()


async def get_exposure(http):
    (row,) = await call_api(http, "GET", "devices/ada/exposure")
    return row


async def test_correction_reports_changed_stays_moves_exposure_and_can_be_undone(http, harness):
    await harness.send(make_sample_table(make_three_stays()))
    original = await call_api(http, "GET", "devices/ada/days")
    assert original["exposure"][0]["outdoor_db"] is None

    correction = {"time": FIRST_STAY_TIME, "indoor": False}
    reply = await call_api(http, "POST", "devices/ada/corrections", json=correction)
    await harness.drain_log()
    corrected = await call_api(http, "GET", "devices/ada/days")
    assert reply["changed_stays"] == [
        {name: after[name] for name in ("start", "end", "place")}
        | {"before": before["environment"], "after": after["environment"]}
        for before, after in zip(original["stays"], corrected["stays"], strict=True)
        if before["environment"] != after["environment"]
    ]
    assert corrected["stays"][2]["start"] in [stay["start"] for stay in reply["changed_stays"]]
    assert corrected["corrections"] == [correction]

    confirmation = {"time": FIRST_STAY_TIME + 2 * HOUR_S, "indoor": True}
    await call_api(http, "POST", "devices/ada/corrections", json=confirmation)
    await harness.drain_log()
    exposure = await get_exposure(http)
    assert (exposure["indoor_db"], exposure["outdoor_db"]) == pytest.approx((70, 50), abs=0.3)
    assert exposure["laeq_db"] == original["exposure"][0]["laeq_db"]

    undos = [item | {"undo": True} for item in (correction, confirmation)]
    reply = await call_api(http, "POST", "devices/ada/corrections", json=undos)
    await harness.drain_log()
    assert len(reply["changed_stays"]) >= 2
    assert await call_api(http, "GET", "devices/ada/days") == original


async def test_undo_in_the_same_batch_equals_a_replay(harness):
    samples = make_sample_table(make_three_stays())
    await harness.send(samples)
    header = {"kind": "correction", "device": "ada", "time": FIRST_STAY_TIME}
    steps = [{"indoor": False}, {"public": True}, {"indoor": False, "undo": True}]
    commands = [
        parse_command(header | fields | {"received": harness.clock.now_ms + index})
        for index, fields in enumerate(steps)
    ]
    await harness.log.append(list(map(encode_command, commands)))
    await harness.drain_log()
    results = await harness.query_results()
    assert results.stays["environment"][0] == "indoor public"
    batch = replace(make_sample_batch(samples), commands=commands)
    assert_same_results(results, replay_batches([batch], harness.settings), DEVICE_TABLES)


async def test_exposure_includes_the_calibration(http, harness):
    await harness.send(make_sample_table(make_three_stays()))
    original = await get_exposure(http)
    await call_api(http, "PUT", "devices/ada/calibration", json={"offset_db": -4})
    await harness.drain_log()
    exported = (await harness.query_caught_up_results()).exposure.row(0, named=True)
    for row in (await get_exposure(http), exported):
        assert (original["offset_db"], row["offset_db"]) == (None, -4)
        for name in ("laeq_db", "indoor_db"):
            assert row[name] == pytest.approx(original[name] - 4)


async def test_export_has_only_the_devices_data_and_can_be_read_again(http, harness, tmp_path):
    rows = make_two_stays()
    rows[3] |= {"label": "Cafe", "activity": "still"}
    await harness.send(make_sample_table(rows + make_two_stays("other-phone")))
    await call_api(http, "POST", "devices/ada/samples", json={"time": FIRST_STAY_TIME, "lat": 1})
    await harness.drain_log()
    response = await http.get("/api/v1/devices/ada/export", headers=build_auth_header())
    archive = zipfile.ZipFile(io.BytesIO(response.content))
    assert not any(b"other-phone" in archive.read(name) for name in archive.namelist())
    assert json.loads(archive.read("device.json"))["device"] == "ada"
    assert pl.read_csv(archive.read("stays.csv"))["device"].to_list() == ["ada", "ada"]
    assert pl.read_csv(archive.read("rejections.csv"))["code"].item() == "incomplete_position"
    samples = hubbub.read(archive.extract("samples.csv", tmp_path))
    expected = make_sample_table(rows)
    assert_frame_equal(samples.select(expected.columns), expected, check_dtypes=False)

    empty = await http.get("/api/v1/devices/nobody/export", headers=build_auth_header())
    assert zipfile.ZipFile(io.BytesIO(empty.content)).namelist() == archive.namelist()


async def test_devices_are_listed_by_silence_since_the_last_receipt(http, harness):
    now_s = time.time()
    await enroll_device(harness.store, "never", "secret")
    for device, silence_s, sample_time_s in (
        ("dead", 7200, now_s + 60),
        ("backlog", 60, now_s - 1e6),
    ):
        harness.clock.now_ms = round(1000 * (now_s - silence_s))
        await harness.send_command("sample", device, time=round(sample_time_s), noise_db=50)
    await call_api(http, "POST", "devices/broken/samples", json={"time": now_s, "db": 50})
    await harness.drain_log()

    async def list_names(**query):
        devices = (await call_api(http, "GET", "operator/devices", params=query))["devices"]
        return [row["device"] for row in devices]

    assert await list_names(sort="silence") == ["never", "dead", "backlog", "broken"]
    assert await list_names(sort="recent", limit=2) == ["broken", "backlog"]
    assert await list_names(silent_s=3600) == ["dead", "never"]
    await harness.advance_days(402)
    assert await list_names() == ["never"]


async def test_recent_rejections_have_reasons_and_are_erased_with_the_device(http, harness):
    samples = [{"time": FIRST_STAY_TIME, "db": 50}, *[{"time": 0}] * 3]
    await call_api(http, "POST", "devices/ada/samples", json=samples)
    await call_api(http, "POST", "apps/owntracks?device=ada", json={"_type": "lwt"})
    await harness.drain_log()
    (row,) = (await call_api(http, "GET", "operator/devices"))["devices"]
    by_code = {rejection["code"]: rejection for rejection in row["rejections"]}
    assert {code: (item["outcome"], item["count"]) for code, item in by_code.items()} == {
        "no_recognized_measurement": ("rejected", 1),
        "time_too_early": ("rejected", 3),
        "skipped": ("skipped", 1),
    }
    assert by_code["no_recognized_measurement"]["reason"].endswith("db")
    assert by_code["time_too_early"]["reason"] == "time is before the year 2000"

    await call_api(http, "POST", "devices/ada/samples", json=samples)  # unprocessed at the erasure
    await request_erasures(harness.store, harness.log, ["ada"])
    await harness.drain_log()
    assert len((await open_history(harness.store)).read_rows(REJECTIONS)) == 0
    assert await harness.store.read_hash(keys.RECEIPT_TIMES) == {}
