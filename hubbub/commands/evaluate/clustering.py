"""`hubbub evaluate clustering`."""

from pathlib import Path

import click

from hubbub.console import show_table
from hubbub.options import add_settings_options
lazy from stream_processor.evaluation.clustering import (
    compare_clustering_methods,
    compute_mean_scores,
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
    "--label",
    "label_column",
    metavar="COLUMN",
    help="The true labels.  [default: a column named label, class, target, status or category,"
    " or else the last]",
)
@add_settings_options
def command(paths: tuple[Path, ...], label_column: str | None) -> None:
    """Compare hierarchical DBSCAN with DBSCAN, HDBSCAN and agglomerative clustering.

    Each PATH is a numeric table with a column of true labels, or a directory of such tables.

    \b
    Examples:
      hubbub evaluate clustering shapes/
      hubbub evaluate clustering patients.csv --label diagnosis
    """
    results = compare_clustering_methods(paths, label_column)
    show_table("Each table", results)
    show_table("Mean over the tables", compute_mean_scores(results))
