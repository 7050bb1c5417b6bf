"""`hubbub serve`: runs all roles in one process."""

lazy import asyncio

import click

from hubbub.options import pass_settings
lazy from hubbub.signals import run_until_signal
lazy from stream_processor.app.connections import open_log
lazy from stream_processor.app.runner import run_roles
lazy from stream_processor.settings import Settings
lazy from stream_processor.storage.redis import open_store


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The dashboard's address.")
@click.option("--port", default=8000, show_default=True, type=click.IntRange(1, 65535))
@pass_settings("mqtt", "kafka", "redis")
def command(settings: Settings, host: str, port: int) -> None:
    """Run the bridge, a processor and the dashboard in one process.

    Without --kafka, the log is a Redis Stream. HUBBUB_OPERATOR_TOKEN enables the operator's view.

    \b
    Examples:
      hubbub serve --mqtt mqtt://localhost --redis redis://localhost
      hubbub serve --mqtt mqtt://localhost --kafka localhost:9092 --redis redis://localhost
    """

    async def run_server(stop: asyncio.Event) -> None:
        async with open_store(settings) as store, open_log(settings, wait=True) as log:
            click.echo(f"Dashboard: http://{host}:{port}/")
            await run_roles(log, store, settings, host, port, stop)

    run_until_signal(run_server)
