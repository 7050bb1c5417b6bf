"""The order in which a POI's visits form groups.

A visit at the edge of a POI often joins it only when later visits raise the density there. Ordered
by its own time, it would then shift every group that is already public. After a POI's first group,
a visit is therefore ordered at the visit that gives it `MIN_NEIGHBORS` neighbors.
"""

import numpy as np

from stream_processor.analytics.contribution_groups import number_sorted_groups
from stream_processor.analytics.geo.cartesian import convert_to_cartesian
from stream_processor.analytics.kernels import compile_kernel
from stream_processor.analytics.poi.visits import VisitArray
from stream_processor.model.arrays import FloatArray, IntArray
from stream_processor.settings import Settings

MIN_NEIGHBORS = 2
NO_ROW = -1


def order_visits(
    visits: VisitArray, slots: IntArray, cluster_ids: IntArray, settings: Settings
) -> IntArray:
    """Return the indices of `slots` by cluster and order of grouping, without isolated visits.

    `slots` must be sorted by device within each cluster, which breaks ties.
    """
    order = np.lexsort((visits["completed_ms"][slots], cluster_ids))
    if settings.privacy.min_devices == 1:
        return order
    slots, cluster_ids = slots[order], cluster_ids[order]
    device_keys = visits["device"][slots]
    group_numbers = number_sorted_groups(cluster_ids, device_keys, settings.privacy.min_devices)
    points_m = convert_to_cartesian(visits["lat"][slots], visits["lon"][slots])
    bounds = np.flatnonzero(np.diff(cluster_ids, prepend=-1, append=-1))
    rows = _find_supporting_rows(
        points_m, device_keys, group_numbers, bounds, float(settings.pois.effective_radius_m)
    )
    return order[np.argsort(rows, kind="stable")[np.count_nonzero(rows == NO_ROW) :]]


@compile_kernel
def _find_supporting_rows(
    points_m: FloatArray,
    device_keys: IntArray,
    group_numbers: IntArray,
    bounds: IntArray,
    radius_m: float,
) -> IntArray:
    """Return the first row at which each row has enough neighbors of other devices, or `NO_ROW`."""
    rows = np.arange(len(points_m))
    for cluster in range(len(bounds) - 1):
        first, end = bounds[cluster], bounds[cluster + 1]
        for row in range(first, end):
            if group_numbers[row] == group_numbers[first]:
                continue
            neighbor_count, other = 0, first
            while neighbor_count < MIN_NEIGHBORS and other < end:
                squared_m = 0.0
                for axis in range(3):
                    squared_m += (points_m[row, axis] - points_m[other, axis]) ** 2
                neighbor_count += (
                    device_keys[other] != device_keys[row] and squared_m <= radius_m**2
                )
                other += 1
            rows[row] = max(row, other - 1) if neighbor_count == MIN_NEIGHBORS else NO_ROW
    return rows
