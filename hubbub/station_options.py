"""The options that register reference meters from a table. Apply them below `pass_settings`."""

import functools
from pathlib import Path
from typing import Any

import click
lazy from pydantic import ValidationError

from edge_agent.errors import HubbubError
from hubbub.file_options import Command
from hubbub.options import is_server_option_given
lazy from stream_processor.formats.tables import read_table
lazy from stream_processor.settings import Settings
lazy from stream_processor.settings.stations import StationSettings

TABLE_PATH = click.Path(exists=True, dir_okay=False, path_type=Path)


def _read_names(path: Path | None) -> tuple[str, ...]:
    if path is None:
        return ()
    table = read_table(path).rename(lambda name: name.strip().lower())
    if "device" not in table:
        raise HubbubError(f"{path} needs the column device")
    return tuple(map(str, table["device"].drop_nulls().unique()))


def add_station_options(function: Command) -> Command:
    """Add the options that extend `stations.private` and `stations.public`."""

    @click.option(
        "--stations",
        type=TABLE_PATH,
        help="A table whose column device names fixed reference meters, as stations.private does.",
    )
    @click.option(
        "--public-stations",
        type=TABLE_PATH,
        help="The same for stations.public. A file of the meters' samples is such a table.",
    )
    @functools.wraps(function)
    def command(
        settings: Settings, stations: Path | None, public_stations: Path | None, **arguments: Any
    ) -> None:
        if stations or public_stations:
            if any(map(is_server_option_given, ("mqtt", "kafka", "redis"))):
                raise click.UsageError("register a deployment's stations with `hubbub configure`")
            try:
                registered = StationSettings(
                    private=settings.stations.private + _read_names(stations),
                    public=settings.stations.public + _read_names(public_stations),
                )
            except ValidationError as error:
                raise HubbubError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
            settings = settings.model_copy(update={"stations": registered})
        function(settings=settings, **arguments)

    return command
