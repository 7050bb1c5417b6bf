"""Fits the city-wide parameters to the passing phones' observations, by expectation maximization.

Each iteration weighs the observations, and then updates in turn the microphones' offsets, the
hours' effects, the road classes' gains, the field and the variances. Finalized statistics are fixed
input.
"""

from collections.abc import Generator
from dataclasses import replace

import numpy as np

from stream_processor.analytics.contribution_groups import INCOMPLETE, number_groups
from stream_processor.analytics.noise_map.admission import Admitted, get_release_times_ms
from stream_processor.analytics.noise_map.field import (
    UNWEIGHTED_ITERATIONS,
    Field,
    SpotLayout,
    Weighting,
    weigh_observations,
)
from stream_processor.analytics.noise_map.parameters import (
    DEFAULT_POCKET_SHARE,
    DEFAULT_PROFILE_DB,
    MICROPHONE_VARIANCE,
    MapModel,
    Offsets,
    Variances,
    create_default_model,
)
from stream_processor.analytics.noise_map.roads import SOURCE_COUNT, StreetNetwork
from stream_processor.analytics.noise_map.runs import average_by_index, sum_by_index
from stream_processor.model.arrays import BoolArray, FloatArray
from stream_processor.model.map_records import MapStatistics

FIT_ITERATIONS = 16
# A default counts as this many cells, blocks, bins or observations.
DEFAULT_WEIGHT = 2.0
MAX_POCKET_SHARE, MIN_NOISE_VARIANCE = 0.6, 1.0
GAIN_VARIANCE = 9.0
# The profile differs from the default by a smooth curve: the variances of a step and of a value.
PROFILE_STEP_VARIANCE, PROFILE_VARIANCE = 4.0, 400.0
MAX_FINALIZED_OFFSET_WEIGHT = 10.0  # The limit lets an offset follow a drifting microphone.

_STEPS = np.eye(24) - np.roll(np.eye(24), 1, axis=0)
PROFILE_PRECISION = _STEPS.T @ _STEPS / PROFILE_STEP_VARIANCE + np.eye(24) / PROFILE_VARIANCE


def find_profile_rows(admitted: Admitted, min_devices: int) -> BoolArray:
    """Return a mask of the observations that are in a complete group of their local hour."""
    times_ms, devices = get_release_times_ms(admitted.observations), admitted.observations["device"]
    return np.asarray(number_groups(admitted.hours, times_ms, devices, min_devices) != INCOMPLETE)


def fit_model(
    passing: Admitted, finalized: MapStatistics, network: StreetNetwork | None, min_devices: int
) -> Generator[None, None, MapModel]:
    """Fit the model without its reference level. It yields after each iteration.

    Args:
        passing: The admitted observations of kind `PASSING`.
        finalized: The merged statistics of the finalized days.
        network: The streets, if there is an extract.
        min_devices: The size of the groups that can change an hour's effect.
    """
    if not len(passing) and not len(finalized.spots):
        return create_default_model(has_roads=network is not None)
    fit = _Fit(passing, finalized, network, min_devices)
    for iteration in range(FIT_ITERATIONS):
        yield
        fit.run_iteration(iteration)
    return fit.model


