"""`hubbub evaluate coverage`."""

from dataclasses import replace
from pathlib import Path

import click
lazy import polars as pl

from hubbub.city_options import EXISTING_FILE, add_city_options
from hubbub.console import show_progress, show_table
from hubbub.file_options import parse_datetime
from hubbub.options import pass_settings
lazy from simulator import CityPlan, Simulation, read_area
lazy from stream_processor.evaluation.coverage import evaluate_coverage
lazy from stream_processor.model.localtime import DAY_MS
lazy from stream_processor.model.time_range import TimeRange
lazy from stream_processor.settings import Settings
lazy from stream_processor.settings.timezone import apply_default_timezone

DEFAULT_START_DATE = "2026-03-02"  # A Monday.


def _parse_fleet_sizes(
    _context: click.Context, _parameter: click.Parameter, text: str
) -> list[int]:
    try:
        return sorted({int(size) for size in text.split(",")})
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list such as 100,300,1000") from None


@click.command(context_settings={"show_default": True})
@click.argument("path", type=EXISTING_FILE, required=False)
@click.option(
    "--phones",
    default="100,300,1000",
    callback=_parse_fleet_sizes,
    help="The fleet sizes, comma-separated.",
)
@click.option(
    "--days", type=click.IntRange(1, 366), default=7, help="The number of days to simulate."
)
@click.option(
    "--start", metavar="TIME", default=DEFAULT_START_DATE, help="The start of the simulation."
)
@click.option("--seed", type=click.IntRange(0), default=0, help="The simulation's random seed.")
@pass_settings()
@add_city_options
def command(
    settings: Settings,
    plan: CityPlan,
    path: Path | None,
    phones: list[int],
    days: int,
    start: str,
    seed: int,
) -> None:
    """Estimate how many phones a city needs, by scoring the maps of simulated fleets.

    PATH, like --area, is a GeoJSON file of the city's area.

    \b
    Examples:
      hubbub evaluate coverage
      hubbub evaluate coverage lyon.geojson --phones 500,2000 --days 14
    """
    plan = replace(plan, area=read_area(path) if path else plan.area, design_phone_count=phones[-1])
    settings = apply_default_timezone(settings, plan.timezone)
    start_ms = round(parse_datetime(start, plan.timezone).timestamp() * 1000)
    period = TimeRange(start_ms, start_ms + days * DAY_MS)
    fleets = [Simulation(size, seed, start_ms, plan) for size in phones]

    city = fleets[0].city
    street_truth = fleets[0].compute_street_truth(period.start_ms, period.end_ms)
    truth = street_truth.get_cells(settings.noise.h3_resolution)

    rows = []
    with show_progress("Simulating") as advance:
        for size, fleet in zip(phones, fleets, strict=True):
            rows.append(
                evaluate_coverage(fleet, truth, period, settings).select(
                    pl.lit(size).alias("phones"), pl.all()
                )
            )
            advance(sum(phones[: len(rows)]) / sum(phones))
    show_table(
        f"The map of {city.outline.area / 1e6:.1f} km² after {days} days", pl.concat(rows), 2
    )
