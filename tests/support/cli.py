"""Runs the `hubbub` command as a child process."""

import os
import subprocess
import sys
import time

HUBBUB_COMMAND = [sys.executable, "-m", "hubbub"]


def run_hubbub(*arguments, env=None, succeeds=True):
    """Return the standard output or, if the command must fail (`succeeds=False`), its stderr.

    `env` adds environment variables. An unexpected exit status or a traceback fails the test.
    """
    result = subprocess.run(
        [*HUBBUB_COMMAND, *map(str, arguments)],
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert (result.returncode == 0) == succeeds, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result.stdout if succeeds else result.stderr


def wait_until(predicate, timeout_s=180):
    deadline = time.monotonic() + timeout_s
    while not predicate():
        assert time.monotonic() < deadline, f"the predicate is still false after {timeout_s} s"
        time.sleep(0.2)
