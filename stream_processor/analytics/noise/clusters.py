"""Noise clusters: the level of each group of colocated devices in each rolling window."""

import math

import numpy as np
import polars as pl
from h3.api.basic_int import cell_to_latlng
from numpy.typing import NDArray

from stream_processor.analytics.geo.projection import project_to_degrees, project_to_meters
from stream_processor.analytics.noise.calibration_records import READING_STD_DB, get_calibrations
from stream_processor.analytics.noise.device_windows import (
    DeviceWindowArray,
    aggregate_by_device_window,
    select_usable_readings,
)
from stream_processor.analytics.noise.filters import compute_h3_cells
from stream_processor.analytics.noise.outliers import (
    cluster_by_position,
    find_first_indices,
    find_inliers,
)
from stream_processor.analytics.noise.release import (
    get_reading_margins,
    number_locations,
    release_readings,
)
from stream_processor.analytics.residences import (
    KNOWN_RESIDENCE,
    NO_RESIDENCE,
    NO_RESIDENCES,
    ResidenceArray,
    count_residents,
    match_residences,
)
from stream_processor.model.arrays import FloatArray, IntArray
from stream_processor.model.localtime import to_datetime
from stream_processor.model.records import (
    CalibrationArray,
    ClusterArray,
    ReadingArray,
    concatenate_records,
)
from stream_processor.model.time_range import TimeRange
from stream_processor.settings import Settings

CLUSTER_DTYPE = np.dtype(
    [
        ("start", "<i8"),
        ("lat", "<f8"),
        ("lon", "<f8"),
        ("devices", "<i4"),
        ("outlier_count", "<i4"),
        ("level_db", "<f4"),
        ("calibrated_db", "<f4"),
        ("calibrated_device_count", "<i4"),
        ("uncertainty_db", "<f4"),
        ("is_blurred", "?"),
    ]
)
# These are the documented columns of the `noise` table, in order, except for `end`.
COLUMN_BY_FIELD = {
    "start": "start",
    "lat": "lat",
    "lon": "lon",
    "devices": "devices",
    "outlier_count": "outliers",
    "level_db": "level_db",
    "calibrated_db": "calibrated_db",
    "calibrated_device_count": "calibrated_devices",
    "uncertainty_db": "uncertainty_db",
    "is_blurred": "blurred",
}
BLUR_RESOLUTION = 9  # Cells of this H3 resolution are about 400 m across.
POSSIBLE_RESIDENT_SHARE = 0.5


def find_clusters(
    readings: ReadingArray,
    start_ms: int,
    end_ms: int,
    calibrations: CalibrationArray,
    settings: Settings,
    residences: ResidenceArray = NO_RESIDENCES,
) -> ClusterArray:
    """Find the public clusters of the windows that start in a period.

    Args:
        readings: Uncalibrated readings, with those of the period's `ReadingMargins`.
        start_ms: The inclusive start of the period, in epoch milliseconds.
        end_ms: The exclusive end of the period.
        calibrations: The microphone offsets for `calibrated_db`.
        settings: The clustering parameters and the privacy threshold.
        residences: The devices' residences, at which clusters are blurred.

    Returns:
        The clusters, sorted by start, latitude and longitude.
    """
    step_ms, window_ms = settings.noise.step_s * 1000, settings.noise.window_s * 1000
    # The paper's experiment took place indoors.
    include_all_environments = settings.noise.preset == "paper"
    times = get_reading_margins(settings).get_reading_range(TimeRange(start_ms, end_ms))
    readings = select_usable_readings(
        readings,
        times.start_ms,
        times.end_ms,
        settings.noise,
        include_all_environments,
    )
    times_ms = readings["time"]
    if _is_grouped(settings):
        readings, times_ms = release_readings(readings, settings)
    # Every n-th window forms a series without overlap, which is clustered in one pass.
    period_ms = math.ceil(window_ms / step_ms) * step_ms
    parts = []
    for phase_ms in range(0, period_ms, step_ms):
        window_offset_ms = (times_ms - phase_ms) % period_ms
        window_start_ms = times_ms - window_offset_ms
        is_in_window = (
            (window_offset_ms < window_ms)
            & (window_start_ms >= start_ms)
            & (window_start_ms < end_ms)
        )
        if np.count_nonzero(is_in_window) >= settings.privacy.min_devices:
            window_readings = readings.compress(is_in_window)
            window_ids = window_start_ms[is_in_window]
            if _is_grouped(settings) and window_ms > step_ms:
                window_ids += number_locations(window_readings, window_ids)
            device_windows, _ = aggregate_by_device_window(window_readings, window_ids)
            device_windows["window"] -= device_windows["window"] % step_ms
            member_indices, cluster_ids = cluster_by_position(device_windows, settings.noise)
            if len(member_indices):
                parts.append(
                    _summarize_clusters(
                        device_windows.take(member_indices),
                        cluster_ids,
                        calibrations,
                        settings,
                        residences,
                    )
                )
    clusters = concatenate_records(parts, CLUSTER_DTYPE)
    return clusters.take(np.lexsort((clusters["lon"], clusters["lat"], clusters["start"])))


