"""Writes a report of Plotly figures and tables as one HTML file that needs no network."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import plotly.io
import polars as pl
from plotly.offline import get_plotlyjs

from stream_processor.frontend.page import render_template

# A Plotly figure, trace or layout. Plotly interprets HTML tags, so callers escape user text in it.
type PlotlySpec = dict[str, Any]

# By default the toolbar links to Plotly's site, and has a button that uploads the figure's data.
_PLOTLY_CONFIG = {"displaylogo": False, "showSendToCloud": False, "plotlyServerURL": ""}


class Section(NamedTuple):
    """One section of a report. The template escapes `heading`, `text` and `table`."""

    heading: str = ""
    text: str = ""
    figure: PlotlySpec | None = None
    table: pl.DataFrame | None = None


def write_plot_page(path: Path, title: str, sections: Sequence[Section]) -> None:
    """Write `sections` to the HTML file `path`, and create its directory if necessary."""
    html = render_template(
        "plots.html",
        title=title,
        sections=sections,
        plotly_source=get_plotlyjs(),
        render_figure=_render_figure,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(html, encoding="utf-8")


def _render_figure(figure: PlotlySpec, element_id: str) -> str:
    layout = {"height": 450, "margin": {"t": 20}, **figure["layout"]}
    html: str = plotly.io.to_html(
        {**figure, "layout": layout},
        config=_PLOTLY_CONFIG,
        auto_play=False,
        include_plotlyjs=False,
        full_html=False,
        validate=False,
        div_id=element_id,
    )
    return html
