"""The operator of the `noise` view, which holds the clusters of the newest windows."""

from collections.abc import Collection, Iterable
from typing import NamedTuple, override

import numpy as np

from stream_processor.analytics import noise
from stream_processor.analytics.operators.base import Operator
from stream_processor.analytics.residences import NO_RESIDENCES
from stream_processor.model.events import CalibrationsChanged, ReadingBlock, ResidencesChanged
from stream_processor.model.records import ClusterArray, concatenate_records, select_records
from stream_processor.model.time_range import TimeRange
from stream_processor.settings import Settings

MAX_PUBLISHED_WINDOWS = 576

NoiseWindowEvent = ReadingBlock | CalibrationsChanged | ResidencesChanged


class NoiseWindowUpdate(NamedTuple):
    """All clusters of each window that changed, and the starts of those that leave the view."""

    clusters: ClusterArray
    removed_starts_ms: set[int]


class NoiseWindowOperator(Operator[NoiseWindowEvent, NoiseWindowUpdate, Collection[int]]):
    """Clusters the windows that start in each block, and keeps the newest `max_window_count`.

    The snapshot is the starts of the windows in the view, in Unix milliseconds.
    """

    def __init__(self, settings: Settings, max_window_count: int = MAX_PUBLISHED_WINDOWS) -> None:
        self._settings, self._max_window_count = settings, max_window_count
        self._calibrations = noise.NO_CALIBRATIONS
        self._residences = NO_RESIDENCES
        self._computed: dict[TimeRange, ClusterArray] = {}
        self._starts_ms: list[int] = []

    def get_first_start_ms(self) -> int:
        """Return the time before which no window can enter the view."""
        return self._starts_ms[0] if len(self._starts_ms) >= self._max_window_count else 0

    @override
    def apply(self, events: Iterable[NoiseWindowEvent]) -> None:
        """The blocks between two computations must be equal or disjoint."""
        for event in events:
            match event:
                case ReadingBlock(time_range, readings):
                    start_ms, end_ms = time_range.start_ms, time_range.end_ms
                    self._computed[time_range] = noise.find_clusters(
                        readings,
                        start_ms,
                        end_ms,
                        self._calibrations,
                        self._settings,
                        self._residences,
                    )
                case CalibrationsChanged(calibrations):
                    self._calibrations = calibrations
                case ResidencesChanged(residences):
                    self._residences = residences

    @override
    def compute(self) -> NoiseWindowUpdate:
        computed, self._computed = self._computed, {}
        previous_ms = kept_ms = np.array(self._starts_ms, np.int64)
        for time_range in computed:
            kept_ms = kept_ms[~time_range.contains_time(kept_ms)]
        clusters = concatenate_records(
            (computed[key] for key in sorted(computed)), noise.CLUSTER_DTYPE
        )
        starts_ms = np.union1d(kept_ms, clusters["start"])[-self._max_window_count :]
        self._starts_ms = starts_ms.tolist()
        return NoiseWindowUpdate(
            select_records(clusters, np.isin(clusters["start"], starts_ms)),
            set(np.setdiff1d(previous_ms, starts_ms).tolist()),
        )

    @override
    def snapshot(self) -> Collection[int]:
        return list(self._starts_ms)

    @override
    def restore(self, snapshot: Collection[int]) -> None:
        self._starts_ms = sorted(snapshot)
