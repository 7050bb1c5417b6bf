"""Inject 100 faults on each log backend, then compare every result with a replay."""

import asyncio
import logging
import shutil
import tempfile
import time
from pathlib import Path

from benchmarks.timing import parse_arguments
from tests.support.fault_suite import run_faults

SEED = 2


def main() -> None:
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    fault_count = 5 if parse_arguments(__doc__).quick else 100
    for name, uses_kafka in (("Kafka", True), ("Redis Stream", False)):
        start_s = time.monotonic()
        # After a failure, the logs remain in this directory.
        directory = Path(tempfile.mkdtemp(prefix="hubbub-faults-"))
        counters = asyncio.run(
            run_faults(directory, uses_kafka=uses_kafka, seed=SEED, count=fault_count)
        )
        shutil.rmtree(directory)
        print(
            f"{name}: {fault_count} faults in {time.monotonic() - start_s:.0f} s."
            f" {counters['accepted']:,} samples were each counted once, and"
            f" {counters['duplicates']:,} duplicates were dropped. The results equal a replay's."
        )


if __name__ == "__main__":
    main()
