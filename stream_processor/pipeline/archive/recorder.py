"""Records a deployment's log into files that `replay` reads.

The log's records are appended to one JSON Lines file, which is gzipped when it is full or an hour
old. After each append is on disk, a position file stores the file's length and the log offsets. A
recorder that was killed truncates the file to that length and resumes, so no record is repeated.
"""

import asyncio
import gzip
import logging
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import IO, Literal

import filelock
from pydantic import BaseModel, ValidationError

from edge_agent.errors import HubbubError
from stream_processor.messaging.cursor import LogCursor, PollResult
from stream_processor.messaging.log import EventLog
from stream_processor.model.log_positions import Position
from stream_processor.runtime.errors import ServiceUnavailableError
from stream_processor.runtime.retry import retry_while_unavailable

MAX_FILE_BYTES = 64 * 1024 * 1024
MAX_FILE_AGE_S = 3600
POLL_TIMEOUT_S = 0.25
POSITION_FILE_NAME = ".position"
STORED_BACKEND_NAMES = {"kafka": "KafkaLog", "redis": "RedisLog", "memory": "MemoryLog"}

logger = logging.getLogger(__name__)


class RecorderPosition(BaseModel):
    """The content of the position file. Its field names are stored."""

    version: Literal[1, 2] = 2  # version 1 has no checksums
    log: str  # the namespace, the backend and the partition count
    offsets: dict[int, int] = {}
    checksums: dict[int, int | None] = {}
    files: int = 0
    open_file: str | None = None
    open_bytes: int = 0


async def record_log(
    log: EventLog,
    output_directory: Path,
    namespace: str,
    stop: asyncio.Event,
    max_file_bytes: int = MAX_FILE_BYTES,
) -> int:
    """Record from the oldest record that `output_directory` lacks, until `stop` is set.

    Returns:
        The number of records written by this call.

    Raises:
        HubbubError: The directory is locked, or holds the recording of another log.
    """
    record_count = 0
    log_name = f"{namespace}, {STORED_BACKEND_NAMES[log.backend]} of {log.partitions}"
    with _lock_directory(output_directory):
        writer = _RecordingWriter(output_directory, log_name)
        await asyncio.to_thread(writer.close_file)
        if not writer.position.offsets:
            bounds = await retry_while_unavailable(log.get_bounds)
            writer.position.offsets = {index: start for index, (start, _) in enumerate(bounds)}
        consumer = await retry_while_unavailable(partial(log.open_consumer, shared=False))
        cursor = LogCursor(log, consumer)

        async def poll_log() -> PollResult | None:
            try:
                return await cursor.poll(POLL_TIMEOUT_S)
            except ServiceUnavailableError:
                cursor.seek(writer.get_log_positions())
                raise

        try:
            while not stop.is_set():
                polled = await retry_while_unavailable(poll_log)
                if polled is None:
                    cursor.seek(writer.get_log_positions())
                elif polled.positions:
                    for gap in polled.gaps:
                        logger.error("%s. The recording is incomplete", gap)
                    writer.append_records(polled)
                    record_count += sum(len(batch.records) for batch in polled.batches)
                if writer.position.open_bytes >= max_file_bytes or writer.is_file_old():
                    await asyncio.to_thread(writer.close_file)
        finally:
            await consumer.close()
        writer.close_file()
    return record_count


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    directory.mkdir(0o700, parents=True, exist_ok=True)  # the samples reveal people's homes
    try:
        with filelock.FileLock(directory / ".lock", blocking=False):
            yield
    except filelock.Timeout:
        raise HubbubError(f"{directory}: another recorder is writing to it") from None


@contextmanager
def _replace_atomically(path: Path) -> Iterator[IO[bytes]]:
    temporary_path = path.with_name(".draft")
    with open(temporary_path, "wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    temporary_path.replace(path)


class _RecordingWriter:
    def __init__(self, directory: Path, log_name: str) -> None:
        self._directory, self._position_path = directory, directory / POSITION_FILE_NAME
        self._opened_at_s = 0.0
        try:
            self.position = RecorderPosition.model_validate_json(self._position_path.read_bytes())
        except FileNotFoundError:
            self.position = RecorderPosition(log=log_name)
        except ValidationError:
            raise HubbubError(
                f"{self._position_path} is damaged or has an unknown version"
            ) from None
        if self.position.log != log_name:
            raise HubbubError(f"{directory} is the recording of another namespace or log")

    def is_file_old(self) -> bool:
        age_s = time.monotonic() - self._opened_at_s
        return self.position.open_file is not None and age_s >= MAX_FILE_AGE_S

    def get_log_positions(self) -> dict[int, Position]:
        offsets, checksums = self.position.offsets, self.position.checksums
        return {index: Position(offset, checksums.get(index)) for index, offset in offsets.items()}

    def append_records(self, polled: PollResult) -> None:
        position = self.position
        position.version = 2
        if position.open_file is None:
            position.files += 1
            position.open_file = f"{position.files:06}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.jsonl"
            self._opened_at_s = time.monotonic()
            self._save_position()
        with open(self._directory / position.open_file, "ab") as file:
            for batch in polled.batches:
                file.writelines(line.replace(b"\n", b" ") + b"\n" for line in batch.records)
            file.flush()
            os.fsync(file.fileno())
            position.open_bytes = file.tell()
        for partition, (offset, checksum) in polled.positions.items():
            position.offsets[partition], position.checksums[partition] = offset, checksum
        self._save_position()

    def close_file(self) -> None:
        """Compress the open file. Every step can be repeated after a crash."""
        position = self.position
        if position.open_file is None:
            return
        path = self._directory / position.open_file
        if position.open_bytes and path.exists():
            os.truncate(path, position.open_bytes)
            with (
                open(path, "rb") as source,
                _replace_atomically(path.with_suffix(".jsonl.gz")) as target,
                gzip.GzipFile("", "wb", 6, target) as compressor,
            ):
                shutil.copyfileobj(source, compressor)
        path.unlink(missing_ok=True)
        position.open_file, position.open_bytes = None, 0
        self._save_position()

    def _save_position(self) -> None:
        with _replace_atomically(self._position_path) as file:
            file.write(self.position.model_dump_json().encode())
