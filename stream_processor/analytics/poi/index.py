"""The incremental POI index, which recomputes only the areas where visits changed.

Inserting or removing a visit updates the density around it immediately (see `density`). A query
evaluates the peaks in the changed area, and every peak whose last evaluation read a tile there (see
`peaks`). An evaluation depends only on the tiles that it read, so the result equals that of a full
recomputation, except for the ids.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from pydantic_core import to_json

from stream_processor.analytics.clustering.dbscan import compute_dbscan_labels
from stream_processor.analytics.poi import ids, peaks
from stream_processor.analytics.poi.profiles import GroupArray
from stream_processor.analytics.poi.rows import PoiRow, build_poi_rows
from stream_processor.analytics.poi.visit_store import VisitStore
from stream_processor.analytics.poi.visits import (
    convert_check_ins_to_visits,
    convert_stays_to_visits,
)
from stream_processor.model.arrays import IntArray
from stream_processor.model.records import StayArray, select_records
from stream_processor.model.time_range import ALL_TIME, TimeRange
from stream_processor.settings import Settings

POI_COLUMNS = pl.Schema(
    {
        "poi": pl.String(),
        "lat": pl.Float64(),
        "lon": pl.Float64(),
        "devices": pl.Int64(),
        "visits": pl.Int64(),
        "category": pl.String(),
        "category_confidence": pl.Float64(),
        "dwell_s": pl.Float64(),
        "indoor_share": pl.Float64(),
        "public_share": pl.Float64(),
        "weekend_share": pl.Float64(),
        "laeq_db": pl.Float64(),
        "radius_m": pl.Float64(),
        "popular_hours": pl.List(pl.Int64()),
        "hourly_db": pl.List(pl.Float64()),
        "outline": pl.List(pl.List(pl.Float64())),
    }
)


class PeakResult(NamedTuple):
    """The tiles that the evaluation of a peak read, and the POIs that it produced."""

    tiles: set[int]
    poi_ids: list[str]


EMPTY_RESULT = PeakResult(set(), [])


class PoiIndex:
    """Stores stays and check-ins, and computes the public POIs from them.

    Args:
        settings: The POI parameters, the time zone and the privacy threshold.
        known_ids: The ids of an earlier run. The first result keeps each id whose position a POI
            still covers, and the first `collect_changes` reports the others as removed.
        period: Stays that do not overlap it only serve to find residences.

    Attributes:
        groups: The group totals of each POI in the last result, by id.
    """

    def __init__(
        self,
        settings: Settings,
        known_ids: Iterable[str] = (),
        period: TimeRange = ALL_TIME,
    ) -> None:
        self._settings, self._timezone = settings, settings.timezone
        self._period = period
        self.groups: dict[str, GroupArray] = {}
        self._parameters = peaks.PeakParameters(
            uses_dbscan=settings.pois.preset == "paper",
            min_samples=settings.pois.min_samples or settings.privacy.min_devices,
            contrast=float(settings.pois.contrast),
        )
        self._store = VisitStore(settings.pois.effective_radius_m)
        self._results: dict[int, PeakResult] = {}  # The key is the peak's cell key.
        # These are the peaks whose result depends on each tile.
        self._peaks_by_tile: dict[int, set[int]] = defaultdict(set)
        # Rows are stored as JSON, which is the fastest way to load nested rows into polars.
        self._json_rows: dict[str, bytes] = {}
        self._unassigned_ids = list(known_ids)
        self._previous_rows: dict[str, bytes | None] = dict.fromkeys(self._unassigned_ids, b"")

    def put_stays(self, stays: StayArray) -> None:
        """Insert `stays`, replacing any stored stay with the same device and start."""
        visits = convert_stays_to_visits(stays, self._timezone)
        visits["is_excluded"] |= ~self._period.overlaps_interval(stays["start"], stays["end"])
        visits["is_dormant"] = visits["is_excluded"] & ~visits["is_residential"]
        self._store.put_visits(select_records(visits, ~self._store.find_unchanged_stays(visits)))

    def drop_stays(self, stays: StayArray) -> None:
        """Remove the stored stays that have the device and start of one of `stays`."""
        self._store.remove_visits(convert_stays_to_visits(stays, self._timezone))

    def put_check_ins(self, check_ins: pl.DataFrame) -> None:
        """Insert `check_ins`, replacing any stored check-in with the same device and time.

        The table has `CHECK_IN_COLUMNS` and `received_day`. Rows without a label or a position are
        ignored.
        """
        labeled = check_ins.filter(pl.col("label").str.contains(r"\S")).drop_nulls(["lat", "lon"])
        self._store.put_visits(
            convert_check_ins_to_visits(labeled, self._timezone), labeled["label"]
        )

    def erase_device(self, device_key: int) -> None:
        """Remove all visits of the device with `device_key`."""
        self._store.remove_where(self._store.grid.visits["device"].view(np.uint64) == device_key)

    def expire_visits(self, before_received_day: int) -> None:
        """Remove the visits whose `received_day` is less than `before_received_day`."""
        self._store.remove_where(self._store.grid.visits["received_day"] < before_received_day)

    def collect_changes(self) -> tuple[pl.DataFrame, list[str]]:
        """Return the POIs that were added or changed since the last call, and the removed ids."""
        self._recompute_changed_peaks()
        previous_rows, self._previous_rows = self._previous_rows, {}
        changed_ids = sorted(
            poi_id for poi_id, row in previous_rows.items() if row != self._json_rows.get(poi_id)
        )
        removed_ids = [poi_id for poi_id in changed_ids if poi_id not in self._json_rows]
        table = self._parse_rows(poi_id for poi_id in changed_ids if poi_id in self._json_rows)
        return table, removed_ids

    def build_table(self) -> pl.DataFrame:
        """Return all public POIs as `POI_COLUMNS`, sorted by id."""
        self._recompute_changed_peaks()
        return self._parse_rows(sorted(self._json_rows))

    def _parse_rows(self, poi_ids: Iterable[str]) -> pl.DataFrame:
        json_rows = b",".join(self._json_rows[poi_id] for poi_id in poi_ids)
        return pl.read_json(b"[%b]" % json_rows, schema=POI_COLUMNS)

    def _recompute_changed_peaks(self) -> None:
        self._store.classify_changed_devices()
        grid = self._store.grid
        tiles, peak_keys = peaks.collect_changed_tiles(grid, self._parameters)
        dependent_peaks = (self._peaks_by_tile.get(tile, ()) for tile in tiles.tolist())
        stale_peaks = list(set(peak_keys.tolist()).union(*dependent_peaks))
        member_slots, peak_indices, dependency_tiles, bounds = peaks.extract_regions(
            grid, np.array(stale_peaks, np.int64), self._parameters
        )
        for peak, (first, end) in zip(
            stale_peaks, itertools.pairwise(bounds.tolist()), strict=True
        ):
            self._replace_result(peak, set(dependency_tiles[first:end].tolist()))

        poi_rows = list(self._build_rows(member_slots, peak_indices)) if len(member_slots) else []
        extents = [
            ids.Extent(*map(row.columns.__getitem__, ids.Extent._fields)) for _, row in poi_rows
        ]
        assigned_ids = ids.assign_ids(extents, self._unassigned_ids, self._json_rows)
        self._unassigned_ids = []
        for poi_id, (peak_index, row) in zip(assigned_ids, poi_rows, strict=True):
            self._results[stale_peaks[peak_index]].poi_ids.append(poi_id)
            self._previous_rows.setdefault(poi_id, None)
            self._json_rows[poi_id] = to_json(row.columns | {"poi": poi_id}, inf_nan_mode="null")
            self.groups[poi_id] = row.groups

    def _replace_result(self, peak: int, tiles: set[int]) -> None:
        """Remove the POIs of `peak`, and register `tiles` as its dependencies."""
        previous_result = self._results.pop(peak, EMPTY_RESULT)
        for poi_id in previous_result.poi_ids:
            self._previous_rows.setdefault(poi_id, self._json_rows.pop(poi_id))
            del self.groups[poi_id]
        self._unassigned_ids += previous_result.poi_ids
        for tile in previous_result.tiles - tiles:
            self._peaks_by_tile[tile].remove(peak)
        for tile in tiles - previous_result.tiles:
            self._peaks_by_tile[tile].add(peak)
        if tiles:
            self._results[peak] = PeakResult(tiles, [])

    def _build_rows(self, slots: IntArray, peak_indices: IntArray) -> Iterator[tuple[int, PoiRow]]:
        """Yield the peak index and the row of each POI that passes the privacy rules."""
        visits, cluster_ids = self._store.grid.visits, peak_indices
        if self._parameters.uses_dbscan:
            anchor_slots = visits["anchor_slot"][slots]
            position_slots = np.where(anchor_slots, anchor_slots, slots)
            lat, lon = visits["lat"][position_slots], visits["lon"][position_slots]
            radius_m = self._settings.pois.effective_radius_m
            cluster_ids = compute_dbscan_labels(
                lat, lon, radius_m, self._parameters.min_samples, peak_indices
            )
            slots, peak_indices, cluster_ids = (
                part[cluster_ids >= 0] for part in (slots, peak_indices, cluster_ids)
            )
        peak_by_cluster = np.zeros(cluster_ids.max(initial=0) + 1, np.int64)
        peak_by_cluster[cluster_ids] = peak_indices
        for row in build_poi_rows(visits, self._store.labels, slots, cluster_ids, self._settings):
            yield peak_by_cluster[row.cluster_id], row
