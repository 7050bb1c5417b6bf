"""The inputs of the noise map in memory, from which any set of cells can be selected quickly."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from stream_processor.analytics.noise_map.cells import H3_RESOLUTION_SHIFT, select_usable_intervals
from stream_processor.analytics.noise_map.runs import (
    CellIndex,
    find_sorted,
    gather_or_default,
    merge_statistics,
    sort_by_keys,
)
from stream_processor.analytics.noise_map.totals import IntervalSums, sum_intervals
from stream_processor.model.arrays import FloatArray
from stream_processor.model.map_records import (
    OBSERVATION_DTYPE,
    MapStatistics,
    ObservationArray,
    SpotStatisticArray,
)
from stream_processor.model.records import RecordArray, concatenate_records, select_records
from stream_processor.model.time_range import TimeRange
from stream_processor.settings import Settings

type CellArray = NDArray[np.uint64]

NO_CELLS: CellArray = np.empty(0, np.uint64)
PENDING_RANGE = TimeRange(0, 0)  # the key of the block of `MapStatistics.pending`
MAX_ROWS_PER_CHUNK = 300_000


class MapInputs:
    """Blocks of open observations, and the merged statistics of the finalized days.

    Its arrays are replaced and never modified, so `copy_inputs` is a cheap snapshot.
    """

    def __init__(self) -> None:
        self.blocks: dict[TimeRange, tuple[ObservationArray, CellIndex]] = {}
        self.finalized, self._sums = MapStatistics(), IntervalSums()
        self._index_finalized()

    def copy_inputs(self) -> MapInputs:
        inputs = MapInputs()
        vars(inputs).update(vars(self), blocks=dict(self.blocks))
        return inputs

    @property
    def observation_count(self) -> int:
        return sum(len(observations) for observations, _ in self.blocks.values())

    def replace_block(self, time_range: TimeRange, observations: ObservationArray) -> CellArray:
        """Set the `observations` of `time_range`, sorted by cell. Return the cells that change."""
        previous, _ = self.blocks.pop(time_range, (observations[:0], None))
        if len(observations):
            self.blocks[time_range] = observations, CellIndex(observations["cell"])
        if not len(previous) or not len(observations):
            return np.union1d(previous["cell"], observations["cell"])
        both = concatenate_records([previous, observations], OBSERVATION_DTYPE)
        both = select_records(both, sort_by_keys(both["device"], both["time"]))
        rows = both.view(f"V{both.itemsize}")
        is_repeated = np.append(rows[1:] == rows[:-1], False)
        return np.unique(both["cell"][~(is_repeated | np.roll(is_repeated, 1))])

    def drop_devices(self, device_keys: CellArray) -> CellArray:
        """Remove the observations and statistics of `device_keys`. Return the cells that change."""
        changed = [NO_CELLS]
        for time_range, (observations, _) in list(self.blocks.items()):
            if (is_dropped := np.isin(observations["device"], device_keys)).any():
                changed.append(observations["cell"][is_dropped])
                kept = select_records(observations, ~is_dropped)
                self.blocks[time_range] = kept, CellIndex(kept["cell"])
        devices = self.finalized.devices
        kept = select_records(devices, ~np.isin(devices["device"], device_keys))
        self.finalized = replace(self.finalized, devices=kept)
        return np.unique(np.concatenate(changed))

    def clear_finalized(self) -> None:
        self.finalized, self._sums = MapStatistics(), IntervalSums()
        self._index_finalized()

    def add_finalized(self, statistics: MapStatistics, settings: Settings) -> None:
        """Add the spots, the city's rows and the intervals, and replace `devices` and `pending`."""
        spots = _select_resolution(statistics.spots, settings)
        self.finalized = MapStatistics(
            merge_statistics([self.finalized.spots, spots], "cell", "spot"),
            merge_statistics([self.finalized.city, statistics.city], "time"),
            merge_statistics([statistics.devices], "device"),
        )
        intervals = select_usable_intervals(statistics.intervals, settings)
        self._sums = self._sums.merge_with(sum_intervals(intervals))
        self._index_finalized()
        pending = _select_resolution(statistics.pending, settings)
        self.replace_block(PENDING_RANGE, select_records(pending, sort_by_keys(pending["cell"])))

    def _index_finalized(self) -> None:
        self._spot_index = CellIndex(self.finalized.spots["cell"])
        self._sum_indices = tuple(CellIndex(part["cell"]) for part in self._sums)

    def select_observations(self, cells: CellArray) -> ObservationArray:
        parts = (
            select_records(observations, index.find_rows(cells))
            for observations, index in self.blocks.values()
        )
        return concatenate_records(parts, OBSERVATION_DTYPE)

    def select_spots(self, cells: CellArray) -> SpotStatisticArray:
        return select_records(self.finalized.spots, self._spot_index.find_rows(cells))

    def select_sums(self, cells: CellArray) -> IntervalSums:
        return self._sums.select_cells(cells, self._sum_indices)

    def _list_indices(self) -> list[CellIndex]:
        return [*(index for _, index in self.blocks.values()), self._spot_index, *self._sum_indices]

    def count_rows(self, cells: CellArray) -> FloatArray:
        """Return the number of records that estimating each of `cells` reads."""
        counts = np.zeros(len(cells))
        for index in self._list_indices():
            counts += gather_or_default(
                index.row_counts * 1.0, find_sorted(index.cells, cells), 0.0
            )
        return counts

    def split_cells(self) -> list[CellArray]:
        """Return all cells in sorted chunks, which each have a bounded number of records."""
        cells = np.unique(np.concatenate([index.cells for index in self._list_indices()]))
        chunk_numbers = self.count_rows(cells).cumsum() // MAX_ROWS_PER_CHUNK
        return np.split(cells, np.flatnonzero(np.diff(chunk_numbers)) + 1)


def _select_resolution(records: RecordArray, settings: Settings) -> RecordArray:
    resolutions = records["cell"] >> H3_RESOLUTION_SHIFT & 0xF
    return select_records(records, resolutions == settings.noise.h3_resolution)
