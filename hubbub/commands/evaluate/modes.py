"""`hubbub evaluate modes`."""

from pathlib import Path

import click

from hubbub.commands.evaluate.stays import add_labeled_path_parameters
from hubbub.console import show_table
from hubbub.file_options import add_read_options
from hubbub.options import pass_settings
lazy from stream_processor.evaluation import modes
lazy from stream_processor.formats import ReadOptions
lazy from stream_processor.settings import Settings


@click.command()
@add_labeled_path_parameters
@pass_settings()
@add_read_options
def command(settings: Settings, options: ReadOptions, path: Path, truth_path: Path | None) -> None:
    """Score the legs' transport modes, and two baselines, against labeled legs.

    The score is the share of the observed travel time that is in a leg of the right mode. The truth
    table has the columns device, start, end and mode. Without --truth, it is truth.csv in the
    directory of the samples. The model was fitted to MobilityNet, so its score there is optimistic.

    \b
    Examples:
      hubbub evaluate modes my-phone.gpx --truth my-legs.csv --device me
      hubbub evaluate modes DATA/modes/geolife
    """
    for samples_path, labels_path in modes.find_labeled_files(path, truth_path):
        scores = modes.evaluate_modes(samples_path, labels_path, options, settings)
        show_table(samples_path.name, scores)
