"""`hubbub evaluate stations`."""

from pathlib import Path

import click

from edge_agent.errors import HubbubError
from hubbub.console import show_table
from hubbub.file_options import add_read_options
from hubbub.options import pass_settings
lazy from stream_processor.batch.replay import Replay
lazy from stream_processor.evaluation.station_alerts import count_station_alerts
lazy from stream_processor.formats import ReadOptions, read_batches
lazy from stream_processor.model.records import READING_DTYPE, concatenate_records
lazy from stream_processor.settings import Settings


@click.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.option("--by-month", is_flag=True, help="Also list each meter's alerts in each month.")
@pass_settings()
@add_read_options
def command(settings: Settings, options: ReadOptions, path: Path, by_month: bool) -> None:
    """Count the alerts of fixed meters, with every device in PATH as a public station.

    \b
    Examples:
      hubbub evaluate stations barcelona.csv.gz --set timezone=Europe/Madrid
      hubbub evaluate stations dublin.csv.gz --set timezone=Europe/Dublin --by-month
    """
    replay = Replay(read_batches([path], options), settings)
    readings = concatenate_records(replay.noise_history.readings, READING_DTYPE)
    if not len(readings):
        raise HubbubError(f"{path} contains no noise level with a position")
    months, stations, days = count_station_alerts(readings, replay.devices.names, settings)
    if by_month:
        show_table("Alerts by meter and month", months)
    show_table("Alerts by meter", stations, 1)
    show_table("The days, from 07:00, on which most meters alerted", days)
