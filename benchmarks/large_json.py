"""Replay a generated Google Records.json of 1 GB, and report the time and the peak memory."""

import json
import os
import random
import subprocess
import sys
import tempfile
import textwrap
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.timing import parse_arguments

GB = 10**9
HOME, WORK = (525_000_000, 134_000_000), (525_300_000, 134_400_000)


def write_records(path: Path, size_bytes: int) -> int:
    """Write one commuter's fix per minute, indented like Takeout's, and return the fix count."""
    base_record = {
        "latitudeE7": "%(lat)d",
        "longitudeE7": "%(lon)d",
        "accuracy": 20,
        "source": "WIFI",
    }
    base_record |= {"deviceTag": 335552189, "timestamp": "%(time)s"}
    activities = [{"activity": [{"type": "STILL", "confidence": 100}], "timestamp": "%(time)s"}]
    templates = [
        textwrap.indent(json.dumps(record, indent=2), "  ")
        .replace('"%(l', "%(l")
        .replace(')d"', ")d")
        for record in (base_record, base_record | {"activity": activities})
    ]
    rng, start = random.Random(1), datetime(2012, 1, 1, tzinfo=UTC)
    fix_count = 0
    with open(path, "w", encoding="ascii") as file:
        written_bytes = file.write('{"locations": [\n')
        while written_bytes < size_bytes:
            time = start + timedelta(minutes=fix_count)
            lat, lon = (e7 + rng.gauss(0, 900) for e7 in (WORK if 9 <= time.hour < 17 else HOME))
            fields = {"lat": lat, "lon": lon, "time": time.isoformat()[:19] + ".123Z"}
            written_bytes += file.write(
                (",\n" if fix_count else "") + templates[fix_count % 2] % fields
            )
            fix_count += 1
        file.write("\n]}\n")
    return fix_count


def main() -> None:
    size_bytes = GB // 50 if parse_arguments(__doc__).quick else GB
    with tempfile.TemporaryDirectory() as directory:
        records_path, output_directory = Path(directory, "Records.json"), Path(directory, "results")
        fix_count = write_records(records_path, size_bytes)
        command = [
            sys.executable,
            "-m",
            "hubbub",
            "replay",
            str(records_path),
            "--out",
            str(output_directory),
        ]
        replay = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(replay.pid, 0)
        if (
            status
            or json.loads((output_directory / "summary.json").read_bytes())["accepted"] != fix_count
        ):
            sys.exit("The replay failed, or did not accept every fix")
    peak_gb = usage.ru_maxrss * 1024 / GB
    print(f"Records.json of {size_bytes / GB:g} GB, {fix_count:,} fixes")
    print(f"  replay: {usage.ru_utime + usage.ru_stime:.1f} CPU s, peak memory {peak_gb:.2f} GB")
    if peak_gb > 1:
        sys.exit("The peak memory exceeds the limit of 1 GB")


if __name__ == "__main__":
    main()
