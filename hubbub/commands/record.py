"""`hubbub record`: copies the log to a recording on disk."""

from pathlib import Path
lazy import asyncio

import click

from hubbub.options import pass_settings
lazy from hubbub.signals import run_until_signal
lazy from stream_processor.app.connections import open_log
lazy from stream_processor.pipeline.archive.recorder import record_log
lazy from stream_processor.settings import Settings


@click.command()
@click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The recording's directory.",
)
@pass_settings("kafka", "redis")
def command(settings: Settings, out: Path) -> None:
    """Archive a deployment's live stream, for `replay` to read.

    It starts at the oldest record in the log and runs until it is stopped. With an existing
    recording, it resumes from the saved offsets, even after a crash.

    \b
    Examples:
      hubbub record --kafka localhost:9092 --out recording
      hubbub replay recording --out results
    """

    async def run_recorder(stop: asyncio.Event) -> None:
        async with open_log(settings, wait=True, create_topics=False) as log:
            click.echo(f"Recording to {out}; Ctrl-C stops.", err=True)
            record_count = await record_log(log, out, settings.namespace, stop)
        click.echo(f"Recorded {record_count:,} records in {out}")

    run_until_signal(run_recorder)
