"""The spool's durability, locking and version check."""

import json
import sqlite3
import subprocess
import sys

import pytest

from edge_agent.errors import HubbubError
from edge_agent.spool import Spool

WRITER_SCRIPT = """
import itertools, pathlib, sys
from edge_agent.spool import Spool
spool = Spool(pathlib.Path(sys.argv[1]))
for number in itertools.count():
    spool.add_samples([("a", {"time": 1.7e9 + number})])
    print(number, flush=True)
"""


def test_spooled_samples_survive_sigkill(tmp_path):
    command = [sys.executable, "-c", WRITER_SCRIPT, tmp_path / "spool"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        committed = [int(writer.stdout.readline()) for _ in range(30)]
        writer.kill()
        committed += map(int, writer.stdout.read().split())
    with Spool(tmp_path / "spool") as spool:
        payloads = spool.read_oldest_samples("a", 10**6).values()
        spooled = [json.loads(payload)["time"] - 1.7e9 for payload in payloads]
        assert spooled[: len(committed)] == committed
        assert spool.counts == {"a": len(spooled)}


def test_duplicate_is_ignored_and_removal_is_per_device(tmp_path):
    with Spool(tmp_path / "spool") as spool:
        added_counts = spool.add_samples([("a", {"time": 2, "n": 1}), ("a", {"time": 2, "n": 2})])
        spool.add_samples([("b", {"time": 2})])
        spool.remove_samples({"b": [2000, 3000]})
        assert dict(added_counts) == dict(spool.counts) == {"a": 1}
        assert spool.read_oldest_samples("a", 5) == {2000: b'{"time":2,"n":1}'}


def test_files_are_readable_only_by_their_owner(tmp_path):
    with Spool(tmp_path / "spool") as spool:
        spool.add_samples([("a", {"time": 1})])
        assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}


def test_unknown_version_is_rejected(tmp_path):
    with Spool(tmp_path / "spool"):
        pass
    database = sqlite3.connect(tmp_path / "spool")
    database.execute("PRAGMA user_version = 2")
    database.close()
    with pytest.raises(HubbubError, match="not a spool of version 1"):
        Spool(tmp_path / "spool")


def test_non_database_file_is_rejected_and_unchanged(tmp_path):
    (tmp_path / "notes").write_text("my notes\n" * 100)
    with pytest.raises(HubbubError, match="not a database"):
        Spool(tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "my notes\n" * 100


def test_open_spool_is_locked(tmp_path):
    with Spool(tmp_path / "spool"), pytest.raises(HubbubError, match="another agent"):
        Spool(tmp_path / "spool")
