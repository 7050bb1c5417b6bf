"""Selection of the density peaks that are POIs, and of the visits that belong to each.

The variance of the square root of a count is independent of the count, so heights are compared in
square roots of devices. A peak is prominent if every path from it to a higher cell descends below a
saddle density. Its region is the connected cells above that density, plus the cells whose steepest
ascent leads to them.

The required prominence depends on the neighborhood. Random fluctuations within one large venue are
as deep as the saddles between small adjacent venues, so the default is the full `contrast`. A sharp
peak, which drops by that much on all sides within a few cells, is certainly a small venue. The area
near it is treated as a street of small venues, where a peak that is higher than its surroundings
needs only `STREET_PROMINENCE`.

Background stays also coincide by chance, so the minimum height of a low peak grows with the share
of its surroundings that they cover.

Each evaluation records the tiles that it read. Its result is valid until one of them changes.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_processor.analytics.kernels import compile_kernel
from stream_processor.analytics.poi.density import (
    DEVICE_WEIGHT,
    RADIUS_CELLS,
    DensityGrid,
    GridHeaderRecord,
)
from stream_processor.analytics.poi.grid import (
    MAX_NEIGHBORS,
    ODD_ROW_OR_COLUMN_MASK,
    GridCellArray,
    GridCellRecord,
    compute_cell_center,
    compute_cell_key,
    compute_squared_distance,
    compute_tile_id,
    find_cell_slot,
    find_neighbors,
)
from stream_processor.analytics.poi.visits import (
    BY_CELL,
    VisitRecord,
    find_first_visit,
    find_next_visit,
    is_counted,
)
from stream_processor.model.arrays import IntArray

ADJACENT_CELLS = 1.5
RING_CELLS = 4.5  # A peak's surroundings are a ring, one cell wide, with this outer radius.
STREET_CELLS = 15.0  # Peaks within this distance of a sharp peak are in a street.
CHANGE_CELLS = RADIUS_CELLS + ADJACENT_CELLS + 0.1

# A drop must reach a given size in square roots of devices, and must also end below a share of the
# peak's density.
SADDLE_SHARE, RING_SHARE = 0.7, 0.5
STREET_PROMINENCE, STREET_SADDLE_SHARE = 0.2, 0.85
MIN_STREET_CONTRAST = 0.8

# This is a share of `min_samples`. Visitors are scattered, so not all contribute to the peak.
MIN_PEAK_SHARE = 0.25
SIGNIFICANT_DENSITY = 4 * DEVICE_WEIGHT  # A lower peak may be a coincidence of background stays.
# This is the sum of one device's density over all cells.
DEVICE_MASS = DEVICE_WEIGHT * math.pi * RADIUS_CELLS**2 / 3
# This is the density that background stays add to a peak, per share of the area that they cover.
BACKGROUND_DENSITY_SCALE = 14 * DEVICE_WEIGHT


class PeakParameters(NamedTuple):
    """The POI settings that the kernels read."""

    # If true, a region is the whole connected area of a peak, which DBSCAN then splits.
    uses_dbscan: bool
    min_samples: int
    contrast: float


@compile_kernel
def collect_changed_tiles(
    grid: DensityGrid, parameters: PeakParameters
) -> tuple[IntArray, IntArray]:
    """Clear the change list, and return the affected tiles and the keys of the peaks there."""
    cells = grid.cells
    header: GridHeaderRecord = grid.header[0]
    key_buffer = np.empty(MAX_NEIGHBORS, np.int64)
    marked_slots, tiles, peak_keys = [0][:0], [0][:0], []
    for center_key in grid.changed_keys[: header.changed_cell_count]:
        cells[find_cell_slot(cells, center_key)]["is_changed"] = False
        _mark_neighbors(cells, center_key, CHANGE_CELLS, header.row_count, key_buffer, marked_slots)
    header.changed_cell_count = 0
    for slot in marked_slots:
        cell: GridCellRecord = cells[slot]
        cell.is_marked = False
        _record_tile(tiles, cell, cell.key, header.row_count)
        if _is_peak(cells, slot, _compute_min_density(parameters), header.row_count, key_buffer):
            peak_keys.append(cell.key)
    return np.array(tiles), np.array(peak_keys)


@compile_kernel
def extract_regions(
    grid: DensityGrid, peak_keys: IntArray, parameters: PeakParameters
) -> tuple[IntArray, IntArray, IntArray, IntArray]:
    """Evaluate `peak_keys`, and collect the visits and residential stays of each peak's region.

    Returns:
        The visits' slots, the index in `peak_keys` of each visit's peak, the tiles that were read,
        and the bounds of each peak's tiles. A key that is not a peak has no tiles.
    """
    cells, row_count = grid.cells, grid.header[0]["row_count"]
    key_buffer = np.empty(MAX_NEIGHBORS, np.int64)
    member_slots, peak_indices = [], []
    tiles, bounds = [], [0]
    for peak_index in range(len(peak_keys)):
        region, read_tiles = [find_cell_slot(cells, peak_keys[peak_index])], [0][:0]
        if _is_peak(cells, region[0], _compute_min_density(parameters), row_count, key_buffer):
            peak: GridCellRecord = cells[region[0]]
            saddle_density = (
                0.0
                if parameters.uses_dbscan
                else _compute_lowered_density(peak, parameters.contrast, SADDLE_SHARE)
            )
            if not parameters.uses_dbscan and _is_in_street(
                cells, peak, parameters.contrast, row_count, key_buffer, read_tiles
            ):
                saddle_density = _compute_lowered_density(
                    peak, STREET_PROMINENCE, STREET_SADDLE_SHARE
                )
            if _grow_region(cells, region, saddle_density, row_count, key_buffer, read_tiles) and (
                parameters.uses_dbscan
                or _is_significant(cells, region, parameters, row_count, key_buffer, read_tiles)
            ):
                for slot in _collect_visits(grid, region, key_buffer, read_tiles):
                    member_slots.append(slot)
                    peak_indices.append(peak_index)
            for slot in region:
                cells[slot]["is_marked"] = False
        for tile in read_tiles:
            tiles.append(tile)
        bounds.append(len(tiles))
    return np.array(member_slots), np.array(peak_indices), np.array(tiles), np.array(bounds)


@compile_kernel
def _compute_min_density(parameters: PeakParameters) -> float:
    return (
        1.0 if parameters.uses_dbscan else MIN_PEAK_SHARE * parameters.min_samples * DEVICE_WEIGHT
    )


@compile_kernel
def _is_significant(
    cells: GridCellArray,
    region: list[int],
    parameters: PeakParameters,
    row_count: int,
    key_buffer: IntArray,
    read_tiles: list[int],
) -> bool:
    """Return whether a prominent peak is too high to be a coincidence of background stays."""
    peak: GridCellRecord = cells[region[0]]
    mass = 0
    for slot in region:
        mass += cells[slot]["density"]
    # Below this mass there are too few devices, even if the region omits the edges.
    if mass < parameters.min_samples * DEVICE_MASS / 2:
        return False
    if peak.density >= SIGNIFICANT_DENSITY:
        return True
    max_coverage: float = (
        peak.density - _compute_min_density(parameters)
    ) / BACKGROUND_DENSITY_SCALE
    return (
        _compute_share_above(
            cells,
            peak,
            RING_CELLS,
            STREET_CELLS,
            DEVICE_WEIGHT / 4,
            row_count,
            key_buffer,
            read_tiles,
        )
        <= max_coverage
    )


@compile_kernel
def _compute_lowered_density(peak: GridCellRecord, sqrt_drop: float, share: float) -> float:
    """Return the peak's density lowered by `sqrt_drop`, and at most `share` of the peak's."""
    root = max(0.0, math.sqrt(peak.density / DEVICE_WEIGHT) - sqrt_drop)
    return float(min(root**2 * DEVICE_WEIGHT, share * peak.density))


@compile_kernel
def _is_in_street(
    cells: GridCellArray,
    peak: GridCellRecord,
    contrast: float,
    row_count: int,
    key_buffer: IntArray,
    read_tiles: list[int],
) -> bool:
    """Return whether `peak` is sharp, or is higher than its ring and near a sharp peak."""
    if peak.density < SIGNIFICANT_DENSITY:
        return False
    if _compute_ring_share_above(cells, peak, contrast, row_count, key_buffer, read_tiles) == 0:
        return True
    if (
        _compute_ring_share_above(
            cells, peak, MIN_STREET_CONTRAST, row_count, key_buffer, read_tiles
        )
        > 0.5
    ):
        return False
    street_keys = np.empty(MAX_NEIGHBORS, np.int64)
    for key in street_keys[: find_neighbors(peak.key, STREET_CELLS, row_count, street_keys)]:
        slot = find_cell_slot(cells, key)
        if _is_peak(cells, slot, float(SIGNIFICANT_DENSITY), row_count, key_buffer):
            ring_tiles = [0][:0]
            if (
                _compute_ring_share_above(
                    cells, cells[slot], contrast, row_count, key_buffer, ring_tiles
                )
                == 0
            ):
                _record_tile(read_tiles, cells[slot], key, row_count)
                for tile in ring_tiles:
                    read_tiles.append(tile)  # The result is valid while this one peak is sharp.
                return True
    for key in street_keys[
        : find_neighbors(peak.key, STREET_CELLS + RING_CELLS + 0.1, row_count, street_keys)
    ]:
        _record_tile(read_tiles, cells[find_cell_slot(cells, key)], key, row_count)
    return False


@compile_kernel
def _compute_ring_share_above(
    cells: GridCellArray,
    peak: GridCellRecord,
    sqrt_drop: float,
    row_count: int,
    key_buffer: IntArray,
    read_tiles: list[int],
) -> float:
    """Return the share of a peak's ring where the density has not dropped by `sqrt_drop`."""
    threshold = _compute_lowered_density(peak, sqrt_drop, RING_SHARE)
    return _compute_share_above(
        cells, peak, RING_CELLS - 1, RING_CELLS, threshold, row_count, key_buffer, read_tiles
    )


