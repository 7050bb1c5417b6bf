"""`hubbub evaluate map`."""

from pathlib import Path

import click

from edge_agent.errors import HubbubError
from hubbub.city_options import EXISTING_FILE
from hubbub.console import show_table
from hubbub.file_options import add_read_options
from hubbub.options import pass_settings
lazy from stream_processor.evaluation import noise_map
lazy from stream_processor.formats import ReadOptions
lazy from stream_processor.model.history import NoiseHistory
lazy from stream_processor.queries.results import compute_map_tables
lazy from stream_processor.settings import Settings


def _find_sibling(path: Path, name: str) -> Path | None:
    return sibling if (sibling := path.with_name(name)).is_file() else None


@click.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--cells",
    "cells_path",
    type=EXISTING_FILE,
    help="True levels: cell, laeq_db, and optionally lden_db, lnight_db."
    "  [default: cells_truth.csv next to PATH]",
)
@click.option(
    "--points",
    "points_path",
    type=EXISTING_FILE,
    help="True levels on streets, for osm_path: lat, lon, laeq_db."
    "  [default: points_truth.csv next to PATH]",
)
@click.option(
    "--tracks",
    "tracks_path",
    type=EXISTING_FILE,
    help="The columns track and tags. Samples of a track tagged indoor or test are left out."
    "  [default: tracks.csv next to PATH]",
)
@click.option(
    "--minimal", is_flag=True, help="Use only each sample's position, accuracy and level."
)
@pass_settings()
@add_read_options
def command(
    settings: Settings,
    options: ReadOptions,
    path: Path,
    cells_path: Path | None,
    points_path: Path | None,
    tracks_path: Path | None,
    minimal: bool,
) -> None:
    """Score the noise map beside a constant: against true levels, or else against left-out phones.

    \b
    Examples:
      hubbub evaluate map samples.parquet --cells cells_truth.csv --set osm_path=city.osm.pbf
      hubbub evaluate map recordings/
    """
    path = path.absolute()
    tracks_path = tracks_path or (_find_sibling(path, "tracks.csv") if path.is_file() else None)
    batches = noise_map.read_sample_batches(path, tracks_path, options)
    readings = noise_map.compute_readings(batches, settings, is_minimal=minimal)
    if not len(readings):
        raise HubbubError(f"{path} contains no noise level with a position")
    if points_path and not settings.osm_path:
        raise click.UsageError("--points needs the setting osm_path")
    cells_path = cells_path or _find_sibling(path, "cells_truth.csv")
    points_path = points_path or _find_sibling(path, "points_truth.csv")
    if not cells_path and not (points_path and settings.osm_path):
        title = "Left-out phones' levels about their own means"
        show_table(title, noise_map.score_left_out_phones(readings, settings), 2)
        return

    tables = compute_map_tables(NoiseHistory([readings]), settings)
    if cells_path:
        truth = noise_map.read_columns(cells_path, "cell", "laeq_db")
        show_table("Cells", noise_map.score_cells(tables.cells, truth), 2)
    if points_path and tables.streets is not None:
        truth = noise_map.read_columns(points_path, "lat", "lon", "laeq_db")
        show_table(
            "Points by their nearest segment", noise_map.score_points(tables.streets, truth), 2
        )
