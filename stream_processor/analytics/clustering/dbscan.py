"""Exact DBSCAN by great-circle distance, anywhere on Earth.

The sphere is divided into rows of latitude, and each row into cells so small that any two points of
one cell are within `eps_m`. Therefore all points of a cell with `min_samples` points are core
points without any distance computation, the core points of a cell share a cluster, and two cells
are merged at the first pair within `eps_m`. Distances are chords between unit vectors, so the poles
and the antimeridian need no special case.

The kernels share these arrays. `points` has the unit vectors, sorted by cell, and
`cell_offsets[cell]` is the index of a cell's first point. The neighbors of a cell are
`neighbor_cells[neighbor_offsets[cell]:neighbor_offsets[cell + 1]]`.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from stream_processor.analytics.kernels import compile_inline, compile_kernel
from stream_processor.model.arrays import BoolArray, FloatArray, IntArray
from stream_processor.model.earth import EARTH_RADIUS_M

MIN_EPS_M = 0.001
# Cells shrink and searches widen by this fraction, to absorb rounding errors.
ROUNDING_MARGIN = 1e-4
DIGIT_BITS = 11
GROUP, ROW, COLUMN = range(3)


def compute_dbscan_labels(
    lat: ArrayLike, lon: ArrayLike, eps_m: float, min_samples: int, groups: ArrayLike | None = None
) -> IntArray:
    """Cluster positions with DBSCAN.

    A border point joins the cluster of its nearest core point. Clusters are numbered by group and
    then from south to north, so the labels do not depend on the order of the rows.

    Args:
        lat: Valid latitudes in degrees.
        lon: Valid longitudes in degrees.
        eps_m: The neighborhood radius in meters.
        min_samples: The number of points within `eps_m` of a core point, itself included.
        groups: An integer for each point. Points of different groups are never neighbors.

    Returns:
        The cluster of each point, numbered from 0, or -1 for noise.
    """
    return compute_labels_and_core_mask(lat, lon, eps_m, min_samples, groups)[0]


def compute_labels_and_core_mask(
    lat: ArrayLike, lon: ArrayLike, eps_m: float, min_samples: int, groups: ArrayLike | None = None
) -> tuple[IntArray, BoolArray]:
    """Return the result of `compute_dbscan_labels` and a mask of the core points."""
    lat_rad, lon_rad = np.radians(lat, dtype=np.float64), np.radians(lon, dtype=np.float64)
    point_count = len(lat_rad)
    labels, core_mask = np.empty(point_count, np.int64), np.empty(point_count, np.bool_)
    if not point_count:
        return labels, core_mask
    angle = min(max(eps_m, MIN_EPS_M) / EARTH_RADIUS_M, math.pi)
    chord = 2 * math.sin(angle / 2)
    cell_size = chord / math.sqrt(2) * (1 - ROUNDING_MARGIN)

    keys, order = np.empty((3, point_count), np.int64), np.arange(point_count)
    keys[GROUP] = 0 if groups is None else groups
    keys[ROW] = (lat_rad + math.pi / 2) / cell_size
    order = _sort_by_key(keys[ROW], order)
    _set_columns(keys, order, lon_rad, cell_size)
    for key in (COLUMN, ROW, GROUP):
        order = _sort_by_key(keys[key], order)

    points, cell_offsets, cells = _build_cells(lat_rad, lon_rad, keys, order)
    neighbor_offsets, neighbor_cells = _find_neighbor_cells(
        cells, cell_size, angle * (1 + ROUNDING_MARGIN)
    )
    max_squared_chord = chord**2 if angle < math.pi else math.inf
    is_core = _find_core_points(
        points, cell_offsets, neighbor_offsets, neighbor_cells, max_squared_chord, int(min_samples)
    )
    clusters = _merge_cells(
        points, cell_offsets, neighbor_offsets, neighbor_cells, max_squared_chord, is_core
    )
    labels[order] = _label_points(
        points, cell_offsets, neighbor_offsets, neighbor_cells, max_squared_chord, is_core, clusters
    )
    core_mask[order] = is_core
    return labels, core_mask


@compile_kernel
def _sort_by_key(key: IntArray, order: IntArray) -> IntArray:
    """Sort `order` by `key` with a stable radix sort, skipping digits beyond the keys' range."""
    low = high = key[0]
    for value in key:
        low, high = min(low, value), max(high, value)
    buffer, mask = np.empty_like(order), (1 << DIGIT_BITS) - 1
    for shift in range(0, 64, DIGIT_BITS):
        if (high - low) >> shift == 0:
            break
        offsets = np.zeros(mask + 2, np.int64)
        for value in key:
            offsets[((value - low) >> shift & mask) + 1] += 1
        for digit in range(mask):
            offsets[digit + 1] += offsets[digit]
        for point in order:
            digit = (key[point] - low) >> shift & mask
            buffer[offsets[digit]] = point
            offsets[digit] += 1
        order, buffer = buffer, order
    return order


