"""A Chromium page without a GPU. A console error or an external request fails the test."""

from urllib.parse import urlsplit

import pytest

from deploy.servers import LOOPBACK
from tests.support.browser import launch_chromium


@pytest.fixture
async def page():
    errors = []

    def check_request_host(request):
        if urlsplit(request.url).hostname not in (None, LOOPBACK):
            errors.append(request.url)

    async with launch_chromium() as browser:
        page = await browser.new_page(timezone_id="Asia/Tokyo")
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("request", check_request_host)
        page.errors = errors
        yield page
    assert errors == []
