"""A global grid of nearly square cells, and a hash table of the allocated cells.

The grid has `row_count` rows of latitude, each divided into as many cells as fit, so it has no
discontinuity at a pole or a meridian. A cell's key holds its row, from 1, in the high 32 bits and
its column in the low bits. Distances are between cell centers, in cell widths.
"""

import math

import numpy as np

from stream_processor.analytics.kernels import compile_inline, compile_kernel
from stream_processor.model.arrays import IntArray
from stream_processor.model.records import Record, RecordArray

# A center is the row, the fraction of a turn east of the antimeridian, and the row's column count.
type CellCenter = tuple[int, float, int]

type GridCellArray = RecordArray
type GridCellRecord = Record
GRID_CELL_DTYPE = np.dtype(
    [
        ("key", "i8"),  # It is 0 in a free slot, which reads as a cell with zero density.
        ("density", "i4"),
        ("tile", "i4"),  # This hashes the surrounding block of cells. A collision only costs time.
        ("is_changed", "?"),
        ("is_marked", "?"),  # This is scratch state, which is false between searches.
    ]
)
TILE_CELLS = 4
ODD_ROW_OR_COLUMN_MASK = 1 << 32 | 1  # This is a bit mask for cell keys.
MAX_NEIGHBORS = 2048  # No search in this package returns more cells.
GOLDEN_RATIO_MULTIPLIER = 0x9E3779B97F4A7C15 - 2**64


@compile_kernel
def hash_integer(value: int) -> int:
    """Return a bijective 64-bit hash of `value`, with all bits well mixed."""
    for _ in range(2):
        value *= GOLDEN_RATIO_MULTIPLIER
        value ^= value >> 32 & 0xFFFFFFFF
    return value


@compile_kernel
def combine_keys(first: int, second: int) -> int:
    """Return one hash key for a pair of integers."""
    return hash_integer(first) + second


@compile_kernel
def _count_columns(row: int, row_count: int) -> int:
    return int(2 * row_count * math.sin((row - 0.5) * math.pi / row_count) + 0.5)


@compile_kernel
def compute_cell_key(lat: float, lon: float, row_count: int) -> int:
    """Return the key of the cell that contains a position, given in degrees."""
    row = min(int((lat / 180 + 0.5) * row_count) + 1, row_count)
    column_count = _count_columns(row, row_count)
    return row << 32 | int((lon / 360 + 0.5) * column_count) % column_count


@compile_kernel
def compute_cell_center(key: int, row_count: int) -> CellCenter:
    """Return the center of the cell `key`."""
    column_count = _count_columns(key >> 32, row_count)
    return key >> 32, ((key & 0xFFFFFFFF) + 0.5) / column_count, column_count


@compile_kernel
def compute_squared_distance(a: CellCenter, b: CellCenter) -> float:
    """Return the squared haversine distance of nearby cells. It is exactly symmetric."""
    turns = abs(a[1] - b[1])
    if turns > 0.001:
        turns = math.sin(math.pi * turns) / math.pi
    return (a[0] - b[0]) ** 2 + turns * turns * (a[2] * b[2])


@compile_kernel
def find_neighbors(key: int, radius_cells: float, row_count: int, output_keys: IntArray) -> int:
    """Write the keys within `radius_cells` of `key`, itself included, and return their count."""
    center, count = compute_cell_center(key, row_count), 0
    for row in range(
        max(1, center[0] - int(radius_cells)), min(row_count, center[0] + int(radius_cells)) + 1
    ):
        column_count = center[2] if row == center[0] else _count_columns(row, row_count)
        first_column, scan_count = 0, column_count
        # A short row is a small ring around a pole, and is scanned whole.
        if column_count > 16 * radius_cells:
            first_column = math.ceil(center[1] * column_count - 0.5 - 1.3 * radius_cells)
            scan_count = int(2.6 * radius_cells) + 1
        for step in range(first_column, first_column + scan_count):
            column = step + column_count * ((step < 0) - (step >= column_count))
            if (
                compute_squared_distance(center, (row, (column + 0.5) / column_count, column_count))
                < radius_cells * radius_cells
            ):
                output_keys[count] = row << 32 | column
                count += 1
    return count


@compile_inline
def find_cell_slot(cells: GridCellArray, key: int) -> int:
    """Return the slot of the cell `key`, or the free slot where it would be inserted.

    Four consecutive keys get adjacent slots, so that they share a cache line.
    """
    mask = len(cells) - 1
    slot = (hash_integer(key >> 2) << 2 | key & 3) & mask
    while cells[slot]["key"] != key and cells[slot]["key"] != 0:
        slot = (slot + 5) & mask
    return slot


@compile_kernel
def compute_tile_id(key: int, row_count: int) -> int:
    """Return the id of the tile, about `TILE_CELLS` cells wide, that contains the cell `key`."""
    row, turns, _ = compute_cell_center(key, row_count)
    tile_key = compute_cell_key(
        (row - 0.5) / row_count * 180 - 90, turns * 360 - 180, row_count // TILE_CELLS
    )
    return hash_integer(tile_key) >> 32


@compile_kernel
def rehash_cells(cells: GridCellArray, new_cells: GridCellArray) -> None:
    """Copy the allocated `cells` into the empty hash table `new_cells`."""
    for slot in range(len(cells)):
        if cells[slot]["key"]:
            new_cells[find_cell_slot(new_cells, cells[slot]["key"])] = cells[slot]
