"""`hubbub configure`: shows or changes the stored settings of a namespace."""

lazy import asyncio
lazy import json

import click

from hubbub.options import parse_assignments, pass_settings
lazy from stream_processor.app.connections import open_log
lazy from stream_processor.services.configuration import change_config
lazy from stream_processor.settings import Settings
lazy from stream_processor.settings.section import flatten_values
lazy from stream_processor.storage.redis import open_store
lazy from stream_processor.storage.repositories.namespace import NamespaceRepository


@click.command()
@click.argument("assignments", nargs=-1, metavar="[KEY=VALUE]...")
@pass_settings("kafka", "redis")
def command(settings: Settings, assignments: tuple[str, ...]) -> None:
    """Show or change the settings that are stored with a namespace.

    Running roles adopt a change, and the public results that depend on it are recomputed.

    \b
    Examples:
      hubbub configure --redis redis://localhost
      hubbub configure privacy.min_devices=10 retention.samples_days=30
    """
    values = parse_assignments(assignments)
    asyncio.run(_change_values(settings, values) if values else _show_values(settings))


def _format_value(value: object) -> str:
    return json.dumps(value, default=str)


async def _show_values(settings: Settings) -> None:
    async with open_store(settings) as store:
        namespace = await NamespaceRepository(store).require_namespace(settings.namespace)
    for key, value in flatten_values(namespace.config.model_dump(exclude_unset=True)).items():
        if value is not None:
            click.echo(f"{key} = {_format_value(value)}")


async def _change_values(settings: Settings, values: dict[str, str]) -> None:
    async with open_store(settings) as store:
        await NamespaceRepository(store).require_namespace(settings.namespace)
        async with open_log(settings) as log:
            change = await change_config(store, log, settings.namespace, values)
    for key, (old, new) in change.values.items():
        click.echo(f"Changed {key} from {_format_value(old)} to {_format_value(new)}.")
    if not change.values:
        click.echo("The namespace already has these values.")
    elif change.finalized_day_count and any(key.startswith("noise.") for key in change.values):
        click.echo(
            f"{change.finalized_day_count:,} finalized days have no readings to recompute. They"
            " keep their results, but the map includes only those of the current H3 resolution."
        )
