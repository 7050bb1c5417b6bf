"""The output options and the result writer that `replay --out` and `export` share."""

from collections.abc import Sequence
from pathlib import Path

import click
lazy import polars as pl

from hubbub.file_options import Command, add_period_options
lazy from stream_processor.formats.districts import read_districts
lazy from stream_processor.formats.output import write_results
lazy from stream_processor.model.districts import District
lazy from stream_processor.model.results import Results
lazy from stream_processor.model.time_range import TimeRange
lazy from stream_processor.reports import write_city_report
lazy from stream_processor.settings import Settings


def _read_districts(
    ctx: click.Context, option: click.Parameter, path: Path | None
) -> Sequence[District] | None:
    if path is None:
        return None
    return read_districts(path)


def add_result_options(function: Command) -> Command:
    """Add the options that a command receives as `output_format`, `districts` and `period`."""
    format_option = click.option(
        "--format",
        "output_format",
        type=click.Choice(["csv", "geojson", "parquet"], case_sensitive=False),
        default="csv",
        show_default=True,
    )
    districts_option = click.option(
        "--districts",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        callback=_read_districts,
        help="A GeoJSON of districts: report.html becomes a city's report, with no personal data.",
    )
    return format_option(districts_option(add_period_options(function)))


# This is not a dataclass, which would evaluate its annotations and so load the lazy imports.
class OutputDirectory:
    """The directory at `path`, which receives the result tables and the report for `period`."""

    def __init__(
        self,
        path: Path,
        output_format: str,
        districts: Sequence[District] | None,
        period: TimeRange,
        settings: Settings,
    ) -> None:
        self.path = path
        self.output_format = output_format
        self.districts = districts
        self.period = period
        self.settings = settings

    def get_periods(self) -> list[TimeRange]:
        """Return `period` and, if a district report compares with it, the preceding period."""
        preceding = self.districts and self.period.get_preceding(self.settings.timezone)
        return [self.period, preceding] if preceding else [self.period]

    def write_results(
        self, rejected: pl.DataFrame, results: Results, previous: Results | None = None
    ) -> None:
        """Write the tables and `report.html`, and print a summary.

        Args:
            rejected: The rejected input rows, with the columns `file`, `line` and `reason`.
            results: The results of `period`.
            previous: The results of the preceding period, if `get_periods` returned one.
        """
        write_results(results, rejected, self.path, self.output_format)
        report = self.path / "report.html"
        write_city_report(
            results, report, self.settings, self.districts, previous, period=self.period
        )

        counts = results.summary
        click.echo(
            f"Read {counts['read']:,} samples: {counts['accepted']:,} accepted,"
            f" {counts['duplicates']:,} duplicates, {counts['rejected']:,} rejected.\n"
            f"Found {len(results.stays):,} stays, {len(results.pois):,} POIs,"
            f" {len(results.noise):,} noise clusters and {len(results.noise_map):,} map cells.\n"
            f"Open {report}"
        )
        show_rejection_reasons(rejected)
        if expired := counts.get("expired"):
            click.echo(f"Results from {expired['from']} to {expired['to']} have expired.", err=True)


def show_rejection_reasons(rejected: pl.DataFrame) -> None:
    """Print the three most frequent reasons in `rejected`, each with its first location."""
    # A row without a line is a rejected file, for which a warning was already logged.
    rows = rejected.drop_nulls("line")
    reasons = rows.group_by("reason", maintain_order=True).agg(pl.all().first(), count=pl.len())
    for row in reasons.sort("count", descending=True, maintain_order=True).head(3).to_dicts():
        location = f"{row['file']}, line {row['line']}"
        click.echo(f"Rejected {row['count']:,}: {row['reason']} (first in {location})", err=True)
