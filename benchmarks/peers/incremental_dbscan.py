"""Inserts points into incdbscan-rs one at a time.

Usage: python -m benchmarks.peers.incremental_dbscan STAYS_NPY INITIAL_COUNT EPS_M METERS_PER_UNIT
Prints the cluster count of the first INITIAL_COUNT points. Then, for each count on standard input,
it inserts that many further points and prints the CPU seconds that this took.
"""

import sys
import time

import numpy as np
from incdbscan_rs import IncrementalDBSCAN


def main() -> None:
    stays, next_index = np.load(sys.argv[1]), int(sys.argv[2])
    eps_m, meters_per_unit = map(float, sys.argv[3:])

    def project_to_meters(rows: np.ndarray) -> np.ndarray:
        return np.column_stack((rows["lat_e7"], rows["lon_e7"])) * meters_per_unit

    model = IncrementalDBSCAN(eps=eps_m, min_pts=5)
    initial_points = project_to_meters(stays[:next_index])
    model.insert(initial_points)
    print(len(set(model.get_cluster_labels(initial_points)) - {-1}), flush=True)
    for count in map(int, sys.stdin):
        start_s = time.process_time()
        for index in range(next_index, next_index + count):
            point = project_to_meters(stays[index : index + 1])
            model.insert(point)
            model.get_cluster_labels(point)
        print(time.process_time() - start_s, flush=True)
        next_index += count


if __name__ == "__main__":
    main()
