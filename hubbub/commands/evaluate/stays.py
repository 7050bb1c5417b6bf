"""`hubbub evaluate stays`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from hubbub.console import show_table
from hubbub.file_options import add_read_options
from hubbub.options import pass_settings
lazy from stream_processor.evaluation import stays
lazy from stream_processor.formats import ReadOptions
lazy from stream_processor.settings import Settings


def add_labeled_path_parameters[Function: Callable[..., Any]](function: Function) -> Function:
    """Add the `path` argument for samples and the `--truth` option, passed as `truth_path`."""
    existing_path = click.Path(exists=True, path_type=Path)
    truth_option = click.option(
        "--truth",
        "truth_path",
        type=existing_path,
        help="A table of labels, or the directory that `simulate --truth` wrote.",
    )
    return click.argument("path", type=existing_path)(truth_option(function))


@click.command()
@add_labeled_path_parameters
@pass_settings()
@add_read_options
def command(settings: Settings, options: ReadOptions, path: Path, truth_path: Path | None) -> None:
    """Score both stay presets and the classic detector against labeled stays.

    The truth table has the columns device, start, end, lat and lon. Without --truth, it is
    NAME_truth.csv next to NAME.csv, and a directory is searched for such pairs.

    \b
    Examples:
      hubbub evaluate stays my-phone.gpx --truth my-diary.csv --device me
      hubbub evaluate stays DATA/mobilitynet
    """
    for samples_path, labels_path in stays.find_labeled_files(path, truth_path):
        labels = stays.read_true_stays(labels_path, options)
        samples = stays.read_samples(samples_path, options)
        show_table(samples_path.name, stays.compare_stay_detectors(samples, labels, settings.stays))
        show_table(
            f"{samples_path.name}: errors by minimum stay duration",
            stays.sweep_min_duration(samples, labels, settings.stays),
            pivot=("method", "errors"),
        )
