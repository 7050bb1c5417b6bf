"""`hubbub compare`: reports the differences between two result directories."""

from pathlib import Path

import click

from hubbub.console import show_table
lazy from stream_processor.batch.compare import compare_results
lazy from stream_processor.formats.output import write_table

MAX_EXAMPLE_COUNT = 5
RESULT_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command()
@click.argument("before", type=RESULT_DIRECTORY)
@click.argument("after", type=RESULT_DIRECTORY)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write every difference to this table.",
)
@click.option("--check", is_flag=True, help="Exit with status 1 if the results differ.")
def command(before: Path, after: Path, out: Path | None, check: bool) -> None:
    """Show the stays, POIs and cells added, removed and changed between two runs.

    BEFORE and AFTER are directories that `replay` or `export` wrote, in any format.

    \b
    Examples:
      hubbub replay recording --out field
      hubbub replay recording --out paper --set stays.preset=paper
      hubbub compare field paper --out differences.csv
    """
    comparison = compare_results(before, after)
    show_table(f"From {before} to {after}", comparison.counts)
    for setting in comparison.settings:
        click.echo(f"Setting {setting}")
    if out:
        write_table(comparison.differences, out)
    if comparison.differences.is_empty():
        click.echo("No differences.")
        return
    examples = comparison.differences.group_by("table", "change", maintain_order=True).head(
        MAX_EXAMPLE_COUNT
    )
    for table, change, row, details in examples.iter_rows():
        click.echo(f"{table}, {change}: {row}" + (f": {details[:160]}" if details else ""))
    if len(examples) < len(comparison.differences) and not out:
        click.echo(f"--out lists all {len(comparison.differences):,} differences.")
    if check:
        raise click.exceptions.Exit(1)
