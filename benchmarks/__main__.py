"""Run every benchmark except the fault suite. Each accepts --quick and --data."""

import subprocess
import sys

from benchmarks.timing import parse_arguments

BENCHMARK_NAMES = [
    "stays",
    "dbscan",
    "pois",
    "hierarchical",
    "device_stage",
    "bridge",
    "replay",
    "analyze",
    "interfaces",
    "large_json",
    "dashboard",
    "aged",
    "live",
]

parse_arguments(__doc__)
failed_names = []
for name in BENCHMARK_NAMES:
    print(f"\n== {name}", flush=True)
    if subprocess.call([sys.executable, "-m", f"benchmarks.{name}", *sys.argv[1:]]):
        failed_names.append(name)
sys.exit(f"Failed: {', '.join(failed_names)}" if failed_names else 0)
