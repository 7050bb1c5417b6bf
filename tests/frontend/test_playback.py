"""A browser test of the demo's playback controls."""

import pytest
from playwright.async_api import expect

from stream_processor.runtime.playback_clock import PlaybackClock
from stream_processor.settings import Settings
from tests.support.browser import assert_fits_mobile_viewport, launch_chromium, requires_chromium
from tests.support.pipeline_harness import START_MS, PipelineHarness
from tests.support.web_server import start_web_server

pytestmark = requires_chromium


@pytest.fixture
async def page():
    errors = []
    async with launch_chromium() as browser:
        page = await browser.new_page(timezone_id="Asia/Tokyo")
        page.on("pageerror", lambda error: errors.append(error.stack))
        yield page
    assert errors == []


async def test_playback_controls_exist_only_on_a_playback_clock(page):
    harness, clock = PipelineHarness(), PlaybackClock(START_MS, START_MS + 1_000_000, speed=45)
    settings, status = Settings(timezone="Europe/Paris"), page.locator("header .status")
    async with start_web_server(harness.store, harness.log, settings, clock) as http:
        await page.goto(str(http.base_url))
        await expect(page.locator(".playback time")).to_have_text("2 March 2026, 01:00")
        await expect(status).to_have_text("Playing")
        await expect(page.get_by_label("Speed")).to_have_value("45")
        await page.get_by_role("button", name="Pause").click()
        await expect(status).to_have_text("Paused")
        await page.get_by_label("Speed").select_option("300")
        await page.get_by_role("button", name="Resume").click()
        await expect(status).to_have_text("Playing")
        assert (clock.is_paused, clock.speed) == (False, 300)
        clock.time_ms = clock.end_ms
        await expect(page.locator(".playback time")).to_have_text("2 March 2026, 01:16")
        await expect(status).to_have_text("Ended")
        await assert_fits_mobile_viewport(page)
        await page.goto("about:blank")

    async with start_web_server(harness.store, harness.log, settings) as http:
        await page.goto(str(http.base_url))
        await expect(status).to_have_text("Waiting")
        await expect(page.locator(".playback")).to_have_count(0)
        assert (await http.put("/api/v1/playback?paused=true")).status_code == 404
        await page.goto("about:blank")
