"""Tests of `hubbub evaluate --out`."""

import click
import polars as pl
import pytest
from click.testing import CliRunner

from hubbub.cli import hubbub
from hubbub.commands.evaluate import command as evaluate_command
from stream_processor.reports.evaluation import ScoreTable, build_figures, write_evaluation
from tests.support.browser import launch_chromium, requires_chromium

SCORES = pl.DataFrame(
    {
        "data": ["a", "a", "b", "b"],
        "method": ["ours", "baseline"] * 2,
        "error": [1.0, 2.0, 3.0, float("nan")],
        "undefined": pl.Series([None] * 4, dtype=pl.Float64),
    }
)


def get_series(figure):
    return {trace["name"]: (trace["type"], trace["x"], trace["y"]) for trace in figure["data"]}


def test_every_topic_accepts_the_option():
    context = click.Context(evaluate_command)
    for topic in evaluate_command.list_commands(context):
        assert CliRunner().invoke(hubbub, ["evaluate", topic, "--help"]).stdout.count("--out ") == 1


@pytest.mark.parametrize(
    "command", ["recruitment workers.csv --out a/b", "--out a/b recruitment workers.csv"]
)
def test_printed_tables_are_written(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame({"quality": [0.6, 0.5, 0.5], "cost": [51, 50, 50]}).write_csv("workers.csv")
    result = CliRunner().invoke(hubbub, f"evaluate {command}", catch_exceptions=False)
    assert result.stdout.endswith("Open a/b/recruitment.html\n")
    assert {path.name for path in (tmp_path / "a/b").iterdir()} == {
        "recruitment.html",
        "recruitment-recruitment-on-a-budget-of-100.csv",
        "recruitment-fraction-of-the-optimum-by-generation.csv",
    }
    outcomes = pl.read_csv("a/b/recruitment-recruitment-on-a-budget-of-100.csv")
    assert outcomes.filter(method="exact").select("hired", "total_quality").row(0) == (2, 1.0)


def test_text_keys_give_grouped_bars_for_each_measure_with_values():
    (figure,) = build_figures(ScoreTable("Errors", SCORES))
    assert get_series(figure) == {
        "ours": ("bar", ["a", "b"], [1, 3]),
        "baseline": ("bar", ["a", "b"], [2, None]),
    }


@pytest.mark.parametrize(
    ("columns", "header_name"),
    [
        ({"minutes": [5, 10], "field": [1, 2], "paper": [3, 4]}, "method"),
        ({"method": ["field", "paper"], "5": [1, 3], "10": [2, 4]}, "minutes"),
    ],
)
def test_pivoted_measures_share_one_plot_of_curves(columns, header_name):
    (figure,) = build_figures(ScoreTable("", pl.DataFrame(columns), pivot=(header_name, "errors")))
    assert get_series(figure) == {
        "field": ("scatter", [5, 10], [1, 2]),
        "paper": ("scatter", [5, 10], [3, 4]),
    }


def test_repeated_titles_and_degenerate_tables_each_get_a_file(tmp_path):
    tables = [SCORES, SCORES.clear(), pl.DataFrame({"cells": [3], "rmse_db": [0.123456]})]
    write_evaluation(tmp_path, "map", [ScoreTable("../Cells", table) for table in tables])
    assert len(pl.read_csv(tmp_path / "map-cells.csv")) == 4
    assert pl.read_csv(tmp_path / "map-cells-2.csv").is_empty()
    assert pl.read_csv(tmp_path / "map-cells-3.csv").row(0) == (3, 0.123456)


@requires_chromium
async def test_page_draws_offline_and_shows_markup_as_text(tmp_path):
    markup = '<a href="x">b</a></script>'
    table = SCORES.with_columns(pl.col("data", "method") + markup)
    page_path = write_evaluation(tmp_path, "stays", [ScoreTable(markup, table)])
    async with launch_chromium() as browser:
        page, urls = await browser.new_page(), []
        page.on("request", lambda request: urls.append(request.url))
        await page.goto(page_path.as_uri())
        await page.wait_for_selector(".legendtext")
        assert await page.locator(".legendtext").first.text_content() == f"ours{markup}"
        assert await page.locator(".xtick text").first.text_content() == f"a{markup}"
        assert await page.locator(".gtitle").text_content() == f"{markup}: error"
    assert not [url for url in urls if url.startswith("http")]
