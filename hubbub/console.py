"""Console output of the commands: tables on standard output, and progress bars on a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click
lazy import polars as pl
lazy from rich.console import Console
lazy from rich.progress import Progress

lazy from stream_processor.reports.evaluation import ScoreTable

RECORDED_TABLES_KEY = "recorded_tables"


def start_recording_tables(ctx: click.Context) -> None:
    """Make `show_table` keep its tables until the command of `ctx` ends."""
    ctx.meta[RECORDED_TABLES_KEY] = []


def get_recorded_tables(ctx: click.Context) -> list[ScoreTable]:
    return list(ctx.meta[RECORDED_TABLES_KEY])


def show_table(
    title: str, table: pl.DataFrame, decimals: int = 3, pivot: tuple[str, str] | None = None
) -> None:
    """Print `title` and all of `table` as Markdown, with floats rounded to `decimals` digits.

    `pivot` affects only the plot of a recorded table: see `ScoreTable`.
    """
    ctx = click.get_current_context(silent=True)
    if ctx is not None and RECORDED_TABLES_KEY in ctx.meta:
        ctx.meta[RECORDED_TABLES_KEY].append(ScoreTable(title, table, decimals, pivot))
    with pl.Config(
        tbl_formatting="ASCII_MARKDOWN",
        tbl_hide_column_data_types=True,
        tbl_hide_dataframe_shape=True,
        tbl_rows=-1,
        tbl_cols=-1,
        tbl_width_chars=-1,
        fmt_str_lengths=200,
        float_precision=decimals,
    ):
        click.echo(f"{title}\n\n{table}\n")


@contextmanager
def show_progress(description: str) -> Iterator[Callable[[float], None]]:
    """Show a progress bar, and yield a function that sets its completed fraction, from 0 to 1."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(description, total=1)
        yield lambda fraction: bar.update(task, completed=fraction)
