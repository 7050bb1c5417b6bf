"""Internal and external quality scores of a clustering."""

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn import metrics

from stream_processor.analytics.clustering.labels import NOISE_LABEL

MAX_SAMPLE_ROWS = 5000
# With more clusters, the sample has too few rows of each.
MAX_SCORED_CLUSTERS = 500

SCORE_SCHEMA = pl.Schema(
    {
        "clusters": pl.Int64(),
        "noise": pl.Int64(),
        **dict.fromkeys(("silhouette", "DBI", "ARI", "NMI"), pl.Float64()),
    }
)


def score_clustering(
    points: NDArray[np.float64], labels: NDArray[np.intp], truth: pl.Series | None = None
) -> pl.DataFrame:
    """Return one row of `SCORE_SCHEMA`, with null for an undefined score.

    Silhouette and DBI exclude noise, and use at most `MAX_SAMPLE_ROWS` rows. ARI and NMI compare
    `labels` with `truth`; they treat noise as one more cluster, and exclude rows with no true
    label.
    """
    cluster_count = len(set(labels.tolist()) - {NOISE_LABEL})
    scores: dict[str, float] = {
        "clusters": cluster_count,
        "noise": int((labels == NOISE_LABEL).sum()),
    }
    rows = np.random.default_rng(0).permutation(np.flatnonzero(labels != NOISE_LABEL))[
        :MAX_SAMPLE_ROWS
    ]
    if 1 < len(np.unique(labels[rows])) < len(rows) and cluster_count <= MAX_SCORED_CLUSTERS:
        centered = points[rows] - points[rows].mean(axis=0)
        scores["silhouette"] = metrics.silhouette_score(centered, labels[rows])
        scores["DBI"] = metrics.davies_bouldin_score(centered, labels[rows])
    if truth is not None and truth.count():
        label_pair = (
            truth.drop_nulls().rank("dense").to_numpy(),
            labels[truth.is_not_null().to_numpy()],
        )
        scores["ARI"] = metrics.adjusted_rand_score(*label_pair)
        scores["NMI"] = metrics.normalized_mutual_info_score(*label_pair)
    return pl.DataFrame([scores], SCORE_SCHEMA)
