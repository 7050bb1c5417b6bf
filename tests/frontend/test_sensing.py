"""Tests of the sensing page in Chromium, with a fake microphone and emulated positions."""

import asyncio
import json
import re

import numpy as np
import pytest
from playwright.async_api import expect
from scipy.io import wavfile

from stream_processor.messaging.memory_log import MemoryLog
from stream_processor.pipeline.processor import run_processor
from stream_processor.queries.status import is_caught_up, read_pipeline_status
from stream_processor.services.invitations import InvitationService
from stream_processor.settings import Settings
from stream_processor.storage.memory import MemoryStore
from tests.support.browser import (
    INSECURE_HOST,
    assert_fits_mobile_viewport,
    launch_chromium,
    requires_chromium,
)
from tests.support.pipeline_harness import ManualClock, wait_until
from tests.support.result_factories import LAT, LON
from tests.support.web_server import TOKEN, build_auth_header, start_web_server, wait_for_response

pytestmark = requires_chromium

# IEC 61672-1, Table 3: the A-weighting of the third-octave bands from 31.5 Hz to 8 kHz.
A_WEIGHTING_DB = [
    *(-39.4, -34.6, -30.2, -26.2, -22.5, -19.1, -16.1, -13.4, -10.9, -8.6, -6.6, -4.8, -3.2),
    *(-1.9, -0.8, 0.0, 0.6, 1.0, 1.2, 1.3, 1.2, 1.0, 0.5, -0.1, -1.1),
]
BAND_CENTERS_HZ = [1000 * 10 ** (band / 10) for band in range(-15, 10)]
TONE_HZ, TONE_AMPLITUDE, TONE_LEVEL_DB = 250, 0.01, 120 - 40 - 8.6
MEASURE_TONES_SCRIPT = """async ([sampleRate, frequencies]) => {
  const { computeLevelDb, connectMeter } = await import("sense-microphone");
  const levels = [];
  for (const frequency of frequencies) {
    const context = new OfflineAudioContext(1, 2 * sampleRate, sampleRate);
    const oscillator = new OscillatorNode(context, { frequency });
    const { promise, resolve } = Promise.withResolvers();
    const blocks = [];
    await connectMeter(oscillator, (block) => blocks.push(block) === 8 && resolve());
    oscillator.start();
    await Promise.all([context.startRendering(), promise]);
    levels.push(computeLevelDb(blocks));
  }
  return levels;
}"""
# Records the time of each sample that the page stores, independently of what it uploads.
TRACE_SPOOL_SCRIPT = """{
  const put = IDBObjectStore.prototype.put;
  IDBObjectStore.prototype.put = function (sample, key) {
    this.transaction.addEventListener("complete", () => localStorage.setItem(`t${key[1]}`, ""));
    return put.call(this, sample, key);
  };
}"""
HIDE_PAGE_SCRIPT = """(hidden) => {
  Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
  document.dispatchEvent(new Event("visibilitychange"));
}"""


class TracingLog(MemoryLog):
    """Keeps a copy of each appended sample, because the log deletes processed records."""

    def __init__(self):
        super().__init__()
        self.samples = []

    async def append(self, entries):
        records = (json.loads(record) for _, record in entries)
        self.samples += [record for record in records if record["kind"] == "sample"]
        await super().append(entries)


class Study:
    """A web server and a processor on the system clock, and a browser with a fake microphone."""

    def __init__(self, http, store, log, browser):
        self.http, self.store, self.log, self.browser = http, store, log, browser
        self.page_errors = []

    async def call_api(self, method, path, **options):
        response = await self.http.request(
            method, f"/api/v1/{path}", headers=build_auth_header(), **options
        )
        return response.raise_for_status().json()

    async def create_invitation(self):
        return (await self.call_api("POST", "invitations", json={}))[0]

    async def open_phone(self, url, permissions=("microphone", "geolocation")):
        context = await self.browser.new_context(
            permissions=permissions,
            geolocation={"latitude": LAT, "longitude": LON, "accuracy": 5},
            viewport={"width": 360, "height": 740},
        )
        await context.add_init_script(TRACE_SPOOL_SCRIPT)
        page = await context.new_page()
        page.on("pageerror", lambda error: self.page_errors.append(error.stack))
        await page.goto(url)
        return page

    async def join_phone(self, **options):
        """Return the page and the name of a new device that has accepted the consent text."""
        invitation = await self.create_invitation()
        page = await self.open_phone(invitation["url"], **options)
        await page.get_by_label("I have read this and agree").check()
        await click_button(page, "Join")
        await expect(page.get_by_text("Not measuring")).to_be_visible()
        return page, invitation["device"]

    async def wait_for_sample(self, predicate):
        async def has_match():
            return any(map(predicate, self.log.samples))

        await wait_until(has_match, 60)


