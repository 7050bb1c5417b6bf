"""User-visible outputs equal their recorded copies, wording aside.

After an intended change, record them again with `UPDATE_GOLDEN=1 pytest tests/golden`.
"""

import json
import os
from pathlib import Path

import click
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hubbub.cli import hubbub as root_command
from stream_processor.settings import Settings
from tests.support.cli import run_hubbub
from tests.support.pipeline_harness import PipelineHarness, simulate_samples
from tests.support.web_server import start_web_server

GOLDEN_DIRECTORY = Path(__file__).parent / "outputs"
TABLES = [
    "stays",
    "places",
    "trips",
    "legs",
    "mobility",
    "exposure",
    "calibration",
    "pois",
    "noise",
    "noise_map",
]
WORDING_KEYS = {"description", "summary", "title", "help", "short_help"}


def assert_matches_golden(name, actual):
    path = GOLDEN_DIRECTORY / f"{name}.json"
    if os.environ.get("UPDATE_GOLDEN"):
        lines = (f"{json.dumps(key)}: {json.dumps(actual[key])}" for key in sorted(actual))
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    assert json.loads(json.dumps(actual)) == json.loads(path.read_text())


def remove_wording(value):
    if isinstance(value, dict):
        return {key: remove_wording(item) for key, item in value.items() if key not in WORDING_KEYS}
    return [remove_wording(item) for item in value] if isinstance(value, list) else value


@pytest.fixture(scope="module")
def replay_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("golden")
    simulation = "--phones=60", "--days=1.5", "--seed=3", "--start=2026-03-02"
    run_hubbub("simulate", *simulation, "--out", directory / "city.csv")
    run_hubbub(
        "replay", directory / "city.csv", "--out", directory, "--set", "timezone=Europe/Paris"
    )
    return directory


@pytest.mark.parametrize("table_name", TABLES)
def test_replay_tables(replay_directory, table_name):
    actual, golden = (path / f"{table_name}.csv" for path in (replay_directory, GOLDEN_DIRECTORY))
    if os.environ.get("UPDATE_GOLDEN"):
        actual.copy(golden)
    assert len(pl.read_csv(golden)) > 0
    assert_frame_equal(pl.read_csv(actual), pl.read_csv(golden), rel_tol=1e-9)


async def test_public_keys():
    harness = PipelineHarness(Settings(timezone="Europe/Paris"))
    await harness.send(simulate_samples(80, 1))
    await harness.query_caught_up_results()
    items = {
        f"{view}/{item_id}": json.loads(item)
        for view in ("pois", "cells", "noise", "alerts")
        for item_id, item in (await harness.store.read_hash(f"public:{view}")).items()
    }
    meta_fields = sorted(await harness.store.read_hash("public:meta"))
    assert_matches_golden("public_keys", items | {"meta": meta_fields})


async def test_openapi():
    harness = PipelineHarness()
    async with start_web_server(harness.store, harness.log, harness.settings) as client:
        document = remove_wording((await client.get("/openapi.json")).json())
    assert_matches_golden("openapi", document["paths"] | document["components"]["schemas"])


def describe_commands(command, path):
    """Yield each command's path, and the parameters that its `--help` shows."""
    context = click.Context(command)
    parameters = []
    for parameter in command.params:
        info = parameter.to_info_dict()
        names = info["opts"] if isinstance(parameter, click.Option) else parameter.nargs
        default = None if info["default"] is None else str(info["default"])
        parameters.append([names, info["required"], default, info["type"].get("choices")])
    yield path, parameters
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from describe_commands(command.get_command(context, name), f"{path} {name}")


def test_command_line():
    assert_matches_golden("command_line", dict(describe_commands(root_command, "hubbub")))
