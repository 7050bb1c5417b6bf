"""Keeps the observations that are in complete contribution groups. Nothing else enters the map.

Each cell has three layers of observations, which are grouped separately. A public station needs no
other device, so each of its observations is a group.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stream_processor.analytics.contribution_groups import INCOMPLETE, number_sorted_groups
from stream_processor.analytics.noise_map.observations import OBSERVATION_MS
from stream_processor.analytics.noise_map.runs import mark_run_starts, number_runs, sort_by_keys
from stream_processor.model.arrays import BoolArray, FloatArray, IntArray
from stream_processor.model.localtime import HOUR_MS, to_local_ms
from stream_processor.model.map_records import ObservationArray
from stream_processor.model.records import select_records
from stream_processor.settings import Settings

STREET_LAYER, STATIONARY_LAYER, STATION_LAYER = range(3)
LAYER_OF_KIND = np.array(
    [STREET_LAYER, STREET_LAYER, STATIONARY_LAYER, STATIONARY_LAYER, STATION_LAYER], np.uint8
)


@dataclass(frozen=True)
class Admitted:
    """Observations sorted by cell, layer and group, with each one's group number and local time."""

    observations: ObservationArray
    groups: IntArray
    local_times_ms: IntArray

    def __len__(self) -> int:
        return len(self.groups)

    @cached_property
    def hours(self) -> IntArray:
        return self.local_times_ms // HOUR_MS % 24

    @cached_property
    def layers(self) -> IntArray:
        return np.asarray(LAYER_OF_KIND[self.observations["kind"]])

    @cached_property
    def levels_db(self) -> FloatArray:
        return self.observations["level_db"].astype(np.float64)

    def select_rows(self, mask: BoolArray) -> Admitted:
        observations = select_records(self.observations, mask)
        return Admitted(observations, self.groups[mask], self.local_times_ms[mask])


def get_release_times_ms(observations: ObservationArray) -> IntArray:
    """Return the time at which each observation became known, which orders the groups."""
    return np.asarray(observations["time"] + observations["delay_ms"])


def admit_observations(observations: ObservationArray, settings: Settings) -> Admitted:
    """Return the complete groups of `observations`, which must be all those of their cells."""
    min_devices, layers = settings.privacy.min_devices, LAYER_OF_KIND[observations["kind"]]
    order = sort_by_keys(
        observations["cell"],
        layers,
        get_release_times_ms(observations),
        observations["device"],
        observations["time"],
    )
    observations, layers = select_records(observations, order), layers[order]
    items = number_runs(observations["cell"], layers)
    groups = number_sorted_groups(items, observations["device"], min_devices)
    is_station = layers == STATION_LAYER
    groups[is_station] = len(groups) + np.flatnonzero(is_station)
    is_complete = groups != INCOMPLETE
    observations, items = select_records(observations, is_complete), items[is_complete]

    if min_devices > 1:
        # One more reading would change the mean of an observation that has not ended.
        is_last = np.roll(mark_run_starts(items), -1)
        completion_ms = get_release_times_ms(observations)[is_last][number_runs(items)]
        is_open = observations["time"] // OBSERVATION_MS >= completion_ms // OBSERVATION_MS
        is_open &= ~is_station[is_complete]
        observations["level_db"][is_open] = observations["first_level_db"][is_open]
    local_times_ms = to_local_ms(observations["time"], settings.timezone)
    return Admitted(observations, number_runs(groups[is_complete]), local_times_ms)