@pytest.fixture
async def study(tmp_path):
    tone = TONE_AMPLITUDE * np.sin(2 * np.pi * TONE_HZ * np.arange(10 * 48_000) / 48_000)
    wavfile.write(tmp_path / "tone.wav", 48_000, np.round(32_767 * tone).astype(np.int16))
    settings = Settings(
        operator_token=TOKEN,
        privacy={"min_devices": 3},
        web={"sample_interval_s": 1, "consent_text": "We measure <b>noise</b>."},
    )
    store, log, stop = MemoryStore(), TracingLog(), asyncio.Event()
    processor = asyncio.create_task(run_processor(log, store, settings, stop))
    async with (
        start_web_server(store, log, settings) as http,
        launch_chromium(
            "--use-fake-device-for-media-stream",
            f"--use-file-for-fake-audio-capture={tmp_path / 'tone.wav'}",
        ) as browser,
    ):
        study = Study(http, store, log, browser)
        yield study
    stop.set()
    await processor
    assert study.page_errors == []


async def click_button(page, name):
    await page.get_by_role("button", name=name, exact=True).click()


def locate_statistic(page, label):
    return page.locator(f"dt:text-is('{label}') + dd")


async def start_measuring(page):
    await click_button(page, "Outdoors")
    await click_button(page, "Start measuring")
    await expect(page.get_by_text("Measuring", exact=True)).to_be_visible()


async def test_tones_match_the_a_weighting_at_both_sample_rates(study):
    page = await study.open_phone(f"{study.http.base_url}/sense")
    for rate_hz in (44_100, 48_000):
        levels_db = await page.evaluate(MEASURE_TONES_SCRIPT, [rate_hz, BAND_CENTERS_HZ])
        errors_db = np.array(levels_db) - 120 - A_WEIGHTING_DB
        print(f"{rate_hz} Hz: the largest error is {np.abs(errors_db).max():.2f} dB")
        assert np.abs(errors_db).max() < 0.5


async def test_phones_reach_a_public_cell_through_an_outage_and_a_reload(study):
    phones = [await study.join_phone() for _ in range(3)]
    for page, _ in phones[1:]:
        await start_measuring(page)
        await expect(locate_statistic(page, "Sent")).to_have_text(re.compile(r"[3-9]|\d\d"))
        await click_button(page, "Stop")

    page, device = phones[0]
    await page.wait_for_function("caches.match('sense').then(Boolean)")
    await page.context.set_offline(True)
    await start_measuring(page)
    await expect(page.get_by_text("No connection")).to_be_visible()
    await expect(page.locator(".map")).to_have_attribute("data-points", "1")
    await page.context.set_geolocation({"latitude": LAT + 1e-4, "longitude": LON, "accuracy": 5})
    await expect(page.locator(".map")).to_have_attribute("data-points", "2")
    await page.reload()
    await expect(locate_statistic(page, "Waiting")).to_have_text(re.compile(r"[2-9]|\d\d"))
    assert device not in {sample["device"] for sample in study.log.samples}

    async def drop_ack(route):
        await route.fetch()
        await route.abort()

    await page.context.route("**/samples", drop_ack, times=1)
    await page.context.set_offline(False)
    expected = set()
    for page, device in phones:
        await expect(locate_statistic(page, "Waiting")).to_have_text("0")
        keys = await page.evaluate("Object.keys(localStorage)")
        expected |= {(device, int(key[1:]) / 1000) for key in keys if key.startswith("t")}

    await wait_until(lambda: is_caught_up(study.store, study.log))
    counters = (await read_pipeline_status(study.store))["counters"]
    assert {(sample["device"], sample["time"]) for sample in study.log.samples} == expected
    assert (counters["accepted"], counters["rejected"]) == (len(expected), 0)
    assert counters["duplicates"] >= 2
    assert {sample["indoor"] for sample in study.log.samples} == {False}
    levels_db = [sample["noise_db"] for sample in study.log.samples if "noise_db" in sample]
    assert np.median(levels_db) == pytest.approx(TONE_LEVEL_DB, abs=0.5)
    await wait_for_response(study.http, "/api/v1/cells", lambda reply: reply.json()["features"])
    (cell,) = (await study.call_api("GET", "cells"))["features"]
    assert cell["properties"]["devices"] == 3


