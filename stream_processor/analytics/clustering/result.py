"""The result of clustering a table."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_processor.analytics.clustering.compact import CompactClustering
from stream_processor.analytics.clustering.explanation import MAX_EXPLAINED_CLUSTERS, Explanation
from stream_processor.analytics.clustering.haversine import HaversineDBSCAN
from stream_processor.analytics.clustering.hierarchical import HierarchicalDBSCAN

Estimator = HaversineDBSCAN | HierarchicalDBSCAN | CompactClustering


@dataclass(frozen=True)
class Features:
    """The columns of a table that are clustered.

    Attributes:
        values: The usable rows in the table's own units, with missing values as nulls.
        points: The same rows, imputed and transformed so that distances are Euclidean.
        is_usable: A mask over all rows of the table.
    """

    values: pl.DataFrame
    points: NDArray[np.float64]
    is_usable: NDArray[np.bool_]


@dataclass(frozen=True)
class ClusteringResult:
    """A clustered table with its scores and explanations.

    Attributes:
        table: The input table with a `cluster` column.
        model: The fitted estimator.
        features: The columns that were clustered.
        labels: The cluster of each usable row.
        label_column: The name of the column of true labels, if there is one.
        scores: One row of quality scores.
        explanations: The explanations of the largest clusters.
    """

    table: pl.DataFrame
    model: Estimator
    features: Features
    labels: NDArray[np.intp]
    label_column: str | None
    scores: pl.DataFrame
    explanations: list[Explanation]

    def build_notes(self) -> list[str]:
        """Return sentences on the columns and parameters used, and on what was omitted."""
        values, model = self.features.values, self.model
        notes = [f"Clustered {len(values):,} rows by {', '.join(values.columns)}."]
        if self.label_column:
            notes.append(f"ARI and NMI compare with the column {self.label_column}.")
        if missing_count := sum(values.null_count().row(0)):
            notes.append(f"Imputed {missing_count:,} missing values from the nearest rows.")
        if unusable_count := len(self.table) - len(values):
            notes.append(f"{unusable_count:,} rows have no usable values, and are in cluster -1.")
        if isinstance(model, HaversineDBSCAN):
            notes.append(f"Used --eps-m {model.eps_m_:.4g} --min-samples {model.min_samples_}.")
        if isinstance(model, CompactClustering):
            notes.append(f"Reduced the rows to {len(model.compact_points_):,} weighted points.")
            if dropped_columns := np.delete(values.columns, model.kept_features_).tolist():
                notes.append(f"Dropped for low relevance: {', '.join(dropped_columns)}.")
        if self.labels.max() >= MAX_EXPLAINED_CLUSTERS:
            notes.append(f"The {MAX_EXPLAINED_CLUSTERS} largest clusters are explained.")
        return notes