@compile_kernel
def _compute_share_above(
    cells: GridCellArray,
    peak: GridCellRecord,
    inner_cells: float,
    outer_cells: float,
    threshold: float,
    row_count: int,
    key_buffer: IntArray,
    read_tiles: list[int],
) -> float:
    """Return the share of an annulus around `peak` above `threshold`, ignoring marked cells."""
    center, above_count, cell_count = compute_cell_center(peak.key, row_count), 0, 0
    # For a large area, a sample of a quarter of the cells is sufficient.
    skip_mask = ODD_ROW_OR_COLUMN_MASK if outer_cells > RING_CELLS else 0
    for key in key_buffer[: find_neighbors(peak.key, outer_cells, row_count, key_buffer)]:
        if (
            not key & skip_mask
            and compute_squared_distance(center, compute_cell_center(key, row_count))
            >= inner_cells**2
        ):
            cell: GridCellRecord = cells[find_cell_slot(cells, key)]
            _record_tile(read_tiles, cell, key, row_count)
            if not cell.is_marked:
                above_count, cell_count = above_count + (cell.density > threshold), cell_count + 1
    return above_count / max(cell_count, 1)


@compile_kernel
def _grow_region(
    cells: GridCellArray,
    region: list[int],
    saddle_density: float,
    row_count: int,
    key_buffer: IntArray,
    read_tiles: list[int],
) -> bool:
    """Grow `region` from its peak, marking its cells. Return False if it is not prominent."""
    peak: GridCellRecord = cells[region[0]]
    peak.is_marked = True
    adjacent_keys = np.empty(MAX_NEIGHBORS, np.int64)
    index = 0
    while index < len(region):
        current: GridCellRecord = cells[region[index]]
        _record_tile(read_tiles, current, current.key, row_count)
        for key in adjacent_keys[
            : find_neighbors(current.key, ADJACENT_CELLS, row_count, adjacent_keys)
        ]:
            slot = find_cell_slot(cells, key)
            cell: GridCellRecord = cells[slot]
            if cell.is_marked:
                continue
            if cell.density > saddle_density:
                if current.density > saddle_density and _is_higher(cell, peak):
                    return False
                cell.is_marked = current.density > saddle_density
            # A cell with a density under `DEVICE_WEIGHT` contains no visit.
            elif DEVICE_WEIGHT <= cell.density <= current.density:
                _record_tile(read_tiles, cell, key, row_count)
                cell.is_marked = (
                    _find_highest_neighbor(cells, slot, row_count, key_buffer) == region[index]
                )
            if cell.is_marked:
                region.append(slot)
        index += 1
    return True


