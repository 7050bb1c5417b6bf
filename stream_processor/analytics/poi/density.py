"""Incremental updates of the device density when one visit is inserted or removed.

A cell's density is a sum over devices. Each device contributes once, through its visit nearest to
the cell. Weights are integers, so a removal undoes an insertion exactly, regardless of the
operations in between. Two rules apply to visits, and both are reversible in the same way:

- A residential stay is not counted, nor are its device's other visits within `RESIDENT_RADIUS_M`.
- A stay is counted at the nearest check-in within `SNAP_RADIUS_M` and `SNAP_WINDOW_MS`, if any.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_processor.analytics.geo.distance import compute_haversine_m
from stream_processor.analytics.kernels import compile_kernel
from stream_processor.analytics.poi.grid import (
    MAX_NEIGHBORS,
    GridCellArray,
    GridCellRecord,
    combine_keys,
    compute_cell_center,
    compute_cell_key,
    compute_squared_distance,
    compute_tile_id,
    find_cell_slot,
    find_neighbors,
    hash_integer,
)
from stream_processor.analytics.poi.visits import (
    BY_CELL,
    BY_DAY,
    BY_DEVICE,
    BY_IDENTITY,
    BY_OWNER,
    NULL_SLOT,
    VisitArray,
    VisitRecord,
    compute_cube_keys,
    compute_identity,
    count_chains,
    find_first_visit,
    find_next_visit,
    is_counted,
    link_visit,
    unlink_visit,
)
from stream_processor.model.arrays import IntArray
from stream_processor.model.localtime import DAY_MS, HOUR_MS
from stream_processor.model.records import Record, RecordArray

RADIUS_CELLS = 3.0
DEVICE_WEIGHT = 256  # This is the weight of a visit in its own cell.
ADD, REMOVE = np.array([1, -1])
RESIDENT_RADIUS_M = 50.0
SNAP_RADIUS_M, SNAP_WINDOW_MS = 50.0, HOUR_MS
# This exceeds the cells that one visit, with the stays that snap to it, can allocate.
SPARE_CELLS = 16_384

type GridHeaderArray = RecordArray
type GridHeaderRecord = Record
GRID_HEADER_DTYPE = np.dtype(
    [
        ("row_count", "i8"),  # This is the number of latitude rows.
        # A device's visits within this distance can affect the same cell.
        ("device_range_m", "f8"),
        ("free_slot_count", "i8"),
        ("used_cell_count", "i8"),
        ("changed_cell_count", "i8"),
    ]
)


class DensityGrid(NamedTuple):
    """The mutable state of the kernels: the visits, their hash chains and the cells."""

    visits: VisitArray
    heads: IntArray
    free_slots: IntArray  # This is a stack of the unused slots of `visits`.
    cells: GridCellArray
    changed_keys: IntArray  # These are the cells where a visit was inserted or removed.
    header: GridHeaderArray  # This array has one record.


@compile_kernel
def apply_visits(grid: DensityGrid, batch: VisitArray, should_insert: bool, slots: IntArray) -> int:
    """Remove the stored versions of the visits in `batch`, and insert them if `should_insert`.

    Each visit's slot is written to `slots`.

    Returns:
        The number of rows processed. It is less than `len(batch)` if `grid` needs more capacity.
    """
    visits, heads, free_slots, cells, _, _ = grid
    header: GridHeaderRecord = grid.header[0]
    for row in range(len(batch)):
        if not header.free_slot_count or header.used_cell_count + SPARE_CELLS > len(cells) * 0.6:
            return row
        visit: VisitRecord = batch[row]
        identity = compute_identity(visit)
        slots[row] = slot = find_first_visit(visits, heads, BY_IDENTITY, identity)
        if slot:
            _remove_visit(grid, slot)
            free_slots[header.free_slot_count] = slot
            header.free_slot_count += 1
        if should_insert:
            header.free_slot_count -= 1
            slots[row] = slot = free_slots[header.free_slot_count]
            visits[slot] = visit
            _insert_visit(grid, slot, identity)
    return len(batch)


@compile_kernel
def _insert_visit(grid: DensityGrid, slot: int, identity: int) -> None:
    visits, heads = grid.visits, grid.heads
    visit: VisitRecord = visits[slot]
    visit.is_active, visit.residential_stay_count, visit.anchor_slot = True, 0, NULL_SLOT
    link_visit(visits, heads, BY_IDENTITY, slot, identity)
    link_visit(visits, heads, BY_OWNER, slot, visit.device)
    if visit.is_dormant:
        return
    cube_keys = compute_cube_keys(visit, grid.header[0]["device_range_m"])
    device_key = combine_keys(cube_keys[0], hash_integer(visit.device) + visit.is_residential)
    link_visit(visits, heads, BY_DEVICE, slot, device_key)
    day = 2 * (visit.start // DAY_MS) + visit.is_check_in
    day_key = combine_keys(compute_cube_keys(visit, SNAP_RADIUS_M)[0], day)
    link_visit(visits, heads, BY_DAY, slot, day_key)
    if not visit.is_residential:
        visit.residential_stay_count = len(_find_residence_matches(grid, visit))
        if not visit.is_check_in:
            visit.anchor_slot = _find_nearest_check_in(grid, visit)
    _assign_cell(grid, slot)
    _update_nearby_visits(grid, slot)


@compile_kernel
def _remove_visit(grid: DensityGrid, slot: int) -> None:
    grid.visits[slot]["is_active"] = False
    for chain in range(count_chains(grid.visits[slot])):
        unlink_visit(grid.visits, grid.heads, chain, slot)
    if not grid.visits[slot]["is_dormant"]:
        _update_density(grid, slot, REMOVE)
        _update_nearby_visits(grid, slot)


@compile_kernel
def _update_nearby_visits(grid: DensityGrid, slot: int) -> None:
    """Reapply the residence and snapping rules around the inserted or removed visit in `slot`."""
    visits = grid.visits
    visit: VisitRecord = visits[slot]
    if visit.is_residential:
        for other_slot in _find_residence_matches(grid, visit):
            if visit.is_active and is_counted(visits[other_slot]):
                _update_density(grid, other_slot, REMOVE)
            visits[other_slot]["residential_stay_count"] += 1 if visit.is_active else -1
            if is_counted(visits[other_slot]):
                _update_density(grid, other_slot, ADD)
    elif visit.is_check_in:
        for other_slot in _find_snap_matches(grid, visit):
            stay: VisitRecord = visits[other_slot]
            anchor_slot = stay.anchor_slot + 0
            if anchor_slot == slot:
                anchor_slot = _find_nearest_check_in(grid, stay)
            elif visit.is_active and _is_nearer(visits, stay, slot, anchor_slot):
                anchor_slot = slot
            if anchor_slot != stay.anchor_slot:
                unlink_visit(visits, grid.heads, BY_CELL, other_slot)
                _update_density(grid, other_slot, REMOVE)
                stay.anchor_slot = anchor_slot
                _assign_cell(grid, other_slot)


@compile_kernel
def _find_residence_matches(grid: DensityGrid, visit: VisitRecord) -> list[int]:
    """Return the device's nearby other visits for a residential stay, and else the reverse."""
    visits, matching_slots = grid.visits, []
    for cube in compute_cube_keys(visit, grid.header[0]["device_range_m"]):
        key = combine_keys(cube, hash_integer(visit.device) + (not visit.is_residential))
        slot = find_first_visit(visits, grid.heads, BY_DEVICE, key)
        while slot:
            if _compute_distance_m(visit, visits[slot]) <= RESIDENT_RADIUS_M:
                matching_slots.append(slot)
            slot = find_next_visit(visits, BY_DEVICE, slot)
    return matching_slots


