"""The operator of the `cells` view and of the streets."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import islice
from typing import NamedTuple, override

import numpy as np
import polars as pl

from stream_processor.analytics.noise_map.cells import CitySummary, build_cell_table
from stream_processor.analytics.noise_map.chunks import CellChunk, Estimator
from stream_processor.analytics.noise_map.inputs import CellArray, MapInputs
from stream_processor.analytics.noise_map.observations import reduce_readings
from stream_processor.analytics.noise_map.parameters import create_default_model
from stream_processor.analytics.noise_map.reference import build_known_offsets
from stream_processor.analytics.noise_map.refit import (
    Steps,
    WholeMap,
    compute_whole_map,
    finalize_hours,
    fit_estimator,
    run_steps,
)
from stream_processor.analytics.noise_map.roads import build_street_network
from stream_processor.analytics.operators.base import Operator
from stream_processor.model.events import (
    BlocksRemoved,
    DevicesErased,
    OverridesChanged,
    ReadingBlock,
    StatisticsAdded,
)
from stream_processor.model.map_records import OBSERVATION_DTYPE, IntervalArray, MapStatistics
from stream_processor.model.osm import OsmExtract
from stream_processor.settings import Settings

NoiseMapEvent = ReadingBlock | BlocksRemoved | OverridesChanged | DevicesErased | StatisticsAdded

# The limits of one update, for the new cells and again for the others.
MAX_CELLS_PER_UPDATE, MAX_ROWS_PER_UPDATE = 1000, 50_000


class CellUpdate(NamedTuple):
    """The rows and the open intervals of `cells`. A cell that is not public has no row."""

    cells: CellArray
    table: pl.DataFrame
    intervals: IntervalArray


class NoiseMapOperator(Operator[NoiseMapEvent, WholeMap, MapStatistics]):
    """Keeps each block's observations. Its snapshot is the statistics of the finalized days.

    A refit computes everything, and its result depends only on the set of readings and on those
    statistics. Between two refits, `update_cells` applies the last model to the cells that changed.

    Attributes:
        is_stale: Whether anything has changed since the last refit began.
    """

    def __init__(self, settings: Settings, extract: OsmExtract | None = None) -> None:
        self._settings, self._inputs = settings, MapInputs()
        self._snapshot = MapStatistics()
        self._overrides_db: Mapping[int, float] = {}
        network = build_street_network(extract, settings.noise.h3_resolution) if extract else None
        model = create_default_model(has_roads=network is not None)
        self._estimator = Estimator(settings, model, build_known_offsets({}, settings), network)
        self._city = CitySummary()
        self._public_cells: set[int] = set()
        self._changed_cells: dict[int, None] = {}  # in order of their first change
        self._updated_cells: set[int] = set()  # since the last refit began
        self.is_stale = True

    @property
    def has_changed_cells(self) -> bool:
        return bool(self._changed_cells)

    @property
    def observation_count(self) -> int:
        return self._inputs.observation_count

    @override
    def apply(self, events: Iterable[NoiseMapEvent]) -> None:
        inputs = self._inputs
        for event in events:
            match event:
                case ReadingBlock(time_range):
                    observations = reduce_readings(
                        event.select_readings(time_range), self._settings
                    )
                    self._mark_changed(inputs.replace_block(time_range, observations))
                case BlocksRemoved(time_ranges):
                    for time_range in time_ranges:
                        no_observations = np.empty(0, OBSERVATION_DTYPE)
                        self._mark_changed(inputs.replace_block(time_range, no_observations))
                case OverridesChanged(overrides_db) if overrides_db != self._overrides_db:
                    self._overrides_db, self.is_stale = overrides_db, True
                case DevicesErased(device_keys) if device_keys:
                    self._drop_devices(np.array(device_keys, np.uint64))
                case StatisticsAdded(statistics, replaces_all):
                    if replaces_all:
                        inputs.clear_finalized()
                    inputs.add_finalized(statistics, self._settings)
                    self.is_stale = True

    def _mark_changed(self, cells: CellArray) -> None:
        self._changed_cells.update(dict.fromkeys(cells.tolist()))
        self.is_stale |= len(cells) > 0

    def _drop_devices(self, device_keys: CellArray) -> None:
        self._mark_changed(self._inputs.drop_devices(device_keys))
        estimator, self.is_stale = self._estimator, True
        model = replace(estimator.model, offsets=estimator.model.offsets.drop_devices(device_keys))
        known = estimator.known.drop_devices(device_keys)
        self._estimator = replace(estimator, model=model, known=known)

    def update_cells(self) -> CellUpdate:
        """Estimate a bounded number of the changed cells. Those that are not public come first."""
        selected = []
        for is_public in (False, True):
            queue = (
                cell for cell in self._changed_cells if (cell in self._public_cells) == is_public
            )
            cells = np.fromiter(islice(queue, MAX_CELLS_PER_UPDATE), np.uint64)
            row_counts = self._inputs.count_rows(cells)
            selected += cells[row_counts.cumsum() - row_counts < MAX_ROWS_PER_UPDATE].tolist()
        for cell in selected:
            del self._changed_cells[cell]
        self._updated_cells.update(selected)
        cells = np.array(sorted(selected), np.uint64)
        chunk = CellChunk(self._inputs, cells, self._estimator)
        totals = chunk.compute_totals()
        self._public_cells.difference_update(selected)
        self._public_cells.update(totals["cell"].tolist())
        return CellUpdate(
            cells, build_cell_table(totals, self._city, self._settings), chunk.intervals
        )

    def plan_refit(self) -> Steps[tuple[WholeMap, set[int]]]:
        """Begin a refit of the present inputs. Events and updates may come between its steps.

        An erasure voids it. Its result includes the cells that have been updated meanwhile, whose
        rows in the map are older than those updates.
        """
        inputs, self.is_stale = self._inputs.copy_inputs(), False
        self._changed_cells, self._updated_cells = {}, set()
        return self._refit_inputs(inputs)

    def _refit_inputs(self, inputs: MapInputs) -> Steps[tuple[WholeMap, set[int]]]:
        network = self._estimator.network
        whole = yield from compute_whole_map(inputs, self._overrides_db, network, self._settings)
        self._estimator, self._city = whole.estimator, whole.city
        self._public_cells = set(whole.cells["cell"].str.to_integer(base=16))
        self._changed_cells.update(dict.fromkeys(self._updated_cells))
        return whole, self._updated_cells

    @override
    def compute(self) -> WholeMap:
        return run_steps(self.plan_refit())[0]

    def plan_unfiltered_cells(self) -> Steps[pl.DataFrame]:
        """Begin to compute the `noise_map` table without the privacy threshold."""
        inputs, settings = self._inputs.copy_inputs(), self._settings.without_threshold()
        whole = yield from compute_whole_map(
            inputs, self._overrides_db, self._estimator.network, settings, cells_only=True
        )
        return whole.cells

    def plan_finalization(self, hours: Collection[int], received_day: int) -> Steps[MapStatistics]:
        """Begin to compute the statistics that replace the UTC `hours`. It changes no state."""
        inputs, network = self._inputs.copy_inputs(), self._estimator.network
        estimator, _ = yield from fit_estimator(inputs, self._overrides_db, network, self._settings)
        return (yield from finalize_hours(inputs, hours, estimator, received_day))

    @override
    def snapshot(self) -> MapStatistics:
        return self._snapshot

    @override
    def restore(self, snapshot: MapStatistics) -> None:
        self._snapshot = snapshot
        self.apply([StatisticsAdded(snapshot, replaces_all=True)])