def _is_grouped(settings: Settings) -> bool:
    """The published method uses every reading, and a threshold of 1 leaves nothing to hide."""
    return settings.noise.preset == "field" and settings.privacy.min_devices > 1


def _compute_cluster_variances(
    values: FloatArray, cluster_ids: IntArray, mask: NDArray[np.bool_]
) -> FloatArray:
    counts = np.bincount(cluster_ids, mask).clip(2)
    deviations = values - _compute_cluster_means(values, cluster_ids, mask)[cluster_ids]
    return np.asarray(
        _compute_cluster_means(deviations**2, cluster_ids, mask) * counts / (counts - 1)
    )


def _compute_cluster_means(
    values: FloatArray, cluster_ids: IntArray, mask: NDArray[np.bool_]
) -> FloatArray:
    return np.asarray(
        np.bincount(cluster_ids, values * mask) / np.bincount(cluster_ids, mask).clip(1)
    )


def _summarize_clusters(
    device_windows: DeviceWindowArray,
    cluster_ids: IntArray,
    calibrations: CalibrationArray,
    settings: Settings,
    residences: ResidenceArray,
) -> ClusterArray:
    """Return a record for each cluster that has enough inliers to be public."""
    min_devices = max(2, settings.privacy.min_devices)
    is_inlier = find_inliers(device_windows["level_db"], cluster_ids, settings.noise)
    first_members = device_windows.take(find_first_indices(cluster_ids))
    positions_m = project_to_meters(
        device_windows["lat"],
        device_windows["lon"],
        first_members["lat"][cluster_ids],
        first_members["lon"][cluster_ids],
    )
    centers_m = _compute_cluster_means(
        positions_m.real, cluster_ids, is_inlier
    ) + 1j * _compute_cluster_means(positions_m.imag, cluster_ids, is_inlier)
    clusters = np.empty(len(first_members), CLUSTER_DTYPE)
    clusters["start"] = first_members["window"]
    clusters["lat"], clusters["lon"] = project_to_degrees(
        centers_m, first_members["lat"], first_members["lon"]
    )
    clusters["devices"] = np.bincount(cluster_ids, is_inlier)
    clusters["outlier_count"] = np.bincount(cluster_ids, ~is_inlier)
    clusters["level_db"] = _compute_cluster_means(
        device_windows["level_db"], cluster_ids, is_inlier
    )
    statuses = match_residences(
        device_windows["device"], device_windows["lat"], device_windows["lon"], residences
    )
    statuses[device_windows["near_sleep_location"]] = KNOWN_RESIDENCE
    known_share, possible_share = (
        _compute_cluster_means(is_resident.astype(float), cluster_ids, is_inlier)
        for is_resident in (statuses == KNOWN_RESIDENCE, statuses != NO_RESIDENCE)
    )
    clusters["is_blurred"] = (known_share >= settings.pois.sleeper_share) | (
        possible_share >= POSSIBLE_RESIDENT_SHARE
    )

    # Calibrated levels identify muffled devices better, so outlier removal runs again. Its result
    # is used where enough devices remain.
    member_calibrations = get_calibrations(device_windows["device"], calibrations)
    level_db = device_windows["level_db"] + member_calibrations["offset_db"]
    is_raw_inlier = is_inlier
    is_calibrated_inlier = find_inliers(level_db, cluster_ids, settings.noise)
    is_inlier = np.where(
        (np.bincount(cluster_ids, is_calibrated_inlier) >= min_devices)[cluster_ids],
        is_calibrated_inlier,
        is_inlier,
    )
    clusters["calibrated_db"] = _compute_cluster_means(level_db, cluster_ids, is_inlier)
    clusters["calibrated_device_count"] = np.minimum(
        np.bincount(cluster_ids, is_inlier & member_calibrations["is_calibrated"]),
        clusters["devices"],
    )

    # Individual errors average out, but the error of the shared reference level does not.
    inlier_counts = np.bincount(cluster_ids, is_inlier).clip(2)
    if _is_grouped(settings):
        # The variance of calibrated levels would reveal a device's level when its offset changes.
        sample_variance = _compute_cluster_variances(
            device_windows["level_db"], cluster_ids, is_raw_inlier
        ) - _compute_cluster_variances(member_calibrations["offset_db"], cluster_ids, is_raw_inlier)
    else:
        sample_variance = _compute_cluster_variances(level_db, cluster_ids, is_inlier)
    expected_variance = READING_STD_DB**2 + _compute_cluster_means(
        member_calibrations["individual_error_db"] ** 2, cluster_ids, is_inlier
    )
    shared_db = _compute_cluster_means(
        member_calibrations["shared_error_db"], cluster_ids, is_inlier
    )
    clusters["uncertainty_db"] = np.sqrt(
        np.maximum(sample_variance, expected_variance) / inlier_counts + shared_db**2
    )
    return _move_blurred_clusters(clusters.compress(clusters["devices"] >= min_devices))


