"""Time `hubbub.detect_stays` against fastmob's `stay_locations`, both with default parameters.

The inputs are 2 million simulated fixes of 1,000 devices, in three row orders and as pandas, and
GeoLife if --data is given. fastmob ignores accuracies, whereas Hubbub uses them where they exist.
"""

from functools import partial
from typing import Any

import polars as pl
from fastmob.preprocessing import stay_locations

import hubbub
from benchmarks.city import START_MS
from benchmarks.timing import compare_timings, parse_arguments
from simulator import Simulation
from stream_processor.model.localtime import DAY_MS

COLUMNS = ("device", "time", "lat", "lon", "accuracy_m")

detect_fastmob_stays = partial(
    stay_locations, uid_col="device", datetime_col="time", lat_col="lat", lng_col="lon"
)


def compare_detectors(title: str, fixes: Any) -> None:
    hubbub_stays, peer_stays = hubbub.detect_stays(fixes), detect_fastmob_stays(fixes)
    devices = set(hubbub_stays["device"]), set(peer_stays["device"])
    if devices[0] != devices[1]:
        raise SystemExit(f"{title}: Hubbub and fastmob found stays for different devices")
    compare_timings(
        f"{title}: {len(fixes):,} fixes, {len(hubbub_stays):,} stays"
        f" ({len(peer_stays):,} by fastmob)",
        {
            "Hubbub": lambda: hubbub.detect_stays(fixes),
            "fastmob": lambda: detect_fastmob_stays(fixes),
        },
    )


def main() -> None:
    arguments = parse_arguments(__doc__)
    phone_count, fix_count = (100, 100_000) if arguments.quick else (1_000, 2_000_000)
    samples = Simulation(phone_count, 0, START_MS).samples(START_MS, START_MS + 10 * DAY_MS)
    by_time = samples.select(COLUMNS).sort("time").head(fix_count).rechunk()
    by_device = by_time.sort("device", "time")
    compare_detectors("Stays, rows by device", by_device)
    compare_detectors("Stays, rows by device, pandas", by_device.to_pandas())
    compare_detectors("Stays, rows by time", by_time)
    compare_detectors("Stays, rows shuffled", by_time.sample(fraction=1, shuffle=True, seed=0))
    if arguments.data and not arguments.quick:
        geolife = hubbub.read(arguments.data / "geolife")
        compare_detectors("Stays, GeoLife", geolife.select(pl.col(COLUMNS[:-1])).rechunk())


if __name__ == "__main__":
    main()
