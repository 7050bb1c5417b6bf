"""Crash-safe file writes."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PARTIAL_SUFFIX = ".partial"


@contextmanager
def open_atomically(path: Path, *, exclusive: bool = False) -> Iterator[BinaryIO]:
    """Yield an owner-only file that becomes `path` once it is complete and synced.

    Raises:
        FileExistsError: `exclusive` is set and `path` exists.
    """
    partial_path = path.with_name(f"{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    partial_path.touch(0o600)
    try:
        with partial_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if exclusive:
            path.hardlink_to(partial_path)
        else:
            partial_path.replace(path)
    finally:
        if partial_path.exists():
            partial_path.unlink(missing_ok=True)
    sync_directory(path.parent)


def create_directory(path: Path) -> None:
    """Create an owner-only directory and its missing parents, so that they survive a power cut."""
    if not path.is_dir():
        create_directory(path.parent)
        path.mkdir(0o700, exist_ok=True)
        sync_directory(path.parent)


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
