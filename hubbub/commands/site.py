"""The `hubbub site` commands, which set and delete the floor plans of indoor sites."""

from collections.abc import Awaitable, Callable
from pathlib import Path
lazy import asyncio

import click

from edge_agent.errors import HubbubError
from hubbub.commands.flows import FLOOR_INFO_OPTION, INPUT_FILE
from hubbub.options import add_settings_options, pass_settings
lazy from stream_processor.formats.floor_plan import read_plan
lazy from stream_processor.services.floor_plans import set_floor_plan
lazy from stream_processor.settings import Settings
lazy from stream_processor.storage.base import Store
lazy from stream_processor.storage.redis import open_store
lazy from stream_processor.storage.repositories.floor_plans import FloorPlanRepository


@click.group()
@add_settings_options
def command() -> None:
    """Give an indoor site the zones of a floor plan, instead of a 10 m grid.

    \b
    Examples:
      hubbub site set-plan mall shops.geojson
      hubbub site delete-plan mall
    """


@command.command("set-plan")
@click.argument("site")
@click.argument("plan_path", metavar="GEOJSON", type=INPUT_FILE)
@FLOOR_INFO_OPTION
@pass_settings("redis")
def set_plan(settings: Settings, site: str, plan_path: Path, floor_info_path: Path | None) -> None:
    """Publish the polygons of GEOJSON as the zones of SITE, and count its samples again.

    \b
    Example:
      hubbub site set-plan mall shops.geojson --floor-info floor_info.json
    """
    plan = read_plan(plan_path, floor_info_path)
    zone_count = _run_with_store(settings, lambda store: set_floor_plan(store, site, plan))
    click.echo(f"{site} has {zone_count:,} zones.")


@command.command("delete-plan")
@click.argument("site")
@pass_settings("redis")
def delete_plan(settings: Settings, site: str) -> None:
    """Return SITE to the grid.

    \b
    Example:
      hubbub site delete-plan mall
    """
    if not _run_with_store(settings, lambda store: FloorPlanRepository(store).delete_plan(site)):
        raise HubbubError(f"site {site!r} has no floor plan")
    click.echo(f"{site} uses the grid.")


def _run_with_store[Result](
    settings: Settings, action: Callable[[Store], Awaitable[Result]]
) -> Result:
    async def run_action() -> Result:
        async with open_store(settings) as store:
            return await action(store)

    return asyncio.run(run_action())
