"""`hubbub restore`: creates a namespace from a backup."""

from pathlib import Path
lazy import asyncio

import click

from hubbub.options import pass_settings
lazy from stream_processor.app.connections import open_log
lazy from stream_processor.services.backup import read_description, restore_backup
lazy from stream_processor.settings import Settings
lazy from stream_processor.storage.redis import open_store


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@pass_settings("redis", "kafka", "mqtt")
def command(settings: Settings, file: Path) -> None:
    """Create a namespace from the FILE that `backup` wrote.

    It keeps its name, unless the setting `namespace` is given.

    \b
    Example:
      hubbub restore city.tar --redis redis://localhost --kafka localhost:9092
    """
    if "namespace" not in settings.model_fields_set:
        settings = settings.model_copy(update={"namespace": read_description(file).namespace})

    async def restore_file() -> Path:
        async with open_store(settings) as store, open_log(settings) as log:
            await restore_backup(store, log, file)
            return store.history_path

    directory = asyncio.run(restore_file())
    click.echo(
        f"Restored namespace {settings.namespace}, with its history in {directory}."
        " Its public views appear once a processor runs."
    )