class _Fit:
    def __init__(
        self,
        passing: Admitted,
        finalized: MapStatistics,
        network: StreetNetwork | None,
        min_devices: int,
    ) -> None:
        self.model = create_default_model(has_roads=network is not None)
        self._defaults = self.model.variances
        self._passing, self._finalized = passing, finalized
        self._layout = layout = SpotLayout(passing, finalized.spots, network)
        self._is_profile_row = find_profile_rows(passing, min_devices)
        self._devices, device_indices = np.unique(
            np.concatenate([passing.observations["device"], finalized.devices["device"]]),
            return_inverse=True,
        )
        self._device_of_row, device_of_finalized = np.split(device_indices, [len(passing)])
        weights, sums_db = (
            sum_by_index(device_of_finalized, finalized.devices[name], len(self._devices))
            for name in ("weight", "weighted_offset_db")
        )
        limit = MAX_FINALIZED_OFFSET_WEIGHT / weights.clip(MAX_FINALIZED_OFFSET_WEIGHT)
        self._prior_weights = limit * weights + 1 / MICROPHONE_VARIANCE
        self._prior_sums_db = limit * sums_db
        offsets_db = self._prior_sums_db / self._prior_weights
        self.model = replace(
            self.model, offsets=Offsets(self._devices, offsets_db, 1 / self._prior_weights)
        )
        self._bin_variances = np.zeros(len(layout.bin_keys))
        self._spot_levels_db = np.zeros(len(layout.keys))

    def run_iteration(self, iteration: int) -> None:
        model, layout, hours = self.model, self._layout, self._passing.hours
        levels_db = self._passing.levels_db + model.offsets.offsets_db[self._device_of_row]
        levels_db -= model.profile_db[hours]
        field_db = self._spot_levels_db[layout.spot_of_observation]
        weighting = weigh_observations(
            iteration,
            levels_db - field_db,
            self._bin_variances[layout.bin_of_observation],
            layout.visit_shares,
            model.variances.noise,
            model.pocket_share,
        )
        levels_db += weighting.corrections_db
        if iteration:
            offsets = self._fit_offsets(weighting.weights, levels_db - field_db)
            levels_db += (offsets.offsets_db - model.offsets.offsets_db)[self._device_of_row]
            self.model = replace(self.model, offsets=offsets)
        if iteration >= UNWEIGHTED_ITERATIONS:  # Before, an event would pass for its hour's effect.
            self._fit_profile(weighting.weights, levels_db - field_db + model.profile_db[hours])
            levels_db -= (self.model.profile_db - model.profile_db)[hours]
        field = self._fit_field(*layout.sum_by_spot(weighting.weights, levels_db))
        self._fit_variances(field, weighting)

    def _fit_offsets(self, weights: FloatArray, residuals_db: FloatArray) -> Offsets:
        indices, count = self._device_of_row, len(self._devices)
        own_weights = sum_by_index(indices, weights, count)
        sums_db = own_weights * self.model.offsets.offsets_db + self._prior_sums_db
        sums_db -= sum_by_index(indices, weights * residuals_db, count)
        precisions = own_weights + self._prior_weights
        offsets_db = sums_db / precisions
        if not len(self._finalized.spots):  # Nothing else fixes the scale.
            offsets_db -= offsets_db.mean()
        return Offsets(self._devices, offsets_db, 1 / precisions)

    def _fit_profile(self, weights: FloatArray, effects_db: FloatArray) -> None:
        weights, hours, city = (
            weights * self._is_profile_row,
            self._passing.hours,
            self._finalized.city,
        )
        totals = sum_by_index(hours, weights, 24) + city["profile_weight"].sum(axis=0)
        sums_db = sum_by_index(hours, weights * effects_db, 24)
        sums_db += city["profile_weighted_db"].sum(axis=0) - totals * DEFAULT_PROFILE_DB
        deviations_db = np.linalg.solve(np.diag(totals) + PROFILE_PRECISION, sums_db)
        self.model = replace(
            self.model, profile_db=DEFAULT_PROFILE_DB + deviations_db, profile_weights=totals
        )

    def _fit_field(self, spot_weights: FloatArray, spot_means_db: FloatArray) -> Field:
        layout, variances = self._layout, self.model.variances
        gains_db = self._fit_gains(spot_weights, spot_means_db)
        roads_db = layout.compute_road_levels_db(gains_db)
        field = layout.solve_field(spot_weights, spot_means_db - roads_db, variances)
        city_db = float(np.average(field.cell_means_db, weights=field.cell_precisions))
        field = layout.solve_field(spot_weights, spot_means_db - roads_db - city_db, variances)
        self._spot_levels_db = city_db + roads_db + field.bins.means_db[layout.bin_of_spot]
        self._bin_variances = field.bins.variances
        city_variance = float(1 / field.cell_precisions.sum())
        self.model = replace(
            self.model, gains_db=gains_db, city_db=city_db, city_variance=city_variance
        )
        return field

    def _fit_gains(self, spot_weights: FloatArray, spot_means_db: FloatArray) -> FloatArray:
        """Take one Gauss-Newton step on the bins' levels, with a free intercept."""
        layout, gains_db, variances = self._layout, self.model.gains_db, self.model.variances
        if layout.source_energy is None:
            return gains_db
        energy = layout.source_energy * 10 ** (gains_db / 10)
        totals = energy.sum(axis=1)
        columns = [
            *(energy.T / totals),
            np.ones(len(totals)),
            spot_means_db - 10 * np.log10(totals),
        ]
        *slopes, residuals_db = (
            average_by_index(layout.bin_of_spot, column, spot_weights) for column in columns
        )
        weights = sum_by_index(layout.bin_of_spot, spot_weights)
        weights /= 1 + weights * (variances.cell + variances.block + variances.bin)
        design, penalty = np.array(slopes), np.append(np.full(SOURCE_COUNT, 1 / GAIN_VARIANCE), 0)
        step_db = np.linalg.solve(
            design * weights @ design.T + np.diag(penalty),
            design @ (weights * residuals_db) - penalty * np.append(gains_db, 0),
        )
        return np.asarray(gains_db + step_db[:-1])

    def _fit_variances(self, field: Field, weighting: Weighting) -> None:
        layout, previous, defaults = self._layout, self.model.variances, self._defaults

        def estimate_variance(total: float, count: float, default: float) -> float:
            return float((total + DEFAULT_WEIGHT * default) / (count + DEFAULT_WEIGHT))

        cell_squares = field.cells.means_db**2 + field.cells.variances
        estimates = [estimate_variance(cell_squares.sum(), len(cell_squares), defaults.cell)]
        for own, parent, parents, variance, default in (
            (field.blocks, field.cells, layout.cell_of_block, previous.block, defaults.block),
            (field.bins, field.blocks, layout.block_of_bin, previous.bin, defaults.bin),
        ):
            squares = (own.means_db - parent.means_db[parents]) ** 2
            squares += variance * (1 - own.shrinkage) + own.shrinkage**2 * parent.variances[parents]
            estimates.append(estimate_variance(squares.sum(), len(squares), default))
        noise = estimate_variance(weighting.squared_error, weighting.open_count, defaults.noise)
        pocket_share = estimate_variance(
            weighting.pocket_count,
            weighting.pocket_count + weighting.open_count,
            DEFAULT_POCKET_SHARE,
        )
        self.model = replace(
            self.model,
            variances=Variances._make([*estimates, max(noise, MIN_NOISE_VARIANCE)]),
            pocket_share=min(pocket_share, MAX_POCKET_SHARE),
        )
