"""`hubbub evaluate alerts`."""

from dataclasses import replace
lazy from datetime import UTC, datetime

import click

from hubbub.city_options import add_city_options
from hubbub.commands.evaluate.coverage import DEFAULT_START_DATE
from hubbub.console import show_table
from hubbub.file_options import parse_datetime
from hubbub.options import pass_settings
lazy from simulator import CityPlan, NoiseSource, Simulation
lazy from stream_processor.evaluation.alerts import plan_roadworks, score_alerts
lazy from stream_processor.model.localtime import DAY_MS
lazy from stream_processor.model.time_range import TimeRange
lazy from stream_processor.settings import Settings
lazy from stream_processor.settings.timezone import apply_default_timezone


@click.command(context_settings={"show_default": True})
@click.option("--phones", type=click.IntRange(1), default=2000, help="The number of phones.")
@click.option("--days", type=click.IntRange(1, 60), default=7, help="The number of baseline days.")
@click.option("--seed", type=click.IntRange(0), default=0, help="The simulation's random seed.")
@pass_settings()
@add_city_options
def command(settings: Settings, plan: CityPlan, phones: int, days: int, seed: int) -> None:
    """Count false alerts in a simulated city, then score the detection and location of roadworks.

    \b
    Examples:
      hubbub evaluate alerts
      hubbub evaluate alerts --phones 500 --set noise.alert_db=5
    """
    settings = apply_default_timezone(settings, plan.timezone)
    start_ms = round(parse_datetime(DEFAULT_START_DATE, plan.timezone).timestamp() * 1000)
    baseline_period = TimeRange(start_ms, start_ms + days * DAY_MS)
    day = TimeRange(baseline_period.end_ms, baseline_period.end_ms + DAY_MS)
    baseline_city = Simulation(phones, seed, start_ms, plan)
    venues = baseline_city.get_venues()
    roadworks = plan_roadworks(
        baseline_city, venues.filter(venues["indoor_share"] == 0), day, settings, seed
    )
    sources = [
        NoiseSource(
            lat=event.lat,
            lon=event.lon,
            level_db=event.level_db,
            start=datetime.fromtimestamp(event.start_ms / 1000, UTC),
            end=datetime.fromtimestamp(event.end_ms / 1000, UTC),
        )
        for event in roadworks
    ]
    roadworks_city = Simulation(
        phones, seed, start_ms, replace(plan, sources=[*plan.sources, *sources])
    )
    false_alert_table, detection_table = score_alerts(
        roadworks_city, roadworks, baseline_period, day, settings
    )
    show_table(f"False alerts in {days} baseline days", false_alert_table, 2)
    show_table("Roadworks 10 dB above normal, by the phones at the venue", detection_table, 1)
