"""Sums of intervals by cell. A cell has one record for its estimated and one for its other ones."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_processor.analytics.noise_map.runs import (
    CellIndex,
    mark_first_rows,
    mark_run_starts,
    merge_statistics,
    number_keys,
    number_runs,
    sum_by_index,
)
from stream_processor.model.arrays import FloatArray
from stream_processor.model.localtime import DAY_MS, HOUR_MS
from stream_processor.model.map_records import ESTIMATED, IntervalArray
from stream_processor.model.records import RecordArray, select_records

type CellTotalArray = RecordArray

KEY_FIELDS = ("cell", "is_direct")
EXCEEDED_PERCENTS = (10, 50, 90)

# An array field is by local hour. `within_...` holds only the intervals within one hour.
CELL_TOTAL_DTYPE = np.dtype(
    [
        ("cell", "<u8"),
        ("is_direct", "?"),
        ("basis", "u1"),
        ("start", "<i8"),
        ("end", "<i8"),
        ("devices", "<u4"),  # a lower bound
        ("spells", "<f8"),
        ("weight", "<f8"),
        ("weighted_base_db", "<f8"),
        ("weighted_variance", "<f8"),
        ("measured_slots", "<f8", 24),
        ("measured_energy", "<f8", 24),
        ("measured_hours", "<f8", 24),
        ("within_slots", "<f8", 24),
        ("within_energy", "<f8", 24),
        ("exceeded_db", "<f8", len(EXCEEDED_PERCENTS)),  # set by `compute_totals`
    ]
)
HISTOGRAM_DTYPE = np.dtype(
    [("cell", "<u8"), ("is_direct", "?"), ("level_tenths_db", "<i2"), ("spells", "<f8")]
)


class IntervalSums(NamedTuple):
    """Totals and a histogram of levels, both sorted by cell."""

    totals: CellTotalArray = np.empty(0, CELL_TOTAL_DTYPE)
    histogram: RecordArray = np.empty(0, HISTOGRAM_DTYPE)

    def merge_with(self, other: IntervalSums) -> IntervalSums:
        return IntervalSums(
            merge_statistics([self.totals, other.totals], *KEY_FIELDS),
            merge_statistics([self.histogram, other.histogram], *KEY_FIELDS, "level_tenths_db"),
        )

    def select_cells(
        self, cells: NDArray[np.uint64], indices: tuple[CellIndex, ...]
    ) -> IntervalSums:
        """`indices` are those of `totals` and of `histogram`."""
        parts = zip(self, indices, strict=True)
        return IntervalSums(
            *(select_records(part, index.find_rows(cells)) for part, index in parts)
        )

    def compute_totals(self) -> CellTotalArray:
        """Return the totals with the levels that `EXCEEDED_PERCENTS` of the spells exceed."""
        totals, histogram = self.totals.copy(), self.histogram
        indices = number_runs(histogram["cell"], histogram["is_direct"])
        spells = np.rint(histogram["spells"] * 1e4).astype(np.int64).clip(1)
        cumulative, sizes = spells.cumsum(), np.bincount(indices, spells).astype(np.int64)
        ranks = sizes.cumsum()[:, None] - sizes[:, None] * np.array(EXCEEDED_PERCENTS) // 100
        totals["exceeded_db"] = (
            histogram["level_tenths_db"][np.searchsorted(cumulative, ranks)] / 10
        )
        return totals


def sum_intervals(intervals: IntervalArray) -> IntervalSums:
    """Return the sums of `intervals`, in any order."""
    parts = np.zeros(len(intervals), HISTOGRAM_DTYPE)
    parts["cell"], parts["is_direct"] = intervals["cell"], intervals["basis"] != ESTIMATED
    parts["level_tenths_db"], parts["spells"] = (
        np.rint(intervals["level_db"] * 10),
        intervals["spells"],
    )
    histogram = merge_statistics([parts], *KEY_FIELDS, "level_tenths_db")
    keys = select_records(histogram, mark_run_starts(histogram["cell"], histogram["is_direct"]))
    indices, totals = (
        number_keys(parts["cell"], parts["is_direct"]),
        np.zeros(len(keys), CELL_TOTAL_DTYPE),
    )
    totals["cell"], totals["is_direct"], totals["start"] = keys["cell"], keys["is_direct"], 2**62
    np.minimum.at(totals["start"], indices, intervals["start"])
    for name in ("end", "basis", "devices"):
        np.maximum.at(totals[name], indices, intervals[name])
    days = number_keys(indices, (intervals["end"] - 1) // DAY_MS)
    daily_devices = sum_by_index(days, intervals["new_devices"])[days].astype(np.uint32)
    np.maximum.at(totals["devices"], indices, daily_devices)

    weights, slots = (intervals[name].astype(np.float64) for name in ("weight", "measured_slots"))
    totals["spells"] = sum_by_index(indices, intervals["spells"])
    totals["weight"] = sum_by_index(indices, weights)
    totals["weighted_base_db"] = sum_by_index(indices, weights * intervals["base_db"])
    totals["weighted_variance"] = sum_by_index(indices, weights * intervals["field_variance"])
    hour_indices = indices * 24 + intervals["hour"]

    def sum_by_hour(values: FloatArray) -> FloatArray:
        return sum_by_index(hour_indices, values, len(totals) * 24).reshape(-1, 24)

    energy = slots * 10 ** (intervals["measured_db"].astype(np.float64) / 10)
    totals["measured_slots"], totals["measured_energy"] = sum_by_hour(slots), sum_by_hour(energy)
    totals["within_slots"] = sum_by_hour(slots * intervals["is_within_hour"])
    totals["within_energy"] = sum_by_hour(energy * intervals["is_within_hour"])
    # Two occurrences of a local hour are a day apart, so the hour less its position names the day.
    middles_h = (intervals["start"] + intervals["end"] - 1) // 2 // HOUR_MS
    is_first = mark_first_rows(hour_indices, (middles_h - intervals["hour"] + 12) // 24)
    totals["measured_hours"] = sum_by_hour(is_first.astype(float))
    return IntervalSums(totals, histogram)
