"""A global grid of nested squares: 4 by 4 spots make a bin, and 3 by 3 bins make a block.

A spot's id without its lowest `BIN_SHIFT` bits is its bin's id, and without `BLOCK_SHIFT` bits its
block's. Sorted spots are therefore also sorted by block and by bin.
"""

import numpy as np

from stream_processor.model.arrays import FloatArray, IntArray
from stream_processor.model.earth import METERS_PER_DEGREE

SPOT_M = 12.5
SPOTS_PER_BIN, SPOTS_PER_BLOCK = 4, 12  # along one side
BIN_M = SPOT_M * SPOTS_PER_BIN
BIN_SHIFT, BLOCK_SHIFT, ROW_SHIFT, SPOT_BITS = 4, 8, 27, 45
SPOTS_PER_DEGREE = METERS_PER_DEGREE / SPOT_M


def _compute_column_scale(block_row: IntArray) -> FloatArray:
    """Return the spots per degree of longitude in each row of blocks."""
    lat = (block_row + 0.5) * SPOTS_PER_BLOCK / SPOTS_PER_DEGREE - 90
    return np.asarray(SPOTS_PER_DEGREE * np.cos(np.radians(lat)).clip(1e-6))


def compute_spots(lat: FloatArray, lon: FloatArray) -> IntArray:
    """Return the id of the spot that contains each position, given in degrees."""
    block_row, row = np.divmod(((lat + 90) * SPOTS_PER_DEGREE).astype(np.int64), SPOTS_PER_BLOCK)
    columns = ((lon + 180) * _compute_column_scale(block_row)).astype(np.int64)
    block_column, column = np.divmod(columns, SPOTS_PER_BLOCK)
    return np.asarray(
        block_row << ROW_SHIFT
        | block_column << BLOCK_SHIFT
        | (row >> 2) << 6
        | (column >> 2) << 4
        | (row & 3) << 2
        | column & 3
    )


def compute_spot_centers(spots: IntArray) -> tuple[FloatArray, FloatArray]:
    """Return the latitude and the longitude of each spot's center."""
    block_row, block_column = spots >> ROW_SHIFT, (spots & (1 << ROW_SHIFT) - 1) >> BLOCK_SHIFT
    row = block_row * SPOTS_PER_BLOCK + (spots >> 6 & 3) * SPOTS_PER_BIN + (spots >> 2 & 3)
    column = block_column * SPOTS_PER_BLOCK + (spots >> 4 & 3) * SPOTS_PER_BIN + (spots & 3)
    lon = (column + 0.5) / _compute_column_scale(block_row) - 180
    return (row + 0.5) / SPOTS_PER_DEGREE - 90, lon
