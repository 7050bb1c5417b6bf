"""Time `hubbub replay`, including start-up, on GeoLife against trackintel and on simulations."""

import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from benchmarks.timing import compare_timings, parse_arguments

HUBBUB = [sys.executable, "-m", "hubbub"]


def measure_command(*command: object) -> str:
    """Run `command`, and return its elapsed time, peak memory and first line of output."""
    start_s = time.perf_counter()
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)
    _, status, usage = os.wait4(child.pid, 0)
    if status or child.stdout is None:
        sys.exit(f"{command} failed")
    usage_text = f"{time.perf_counter() - start_s:.2f} s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB"
    return f"{usage_text}; {child.stdout.readline().strip()}"


def compare_on_geolife(archive: Path, directory: Path, round_count: int) -> None:
    with zipfile.ZipFile(archive) as zip_file:
        zip_file.extractall(directory)
    commands = {
        "hubbub": [*HUBBUB, "replay", directory / "Data", "--out", directory / "out"],
        "trackintel": [
            sys.executable,
            "-m",
            "benchmarks.peers.trackintel_stays",
            directory / "Data",
        ],
    }
    implementations = {
        name: lambda name=name: print(f"  {name}: {measure_command(*commands[name])}")
        for name in commands
    }
    compare_timings("GeoLife, wall time", implementations, round_count, time.perf_counter)


def main() -> None:
    arguments = parse_arguments(__doc__)
    # The first run is a warm-up. Some phones are inactive, so 1,240 send the samples of 1,000.
    sizes = [(10, 1), (10, 1), (1240, 1), (12_400, 1), (2460, 30)]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for phone_count, day_count in sizes[: 3 if arguments.quick else None]:
            samples_path = directory / "city.csv"
            size_options = ["--phones", phone_count, "--days", day_count, "--start", "2026-03-02"]
            measure_command(*HUBBUB, "simulate", *size_options, "--out", samples_path)
            summary = measure_command(*HUBBUB, "replay", samples_path, "--out", directory / "out")
            print(f"{phone_count:,} phones, {day_count} days: {summary}", flush=True)
        if arguments.data:
            compare_on_geolife(
                arguments.data / "geolife/geolife.zip", directory, 1 if arguments.quick else 3
            )


if __name__ == "__main__":
    main()
