"""Estimates the field of the cells that have passing phones, with the city-wide parameters fixed.

A cell's base level is the energy mean of its field over its streets, before the hour's effect.
"""

from typing import NamedTuple

import numpy as np
from h3.api.basic_int import cell_area
from numpy.typing import NDArray
lazy from scipy.spatial import KDTree

from stream_processor.analytics.geo.cartesian import convert_to_cartesian
from stream_processor.analytics.noise_map.admission import Admitted
from stream_processor.analytics.noise_map.field import SpotLayout, weigh_observations
from stream_processor.analytics.noise_map.grid import (
    BIN_M,
    BIN_SHIFT,
    BLOCK_SHIFT,
    SPOT_BITS,
    compute_spot_centers,
)
from stream_processor.analytics.noise_map.parameters import ENERGY_MEAN_FACTOR, MapModel
from stream_processor.analytics.noise_map.roads import StreetNetwork, compute_road_levels_db
from stream_processor.analytics.noise_map.runs import (
    average_by_index,
    find_sorted,
    gather_or_default,
    mark_first_rows,
    sum_by_index,
)
from stream_processor.model.arrays import FloatArray, IntArray
from stream_processor.model.map_records import PASSING, ObservationArray, SpotStatisticArray

FIELD_ITERATIONS = 8
MAX_SUPPORT_DISTANCE_M = 75.0  # A street counts if the cell has an observation this close to it.
CELL_SEPARATION_M = 1e4  # a fourth coordinate, which keeps a search for neighbors within a cell
UNVISITED_STREET_VARIANCE = 16.0  # between the streets that count and those that do not
UNKNOWN_STREETS_VARIANCE = 2.0  # between the bins that phones visit and all of a cell's streets
MODEL_VARIANCE = 1.0  # what no number of observations removes


class _Support(NamedTuple):
    """The points over which the cells' levels are averaged."""

    keys: IntArray
    weights: FloatArray
    roads_db: FloatArray
    missing_variances: FloatArray  # by cell: the error from streets that have no point


