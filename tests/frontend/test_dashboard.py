"""Browser tests in Chromium without a GPU. A console error or external request fails a test."""

import asyncio
import re
import zipfile

import shapely
from playwright.async_api import expect

from deploy.servers import LOOPBACK, find_free_port
from stream_processor.reports import write_city_report
from stream_processor.settings import Settings
from stream_processor.storage.redis import RedisStore
from tests.support.browser import assert_fits_mobile_viewport, requires_chromium
from tests.support.pipeline_harness import PipelineHarness, make_sample_table, run_replay
from tests.support.result_factories import (
    FIVE_MINUTES,
    LAT,
    LON,
    NOON,
    get_cells_around,
    make_alert,
    make_cell,
    make_cluster,
    make_districts,
    make_poi,
    make_two_stays,
    publish_rows,
    replace_tables,
)
from tests.support.servers import Redis
from tests.support.web_server import TOKEN, enroll_device, start_web_server, wait_for_response

MARKUP = "<script>alert(1)</script><img src=x>"

pytestmark = requires_chromium


async def test_city_view_follows_changes_and_recovers_from_a_redis_restart(page, tmp_path):
    with Redis(tmp_path) as redis:
        store = RedisStore(redis.url, "hubbub")
        async with start_web_server(
            store, PipelineHarness().log, Settings(timezone="Europe/Paris")
        ) as http:
            await page.goto(str(http.base_url))
            await expect(page.get_by_text("at least 5 phones")).to_be_visible()

            await publish_rows(store, "cells", [make_cell(name) for name in get_cells_around(3)])
            canvas = page.locator(".map")
            await expect(canvas).to_have_attribute("data-cells", "37")
            get_center_alpha = (
                "c => c.getContext('2d').getImageData(c.width/2, c.height/2, 1, 1).data[3]"
            )
            await page.wait_for_function(
                f"({get_center_alpha})(document.querySelector('canvas')) > 0"
            )

            await publish_rows(store, "pois", [make_poi("a", category=MARKUP)])
            await expect(canvas.get_by_text(MARKUP)).to_be_visible()
            box = await canvas.get_by_text(MARKUP).bounding_box()
            await page.mouse.click(box["x"] + box["width"] / 2, box["y"] - 11)  # The POI's circle.
            details = page.get_by_label("Details", exact=True)
            await expect(details.get_by_role("heading", name=MARKUP)).to_be_visible()
            await expect(details).to_contain_text("Weekday lunchtime, short")
            await expect(details.locator(".chart .point")).to_have_count(48)

            redis.kill()
            await expect(page.get_by_role("alert")).to_contain_text("not answering")
            assert (await http.get("/healthz")).status_code == 503
            await asyncio.to_thread(redis.start)
            await wait_for_response(http, "/healthz", lambda response: response.is_success)
            await publish_rows(store, "pois", [make_poi("b", LAT + 0.002, category="Library")])
            await expect(canvas.get_by_text("Library")).to_be_visible()
            await expect(page.locator(".status")).not_to_have_text("Disconnected")
            await assert_fits_mobile_viewport(page)
            await page.close()
        await store.close()


async def test_keyboard_moves_the_time_slider_and_the_url_restores_the_view(page, harness, http):
    await publish_rows(
        harness.store, "pois", [make_poi("a"), make_poi("b", LAT + 0.01, category="Park")]
    )
    await publish_rows(harness.store, "alerts", [make_alert("works", NOON - 8 * FIVE_MINUTES)])
    clusters = [make_cluster(NOON - FIVE_MINUTES, level_db=47.0), make_cluster(NOON, level_db=72.0)]
    await publish_rows(harness.store, "noise", clusters)
    await page.goto(str(http.base_url))
    await expect(page.locator(".cluster-marker")).to_have_text("72")
    await expect(page.locator(".time-label b")).to_have_text("13:00")

    await page.get_by_label("Time", exact=True).press("ArrowLeft")
    await expect(page.locator(".cluster-marker")).to_have_text("47")
    for _ in range(6):
        await page.keyboard.press("ArrowLeft")
    await expect(page.get_by_text("16 dB above usual")).to_be_visible()
    await page.get_by_role("button", name="Park").first.press("Enter")
    await expect(page).to_have_url(re.compile("poi=b"))
    await page.reload()
    await expect(page.get_by_role("heading", name="Park")).to_be_visible()
    await expect(page.locator(".time-label b")).to_have_text("12:25")
    await page.close()  # An open page would log errors when the server stops.


