"""The files of one namespace's history. Every call blocks, so make it on a thread.

A writer adds files, and then creates the manifest with the next version number. Only one writer can
create that, so no lock is needed, and a writer that was paused cannot damage a newer version.
"""

import contextlib
import hashlib
import secrets
import shutil
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from functools import cache
from pathlib import Path

import msgpack
import polars as pl
from pydantic import ValidationError

from edge_agent.errors import HubbubError
from stream_processor.runtime.files import create_directory, open_atomically
from stream_processor.storage.base import CommitConflictError
from stream_processor.storage.history.columns import convert_to_frame, get_column_name
from stream_processor.storage.history.manifest import HashFile, Manifest, TableFile
from stream_processor.storage.history.tables import Table

ROW_GROUP_BYTES = 1_500_000  # a query for one device reads one row group of each file
MANIFESTS, HASHES, TABLE_FILES, CHECKPOINTS = "manifests", "hashes", "tables", "checkpoints"
DERIVED_FILES = "derived"  # Their jobs write them again if they are missing.


@cache
def get_file_schema(table: Table) -> pl.Schema:
    """Return the columns of the table's files."""
    names = {"device": pl.String()} if table.has_devices else {}
    fields = convert_to_frame(table.create_records()).schema
    return pl.Schema({**names, **fields, "sequence": pl.Int64(), "deleted": pl.Boolean()})


class HistoryDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._manifest = Manifest()

    def read_manifest(self) -> Manifest:
        """Return the newest manifest, or an empty one.

        Raises:
            HubbubError: It is damaged, or of a newer release.
        """
        while (version := self._find_newest_version()) != self._manifest.version:
            path = self.get_manifest_path(version)
            try:
                self._manifest = Manifest.model_validate_json(path.read_bytes())
            except FileNotFoundError:  # it has just been replaced
                self._manifest = Manifest()
            except ValidationError:
                raise HubbubError(f"{path} is damaged, or needs a newer Hubbub") from None
        return self._manifest

    def commit_manifest(self, previous: Manifest, changed: Manifest) -> Manifest:
        """Make `changed` the successor of `previous`, and delete the files that it drops.

        Raises:
            CommitConflictError: `previous` is not the newest manifest.
        """
        manifest = changed.model_copy(update={"version": previous.version + 1})
        path = self.get_manifest_path(manifest.version)
        create_directory(path.parent)
        try:
            with open_atomically(path, exclusive=True) as file:
                file.write(manifest.model_dump_json().encode())
        except FileExistsError, FileNotFoundError:
            raise CommitConflictError from None
        if self._find_newest_version() != manifest.version:  # that version had come and gone
            path.unlink(missing_ok=True)
            raise CommitConflictError
        self._manifest = manifest
        self.get_manifest_path(previous.version).unlink(missing_ok=True)
        for dropped in previous.list_paths() - manifest.list_paths():
            self._delete_file(self.path / dropped)
        return manifest

    def delete_orphans(self, manifest: Manifest) -> None:
        """Delete the files that `manifest` does not list, but for those of a later version."""
        listed = {self.path / path for path in manifest.list_paths()}
        listed.add(self.get_manifest_path(manifest.version))
        for pattern in (f"{MANIFESTS}/*", f"{HASHES}/*", f"{TABLE_FILES}/*/*/*"):
            for path in set(self.path.glob(pattern)) - listed:
                if path.name[:12].isdigit() and int(path.name[:12]) <= manifest.version:
                    self._delete_file(path)

    def delete_all(self) -> bool:
        """Delete the history, and return whether there was one. Other files are left."""
        existed = (self.path / MANIFESTS).exists()
        for name in (TABLE_FILES, HASHES, CHECKPOINTS, DERIVED_FILES, MANIFESTS) if existed else ():
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(self.path / name)
        with contextlib.suppress(OSError):
            self.path.rmdir()
        return existed

    def _delete_file(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        if path.parent.parent.parent.name == TABLE_FILES:
            with contextlib.suppress(OSError):  # the partition has other files
                path.parent.rmdir()

    def get_manifest_path(self, version: int) -> Path:
        return self.path / MANIFESTS / f"{version:012d}.json"

    def _find_newest_version(self) -> int:
        paths = self.path.glob(f"{MANIFESTS}/[0-9]*.json")
        return max((int(path.stem) for path in paths), default=0)

    def scan_files(self, table: Table, files: Sequence[TableFile]) -> pl.LazyFrame:
        """Collecting the result raises `FileNotFoundError` if a newer manifest dropped a file."""
        if not files:
            return get_file_schema(table).to_frame().lazy()
        return pl.scan_parquet(
            [self.path / file.path for file in files],
            schema=get_file_schema(table),
            missing_columns="insert",
            extra_columns="ignore",
            hive_partitioning=False,
            glob=False,
        )

    def write_table_file(
        self, manifest: Manifest, table: Table, rows: pl.DataFrame, ranges: TableFile
    ) -> TableFile:
        """Write `rows` for the successor of `manifest`, and return `ranges` with path and size."""
        day = date(1970, 1, 1) + timedelta(ranges.received_day)
        path = self._create_path(
            manifest, f"{TABLE_FILES}/{table.name}/received_date={day}", "parquet"
        )
        order = [*([] if table.is_read_by_time else ["device"]), table.time_field]
        with open_atomically(self.path / path) as file:
            rows.sort(map(get_column_name, order), maintain_order=True).write_parquet(
                file, compression_level=1, row_group_size=ROW_GROUP_BYTES // table.dtype.itemsize
            )
        return ranges.model_copy(update={"path": path, "row_count": len(rows)})

    def write_hash_file(
        self, manifest: Manifest, key: str, fields: Mapping[str, bytes], revision: str
    ) -> HashFile:
        """Write `fields` for the successor of `manifest`, unless it has the same content."""
        encoded = msgpack.packb(dict(sorted(fields.items())))
        digest = hashlib.blake2b(encoded, digest_size=16).hexdigest()
        if (previous := manifest.hashes.get(key)) and previous.digest == digest:
            return previous.model_copy(update={"revision": revision})
        path = self._create_path(manifest, HASHES, "msgpack")
        with open_atomically(self.path / path) as file:
            file.write(encoded)
        return HashFile(path=path, revision=revision, digest=digest)

    def read_hashes(self, manifest: Manifest) -> dict[str, dict[str, bytes]]:
        paths = {key: self.path / file.path for key, file in manifest.hashes.items()}
        return {key: msgpack.unpackb(path.read_bytes()) for key, path in paths.items()}

    def _create_path(self, manifest: Manifest, directory: str, suffix: str) -> str:
        create_directory(self.path / directory)
        return f"{directory}/{manifest.version + 1:012d}-{secrets.token_hex(4)}.{suffix}"