@compile_kernel
def _collect_visits(
    grid: DensityGrid, region: list[int], key_buffer: IntArray, read_tiles: list[int]
) -> list[int]:
    """Return the slots of the counted visits in `region`, and of residential stays near it.

    The search for the latter includes the original positions of snapped stays. Otherwise snapping
    could move guests away from a home and make it public.
    """
    visits, cells, row_count = grid.visits, grid.cells, grid.header[0]["row_count"]
    member_slots, region_size, index = [], len(region), 0
    _mark_neighbors(cells, cells[region[0]]["key"], RING_CELLS, row_count, key_buffer, region)
    while index < len(region):
        slot = find_first_visit(visits, grid.heads, BY_CELL, cells[region[index]]["key"])
        while slot:
            visit: VisitRecord = visits[slot]
            if visit.is_residential or (index < region_size and is_counted(visit)):
                member_slots.append(slot)
                if visit.anchor_slot:
                    center_key = compute_cell_key(visit.lat, visit.lon, row_count)
                    _record_tile(
                        read_tiles, cells[find_cell_slot(cells, center_key)], center_key, row_count
                    )
                    _mark_neighbors(cells, center_key, RADIUS_CELLS, row_count, key_buffer, region)
            slot = find_next_visit(visits, BY_CELL, slot)
        index += 1
    return member_slots


