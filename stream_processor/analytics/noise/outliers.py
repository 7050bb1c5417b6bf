"""The two phases of Alhazemi (Sensors 25(5), 2025): cluster by position, then by level.

The paper runs DBSCAN in both phases, with a minimum cluster size of two. In a real crowd, muffled
devices then confirm each other, and a busy district is chained into one cluster. The `field` preset
therefore splits wide clusters and requires a quorum. A pocket can only lower a level, so the
loudest level that two fifths of the devices share is taken as the true level.
"""

import numpy as np
from numpy.typing import NDArray

from stream_processor.analytics.clustering.dbscan import compute_dbscan_labels
from stream_processor.analytics.geo.projection import project_to_meters
from stream_processor.analytics.kernels import compile_kernel
from stream_processor.analytics.noise.device_windows import DeviceWindowArray, find_run_bounds
from stream_processor.model.arrays import FloatArray, IntArray
from stream_processor.settings.noise import NoiseSettings

# Positions are stored to a centimeter, and the paper's room has two clusters 2.002 m apart. This
# margin is subtracted from the radius, so that rounding never joins two clusters.
ROUNDING_M = 0.02
QUORUM = 0.4
MAX_CLUSTER_WIDTH_RADII = 5
LEVEL_BITS = 20  # A sort key has this many bits for a signed level in 0.01 dB.
MAX_MEAN_SHIFTS = 20


def cluster_by_position(
    device_windows: DeviceWindowArray, noise_settings: NoiseSettings
) -> tuple[IntArray, IntArray]:
    """Cluster the devices of each window by position (phase 1).

    Returns:
        The indices of the `device_windows` that are in a cluster, and the cluster id of each. Ids
        are consecutive from 0.
    """
    if len(device_windows) < 2:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    lat, lon, window = (
        np.ascontiguousarray(device_windows[name]) for name in ("lat", "lon", "window")
    )
    labels = compute_dbscan_labels(
        lat, lon, noise_settings.effective_radius_m - ROUNDING_M, 2, groups=window
    )
    member_indices = np.flatnonzero(labels >= 0)
    cluster_ids = labels[member_indices].astype(np.int64)
    if noise_settings.preset == "field" and len(member_indices):
        first_indices = member_indices[find_first_indices(cluster_ids)][cluster_ids]
        positions_m = project_to_meters(
            lat[member_indices], lon[member_indices], lat[first_indices], lon[first_indices]
        )
        for coordinate_m in (positions_m.real, positions_m.imag):
            cluster_ids = _split_wide_clusters(
                cluster_ids,
                coordinate_m,
                MAX_CLUSTER_WIDTH_RADII * noise_settings.effective_radius_m,
            )
    return member_indices, cluster_ids


def find_first_indices(group_ids: IntArray) -> IntArray:
    """Return the index of each group's first row."""
    first_indices = np.full(group_ids.max(initial=-1) + 1, len(group_ids))
    np.minimum.at(first_indices, group_ids, np.arange(len(group_ids)))
    return first_indices


def _split_wide_clusters(
    cluster_ids: IntArray, coordinate_m: FloatArray, max_width_m: float
) -> IntArray:
    """Split each cluster into the minimum number of equal strips of at most `max_width_m`."""
    min_m, max_m = np.zeros((2, cluster_ids.max() + 1))
    np.minimum.at(min_m, cluster_ids, coordinate_m)
    np.maximum.at(max_m, cluster_ids, coordinate_m)
    width_m = max_m - min_m + 1e-3
    strip_counts = np.ceil(width_m / max_width_m).astype(np.int64)
    if strip_counts.max() == 1:
        return cluster_ids
    strip_indices = (
        (coordinate_m - min_m[cluster_ids]) * (strip_counts / width_m)[cluster_ids]
    ).astype(np.int64)
    strip_ids = (strip_counts.cumsum() - strip_counts)[cluster_ids] + strip_indices
    return np.asarray((np.bincount(strip_ids) > 0).cumsum()[strip_ids] - 1)


def find_inliers(
    level_db: FloatArray, cluster_ids: IntArray, noise_settings: NoiseSettings
) -> NDArray[np.bool_]:
    """Return a mask of the levels that are not outliers in their cluster (phase 2)."""
    if noise_settings.preset == "paper":
        return _has_neighbor(level_db, cluster_ids, noise_settings.effective_tolerance_db)
    center_db = compute_consensus_db(level_db, cluster_ids, noise_settings.effective_tolerance_db)
    return np.abs(level_db - center_db[cluster_ids]) <= noise_settings.effective_tolerance_db


def _has_neighbor(
    level_db: FloatArray, cluster_ids: IntArray, tolerance_db: float
) -> NDArray[np.bool_]:
    """Run one-dimensional DBSCAN with a minimum cluster size of two, which reduces to a sort."""
    order = np.lexsort((level_db, cluster_ids))
    is_linked = (np.diff(cluster_ids[order]) == 0) & (
        np.diff(level_db[order]).round(4) <= tolerance_db
    )
    has_neighbor = np.zeros(len(order), np.bool_)
    has_neighbor[order[1:][is_linked]] = has_neighbor[order[:-1][is_linked]] = True
    return has_neighbor


def compute_consensus_db(
    level_db: FloatArray, group_ids: IntArray, tolerance_db: float, quorum: float = QUORUM
) -> FloatArray:
    """Return each group's loudest level that the share `quorum` of its rows agrees on.

    Levels agree if they are within `tolerance_db`. A group without a quorum starts from its upper
    median. Mean shift refines the result.
    """
    level_bias = 1 << (LEVEL_BITS - 1)
    keys = np.sort(
        (group_ids << LEVEL_BITS) + np.rint(level_db * 100).astype(np.int64) + level_bias
    )
    ascending_db = ((keys & (2 * level_bias - 1)) - level_bias) / 100
    return find_modes(ascending_db, find_run_bounds(keys >> LEVEL_BITS), tolerance_db, quorum)


@compile_kernel
def find_modes(
    levels_db: FloatArray, bounds: IntArray, tolerance_db: float, quorum: float
) -> FloatArray:
    """Return the consensus of each run of ascending `levels_db` that `bounds` delimits."""
    modes = np.empty(len(bounds) - 1)
    for group_id in range(len(modes)):
        start, end = bounds[group_id], bounds[group_id + 1]
        quorum_count = max(2, int(np.ceil(quorum * (end - start) - 1e-9)))
        center_db = levels_db[(start + end) // 2]
        for low in range(end - quorum_count, start - 1, -1):
            if levels_db[low + quorum_count - 1] - levels_db[low] <= tolerance_db:
                center_db = levels_db[low + quorum_count // 2]
                break
        # Mean shift converges to the mean of the levels within the tolerance.
        for _ in range(MAX_MEAN_SHIFTS):
            sum_db = count = 0.0
            for i in range(start, end):
                if abs(levels_db[i] - center_db) <= tolerance_db:
                    sum_db += levels_db[i]
                    count += 1
            if sum_db / count == center_db:
                break
            center_db = sum_db / count
        modes[group_id] = center_db
    return modes
