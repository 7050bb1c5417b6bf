"""`hubbub evaluate noise`."""

from pathlib import Path

import click

from edge_agent.errors import HubbubError
from hubbub.city_options import EXISTING_FILE
from hubbub.console import show_table
from hubbub.file_options import add_read_options
from hubbub.options import pass_settings
lazy from stream_processor.batch.replay import Replay
lazy from stream_processor.evaluation.noise import (
    compare_noise_methods,
    evaluate_split_half,
    parse_true_levels,
)
lazy from stream_processor.formats import ReadOptions, read_batches
lazy from stream_processor.formats.tables import read_table
lazy from stream_processor.model.records import READING_DTYPE, concatenate_records
lazy from stream_processor.settings import Settings


@click.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--truth",
    "truth_path",
    type=EXISTING_FILE,
    help="Sites of constant level: lat, lon, level_db.  [default: NAME_truth.csv next to PATH]",
)
@pass_settings()
@add_read_options
def command(settings: Settings, options: ReadOptions, path: Path, truth_path: Path | None) -> None:
    """Compare methods of aggregating readings, and score the map's split-half agreement.

    \b
    Examples:
      hubbub evaluate noise squares.csv.gz --truth squares_truth.csv
      hubbub evaluate noise recordings/ --set noise.h3_resolution=8
    """
    default_truth_path = path.parent / f"{path.name.split('.')[0]}_truth.csv"
    truth_path = truth_path or (default_truth_path if default_truth_path.is_file() else None)
    true_levels = parse_true_levels(read_table(truth_path), truth_path.name) if truth_path else None
    readings = concatenate_records(
        Replay(read_batches([path], options), settings).noise_history.readings, READING_DTYPE
    )
    if not len(readings):
        raise HubbubError(f"{path} contains no noise level with a position")

    if comparison := compare_noise_methods(readings, true_levels, settings):
        show_table("Levels of an area in a window", comparison.methods)
        show_table("Paired t-tests", comparison.t_tests)
    else:
        click.echo("No area has enough phones at one time to compare the methods.\n")
    show_table(
        "Cells' LAeq from half the phones, against the other half's",
        evaluate_split_half(readings, settings),
    )
