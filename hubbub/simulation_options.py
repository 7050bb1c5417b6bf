"""The options that `hubbub simulate` and `hubbub demo` share: the fleet, the seed, the scenario."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

import click
from click.core import ParameterSource

lazy from simulator import CityPlan, Simulation
lazy from simulator.scenario import Scenario, read_scenario
lazy from stream_processor.model.localtime import DAY_MS


def add_scenario_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add the options that a command receives as `seed` and `scenario` (a name or a path)."""
    seed_option = click.option(
        "--seed", type=click.IntRange(0), default=0, help="The simulation's random seed."
    )
    scenario_option = click.option(
        "--scenario",
        metavar="FILE",
        help="A TOML scenario, or a shipped one: closed-road, concert, mall, mixed-fleet, outage, "
        "roadworks or shift-workers.",
    )
    return seed_option(scenario_option(function))


def is_option_given(name: str) -> bool:
    """Return whether the current command's parameter `name` has a value other than by default."""
    return click.get_current_context().get_parameter_source(name) != ParameterSource.DEFAULT


def load_scenario(name_or_path: str, **options: Any) -> Scenario:
    """Read a scenario. Those of `options` that the command line gives override its keys."""
    overrides = {name: value for name, value in options.items() if is_option_given(name)}
    return read_scenario(name_or_path).model_copy(update=overrides)


def build_simulation(scenario: Scenario, plan: CityPlan, start: datetime) -> tuple[Simulation, int]:
    """Return the simulation of `scenario` from the local time `start`, and its end in Unix ms."""
    start_ms = round(start.timestamp() * 1000)
    plan = scenario.build_plan(plan, start)
    simulation = Simulation(scenario.phones, scenario.seed, start_ms, plan)
    return simulation, start_ms + round(scenario.days * DAY_MS)