class StreetField:
    """The field of some cells, on the scale of the average phone.

    Attributes:
        weights: Each observation's precision in 1/dB².
        corrected_db: Each observation's level, corrected for its microphone, pocket and hour.
        residuals_db: That level less the field.
        leverages: The share of the field at each observation that comes from that observation.
        base_db: Each cell's base level.
        variances: The variance of each cell's base level.
        corrections_db: Each cell's mean level above that of the city and the roads.
        bin_counts: The number of bins over which each cell is averaged.
    """

    def __init__(
        self,
        admitted: Admitted,
        levels_db: FloatArray,
        finalized: SpotStatisticArray,
        model: MapModel,
        network: StreetNetwork | None,
    ) -> None:
        """`levels_db` are those of `admitted`, with each microphone's offset added."""
        self.layout = layout = SpotLayout(admitted, finalized, network)
        self.cells: NDArray[np.uint64] = layout.cells
        self._model, self._network = model, network
        self._variances = model.variances._replace(cell=model.variances.cell + model.city_variance)
        self.roads_db = layout.compute_road_levels_db(model.gains_db)
        self._solve_field(
            levels_db - model.profile_db[admitted.hours], admitted.observations["kind"] != PASSING
        )

        support = self._find_support()
        cell_indices, count = support.keys >> SPOT_BITS, len(self.cells)
        means_db, variances = layout.predict_field(self._field, support.keys, self._variances)
        energy = 10 ** ((support.roads_db + means_db + ENERGY_MEAN_FACTOR * variances) / 10)
        mean_energy = average_by_index(cell_indices, energy, support.weights, count)
        self.base_db: FloatArray = model.city_db + 10 * np.log10(mean_energy)
        self.corrections_db = average_by_index(cell_indices, means_db, support.weights, count)
        self.bin_counts = sum_by_index(
            cell_indices, mark_first_rows(support.keys >> BIN_SHIFT), count
        )
        shares = energy * support.weights
        shares /= sum_by_index(cell_indices, shares)[cell_indices]
        self.variances: FloatArray = (
            self._compute_mean_variances(support.keys, shares)
            + support.missing_variances
            + MODEL_VARIANCE
        )

    def _solve_field(self, levels_db: FloatArray, is_station: NDArray[np.bool_]) -> None:
        layout, model = self.layout, self._model
        prior_db = model.city_db + self.roads_db
        field_db, variances = prior_db[layout.spot_of_observation], np.zeros(len(levels_db))
        for iteration in range(FIELD_ITERATIONS):
            weights, corrections_db, *_ = weigh_observations(
                iteration,
                levels_db - field_db,
                variances,
                layout.visit_shares,
                model.variances.noise,
                model.pocket_share,
            )
            weights[is_station] = layout.visit_shares[is_station] / model.variances.noise
            corrected_db = levels_db + corrections_db * ~is_station
            spot_weights, spot_means_db = layout.sum_by_spot(weights, corrected_db)
            self._field = layout.solve_field(
                spot_weights, spot_means_db - prior_db, self._variances
            )
            bins = layout.bin_of_observation
            field_db = prior_db[layout.spot_of_observation] + self._field.bins.means_db[bins]
            variances = self._field.bins.variances[bins]
        self.weights, self.corrected_db = weights, corrected_db
        self.residuals_db: FloatArray = corrected_db - field_db
        self.leverages: FloatArray = weights * variances

    def predict_levels_db(self, observations: ObservationArray) -> FloatArray:
        """Return the expected level at each observation of these cells, less the hour's effect."""
        keys, indices = np.unique(
            self.layout.compute_keys(observations["cell"], observations["spot"]),
            return_inverse=True,
        )
        levels_db, variances = self.layout.predict_field(self._field, keys, self._variances)
        levels_db += self._model.city_db + ENERGY_MEAN_FACTOR * variances
        if self._network:
            energy = self._network.find_source_energy(keys & (1 << SPOT_BITS) - 1)
            levels_db += compute_road_levels_db(energy, self._model.gains_db)
        return levels_db[indices]

    def _find_support(self) -> _Support:
        """Return the walkable streets near observations, or else each bin with an observation."""
        layout, count = self.layout, len(self.cells)
        bin_counts = sum_by_index(layout.cell_of_bin, np.ones(len(layout.bin_keys)), count)
        block_counts = np.bincount(layout.cell_of_block, minlength=count)
        areas_m2 = [cell_area(cell, "m^2") for cell in self.cells.tolist()]
        unvisited_shares = (1 - bin_counts * BIN_M**2 / areas_m2).clip(0)
        local_variance = self._variances.block + self._variances.bin
        bins = _Support(
            layout.keys,
            1 / np.bincount(layout.bin_of_spot)[layout.bin_of_spot],
            self.roads_db,
            unvisited_shares * local_variance / (block_counts + 1) + UNKNOWN_STREETS_VARIANCE,
        )
        if not self._network:
            return bins

        network = self._network
        rows = network.cell_index.find_rows(self.cells)
        keys = layout.compute_keys(network.cells[rows], network.spots[rows])
        distances_m, _ = KDTree(_locate_keys(layout.keys)).query(
            _locate_keys(keys), distance_upper_bound=MAX_SUPPORT_DISTANCE_M
        )
        walkable_m = network.walkable_m[rows]
        is_counted = np.isfinite(distances_m) & (walkable_m > 0)
        counted_shares = average_by_index(keys >> SPOT_BITS, is_counted * 1.0, walkable_m, count)
        has_streets = counted_shares > 0
        is_kept_bin = ~has_streets[bins.keys >> SPOT_BITS]
        roads_db = compute_road_levels_db(
            network.source_energy[rows[is_counted]], self._model.gains_db
        )
        return _Support(
            np.concatenate([keys[is_counted], bins.keys[is_kept_bin]]),
            np.concatenate([walkable_m[is_counted], bins.weights[is_kept_bin]]),
            np.concatenate([roads_db, bins.roads_db[is_kept_bin]]),
            np.where(
                has_streets,
                (1 - counted_shares) ** 2 * UNVISITED_STREET_VARIANCE,
                bins.missing_variances,
            ),
        )

    def _compute_mean_variances(self, keys: IntArray, shares: FloatArray) -> FloatArray:
        """Return the variance of each cell's sum of the field at `keys` times `shares`."""
        layout, field, count = self.layout, self._field, len(self.cells)
        variances = np.zeros(count)
        for known_keys, shift, effects, prior_variance in (
            (layout.bin_keys, BIN_SHIFT, field.bins, self._variances.bin),
            (layout.block_keys, BLOCK_SHIFT, field.blocks, self._variances.block),
        ):
            keys, indices = np.unique(keys >> shift << shift, return_inverse=True)
            shares = sum_by_index(indices, shares)
            known_indices = find_sorted(known_keys, keys >> shift)
            parent_shares = 1 - gather_or_default(effects.shrinkage, known_indices, 0.0)
            own_variances = shares**2 * prior_variance * parent_shares
            variances += sum_by_index(keys >> SPOT_BITS, own_variances, count)
            shares *= parent_shares
        cell_shares = sum_by_index(keys >> SPOT_BITS, shares, count)
        return np.asarray(variances + cell_shares**2 * field.cells.variances)


def _locate_keys(keys: IntArray) -> FloatArray:
    positions_m = convert_to_cartesian(*compute_spot_centers(keys & (1 << SPOT_BITS) - 1))
    return np.column_stack([positions_m, (keys >> SPOT_BITS) * CELL_SEPARATION_M])
