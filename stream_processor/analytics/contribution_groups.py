"""Groups of contributions that are published together, so that no device can be isolated.

The contributions to an item (a cell, a POI, a cluster) are ordered by time. A group is complete at
the row that adds its `min_devices`-th distinct device, and the next row starts a new group. If a
result uses only complete groups, and contributions arrive in time order, any two of its states
differ by whole groups. The grouping depends only on the set of contributions.
"""

import numpy as np
from numpy.typing import NDArray

from stream_processor.analytics.kernels import compile_kernel
from stream_processor.model.arrays import IntArray

INCOMPLETE = -1  # the group number of an item's last rows, which have too few devices


def number_sorted_groups(
    item_ids: NDArray[np.integer], device_keys: NDArray[np.integer], min_devices: int
) -> IntArray:
    """Return the number of each row's complete group, or `INCOMPLETE`.

    Args:
        item_ids: The item of each row. Rows must be sorted by item, time and device.
        device_keys: The device of each row.
        min_devices: The number of distinct devices that completes a group.

    Returns:
        Group numbers that are consecutive from 0 over all items, in row order.
    """
    # One argument type means one compilation.
    return _number_groups(item_ids.astype(np.int64), device_keys.astype(np.int64), min_devices)


def number_groups(
    item_ids: NDArray[np.integer],
    times_ms: NDArray[np.integer],
    device_keys: NDArray[np.integer],
    min_devices: int,
) -> IntArray:
    """Like `number_sorted_groups`, for rows in any order. The result is in the input's order."""
    order = np.lexsort((device_keys, times_ms, item_ids))
    group_numbers = np.empty(len(order), np.int64)
    group_numbers[order] = number_sorted_groups(item_ids[order], device_keys[order], min_devices)
    return group_numbers


def compute_completion_times(group_numbers: IntArray, times_ms: NDArray[np.integer]) -> IntArray:
    """Return the latest time in each row's group, or the maximum int64 for an incomplete group.

    A period query that selects rows by this time selects whole groups, so the results of two
    overlapping periods also differ by whole groups.
    """
    limits = np.iinfo(np.int64)
    completion_ms = np.full(group_numbers.max(initial=INCOMPLETE) + 2, limits.min)
    np.maximum.at(completion_ms, group_numbers, times_ms)
    completion_ms[INCOMPLETE] = limits.max
    return completion_ms[group_numbers]


@compile_kernel
def _number_groups(item_ids: IntArray, device_keys: IntArray, min_devices: int) -> IntArray:
    group_numbers = np.full(len(item_ids), INCOMPLETE, np.int64)
    members = np.empty(min(min_devices, len(item_ids)), np.int64)
    group_count = member_count = start = 0
    for row in range(len(item_ids)):
        if item_ids[row] != item_ids[start]:
            start, member_count = row, 0
        index = member_count - 1
        while index >= 0 and members[index] != device_keys[row]:
            index -= 1
        if index < 0:
            members[member_count] = device_keys[row]
            member_count += 1
        if member_count == min_devices:
            group_numbers[start : row + 1] = group_count
            group_count += 1
            start, member_count = row + 1, 0
    return group_numbers
