"""Reads the positions for `hubbub flows`, and writes its tables and report."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from edge_agent.errors import HubbubError
from stream_processor.analytics.indoor.analysis import FlowAnalysis
from stream_processor.analytics.indoor.counting import build_totals_table, build_zone_table
from stream_processor.batch.tabular.discovery import find_tables
from stream_processor.formats import ReadOptions
from stream_processor.formats.output import write_table
from stream_processor.formats.tables import read_indoor_table
from stream_processor.reports.flows import write_flows_report


def read_positions(
    paths: Sequence[Path], options: ReadOptions
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Read indoor positions from `paths`, which are table files or directories of them.

    Returns:
        The valid rows, and the rejected rows with their reasons.

    Raises:
        HubbubError: A file cannot be read, or every row was rejected.
    """
    results = [read_indoor_table(table, options) for path in paths for table in find_tables(path)]
    rows, rejected = (pl.concat(tables) for tables in zip(*results, strict=True))
    if rows.is_empty() and not rejected.is_empty():
        file, line, reason = rejected.row(0)
        raise HubbubError(f"every row was rejected; {file}, line {line}: {reason}")
    return rows, rejected


def write_flow_results(
    analysis: FlowAnalysis,
    rejected: pl.DataFrame,
    output_directory: Path,
    window_s: int,
    timezone: str,
) -> None:
    """Write the CSV tables and `report.html` to `output_directory`."""
    totals = build_totals_table(analysis.visits, timezone)
    write_table(
        build_zone_table(analysis.visits, window_s, timezone), output_directory / "zones.csv"
    )
    write_table(analysis.flows, output_directory / "flows.csv")
    write_table(totals, output_directory / "zone_totals.csv")
    write_table(rejected, output_directory / "rejected.csv")
    if analysis.compaction:
        write_table(analysis.compaction.rows, output_directory / "compact.csv")
    write_flows_report(analysis, totals, output_directory / "report.html", window_s, timezone)
