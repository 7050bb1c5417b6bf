"""Queries over the Parquet files together with the change batches that follow them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from edge_agent.errors import HubbubError
from stream_processor.model.records import RecordArray, select_records
from stream_processor.model.time_range import ALL_TIME, TimeRange
from stream_processor.storage.history.changes import ChangeBatch, RowVersions, group_by_partition
from stream_processor.storage.history.columns import TIME_TYPE, convert_to_records
from stream_processor.storage.history.directory import HistoryDirectory
from stream_processor.storage.history.manifest import Manifest, TableFile
from stream_processor.storage.history.tables import Table

ALL_DAYS = range(2**16)


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The rows to read. Each attribute's default selects all.

    Attributes:
        period: Rows whose time is in it, or whose interval overlaps it.
        device_keys: Rows of these devices.
        cell: Rows of this H3 cell, in a table that has that field.
        after_sequence: Rows that a later batch than this one has changed.
        last_sequence: Ignore the changes of later batches. Only for a table without a key.
        received_days: The partitions to read. Changes in other partitions are not seen.
    """

    period: TimeRange = ALL_TIME
    device_keys: Collection[int] | None = None
    cell: int | None = None
    after_sequence: int = 0
    last_sequence: int | None = None
    received_days: range = ALL_DAYS

    def may_match_file(self, file: TableFile) -> bool:
        return (
            file.last_sequence > self.after_sequence
            and file.received_day in self.received_days
            and file.overlaps_period(self.period)
            and (
                self.device_keys is None
                or any(file.min_device_key <= k <= file.max_device_key for k in self.device_keys)
            )
        )


ALL_ROWS = Selection()


class TableChanges(NamedTuple):
    upserts: RecordArray
    deletions: RecordArray


