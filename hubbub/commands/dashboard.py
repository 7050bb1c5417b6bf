"""`hubbub dashboard`: runs the role that serves the dashboard and the HTTP API."""

lazy import asyncio

import click

from hubbub.options import pass_settings
lazy from hubbub.signals import run_until_signal
lazy from stream_processor.app.connections import open_log
lazy from stream_processor.settings import Settings
lazy from stream_processor.storage.redis import open_store
lazy from stream_processor.web.server import serve_dashboard


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=8000, show_default=True, type=click.IntRange(1, 65535))
@pass_settings("mqtt", "kafka", "redis")
def command(settings: Settings, host: str, port: int) -> None:
    """Serve the dashboard and the HTTP API from Redis.

    Pass the same --kafka as the processors use, if any, because corrections and phone apps'
    samples are appended to the log. HUBBUB_OPERATOR_TOKEN enables the operator's view.

    \b
    Examples:
      hubbub dashboard --redis redis://localhost
      hubbub dashboard --redis redis://localhost --kafka localhost:9092 --port 8080
    """

    async def run_role(stop: asyncio.Event) -> None:
        async with open_store(settings) as store, open_log(settings, wait=True) as log:
            click.echo(f"Dashboard: http://{host}:{port}/")
            await serve_dashboard(store, log, settings, host, port, stop)

    run_until_signal(run_role)
