"""`hubbub evaluate recruitment`."""

from pathlib import Path

import click

from hubbub.city_options import EXISTING_FILE
from hubbub.console import show_table
from hubbub.options import add_settings_options
from hubbub.param_types import FiniteFloatRange
lazy from stream_processor.evaluation.recruitment import (
    compare_recruitment_methods,
    generate_random_pools,
    parse_pool,
)
lazy from stream_processor.formats.tables import read_table


@click.command(context_settings={"show_default": True})
@click.argument("path", type=EXISTING_FILE, required=False)
@click.option(
    "--budget", type=FiniteFloatRange(0, 1e15), default=100.0, help="The budget of each pool."
)
@click.option(
    "--rounds", type=click.IntRange(1), default=20, help="The number of pools of each size."
)
@click.option("--seed", type=click.IntRange(0), default=0, help="The random seed of the pools.")
@add_settings_options
def command(path: Path | None, budget: float, rounds: int, seed: int) -> None:
    """Compare the recruitment methods with each other and with an independent optimum.

    PATH is a table of workers, with `quality` and `cost`. Without it, random pools are generated
    with 50 to 200 workers, as in the paper.

    \b
    Examples:
      hubbub evaluate recruitment
      hubbub evaluate recruitment workers.csv --budget 500
    """
    if path:
        pool = parse_pool(read_table(path))
        pools = {len(pool.cost): [pool]}
    else:
        pools = generate_random_pools(rounds, seed)
    outcomes, curves = compare_recruitment_methods(pools, budget)
    show_table(f"Recruitment on a budget of {budget:g}", outcomes, 4)
    show_table("Fraction of the optimum, by generation", curves, 4, ("generation", "of_optimum"))