async def test_legend_controls_update_the_map_and_the_url(page, http, harness):
    await publish_rows(harness.store, "cells", [make_cell(get_cells_around(0)[0], lnight_db=None)])
    await publish_rows(harness.store, "noise", [make_cluster(NOON)])
    await page.goto(str(http.base_url))
    await expect(page.locator(".cluster-marker")).to_have_count(1)
    await expect(page.get_by_text("Grey means no data")).to_be_hidden()

    await page.get_by_label("What the cells show").select_option("lnight_db")
    await page.get_by_label("Clusters").uncheck()
    await expect(page.get_by_text("Grey means no data")).to_be_visible()
    await expect(page.locator(".cluster-marker")).to_have_count(0)
    await page.reload()
    await expect(page.get_by_text("Grey means no data")).to_be_visible()
    await expect(page.get_by_label("Clusters")).not_to_be_checked()
    await page.close()


async def test_correction_persists_and_operator_view_lists_the_device(page, harness, http):
    await enroll_device(harness.store, "<b>ada", "secret")
    await harness.send(make_sample_table(make_two_stays("<b>ada")))
    await page.goto(f"{http.base_url}/#view=participant")
    await page.get_by_label("Device").fill("<b>ada")
    await page.get_by_label("Secret").fill(" “secret” ")
    await page.keyboard.press("Enter")
    unselected_button = page.get_by_role("button", name=re.compile("door"), pressed=False).first
    correction_button = page.get_by_role("button", name=await unselected_button.inner_text()).first
    await expect(page.locator("li.stay").first).to_contain_text("11:00 to")
    async with page.expect_response(re.compile("corrections")):
        await correction_button.click()
    await harness.drain_log()
    await expect(correction_button).to_have_attribute("aria-pressed", "true")
    await page.reload()
    await page.get_by_role("link", name="Operator").click()
    await expect(page.get_by_label("Token")).to_have_value("")
    await page.get_by_role("link", name="Participant").click()
    await expect(correction_button).to_have_attribute("aria-pressed", "true")
    await assert_fits_mobile_viewport(page)
    await page.get_by_role("button", name="Undo “").click()
    await expect(page.get_by_text("Undone.")).to_be_visible()
    await harness.drain_log()
    await expect(correction_button).to_have_attribute("aria-pressed", "false")
    async with page.expect_download() as download:
        await page.get_by_role("button", name="Download data").click()
    assert "stays.csv" in zipfile.ZipFile(await (await download.value).path()).namelist()
    await page.get_by_role("button", name="Sign out").click()

    await page.goto(f"{http.base_url}/#view=operator&token={TOKEN}")
    await expect(page.get_by_role("link", name="<b>ada")).to_be_visible()
    await expect(page.get_by_role("img", name="position 17%")).to_be_visible()
    assert TOKEN not in page.url
    await assert_fits_mobile_viewport(page)
    await page.get_by_label("Device to pin").fill("<b>ada")
    await page.get_by_label("Offset in decibels").fill("-2.5")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("will show as pinned")).to_be_visible()
    assert b'"offset_db":-2.5' in harness.log.records[0][-1]
    await page.get_by_role("button", name="Map without the threshold").click()
    await expect(page.get_by_text("ignores the privacy threshold")).to_be_visible()
    await expect(page.locator(".map")).to_have_attribute("data-cells", re.compile(r"\d"))

    await page.get_by_role("link", name="Participant").click()
    await expect(page.get_by_label("Secret")).to_have_value("")

    await page.goto(f"{http.base_url}/#view=operator&token=wrong")
    await expect(page.get_by_text("That token was not accepted")).to_be_visible()
    assert "401" in page.errors.pop()
    await page.close()


async def test_tiles_are_loaded_from_the_configured_server(page, harness):
    server = f"http://{LOOPBACK}:{find_free_port()}"
    tile = '<svg xmlns="http://www.w3.org/2000/svg"/>'
    await page.route(
        f"{server}/**", lambda route: route.fulfill(body=tile, content_type="image/svg+xml")
    )
    web = {"tiles_url": server + "/{z}/{x}/{y}.svg", "tiles_credit": MARKUP}
    async with start_web_server(harness.store, harness.log, Settings(web=web)) as http:
        await page.goto(str(http.base_url))
        await expect(page.locator(".leaflet-tile-loaded").first).to_be_attached()
        await expect(page.get_by_text(MARKUP)).to_be_visible()
        await page.close()