@compile_inline
def _count_columns(row: int, cell_size: float) -> int:
    """Return the number of cells in `row`, computed at its widest latitude."""
    south = row * cell_size - math.pi / 2
    return int(2 * math.pi * math.cos(max(south, -south - cell_size, 0.0)) / cell_size) + 1


@compile_kernel
def _set_columns(keys: IntArray, order: IntArray, lon_rad: FloatArray, cell_size: float) -> None:
    """Fill `keys[COLUMN]`. `order` must be sorted by row."""
    row, column_count = -1, 0
    for point in order:
        if keys[ROW, point] != row:
            row = keys[ROW, point]
            column_count = _count_columns(row, cell_size)
        keys[COLUMN, point] = min(
            int((lon_rad[point] / (2 * math.pi) + 0.5) * column_count), column_count - 1
        )


@compile_kernel
def _build_cells(
    lat_rad: FloatArray, lon_rad: FloatArray, keys: IntArray, order: IntArray
) -> tuple[FloatArray, IntArray, IntArray]:
    """Return the unit vectors in `order`, the index of each cell's first point, and cell keys."""
    points = np.empty((len(order), 3))
    cell_offsets, cells = np.empty(len(order) + 1, np.int64), np.empty((len(order), 3), np.int64)
    cell_count = 0
    for index, point in enumerate(order):
        radius = math.cos(lat_rad[point])
        points[index, 0] = radius * math.cos(lon_rad[point])
        points[index, 1] = radius * math.sin(lon_rad[point])
        points[index, 2] = math.sin(lat_rad[point])
        is_new = cell_count == 0
        for component in range(3):
            cells[cell_count, component] = keys[component, point]
            is_new |= cells[cell_count, component] != cells[cell_count - 1, component]
        cell_offsets[cell_count] = index
        cell_count += is_new
    cell_offsets[cell_count] = len(order)
    return points, cell_offsets[: cell_count + 1], cells[:cell_count]


