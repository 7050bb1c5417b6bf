"""Compares hierarchical DBSCAN with scikit-learn's algorithms on labeled tables."""

from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.cluster import DBSCAN, HDBSCAN, AgglomerativeClustering
from sklearn.neighbors import NearestNeighbors

from edge_agent.errors import HubbubError
from stream_processor.analytics.clustering.haversine import (
    PAPER_NEIGHBOR_COUNT,
    find_knee_distance_m,
)
from stream_processor.analytics.clustering.hierarchical import HierarchicalDBSCAN
from stream_processor.batch.tabular.discovery import find_tables
from stream_processor.batch.tabular.features import (
    extract_features,
    find_column,
    find_label_column,
    find_numeric_columns,
)
from stream_processor.batch.tabular.scores import score_clustering
from stream_processor.formats.tables import read_table

MIN_ROWS = 20
# Agglomerative clustering stores all pairwise distances.
MAX_ROWS = 20_000
HDBSCAN_MIN_CLUSTER_SIZES = (5, 15)

type Points = NDArray[np.float64]


def compare_clustering_methods(
    paths: Sequence[Path], label_column: str | None = None
) -> pl.DataFrame:
    """Return a row of scores for each table at `paths` and each method.

    `label_column` has the true labels. By default it is detected by its header, or is the last
    column.

    Raises:
        HubbubError: A table has too few or too many rows, or no usable labels or features.
    """
    results = []
    for path in chain.from_iterable(map(find_tables, paths)):
        table = read_table(path)
        try:
            points, truth = _extract_labeled_points(table, label_column)
        except HubbubError as error:
            raise HubbubError(f"{path}: {error}") from None
        for method, fit_predict in _build_methods(points, truth.n_unique()).items():
            scores = score_clustering(points, fit_predict(points), truth)
            results.append(
                scores.select(
                    pl.lit(path.name).alias("table"), pl.lit(method).alias("method"), pl.all()
                )
            )
    return pl.concat(results)


def compute_mean_scores(results: pl.DataFrame) -> pl.DataFrame:
    """Return each method's scores, averaged over the tables in which they are defined."""
    return results.group_by("method", maintain_order=True).agg(pl.col(pl.Float64).mean())


def _extract_labeled_points(
    table: pl.DataFrame, label_column: str | None
) -> tuple[Points, pl.Series]:
    """Return the points and true labels. Only tables of more than three features are scaled."""
    if not MIN_ROWS <= len(table) <= MAX_ROWS:
        raise HubbubError(
            f"the table has {len(table):,} rows; it must have {MIN_ROWS} to {MAX_ROWS:,}"
        )
    label_column = (
        find_column(table, label_column)
        if label_column
        else find_label_column(table) or table.columns[-1]
    )
    if table[label_column].n_unique() > len(table) / 2:
        raise HubbubError(
            f"column {label_column} has too many distinct values for true labels; set --label"
        )
    columns = find_numeric_columns(table, label_column)
    features = extract_features(table, columns, scale=len(columns) > 3)
    return features.points, table[label_column].filter(features.is_usable)


def _build_methods(
    points: Points, cluster_count: int
) -> dict[str, Callable[[Points], NDArray[np.intp]]]:
    k_distances = (
        NearestNeighbors(n_neighbors=PAPER_NEIGHBOR_COUNT).fit(points).kneighbors()[0][:, -1]
    )
    # The knee has a margin of 0.001, so the distances are scaled to a maximum of 1000.
    scale = 1000 / (k_distances.max() or 1)
    knee = find_knee_distance_m(np.sort(k_distances)[::-1] * scale) / scale
    return {
        "hierarchical DBSCAN": HierarchicalDBSCAN().fit_predict,
        "DBSCAN, radius at the knee": DBSCAN(
            knee, min_samples=PAPER_NEIGHBOR_COUNT + 1
        ).fit_predict,
        **{
            f"HDBSCAN, clusters of {size} or more": HDBSCAN(size, copy=True).fit_predict
            for size in HDBSCAN_MIN_CLUSTER_SIZES
        },
        "agglomerative, told how many": AgglomerativeClustering(cluster_count).fit_predict,
    }
