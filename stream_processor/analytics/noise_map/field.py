"""The spatial field, as nested random effects of cells, blocks and bins, and observation weights.

The field's posterior is exact given the weights, and takes one pass up the hierarchy and one down.
A cell's field depends on no other cell's observations.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_processor.analytics.kernels import compile_kernel
from stream_processor.analytics.noise_map.admission import Admitted
from stream_processor.analytics.noise_map.grid import BIN_SHIFT, BLOCK_SHIFT, SPOT_BITS
from stream_processor.analytics.noise_map.parameters import Variances
from stream_processor.analytics.noise_map.roads import StreetNetwork, compute_road_levels_db
from stream_processor.analytics.noise_map.runs import (
    average_by_index,
    find_sorted,
    gather_or_default,
    mark_run_starts,
    number_keys,
    sum_by_index,
)
from stream_processor.model.arrays import FloatArray, IntArray
from stream_processor.model.localtime import HOUR_MS
from stream_processor.model.map_records import SpotStatisticArray

POCKET_ATTENUATION_DB, POCKET_VARIANCE = 11.0, 9.0
# A reading that is neither in the open nor in a pocket: indoors, a shout or a bump.
OUTLIER_SHARE, OUTLIER_VARIANCE = 0.03, 400.0
# The first iterations take every reading at face value. Otherwise a quiet street could be explained
# as a street where all phones are in pockets.
UNWEIGHTED_ITERATIONS = 2
# An event draws a crowd, which says little about the usual level. This limits one cell and hour.
MAX_VISITS_PER_HOUR = 12.0


class Effects(NamedTuple):
    """The posterior at one level of the hierarchy. A mean includes the levels above it.

    Attributes:
        shrinkage: The share of each mean that comes from its own observations, not its parent's.
    """

    means_db: FloatArray
    variances: FloatArray
    shrinkage: FloatArray


@dataclass(frozen=True)
class Field:
    cells: Effects
    blocks: Effects
    bins: Effects
    cell_means_db: FloatArray  # each cell's estimate from its own observations alone
    cell_precisions: FloatArray  # of those estimates, as measurements of the city's level


class SpotLayout:
    """The spots that have observations or finalized statistics, and their bins, blocks and cells.

    A spot's key is its id with its cell's index above it, since a cell's border can divide a spot.
    """

    def __init__(
        self, admitted: Admitted, finalized: SpotStatisticArray, network: StreetNetwork | None
    ) -> None:
        cells = np.concatenate([admitted.observations["cell"], finalized["cell"]])
        self.cells: NDArray[np.uint64] = np.unique(cells)
        spots = np.concatenate([admitted.observations["spot"], finalized["spot"]])
        self.keys, spot_indices = np.unique(self.compute_keys(cells, spots), return_inverse=True)
        self.spots = self.keys & (1 << SPOT_BITS) - 1
        self.spot_of_observation, self.spot_of_finalized = np.split(spot_indices, [len(admitted)])
        self.bin_keys, self.bin_of_spot = _find_parents(self.keys, BIN_SHIFT)
        self.block_keys, self.block_of_bin = _find_parents(self.bin_keys, BLOCK_SHIFT - BIN_SHIFT)
        self.cell_of_block = self.block_keys >> SPOT_BITS - BLOCK_SHIFT
        self.cell_of_bin = self.cell_of_block[self.block_of_bin]
        self.bin_of_observation = self.bin_of_spot[self.spot_of_observation]
        self.source_energy = network.find_source_energy(self.spots) if network else None
        self._finalized_weights, self._finalized_sums = (
            sum_by_index(self.spot_of_finalized, finalized[name], len(self.keys))
            for name in ("weight", "weighted_db")
        )
        # A device counts once in each bin and group, whatever its sample rate.
        visits = number_keys(
            admitted.groups, admitted.observations["device"], self.bin_of_observation
        )
        shares = 1 / np.bincount(visits)[visits]
        hours = number_keys(admitted.observations["cell"], admitted.observations["time"] // HOUR_MS)
        crowding = (sum_by_index(hours, shares) / MAX_VISITS_PER_HOUR).clip(1)
        self.visit_shares: FloatArray = shares / crowding[hours]

    def compute_keys(self, cells: NDArray[np.uint64], spots: IntArray) -> IntArray:
        """Return the key of each spot. The `cells` must be in the layout."""
        return np.asarray(np.searchsorted(self.cells, cells) << SPOT_BITS | spots)

    def compute_road_levels_db(self, gains_db: FloatArray) -> FloatArray:
        """Return the roads' level at each spot, or 0 without a street network."""
        if self.source_energy is None:
            return np.zeros(len(self.keys))
        return compute_road_levels_db(self.source_energy, gains_db)

    def sum_by_spot(
        self, weights: FloatArray, levels_db: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return each spot's weight and mean level, including the finalized statistics."""
        indices, count = self.spot_of_observation, len(self.keys)
        totals = self._finalized_weights + sum_by_index(indices, weights, count)
        sums = self._finalized_sums + sum_by_index(indices, weights * levels_db, count)
        return totals, sums / totals.clip(1e-300)

    def solve_field(
        self, spot_weights: FloatArray, spot_residuals_db: FloatArray, variances: Variances
    ) -> Field:
        """Return the posterior of the effects, which have a prior mean of 0."""
        weights, means_db, stages = spot_weights, spot_residuals_db, []
        for parents, variance in (
            (self.bin_of_spot, variances.bin),
            (self.block_of_bin, variances.block),
            (self.cell_of_block, variances.cell),
        ):
            means_db = average_by_index(parents, means_db, weights)
            weights = sum_by_index(parents, weights)
            weights = weights / (1 + weights * variance)
            stages.append((means_db, weights * variance, variance))
        effects = [Effects(np.zeros(1), np.zeros(1), np.zeros(1))]
        all_parents = (np.zeros(len(self.cells), np.int64), self.cell_of_block, self.block_of_bin)
        for parents, (own_db, shrinkage, variance) in zip(all_parents, stages[::-1], strict=True):
            parent_db, parent_variance = (
                effects[-1].means_db[parents],
                effects[-1].variances[parents],
            )
            posterior_variance = variance * (1 - shrinkage) + (1 - shrinkage) ** 2 * parent_variance
            posterior_db = parent_db + shrinkage * (own_db - parent_db)
            effects.append(Effects(posterior_db, posterior_variance, shrinkage))
        return Field(effects[1], effects[2], effects[3], means_db, weights)

    def predict_field(
        self, field: Field, keys: IntArray, variances: Variances
    ) -> tuple[FloatArray, FloatArray]:
        """Return the field's mean and variance at `keys`, which need not have been observed."""
        cell_indices = keys >> SPOT_BITS
        means_db, variance = field.cells.means_db[cell_indices], field.cells.variances[cell_indices]
        for known_keys, shift, effects, prior_variance in (
            (self.block_keys, BLOCK_SHIFT, field.blocks, variances.block),
            (self.bin_keys, BIN_SHIFT, field.bins, variances.bin),
        ):
            indices = find_sorted(known_keys, keys >> shift)
            means_db = gather_or_default(effects.means_db, indices, means_db)
            variance = gather_or_default(effects.variances, indices, variance + prior_variance)
        return means_db, variance


def _find_parents(sorted_keys: IntArray, shift: int) -> tuple[IntArray, IntArray]:
    parent_keys = sorted_keys >> shift
    is_start = mark_run_starts(parent_keys)
    return parent_keys[is_start], is_start.cumsum() - 1


class Weighting(NamedTuple):
    """The result of classifying observations as in the open, in a pocket, or outliers.

    Attributes:
        weights: Each observation's precision in 1/dB².
        corrections_db: What to add to each observation for its chance of being in a pocket.
        open_count: The expected number of observations in the open.
        squared_error: The sum of their squared residuals.
    """

    weights: FloatArray
    corrections_db: FloatArray
    open_count: float
    pocket_count: float
    squared_error: float


def weigh_observations(
    iteration: int,
    residuals_db: FloatArray,
    field_variances: FloatArray,
    visit_shares: FloatArray,
    noise_variance: float,
    pocket_share: float,
) -> Weighting:
    """Run the expectation step of `iteration`, counted from 0, on the observations' residuals."""
    if iteration < UNWEIGHTED_ITERATIONS:
        variance = noise_variance + pocket_share * (1 - pocket_share) * POCKET_ATTENUATION_DB**2
        corrections_db = np.full(len(residuals_db), pocket_share * POCKET_ATTENUATION_DB)
        return Weighting(visit_shares / variance, corrections_db, 0.0, 0.0, 0.0)
    return Weighting(
        *_classify_residuals(
            residuals_db, field_variances, visit_shares, noise_variance, pocket_share
        )
    )


@compile_kernel
def _classify_residuals(
    residuals_db: FloatArray,
    field_variances: FloatArray,
    visit_shares: FloatArray,
    noise_variance: float,
    pocket_share: float,
) -> tuple[FloatArray, FloatArray, float, float, float]:
    weights, corrections_db = np.empty(len(residuals_db)), np.empty(len(residuals_db))
    open_count = pocket_count = squared_error = 0.0
    for row in range(len(residuals_db)):
        residual_db, variance = residuals_db[row], noise_variance + field_variances[row]
        in_open = (1 - pocket_share) * _compute_density(residual_db, variance)
        in_pocket = pocket_share * _compute_density(
            residual_db + POCKET_ATTENUATION_DB, variance + POCKET_VARIANCE
        )
        as_outlier = OUTLIER_SHARE * _compute_density(residual_db, OUTLIER_VARIANCE) + 1e-100
        scale = visit_shares[row] / (in_open + in_pocket + as_outlier)
        pocket_weight = scale * in_pocket / (noise_variance + POCKET_VARIANCE)
        weights[row] = pocket_weight + scale * (
            in_open / noise_variance + as_outlier / OUTLIER_VARIANCE
        )
        corrections_db[row] = POCKET_ATTENUATION_DB * pocket_weight / weights[row]
        open_count += scale * in_open
        pocket_count += scale * in_pocket
        squared_error += scale * in_open * (residual_db**2 + field_variances[row] / 2)
    return weights, corrections_db, open_count, pocket_count, squared_error


@compile_kernel
def _compute_density(value: float, variance: float) -> float:
    return float(np.exp(-(value**2) / (2 * variance)) / np.sqrt(variance))
