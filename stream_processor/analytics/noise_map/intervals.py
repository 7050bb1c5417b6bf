"""Summarizes groups of observations as intervals, from which the map of any period is built.

An interval holds whole groups, so the maps of two periods differ by whole groups.
"""

import numpy as np

from stream_processor.analytics.noise.device_windows import SLOT_MS
from stream_processor.analytics.noise.filters import MIN_CONSENSUS_DEVICES
from stream_processor.analytics.noise_map.admission import (
    STATION_LAYER,
    STREET_LAYER,
    Admitted,
)
from stream_processor.analytics.noise_map.estimation import StreetField
from stream_processor.analytics.noise_map.parameters import MapModel
from stream_processor.analytics.noise_map.runs import (
    average_by_index,
    mark_first_rows,
    mark_run_starts,
    number_keys,
    number_runs,
    sum_by_index,
)
from stream_processor.analytics.noise_map.slots import (
    find_credible_rows,
    limit_unconfirmed,
    measure_deviations,
    share_slots,
)
from stream_processor.model.arrays import BoolArray, FloatArray, IntArray
from stream_processor.model.localtime import DAY_MS, HOUR_MS, to_local_ms
from stream_processor.model.map_records import (
    ESTIMATED,
    INTERVAL_DTYPE,
    STATIONARY_PHONES,
    STATIONS,
    IntervalArray,
)
from stream_processor.model.records import select_records
from stream_processor.settings import Settings

BINS_PER_MEASUREMENT = 4.0  # A deviation in one bin is taken to reach this many.
MIN_WEIGHT = 1e-4  # of an interval that has no passing phone


class _IntervalBuilder:
    """Numbers the intervals of the groups in `is_included`, and fills in what all have."""

    def __init__(self, admitted: Admitted, is_included: BoolArray, timezone: str) -> None:
        self._is_included = is_included
        self.admitted = admitted = admitted.select_rows(is_included)
        observations, groups = admitted.observations, number_runs(admitted.groups)
        starts, slots = np.flatnonzero(mark_run_starts(groups)), observations["time"] // SLOT_MS
        first_slots, last_slots = (
            reducer.reduceat(slots, starts) for reducer in (np.minimum, np.maximum)
        )
        cells = observations["cell"][starts]
        interval_of_group = number_keys(cells, first_slots, last_slots)
        self.indices: IntArray = interval_of_group[groups]
        self.records = records = np.zeros(interval_of_group.max(initial=-1) + 1, INTERVAL_DTYPE)
        records["cell"][interval_of_group] = cells
        records["start"][interval_of_group] = first_slots * SLOT_MS
        records["end"][interval_of_group] = (last_slots + 1) * SLOT_MS
        first_ms, last_ms = (
            to_local_ms(times_ms, timezone) for times_ms in (records["start"], records["end"] - 1)
        )
        records["hour"] = (first_ms + last_ms) // 2 // HOUR_MS % 24
        records["is_within_hour"] = first_ms // HOUR_MS == last_ms // HOUR_MS
        devices, days = observations["device"], (records["end"][self.indices] - 1) // DAY_MS
        records["devices"] = sum_by_index(self.indices, mark_first_rows(self.indices, devices))
        is_new = mark_first_rows(observations["cell"], days, devices)
        records["new_devices"] = sum_by_index(self.indices, is_new)

    def sum_values(self, values: FloatArray | BoolArray) -> FloatArray:
        return sum_by_index(self.indices, values[self._is_included])

    def average_values(self, values: FloatArray, weights: FloatArray) -> FloatArray:
        return average_by_index(self.indices, values[self._is_included], weights[self._is_included])

    def average_levels_db(self, levels_db: FloatArray, weights: FloatArray) -> FloatArray:
        return np.asarray(
            10 * np.log10(self.average_values(10 ** (levels_db / 10), weights).clip(1))
        )


def build_direct_intervals(
    admitted: Admitted, levels_db: FloatArray, is_included: BoolArray, settings: Settings
) -> IntervalArray:
    """Return the intervals of cells that have no field.

    Args:
        admitted: All admitted observations of those cells.
        levels_db: Their calibrated levels.
        is_included: A mask of the whole groups to return.
        settings: The analysis settings.
    """
    slots = share_slots(admitted, levels_db, settings)
    levels_db, shares = limit_unconfirmed(admitted, levels_db, slots)
    builder = _IntervalBuilder(admitted, is_included, settings.timezone)
    records = builder.records
    has_station = builder.sum_values(admitted.layers == STATION_LAYER) > 0
    records["basis"] = np.where(has_station, STATIONS, STATIONARY_PHONES)
    records["spells"] = builder.sum_values(slots.shares)
    records["measured_slots"] = builder.sum_values(shares)
    records["level_db"] = records["measured_db"] = builder.average_levels_db(levels_db, shares)
    return select_records(records, records["spells"] > 0)


