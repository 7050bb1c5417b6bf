"""`hubbub export`: writes the results that are stored in Redis to a directory."""

from collections.abc import Sequence
from pathlib import Path
lazy import asyncio

import click

from hubbub.file_options import parse_period
from hubbub.options import pass_settings
from hubbub.result_files import OutputDirectory, add_result_options
lazy from stream_processor.formats import REJECTED_COLUMNS
lazy from stream_processor.model.districts import District
lazy from stream_processor.model.time_range import TimeRange
lazy from stream_processor.queries.export import query_results
lazy from stream_processor.settings import Settings
lazy from stream_processor.storage.redis import open_store
lazy from stream_processor.storage.repositories.namespace import NamespaceRepository


@click.command()
@click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The output directory.",
)
@click.option("--device", help="Restrict the private tables to this device.")
@pass_settings("redis", "kafka", "mqtt")
@add_result_options
def command(
    settings: Settings,
    period: TimeRange,
    out: Path,
    device: str | None,
    output_format: str,
    districts: Sequence[District] | None,
) -> None:
    """Export a namespace's results in the same files as `replay`.

    It reads Redis and the history in data_directory.

    \b
    Examples:
      hubbub export --redis redis://localhost --out results
      hubbub export --out march --from 2026-03-01 --to 2026-04-01 --districts wards.geojson
    """

    async def export_results() -> None:
        async with open_store(settings) as store:
            await NamespaceRepository(store).require_namespace(settings.namespace)
            namespace_settings = await NamespaceRepository(store).resolve_settings(settings)
            local_period = parse_period(namespace_settings.timezone)
            directory = OutputDirectory(
                out, output_format, districts, local_period, namespace_settings
            )
            results = [
                await query_results(store, namespace_settings, time_range, device, districts)
                for time_range in directory.get_periods()
            ]
            directory.write_results(REJECTED_COLUMNS.to_frame(), *results)

    asyncio.run(export_results())
