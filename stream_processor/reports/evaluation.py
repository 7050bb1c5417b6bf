"""Writes an evaluation's tables as CSV files, and as one page with a plot of each measure.

The plots follow from a table's shape. Its text columns, and a leading integer column, are keys: the
first is the x axis, and the others name the series. Each other numeric column is a measure.
"""

import html
import re
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import NamedTuple

import polars as pl
import polars.selectors as cs

from stream_processor.formats.output import write_table
from stream_processor.reports.plot_page import PlotlySpec, Section, write_plot_page

MAX_TITLE_LENGTH = 80  # in a file name


class ScoreTable(NamedTuple):
    """One table of an evaluation.

    Attributes:
        title: The heading, from which the file name is derived.
        table: The scores.
        decimals: The digits that the page shows. The CSV file has all of them.
        pivot: If all measures hold one quantity and share a plot: what their headers are, and the
            quantity's name. Headers that are numbers become the x axis.
    """

    title: str
    table: pl.DataFrame
    decimals: int = 3
    pivot: tuple[str, str] | None = None


def write_evaluation(output_directory: Path, topic: str, tables: Sequence[ScoreTable]) -> Path:
    """Write `TOPIC-TITLE.csv` for each of `tables`, and `TOPIC.html`, whose path is returned."""
    sections = [Section(text=f"Computed by Hubbub {version('hubbub')}.")]
    file_names: set[str] = set()
    for scores in tables:
        file_name = next(name for name in _list_file_names(topic, scores) if name not in file_names)
        file_names.add(file_name)
        write_table(scores.table, output_directory / file_name)
        rounded = scores.table.with_columns(cs.float().cast(pl.Float64).round(scores.decimals))
        sections.append(Section(scores.title, file_name, table=rounded))
        sections += [Section(figure=figure) for figure in build_figures(scores)]
    page_path = output_directory / f"{topic}.html"
    write_plot_page(page_path, f"Evaluation: {topic}", sections)
    return page_path


def _list_file_names(topic: str, scores: ScoreTable) -> Iterator[str]:
    words = re.findall(r"[a-z0-9]+", scores.title.lower()[:MAX_TITLE_LENGTH])
    stem = "-".join([topic, *words])
    yield f"{stem}.csv"
    yield from (f"{stem}-{number}.csv" for number in count(2))


def build_figures(scores: ScoreTable) -> list[PlotlySpec]:
    """Return a figure for each measure that has a value."""
    table = scores.table
    keys = table.select(~cs.numeric() & ~cs.nested() & ~cs.by_dtype(pl.Null)).columns
    if table.width > 1 and table.dtypes[0].is_integer() and (len(table) > 1 or scores.pivot):
        keys.insert(0, table.columns[0])
    measures = [column.name for column in table.select(cs.numeric()) if column.name not in keys]
    if scores.pivot:
        header_name, quantity = scores.pivot
        table = table.unpivot(measures, index=keys, variable_name=header_name, value_name=quantity)
        if all(measure.isdecimal() for measure in measures):
            table, keys = table.cast({header_name: pl.Int64}), [header_name, *keys]
        else:
            keys.append(header_name)
        measures = [quantity]
    # A key with one value, such as the only pool size, would put all bars in one group.
    keys = [key for key in keys if table[key].n_unique() > 1] or keys[:1]
    return [
        _build_figure(table, keys, measure, scores.title)
        for measure in measures
        if table[measure].count()
    ]


def _build_figure(table: pl.DataFrame, keys: list[str], measure: str, title: str) -> PlotlySpec:
    x_name, *series_keys = keys or [""]
    is_curve = bool(keys) and table[x_name].dtype.is_numeric()
    series = table.partition_by(series_keys, as_dict=True) if series_keys else {(measure,): table}
    traces = [
        {
            "name": _escape_text(", ".join(map(str, labels))),
            "y": rows[measure].cast(pl.Float64).fill_nan(None).to_list(),
            **(
                {"type": "scatter", "mode": "lines+markers", "x": rows[x_name].to_list()}
                if is_curve
                else {
                    "type": "bar",
                    "x": list(map(_escape_text, rows[x_name] if keys else [""] * len(rows))),
                }
            ),
        }
        for labels, rows in series.items()
    ]

    def build_axis(name: str, axis_type: str) -> PlotlySpec:
        return {"title": {"text": _escape_text(name)}, "type": axis_type, "automargin": True}

    layout = {
        "title": {"text": _escape_text(f"{title}: {measure}")},
        "xaxis": build_axis(x_name, "linear" if is_curve else "category"),
        "yaxis": build_axis(measure, "linear"),
        "legend": {"title": {"text": _escape_text(", ".join(series_keys))}},
        "margin": {"t": 60},
        "height": 380,
    }
    return {"data": traces, "layout": layout}


def _escape_text(value: object) -> str:
    return html.escape(str(value), quote=False)
