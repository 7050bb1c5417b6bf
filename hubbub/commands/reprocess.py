"""`hubbub reprocess`: runs a namespace's archived samples through the pipeline again."""

from collections.abc import Sequence
from pathlib import Path
lazy import asyncio

import click

from hubbub.console import show_progress
from hubbub.file_options import parse_period
from hubbub.options import pass_settings
from hubbub.result_files import OutputDirectory, add_result_options
lazy from edge_agent.errors import HubbubError
lazy from stream_processor.app.reprocess import reprocess_into_namespace
lazy from stream_processor.batch.replay import Replay
lazy from stream_processor.batch.reprocess import ArchivedSamples, add_context
lazy from stream_processor.model.districts import District
lazy from stream_processor.model.time_range import TimeRange
lazy from stream_processor.settings import Settings
lazy from stream_processor.settings.sources import override_config
lazy from stream_processor.storage.history.tables import SAMPLES
lazy from stream_processor.storage.history.view import Selection
lazy from stream_processor.storage.redis import open_store
lazy from stream_processor.storage.repositories.namespace import NamespaceRepository


@click.command()
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), help="The output directory."
)
@click.option("--into", metavar="NAMESPACE", help="Create this namespace instead of files.")
@pass_settings("redis", "kafka", "mqtt")
@add_result_options
def command(
    settings: Settings,
    period: TimeRange,
    out: Path | None,
    into: str | None,
    output_format: str,
    districts: Sequence[District] | None,
) -> None:
    """Compute a period again from a namespace's archived samples, with other settings.

    Settings that are not given are the namespace's.

    \b
    Examples:
      hubbub reprocess --from 2026-03-01 --to 2026-04-01 --out march --set stays.radius_m=80
      hubbub reprocess --from 2026-03-01 --to 2026-04-01 --into trial --set privacy.min_devices=10
    """
    if bool(out) == bool(into):
        raise click.UsageError("give either --out DIR or --into NAMESPACE")
    source, settings = asyncio.run(_open_source(settings, into))
    period = parse_period(settings.timezone)
    if not source.view.estimate_row_count(SAMPLES, Selection(period=period)):
        raise HubbubError("the namespace has no archived sample in that period")
    if out:
        directory = OutputDirectory(out, output_format, districts, period, settings)
        periods = directory.get_periods()
        context = add_context(TimeRange(min(periods).start_ms, period.end_ms))
        replay = Replay(source.read_batches(context), settings)
        results = (replay.compute_results(time_range, districts) for time_range in periods)
        directory.write_results(replay.rejected, *results)
    else:
        with show_progress("Processing") as set_progress:
            count = asyncio.run(reprocess_into_namespace(source, period, settings, set_progress))
        click.echo(f"Processed {count:,} samples in namespace {into}.")


async def _open_source(given: Settings, into: str | None) -> tuple[ArchivedSamples, Settings]:
    async with open_store(given) as store:
        namespace = await NamespaceRepository(store).require_namespace(given.namespace)
        overrides: dict[str, object] = {"namespace": into} if into else {}
        if namespace.history_path and "data_directory" not in given.model_fields_set:
            overrides["data_directory"] = namespace.history_path.parent
        return await ArchivedSamples.open(store), override_config(
            namespace.config, given, overrides
        )
