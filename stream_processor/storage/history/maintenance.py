"""Rewrites the history's files: purges erased devices, deletes expired partitions, and merges.

Each step commits one manifest, so that new changes can be written between two steps.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import groupby

import polars as pl

from stream_processor.model.localtime import DAY_MS
from stream_processor.storage.history.columns import get_column_name
from stream_processor.storage.history.directory import HistoryDirectory
from stream_processor.storage.history.manifest import MAX_DEVICE_KEY, Manifest, TableFile
from stream_processor.storage.history.tables import EXPOSURE, TABLES, Table
from stream_processor.storage.history.view import Selection

MERGE_FAN_IN = 8
MAX_MERGED_BYTES = 64_000_000  # as records. It bounds a merge's memory and an erasure's rewrite.

type MaintenanceStep = Callable[[], None]


class HistoryMaintenance:
    """Its steps block, and raise `CommitConflictError` if another writer has committed."""

    def __init__(self, directory: HistoryDirectory) -> None:
        self._directory = directory
        self._purge_sequence = 0
        self._purged_paths: set[str] = set()

    def plan_step(
        self, manifest: Manifest, first_days: Mapping[str, int]
    ) -> MaintenanceStep | None:
        """Return the next step, if there is any. `first_days` has each table's oldest kept day."""
        if erasures := manifest.get_pending_erasures():
            return partial(self._purge_next_file, manifest, erasures)
        for name, files in manifest.tables.items():
            if expired := [file for file in files if file.received_day < first_days[name]]:
                return partial(self._delete_files, manifest, TABLES[name], expired)
        for name, files in manifest.tables.items():
            for merged, is_final in _find_merges(TABLES[name], files, manifest.received_day):
                return partial(self._merge_files, manifest, TABLES[name], merged, is_final=is_final)
        return None

    def _purge_next_file(self, manifest: Manifest, erasures: Mapping[int, int]) -> None:
        directory, last_sequence = self._directory, max(erasures.values())
        if last_sequence != self._purge_sequence:
            self._purge_sequence, self._purged_paths = last_sequence, set()
        keys = pl.Series(list(erasures), dtype=pl.UInt64)
        erased_at = pl.col("device_key").replace_strict(keys, list(erasures.values()), default=0)
        is_erased = pl.col("sequence") < erased_at
        selection = Selection(device_keys=erasures)
        for table in (TABLES[name] for name in manifest.tables if TABLES[name].has_devices):
            for file in filter(selection.may_match_file, manifest.tables[table.name]):
                if file.path in self._purged_paths:
                    continue
                scan = directory.scan_files(table, [file])
                candidates = scan.filter(pl.col("device_key").is_in(keys.implode()))
                if candidates.select(is_erased.any()).collect().item():
                    rows = scan.filter(~is_erased).collect()
                    new = [directory.write_table_file(manifest, table, rows, file)]
                    changed = manifest.replace_files(table.name, [file], new)
                    directory.commit_manifest(manifest, changed)
                    self._purged_paths.add(new[0].path)
                    return
                self._purged_paths.add(file.path)
        purged = manifest.model_copy(update={"purged_sequence": last_sequence})
        directory.delete_orphans(directory.commit_manifest(manifest, purged))

    def _delete_files(self, manifest: Manifest, table: Table, files: list[TableFile]) -> None:
        changed = manifest.replace_files(table.name, files, [])
        if table is EXPOSURE:  # every device has a row for each day on which it has any result
            first_day = min(file.start_ms for file in files) // DAY_MS + 1
            last_day = max(file.end_ms for file in files) // DAY_MS - 2
            days = (first_day, last_day, *(manifest.expired_days or ()))
            changed = changed.model_copy(update={"expired_days": (min(days), max(days))})
        self._directory.commit_manifest(manifest, changed)

    def _merge_files(
        self, manifest: Manifest, table: Table, files: list[TableFile], *, is_final: bool
    ) -> None:
        """A large result is split by device key, so that each device is in one file."""
        ranges = files[-1].model_copy(
            update={
                "start_ms": min(file.start_ms for file in files),
                "end_ms": max(file.end_ms for file in files),
                "level": files[0].level + 1,
                "is_final": is_final,
            }
        )
        file_count = max(1, math.ceil(_estimate_bytes(table, files) / MAX_MERGED_BYTES))
        key_span, merged = MAX_DEVICE_KEY // file_count + 1, []
        for min_key in range(0, MAX_DEVICE_KEY, key_span):
            max_key = min(min_key + key_span - 1, MAX_DEVICE_KEY)
            scan = self._directory.scan_files(table, files)
            if file_count > 1:
                lower, upper = (pl.lit(key, pl.UInt64) for key in (min_key, max_key))
                scan = scan.filter(pl.col("device_key").is_between(lower, upper))
            rows = scan.collect()
            if table.key:
                rows = rows.filter(pl.struct(map(get_column_name, table.key)).is_last_distinct())
            bounded = ranges.model_copy(
                update={"min_device_key": min_key, "max_device_key": max_key}
            )
            merged.append(self._directory.write_table_file(manifest, table, rows, bounded))
        changed = manifest.replace_files(table.name, files, merged)
        self._directory.commit_manifest(manifest, changed)


def _estimate_bytes(table: Table, files: list[TableFile]) -> int:
    return sum(file.row_count for file in files) * table.dtype.itemsize


def _find_merges(
    table: Table, files: list[TableFile], open_day: int
) -> Iterator[tuple[list[TableFile], bool]]:
    """Yield consecutive files to merge, and whether that completes their partition."""
    for day, grouped in groupby(files, lambda file: file.received_day):
        partition = list(grouped)
        can_split = not table.is_read_by_time
        is_merged = len(partition) == 1 or all(file.is_final for file in partition)
        if day < open_day and not is_merged:
            if can_split or _estimate_bytes(table, partition) <= MAX_MERGED_BYTES:
                yield partition, True
        elif day == open_day:
            for _, same_level in groupby(partition, lambda file: file.level):
                run = list(same_level)
                for start in range(len(run) - MERGE_FAN_IN + 1):
                    if (
                        _estimate_bytes(table, run[start : start + MERGE_FAN_IN])
                        <= MAX_MERGED_BYTES
                    ):
                        yield run[start : start + MERGE_FAN_IN], False
