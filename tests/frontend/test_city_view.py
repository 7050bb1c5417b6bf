"""Browser tests of what the city view and the district report say."""

import re
from datetime import UTC, datetime

import h3
import shapely
from playwright.async_api import expect

from stream_processor.reports import write_city_report
from stream_processor.settings import Settings
from stream_processor.storage import keys
from stream_processor.storage.base import WriteBatch
from tests.support.browser import assert_fits_mobile_viewport, requires_chromium
from tests.support.pipeline_harness import START_MS, PipelineHarness, make_sample_table, run_replay
from tests.support.result_factories import (
    LAT,
    LON,
    NOON,
    get_cells_around,
    make_cell,
    make_cluster,
    make_districts,
    make_poi,
    publish_rows,
    replace_tables,
    write_streets,
)
from tests.support.web_server import start_web_server

MARKUP = "<img src=x>"
CENTER_CELL = get_cells_around(0)[0]
THREE_AM_S = int(NOON.timestamp()) - 10 * 3600  # in Paris
A4_CONTENT_WIDTH_PX = 703

pytestmark = requires_chromium


def get_list(page, title):
    return page.get_by_role("region", name=title)


async def test_colors_and_lists_follow_the_slider(page, harness, http):
    hourly_db = [None, 49.0, 49.0, 49.0] + [73.0] * 20
    visits = [0] * 12 + [10, 5] + [0] * 10
    cells = [make_cell(cell, 73.0, hourly_db=hourly_db) for cell in get_cells_around(1)]
    pois = [
        make_poi(name, LAT + offset, category=category, popular_hours=visits)
        | {"hourly_db": [None] * 12 + [level_db] * 12, "visits": 999}
        for name, offset, category, level_db in [
            ("a", 0.0, None, 90.0),
            ("b", 0.0007, "Bar", 85.0),
            ("c", -0.0007, "Bar", 81.0),
        ]
    ]
    await publish_rows(harness.store, "cells", cells)
    await publish_rows(harness.store, "pois", pois)
    await publish_rows(harness.store, "noise", [make_cluster(NOON, level_db=91.0)])
    await page.goto(str(http.base_url))
    titles = get_list(page, "Busiest").locator("b")
    await expect(titles).to_have_text([re.compile("^Place near Bar"), *[re.compile("^Bar ")] * 2])
    assert len(set(await titles.all_inner_texts())) == 3
    await expect(get_list(page, "Busiest")).to_contain_text("usually at 13:00")
    await expect(get_list(page, "Busiest")).to_contain_text("50% of its peak hour")
    await expect(get_list(page, "Busiest")).not_to_contain_text("999")
    await expect(get_list(page, "Loudest").locator(".chip").first).to_have_text("91 dB")
    await expect(get_list(page, "Quietest")).to_contain_text("No level in view is below 60 dB")

    await page.get_by_label("Time", exact=True).fill(str(THREE_AM_S))
    await expect(get_list(page, "Loudest").locator(".chip").first).to_have_text("49 dB")
    await expect(get_list(page, "Busiest")).to_contain_text("No data")
    await page.locator(".map").hover(position={"x": 465, "y": 200})
    await expect(page.locator(".leaflet-tooltip")).to_have_text("49.0 dB")

    await page.get_by_label("Time", exact=True).fill(str(THREE_AM_S - 3 * 3600))
    await expect(get_list(page, "Loudest")).to_contain_text("No data")
    await expect(page.get_by_text("Grey means no data")).to_be_visible()
    await page.close()


async def test_a_cell_opens_by_keyboard_explains_its_levels_and_refreshes(page, harness, http):
    cell = make_cell(CENTER_CELL, 62.0, lnight_db=None, uncertainty_db=1.5)
    await publish_rows(harness.store, "cells", [cell])
    await page.goto(str(http.base_url))
    await expect(page.locator(".map")).to_have_attribute("data-cells", "1")
    await page.locator(".map").press("Enter")
    details = page.get_by_label("Details", exact=True)
    await expect(details).to_be_focused()
    for text in (
        "5 dB added in the evening",
        "7.0 dB above the limit of 55 dB.",
        "between 59 and 65 dB",
        "Missing: too few hours of the night have been measured",
    ):
        await expect(details).to_contain_text(text)
    await expect(page.locator(".selection-outline")).to_have_count(1)
    await expect(page).to_have_url(re.compile(f"cell={CENTER_CELL}"))

    withheld = {"laeq_db": None, "withheld": "possibly_indoors"}
    await publish_rows(harness.store, "cells", [cell | withheld])
    await expect(details).to_contain_text("they may have been indoors")
    await publish_rows(harness.store, "cells", [cell | {"lnight_db": 49.0}])
    await expect(details).to_contain_text("1.0 dB below the limit of 50 dB, which is within the")
    await page.goto("about:blank")
    await page.goto(f"{http.base_url}/#at=10,10,15&cell={CENTER_CELL}")
    await expect(details).to_contain_text("7.0 dB above the limit")
    await expect(page.locator(".map")).to_have_attribute("data-cells", "1")
    await assert_fits_mobile_viewport(page)
    await details.press("Escape")
    await expect(page).not_to_have_url(re.compile("cell="))
    await page.close()


