"""The rows that one commit changes, and how a sequence of such changes is merged."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgpack
import numpy as np
import polars as pl

from edge_agent.errors import HubbubError
from stream_processor.model.arrays import BoolArray, IntArray
from stream_processor.model.records import (
    RecordArray,
    compute_row_keys,
    concatenate_records,
    select_records,
)
from stream_processor.storage.history.tables import TABLES, Table

BATCH_VERSION = 1


@dataclass
class ChangeBatch:
    """Erasures apply first, then deletions, then upserts. Rows are by table name.

    Attributes:
        received_day: The rows' retention counts from this day, or from that of any earlier batch
            if that is later. A crowd job therefore leaves it at 0.
        is_backdated: Use `received_day` even if it is earlier. Only for rows that replace none.
        names: The name of each device that has a row, by device key.
        sequence: The batch's number in the namespace, which the commit assigns.
    """

    received_day: int = 0
    is_backdated: bool = False
    erased_keys: list[int] = field(default_factory=list)
    names: dict[int, str] = field(default_factory=dict)
    deletions: dict[str, list[RecordArray]] = field(default_factory=lambda: defaultdict(list))
    upserts: dict[str, list[RecordArray]] = field(default_factory=lambda: defaultdict(list))
    sequence: int = 0

    @property
    def is_empty(self) -> bool:
        return not (self.erased_keys or self.deletions or self.upserts)

    def upsert_rows(self, table: Table, records: RecordArray) -> None:
        if len(records):
            self.upserts[table.name].append(records)

    def delete_rows(self, table: Table, records: RecordArray) -> None:
        """Delete the rows with the keys of `records`, which must be their stored versions."""
        if len(records):
            self.deletions[table.name].append(records)

    def to_bytes(self) -> bytes:
        stored = {
            "v": BATCH_VERSION,
            "received_day": self.received_day,
            "is_backdated": self.is_backdated,
            "erased_keys": self.erased_keys,
            "names": self.names,
            "deletions": _encode_rows(self.deletions),
            "upserts": _encode_rows(self.upserts),
        }
        return bytes(msgpack.packb(stored))

    @classmethod
    def from_bytes(cls, encoded: bytes, sequence: int) -> ChangeBatch:
        """Raises `HubbubError` for a batch of a newer release."""
        stored = msgpack.unpackb(encoded, strict_map_key=False, use_list=False)
        if stored["v"] != BATCH_VERSION:
            raise HubbubError(f"a change batch has version {stored['v']}: upgrade Hubbub")
        return cls(
            stored["received_day"],
            stored["is_backdated"],
            list(stored["erased_keys"]),
            stored["names"],
            _decode_rows(stored["deletions"]),
            _decode_rows(stored["upserts"]),
            sequence,
        )


def _encode_rows(rows: Mapping[str, list[RecordArray]]) -> dict[str, Any]:
    joined = {name: concatenate_records(rows[name], TABLES[name].dtype) for name in rows}
    return {
        name: records.tolist() if records.dtype.hasobject else records.tobytes()
        for name, records in joined.items()
    }


def _decode_rows(stored: Mapping[str, Any]) -> dict[str, list[RecordArray]]:
    return {
        name: [
            np.frombuffer(rows, TABLES[name].dtype)
            if isinstance(rows, bytes)
            else np.array(list(rows), TABLES[name].dtype)
        ]
        for name, rows in stored.items()
    }


def group_by_partition(
    batches: Iterable[ChangeBatch], last_day: int
) -> dict[int, list[ChangeBatch]]:
    """Group consecutive `batches` by their partition's day, given the day before them."""
    groups = defaultdict(list)
    for batch in batches:
        last_day = max(last_day, batch.received_day)
        groups[batch.received_day if batch.is_backdated else last_day].append(batch)
    return dict(sorted(groups.items()))


class RowVersions(NamedTuple):
    """Versions of one table's rows. Of two with the same key, the later one is newer."""

    records: RecordArray
    is_deleted: BoolArray
    sequences: IntArray

    @classmethod
    def from_batches(cls, table: Table, batches: Iterable[ChangeBatch]) -> RowVersions:
        parts = [
            (records, rows is batch.deletions, batch.sequence)
            for batch in batches
            for rows in (batch.deletions, batch.upserts)
            for records in rows.get(table.name, ())
        ]
        sizes = [len(records) for records, _, _ in parts]
        return cls(
            concatenate_records((records for records, _, _ in parts), table.dtype),
            np.array([is_deleted for _, is_deleted, _ in parts], np.bool_).repeat(sizes),
            np.array([sequence for _, _, sequence in parts], np.int64).repeat(sizes),
        )

    @classmethod
    def concatenate(cls, table: Table, parts: Sequence[RowVersions]) -> RowVersions:
        return cls(
            concatenate_records((part.records for part in parts), table.dtype),
            np.concatenate([part.is_deleted for part in parts]),
            np.concatenate([part.sequences for part in parts]),
        )

    def select_rows(self, mask: BoolArray) -> RowVersions:
        if mask.all():
            return self
        records = select_records(self.records, mask)
        return RowVersions(records, self.is_deleted[mask], self.sequences[mask])

    def drop_erased(self, table: Table, erasures: Mapping[int, int]) -> RowVersions:
        """Drop the rows from before `erasures`, which has a sequence number by device key."""
        if not (erasures and table.has_devices):
            return self
        device_keys = self.records["device"]
        is_erased = np.isin(device_keys, np.fromiter(erasures, np.uint64, len(erasures)))
        erased_at = [erasures[key] for key in device_keys[is_erased].tolist()]
        is_erased[is_erased] = self.sequences[is_erased] < erased_at
        return self.select_rows(~is_erased)

    def drop_replaced(self, table: Table) -> RowVersions:
        if not (table.key and len(self.records)):
            return self
        if len(table.key) == 2 and table.key[0] == "device":  # several times faster
            keys = pl.Series(compute_row_keys(self.records, table.key[1]))
        else:
            columns = {name: _to_key_column(self.records[name]) for name in table.key}
            keys = pl.DataFrame(columns).to_struct()
        return self.select_rows(keys.is_last_distinct().to_numpy())


def _to_key_column(values: RecordArray) -> Any:
    return values.tolist() if values.dtype.hasobject else np.ascontiguousarray(values)
