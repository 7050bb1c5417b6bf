"""The operator that calibrates microphones against each other."""

from collections.abc import Iterable, Mapping
from typing import override

import numpy as np

from stream_processor.analytics import noise
from stream_processor.analytics.operators.base import Operator
from stream_processor.model.events import (
    BlocksRemoved,
    DevicesErased,
    OverridesChanged,
    ReadingBlock,
)
from stream_processor.model.records import (
    CalibrationArray,
    ColocationArray,
    concatenate_records,
    select_records,
)
from stream_processor.model.time_range import TimeRange
from stream_processor.settings import Settings

CalibrationEvent = ReadingBlock | BlocksRemoved | OverridesChanged | DevicesErased


class CalibrationOperator(Operator[CalibrationEvent, CalibrationArray, CalibrationArray]):
    """Keeps each block's colocations, and solves for all offsets at once.

    The snapshot is the prior: the solution for the readings that have been finalized.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._colocations: dict[TimeRange, ColocationArray] = {}
        self._overrides_db: Mapping[int, float] = {}
        self._current = self._prior = noise.NO_CALIBRATIONS
        self.is_stale = True

    @override
    def apply(self, events: Iterable[CalibrationEvent]) -> None:
        no_colocations = np.empty(0, noise.COLOCATION_DTYPE)
        for event in events:
            match event:
                case ReadingBlock(time_range, readings):
                    start_ms, end_ms = time_range.start_ms, time_range.end_ms
                    colocations = noise.find_colocations(readings, start_ms, end_ms, self._settings)
                    self._set_colocations(time_range, colocations)
                case BlocksRemoved(time_ranges):
                    for time_range in time_ranges:
                        self._set_colocations(time_range, no_colocations)
                case OverridesChanged(overrides_db):
                    self.is_stale |= overrides_db != self._overrides_db
                    self._overrides_db = overrides_db
                case DevicesErased(device_keys) if device_keys:
                    keys = np.array(device_keys, np.uint64)
                    for time_range, colocations in list(self._colocations.items()):
                        is_kept = ~np.isin(colocations["device"], keys)
                        self._set_colocations(time_range, select_records(colocations, is_kept))
                    self._current, self.is_stale = noise.NO_CALIBRATIONS, True

    def _set_colocations(self, time_range: TimeRange, colocations: ColocationArray) -> None:
        previous = self._colocations.pop(time_range, colocations[:0])
        self.is_stale |= colocations.tobytes() != previous.tobytes()
        if len(colocations):
            self._colocations[time_range] = colocations

    @override
    def compute(self) -> CalibrationArray:
        if self.is_stale:
            arrays = (self._colocations[time_range] for time_range in sorted(self._colocations))
            colocations = concatenate_records(arrays, noise.COLOCATION_DTYPE)
            self._current = noise.solve_calibrations(
                colocations, self._prior, self._overrides_db, self._settings
            )
            self.is_stale = False
        return self._current

    @override
    def snapshot(self) -> CalibrationArray:
        return self._prior

    @override
    def restore(self, snapshot: CalibrationArray) -> None:
        self.is_stale |= snapshot is not self._prior and snapshot.tobytes() != self._prior.tobytes()
        self._prior = snapshot
