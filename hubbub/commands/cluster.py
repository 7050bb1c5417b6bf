"""`hubbub cluster`: cluster any table."""

from pathlib import Path

import click

from hubbub.console import show_table
from hubbub.options import pass_settings
from hubbub.param_types import FiniteFloatRange
lazy from stream_processor.batch.tabular.clustering import cluster_table
lazy from stream_processor.formats import ReadOptions
lazy from stream_processor.formats.output import write_table
lazy from stream_processor.formats.tables import read_table
lazy from stream_processor.reports.clusters import write_cluster_report
lazy from stream_processor.settings import Settings

OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)
METHOD_BY_OPTION = {
    "eps_m": "haversine",
    "min_samples": "haversine",
    "merge_bias": "hierarchical",
    "min_cluster_size": "hierarchical",
    "n_clusters": "compact",
}


@click.command()
@click.argument(
    "table_path", metavar="TABLE", type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option(
    "--method",
    type=click.Choice(["haversine", "hierarchical", "compact"]),
    default="hierarchical",
    show_default=True,
)
@click.option(
    "--out",
    "output_path",
    required=True,
    type=OUTPUT_FILE,
    help="The output table, with a `cluster` column.",
)
@click.option(
    "--columns", metavar="A,B", default="", help="The feature columns.  [default: all numeric]"
)
@click.option(
    "--label",
    "label_column",
    metavar="COLUMN",
    help="The true labels, for ARI and NMI.  [default: a column named label, class, target,"
    " status or category]",
)
@click.option(
    "--plot",
    "report_path",
    type=OUTPUT_FILE,
    help="The HTML report.  [default: NAME_report.html next to --out]",
)
@click.option(
    "--scale/--no-scale", default=True, help="Standardize the columns, or keep their units."
)
@click.option(
    "--encoding",
    metavar="NAME",
    default="utf-8-sig",
    help="The encoding of a table that is not UTF-8, such as cp1252.",
)
@click.option(
    "--eps-m",
    type=FiniteFloatRange(0.01, 2e7),
    help="haversine: the radius in meters.  [default: the k-distance curve's knee]",
)
@click.option(
    "--min-samples",
    type=click.IntRange(1),
    help="haversine: the minimum number of points in a core point's radius.  [default: 5]",
)
@click.option(
    "--merge-bias",
    type=FiniteFloatRange(-20, 20),
    help="hierarchical: 1 gives fewer clusters, -1 more.",
)
@click.option(
    "--min-cluster-size",
    type=click.IntRange(2),
    help="hierarchical: the minimum number of rows in a cluster.",
)
@click.option(
    "--n-clusters",
    type=click.IntRange(1, 1000),
    help="compact: the number of clusters.  [default: by silhouette]",
)
@pass_settings()
def command(
    settings: Settings,
    table_path: Path,
    method: str,
    output_path: Path,
    columns: str,
    label_column: str | None,
    report_path: Path | None,
    scale: bool,
    encoding: str,
    **method_options: float | None,
) -> None:
    """Cluster any table, score the clusters and explain each by its features.

    `hierarchical` finds clusters of any shape, `compact` finds round clusters that overlap, and
    `haversine` finds dense areas in latitude and longitude. Noise is cluster -1.

    \b
    Examples:
      hubbub cluster households.csv --out clusters.csv
      hubbub cluster patients.csv --method compact --columns age,alt --label disease --out c.csv
      hubbub cluster check-ins.csv --method haversine --eps-m 40 --out spots.csv
    """
    parameters = {name: value for name, value in method_options.items() if value is not None}
    for name in parameters:
        if METHOD_BY_OPTION[name] != method:
            option = name.replace("_", "-")
            raise click.UsageError(f"--{option} requires --method {METHOD_BY_OPTION[name]}")

    rows = read_table(table_path, ReadOptions(settings.timezone, encoding=encoding))
    column_names = [name.strip() for name in columns.split(",") if name.strip()]
    clustering = cluster_table(rows, method, column_names, label_column, scale, parameters)
    write_table(clustering.table, output_path)
    report_path = report_path or output_path.with_name(
        f"{Path(output_path.name.removesuffix('.gz')).stem}_report.html"
    )
    write_cluster_report(clustering, report_path)

    scores = clustering.scores if clustering.label_column else clustering.scores.drop("ARI", "NMI")
    show_table("\n".join(clustering.build_notes()), scores)
    for explanation in clustering.explanations:
        click.echo(str(explanation))
    click.echo(f"\nWrote {output_path} and {report_path}")
