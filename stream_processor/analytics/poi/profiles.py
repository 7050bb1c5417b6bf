"""POI statistics, computed from the totals of complete groups of visits.

Not every visit has a level, an environment or a given hour, so each such measure forms its own
groups (see `contribution_groups`). A statistic is NaN until its measure has a complete group.
"""

import math
from typing import Any

import numpy as np

from stream_processor.analytics.acoustics import compute_mean_level_db, to_energy
from stream_processor.analytics.kernels import compile_kernel
from stream_processor.analytics.poi.density import SNAP_WINDOW_MS
from stream_processor.analytics.poi.visits import VisitArray, VisitRecord
from stream_processor.model.arrays import FloatArray, IntArray
from stream_processor.model.localtime import DAY_MS, HOUR_MS
from stream_processor.model.records import Record, RecordArray

# The first two measures have one number for each local hour. A `VISITOR` record is not a total: it
# holds the number, in order of first visit, of one device in a group of `VISITS`.
PRESENCE, HOURLY_ENERGY = 0, 24
LOG_DWELL, INDOOR, PUBLIC, WEEKEND, ENERGY, VISITS, VISITOR = range(48, 55)

# The totals of one group. Hours count from 1970 in UTC.
type GroupArray = RecordArray
GROUP_DTYPE = np.dtype(
    [
        ("first_end_hour", "<i4"),  # the earliest end of its visits
        ("last_start_hour", "<i4"),  # the latest start
        ("total", "<f8"),
        ("weight", "<f8"),
        ("measure", "u1"),
    ]
)
_PENDING_DTYPE = np.dtype(
    [("group", GROUP_DTYPE), ("device_count", "i8")]  # the incomplete group of one measure
)
_MAX_VALUES_PER_VISIT = VISITOR + 1


def summarize_groups(groups: GroupArray) -> dict[str, Any]:
    """Return the columns of the `pois` table that depend on `groups`. NaN means missing."""
    values = _compute_statistics(groups).tolist()
    return {
        "devices": int(values[VISITOR]),
        "visits": int(values[VISITS]),
        "dwell_s": values[LOG_DWELL],
        "indoor_share": values[INDOOR],
        "public_share": values[PUBLIC],
        "weekend_share": values[WEEKEND],
        "laeq_db": values[ENERGY],
        "popular_hours": [int(n) if n > 0 else None for n in values[PRESENCE : PRESENCE + 24]],
        "hourly_db": values[HOURLY_ENERGY : HOURLY_ENERGY + 24],
    }


@compile_kernel
def _compute_statistics(groups: GroupArray) -> FloatArray:
    values, weights, visitor_limit = np.zeros(VISITOR + 1), np.zeros(VISITOR + 1), 0
    for row in range(len(groups)):
        group: Record = groups[row]
        values[group.measure] += group.total
        weights[group.measure] += group.weight
        if group.measure == VISITOR:
            visitor_limit = max(visitor_limit, int(group.total) + 1)
    for measure in range(VISITS):
        total, weight = values[measure], weights[measure]
        if not weight:
            values[measure] = math.nan
        elif measure == LOG_DWELL:
            values[measure] = np.rint(math.exp(total / weight))
        elif measure in (INDOOR, PUBLIC, WEEKEND):
            values[measure] = round(total / weight, 3)
        elif measure >= HOURLY_ENERGY:
            values[measure] = round(compute_mean_level_db(total, weight), 2)
    is_counted, values[VISITOR] = np.zeros(visitor_limit, np.bool_), 0
    for row in range(len(groups)):
        if groups[row]["measure"] == VISITOR and not is_counted[int(groups[row]["total"])]:
            is_counted[int(groups[row]["total"])] = True
            values[VISITOR] += 1
    return values


