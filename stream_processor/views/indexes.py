"""Keys that one `redis-cli` command can query, derived from the views and written with them.

They hold nothing that the views do not, so they need no privacy rule of their own.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple, Protocol

from h3.api.basic_str import latlng_to_cell
from pydantic_core import from_json

from stream_processor.storage.base import WriteBatch
from stream_processor.storage.repositories.public_indexes import CITY, PublicIndexRepository


class ViewIndex(Protocol):
    def load_items(self, items: Mapping[str, bytes]) -> None:
        """Adopt the view's `items`, whose keys are written already."""

    def write_change(
        self, writes: WriteBatch, put: Mapping[str, bytes], delete: Collection[str]
    ) -> None: ...


class PoiPositionIndex:
    def __init__(self, repository: PublicIndexRepository) -> None:
        self._repository = repository

    def load_items(self, items: Mapping[str, bytes]) -> None:
        """A position does not depend on the other items."""

    def write_change(
        self, writes: WriteBatch, put: Mapping[str, bytes], delete: Collection[str]
    ) -> None:
        positions = {poi: from_json(item)["geometry"]["coordinates"] for poi, item in put.items()}
        self._repository.update_poi_positions(writes, positions, delete)


class WindowLevel(NamedTuple):
    """The clusters of one window, in one cell or in all. The field names are those of a series."""

    level_db: float  # their energy mean, weighted by devices
    devices: int
    clusters: int


def _combine_clusters(clusters: list[tuple[float, int]]) -> WindowLevel:
    device_count = sum(devices for _, devices in clusters)
    energy = sum(devices * 10 ** (level_db / 10) for level_db, devices in clusters) / device_count
    return WindowLevel(round(10 * math.log10(energy), 1), device_count, len(clusters))


class NoiseSeriesIndex:
    """A stream can only grow at its end, so a change to an earlier window rewrites its series."""

    def __init__(self, repository: PublicIndexRepository, h3_resolution: int) -> None:
        self._repository, self._h3_resolution = repository, h3_resolution
        self._series: dict[str, dict[int, WindowLevel]] = defaultdict(dict)  # by cell and start
        self._cells: dict[int, list[str]] = {}  # by start, including CITY
        self._last_ids: dict[
            str, tuple[int, int]
        ] = {}  # known for the series written since loading

    def load_items(self, items: Mapping[str, bytes]) -> None:
        self._apply_change(items, ())

    def write_change(
        self, writes: WriteBatch, put: Mapping[str, bytes], delete: Collection[str]
    ) -> None:
        previous_newest_ms = max(self._cells, default=None)
        changed_starts = self._apply_change(put, delete)
        for cell, starts_ms in changed_starts.items():
            self._write_series(writes, cell, starts_ms)
        newest_ms = max(self._cells, default=0)
        if newest_ms != previous_newest_ms or str(newest_ms // 1000) in put:
            cells = (cell for cell in self._cells.get(newest_ms, ()) if cell != CITY)
            levels_db = {cell: self._series[cell][newest_ms].level_db for cell in cells}
            self._repository.set_loudest_cells(writes, levels_db, newest_ms)

    def _apply_change(
        self, put: Mapping[str, bytes], delete: Collection[str]
    ) -> dict[str, set[int]]:
        """Return the starts of the windows that have changed, by cell."""
        changed_starts = defaultdict(set)
        for window in [*put, *delete]:
            start_ms, levels = 1000 * int(window), self._compute_levels(put.get(window))
            for cell in {*self._cells.pop(start_ms, ()), *levels}:
                if self._series[cell].pop(start_ms, None) != levels.get(cell):
                    changed_starts[cell].add(start_ms)
                if cell in levels:
                    self._series[cell][start_ms] = levels[cell]
            if levels:
                self._cells[start_ms] = list(levels)
        return changed_starts

    def _compute_levels(self, window: bytes | None) -> dict[str, WindowLevel]:
        clusters = defaultdict(list)
        for feature in from_json(window)["features"] if window else ():
            values = feature["properties"]
            for cell in (CITY, latlng_to_cell(values["lat"], values["lon"], self._h3_resolution)):
                clusters[cell].append((values["level_db"], values["devices"]))
        return {cell: _combine_clusters(clusters[cell]) for cell in clusters}

    def _write_series(self, writes: WriteBatch, cell: str, changed_ms: set[int]) -> None:
        repository, series = self._repository, self._series[cell]
        last_id, first_ms = self._last_ids.pop(cell, None), min(series, default=0)
        written_ms = sorted(start_ms for start_ms in changed_ms if start_ms >= first_ms)
        if last_id and series and all(ms >= last_id[0] and ms in series for ms in written_ms):
            if len(written_ms) < len(changed_ms):
                repository.trim_series(writes, cell, first_ms)
        else:
            last_id, written_ms = None, sorted(series)
            repository.reset_series(writes, cell, is_kept=bool(series))
        for start_ms in written_ms:
            revision = 0
            if last_id and last_id[0] == start_ms:
                repository.delete_series_entry(writes, cell, last_id)
                revision = last_id[1] + 1
            last_id = start_ms, revision
            repository.add_series_entry(writes, cell, last_id, series[start_ms]._asdict())
        if last_id:
            self._last_ids[cell] = last_id
        else:
            del self._series[cell]
