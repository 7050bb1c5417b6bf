"""Time `hubbub.analyze` against trackintel's stays, legs, trips and modes on GeoLife.

Both use their default parameters. The times are CPU seconds of all threads, after a warm-up.
`analyze` also computes its other tables, such as places, daily mobility and POIs.
"""

import tempfile
import warnings
import zipfile
from pathlib import Path
from typing import Any

import trackintel

import hubbub
from benchmarks.timing import compare_timings, parse_arguments

QUICK_FILE_COUNT = 20


def run_trackintel(fixes: Any) -> tuple[Any, Any, Any]:
    """Return the stays, the legs with their modes, and the trips."""
    fixes, stays = fixes.generate_staypoints()
    stays = stays.create_activity_flag()
    fixes, legs = fixes.generate_triplegs(stays)
    stays, legs, trips = trackintel.preprocessing.generate_trips(stays, legs)
    return stays, legs.predict_transport_mode(), trips


def read_with_trackintel(directory: Path) -> Any:
    return trackintel.io.read_geolife(str(directory))[0]


def compare_on_geolife(directory: Path, round_count: int) -> None:
    samples, fixes = hubbub.read(directory), read_with_trackintel(directory)
    row_counts = {}

    def run_hubbub(source: Any) -> None:
        analysis = hubbub.analyze(source)
        row_counts["Hubbub"] = len(analysis.stays), len(analysis.legs), len(analysis.trips)

    def run_peer(peer_fixes: Any) -> None:
        row_counts["trackintel"] = tuple(map(len, run_trackintel(peer_fixes)))

    compare_timings(
        f"GeoLife, {len(samples):,} fixes in a frame",
        {"Hubbub": lambda: run_hubbub(samples), "trackintel": lambda: run_peer(fixes)},
        round_count,
    )
    compare_timings(
        "GeoLife, from files",
        {
            "Hubbub": lambda: run_hubbub(directory),
            "trackintel": lambda: run_peer(read_with_trackintel(directory)),
        },
        round_count,
    )
    for name, (stay_count, leg_count, trip_count) in row_counts.items():
        print(f"{name} found {stay_count:,} stays, {leg_count:,} legs and {trip_count:,} trips")


def main() -> None:
    arguments = parse_arguments(__doc__)
    if arguments.data is None:
        print("The comparison with trackintel needs --data.")
        return
    warnings.filterwarnings("ignore", module="trackintel|pandas")
    with (
        tempfile.TemporaryDirectory() as directory,
        zipfile.ZipFile(arguments.data / "geolife/geolife.zip") as archive,
    ):
        names = sorted(name for name in archive.namelist() if name.endswith(".plt"))
        archive.extractall(directory, names[: QUICK_FILE_COUNT if arguments.quick else None])
        compare_on_geolife(Path(directory) / "Data", 1 if arguments.quick else 2)


if __name__ == "__main__":
    main()
