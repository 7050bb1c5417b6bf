"""Explains each cluster by the feature importances of a one-versus-rest random forest."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier

MAX_EXPLAINED_CLUSTERS = 50
# The sample size of each class: the cluster, and all other rows.
MAX_ROWS_PER_CLASS = 500
MAX_DESCRIBED_FEATURES = 3
# A described feature has at least this fraction of the highest importance.
MIN_RELATIVE_IMPORTANCE = 0.3


@dataclass(frozen=True)
class Explanation:
    """The features that distinguish one cluster from all other rows.

    Attributes:
        cluster: The cluster's label.
        row_count: The number of rows in the cluster.
        importances: The importance of each column. They sum to 1.
        descriptions: A phrase for each of the most important columns.
    """

    cluster: int
    row_count: int
    importances: list[float]
    descriptions: list[str]

    def __str__(self) -> str:
        return f"Cluster {self.cluster} ({self.row_count:,} rows): {'; '.join(self.descriptions)}."


def explain_clusters(values: pl.DataFrame, labels: NDArray[np.intp]) -> list[Explanation]:
    """Explain the clusters with the lowest `labels` by the columns of `values`.

    A cluster that contains every row has no explanation.
    """
    # A forest uses only the order of the values, and ranks preserve it in single precision.
    ranks = values.select(pl.all().rank("dense")).to_numpy().astype(np.float32)
    shuffled = np.random.default_rng(0).permutation(len(labels))
    explanations = []
    for cluster in range(min(int(labels.max()) + 1, MAX_EXPLAINED_CLUSTERS)):
        is_member = labels == cluster
        class_rows = [
            shuffled[mask[shuffled]][:MAX_ROWS_PER_CLASS] for mask in (is_member, ~is_member)
        ]
        if not all(map(len, class_rows)):
            continue
        rows = np.concatenate(class_rows)
        forest = RandomForestClassifier(40, class_weight="balanced", random_state=0)
        importances = forest.fit(ranks[rows], is_member[rows]).feature_importances_
        top_columns = np.argsort(-importances, kind="stable")[:MAX_DESCRIBED_FEATURES]
        top_columns = top_columns[
            importances[top_columns] >= MIN_RELATIVE_IMPORTANCE * importances.max()
        ]
        descriptions = [
            _describe_feature(values.to_series(int(column)), is_member) for column in top_columns
        ]
        explanations.append(
            Explanation(cluster, int(is_member.sum()), importances.tolist(), descriptions)
        )
    return explanations


def _describe_feature(column: pl.Series, is_member: NDArray[np.bool_]) -> str:
    """Describe how the cluster's values in `column` differ from those of the other rows."""
    member_values, other_values = (
        column.filter(mask).drop_nulls().to_numpy() for mask in (is_member, ~is_member)
    )
    if not len(member_values) or not len(other_values):
        return f"{column.name} is {'given' if len(member_values) else 'missing'}, unlike the rest"
    if column.drop_nulls().is_in([0.0, 1.0]).all():
        return f"{column.name} in {member_values.mean():.0%} (the rest: {other_values.mean():.0%})"
    low, median, high = np.quantile(member_values, [0.1, 0.5, 0.9])
    quantile = (other_values < median).mean() + (other_values == median).mean() / 2
    level = "high" if quantile > 2 / 3 else "low" if quantile < 1 / 3 else "middling"
    # Use enough decimals to resolve the cluster's own range.
    width = high - low or abs(median) / 1000 or 1.0
    decimals = max(0, 1 - math.floor(math.log10(width)))
    typical_range = f"{low:.{decimals}f} to {high:.{decimals}f}" if high > low else f"{median:.7g}"
    other_median = f"{np.median(other_values):.{decimals}f}"
    return f"{level} {column.name}, mostly {typical_range} (the rest's median: {other_median})"
