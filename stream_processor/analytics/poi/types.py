"""POI types (the `kind` column): unsupervised clusters by hours, dwell, level and indoor share.

Features are scaled by fixed units, in which 1 is a noticeable difference. Scaling by their variance
would find several types among identical cafes. Each type is named after the medians of its POIs,
and only public statistics are used.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray
lazy from scipy.spatial import KDTree

from stream_processor.analytics.clustering.labels import NOISE_LABEL
from stream_processor.model.arrays import FloatArray
lazy from stream_processor.analytics.clustering.density import cluster_by_density

MIN_POIS = 6
MIN_POIS_PER_TYPE = 2

UNIT_HOURS = 2.5
UNIT_LOG_DWELL = 0.4
UNIT_DB = 7.0
UNIT_INDOOR_SHARE = 0.3
# In these units, clusters closer than the first distance are merged, and points farther apart than
# the second are never neighbors.
MERGE_DISTANCE, MAX_NEIGHBOR_DISTANCE = 1.2, 1.5

HOUR_UNIT_VECTORS = np.exp(2j * np.pi * (np.arange(24) + 0.5) / 24)
# Concentration is the length of the mean hour vector: 1 for a single hour, and 0 for uniform hours.
ALL_DAY_CONCENTRATION = 0.4
DAYTIME_CONCENTRATION = 0.9

# Each key is the exclusive upper limit of the values that get its label.
HOUR_LABELS = {
    5: "night",
    11: "morning",
    14.5: "lunchtime",
    17.5: "afternoon",
    21.5: "evening",
    25: "night",
}
WEEKEND_LABELS = {0.15: "weekday", 0.5: "", 2: "weekend"}
DWELL_LABELS = {2700: "short", 5400: "about an hour", 12600: "a few hours", np.inf: "long"}
LEVEL_LABELS = {55: "quiet", 65: "moderate", 72: "lively", 80: "loud", np.inf: "very loud"}
INDOOR_LABELS = {0.4: "outdoors", 0.6: "in and out", 2: "indoors"}


def add_poi_types(pois: pl.DataFrame) -> pl.DataFrame:
    """Return `pois` with a `kind` column, such as "weekday lunchtime, short, loud, indoors".

    An outlier gets its own type. `kind` is null for a POI without statistics, and for all POIs if
    fewer than `MIN_POIS` have statistics.
    """
    type_names = pl.repeat(None, len(pois), dtype=pl.String, eager=True)
    features = _extract_features(pois)
    points = _scale_features(features)
    valid_rows = np.flatnonzero(~np.isnan(points).all(axis=1))
    if len(valid_rows) >= MIN_POIS:
        labels = _cluster_points(_impute_missing(points[valid_rows]))
        labels = np.where(labels == NOISE_LABEL, len(labels) + np.arange(len(labels)), labels)
        for label in np.unique(labels):
            row_indices = valid_rows[labels == label]
            type_names.scatter(row_indices, _build_type_name(features[row_indices]))
    return pois.with_columns(kind=type_names)


def _extract_features(pois: pl.DataFrame) -> pl.DataFrame:
    """Return the POIs' features, with the hours as their circular mean."""
    hours = pois["popular_hours"].list.to_array(24).to_numpy().reshape(-1, 24)
    hours = np.nan_to_num(hours.astype(float))
    with np.errstate(invalid="ignore"):
        mean_vector = (hours * HOUR_UNIT_VECTORS).sum(axis=1) / hours.sum(axis=1)
    features = pois.select("dwell_s", "laeq_db", "indoor_share", "weekend_share")
    return features.with_columns(hour_x=mean_vector.real, hour_y=mean_vector.imag).fill_nan(None)


def _scale_features(features: pl.DataFrame) -> FloatArray:
    return features.select(
        pl.col("hour_x", "hour_y") * 24 / (2 * np.pi) / UNIT_HOURS,
        pl.col("dwell_s").log1p() / UNIT_LOG_DWELL,
        pl.col("laeq_db") / UNIT_DB,
        pl.col("indoor_share") / UNIT_INDOOR_SHARE,
    ).to_numpy()


def _impute_missing(points: FloatArray) -> FloatArray:
    """Replace each NaN with the value of the POI that is nearest in the row's known features."""
    points = points[:, ~np.isnan(points).all(axis=0)]
    order = np.lexsort(points.T)  # This makes ties independent of the row order.
    is_present, imputed = ~np.isnan(points), points.copy()
    for pattern in np.unique(is_present, axis=0):
        has_pattern = (is_present == pattern).all(axis=1)
        for column in np.flatnonzero(~pattern):
            donors = points[
                order[(is_present[:, pattern].all(axis=1) & is_present[:, column])[order]]
            ]
            if len(donors):
                nearest = KDTree(donors[:, pattern]).query(points[has_pattern][:, pattern])[1]
                imputed[has_pattern, column] = donors[nearest, column]
    return np.where(np.isnan(imputed), np.nanmedian(points, axis=0), imputed)


def _cluster_points(points: FloatArray) -> NDArray[np.intp]:
    """Cluster `points`, merge similar clusters, and assign noise points to a nearby cluster."""
    labels = cluster_by_density(
        points, min_cluster_size=MIN_POIS_PER_TYPE, max_distance=MAX_NEIGHBOR_DISTANCE
    )
    if labels.max() == NOISE_LABEL:
        return labels
    centers = np.array([np.median(points[labels == n], axis=0) for n in range(labels.max() + 1)])
    type_by_cluster = np.arange(len(centers))
    for cluster, center in enumerate(centers):
        representatives = np.unique(type_by_cluster[:cluster])
        distances = np.linalg.norm(centers[representatives] - center, axis=1)
        if (distances < MERGE_DISTANCE).any():
            type_by_cluster[cluster] = representatives[distances.argmin()]
    distances, nearest = KDTree(centers).query(points)
    labels = np.where(
        (labels == NOISE_LABEL) & (distances < MAX_NEIGHBOR_DISTANCE), nearest, labels
    )
    return np.append(type_by_cluster, NOISE_LABEL)[labels]


def _build_type_name(features: pl.DataFrame) -> str:
    medians = features.median().row(0, named=True)
    hour_label = ""
    if medians["hour_x"] is not None:
        mean_vector = complex(medians["hour_x"], medians["hour_y"])
        hour_label = _get_label(float(np.angle(mean_vector)) / (2 * np.pi) * 24 % 24, HOUR_LABELS)
        if abs(mean_vector) < ALL_DAY_CONCENTRATION:
            hour_label = "all hours"
        elif abs(mean_vector) < DAYTIME_CONCENTRATION and hour_label == "lunchtime":
            hour_label = "daytime"
    parts = (
        f"{_get_label(medians['weekend_share'], WEEKEND_LABELS)} {hour_label}".strip(),
        _get_label(medians["dwell_s"], DWELL_LABELS),
        _get_label(medians["laeq_db"], LEVEL_LABELS),
        _get_label(medians["indoor_share"], INDOOR_LABELS),
    )
    return ", ".join(filter(None, parts))


def _get_label(value: float | None, labels: dict[float, str]) -> str:
    return (
        ""
        if value is None
        else next(label for upper_limit, label in labels.items() if value < upper_limit)
    )
