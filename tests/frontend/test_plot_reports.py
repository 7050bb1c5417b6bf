"""The flows and cluster reports in Chromium."""

import polars as pl
from click.testing import CliRunner

from hubbub.cli import hubbub
from tests.analytics.indoor.factories import add_position_error, make_crossing_tracks
from tests.batch.test_flows_command import PLAN_IN_METERS
from tests.support.browser import launch_chromium, requires_chromium


@requires_chromium
async def test_reports_offer_no_upload_and_refer_to_no_other_host(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    add_position_error(make_crossing_tracks(10)).write_csv("tracks.csv")
    (tmp_path / "plan.json").write_text(PLAN_IN_METERS)
    pl.select(x=pl.int_range(40) % 2 * 9, y=pl.int_range(40) % 7).write_csv("table.csv")
    for command in ("flows tracks.csv --zones plan.json --out .", "cluster table.csv --out a.csv"):
        assert CliRunner().invoke(hubbub, command, catch_exceptions=False).exit_code == 0
    reports = list(tmp_path.glob("*.html"))
    assert len(reports) == 2
    async with launch_chromium() as browser:
        page, urls = await browser.new_page(), []
        page.on("request", lambda request: urls.append(request.url))
        for report in reports:
            await page.goto(report.as_uri())
            await page.wait_for_selector(".modebar-btn", state="attached")
            titles = await page.eval_on_selector_all(
                ".modebar-btn", "buttons => buttons.map(button => button.dataset.title)"
            )
            assert "Zoom in" in titles
            assert not [title for title in titles if "Share" in title or "Plotly" in title]
            assert await page.locator("a[href*='//']").count() == 0
    assert not [url for url in urls if url.startswith("http")]
