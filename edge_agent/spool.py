"""Stores the unacknowledged samples of any number of devices in one SQLite file."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from pydantic_core import to_json

from edge_agent.errors import HubbubError

SPOOL_VERSION = 1

DeviceSample = tuple[str, Mapping[str, Any]]  # the wire schema's fields, `time` in Unix seconds


def convert_to_ms(time_s: float) -> int:
    return round(time_s * 1000)


class Spool:
    """A durable queue: each change is on disk when its call returns. The file is locked while open.

    The constructor and every method raise `HubbubError` if the file is locked, unwritable, or not
    a spool of `SPOOL_VERSION`.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.touch(0o600)
        self._database = sqlite3.connect(path, timeout=1)
        try:
            self.counts = self._initialize_database()  # samples by device; never 0
        except HubbubError:
            self._database.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

    def add_samples(self, samples: Iterable[DeviceSample]) -> Counter[str]:
        """Insert `samples`, ignoring a repeated device and time; return the new count by device."""
        rows: dict[str, list[tuple[str, int, bytes]]] = {}
        for device, sample in samples:
            rows.setdefault(device, []).append(
                (device, convert_to_ms(sample["time"]), to_json(sample))
            )
        added_counts = self._execute_by_device(
            "INSERT OR IGNORE INTO samples VALUES (?, ?, ?)", rows
        )
        self.counts.update(added_counts)
        return added_counts

    def read_oldest_samples(self, device: str, limit: int) -> dict[int, bytes]:
        """Return the `limit` oldest samples of `device` as JSON, keyed by time in milliseconds."""
        query = "SELECT time_ms, json FROM samples WHERE device = ? ORDER BY time_ms LIMIT ?"
        with self._run_transaction():
            return dict(self._database.execute(query, (device, limit)))

    def remove_samples(self, times_ms: Mapping[str, Iterable[int]]) -> None:
        """Delete the samples at `times_ms`, which is keyed by device."""
        rows = {device: [(device, time) for time in times] for device, times in times_ms.items()}
        removed_counts = self._execute_by_device(
            "DELETE FROM samples WHERE device = ? AND time_ms = ?", rows
        )
        self.counts.subtract(removed_counts)
        for device in removed_counts:
            if not self.counts[device]:
                del self.counts[device]

    def _execute_by_device(
        self, statement: str, rows: Mapping[str, Iterable[tuple[Any, ...]]]
    ) -> Counter[str]:
        """Execute `statement` for all `rows` atomically; return the changed count by device."""
        with self._run_transaction():
            execute_many = self._database.executemany
            return +Counter(
                {
                    device: execute_many(statement, device_rows).rowcount
                    for device, device_rows in rows.items()
                }
            )

    def _initialize_database(self) -> Counter[str]:
        """Lock the file, check its version, create the table, and return the counts by device."""
        with self._run_transaction():
            self._database.execute("PRAGMA locking_mode = EXCLUSIVE")
            (version,) = self._database.execute("PRAGMA user_version").fetchone()
            if (
                version != SPOOL_VERSION
                and self._database.execute("SELECT 1 FROM sqlite_master").fetchone()
            ):
                raise HubbubError(f"{self._path} is not a spool of version {SPOOL_VERSION}")
            self._database.executescript(f"""
                PRAGMA journal_mode = WAL;
                PRAGMA synchronous = FULL;
                PRAGMA secure_delete = ON;
                PRAGMA user_version = {SPOOL_VERSION};
                CREATE TABLE IF NOT EXISTS samples (
                    device TEXT, time_ms INTEGER, json BLOB, PRIMARY KEY (device, time_ms)
                ) WITHOUT ROWID;
            """)
            counts = self._database.execute("SELECT device, count(*) FROM samples GROUP BY device")
            return Counter(dict(counts))

    @contextmanager
    def _run_transaction(self) -> Iterator[None]:
        try:
            with self._database:
                yield
        except sqlite3.DatabaseError as error:
            is_locked = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
            cause = "another agent is using it" if is_locked else error
            raise HubbubError(f"cannot use the spool {self._path}: {cause}") from None