@compile_kernel
def _find_neighbor_cells(
    cells: IntArray, cell_size: float, angle: float
) -> tuple[IntArray, IntArray]:
    """Return `neighbor_offsets` and `neighbor_cells`: the other cells within `angle` radians."""
    cell_count, row_radius = len(cells), int(angle / cell_size) + 1
    row_starts, row_count = np.empty(cell_count + 1, np.int64), 0
    for cell in range(cell_count):
        row_starts[row_count] = cell
        row_count += (
            cell == 0
            or cells[cell, ROW] != cells[cell - 1, ROW]
            or cells[cell, GROUP] != cells[cell - 1, GROUP]
        )
    row_starts[row_count] = cell_count

    # The neighbors in one row form a range, which may wrap around the antimeridian. The first pass
    # records each range as (row index, first position, length), and the second lists its cells.
    ranges = np.zeros((cell_count, 2 * row_radius + 1, 3), np.int32)
    neighbor_count = 0
    for row_index in range(row_count):
        group, row = cells[row_starts[row_index], GROUP], cells[row_starts[row_index], ROW]
        max_abs_lat_rad = max(math.pi / 2 - row * cell_size, (row + 1) * cell_size - math.pi / 2)
        radius_turns = 0.5
        if max_abs_lat_rad + angle < math.pi / 2:
            radius_turns = math.asin(math.sin(angle) / math.cos(max_abs_lat_rad)) / (2 * math.pi)
        width_turns = 1 / _count_columns(row, cell_size)
        for other_row_index in range(
            max(0, row_index - row_radius), min(row_count, row_index + row_radius + 1)
        ):
            first_cell = row_starts[other_row_index]
            size = row_starts[other_row_index + 1] - row_starts[other_row_index]
            if cells[first_cell, GROUP] != group or abs(cells[first_cell, ROW] - row) > row_radius:
                continue
            column_count = _count_columns(cells[first_cell, ROW], cell_size)
            # Both positions advance over three concatenated copies of the row.
            low = high = -size
            for cell in range(row_starts[row_index], row_starts[row_index + 1]):
                west_turns = cells[cell, COLUMN] * width_turns - radius_turns
                low = _advance_past_column(
                    cells, first_cell, size, column_count, low, west_turns * column_count - 1
                )
                high = _advance_past_column(
                    cells,
                    first_cell,
                    size,
                    column_count,
                    high,
                    (west_turns + width_turns + 2 * radius_turns) * column_count,
                )
                cell_range = ranges[cell, other_row_index - row_index + row_radius]
                cell_range[0] = other_row_index
                cell_range[1] = low
                cell_range[2] = min(high - low, size)
                neighbor_count += cell_range[2]

    neighbor_offsets = np.zeros(cell_count + 1, np.int64)
    neighbor_cells = np.empty(neighbor_count, np.int64)
    neighbor_count = 0
    for cell in range(cell_count):
        for cell_range in ranges[cell]:
            first_cell = row_starts[cell_range[0]]
            size = row_starts[cell_range[0] + 1] - row_starts[cell_range[0]]
            for position in range(cell_range[1], cell_range[1] + cell_range[2]):
                neighbor_cells[neighbor_count] = (
                    first_cell + position - _count_wraps(position, size) * size
                )
                neighbor_count += neighbor_cells[neighbor_count] != cell
        neighbor_offsets[cell + 1] = neighbor_count
    return neighbor_offsets, neighbor_cells


@compile_inline
def _count_wraps(position: int, size: int) -> int:
    """Return -1, 0 or 1 as `position` is before, in or after a row of `size` cells."""
    return (position >= size) - (position < 0)


@compile_kernel
def _advance_past_column(
    cells: IntArray, first_cell: int, size: int, column_count: int, position: int, column: float
) -> int:
    """Advance `position` to the row's first cell whose column is greater than `column`."""
    while position < 2 * size:
        wrap_count = _count_wraps(position, size)
        if (
            cells[first_cell + position - wrap_count * size, COLUMN] + wrap_count * column_count
            > column
        ):
            break
        position += 1
    return position


@compile_inline
def _compute_squared_chord(points: FloatArray, a: int, b: int) -> float:
    x, y, z = points[a, 0] - points[b, 0], points[a, 1] - points[b, 1], points[a, 2] - points[b, 2]
    return float(x * x + y * y + z * z)


@compile_kernel
def _find_core_points(
    points: FloatArray,
    cell_offsets: IntArray,
    neighbor_offsets: IntArray,
    neighbor_cells: IntArray,
    max_squared_chord: float,
    min_samples: int,
) -> BoolArray:
    """Return a mask of the points that have at least `min_samples` points within the radius."""
    is_core = np.empty(len(points), np.bool_)
    for cell in range(len(cell_offsets) - 1):
        for point in range(cell_offsets[cell], cell_offsets[cell + 1]):
            neighbor_count = cell_offsets[cell + 1] - cell_offsets[cell]
            for neighbor_index in range(neighbor_offsets[cell], neighbor_offsets[cell + 1]):
                if neighbor_count >= min_samples:
                    break
                for other in range(
                    cell_offsets[neighbor_cells[neighbor_index]],
                    cell_offsets[neighbor_cells[neighbor_index] + 1],
                ):
                    neighbor_count += (
                        _compute_squared_chord(points, point, other) <= max_squared_chord
                    )
            is_core[point] = neighbor_count >= min_samples
    return is_core


