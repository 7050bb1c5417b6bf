"""`hubbub replay`: processes recordings offline, or sends them to a running deployment."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
lazy import asyncio

import click

from hubbub.console import show_progress
from hubbub.file_options import add_read_options
from hubbub.input_summary import InputSummary
from hubbub.options import is_server_option_given, pass_settings
from hubbub.param_types import FiniteFloatRange
from hubbub.result_files import OutputDirectory, add_result_options
from hubbub.station_options import add_station_options
lazy from edge_agent.delivery import deliver
lazy from hubbub.playback_input import read_playback
lazy from hubbub.target_namespace import select_target_namespace
lazy from stream_processor.app.connections import open_log
lazy from stream_processor.batch.playback import Playback
lazy from stream_processor.batch.replay import Replay
lazy from stream_processor.formats import ReadOptions, read_batches
lazy from stream_processor.model.districts import District
lazy from stream_processor.model.time_range import TimeRange
lazy from stream_processor.settings import Settings


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), help="The output directory."
)
@click.option(
    "--speed",
    type=FiniteFloatRange(0, min_open=True),
    help="Send at this multiple of real time. Defaults to as fast as possible.",
)
@click.option(
    "--shift-to-now",
    is_flag=True,
    help="Shift the times by whole days, so that the replay ends within the last 24 hours.",
)
@pass_settings("mqtt", "kafka", "redis")
@add_station_options
@add_read_options
@add_result_options
def command(
    settings: Settings,
    options: ReadOptions,
    period: TimeRange,
    paths: tuple[Path, ...],
    out: Path | None,
    speed: float | None,
    shift_to_now: bool,
    output_format: str,
    districts: Sequence[District] | None,
) -> None:
    """Run recordings through the pipeline, into a directory or a running deployment.

    PATHS are files or directories in any supported format, with rows in any order.

    \b
    Examples:
      hubbub replay Records.json --out results
      hubbub replay noise.csv track.gpx --device volunteer-7 --out results
      hubbub replay recording --mqtt mqtt://operator:SECRET@localhost --speed 60 --shift-to-now
    """
    servers = [server for server in ("mqtt", "kafka", "redis") if is_server_option_given(server)]
    if bool(out) == bool(servers):
        raise click.UsageError("give either --out DIR, or --mqtt, --kafka or --redis")
    if out:
        if speed or shift_to_now:
            raise click.UsageError("--speed and --shift-to-now require a server, not --out")
        directory = OutputDirectory(out, output_format, districts, period, settings)
        _replay_to_directory(paths, options, directory)
        return

    playback = read_playback(paths, options, period, speed)
    if shift_to_now:
        playback = playback.shift_to_now(settings.timezone)
    (_send_to_broker if "mqtt" in servers else _append_to_log)(playback, settings)


def _replay_to_directory(
    paths: Sequence[Path], options: ReadOptions, directory: OutputDirectory
) -> None:
    summary = InputSummary()
    with show_progress("Replaying") as set_progress:
        batches = read_batches(paths, options, lambda fraction: set_progress(fraction / 2))
        replay = Replay(summary.observe_batches(batches), directory.settings)
        set_progress(0.7)
        results = [
            replay.compute_results(period, directory.districts)
            for period in directory.get_periods()
        ]
    results[0] = replace(results[0], summary=results[0].summary | summary.build_fields())
    click.echo(summary.format_devices())
    directory.write_results(replay.rejected, *results)
    summary.require_input()


def _send_to_broker(playback: Playback, settings: Settings) -> None:
    namespace = select_target_namespace(settings)
    with show_progress("Sending") as set_progress:
        delivery = deliver(
            settings.mqtt,
            chain.from_iterable(playback.generate_chunks(set_progress)),
            namespace=namespace,
        )
    rejected_count = delivery.refused.total()
    click.echo(f"The bridge stored {delivery.stored:,} samples and rejected {rejected_count:,}.")
    for reason, count in delivery.refused.most_common(3):
        click.echo(f"Rejected {count:,}: {reason}", err=True)
    if playback.commands:
        click.echo(
            f"{len(playback.commands):,} corrections and calibration overrides were not sent;"
            " use --kafka or --redis to include them.",
            err=True,
        )


def _append_to_log(playback: Playback, settings: Settings) -> None:
    async def append_records() -> None:
        async with open_log(settings) as log:
            with show_progress("Sending") as set_progress:
                await playback.append_to_log(log, set_progress)

    asyncio.run(append_records())
    click.echo(f"The log stored {len(playback.samples):,} samples.")