async def test_a_failed_request_is_not_reported_as_an_unpublished_result(page, harness, http):
    await publish_rows(harness.store, "pois", [make_poi("a")])
    await page.route("**/api/v1/pois**", lambda route: route.fulfill(status=503, json={}))
    await page.route("**/api/v1/pois/*", lambda route: route.fulfill(status=503, json={}))
    await page.goto(f"{http.base_url}/#poi=a")
    await expect(page.get_by_text("This place could not be loaded")).to_be_visible()
    await expect(page.get_by_text("Some results could not be loaded")).to_be_visible()
    await page.unroute_all()
    await expect(page.get_by_role("heading", name="Cafe")).to_be_visible()
    await expect(page.get_by_text("could not be loaded")).to_have_count(0)
    await publish_rows(harness.store, "pois", delete=["a"])
    await expect(page.get_by_text("This place is not published")).to_be_visible()
    await page.close()
    assert all(re.search("503|404", error) for error in page.errors)
    page.errors.clear()


async def test_the_status_is_live_only_with_a_current_window(page, harness):
    now = datetime.now(UTC)
    writes = WriteBatch()
    writes.set_fields(keys.PUBLIC_META, {"updated": int(now.timestamp())})
    await harness.store.commit(writes, [])
    async with start_web_server(harness.store, harness.log, harness.settings) as http:
        await page.goto(str(http.base_url))
        await expect(page.locator(".status")).to_have_text("No live data")
        await publish_rows(harness.store, "noise", [make_cluster(NOON)])
        await expect(page.locator(".status")).to_have_text("Past data")
        await publish_rows(harness.store, "noise", [make_cluster(now.replace(microsecond=0))])
        await expect(page.locator(".status")).to_have_text("Live")
        await page.close()


async def test_streets_are_drawn_credited_and_searchable(page, harness, tmp_path):
    streets = {"Rue de l'Église": LAT, MARKUP: LAT + 0.001, "Quai Lointain": LAT + 0.05}
    settings = Settings(osm_path=write_streets(tmp_path, streets))
    tables = {
        "noise_map": [make_cell(cell) for cell in get_cells_around(2)],
        "pois": [make_poi("a", category=None), make_poi("b", LAT - 0.002, name="Chez Zoé")],
    }
    await publish_rows(harness.store, "cells", tables["noise_map"])
    await publish_rows(harness.store, "pois", tables["pois"])
    results = replace_tables(run_replay(make_sample_table([])), **tables)
    write_city_report(results, tmp_path / "report.html", settings)
    async with start_web_server(harness.store, harness.log, settings) as http:
        for url in (str(http.base_url), (tmp_path / "report.html").as_uri()):
            await page.goto(url)
            await expect(page.get_by_text("© OpenStreetMap contributors")).to_be_visible()
            await expect(page.get_by_role("img", name=MARKUP)).to_be_visible()
            await expect(get_list(page, "Busiest")).to_contain_text("Place near Rue de l'Église")

            search = page.get_by_label("Find a street or place")
            await search.fill("EGLISE rue")
            await expect(page.get_by_role("listbox")).to_have_text("Rue de l'ÉgliseStreet")
            await search.fill("zoe")
            await page.get_by_role("option", name="Chez Zoé").click()
            await expect(page.get_by_role("heading", name="Chez Zoé")).to_be_visible()
            await search.fill("nowhere")
            await expect(page.get_by_text("No street or published place")).to_be_visible()
            await search.fill("lointain")
            await expect(page.get_by_role("option", name="Quai")).to_be_visible()
            await search.press("Enter")
            await expect(page.get_by_role("img", name="Quai Lointain")).to_be_visible()
        await assert_fits_mobile_viewport(page)


