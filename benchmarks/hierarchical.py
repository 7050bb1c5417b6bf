"""Time `HierarchicalDBSCAN` against scikit-learn's HDBSCAN on two-dimensional points."""

import numpy as np
from sklearn.cluster import HDBSCAN
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score

from benchmarks.timing import compare_timings, parse_arguments
from hubbub.cluster import HierarchicalDBSCAN


def main() -> None:
    point_count = 5_000 if parse_arguments(__doc__).quick else 100_000
    moons, moon_labels = make_moons(point_count // 2, noise=0.05, random_state=0)
    centers = [(x, y) for x in (4, 6, 8) for y in (-1, 1)]
    blobs, blob_labels = make_blobs(
        point_count // 2, centers=centers, cluster_std=0.2, random_state=0
    )
    points, true_labels = np.vstack([moons, blobs]), np.r_[moon_labels, blob_labels + 2]

    hubbub_model, peer_model = HierarchicalDBSCAN(), HDBSCAN(min_cluster_size=30, copy=True)
    implementations = {
        "Hubbub": lambda: hubbub_model.fit(points),
        "HDBSCAN": lambda: peer_model.fit(points),
    }
    compare_timings(
        f"Two moons and six blobs, {point_count:,} points", implementations, round_count=2
    )
    scores = [
        adjusted_rand_score(true_labels, model.labels_) for model in (hubbub_model, peer_model)
    ]
    print(f"  ARI: Hubbub {scores[0]:.3f}, HDBSCAN {scores[1]:.3f}")
    if min(scores) < 0.8:
        raise SystemExit("An adjusted Rand index is below 0.8.")


if __name__ == "__main__":
    main()
