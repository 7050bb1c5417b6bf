"""`hubbub evaluate`: one module per topic. Each gets `--out`, which saves what it prints."""

from pathlib import Path

import click

from hubbub.cli import ModuleGroup
from hubbub.console import get_recorded_tables, start_recording_tables
lazy from stream_processor.reports.evaluation import write_evaluation


def _store_output_directory(ctx: click.Context, option: click.Parameter, path: Path | None) -> None:
    if path is not None:
        path.mkdir(parents=True, exist_ok=True)  # fail before the evaluation, which can be long
        ctx.meta["output_directory"] = path
        start_recording_tables(ctx)


OUTPUT_OPTION = click.Option(
    ["--out"],
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    callback=_store_output_directory,
    expose_value=False,
    help="Also write each table as CSV, and a page of plots, to this directory.",
)


class TopicGroup(ModuleGroup):
    package = __name__

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        topic = super().get_command(ctx, cmd_name)
        if topic is not None and OUTPUT_OPTION not in topic.params:
            topic.params.append(OUTPUT_OPTION)
        return topic


@click.group(cls=TopicGroup, params=[OUTPUT_OPTION])
def command() -> None:
    """Score Hubbub's algorithms against baselines.

    \b
    Example:
      hubbub evaluate recruitment --out figures
    """


@command.result_callback()
@click.pass_context
def _write_output(ctx: click.Context, /, result: None) -> None:
    if output_directory := ctx.meta.get("output_directory"):
        topic = str(ctx.invoked_subcommand)
        click.echo(f"Open {write_evaluation(output_directory, topic, get_recorded_tables(ctx))}")
