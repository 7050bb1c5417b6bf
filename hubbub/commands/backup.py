"""`hubbub backup`: writes a namespace to one file."""

from pathlib import Path
lazy import asyncio

import click

from hubbub.options import pass_settings
lazy from stream_processor.services.backup import write_backup
lazy from stream_processor.settings import Settings
lazy from stream_processor.storage.redis import open_store


@click.command()
@click.option(
    "--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The tar file."
)
@pass_settings("redis", "kafka", "mqtt")
def command(settings: Settings, out: Path) -> None:
    """Write a namespace's history, campaigns and credentials to one private file.

    The processors may keep running.

    \b
    Example:
      hubbub backup --out city.tar
    """

    async def write_file() -> None:
        async with open_store(settings) as store:
            await write_backup(store, settings.namespace, out)

    asyncio.run(write_file())
    click.echo(
        f"Wrote namespace {settings.namespace} to {out} ({out.stat().st_size / 1e6:,.1f} MB)."
    )
