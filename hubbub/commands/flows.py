"""`hubbub flows`: indoor crowd analysis."""

from pathlib import Path

import click

from hubbub.file_options import add_read_options
from hubbub.options import pass_settings
from hubbub.param_types import FiniteFloatRange
lazy from stream_processor.analytics.indoor.analysis import analyze_flows
lazy from stream_processor.batch.flows.files import read_positions, write_flow_results
lazy from stream_processor.formats import ReadOptions
lazy from stream_processor.formats.floor_plan import read_plan
lazy from stream_processor.settings import Settings

INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FLOOR_INFO_OPTION = click.option(
    "--floor-info",
    "floor_info_path",
    type=INPUT_FILE,
    help="A JSON file with the size in meters of a plan in degrees.",
)


@click.command()
@click.argument(
    "paths",
    metavar="PATH...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, path_type=Path),
)
@click.option(
    "--out",
    "output_directory",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The output directory.",
)
@click.option(
    "--zones",
    "plan_path",
    metavar="GEOJSON",
    type=INPUT_FILE,
    help="Polygons, each with a `name` property.",
)
@FLOOR_INFO_OPTION
@click.option(
    "--grid-m",
    type=FiniteFloatRange(0.1, 1e6),
    help="Use a grid of squares with this side in meters.",
)
@click.option(
    "--window-s",
    type=click.IntRange(1, 366 * 86400),
    default=300,
    show_default=True,
    help="The window length of zones.csv, in seconds.",
)
@click.option(
    "--error-m",
    type=FiniteFloatRange(0, 1000),
    help="The position error's standard deviation in meters; 0 if exact.  [default: estimated]",
)
@click.option("--compact", is_flag=True, help="Compact the tracks first, and write compact.csv.")
@pass_settings()
@add_read_options
def command(
    settings: Settings,
    options: ReadOptions,
    paths: tuple[Path, ...],
    output_directory: Path,
    plan_path: Path | None,
    floor_info_path: Path | None,
    grid_m: float | None,
    window_s: int,
    error_m: float | None,
    compact: bool,
) -> None:
    """Count entries, exits and dwell times in a building's zones.

    Each PATH is a table of device, time, x_m, y_m and optionally floor, or a directory of such
    tables. Without --zones or --grid-m, zones are found by compact clustering.

    \b
    Examples:
      hubbub flows tracks.csv --grid-m 10 --out hall
      hubbub flows walks.csv --zones shops.geojson --floor-info floor_info.json --out mall
      hubbub flows tracks.csv --compact --window-s 60 --out results
    """
    if plan_path and grid_m:
        raise click.UsageError("give --zones or --grid-m, not both")
    if floor_info_path and not plan_path:
        raise click.UsageError("--floor-info requires --zones")

    plan = read_plan(plan_path, floor_info_path) if plan_path else None
    rows, rejected = read_positions(paths, options)
    analysis = analyze_flows(rows, plan, grid_m, error_m, compact)
    write_flow_results(analysis, rejected, output_directory, window_s, settings.timezone)

    click.echo(
        f"{len(rows):,} positions of {rows['device'].n_unique():,} people, with"
        f" {analysis.error_m:.1f} m of error; {len(rejected):,} rows rejected.\n"
        f"{analysis.flows['people'].sum():,} moves among"
        f" {analysis.visits['zone'].n_unique():,} zones."
    )
    if analysis.compaction:
        click.echo(
            f"Compaction kept {len(analysis.compaction.rows) / len(rows):.1%} of the positions"
            f" and changed the flows by {analysis.compaction.flow_error:.1%}."
        )
    click.echo(f"See {output_directory / 'report.html'}")