async def test_street_levels_stations_and_histories_are_shown(page, tmp_path):
    streets = {"Rue Passante": LAT, "Rue Déserte": LAT + 0.004}
    settings = Settings(
        timezone="UTC", osm_path=write_streets(tmp_path, streets), stations={"public": ["a b"]}
    )
    rows = [
        {"device": f"walker-{walker}", "time": 36_000 + 600 * walker + 20 * step, "lat": LAT}
        | {"lon": LON + 0.0003 * (step - 15), "noise_db": 66.0 + (walker + step) % 3}
        | {"accuracy_m": 5.0, "speed_mps": 1.3, "activity": "walking"}
        for walker in range(30)
        for step in range(30)
    ]
    rows += [
        {"device": "a b", "time": 3600 * hour, "lat": LAT + 0.001, "lon": LON, "noise_db": 60.0}
        for hour in range(10, 15)
    ]
    harness = PipelineHarness(settings)
    harness.clock.now_ms = START_MS + 16 * 3_600_000
    await harness.send(make_sample_table(rows))
    results = await harness.query_caught_up_results()
    write_city_report(results, tmp_path / "report.html", settings, public_only=True)
    details = page.get_by_label("Details", exact=True)
    async with start_web_server(harness.store, harness.log, settings, harness.clock) as http:
        await page.goto(f"{http.base_url}/#at={LAT},{LON},16")
        await expect(page.locator(".map")).to_have_attribute("data-cells", re.compile("[1-9]"))
        await page.locator(".map").press("Enter")
        await expect(details.locator(".history .point").first).to_be_visible()

        for url in (f"{http.base_url}/", (tmp_path / "report.html").as_uri()):
            await page.goto("about:blank")
            await page.goto(f"{url}#at={LAT},{LON},16")
            await page.get_by_title("Station a b").press("Enter")
            await expect(details.locator(".history .point")).to_have_count(5)
            await page.get_by_label("What the cells show").select_option("street_laeq_db")
            await expect(page.get_by_text("dashed ones modeled")).to_be_visible()
            await page.locator(".map").click()
            await expect(details).to_contain_text(re.compile("Rue Passante.*Measured:"))
            await page.get_by_label("Find a street or place").fill("deserte")
            await page.get_by_role("option", name="Rue").click()
            await expect(page).to_have_url(re.compile("at=45.764"))
            await page.locator(".map").press("Enter")
            await expect(details).to_contain_text(re.compile("Rue Déserte.*Modeled:"))
        await page.goto("about:blank")
        await page.goto(f"{url}#at={LAT},{LON},16&level=street_laeq_db")
        await page.get_by_label("What the cells show").select_option("laeq_db")
        await page.locator(".map").click()
        await expect(page).to_have_url(re.compile("cell="))


async def test_the_district_report_prints_whole_and_says_what_is_unmeasured(page, tmp_path):
    async def open_report(**shapes):
        path = tmp_path / f"{len(shapes)}.html"
        write_city_report(results, path, settings, make_districts(tmp_path, **shapes), previous)
        await page.goto(path.as_uri())

    settings = Settings(osm_path=write_streets(tmp_path, {"Rue Neuve": LAT}))
    results, previous = (
        replace_tables(
            run_replay(make_sample_table([])),
            noise_map=[
                make_cell(cell, level_db, uncertainty_db=2.0) for cell in get_cells_around(2)
            ],
        )
        for level_db in (63.0, 60.0)
    )
    measured = shapely.geometry.shape(h3.cells_to_geo(get_cells_around(2)))
    lake = shapely.Point(LON + 0.005, LAT).buffer(0.001)
    await open_report(**{"W" * 50: measured, "Lake": lake})
    await expect(page.locator(".change").first).to_have_text(re.compile(r"\+3.0 dB.* to \+"))
    await expect(page.get_by_text("No cell is measured in Lake")).to_be_visible()
    await expect(page.locator(".street-name").first).to_have_text("Rue Neuve")
    await expect(page.get_by_role("cell", name="Near Rue Neuve").first).to_be_visible()
    await page.emulate_media(media="print")
    await page.set_viewport_size({"width": A4_CONTENT_WIDTH_PX, "height": 1000})
    is_whole = "tables => tables.every(table => table.scrollWidth <= table.clientWidth)"
    assert await page.locator(".scroll").evaluate_all(is_whole)

    await open_report(Swapped=shapely.Point(LAT, LON).buffer(0.01))
    await expect(page.get_by_text("seems to give latitudes first")).to_be_visible()
    await expect(page.get_by_text("has an Lden or an Lnight to compare")).to_be_visible()
