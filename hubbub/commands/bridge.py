"""`hubbub bridge`: runs the role that appends MQTT messages to the log."""

lazy import asyncio

import click

from hubbub.options import pass_settings
lazy from hubbub.signals import run_until_signal
lazy from stream_processor.app.connections import open_log
lazy from stream_processor.ingest import run_bridge
lazy from stream_processor.settings import Settings


@click.command()
@pass_settings("mqtt", "kafka", "redis")
def command(settings: Settings) -> None:
    """Validate phones' MQTT messages and append them to the log.

    Run one bridge for each namespace. Without --kafka, the log is a Redis Stream.

    \b
    Examples:
      hubbub bridge --mqtt mqtt://localhost --kafka localhost:9092
      hubbub bridge --mqtt mqtt://localhost --redis redis://localhost
    """

    async def run_role(stop: asyncio.Event) -> None:
        async with open_log(settings, wait=True) as log:
            await run_bridge(log, settings, stop)

    run_until_signal(run_role)
