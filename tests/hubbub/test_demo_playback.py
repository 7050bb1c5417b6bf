"""Tests of `hubbub demo` on a recording and on a scenario."""

from contextlib import contextmanager
from datetime import UTC, datetime

import httpx
import polars as pl
import pytest
from click.testing import CliRunner

from deploy.servers import LOOPBACK, Process, find_free_port
from hubbub.cli import hubbub
from tests.support.cli import HUBBUB_COMMAND, wait_until
from tests.support.docs import read_commands


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextmanager
def start_demo(tmp_path, arguments):
    port = find_free_port()
    command = [*HUBBUB_COMMAND, *arguments, f"--port={port}", f"--mqtt-port={find_free_port()}"]
    with (
        Process(command, tmp_path / "log") as demo,
        httpx.Client(
            base_url=f"http://{LOOPBACK}:{port}/api/v1", trust_env=False, timeout=60
        ) as client,
    ):
        wait_until(lambda: "Ctrl-C stops" in demo.log.read_text())
        yield client
        assert demo.stop() == 0
    assert "Traceback" not in demo.log.read_text()


def get_properties(client, path):
    return [feature["properties"] for feature in client.get(path).json()["features"]]


def test_walk_through_of_the_docs_ends_with_the_results_of_a_replay(tmp_path):
    simulate_arguments, demo_arguments = read_commands("replay.md", "Walk-through")
    for arguments in (simulate_arguments, ["replay", "evening.csv", "--out", "results"]):
        assert CliRunner().invoke(hubbub, arguments, catch_exceptions=False).exit_code == 0
    expected_pois = sorted(pl.read_csv("results/pois.csv")["devices", "visits"].rows())
    expected_window_count = pl.read_csv("results/noise.csv")["start"].n_unique()
    assert len(expected_pois) > 0 < expected_window_count

    with start_demo(tmp_path, demo_arguments) as client:
        playback = client.put("/playback?paused=true").json()
        start_s = datetime(2026, 3, 2, 17, tzinfo=UTC).timestamp()
        assert (playback["state"], playback["speed"]) == ("paused", 60)
        assert start_s <= client.get("/overview").json()["now"] < start_s + 1800
        assert client.put("/playback?speed=0").status_code == 422
        client.put("/playback?paused=false&speed=10000")
        wait_until(lambda: client.get("/playback").json()["state"] == "ended")
        wait_until(lambda: len(client.get("/overview").json()["windows"]) == expected_window_count)
        wait_until(
            lambda: (
                sorted((poi["devices"], poi["visits"]) for poi in get_properties(client, "/pois"))
                == expected_pois
            )
        )
        assert client.get(client.base_url.join("/healthz")).status_code == 200


def test_scenario_plays_from_before_its_event_on_generated_streets(tmp_path):
    (tmp_path / "s.toml").write_text(
        "phones = 40\nstart = 2026-03-07\n[[meters]]\nname = 'roof'\n"
        "[[concerts]]\ntime = 09:00:00\nhours = 2\nattendance_share = 0.8"
    )
    with start_demo(tmp_path, ["demo", "--scenario=s.toml", "--speed=0.01"]) as client:
        shown_s = datetime(2026, 3, 7, 8, 30, tzinfo=UTC).timestamp()
        wait_until(lambda: client.get("/playback").json()["time"] > shown_s)
        assert client.get("/playback").json()["time"] < shown_s + 10
        basemap = client.get("/basemap").json()
        assert basemap["credit"] == "Simulated street network"
        assert "Larch Street" in [name for _, name, _ in basemap["lines"]]
        (station,) = client.get("/stations").json()["stations"]
        assert (station["station"], 45 < station["laeq_db"] < 85) == ("roof", True)
        client.put("/playback?speed=3600")
        wait_until(
            lambda: any(
                window["level_db"] > 90 for window in client.get("/overview").json()["windows"]
            )
        )


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("a.csv --phones 5", "--phones does not apply to a RECORDING"),
        ("a.csv --scenario concert", "--scenario does not apply to a RECORDING"),
        ("--from 2026-03-02", "--from requires a RECORDING"),
        ("--speed 5", "--speed requires a RECORDING or --scenario"),
        ("a.csv --speed 1e9", "--speed"),
        ("a.csv --from 2026-03-03", "no sample to play"),
        ("--scenario concert --phones 0", "from 1 to 200,000 phones"),
    ],
)
def test_invalid_options_are_rejected_with_a_reason(tmp_path, options, reason):
    (tmp_path / "a.csv").write_text("time,lat,lon\n2026-03-02T10:00Z,48.85,2.35\n")
    result = CliRunner().invoke(hubbub, ["demo", *options.split()])
    assert result.exit_code != 0
    assert reason in result.output + str(result.exception)
