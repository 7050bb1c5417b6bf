"""`hubbub process`: runs the role that computes results from the log."""

lazy import asyncio

import click

from hubbub.options import pass_settings
from stream_processor.model.jobs import JOB_NAMES
lazy from hubbub.signals import run_until_signal
lazy from stream_processor.app.connections import open_log
lazy from stream_processor.pipeline.processor import run_processor
lazy from stream_processor.settings import Settings
lazy from stream_processor.storage.redis import open_store


@click.command()
@click.option(
    "--stage",
    "stages",
    type=click.Choice(["device", "crowd", *JOB_NAMES]),
    multiple=True,
    default=["device", "crowd"],
    help="Run only this stage, or this job of the crowd stage. In separate processes, they cannot"
    " delay each other.",
)
@pass_settings("kafka", "redis", "mqtt")
def command(settings: Settings, stages: tuple[str, ...]) -> None:
    """Compute results from the log and store them in Redis and data_directory.

    Several processors share Kafka's partitions. Without --kafka, the log is a Redis Stream, and
    additional processors are standbys.

    \b
    Example:
      hubbub process --kafka localhost:9092 --redis redis://localhost
    """

    async def run_role(stop: asyncio.Event) -> None:
        async with open_store(settings) as store, open_log(settings, wait=True) as log:
            click.echo(f"Processing namespace {settings.namespace}")
            await run_processor(log, store, settings, stop, stages=set(stages))

    run_until_signal(run_role)
