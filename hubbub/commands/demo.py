"""`hubbub demo`: runs every role in one process, on a simulated fleet or a recording."""

from collections.abc import Set
from pathlib import Path

import click

from hubbub.city_options import add_city_options
from hubbub.file_options import add_period_options, add_read_options
from hubbub.options import is_server_option_given, pass_settings
from hubbub.param_types import FiniteFloatRange
from hubbub.simulation_options import add_scenario_options, is_option_given, load_scenario
from stream_processor.runtime.playback_clock import DEFAULT_SPEED, MAX_SPEED
lazy from hubbub.demo import Demo
lazy from hubbub.demo_sources import (
    DemoSource,
    create_live_fleet,
    create_recording_feed,
    create_scenario_feed,
)
lazy from hubbub.signals import run_until_signal
lazy from simulator import CityPlan
lazy from stream_processor.formats import ReadOptions
lazy from stream_processor.model.time_range import TimeRange
lazy from stream_processor.settings import Settings

PORT_RANGE = click.IntRange(1, 65535)
SIMULATION_OPTIONS = {
    "phones",
    "seed",
    "scenario",
    "centre",
    "radius_m",
    "area",
    "venues",
    "sources",
}
RECORDING_OPTIONS = {
    "device",
    "columns",
    "date_order",
    "encoding",
    "input_timezone",
    "start",
    "end",
}


@click.command(context_settings={"show_default": True})
@click.argument(
    "paths", nargs=-1, metavar="[RECORDING]...", type=click.Path(exists=True, path_type=Path)
)
@click.option("--port", type=PORT_RANGE, default=8000, help="The dashboard's port.")
@click.option(
    "--mqtt-port", type=PORT_RANGE, help="The broker's port.  [default: 1883, or a free one]"
)
@click.option(
    "--phones", type=click.IntRange(0), default=300, help="The number of simulated phones."
)
@add_scenario_options
@click.option(
    "--speed",
    type=FiniteFloatRange(0, MAX_SPEED, min_open=True),
    default=DEFAULT_SPEED,
    help="Play a recording or a scenario at this multiple of real time.",
)
@click.option("--seconds", type=FiniteFloatRange(0), help="Stop after this many seconds.")
@pass_settings("redis")
@add_read_options
@add_period_options
@add_city_options
def command(
    settings: Settings,
    plan: CityPlan,
    options: ReadOptions,
    period: TimeRange,
    paths: tuple[Path, ...],
    port: int,
    mqtt_port: int | None,
    phones: int,
    seed: int,
    scenario: str | None,
    speed: float,
    seconds: float | None,
) -> None:
    """Run all of Hubbub on a simulated city or a recording, with no server installed.

    By default it simulates the past 24 hours at full speed and then continues in real time. A
    RECORDING, in any format that `replay` reads, or a --scenario plays on its own clock. The demo
    listens on loopback only, and accepts anonymous MQTT clients. Results are stored in memory, or
    in the server that --redis names.

    \b
    Examples:
      hubbub demo
      hubbub demo --phones 1000 --centre 45.76,4.84
      hubbub demo --scenario concert
      hubbub demo week.csv --speed 60
    """
    source: DemoSource
    if paths:
        _reject_options(SIMULATION_OPTIONS, "does not apply to a RECORDING")
        source = create_recording_feed(paths, options, period, speed)
    else:
        _reject_options(RECORDING_OPTIONS, "requires a RECORDING")
        if scenario:
            script = load_scenario(scenario, phones=phones, seed=seed)
            source = create_scenario_feed(script, plan, speed)
        else:
            _reject_options({"speed"}, "requires a RECORDING or --scenario")
            source = create_live_fleet(phones, seed, plan)
    uses_redis = is_server_option_given("redis")
    run_until_signal(Demo(settings, source, port, mqtt_port, seconds, uses_redis).run)


def _reject_options(names: Set[str], reason: str) -> None:
    for parameter in click.get_current_context().command.params:
        if parameter.name in names and is_option_given(parameter.name):
            raise click.UsageError(f"{parameter.opts[0]} {reason}")
