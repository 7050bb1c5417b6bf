"""The zones' routes, the floor plan's routes and commands, and the indoor view."""

import asyncio
import json
from pathlib import Path

from click.testing import CliRunner
from playwright.async_api import expect

from hubbub.cli import hubbub
from stream_processor.settings import Settings
from stream_processor.storage.redis import open_store
from stream_processor.storage.repositories.floor_plans import FloorPlanRepository
from tests.support.browser import assert_fits_mobile_viewport, requires_chromium
from tests.support.indoor import make_plan, make_walk, send_samples
from tests.support.pipeline_harness import PipelineHarness
from tests.support.web_server import TOKEN, build_auth_header, start_web_server

SITE = "<img src=x> a/b#{c}"


@requires_chromium
async def test_the_view_shows_the_grid_and_then_the_operators_plan(page):
    harness = PipelineHarness(Settings(operator_token=TOKEN))
    await send_samples(harness, "abcde", make_walk(harness.clock.now_ms, SITE, floor=1))
    harness.clock.now_ms += 7000
    async with (
        harness.run_crowd_stage(),
        start_web_server(harness.store, harness.log, harness.settings, harness.clock) as http,
    ):

        async def request_plan(method, plan=None, token=TOKEN, **query):
            headers, query = build_auth_header(token), {"site": SITE, **query}
            return await http.request(
                method, "/api/v1/floor-plan", json=plan, params=query, headers=headers
            )

        await page.goto(f"{http.base_url}#view=indoor")
        await expect(page.locator("h1")).to_have_text(SITE)
        await expect(page.locator(".floor-plan text")).to_have_text(["x0y0", "\u2013", "x1y0", "5"])

        plan = make_plan("<b>west</b>", "east", "shop")
        assert (await request_plan("PUT", plan, "wrong")).status_code == 401
        for body, query, reason in (
            ({"features": []}, {}, "no polygons"),
            (plan, {"width_m": 3}, "must come together"),
            (plan, {"site": ""}, "site:"),
            (make_plan(*range(2001)), {}, "the limit is 2000"),
        ):
            response = await request_plan("PUT", body, **query)
            assert (response.status_code, reason in response.json()["detail"]) == (422, True)
        assert (await request_plan("PUT", plan)).json() == {"zones": 3}
        await expect(page.locator("table").last.locator("td")).to_have_text(
            ["<b>west</b>", "east", "5"]
        )
        await page.get_by_label("Count").select_option("left")
        await expect(page.locator('.zone[data-band="4"]')).to_have_text("<b>west</b>: 5")
        await assert_fits_mobile_viewport(page)
        assert (await http.get("/api/v1/zones?site=other")).json()["features"] == []
        assert [(await request_plan("DELETE")).status_code for _ in range(2)] == [204, 404]
        await page.goto("about:blank")


async def test_the_commands_set_and_delete_a_plan(redis):
    async def run_command(*arguments):
        options = ["--redis", redis.url, "--set", "namespace=plans"]
        return await asyncio.to_thread(CliRunner().invoke, hubbub, ["site", *arguments, *options])

    await asyncio.to_thread(Path("plan.json").write_text, json.dumps(make_plan("west", "east")))
    assert (await run_command("set-plan", SITE, "plan.json")).output == f"{SITE} has 2 zones.\n"
    assert "site must be" in str((await run_command("set-plan", "a\n", "plan.json")).exception)
    async with open_store(Settings(redis=redis.url, namespace="plans")) as store:
        assert await FloorPlanRepository(store).list_sites() == [SITE]
    assert [(await run_command("delete-plan", SITE)).exit_code for _ in range(2)] == [0, 1]
