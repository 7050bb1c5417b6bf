"""The pipeline from a table to its clusters, scores and explanations."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from edge_agent.errors import HubbubError
from stream_processor.analytics.clustering.compact import CompactClustering
from stream_processor.analytics.clustering.explanation import explain_clusters
from stream_processor.analytics.clustering.haversine import HaversineDBSCAN
from stream_processor.analytics.clustering.hierarchical import HierarchicalDBSCAN
from stream_processor.analytics.clustering.labels import NOISE_LABEL, relabel_by_size
from stream_processor.analytics.clustering.result import ClusteringResult, Estimator
from stream_processor.batch.tabular.features import (
    extract_features,
    extract_position_features,
    find_column,
    find_label_column,
    find_numeric_columns,
)
from stream_processor.batch.tabular.scores import score_clustering

ESTIMATORS: dict[str, type[Estimator]] = {
    "haversine": HaversineDBSCAN,
    "hierarchical": HierarchicalDBSCAN,
    "compact": CompactClustering,
}


def cluster_table(
    table: pl.DataFrame,
    method: str,
    columns: Sequence[str] = (),
    label_column: str | None = None,
    scale: bool = True,
    parameters: Mapping[str, float] | None = None,
) -> ClusteringResult:
    """Cluster the rows of `table`. The largest cluster is 0, and noise is -1.

    An existing `cluster` column is preserved as `previous_cluster`.

    Args:
        table: The rows to cluster.
        method: A key of `ESTIMATORS`.
        columns: The feature columns. By default, all numeric columns.
        label_column: The column of true labels. By default it is detected by its header.
        scale: Whether to standardize the features.
        parameters: The estimator's parameters.

    Raises:
        HubbubError: The table is empty, or a column is missing or unusable.
    """
    if table.is_empty():
        raise HubbubError("the table has no rows")
    columns = list(dict.fromkeys(find_column(table, name) for name in columns))
    label_column = (
        find_column(table, label_column) if label_column else find_label_column(table.drop(columns))
    )
    model = ESTIMATORS[method]().set_params(**parameters or {})
    if isinstance(model, HaversineDBSCAN):
        features = extract_position_features(table, columns)
        raw_labels = model.fit_predict(features.values.to_numpy())
    else:
        features = extract_features(
            table, columns or find_numeric_columns(table, label_column), scale
        )
        raw_labels = model.fit_predict(features.points)
    labels = relabel_by_size(raw_labels)

    clusters = np.full(len(table), NOISE_LABEL)
    clusters[features.is_usable] = labels
    scores = score_clustering(
        features.points,
        labels,
        table[label_column].filter(features.is_usable) if label_column else None,
    )
    if "cluster" in table.columns:
        table = table.with_columns(previous_cluster="cluster")
    table = table.with_columns(cluster=clusters)
    explanations = explain_clusters(features.values, labels)
    return ClusteringResult(table, model, features, labels, label_column, scores, explanations)