def _move_blurred_clusters(clusters: ClusterArray) -> ClusterArray:
    """Move blurred clusters to the center of their H3 cell, so that no home address is public."""
    blurred_indices = np.flatnonzero(clusters["is_blurred"])
    cells = compute_h3_cells(
        clusters["lat"][blurred_indices], clusters["lon"][blurred_indices], BLUR_RESOLUTION
    )
    centers = np.reshape([cell_to_latlng(cell) for cell in cells.tolist()], (-1, 2))
    clusters["lat"][blurred_indices], clusters["lon"][blurred_indices] = centers.T
    return clusters


def build_cluster_table(clusters: ClusterArray, settings: Settings) -> pl.DataFrame:
    """Convert cluster records to the `noise` table."""
    table = pl.DataFrame({column: clusters[field] for field, column in COLUMN_BY_FIELD.items()})
    return (
        table.select(
            to_datetime(pl.col("start"), settings.timezone),
            to_datetime(pl.col("start") + settings.noise.window_s * 1000, settings.timezone).alias(
                "end"
            ),
            pl.exclude("start"),
        )
        .with_columns(pl.col("lat", "lon").round(6), pl.col("^.*_db$").cast(pl.Float64).round(2))
        .sort("start", "lat", "lon")
    )


def blur_finalized_clusters(clusters: ClusterArray, residences: ResidenceArray) -> ClusterArray:
    """Blur the `clusters` whose devices may be the residents of their location.

    Their devices are unknown, so it is enough that half as many devices reside there.
    """
    resident_counts = count_residents(clusters["lat"], clusters["lon"], residences)
    clusters = clusters.copy()
    clusters["is_blurred"] |= resident_counts >= POSSIBLE_RESIDENT_SHARE * clusters["devices"]
    return _move_blurred_clusters(clusters)
