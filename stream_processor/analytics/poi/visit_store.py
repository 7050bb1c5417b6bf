"""The store of visits, which allocates and grows the arrays that the kernels use."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from stream_processor.analytics.poi import density
from stream_processor.analytics.poi.density import (
    RADIUS_CELLS,
    SNAP_RADIUS_M,
    SPARE_CELLS,
    DensityGrid,
)
from stream_processor.analytics.poi.grid import GRID_CELL_DTYPE, rehash_cells
from stream_processor.analytics.poi.residential import (
    MIN_LONG_STAY_MS,
    classify_stays,
    select_long_stays,
)
from stream_processor.analytics.poi.visits import (
    CHAIN_COUNT,
    VISIT_DTYPE,
    VisitArray,
    find_device_slots,
    find_stored_slots,
    relink_visits,
)
from stream_processor.analytics.residences import KNOWN_RESIDENCE
from stream_processor.model.arrays import IntArray
from stream_processor.model.earth import EARTH_RADIUS_M
from stream_processor.model.records import select_records

# The cost of a device's check-ins is quadratic, so its later ones are dormant until these expire.
MAX_CHECK_INS_PER_DEVICE = 1_000


class VisitStore:
    """Owns the `DensityGrid` for a kernel radius of `radius_m`, and the check-ins' labels."""

    def __init__(self, radius_m: float) -> None:
        header = np.zeros(1, density.GRID_HEADER_DTYPE)
        header["row_count"] = math.pi * EARTH_RADIUS_M * RADIUS_CELLS / radius_m
        header["device_range_m"] = 2 * SNAP_RADIUS_M + 3 * radius_m
        empty_indices = np.empty(0, np.int64)
        self.grid = DensityGrid(
            visits=np.zeros(1, VISIT_DTYPE),
            heads=np.zeros((CHAIN_COUNT, 1), np.int64),
            free_slots=empty_indices,
            cells=np.zeros(0, GRID_CELL_DTYPE),
            changed_keys=empty_indices,
            header=header,
        )
        self.labels: dict[int, str] = {}  # The key is the check-in's slot.
        self._changed_devices: set[int] = set()

    def put_visits(self, visits: VisitArray, labels: Iterable[str] = ()) -> None:
        """Insert or replace `visits`. For check-ins, `labels` has one label per visit."""
        self._mark_devices(visits)
        self.labels.update(
            zip(self._apply_visits(visits, should_insert=True).tolist(), labels, strict=False)
        )

    def find_unchanged_stays(self, stays: VisitArray) -> NDArray[np.bool_]:
        """Return a mask of the excluded `stays` that are stored with the same end and position."""
        visits = self.grid.visits
        stored = select_records(visits, find_stored_slots(visits, self.grid.heads, stays))
        fields = ("end", "lat", "lon", "received_day", "is_excluded")
        is_same = np.all([stored[field] == stays[field] for field in fields], axis=0)
        # An earlier row of the same device may replace the stored version.
        return np.asarray(
            is_same & stays["is_excluded"] & ~np.isin(stays["device"], stays["device"][~is_same])
        )

    def classify_changed_devices(self) -> None:
        """Update the flags that depend on all of a device's visits, before the grid is read."""
        device_keys, self._changed_devices = np.fromiter(self._changed_devices, np.int64), set()
        visits = self.grid.visits
        slots = find_device_slots(visits, self.grid.heads, device_keys)
        slots = slots[np.lexsort((visits["start"][slots], visits["device"][slots]))]
        is_check_in = visits["is_check_in"][slots]
        is_long = visits["end"][slots] - visits["start"][slots] >= MIN_LONG_STAY_MS
        stays, check_in_slots = select_records(visits, slots[is_long]), slots[is_check_in]

        owners = visits["device"][check_in_slots]
        is_dormant = (
            np.arange(len(owners)) - owners.searchsorted(owners) >= MAX_CHECK_INS_PER_DEVICE
        )
        is_changed = is_dormant != visits["is_dormant"][check_in_slots]
        check_ins = select_records(visits, check_in_slots[is_changed])
        check_ins["is_dormant"] = is_dormant[is_changed]
        self._apply_visits(check_ins, should_insert=True)  # A replaced visit keeps its slot.

        statuses = classify_stays(select_long_stays(stays))
        changed = select_records(stays, (statuses == KNOWN_RESIDENCE) != stays["is_residential"])
        changed["is_residential"] ^= True
        changed["is_dormant"] = changed["is_excluded"] & ~changed["is_residential"]
        self._apply_visits(changed, should_insert=True)

    def remove_visits(self, visits: VisitArray) -> None:
        """Remove the stored visits that have the identity of one of `visits`."""
        self._mark_devices(visits)
        slots = self._apply_visits(visits, should_insert=False)
        self.grid.visits[slots] = np.zeros(1, VISIT_DTYPE)  # A checkpoint includes free slots.
        for slot in slots.tolist():
            self.labels.pop(slot, None)

    def remove_where(self, mask: NDArray[np.bool_]) -> None:
        """Remove the visits in the slots where `mask` is true."""
        visits = self.grid.visits
        self.remove_visits(select_records(visits, mask & visits["is_active"]))

    def _mark_devices(self, visits: VisitArray) -> None:
        self._changed_devices.update(np.unique(visits["device"]).tolist())

    def _apply_visits(self, visits: VisitArray, should_insert: bool) -> IntArray:
        slots = np.empty(len(visits), np.int64)
        processed_count = 0
        while True:
            processed_count += density.apply_visits(
                self.grid, visits[processed_count:], should_insert, slots[processed_count:]
            )
            if processed_count == len(visits):
                return slots
            if self.grid.header["free_slot_count"][0]:
                self._grow_cells()
            else:
                self._grow_visits(len(visits) - processed_count if should_insert else 1)

    def _grow_visits(self, extra_count: int) -> None:
        old_visits = self.grid.visits
        capacity = max(len(old_visits) + extra_count, len(old_visits) * 3 // 2)
        visits = np.zeros(capacity, VISIT_DTYPE)
        visits[: len(old_visits)] = old_visits
        heads = np.zeros((CHAIN_COUNT, 1 << capacity.bit_length()), np.int64)
        relink_visits(visits, heads)
        self.grid.header["free_slot_count"] = capacity - len(old_visits)
        free_slots = np.arange(capacity - 1, -1, -1)
        self.grid = self.grid._replace(visits=visits, heads=heads, free_slots=free_slots)

    def _grow_cells(self) -> None:
        cells = np.zeros(max(2 * len(self.grid.cells), 2 * SPARE_CELLS), GRID_CELL_DTYPE)
        rehash_cells(self.grid.cells, cells)
        changed_keys = np.empty(len(cells), np.int64)
        count = self.grid.header["changed_cell_count"][0]
        changed_keys[:count] = self.grid.changed_keys[:count]
        self.grid = self.grid._replace(cells=cells, changed_keys=changed_keys)
