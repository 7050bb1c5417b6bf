"""`hubbub evaluate flows`."""

from pathlib import Path

import click

from hubbub.console import show_table
from hubbub.file_options import add_read_options
from hubbub.options import pass_settings
from hubbub.param_types import FiniteFloatRange
lazy from stream_processor.batch.flows.files import read_positions
lazy from stream_processor.evaluation.flows import compare_flow_methods
lazy from stream_processor.formats import ReadOptions
lazy from stream_processor.settings import Settings


@click.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--grid-m",
    type=FiniteFloatRange(0.1, 1e6),
    default=10.0,
    show_default=True,
    help="The side of the square zones, in meters.",
)
@click.option(
    "--error-m",
    type=FiniteFloatRange(0, 1000),
    default=2.0,
    show_default=True,
    help="The standard deviation of the added error along each axis, in meters.",
)
@pass_settings()
@add_read_options
def command(
    settings: Settings, options: ReadOptions, path: Path, grid_m: float, error_m: float
) -> None:
    """Add error to accurate indoor tracks, and score the flows that are recovered.

    \b
    Examples:
      hubbub evaluate flows tracks.csv
      hubbub evaluate flows tracks.csv --grid-m 5 --error-m 1
    """
    rows, _ = read_positions([path], options)
    show_table("As fractions of the total", compare_flow_methods(rows, grid_m, error_m))
