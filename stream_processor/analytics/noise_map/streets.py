"""The `streets` table: each segment's level from the roads, its cell's correction and its own bins.

A bin's own observations count only in complete groups of that bin, so that the levels of single
streets give away no more than those of cells.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_processor.analytics.contribution_groups import INCOMPLETE, number_groups
from stream_processor.analytics.noise_map.admission import (
    STATION_LAYER,
    Admitted,
    get_release_times_ms,
)
from stream_processor.analytics.noise_map.cells import (
    CitySummary,
    combine_hours,
    count_slots_by_hour,
)
from stream_processor.analytics.noise_map.estimation import MODEL_VARIANCE, StreetField
from stream_processor.analytics.noise_map.grid import BIN_SHIFT
from stream_processor.analytics.noise_map.parameters import ENERGY_MEAN_FACTOR, MapModel
from stream_processor.analytics.noise_map.roads import StreetNetwork, compute_road_levels_db
from stream_processor.analytics.noise_map.runs import (
    average_by_index,
    find_sorted,
    gather_or_default,
    sum_by_index,
)
from stream_processor.model.arrays import BoolArray, FloatArray, IntArray
from stream_processor.model.localtime import DAY_MS
from stream_processor.model.map_records import SpotStatisticArray
from stream_processor.settings import Settings

MIN_MEASURED_LENGTH_SHARE = 0.5
PATH_COLUMNS = ("path_lat", "path_lon")
STREET_SCHEMA = pl.Schema(
    {
        "street": pl.String(),
        "name": pl.String(),
        **dict.fromkeys(
            ("lat", "lon", "laeq_db", "lden_db", "lnight_db", "uncertainty_db"), pl.Float64()
        ),
        "basis": pl.String(),
    }
)


def find_street_rows(
    admitted: Admitted, field: StreetField, finalized: SpotStatisticArray, min_devices: int
) -> tuple[BoolArray, IntArray]:
    """Return a mask of the observations in complete groups of their bins, and each one's end.

    `admitted` and `finalized` must be the inputs of `field`. A group continues across finalization.
    """
    layout, times_ms = field.layout, get_release_times_ms(admitted.observations)
    until_ms = np.zeros(len(layout.bin_keys), np.int64)
    np.maximum.at(
        until_ms, layout.bin_of_spot[layout.spot_of_finalized], finalized["street_until_ms"]
    )
    is_decided = (times_ms <= until_ms[layout.bin_of_observation]) | (
        admitted.layers == STATION_LAYER
    )
    rows = np.flatnonzero(~is_decided)
    devices = admitted.observations["device"][rows]
    groups = number_groups(layout.bin_of_observation[rows], times_ms[rows], devices, min_devices)
    group_ends_ms = np.zeros(groups.max(initial=INCOMPLETE) + 2, np.int64)
    np.maximum.at(group_ends_ms, groups, times_ms[rows])
    group_ends_ms[INCOMPLETE] = 0
    ends_ms = np.zeros(len(admitted), np.int64)
    ends_ms[rows] = group_ends_ms[groups]
    return is_decided | (ends_ms > 0), ends_ms


class StreetLevels:
    """The level of each point of `network` before the hour's effect, filled in cell by cell."""

    def __init__(self, network: StreetNetwork, model: MapModel) -> None:
        self._network, self._model = network, model
        variances, count = model.variances, len(network.cells)
        self._local_variance = variances.block + variances.bin
        self._levels_db = model.city_db + compute_road_levels_db(
            network.source_energy, model.gains_db
        )
        self._variances = np.full(
            count, model.city_variance + variances.cell + self._local_variance
        )
        self._is_measured = np.zeros(count, np.bool_)

    def add_field(
        self, field: StreetField, is_street_row: BoolArray, finalized: SpotStatisticArray
    ) -> None:
        """Correct the points in the cells of `field`, with the mask from `find_street_rows`."""
        layout, count = field.layout, len(field.layout.keys)
        weights = field.weights * is_street_row
        spot_weights, spot_sums_db = (
            sum_by_index(layout.spot_of_observation, values, count)
            + sum_by_index(layout.spot_of_finalized, finalized[name], count)
            for name, values in (
                ("street_weight", weights),
                ("street_weighted_db", weights * field.corrected_db),
            )
        )
        bin_weights = sum_by_index(layout.bin_of_spot, spot_weights)
        bin_sums_db = sum_by_index(
            layout.bin_of_spot, spot_sums_db - spot_weights * (self._model.city_db + field.roads_db)
        )
        bin_sums_db -= bin_weights * field.corrections_db[layout.cell_of_bin]
        bin_variances = 1 / (bin_weights + 1 / self._local_variance)

        rows = self._network.cell_index.find_rows(field.cells)
        cells: NDArray[np.uint64] = self._network.cells[rows]
        keys = layout.compute_keys(cells, self._network.spots[rows])
        bins, cell_indices = (
            find_sorted(layout.bin_keys, keys >> BIN_SHIFT),
            np.searchsorted(field.cells, cells),
        )
        self._levels_db[rows] += field.corrections_db[cell_indices]
        self._levels_db[rows] += gather_or_default(bin_sums_db * bin_variances, bins, 0.0)
        variances = gather_or_default(bin_variances, bins, self._local_variance)
        cell_variances = np.minimum(field.variances, self._model.variances.cell)[cell_indices]
        self._variances[rows] = variances + cell_variances * variances / self._local_variance
        self._is_measured[rows] = gather_or_default(bin_weights, bins, 0.0) > 0

    def build_table(self, city: CitySummary, settings: Settings) -> pl.DataFrame:
        """Return the `streets` table with `PATH_COLUMNS`, the coordinates of each segment."""
        indices, ones = self._network.segment_indices, np.ones(len(self._levels_db))

        def average_by_segment(values: FloatArray) -> FloatArray:
            return average_by_index(indices, values, ones)

        local_variances = self._variances.clip(max=self._local_variance)
        levels_db = self._levels_db + city.reference_db + ENERGY_MEAN_FACTOR * local_variances
        energy = average_by_segment(10 ** (levels_db / 10))
        span_ms = np.array([city.start_ms, city.end_ms or DAY_MS])
        slots = count_slots_by_hour(span_ms[:1], span_ms[1:], settings.timezone)
        hourly = np.where(
            slots > 0, energy[:, None] * 10 ** (np.array(city.profile_db) / 10), np.nan
        )
        levels = combine_hours(hourly, slots, np.array(city.is_hour_measured), settings)
        variances = average_by_segment(self._variances) + MODEL_VARIANCE + city.reference_variance
        is_measured = (
            average_by_segment(self._is_measured.astype(float)) >= MIN_MEASURED_LENGTH_SHARE
        )
        table = self._network.segments.with_columns(
            **levels.build_columns(settings),
            uncertainty_db=np.sqrt(variances).round(2),
            basis=pl.Series(["modeled", "measured"]).gather(is_measured.astype(np.int64)),
        )
        return table.select(*STREET_SCHEMA, *PATH_COLUMNS)