@compile_kernel
def compute_groups(
    visits: VisitArray,
    slots: IntArray,
    device_indices: IntArray,
    weights: FloatArray,
    min_devices: int,
    is_grouped: bool,
) -> GroupArray:
    """Return the totals of one POI's complete groups.

    Args:
        visits: The store's visits.
        slots: The POI's visits, in the order in which they are grouped.
        device_indices: A small, non-negative number for the device of each of `slots`.
        weights: The weight of each of `slots`.
        min_devices: The number of distinct devices that a group needs.
        is_grouped: If false, all values of a measure form one group.
    """
    groups, group_count = np.empty(4 * _MAX_VALUES_PER_VISIT, GROUP_DTYPE), 0
    pending, members = np.zeros(VISITOR, _PENDING_DTYPE), np.empty((VISITOR, min_devices), np.int64)
    values, value_weights = np.empty(VISITOR), np.empty(VISITOR)
    # For each device: its visitor number, and its current visit's start, end and last kind.
    devices, visitor_count = np.full((device_indices.max() + 1, 4), -1), 0
    for index in range(len(slots)):
        visit: VisitRecord = visits[slots[index]]
        device = devices[device_indices[index]]
        _measure_visit(visit, weights[index], device, values, value_weights)
        if device[0] < 0:
            device[0], visitor_count = visitor_count, visitor_count + 1
        for measure in range(VISITOR):
            state: Record = pending[measure]
            if value_weights[measure] and not math.isnan(values[measure]):
                _add_value(state, members[measure], visit, device[0])
                state.group.total += values[measure]
                state.group.weight += value_weights[measure]
            if state.device_count == min_devices and (is_grouped or index == len(slots) - 1):
                visitors = members[measure] if is_grouped else np.arange(visitor_count)
                record_count = 1 + len(visitors) * (measure == VISITS)
                if group_count + record_count > len(groups):
                    groups = _copy_groups(groups, 2 * (group_count + record_count))
                _emit_group(groups[group_count:][:record_count], state, measure, visitors)
                group_count += record_count
    return _copy_groups(groups[:group_count], group_count)


@compile_kernel
def _measure_visit(
    visit: VisitRecord, weight: float, device: IntArray, values: FloatArray, weights: FloatArray
) -> None:
    """Write each measure's weighted value and its weight, and update the visit of `device`."""
    values[:], weights[:] = 0, 0
    # A check-in belongs to any visit within `SNAP_WINDOW_MS`.
    gap_ms = max(visit.start - device[2], device[1] - visit.end)
    is_new = device[0] < 0 or gap_ms > SNAP_WINDOW_MS * (visit.is_check_in or device[3] == 1)
    values[VISITS], weights[VISITS] = is_new, 1

    start, end = visit.start + visit.utc_offset_ms, visit.end + visit.utc_offset_ms
    first_counted_hour = (device[1] + visit.utc_offset_ms) // HOUR_MS
    last_counted_hour = (max(device[1], device[2] - 1) + visit.utc_offset_ms) // HOUR_MS
    energy = to_energy(visit.laeq_db + 0.0)
    for hour in range(start // HOUR_MS, max(start, end - 1) // HOUR_MS + 1):
        if is_new or not first_counted_hour <= hour <= last_counted_hour:
            values[PRESENCE + hour % 24] = weights[PRESENCE + hour % 24] = 1
        overlap_h = (min(end, (hour + 1) * HOUR_MS) - max(start, hour * HOUR_MS)) / HOUR_MS
        weights[HOURLY_ENERGY + hour % 24] += weight * overlap_h
        values[HOURLY_ENERGY + hour % 24] += weight * overlap_h * energy
    weekday = (start // DAY_MS + 3) % 7  # 1970-01-01 was a Thursday.
    values[WEEKEND], weights[WEEKEND] = weight * (weekday >= 5), weight
    if end > start:
        values[LOG_DWELL], values[ENERGY] = weight * math.log((end - start) / 1000), weight * energy
        values[INDOOR], values[PUBLIC] = weight * visit.indoor, weight * visit.public
        weights[LOG_DWELL] = weights[ENERGY] = weights[INDOOR] = weights[PUBLIC] = weight
    device[1] = visit.start if is_new else min(device[1], visit.start)
    device[2] = visit.end if is_new else max(device[2], visit.end)
    device[3] = visit.is_check_in


@compile_kernel
def _add_value(state: Record, members: IntArray, visit: VisitRecord, visitor: int) -> None:
    """Extend the pending group in `state` by the hours and the device of `visit`."""
    group = state.group
    end_hour, start_hour = max(visit.start, visit.end - 1) // HOUR_MS, visit.start // HOUR_MS
    if not state.device_count:
        group.first_end_hour, group.last_start_hour = end_hour, start_hour
        group.total, group.weight = 0, 0
    group.first_end_hour = min(group.first_end_hour, end_hour)
    group.last_start_hour = max(group.last_start_hour, start_hour)
    for index in range(state.device_count):
        if members[index] == visitor:
            return
    if state.device_count < len(members):
        members[state.device_count] = visitor
        state.device_count += 1


@compile_kernel
def _emit_group(records: GroupArray, state: Record, measure: int, visitors: IntArray) -> None:
    """Move the pending group to the first of `records`. The others receive `visitors`."""
    for index in range(len(records)):
        records[index] = state.group
        records[index]["measure"] = VISITOR if index else measure
        if index:
            records[index]["total"] = visitors[index - 1]
    state.device_count = 0


@compile_kernel
def _copy_groups(groups: GroupArray, capacity: int) -> GroupArray:
    copy = np.empty(capacity, GROUP_DTYPE)
    for row in range(len(groups)):
        copy[row] = groups[row]
    return copy
