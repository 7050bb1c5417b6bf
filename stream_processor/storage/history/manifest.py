"""The manifest, which lists the files that make up one consistent version of the history."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from stream_processor.model.time_range import TimeRange

MAX_DEVICE_KEY = 2**64 - 1


class TableFile(BaseModel):
    """One immutable Parquet file. Its ranges are inclusive, and also cover replaced rows."""

    model_config = ConfigDict(frozen=True)

    path: str  # relative to the history's directory
    received_day: int  # of its partition
    last_sequence: int
    row_count: int
    start_ms: int
    end_ms: int
    min_device_key: int = 0
    max_device_key: int = MAX_DEVICE_KEY
    level: int = 0  # the number of merges behind it
    is_final: bool = False  # its partition is complete and merged

    def overlaps_period(self, period: TimeRange) -> bool:
        return self.start_ms < period.end_ms and self.end_ms >= period.start_ms


class HashFile(BaseModel):
    """A copy of one Redis hash, as MessagePack."""

    model_config = ConfigDict(frozen=True)

    path: str
    revision: str
    digest: str


class Manifest(BaseModel):
    """The default is an empty history."""

    model_config = ConfigDict(frozen=True)

    format: Literal[1] = 1
    history_id: str = ""
    version: int = 0
    is_backup: bool = False  # it comes from another deployment, so its log offsets are void
    sequence: int = 0  # the files hold every change batch up to this one
    received_day: int = 0  # of the newest partition
    # By table name, in order of partition and sequence, so that a later row is the newer one.
    tables: dict[str, list[TableFile]] = {}
    hashes: dict[str, HashFile] = {}  # by key, as they were at `sequence`
    erasures: dict[int, int] = {}  # by device key, the sequence number of its last erasure
    purged_sequence: int = 0  # no file has a row that an erasure up to this one covers
    expired_days: tuple[int, int] | None = None  # the first and last day of deleted results

    def list_paths(self) -> set[str]:
        table_paths = {file.path for files in self.tables.values() for file in files}
        return table_paths | {file.path for file in self.hashes.values()}

    def get_pending_erasures(self) -> dict[int, int]:
        return {key: at for key, at in self.erasures.items() if at > self.purged_sequence}

    def replace_files(self, table: str, old: list[TableFile], new: list[TableFile]) -> Manifest:
        old_paths = {file.path for file in old}
        files = [file for file in self.tables.get(table, []) if file.path not in old_paths] + new
        files.sort(key=lambda file: (file.received_day, file.last_sequence))
        return self.model_copy(update={"tables": self.tables | {table: files}})