async def test_volunteer_calibrates_works_for_a_campaign_and_withdraws(study):
    dates = {"start": "2026-01-01T00:00Z", "end": "2099-01-01T00:00Z"}
    area = {"lat": LAT, "lon": LON, "radius_m": 300}
    await study.call_api(
        "POST", "campaigns", json={"name": "cafes", "area": area, "budget": 5, **dates}
    )
    page, _ = await study.join_phone()
    await click_button(page, "Calibrate")
    await click_button(page, "Measure")
    await page.get_by_label("The meter's reading").fill(str(TONE_LEVEL_DB - 20))
    await click_button(page, "Save calibration")

    await page.get_by_label("Your price").fill("3")
    await click_button(page, "Send offer")
    await expect(page.get_by_text("Your offer: 3 for cafes")).to_be_visible()
    assert (await study.call_api("POST", "campaigns/cafes/recruit"))["spent"] == 3
    await page.reload()
    await expect(page.get_by_text("Hired for 3")).to_be_visible()
    await start_measuring(page)
    await study.wait_for_sample(
        lambda sample: abs(sample.get("noise_db", 0) - (TONE_LEVEL_DB - 20)) < 0.5
    )
    await page.get_by_label("What kind of place").fill("<i>Cafe")
    await click_button(page, "Check in")
    await study.wait_for_sample(
        lambda sample: (sample.get("label"), sample.get("lat")) == ("<i>Cafe", LAT)
    )
    await page.evaluate(HIDE_PAGE_SCRIPT, True)
    await expect(page.get_by_text("Stopped while the page is hidden")).to_be_visible()
    await page.evaluate(HIDE_PAGE_SCRIPT, False)
    await expect(page.get_by_text("Measuring", exact=True)).to_be_visible()
    await assert_fits_mobile_viewport(page)

    await click_button(page, "Withdraw and delete")
    await click_button(page, "Delete the data")
    await expect(page.get_by_role("heading", name="You have withdrawn")).to_be_visible()
    await wait_until(lambda: is_caught_up(study.store, study.log))
    assert (await study.call_api("GET", "operator/devices"))["devices"] == []
    assert await page.evaluate("localStorage.getItem('hubbub-sensing')") is None


async def test_each_failure_has_its_own_screen(study):
    async def expect_heading(page, name):
        await expect(page.get_by_role("heading", name=name)).to_be_visible()

    page, device = await study.join_phone(permissions=["geolocation"])
    await click_button(page, "Start measuring")
    await expect_heading(page, "The microphone is blocked")
    await page.context.clear_permissions()
    await page.context.grant_permissions(["microphone"])
    await click_button(page, "Try again")
    await expect_heading(page, "Location is blocked")
    await page.context.grant_permissions(["geolocation"])
    await study.call_api("POST", f"devices/{device}/revoke")
    await click_button(page, "Try again")
    await expect_heading(page, "This phone is no longer in the study")
    await click_button(page, "Clear this browser")

    used = await study.create_invitation()
    await study.call_api("POST", "enrollments", json={"code": used["code"], "consent": True})
    past_service = InvitationService(study.store, Settings().web, ManualClock(0))
    (expired,) = await past_service.create_invitations(1, 14, str(study.http.base_url))
    await page.get_by_label("Invitation code").fill("wrong")
    await click_button(page, "Continue")
    await expect_heading(page, "Invitation not found")
    await page.goto(used["url"])
    await expect_heading(page, "Invitation already used")
    await page.goto(expired["url"])
    await expect(page.get_by_text("This invitation has expired")).to_be_visible()
    await page.goto((await study.create_invitation())["url"])
    await expect(page.get_by_text("We measure <b>noise</b>.")).to_be_visible()
    await page.goto(page.url.replace("127.0.0.1", INSECURE_HOST))
    await expect_heading(page, "This page needs HTTPS")
