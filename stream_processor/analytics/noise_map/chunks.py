"""Applies a fitted model to a chunk of cells: their totals, intervals and finalized statistics."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stream_processor.analytics.noise_map.admission import (
    LAYER_OF_KIND,
    STATIONARY_LAYER,
    STREET_LAYER,
    admit_observations,
)
from stream_processor.analytics.noise_map.cells import select_public_totals
from stream_processor.analytics.noise_map.estimation import StreetField
from stream_processor.analytics.noise_map.inputs import CellArray, MapInputs
from stream_processor.analytics.noise_map.intervals import (
    build_direct_intervals,
    build_estimated_intervals,
)
from stream_processor.analytics.noise_map.parameters import MapModel, Offsets
from stream_processor.analytics.noise_map.reference import get_relative_offsets_db
from stream_processor.analytics.noise_map.roads import StreetNetwork
from stream_processor.analytics.noise_map.runs import (
    average_by_index,
    find_sorted,
    mark_first_rows,
    merge_statistics,
    number_keys,
    sort_by_keys,
    sum_by_index,
)
from stream_processor.analytics.noise_map.streets import StreetLevels, find_street_rows
from stream_processor.analytics.noise_map.totals import CellTotalArray, sum_intervals
from stream_processor.model.arrays import BoolArray, FloatArray, IntArray
from stream_processor.model.map_records import (
    CITY_STATISTIC_DTYPE,
    DEVICE_STATISTIC_DTYPE,
    INTERVAL_DTYPE,
    PASSING,
    SPOT_STATISTIC_DTYPE,
    IntervalArray,
    MapStatistics,
    ObservationArray,
)
from stream_processor.model.records import anti_join_records, concatenate_records, select_records
from stream_processor.settings import Settings

MAX_PENDING_OBSERVATIONS = 12  # of one device in one cell and layer, in an incomplete group


@dataclass(frozen=True)
class Estimator:
    """A fitted model, with all else that applying it needs."""

    settings: Settings
    model: MapModel
    known: Offsets
    network: StreetNetwork | None


class CellChunk:
    """The estimates of `cells`. They do not depend on which other cells are in the chunk."""

    def __init__(self, inputs: MapInputs, cells: CellArray, estimator: Estimator) -> None:
        self._inputs, self._cells, self._estimator = inputs, cells, estimator
        model, self._spots = estimator.model, inputs.select_spots(cells)
        self._observations = inputs.select_observations(cells)
        self._admitted = admitted = admit_observations(self._observations, estimator.settings)
        observations = admitted.observations
        self._levels_db = admitted.levels_db + get_relative_offsets_db(
            observations["device"], model, estimator.known
        )
        street_cells = observations["cell"][admitted.layers == STREET_LAYER]
        self._has_field = np.isin(
            observations["cell"], np.union1d(street_cells, self._spots["cell"])
        )
        self._is_in_field = self._has_field & (admitted.layers != STATIONARY_LAYER)
        self._field_rows = admitted.select_rows(self._is_in_field)
        self._field = StreetField(
            self._field_rows,
            self._levels_db[self._is_in_field],
            self._spots,
            model,
            estimator.network,
        )
        self._estimated = admitted.select_rows(self._has_field)
        self._residuals_db = (
            self._levels_db[self._has_field] - model.profile_db[self._estimated.hours]
        )
        self._residuals_db -= self._field.predict_levels_db(self._estimated.observations)

    @cached_property
    def intervals(self) -> IntervalArray:
        """The intervals of the open observations, sorted by cell."""
        return self._build_intervals(np.ones(len(self._admitted), np.bool_))

    def _build_intervals(self, is_included: BoolArray) -> IntervalArray:
        model, settings, is_direct = (
            self._estimator.model,
            self._estimator.settings,
            ~self._has_field,
        )
        parts = []
        if is_direct.any():
            direct, levels_db = self._admitted.select_rows(is_direct), self._levels_db[is_direct]
            levels_db += model.reference_db
            parts.append(
                build_direct_intervals(direct, levels_db, is_included[is_direct], settings)
            )
        if len(self._estimated):
            parts.append(
                build_estimated_intervals(
                    self._estimated,
                    self._residuals_db,
                    is_included[self._has_field],
                    self._field,
                    model,
                    settings,
                )
            )
        intervals = concatenate_records(parts, INTERVAL_DTYPE)
        return select_records(intervals, sort_by_keys(intervals["cell"]))

    def compute_totals(self) -> CellTotalArray:
        """Return the public totals of all time, in which the field gives each base level."""
        sums = self._inputs.select_sums(self._cells).merge_with(sum_intervals(self.intervals))
        totals, field = sums.compute_totals(), self._field
        indices = find_sorted(field.cells, totals["cell"])
        rows = np.flatnonzero(~totals["is_direct"] & (indices >= 0))
        totals["weighted_base_db"][rows] = totals["weight"][rows] * field.base_db[indices[rows]]
        totals["weighted_variance"][rows] = totals["weight"][rows] * field.variances[indices[rows]]

        observations = select_records(
            self._admitted.observations, self._is_in_field | ~self._has_field
        )
        is_first = mark_first_rows(observations["cell"], observations["device"])
        cell_indices = np.searchsorted(self._cells, observations["cell"])
        counts = sum_by_index(cell_indices, is_first, len(self._cells)).astype(np.uint32)
        open_counts = counts[np.searchsorted(self._cells, totals["cell"])]
        is_open_basis = totals["is_direct"] == (indices < 0)
        totals["devices"] = np.maximum(totals["devices"], open_counts * is_open_basis)
        return select_public_totals(totals, self._estimator.settings)

    def compute_site_differences_db(self, is_included: BoolArray | None = None) -> FloatArray:
        """Return how much louder stationary phones are than their cell, where a cell has both."""
        is_stationary = self._estimated.layers == STATIONARY_LAYER
        if is_included is not None:
            is_stationary &= is_included[self._has_field]
        stationary = self._estimated.select_rows(is_stationary)
        indices = np.searchsorted(self._field.cells, stationary.observations["cell"])
        levels_db = self._levels_db[self._has_field][is_stationary] - self._field.base_db[indices]
        levels_db -= self._estimator.model.profile_db[stationary.hours]
        return average_by_index(indices, levels_db, np.ones(len(indices)))[np.unique(indices)]

    @cached_property
    def _street_rows(self) -> tuple[BoolArray, IntArray]:
        min_devices = self._estimator.settings.privacy.min_devices
        return find_street_rows(self._field_rows, self._field, self._spots, min_devices)

    def correct_streets(self, streets: StreetLevels) -> None:
        streets.add_field(self._field, self._street_rows[0], self._spots)

    def finalize_groups(
        self, find_expired: Callable[[ObservationArray], BoolArray], time_ms: int
    ) -> MapStatistics:
        """Return the statistics of the groups that have only expired observations.

        Args:
            find_expired: Returns a mask of the given observations that have expired.
            time_ms: The `time` of the statistics.
        """
        admitted, model = self._admitted, self._estimator.model
        is_expired = find_expired(admitted.observations)
        is_final = sum_by_index(admitted.groups, ~is_expired)[admitted.groups] == 0
        field, rows, is_row_final = self._field, self._field_rows, is_final[self._is_in_field]

        spots = np.zeros(len(rows), SPOT_STATISTIC_DTYPE)
        spots["cell"], spots["spot"] = rows.observations["cell"], rows.observations["spot"]
        is_street_row, spots["street_until_ms"] = self._street_rows
        spots["weight"], spots["weighted_db"] = field.weights, field.weights * field.corrected_db
        for name in ("weight", "weighted_db"):
            spots[f"street_{name}"] = spots[name] * is_street_row

        is_passing = is_row_final & (rows.observations["kind"] == PASSING)
        weights, residuals_db = field.weights[is_passing], field.residuals_db[is_passing]
        hours, city = rows.hours[is_passing], np.zeros(1, CITY_STATISTIC_DTYPE)
        city["profile_weight"] = sum_by_index(hours, weights, 24)
        effects_db = model.profile_db[hours] + residuals_db
        city["profile_weighted_db"] = sum_by_index(hours, weights * effects_db, 24)
        devices = np.zeros(len(hours), DEVICE_STATISTIC_DTYPE)
        devices["device"], devices["weight"] = rows.observations["device"][is_passing], weights
        offsets_db = get_relative_offsets_db(devices["device"], model, self._estimator.known)
        devices["weighted_offset_db"] = weights * (offsets_db - residuals_db)
        differences_db = self.compute_site_differences_db(is_final)
        city["site_count"], city["site_squared_db"] = (
            len(differences_db),
            differences_db @ differences_db,
        )
        city["device_count"] = model.device_count
        spots["time"] = city["time"] = devices["time"] = time_ms

        expired = select_records(self._observations, find_expired(self._observations))
        waiting = _limit_pending(anti_join_records(expired, admitted.observations, "time"))
        straddling = select_records(admitted.observations, is_expired & ~is_final)
        return MapStatistics(
            merge_statistics([select_records(spots, is_row_final)], "cell", "spot"),
            city,
            devices,
            self._build_intervals(is_final),
            concatenate_records([waiting, straddling], expired.dtype),
        )


def _limit_pending(observations: ObservationArray) -> ObservationArray:
    """Keep the newest observations of each device in each cell and layer."""
    layers = LAYER_OF_KIND[observations["kind"]]
    owners = number_keys(observations["cell"], layers, observations["device"])
    order = sort_by_keys(owners, observations["time"])
    later_counts = np.bincount(owners).cumsum()[owners[order]] - np.arange(len(order))
    return select_records(observations, order[later_counts <= MAX_PENDING_OBSERVATIONS])
