"""`hubbub evaluate pois`."""

from pathlib import Path

import click

from edge_agent.errors import HubbubError
from hubbub.city_options import EXISTING_FILE
from hubbub.console import show_table
from hubbub.file_options import add_read_options
from hubbub.options import pass_settings
lazy from stream_processor.batch.replay import Replay
lazy from stream_processor.evaluation.pois import (
    parse_venue_positions,
    run_paper_experiment,
    score_against_venues,
)
lazy from stream_processor.formats import ReadOptions, read_batches
lazy from stream_processor.formats.tables import read_table
lazy from stream_processor.model.events import build_check_in_table
lazy from stream_processor.model.records import STAY_DTYPE, concatenate_records
lazy from stream_processor.settings import Settings


@click.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--venues",
    "venues_path",
    type=EXISTING_FILE,
    help="The true venues: lat, lon.  [default: NAME_venues.csv next to PATH]",
)
@pass_settings()
@add_read_options
def command(settings: Settings, options: ReadOptions, path: Path, venues_path: Path | None) -> None:
    """Compare POI detection methods.

    With known venues, it scores each method against them. Otherwise it repeats the POI paper's
    experiment on the check-ins in PATH, and treats each file of a directory as one city.

    \b
    Examples:
      hubbub evaluate pois high_street.csv.gz --venues high_street_venues.csv
      hubbub evaluate pois foursquare/
    """
    city_paths = sorted(path.glob("[!.]*")) if path.is_dir() and not venues_path else [path]
    truth_paths = {
        city_path: venues_path or _find_venues_file(city_path) for city_path in city_paths
    }
    if any(truth_paths.values()):
        truth_paths = {
            city_path: truth_path
            for city_path, truth_path in truth_paths.items()
            if truth_path and truth_path != city_path
        }
    if not truth_paths:
        raise HubbubError(f"{path} contains no recording")
    for city_path, truth_path in truth_paths.items():
        venues = (
            parse_venue_positions(read_table(truth_path), truth_path.name) if truth_path else None
        )
        history = Replay(read_batches([city_path], options), settings).devices
        check_ins = build_check_in_table(history.check_ins)
        if venues is not None:
            scores = score_against_venues(
                concatenate_records(history.stays, STAY_DTYPE), check_ins, venues, settings
            )
            show_table(f"{city_path.name}: POIs against {len(venues):,} venues", scores)
        elif len(check_ins):
            scores = run_paper_experiment(check_ins, settings)
            show_table(f"{city_path.name}: clusters of {len(check_ins):,} check-ins", scores)
        else:
            raise HubbubError(
                f"{city_path} contains no check-ins; give its true venues with --venues"
            )


def _find_venues_file(recording_path: Path) -> Path | None:
    venues_path = recording_path.parent / f"{recording_path.name.split('.')[0]}_venues.csv"
    return venues_path if venues_path.is_file() else None
