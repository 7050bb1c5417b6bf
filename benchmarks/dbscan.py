"""Time `HaversineDBSCAN` against the `dbscan` package and scikit-learn on 227,000 points at 40 m.

The points are sampled around the Tokyo check-ins, or around synthetic venues without `--data`.
"""

import os
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from dbscan import DBSCAN as planar_dbscan
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score

from benchmarks.timing import compare_timings, parse_arguments
from stream_processor.analytics.clustering.haversine import HaversineDBSCAN
from stream_processor.model.earth import EARTH_RADIUS_M, METERS_PER_DEGREE

EPS_M, MIN_SAMPLES, SCATTER_M = 40, 5, 30


def generate_points(data_directory: Path | None, point_count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    if data_directory:
        venues = pl.read_csv(data_directory / "foursquare/tokyo.csv")[
            "latitude", "longitude"
        ].to_numpy()
    else:
        venues = rng.normal((35.68, 139.72), 0.06, (8000, 2))
    return rng.normal(rng.choice(venues, point_count), SCATTER_M / METERS_PER_DEGREE)


def main() -> None:
    # With more threads, `dbscan` spends CPU time on busy-waiting.
    os.environ["PARLAY_NUM_THREADS"] = "1"
    arguments = parse_arguments(__doc__)
    points = generate_points(arguments.data, 20_000 if arguments.quick else 227_000)

    def run_hubbub() -> HaversineDBSCAN:
        return HaversineDBSCAN(EPS_M, MIN_SAMPLES).fit(points)

    def run_planar_dbscan() -> Any:
        points_m = (points - points.mean(axis=0)) * METERS_PER_DEGREE
        points_m[:, 1] *= np.cos(np.radians(points[:, 0].mean()))
        return planar_dbscan(points_m, eps=EPS_M, min_samples=MIN_SAMPLES)[0]

    def run_scikit_learn() -> Any:
        model = DBSCAN(EPS_M / EARTH_RADIUS_M, min_samples=MIN_SAMPLES, metric="haversine")
        return model.fit(np.radians(points))

    actual, expected = run_hubbub(), run_scikit_learn()
    assert np.array_equal(actual.core_sample_indices_, expected.core_sample_indices_)
    assert np.array_equal(actual.labels_ < 0, expected.labels_ < 0)
    # the planar projection is approximate
    assert adjusted_rand_score(actual.labels_, run_planar_dbscan()) > 0.95
    compare_timings(
        f"DBSCAN of {len(points):,} points at {EPS_M} m",
        {
            "hubbub": run_hubbub,
            "dbscan (planar)": run_planar_dbscan,
            "scikit-learn": run_scikit_learn,
        },
        round_count=3,
    )


if __name__ == "__main__":
    main()
