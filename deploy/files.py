"""Crash-safe writes of text files."""

from pathlib import Path

from stream_processor.runtime.files import open_atomically


def write_atomically(path: Path, text: str) -> None:
    """Replace `path` with an owner-only file, so that a crash leaves the old or the new `text`."""
    with open_atomically(path) as file:
        file.write(text.encode())