@compile_kernel
def _merge_cells(
    points: FloatArray,
    cell_offsets: IntArray,
    neighbor_offsets: IntArray,
    neighbor_cells: IntArray,
    max_squared_chord: float,
    is_core: BoolArray,
) -> IntArray:
    """Return the cluster of each cell's core points, or -1 for a cell that has none."""
    cell_count = len(cell_offsets) - 1
    clusters, stack = np.empty(cell_count, np.int64), np.empty(cell_count, np.int64)
    boxes = np.empty((cell_count, 2, 3))
    is_unvisited = np.zeros(cell_count, np.bool_)
    for cell in range(cell_count):
        clusters[cell] = -1
        for point in range(cell_offsets[cell], cell_offsets[cell + 1]):
            if is_core[point]:
                for axis in range(3):
                    low = high = points[point, axis]
                    if is_unvisited[cell]:
                        low, high = min(low, boxes[cell, 0, axis]), max(high, boxes[cell, 1, axis])
                    boxes[cell, 0, axis], boxes[cell, 1, axis] = low, high
                is_unvisited[cell] = True

    cluster_count = 0
    for seed in range(cell_count):
        if not is_unvisited[seed]:
            continue
        is_unvisited[seed], stack[0], stack_size = False, seed, 1
        while stack_size:
            stack_size -= 1
            cell = stack[stack_size]
            clusters[cell] = cluster_count
            for neighbor_index in range(neighbor_offsets[cell], neighbor_offsets[cell + 1]):
                other = neighbor_cells[neighbor_index]
                if is_unvisited[other] and _are_cells_connected(
                    points, cell_offsets, boxes, max_squared_chord, is_core, cell, other
                ):
                    is_unvisited[other], stack[stack_size] = False, other
                    stack_size += 1
        cluster_count += 1
    return clusters


@compile_inline
def _are_cells_connected(
    points: FloatArray,
    cell_offsets: IntArray,
    boxes: FloatArray,
    max_squared_chord: float,
    is_core: BoolArray,
    cell: int,
    other: int,
) -> bool:
    """Return whether two cells have a pair of core points within the radius.

    The bounding box test avoids comparing every pair of points in two dense cells.
    """
    for a in range(cell_offsets[cell], cell_offsets[cell + 1]):
        squared_box_distance = 0.0
        for axis in range(3):
            value = points[a, axis]
            squared_box_distance += (
                max(boxes[other, 0, axis] - value, value - boxes[other, 1, axis], 0.0) ** 2
            )
        if is_core[a] and squared_box_distance <= max_squared_chord:
            for b in range(cell_offsets[other], cell_offsets[other + 1]):
                if is_core[b] and _compute_squared_chord(points, a, b) <= max_squared_chord:
                    return True
    return False


@compile_kernel
def _label_points(
    points: FloatArray,
    cell_offsets: IntArray,
    neighbor_offsets: IntArray,
    neighbor_cells: IntArray,
    max_squared_chord: float,
    is_core: BoolArray,
    clusters: IntArray,
) -> IntArray:
    """Return each point's label. A border point takes the label of its nearest core point."""
    labels = np.empty(len(points), np.int64)
    for cell in range(len(clusters)):
        for point in range(cell_offsets[cell], cell_offsets[cell + 1]):
            labels[point] = clusters[cell]
            if is_core[point]:
                continue
            min_distance = math.inf
            for neighbor_index in range(neighbor_offsets[cell], neighbor_offsets[cell + 1] + 1):
                other_cell = (
                    neighbor_cells[neighbor_index]
                    if neighbor_index < neighbor_offsets[cell + 1]
                    else cell
                )
                for other in range(cell_offsets[other_cell], cell_offsets[other_cell + 1]):
                    if is_core[other]:
                        distance = _compute_squared_chord(points, point, other)
                        if distance <= max_squared_chord and distance < min_distance:
                            min_distance, labels[point] = distance, clusters[other_cell]
    return labels