def build_estimated_intervals(
    admitted: Admitted,
    residuals_db: FloatArray,
    is_included: BoolArray,
    field: StreetField,
    model: MapModel,
    settings: Settings,
) -> IntervalArray:
    """Return the intervals of the cells of `field`, on the scale of the average phone.

    Args:
        admitted: All admitted observations of those cells.
        residuals_db: Their calibrated levels, less the levels that the model expects.
        is_included: A mask of the whole groups to return.
        field: It was solved from the observations that are not in the stationary layer.
        model: The parameters with which it was solved.
        settings: The analysis settings.
    """
    is_in_field = np.isin(admitted.layers, (STREET_LAYER, STATION_LAYER))
    weights, field_residuals_db = np.zeros((2, len(admitted)))
    # The field has absorbed part of each deviation, so these are the residuals without that part.
    weights[is_in_field] = field.weights * (1 - field.leverages)
    field_residuals_db[is_in_field] = field.residuals_db / (1 - field.leverages)
    cell_indices = np.searchsorted(field.cells, admitted.observations["cell"])
    usual_db = field.base_db[cell_indices] + model.profile_db[admitted.hours]
    spells, measured_slots = _measure_slots(
        admitted, residuals_db, field, usual_db, model, settings
    )
    spells *= is_in_field | (measured_slots > 0)

    builder = _IntervalBuilder(admitted, is_included, settings.timezone)
    records = builder.records
    interval_cells = np.searchsorted(field.cells, records["cell"])
    change_db = builder.average_values(field_residuals_db, weights)
    records["basis"] = ESTIMATED
    records["base_db"] = field.base_db[interval_cells] + change_db
    records["weight"] = builder.sum_values(weights).clip(MIN_WEIGHT)
    records["field_variance"] = field.variances[interval_cells]
    records["spells"] = total = builder.sum_values(spells)
    records["measured_slots"] = measured = builder.sum_values(measured_slots)
    measured_db = builder.average_levels_db(usual_db + residuals_db, measured_slots)
    modeled_db = builder.average_levels_db(usual_db, spells) + change_db
    measured_share = (measured / total.clip(1e-9)).clip(max=1)
    energy = measured_share * 10 ** (measured_db / 10) + (1 - measured_share) * 10 ** (
        modeled_db / 10
    )
    records["measured_db"], records["level_db"] = measured_db, 10 * np.log10(energy)
    return select_records(records, total > 0)


def _measure_slots(
    admitted: Admitted,
    residuals_db: FloatArray,
    field: StreetField,
    usual_db: FloatArray,
    model: MapModel,
    settings: Settings,
) -> tuple[FloatArray, FloatArray]:
    """Return each observation's share of its slot, and the cell's time that it measures."""
    is_credible = find_credible_rows(admitted, residuals_db, settings.privacy.min_devices)
    credible, residuals_db = admitted.select_rows(is_credible), residuals_db[is_credible]
    observations = credible.observations
    cell_indices = np.searchsorted(field.cells, observations["cell"])
    device_counts = sum_by_index(
        cell_indices, mark_first_rows(cell_indices, observations["device"])
    )
    min_devices = settings.privacy.min_devices
    quorums = device_counts.clip(min_devices, max(MIN_CONSENSUS_DEVICES, min_devices))[cell_indices]
    slots = share_slots(credible, residuals_db, settings)
    measured_slots, bin_counts = measure_deviations(credible, residuals_db, slots, quorums)

    # A deviation at a loud spot concerns more of the cell's energy than one at a quiet spot.
    area_shares = BINS_PER_MEASUREMENT * bin_counts / field.bin_counts[cell_indices]
    spot_db = field.predict_levels_db(observations) + model.profile_db[credible.hours]
    energy_shares = (area_shares * 10 ** ((spot_db - usual_db[is_credible]) / 10)).clip(max=1)
    spells, measured = np.zeros((2, len(admitted)))
    spells[is_credible], measured[is_credible] = slots.shares, measured_slots * energy_shares
    return spells, measured