@dataclass(frozen=True)
class HistoryView:
    """The history up to `sequence`. Its reads block, so make them on a thread.

    If a file has been replaced since the view was opened, a read uses the newest manifest, and may
    then include later changes.
    """

    directory: HistoryDirectory | None
    manifest: Manifest
    batches: Sequence[ChangeBatch]  # those after the manifest, in order

    @property
    def sequence(self) -> int:
        return self.batches[-1].sequence if self.batches else self.manifest.sequence

    @cached_property
    def erasures(self) -> dict[int, int]:
        """By device key, the sequence number of its last erasure."""
        recent = {key: batch.sequence for batch in self.batches for key in batch.erased_keys}
        return self.manifest.erasures | recent

    def list_erased_keys(self, after_sequence: int) -> list[int]:
        return [key for key, sequence in self.erasures.items() if sequence > after_sequence]

    def read_rows(self, table: Table, selection: Selection = ALL_ROWS) -> RecordArray:
        """Return the current version of the selected rows, in no particular order."""
        return self.read_changes(table, selection).upserts

    def read_changes(self, table: Table, selection: Selection) -> TableChanges:
        """Return the selected rows that exist, and those that were deleted but not erased."""
        versions = self._retry_read(lambda view: view._read_versions(table, selection))
        if selection.last_sequence is not None:
            versions = versions.select_rows(versions.sequences <= selection.last_sequence)
        records, is_deleted, _ = versions.drop_replaced(table)
        is_current = ~is_deleted
        if table.end_field or table.time_field == "day":
            is_current &= selection.period.overlaps_interval(*table.get_intervals_ms(records))
        upserts = records if is_current.all() else select_records(records, is_current)
        return TableChanges(upserts, select_records(records, is_deleted))

    def count_by_interval(
        self, table: Table, selection: Selection, interval_ms: int
    ) -> dict[int, int]:
        """Count all versions of rows by `time // interval_ms`, whatever their period and device."""
        return self._retry_read(lambda view: view._count_by_interval(table, selection, interval_ms))

    def read_device_names(self, table: Table, selection: Selection = ALL_ROWS) -> dict[int, str]:
        """Return at least the names of the selected rows' devices, by device key."""

        def read_names(view: HistoryView) -> dict[int, str]:
            scan, names = view._scan_files(table, selection), {}
            if scan is not None:
                names = dict(scan.select("device_key", "device").unique().collect().rows())
            for batch in view._select_batches(selection):
                names |= batch.names
            return names

        return self._retry_read(read_names)

    def estimate_row_count(self, table: Table, selection: Selection = ALL_ROWS) -> int:
        """Return an upper bound, without reading a file."""
        batches = self._select_batches(selection)
        return sum(file.row_count for file in self._select_files(table, selection)) + sum(
            len(records) for batch in batches for records in batch.upserts.get(table.name, ())
        )

    def list_partitions(self, table: Table) -> list[int]:
        """Return the receive days that have rows of `table`, in order."""
        groups = group_by_partition(self.batches, self.manifest.received_day)
        days = {day for day in groups if any(table.name in b.upserts for b in groups[day])}
        return sorted(days | {file.received_day for file in self._select_files(table, ALL_ROWS)})

    def _retry_read[Result](self, read: Callable[[HistoryView], Result]) -> Result:
        try:
            return read(self)
        except FileNotFoundError as error:
            manifest = self.directory.read_manifest() if self.directory else self.manifest
            if manifest.version == self.manifest.version:
                raise HubbubError(f"a history file is missing: {error}") from None
            batches = [batch for batch in self.batches if batch.sequence > manifest.sequence]
            return HistoryView(self.directory, manifest, batches)._retry_read(read)

    def _select_files(self, table: Table, selection: Selection) -> list[TableFile]:
        if selection.after_sequence >= self.manifest.sequence:
            return []
        return list(filter(selection.may_match_file, self.manifest.tables.get(table.name, ())))

    def _select_batches(self, selection: Selection) -> list[ChangeBatch]:
        return [
            batch
            for day, batches in group_by_partition(self.batches, self.manifest.received_day).items()
            if day in selection.received_days
            for batch in batches
            if batch.sequence > selection.after_sequence
        ]

    def _scan_files(self, table: Table, selection: Selection) -> pl.LazyFrame | None:
        if not (self.directory and (files := self._select_files(table, selection))):
            return None
        scan = self.directory.scan_files(table, files)
        after_sequence = selection.after_sequence
        return scan.filter(pl.col("sequence") > after_sequence) if after_sequence else scan

    def _read_versions(self, table: Table, selection: Selection) -> RowVersions:
        period = selection.period
        # An interval's versions differ in their ends, so those are compared only after merging.
        has_times = not table.end_field and table.time_field != "day" and period != ALL_TIME
        versions = RowVersions.from_batches(table, self._select_batches(selection))
        scan = self._scan_files(table, selection)
        if has_times:
            versions = versions.select_rows(
                period.contains_time(versions.records[table.time_field])
            )
            start, end = (pl.lit(ms).cast(TIME_TYPE) for ms in (period.start_ms, period.end_ms))
            is_in_period = pl.col(table.time_field).is_between(start, end, closed="left")
            scan = scan if scan is None else scan.filter(is_in_period)
        if selection.device_keys is not None:
            keys = np.fromiter(selection.device_keys, np.uint64, len(selection.device_keys))
            versions = versions.select_rows(np.isin(versions.records["device"], keys))
            is_selected = pl.col("device_key").is_in(pl.Series(keys).implode())
            scan = scan if scan is None else scan.filter(is_selected)
        if selection.cell is not None:
            versions = versions.select_rows(versions.records["cell"] == selection.cell)
            scan = scan if scan is None else scan.filter(cell=pl.lit(selection.cell, pl.UInt64))
        if scan is not None:
            frame = scan.drop("device", strict=False).collect()
            records = convert_to_records(frame, table.dtype)
            stored = RowVersions(records, frame["deleted"].to_numpy(), frame["sequence"].to_numpy())
            has_recent = len(versions.records) > 0
            versions = RowVersions.concatenate(table, [stored, versions]) if has_recent else stored
        purged_sequence = self.manifest.purged_sequence
        pending = {key: at for key, at in self.erasures.items() if at > purged_sequence}
        return versions.drop_erased(table, pending)

    def _count_by_interval(
        self, table: Table, selection: Selection, interval_ms: int
    ) -> dict[int, int]:
        records = RowVersions.from_batches(table, self._select_batches(selection)).records
        indices, counts = np.unique(records[table.time_field] // interval_ms, return_counts=True)
        totals = dict(zip(indices.tolist(), counts.tolist(), strict=True))
        if (scan := self._scan_files(table, selection)) is not None:
            grouped = scan.group_by(pl.col(table.time_field).dt.epoch("ms") // interval_ms).len()
            for index, count in grouped.collect(engine="streaming").rows():
                totals[index] = totals.get(index, 0) + count
        return totals
