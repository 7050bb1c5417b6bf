"""Grouping of NumPy columns by integer keys."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_processor.model.arrays import BoolArray, FloatArray, IntArray
from stream_processor.model.records import RecordArray, concatenate_records, select_records

type KeyArray = NDArray[np.integer] | BoolArray


def _build_key_frame(keys: tuple[KeyArray, ...]) -> pl.DataFrame:
    return pl.DataFrame({str(index): np.ascontiguousarray(key) for index, key in enumerate(keys)})


def sort_by_keys(*keys: KeyArray) -> IntArray:
    """Return the stable order by `keys`, the first one first. It is faster than `np.lexsort`."""
    frame = _build_key_frame(keys)
    order = frame.select(pl.arg_sort_by(frame.columns, maintain_order=True))
    return order.to_series().to_numpy().astype(np.int64)


def mark_run_starts(*sorted_keys: KeyArray) -> BoolArray:
    """Return a mask of the rows whose keys differ from those of the previous row."""
    is_start = np.zeros(len(sorted_keys[0]), np.bool_)
    is_start[:1] = True
    for key in sorted_keys:
        is_start[1:] |= key[1:] != key[:-1]
    return is_start


def number_runs(*sorted_keys: KeyArray) -> IntArray:
    """Return the number of each row's run of equal keys, counted from 0."""
    return mark_run_starts(*sorted_keys).cumsum() - 1


def number_keys(*keys: KeyArray) -> IntArray:
    """Return the dense rank of each row's keys, counted from 0."""
    order = sort_by_keys(*keys)
    numbers = np.empty(len(order), np.int64)
    numbers[order] = number_runs(*(key[order] for key in keys))
    return numbers


def mark_first_rows(*keys: KeyArray) -> BoolArray:
    """Return a mask of the first row with each combination of `keys`."""
    is_first = _build_key_frame(keys).select(pl.struct(pl.all()).is_first_distinct())
    return is_first.to_series().to_numpy(writable=True)


def sum_by_index(indices: IntArray, values: FloatArray | BoolArray, count: int = 0) -> FloatArray:
    """Return the sum of the `values` at each index. The result has at least `count` items."""
    return np.bincount(indices, values, count).astype(np.float64, copy=False)


def average_by_index(
    indices: IntArray, values: FloatArray, weights: FloatArray | BoolArray, count: int = 0
) -> FloatArray:
    """Return the weighted mean of the `values` at each index, or 0 where no value has weight."""
    total_weights = sum_by_index(indices, weights, count)
    return np.asarray(sum_by_index(indices, weights * values, count) / total_weights.clip(1e-300))


def find_sorted(sorted_keys: NDArray[np.integer], keys: NDArray[np.integer]) -> IntArray:
    """Return the index of each of `keys` in `sorted_keys`, or -1 if it is missing."""
    if not len(sorted_keys):
        return np.full(len(keys), -1)
    indices = np.searchsorted(sorted_keys, keys).clip(max=len(sorted_keys) - 1)
    return np.where(sorted_keys[indices] == keys, indices, -1)


def gather_or_default(
    values: FloatArray, indices: IntArray, default: FloatArray | float
) -> FloatArray:
    """Return `values[indices]`, with `default` where an index is -1."""
    return np.where(indices >= 0, np.append(values, 0)[indices], default)


class CellIndex:
    """Finds the rows of given cells in a column of H3 cells that is sorted."""

    def __init__(self, sorted_cells: NDArray[np.uint64]) -> None:
        starts = np.flatnonzero(mark_run_starts(sorted_cells))
        self.cells = sorted_cells[starts]
        self.row_counts = np.diff(starts, append=len(sorted_cells))
        self._starts = starts

    def find_rows(self, cells: NDArray[np.uint64]) -> IntArray:
        indices = find_sorted(self.cells, cells)
        indices = indices[indices >= 0]
        counts = self.row_counts[indices]
        offsets = self._starts[indices] - (counts.cumsum() - counts)
        return np.asarray(offsets.repeat(counts) + np.arange(counts.sum()))


def merge_statistics(parts: list[RecordArray], *key_fields: str) -> RecordArray:
    """Return one record for each key, sorted.

    Floats are summed. `start` takes its minimum, and any other integer its maximum.
    """
    records = concatenate_records(parts, parts[0].dtype)
    records = select_records(records, sort_by_keys(*(records[name] for name in key_fields)))
    starts = np.flatnonzero(mark_run_starts(*(records[name] for name in key_fields)))
    merged = select_records(records, starts)
    for name in set(records.dtype.names or ()) - set(key_fields):
        reducer = np.add if records.dtype[name].base.kind == "f" else np.maximum
        merged[name] = (np.minimum if name == "start" else reducer).reduceat(records[name], starts)
    return merged
