"""Tests of HTML escaping in the templates, and of the dashboard's import map."""

import polars as pl

from stream_processor.frontend import page
from stream_processor.reports.plot_page import Section, write_plot_page

MARKUP = "<img src=x>"
ESCAPED_MARKUP = "&lt;img src=x&gt;"


def test_dashboard_escapes_the_namespace_but_not_the_import_map():
    html = page.render_document("dashboard", MARKUP, "<main></main>", page.build_static_url)
    assert MARKUP not in html
    assert html.count(ESCAPED_MARKUP) == 2
    assert (
        f'<script type="importmap">{page.build_import_map(page.build_static_url)}</script>' in html
    )


def test_plot_page_escapes_titles_text_and_tables(tmp_path):
    path = tmp_path / "report.html"
    write_plot_page(path, MARKUP, [Section(MARKUP, MARKUP, table=pl.DataFrame({MARKUP: [MARKUP]}))])
    html = path.read_text("utf-8")
    assert MARKUP not in html
    assert html.count(ESCAPED_MARKUP) == 6
