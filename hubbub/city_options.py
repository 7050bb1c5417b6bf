"""Command options that describe a geographic area or a simulated city."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
lazy from pydantic import ValidationError

from edge_agent.errors import HubbubError
from hubbub.file_options import parse_datetime, show_inferred_timezone
from hubbub.param_types import FiniteFloatRange
from hubbub.simulation_options import load_scenario
lazy from simulator import CityPlan, NoiseSource, Street, Venue, read_area
lazy from simulator.plan import MAX_LATITUDE, Position
lazy from simulator.venue_types import KIND_BY_OSM_CATEGORY
lazy from stream_processor.formats.osm import read_osm
lazy from stream_processor.formats.tables import read_table
lazy from stream_processor.model.osm import OsmExtract
lazy from stream_processor.settings import Settings
lazy from stream_processor.settings.timezone import has_timezone

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
COLUMN_ALIASES = {"latitude": "lat", "longitude": "lon", "lng": "lon", "long": "lon"}


def parse_position(_: object, __: object, text: str | None) -> tuple[float, float] | None:
    """Parse the value of a LAT,LON option, in degrees. This is a click callback."""
    if text is None:
        return None
    try:
        lat, lon = map(float, text.split(","))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not LAT,LON, such as 45.76,4.84") from None
    if not (abs(lat) <= 90 and abs(lon) <= 180):
        raise click.BadParameter(f"{text!r} is outside ±90,±180 degrees; latitude comes first")
    return lat, lon


def add_area_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add the options that a command receives as `centre`, `radius_m` and `area` (a path)."""
    for option in (
        click.option("--area", type=EXISTING_FILE, help="GeoJSON polygons, instead of a circle."),
        click.option(
            "--radius-m",
            type=FiniteFloatRange(0, min_open=True),
            help="The circle's radius in meters.",
        ),
        click.option(
            "--centre",
            "--center",
            metavar="LAT,LON",
            callback=parse_position,
            help="The center of a circular area.",
        ),
    ):
        function = option(function)
    return function


def add_city_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add the options that a command receives as `plan`. Apply it below `pass_settings`."""

    @add_area_options
    @click.option(
        "--venues", type=EXISTING_FILE, help="A table: lat, lon, and optionally category, kind."
    )
    @click.option(
        "--sources",
        type=EXISTING_FILE,
        help="A table: lat, lon, level_db at 10 m, and optionally start, end, from_hour, to_hour.",
    )
    @functools.wraps(function)
    def command(
        settings: Settings,
        centre: tuple[float, float] | None,
        radius_m: float | None,
        area: Path | None,
        venues: Path | None,
        sources: Path | None,
        **arguments: Any,
    ) -> None:
        if area and (centre or radius_m):
            raise click.UsageError("give either --area, or --centre and --radius-m")
        if (scenario := arguments.get("scenario")) and not (area or centre):
            centre = load_scenario(scenario).city.centre  # which decides the time zone
        extract = read_osm(settings.osm_path) if settings.osm_path else None
        plan = CityPlan(
            centre=centre,
            radius_m=radius_m,
            area=read_area(area) if area else None,
            venues=_read_rows(venues, Venue, settings.timezone) if venues else (),
            timezone=settings.timezone if has_timezone(settings) else "",
            streets=_convert_streets(extract) if extract else (),
            mapped_venues=_convert_venues(extract) if extract else (),
        )
        if sources:
            plan = replace(plan, sources=_read_rows(sources, NoiseSource, plan.timezone))
        if not has_timezone(settings):
            show_inferred_timezone(plan.timezone)
        function(settings=settings, plan=plan, **arguments)

    return command


def _convert_streets(extract: OsmExtract) -> list[Street]:
    return [Street(*row) for row in extract.streets.select(Street._fields).iter_rows()]


def _convert_venues(extract: OsmExtract) -> list[Venue]:
    """Return the venues whose category has a simulated kind."""
    venues = []
    for name, key, value, lat, lon in extract.venues[
        "name", "key", "category", "lat", "lon"
    ].rows():
        category = "office" if key == "office" else value
        if (kind := KIND_BY_OSM_CATEGORY.get(category)) and abs(lat) <= MAX_LATITUDE:
            label = category.replace("_", " ").capitalize()
            venues.append(Venue(lat=lat, lon=lon, category=label, kind=kind, name=name))
    return venues


def _read_rows[Row: Position](path: Path, model: type[Row], timezone: str) -> list[Row]:
    """Validate each row of the table at `path` as a `model`. Naive times are in `timezone`."""
    table = read_table(path).rename(lambda name: name.strip().lower())
    table = table.rename(lambda name: COLUMN_ALIASES.get(name, name))
    rows = []
    for row_number, cells in enumerate(table.iter_rows(named=True), 1):
        row = {name: value for name, value in cells.items() if value not in (None, "")}
        try:
            for name in row.keys() & {"start", "end"} & model.model_fields.keys():
                row[name] = parse_datetime(str(row[name]), timezone)
            rows.append(model.model_validate(row))
        except HubbubError as error:
            raise HubbubError(f"{path}, row {row_number}: {error}") from None
        except ValidationError as error:
            detail = error.errors()[0]
            raise HubbubError(
                f"{path}, row {row_number}, {detail['loc'][0]}: {detail['msg']}"
            ) from None
    if not rows:
        raise HubbubError(f"{path} has no rows")
    return rows
