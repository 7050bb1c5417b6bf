"""Time inserting one stay into 100,000 against incdbscan-rs, and into a million of equal density.

Hubbub's time includes the updated row of the POI table, with its outline and profiles. The peer's
includes the projection to meters and reading the new point's label.
"""

import os
import tempfile
import time
from collections.abc import Callable
from subprocess import PIPE, Popen

import numpy as np

from benchmarks.peer_environment import build_peer_command
from benchmarks.timing import compare_timings, parse_arguments, print_ratios
from stream_processor.analytics.poi import PoiIndex
from stream_processor.model.earth import METERS_PER_DEGREE
from stream_processor.model.localtime import DAY_MS, HOUR_MS
from stream_processor.model.records import E7, STAY_DTYPE, StayArray
from stream_processor.settings import Settings

DENSE_STAYS_PER_VENUE, SPARSE_STAYS_PER_VENUE = 333, 40  # the peer slows down as density increases
VENUE_SPACING_M, SCATTER_M, OUTLIER_FRACTION = 300, 10, 0.1
STAYS_PER_ROUND, ROUND_COUNT = 200, 5


def generate_stays(initial_count: int, stays_per_venue: int) -> StayArray:
    """Generate `initial_count` stays on the equator, plus those that the rounds insert."""
    rng = np.random.default_rng(0)
    count = initial_count + STAYS_PER_ROUND * (ROUND_COUNT + 1)
    venue_count = initial_count // stays_per_venue
    side_m = VENUE_SPACING_M * venue_count**0.5
    positions_m = rng.normal(rng.choice(rng.uniform(0, side_m, (venue_count, 2)), count), SCATTER_M)
    is_outlier = rng.random(count) < OUTLIER_FRACTION
    positions_m[is_outlier] = rng.uniform(0, side_m, (is_outlier.sum(), 2))
    stays = np.zeros(count, STAY_DTYPE)
    stays["lat_e7"], stays["lon_e7"] = positions_m.T / METERS_PER_DEGREE * E7
    stays["device"] = rng.integers(initial_count // 20, size=count)
    stays["start"] = (
        rng.integers(20_000, 20_090, count) * DAY_MS + rng.uniform(8, 20, count) * HOUR_MS
    )
    stays["end"] = stays["start"] + rng.uniform(0.2, 2, count) * HOUR_MS
    stays["laeq_db"], stays["indoor"] = rng.normal(60, 5, count), 0.9
    return stays


def build_round_runner(
    insert_stay: Callable[[StayArray], object], stays: StayArray
) -> Callable[[], None]:
    """Return a function that inserts the next `STAYS_PER_ROUND` stays, one at a time."""
    rows = iter(range(len(stays)))

    def run_round() -> None:
        for _, row in zip(range(STAYS_PER_ROUND), rows, strict=False):
            insert_stay(stays[row : row + 1])

    return run_round


def prepare_hubbub(stays: StayArray, initial_count: int) -> tuple[Callable[[], None], int]:
    """Index the first `initial_count` stays, and return the round function and the POI count."""
    index = PoiIndex(Settings())
    start_s = time.process_time()
    index.put_stays(stays[:initial_count])
    table, _ = index.collect_changes()
    cpu_s = time.process_time() - start_s
    print(f"{initial_count:,} stays at once: {len(table):,} POIs in {cpu_s:.2f} s")

    def insert_stay(stay: StayArray) -> object:
        index.put_stays(stay)
        return index.collect_changes()

    return build_round_runner(insert_stay, stays[initial_count:]), len(table)


def compare_with_incdbscan(title: str, stays: StayArray, initial_count: int) -> None:
    """Alternate rounds of Hubbub and of the peer's process, each timed by its own CPU clock."""
    run_round, poi_count = prepare_hubbub(stays, initial_count)
    times_s: dict[str, list[float]] = {"hubbub": [], "incdbscan-rs": []}
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, stays)
        arguments = (
            file.name,
            initial_count,
            Settings().pois.effective_radius_m,
            METERS_PER_DEGREE / E7,
        )
        command = build_peer_command("incremental_dbscan", *arguments)
        with Popen(command, stdin=PIPE, stdout=PIPE, text=True) as peer:
            cluster_count = int(peer.stdout.readline())
            assert abs(poi_count - cluster_count) < 0.15 * cluster_count, (poi_count, cluster_count)
            for _ in range(ROUND_COUNT + 1):
                start_s = time.process_time()
                run_round()
                times_s["hubbub"].append(time.process_time() - start_s)
                print(STAYS_PER_ROUND, file=peer.stdin, flush=True)
                times_s["incdbscan-rs"].append(float(peer.stdout.readline()))
    # Round 0 is a warm-up.
    print_ratios(title, {name: times[1:] for name, times in times_s.items()})


def main() -> None:
    # With more threads, the peer spends CPU time on busy-waiting.
    os.environ["RAYON_NUM_THREADS"] = "1"
    initial_count = 10_000 if parse_arguments(__doc__).quick else 100_000
    for stays_per_venue in (DENSE_STAYS_PER_VENUE, SPARSE_STAYS_PER_VENUE):
        stays = generate_stays(initial_count, stays_per_venue)
        title = (
            f"{STAYS_PER_ROUND} stays, one at a time, into {initial_count:,}"
            f" with {stays_per_venue} per venue"
        )
        compare_with_incdbscan(title, stays, initial_count)
    runners = {
        f"into {size:,}": prepare_hubbub(generate_stays(size, DENSE_STAYS_PER_VENUE), size)[0]
        for size in (initial_count, 10 * initial_count)
    }
    compare_timings(f"{STAYS_PER_ROUND} stays into ten times as many", runners, ROUND_COUNT)


if __name__ == "__main__":
    main()
