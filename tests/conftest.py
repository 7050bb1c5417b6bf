"""Hooks and fixtures shared by all tests."""

import contextlib
import os
import subprocess

import pytest
from hypothesis import settings

from deploy.servers import find_program
from tests.support.servers import Kafka, Mosquitto, Redis

pytest_plugins = ["tests.support.backends", "tests.support.web_fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_skip_in_ci((yield))


def fail_skip_in_ci(report):
    """Turn a skipped test or module into a failure if the variable CI is "true"."""
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"Tests must not be skipped in CI. {report.longrepr[-1]}"
    return report


@pytest.fixture(autouse=True)
def clear_settings_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("HUBBUB_")]:
        monkeypatch.delenv(name)


# The default `data_directory` is relative, and a history that one test leaves would be restored
# by the next.


@pytest.fixture(autouse=True, scope="module")
def module_working_directory(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("module")):
        yield


@pytest.fixture(autouse=True)
def working_directory(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


# These servers are shared by the whole session. A test that stops a server must start its own.


@pytest.fixture(scope="session")
def mosquitto(tmp_path_factory):
    with Mosquitto(tmp_path_factory.mktemp("mosquitto")) as server:
        yield server


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("kafka")) as server:
        yield server


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """A directory with a self-signed cert.pem for 127.0.0.1, and its key.pem."""
    if not find_program("openssl"):
        pytest.skip("openssl is not installed")
    directory = tmp_path_factory.mktemp("tls")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=t"
    extension = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command.split(), *extension], cwd=directory, check=True, capture_output=True)
    return directory
