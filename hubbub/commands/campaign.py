"""The `hubbub campaign` commands: create, recruit, status, cancel and results."""

import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any
lazy import asyncio
lazy from datetime import UTC, datetime

import click
lazy import polars as pl
lazy import shapely
lazy from pydantic import ValidationError

from hubbub.city_options import add_area_options
from hubbub.console import show_table
from hubbub.file_options import parse_datetime
from hubbub.options import add_settings_options, pass_settings
lazy from simulator import read_area
lazy from stream_processor.analytics.recruitment import Method
lazy from stream_processor.formats.output import write_table
lazy from stream_processor.model.campaigns import CampaignRequest
lazy from stream_processor.services.campaigns.service import CampaignService
lazy from stream_processor.settings import Settings
lazy from stream_processor.storage.redis import open_store
lazy from stream_processor.storage.repositories.namespace import NamespaceRepository

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group()
@add_settings_options
def command() -> None:
    """Pay workers, within a budget, to label places or measure noise.

    \b
    Examples:
      hubbub campaign create cafes --centre 45.76,4.84 --radius-m 900 --to 2030-06-01 --budget 100
      hubbub campaign recruit cafes
      hubbub campaign status cafes
      hubbub campaign results cafes --out cafes.geojson
    """


@command.command("create")
@click.argument("name")
@add_area_options
@click.option("--category", "categories", multiple=True, help="A requested category; repeatable.")
@click.option("--from", "--start", "start", metavar="TIME", help="The start time; by default, now.")
@click.option("--to", "--end", "end", metavar="TIME", required=True, help="The end time.")
@click.option("--budget", type=float, required=True, help="In the unit of the workers' prices.")
@click.option("--noise", is_flag=True, help="Request noise readings instead of check-ins.")
@click.option("--interval-s", default=30.0, show_default=True, help="Noise sampling interval.")
@click.option("--rehearsal", is_flag=True, help="For a simulated fleet: the dates may be past.")
@pass_settings("mqtt", "kafka", "redis")
def create_campaign(
    settings: Settings,
    centre: tuple[float, float] | None,
    radius_m: float | None,
    area: Path | None,
    start: str | None,
    end: str,
    noise: bool,
    **fields: Any,
) -> None:
    """Create a campaign. No worker is hired until you run `recruit`.

    \b
    Examples:
      hubbub campaign create bars --area quarter.geojson --category Bar --to 2030-06-01 --budget 80
      hubbub campaign create ring --area ring.geojson --noise --to 2030-06-01 --budget 50
    """
    if area and not (centre or radius_m):
        fields["area"] = json.loads(shapely.to_geojson(read_area(area)))
    elif centre and radius_m and not area:
        fields["area"] = {"lat": centre[0], "lon": centre[1], "radius_m": radius_m}
    else:
        raise click.UsageError("give either --area, or --centre and --radius-m")

    async def submit_request(service: CampaignService) -> dict[str, Any]:
        zone = service.settings.timezone
        start_time = (
            parse_datetime(start, zone) if start else datetime.now(UTC).replace(microsecond=0)
        )
        asks_for = "noise" if noise else "pois"
        try:
            request = CampaignRequest.model_validate(
                {
                    **fields,
                    "asks_for": asks_for,
                    "start": start_time,
                    "end": parse_datetime(end, zone),
                }
            )
        except ValidationError as error:
            first_error = error.errors()[0]
            reason = first_error["msg"].removeprefix("Value error, ")
            raise click.UsageError(": ".join([*map(str, first_error["loc"][:1]), reason])) from None
        return await service.create_campaign(request)

    click.echo(_format_summary(_run_with_service(settings, submit_request)))


@command.command("recruit")
@click.argument("name")
@click.option("--method", type=click.Choice(["exact", "genetic"]), default="exact")
@json_option
@pass_settings("mqtt", "kafka", "redis")
def recruit_workers(settings: Settings, name: str, method: Method, as_json: bool) -> None:
    """Hire workers from the open offers with the remaining budget, and send their tasks.

    \b
    Example:
      hubbub campaign recruit cafes --mqtt mqtt://operator:SECRET@localhost
    """
    _show_status(
        _run_with_service(settings, lambda service: service.recruit_workers(name, method)), as_json
    )


@command.command("status")
@click.argument("name", required=False)
@json_option
@pass_settings("mqtt", "kafka", "redis")
def show_campaigns(settings: Settings, name: str | None, as_json: bool) -> None:
    """List the campaigns, or show one with its workers' contracts and submission counts.

    \b
    Examples:
      hubbub campaign status
      hubbub campaign status cafes --json
    """
    if name:
        _show_status(
            _run_with_service(settings, lambda service: service.query_status(name)), as_json
        )
        return
    campaigns = _run_with_service(settings, lambda service: service.list_campaigns())
    lines = "\n".join(map(_format_summary, campaigns)) or "There is no campaign yet."
    click.echo(json.dumps(campaigns) if as_json else lines)


@command.command("cancel")
@click.argument("name")
@pass_settings("mqtt", "kafka", "redis")
def cancel_campaign(settings: Settings, name: str) -> None:
    """End a campaign early, and withdraw its tasks. The amount spent does not change.

    \b
    Example:
      hubbub campaign cancel cafes --mqtt mqtt://operator:SECRET@localhost
    """
    status = _run_with_service(settings, lambda service: service.cancel_campaign(name))
    click.echo(_format_summary(status))


@command.command("results")
@click.argument("name")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write every column to a .csv, .geojson or .parquet file.",
)
@pass_settings("mqtt", "kafka", "redis")
def show_results(settings: Settings, name: str, out: Path | None) -> None:
    """Show the amount spent, and the POIs or noise cells so far, without device names.

    \b
    Example:
      hubbub campaign results cafes --out cafes.geojson
    """
    campaign, table = _run_with_service(
        settings, lambda service: service.query_campaign_results(name)
    )
    click.echo(_format_summary(campaign))
    if out:
        write_table(table, out)
        click.echo(f"Wrote {len(table):,} rows to {out}.")
    elif len(table):
        columns = table.select("^(poi|cell|lat|lon|devices|visits|category|laeq_db)$")
        show_table("Found", columns.cast({"laeq_db": str}), 5)
    if table.is_empty():
        click.echo("No requested POI or noise cell has data from privacy.min_devices devices yet.")


def _run_with_service[Result](
    settings: Settings, action: Callable[[CampaignService], Awaitable[Result]]
) -> Result:
    async def run_action() -> Result:
        async with open_store(settings) as store:
            return await action(
                CampaignService(store, await NamespaceRepository(store).resolve_settings(settings))
            )

    return asyncio.run(run_action())


def _format_summary(campaign: dict[str, Any]) -> str:
    return (
        "{name} ({state}) asks for {asks_for} from {start} to {end}: "
        "spent {spent:,.2f} of {budget:,.2f} on {workers} workers."
    ).format_map(campaign)


def _show_status(campaign: dict[str, Any], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(campaign))
        return
    if campaign["contracts"]:
        show_table("Workers", pl.DataFrame(campaign["contracts"]), 2)
    click.echo(f"{_format_summary(campaign)} Open offers: {campaign['offers']}.")