@compile_kernel
def _mark_neighbors(
    cells: GridCellArray,
    center_key: int,
    radius_cells: float,
    row_count: int,
    key_buffer: IntArray,
    marked_slots: list[int],
) -> None:
    """Mark the allocated cells within `radius_cells`, and append new ones to `marked_slots`."""
    for key in key_buffer[: find_neighbors(center_key, radius_cells, row_count, key_buffer)]:
        slot = find_cell_slot(cells, key)
        if cells[slot]["key"] and not cells[slot]["is_marked"]:
            cells[slot]["is_marked"] = True
            marked_slots.append(slot)


@compile_kernel
def _record_tile(tiles: list[int], cell: GridCellRecord, key: int, row_count: int) -> None:
    """Append the tile of a cell, which may be unallocated, unless it was appended recently."""
    tile = cell.tile + 0 if cell.key else compute_tile_id(key, row_count)
    for index in range(len(tiles) - 1, max(0, len(tiles) - 12) - 1, -1):
        if tiles[index] == tile:
            return
    tiles.append(tile)


@compile_kernel
def _is_peak(
    cells: GridCellArray, slot: int, min_density: float, row_count: int, key_buffer: IntArray
) -> bool:
    is_high = cells[slot]["density"] >= min_density
    return bool(is_high and _find_highest_neighbor(cells, slot, row_count, key_buffer) == slot)


@compile_kernel
def _find_highest_neighbor(
    cells: GridCellArray, slot: int, row_count: int, key_buffer: IntArray
) -> int:
    highest_slot = slot
    for key in key_buffer[
        : find_neighbors(cells[slot]["key"], ADJACENT_CELLS, row_count, key_buffer)
    ]:
        neighbor_slot = find_cell_slot(cells, key)
        if _is_higher(cells[neighbor_slot], cells[highest_slot]):
            highest_slot = neighbor_slot
    return highest_slot


@compile_kernel
def _is_higher(a: GridCellRecord, b: GridCellRecord) -> bool:
    return bool(a.density > b.density or (a.density == b.density and a.key > b.key))