@compile_kernel
def _find_snap_matches(grid: DensityGrid, visit: VisitRecord) -> list[int]:
    """Return the stays that can snap to a check-in, or the check-ins that a stay can snap to."""
    visits, matching_slots = grid.visits, []
    # A stay longer than a day is a residential stay, so one more day is enough to search.
    earliest_ms = visit.start - SNAP_WINDOW_MS - DAY_MS * visit.is_check_in
    for cube in compute_cube_keys(visit, SNAP_RADIUS_M):
        for day in range(earliest_ms // DAY_MS, (visit.end + SNAP_WINDOW_MS) // DAY_MS + 1):
            key = combine_keys(cube, 2 * day + (not visit.is_check_in))
            slot = find_first_visit(visits, grid.heads, BY_DAY, key)
            while slot:
                other: VisitRecord = visits[slot]
                gap_ms = max(visit.start - other.end, other.start - visit.end)
                if (
                    not other.is_residential
                    and gap_ms <= SNAP_WINDOW_MS
                    and _compute_distance_m(visit, other) <= SNAP_RADIUS_M
                ):
                    matching_slots.append(slot)
                slot = find_next_visit(visits, BY_DAY, slot)
    return matching_slots


@compile_kernel
def _compute_distance_m(a: VisitRecord, b: VisitRecord) -> float:
    return compute_haversine_m(a.lat, a.lon, b.lat, b.lon)


@compile_kernel
def _find_nearest_check_in(grid: DensityGrid, stay: VisitRecord) -> int:
    nearest = NULL_SLOT
    for slot in _find_snap_matches(grid, stay):
        if _is_nearer(grid.visits, stay, slot, nearest):
            nearest = slot
    return nearest


@compile_kernel
def _is_nearer(visits: VisitArray, stay: VisitRecord, slot: int, best_slot: int) -> bool:
    """Compare two check-ins by distance from `stay`, then by time difference and identity."""
    a: VisitRecord = visits[slot]
    b: VisitRecord = visits[best_slot]
    midpoint_ms = (stay.start + stay.end) // 2
    return not best_slot or (
        _compute_distance_m(stay, a),
        abs(a.start - midpoint_ms),
        a.keys[BY_IDENTITY],
    ) < (
        _compute_distance_m(stay, b),
        abs(b.start - midpoint_ms),
        b.keys[BY_IDENTITY],
    )


@compile_kernel
def _assign_cell(grid: DensityGrid, slot: int) -> None:
    """Link a visit to the cell where it is counted, and add its weight."""
    visit: VisitRecord = grid.visits[slot]
    header: GridHeaderRecord = grid.header[0]
    key = compute_cell_key(visit.lat, visit.lon, header.row_count)
    if visit.anchor_slot:
        # `extract_regions` searches this cell for residential stays.
        _allocate_cell(grid.cells, header, key)
        key = grid.visits[visit.anchor_slot]["keys"][BY_CELL]
    link_visit(grid.visits, grid.heads, BY_CELL, slot, key)
    _update_density(grid, slot, ADD)


@compile_kernel
def _update_density(grid: DensityGrid, slot: int, sign: int) -> None:
    """Add or remove, by `sign`, a visit's weight in excess of its device's other visits."""
    visits, heads, _, cells, changed_keys, _ = grid
    header: GridHeaderRecord = grid.header[0]
    visit: VisitRecord = visits[slot]
    visit_key = visit.keys[BY_CELL]
    cell: GridCellRecord = cells[_allocate_cell(cells, header, visit_key)]
    if not cell.is_changed:
        cell.is_changed, changed_keys[header.changed_cell_count] = True, visit_key
        header.changed_cell_count += 1
    if not is_counted(visit):
        return

    center, other_centers = compute_cell_center(visit_key, header.row_count), []
    for cube in compute_cube_keys(visit, header.device_range_m):
        other_slot = find_first_visit(
            visits, heads, BY_DEVICE, combine_keys(cube, hash_integer(visit.device))
        )
        while other_slot:
            if other_slot != slot and is_counted(visits[other_slot]):
                if visits[other_slot]["keys"][BY_CELL] == visit_key:
                    return
                other_centers.append(
                    compute_cell_center(visits[other_slot]["keys"][BY_CELL], header.row_count)
                )
            other_slot = find_next_visit(visits, BY_DEVICE, other_slot)

    keys = np.empty(MAX_NEIGHBORS, np.int64)
    for key in keys[: find_neighbors(visit_key, RADIUS_CELLS, header.row_count, keys)]:
        cell_center, min_squared_distance = compute_cell_center(key, header.row_count), math.inf
        for other_center in other_centers:
            min_squared_distance = min(
                min_squared_distance, compute_squared_distance(cell_center, other_center)
            )
        weight = _compute_weight(compute_squared_distance(cell_center, center))
        extra_weight = weight - _compute_weight(min_squared_distance)
        if extra_weight > 0:
            cells[_allocate_cell(cells, header, key)]["density"] += sign * extra_weight


@compile_kernel
def _compute_weight(squared_distance: float) -> int:
    """Evaluate the biweight kernel at `squared_distance`, in squared cell widths."""
    return math.ceil(DEVICE_WEIGHT * max(0.0, 1 - squared_distance / RADIUS_CELLS**2) ** 2)


@compile_kernel
def _allocate_cell(cells: GridCellArray, header: GridHeaderRecord, key: int) -> int:
    """Return the slot of the cell `key`, and allocate the cell if it is new."""
    slot = find_cell_slot(cells, key)
    if not cells[slot]["key"]:
        cells[slot]["key"], cells[slot]["tile"] = key, compute_tile_id(key, header.row_count)
        header.used_cell_count += 1
    return slot
