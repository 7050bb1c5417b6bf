"""`hubbub evaluate environment`."""

from pathlib import Path

import click

from hubbub.commands.evaluate.stays import add_labeled_path_parameters
from hubbub.console import show_table
from hubbub.file_options import add_read_options
from hubbub.options import pass_settings
lazy from stream_processor.evaluation.environment import evaluate_environment
lazy from stream_processor.formats import ReadOptions
lazy from stream_processor.settings import Settings


@click.command()
@add_labeled_path_parameters
@pass_settings()
@add_read_options
def command(settings: Settings, options: ReadOptions, path: Path, truth_path: Path | None) -> None:
    """Score both environment presets against indoor and outdoor labels.

    Either the samples have an `indoor` column, or --truth has the columns device, time and indoor.
    If --truth has device, start, end, indoor and optionally public, whole stays are scored.

    \b
    Examples:
      hubbub evaluate environment DATA/falcon
      hubbub evaluate environment week.csv --truth truth
    """
    for title, scores in evaluate_environment(path, truth_path, options, settings).items():
        show_table(title, scores)
