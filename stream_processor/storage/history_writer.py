"""Moves changes from Redis to the history's directory, with the hashes that belong to them."""

import asyncio
from collections.abc import Mapping, Sequence

import polars as pl

from stream_processor.storage.base import CommitConflictError, Store, WriteBatch
from stream_processor.storage.history.changes import ChangeBatch, RowVersions, group_by_partition
from stream_processor.storage.history.columns import convert_to_frame
from stream_processor.storage.history.directory import HistoryDirectory, get_file_schema
from stream_processor.storage.history.manifest import Manifest, TableFile
from stream_processor.storage.history.tables import TABLES, Table
from stream_processor.storage.repositories.change_stream import ChangeStreamRepository
from stream_processor.storage.repositories.durable_hashes import DurableHashRepository
from stream_processor.storage.repositories.namespace import Namespace

MAX_ROWS_PER_WRITE = 2_000_000


async def archive_changes(
    store: Store, namespace: Namespace, directory: HistoryDirectory
) -> Manifest:
    """Move everything that is committed to `directory`, and return the new manifest.

    Raises:
        CommitConflictError: Another writer came first, or Redis has lost the namespace.
    """
    stream = ChangeStreamRepository(store)
    previous = manifest = await asyncio.to_thread(directory.read_manifest)
    revisions = {key: file.revision for key, file in previous.hashes.items()}
    snapshot = await DurableHashRepository(store).read_snapshot(revisions)
    if snapshot.generation != namespace.generation or snapshot.version.sequence < previous.sequence:
        raise CommitConflictError
    while manifest.sequence < snapshot.version.sequence:
        batches = await _read_batches(stream, manifest.sequence, snapshot.version.sequence)
        manifest = await asyncio.to_thread(_write_batches, directory, manifest, batches)

    def commit_files() -> Manifest:
        hash_files = {
            key: directory.write_hash_file(
                previous, key, fields, snapshot.version.revisions.get(key, "")
            )
            for key, fields in snapshot.hashes.items()
        }
        changed = manifest.model_copy(
            update={"hashes": previous.hashes | hash_files, "is_backup": False}
        )
        return previous if changed == previous else directory.commit_manifest(previous, changed)

    committed, writes = await asyncio.to_thread(commit_files), WriteBatch()
    stream.trim_batches(writes, committed.sequence)
    await store.commit(writes, namespace.build_checks())
    return committed


async def _read_batches(
    stream: ChangeStreamRepository, after_sequence: int, last_sequence: int
) -> list[ChangeBatch]:
    batches: list[ChangeBatch] = []
    row_count = 0
    while after_sequence < last_sequence and row_count < MAX_ROWS_PER_WRITE:
        page = (await stream.read_batches(after_sequence))[: last_sequence - after_sequence]
        if not page or page[0].sequence != after_sequence + 1:
            raise CommitConflictError
        batches += page
        row_count += sum(len(rows[0]) for batch in page for rows in batch.upserts.values())
        after_sequence = page[-1].sequence
    return batches


def _write_batches(
    directory: HistoryDirectory, manifest: Manifest, batches: Sequence[ChangeBatch]
) -> Manifest:
    erasures = {key: batch.sequence for batch in batches for key in batch.erased_keys}
    partitions = group_by_partition(batches, manifest.received_day)
    for day, day_batches in partitions.items():
        names: dict[int, str] = {}
        for batch in day_batches:
            names |= batch.names
        for table in TABLES.values():
            versions = RowVersions.from_batches(table, day_batches).drop_erased(table, erasures)
            if not len(versions.records):
                continue
            starts_ms, ends_ms = table.get_intervals_ms(versions.records)
            ranges = TableFile(
                path="",
                received_day=day,
                last_sequence=day_batches[-1].sequence,
                row_count=0,
                start_ms=int(starts_ms.min()),
                end_ms=int(ends_ms.max()),
            )
            rows = _build_file_rows(table, versions.drop_replaced(table), names)
            file = directory.write_table_file(manifest, table, rows, ranges)
            manifest = manifest.replace_files(table.name, [], [file])
    progress = {
        "sequence": batches[-1].sequence,
        "received_day": max(manifest.received_day, *partitions),
        "erasures": manifest.erasures | erasures,
    }
    return manifest.model_copy(update=progress)


def _build_file_rows(table: Table, versions: RowVersions, names: Mapping[int, str]) -> pl.DataFrame:
    rows = convert_to_frame(versions.records).with_columns(
        sequence=versions.sequences, deleted=versions.is_deleted
    )
    if table.has_devices:
        devices = pl.DataFrame(
            [list(names), list(names.values())],
            {"device_key": pl.UInt64, "device": pl.String},
            orient="col",
        )
        rows = rows.join(devices, "device_key", "left", maintain_order="left")
    return rows.select(get_file_schema(table).names())
