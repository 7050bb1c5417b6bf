"""The `hubbub` commands, run as child processes."""

import csv
import json
import socket
import subprocess
import sys
import time
import uuid

import httpx
import paho.mqtt.publish
import pytest

from deploy.servers import Process, find_free_port
from hubbub.signals import DRAIN_TIMEOUT_S
from stream_processor.formats.output import write_table
from stream_processor.settings import load_settings
from tests.support.cli import HUBBUB_COMMAND, run_hubbub, wait_until
from tests.support.pipeline_harness import simulate_samples

EXPECTED_HEADERS = {
    "rejected": "file,line,reason",
    "stays": "device,start,end,lat,lon,samples,open,place,indoor,outdoor,private,public,"
    "environment,laeq_db",
    "places": "device,place,lat,lon,visits,role",
    "trips": "device,start,end,from_place,to_place,distance_m",
    "exposure": "device,date,laeq_db,lden_db,hours,indoor_db,outdoor_db,travel_db",
    "pois": "poi,lat,lon,devices,visits,category",
    "noise": "start,end,lat,lon,devices,outliers,level_db,calibrated_db",
    "noise_map": "cell,lat,lon,devices,laeq_db,l10_db,l50_db,l90_db,lden_db,lnight_db",
}


def read_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_replay_counts_every_row_and_writes_every_table(tmp_path):
    lines = [f"a,{1_700_000_000 + 300 * n},48.85,2.35" for n in reversed(range(13))]
    recording = tmp_path / "day.csv"
    recording.write_text("\n".join(["device,time,lat,lon", *lines, lines[0], "a,1700009000,0,0"]))
    run_hubbub("replay", recording, "--out", tmp_path, "--set", "timezone=America/Los_Angeles")

    summary = json.loads((tmp_path / "summary.json").read_text())
    assert [summary[key] for key in ("read", "accepted", "duplicates", "rejected")] == [
        15,
        13,
        1,
        1,
    ]
    assert [row["line"] for row in read_rows(tmp_path / "rejected.csv")] == ["16"]
    for name, header in EXPECTED_HEADERS.items():
        assert (tmp_path / f"{name}.csv").read_text().startswith(header)
    (stay,) = read_rows(tmp_path / "stays.csv")
    assert (stay["start"], stay["open"]) == ("2023-11-14T14:13:20-08:00", "true")
    assert (tmp_path / "report.html").stat().st_size > 0


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--set", "privacy.min_device=3"], "did you mean privacy.min_devices"),
        (["--set", "timezone=Mars/Olympus"], "not an IANA time zone"),
        (["--set", "namespace=*"], "setting namespace"),
    ],
)
def test_invalid_setting_is_reported_without_a_traceback(tmp_path, arguments, expected_message):
    assert expected_message in run_hubbub("export", "--out", tmp_path, *arguments, succeeds=False)


def test_option_overrides_variable_and_variable_overrides_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hubbub.toml").write_text('timezone = "Asia/Tokyo"\n[privacy]\nmin_devices = 7')
    assert load_settings().privacy.min_devices == 7
    monkeypatch.setenv("HUBBUB_PRIVACY_MIN_DEVICES", "8")
    assert load_settings().privacy.min_devices == 8
    settings = load_settings({"privacy.min_devices": "9"})
    assert (settings.privacy.min_devices, settings.timezone) == (9, "Asia/Tokyo")


def test_help_imports_no_slow_library():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "hubbub", "--help"],
        capture_output=True,
        text=True,
    )
    loaded_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in loaded_modules
    assert not loaded_modules & {"numpy", "polars", "pydantic"}


@pytest.mark.parametrize("backend", ["kafka", "redis"])
def test_recording_sent_twice_exports_the_offline_results_and_can_be_dropped(
    backend, request, redis, tmp_path
):
    recording, exported = tmp_path / "day.csv", tmp_path / "exported"
    write_table(simulate_samples(3, 2.5), recording)
    server_options = ["--redis", redis.url]
    if backend == "kafka":
        server_options += ["--kafka", request.getfixturevalue("kafka").url]
    namespace = uuid.uuid4().hex
    namespace_option = ["--set", f"namespace={namespace}"]
    timezone_option = ["--set", "timezone=Europe/Paris"]
    run_hubbub("replay", recording, "--out", tmp_path / "replayed", *timezone_option)
    for _ in range(2):
        run_hubbub("replay", recording, *server_options, *namespace_option)
    assert "holds no namespace" in run_hubbub(
        "export", "--out", exported, *server_options, *namespace_option, succeeds=False
    )

    def is_exported():
        subprocess.run(
            [*HUBBUB_COMMAND, "export", "--out", exported, *server_options, *namespace_option],
            check=False,
        )
        summary = exported / "summary.json"
        return summary.exists() and json.loads(summary.read_text())["read"] == 2 * len(
            simulate_samples(3, 2.5)
        )

    with Process(
        [*HUBBUB_COMMAND, "process", *server_options, *namespace_option, *timezone_option],
        tmp_path / "log",
    ) as processor:
        wait_until(is_exported)
        assert processor.stop() == 0
    for table_name in EXPECTED_HEADERS:
        file = f"{table_name}.csv"
        assert read_rows(exported / file) == read_rows(tmp_path / "replayed" / file)
    run_hubbub("drop", namespace, "--yes", "--no-broker", *server_options)
    assert "holds no namespace" in run_hubbub(
        "export", "--out", exported, *server_options, *namespace_option, succeeds=False
    )


def test_demo_serves_simulated_results_and_an_external_clients_stay(tmp_path):
    port, mqtt_port = find_free_port(), find_free_port()
    command = [
        *HUBBUB_COMMAND,
        "demo",
        "--port",
        str(port),
        "--mqtt-port",
        str(mqtt_port),
        "--phones",
        "80",
    ]
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}/api/v1", trust_env=False)
    with (
        Process(command, tmp_path / "log", {"HUBBUB_OPERATOR_TOKEN": "configured-token"}) as demo,
        client,
    ):
        wait_until(lambda: "Publish to" in demo.log.read_text())
        samples = [
            {"time": int(time.time()) - 300 * n, "lat": 48.85, "lon": 2.35, "accuracy_m": 10}
            for n in range(13)
        ]
        messages = [("hubbub/v1/mine/samples", json.dumps(sample), 1) for sample in samples]
        paho.mqtt.publish.multiple(messages, "127.0.0.1", mqtt_port)

        def get_stay_sample_counts():
            response = client.get(
                "/devices/mine/stays", headers={"Authorization": "Bearer configured-token"}
            )
            return [stay["samples"] for stay in response.json()]

        wait_until(lambda: get_stay_sample_counts() == [13])
        for view in ("/pois", "/noise"):
            wait_until(lambda view=view: client.get(view).json()["features"])
        assert demo.stop() == 0
    assert "configured-token" not in demo.log.read_text()


def test_demo_exits_while_a_client_has_not_completed_its_connection(tmp_path):
    mqtt_port = find_free_port()
    options = [f"--port={find_free_port()}", f"--mqtt-port={mqtt_port}", "--phones=0"]
    with Process([*HUBBUB_COMMAND, "demo", *options], tmp_path / "log") as demo:
        wait_until(lambda: "Publish to" in demo.log.read_text())
        with socket.create_connection(("127.0.0.1", mqtt_port)):
            assert demo.stop(DRAIN_TIMEOUT_S - 1) == 0


def test_demo_reports_a_port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert str(port) in run_hubbub(
            "demo", "--port", port, "--mqtt-port", find_free_port(), succeeds=False
        )