async def test_reports_render_from_a_single_file(page, tmp_path):
    results = replace_tables(
        run_replay(make_sample_table(make_two_stays("<i>ada"))),
        noise_map=[make_cell(name) for name in get_cells_around(2)],
        pois=[make_poi("a", category=MARKUP)],
        alerts=[make_alert("works", NOON, LAT + 0.002)],
    )
    write_city_report(results, tmp_path / "own.html", Settings())
    await page.goto((tmp_path / "own.html").as_uri())
    await expect(page.locator(".city .map")).to_have_attribute("data-cells", "19")
    await expect(page.locator("li.stay")).to_have_count(2)
    await page.locator(".city .map").get_by_text(MARKUP).click()
    await expect(page.locator(".details .point")).to_have_count(48)
    await assert_fits_mobile_viewport(page)

    districts = make_districts(tmp_path, **{MARKUP: shapely.Point(LON, LAT).buffer(0.01)})
    write_city_report(results, tmp_path / "city.html", Settings(), districts)
    await page.goto((tmp_path / "city.html").as_uri())
    await expect(page.locator(".district-map path")).to_have_count(2 * (19 + 1))
    await expect(page.get_by_role("row", name=MARKUP).first).to_contain_text("19 of 19")
    await assert_fits_mobile_viewport(page)


async def test_operator_invites_revokes_and_runs_a_campaign(page, harness, http):
    async def click_button(name):
        await page.get_by_role("button", name=name, exact=True).click()

    await page.goto(f"{http.base_url}/#view=operator&section=invitations&token={TOKEN}")
    await page.get_by_label("Volunteers").fill("2")
    await click_button("Create invitations")
    await expect(page.get_by_role("img", name="QR code")).to_have_count(2)
    await expect(page.get_by_text("because it is not HTTPS")).to_be_visible()
    devices = []
    for code in await page.locator(".invitation code").all_inner_texts():
        response = await http.post("/api/v1/enrollments", json={"code": code, "consent": True})
        devices.append(response.json()["device"])
        await harness.send_command("offer", devices[-1], time=NOON.timestamp(), price=2)
    await assert_fits_mobile_viewport(page)

    await page.get_by_role("link", name="Phones").click()
    await page.get_by_label(f"Details of {devices[0]}").click()
    await expect(page.get_by_text("Accepted version")).to_be_visible()
    await click_button("Revoke")
    await click_button("Revoke")
    await expect(page.get_by_role("row", name=devices[0])).to_contain_text("Revoked")

    await page.get_by_role("link", name="Campaigns").click()
    await page.get_by_label("Name", exact=True).fill("ring")
    await page.get_by_label("Budget").fill("10")
    await page.get_by_label("The campaign's area").click()
    await assert_fits_mobile_viewport(page)
    await click_button("Create campaign")
    await click_button("Recruit")
    await expect(page.get_by_role("row", name="phone-")).to_contain_text(devices[1])
    await expect(page.get_by_text("2 of 10")).to_be_visible()
    await expect(page.get_by_text("0 noise cells")).to_be_visible()
    await click_button("Cancel campaign")
    await click_button("Cancel the campaign")
    await expect(page.get_by_text("Canceled")).to_be_visible()
    await page.close()


async def test_participant_sees_a_trips_path_and_corrects_a_leg(page, harness, http):
    # A walk of 20 minutes with one right-angled turn, and no stay.
    rows = [
        {"device": "ada", "time": 36_000 + 30 * index, "accuracy_m": 5.0}
        | {"lat": LAT + 0.00036 * min(index, 20), "lon": LON + 0.0005 * max(index - 20, 0)}
        for index in range(41)
    ]
    await harness.send(make_sample_table(rows))
    await page.goto(f"{http.base_url}/#view=participant&device=ada&token={TOKEN}")
    await expect(page.locator(".map")).to_have_attribute("data-vertices", re.compile("^[34]$"))
    leg = page.locator("li.trip small")
    await expect(leg).to_contain_text("Walking")
    await page.get_by_label("Correct this leg").select_option("rail")
    await expect(page.get_by_text("Saved.")).to_be_visible()
    await harness.drain_log()
    await expect(leg).to_contain_text("Rail")
    await assert_fits_mobile_viewport(page)
    await page.get_by_role("button", name="Undo “rail”").click()
    await expect(page.get_by_text("Undone.")).to_be_visible()
    await harness.drain_log()
    await expect(leg).to_contain_text("Walking")
    await page.close()
