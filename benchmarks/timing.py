"""The command-line options and timing functions that all benchmarks share."""

import argparse
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path


def create_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help="the directory of the public data sets")
    parser.add_argument("--quick", action="store_true", help="use small inputs, as a smoke test")
    return parser


def parse_arguments(description: str | None) -> argparse.Namespace:
    return create_parser(description).parse_args()


def compare_timings(
    title: str,
    implementations: Mapping[str, Callable[[], object]],
    round_count: int = 5,
    clock: Callable[[], float] = time.process_time,
) -> None:
    """Run each implementation once as a warm-up, then time them in alternation and print ratios.

    The first of `implementations` is the baseline of the ratios.
    """
    for run in implementations.values():
        run()
    times_s: dict[str, list[float]] = {name: [] for name in implementations}
    for _ in range(round_count):
        for name, run in implementations.items():
            start_s = clock()
            run()
            times_s[name].append(clock() - start_s)
    print_ratios(title, times_s)


def print_ratios(title: str, times_s: Mapping[str, Sequence[float]]) -> None:
    """Print each median time, and the per-round ratios of each entry's time to the first's."""
    (baseline_name, baseline_times_s), *peers = times_s.items()
    print(f"{title}\n  {baseline_name}: {statistics.median(baseline_times_s):.4g} s")
    for name, peer_times_s in peers:
        ratios = [
            peer_s / baseline_s
            for peer_s, baseline_s in zip(peer_times_s, baseline_times_s, strict=True)
        ]
        print(
            f"  {name}: {statistics.median(peer_times_s):.4g} s,"
            f" ratio {statistics.median(ratios):.2f}"
            f" ({min(ratios):.2f} to {max(ratios):.2f})"
        )
