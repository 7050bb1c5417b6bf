"""`hubbub simulate`: writes a simulated fleet's samples to a file or a broker."""

import math
import time
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import click

from hubbub.city_options import add_city_options
from hubbub.console import show_progress
from hubbub.file_options import parse_datetime
from hubbub.options import is_server_option_given, pass_settings
from hubbub.param_types import FiniteFloatRange
from hubbub.simulation_options import add_scenario_options, build_simulation, load_scenario
lazy from edge_agent.schema import MAX_FUTURE_OFFSET_S, MIN_TIME_S
lazy from hubbub.load_test import check_load_test, run_load_test
lazy from hubbub.target_namespace import select_target_namespace
lazy from simulator import CityPlan, Simulation, run_fleet
lazy from simulator.files import write_indoor_samples, write_samples, write_truth
lazy from stream_processor.model.localtime import DAY_MS
lazy from stream_processor.settings import Settings


@click.command(context_settings={"show_default": True})
@click.option(
    "--phones", type=click.IntRange(1), default=300, help="The number of simulated phones."
)
@click.option(
    "--days", type=FiniteFloatRange(0, 3660), default=1.0, help="The simulated duration in days."
)
@add_scenario_options
@click.option("--start", metavar="TIME", help="The start time. Defaults to --days ago.")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .csv or .jsonl file, plain or with .gz, or a .parquet file.",
)
@click.option(
    "--truth",
    type=click.Path(file_okay=False, path_type=Path),
    help="A directory for the ground truth.",
)
@click.option(
    "--speed",
    type=FiniteFloatRange(0, min_open=True),
    help="Send at this multiple of real time. Defaults to as fast as the bridge acknowledges.",
)
@click.option("--live", is_flag=True, help="Reach the current time, then continue until Ctrl-C.")
@click.option(
    "--load-test",
    is_flag=True,
    help="Give each phone its own connection and account, and report the ack latency.",
)
@pass_settings("mqtt", "redis")
@add_city_options
def command(
    settings: Settings,
    plan: CityPlan,
    phones: int,
    days: float,
    seed: int,
    scenario: str | None,
    start: str | None,
    out: Path | None,
    truth: Path | None,
    speed: float | None,
    live: bool,
    load_test: bool,
) -> None:
    """Simulate a city's phones, into a file or a broker.

    \b
    Examples:
      hubbub simulate --phones 300 --days 7 --start 2026-03-02 --out week.csv --truth truth
      hubbub simulate --centre 45.76,4.84 --radius-m 1500 --out lyon.parquet
      hubbub simulate --scenario concert --out concert.csv
      hubbub simulate --phones 10000 --mqtt mqtt://operator:SECRET@localhost --live
    """
    is_broker_target = is_server_option_given("mqtt") or (
        not out and "mqtt" in settings.model_fields_set
    )
    if bool(out) == is_broker_target:
        raise click.UsageError("give either --out FILE or --mqtt URL")
    if out and (speed or live or load_test):
        raise click.UsageError("--speed, --live and --load-test require --mqtt")
    if speed and not math.isfinite(speed):
        raise click.UsageError("--speed must be finite; omit it to send as fast as possible")
    script = load_scenario(scenario, phones=phones, days=days, seed=seed) if scenario else None
    if script:
        phones, days = script.phones, script.days
    if not (days > 0 or (live and days == 0)):
        raise click.UsageError("--days must be more than 0, except with --live")
    now_ms, duration_ms = int(time.time()) * 1000, round(days * DAY_MS)
    start_ms = now_ms - duration_ms
    if start:
        start_ms = round(parse_datetime(start, plan.timezone).timestamp() * 1000)
    elif script:
        start_ms = round(script.get_default_start(plan.timezone).timestamp() * 1000)
    end_ms = now_ms if live else start_ms + duration_ms
    if start_ms < MIN_TIME_S * 1000:
        raise click.UsageError("samples from before the year 2000 would be rejected")
    if max(start_ms, end_ms) > now_ms + MAX_FUTURE_OFFSET_S * 1000:
        raise click.UsageError("samples more than a day in the future would be rejected")

    if script:
        local_start = datetime.fromtimestamp(start_ms / 1000, ZoneInfo(plan.timezone))
        simulation, _ = build_simulation(script, plan, local_start)
    else:
        simulation = Simulation(phones, seed, start_ms, plan)
    if load_test:
        check_load_test(simulation, settings)
    with show_progress("Simulating") as set_progress:

        def report_progress(simulated_ms: int) -> None:
            set_progress((simulated_ms - start_ms) / max(end_ms - start_ms, 1))

        if truth:
            write_truth(simulation, end_ms, truth, settings.noise.h3_resolution)
        if out:
            sample_count = write_samples(simulation, end_ms, out, report_progress)
            summary = f"Wrote {sample_count:,} samples of {phones:,} phones to {out}."
            for path in write_indoor_samples(simulation, end_ms, out):
                summary += f"\nWrote indoor samples to {path}."
        elif load_test:
            namespace, until_ms = select_target_namespace(settings), None if live else end_ms
            summary = run_load_test(
                simulation, settings, namespace, until_ms, speed, report_progress
            )
        else:
            delivery = run_fleet(
                simulation,
                settings.mqtt,
                namespace=select_target_namespace(settings),
                end_ms=None if live else end_ms,
                speed=speed,
                on_progress=report_progress,
            )
            summary = (
                f"The bridge stored {delivery.stored:,} samples of {phones:,} phones, "
                f"resends included, and rejected {delivery.refused.total():,}."
            )
    click.echo(summary)
    if names := ",".join(meter.name for meter in simulation.plan.meters):
        click.echo(f"To use the meters as stations, process with --set stations.public={names}")
