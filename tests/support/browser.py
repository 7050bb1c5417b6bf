"""Starts Chromium for tests, and checks the pages that it shows."""

import shutil
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
# Every host name but the one for insecure contexts fails, so no request leaves the machine.
INSECURE_HOST = "insecure.test"
HOST_RULES = f"MAP {INSECURE_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"

requires_chromium = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
expect.set_options(timeout=30_000)


@asynccontextmanager
async def launch_chromium(*arguments):
    """Yield a headless browser without a GPU, started with the additional `arguments`."""
    defaults = ["--disable-gpu", "--no-proxy-server", f"--host-resolver-rules={HOST_RULES}"]
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=CHROMIUM, args=[*defaults, *arguments]
        )
        yield browser
        await browser.close()


async def assert_fits_mobile_viewport(page):
    await page.set_viewport_size({"width": 360, "height": 740})
    await page.wait_for_function("document.documentElement.scrollWidth <= innerWidth")
