"""Checkpoints of the crowd jobs. They only save time: a job can rebuild itself from the history."""

import hashlib
import pickle
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

import stream_processor
from stream_processor.runtime.files import PARTIAL_SUFFIX, create_directory, open_atomically
from stream_processor.storage.history.directory import CHECKPOINTS, HistoryDirectory

FORMAT_VERSION = 1
PICKLED_LIBRARIES = ("numpy", "polars", "river")


class CheckpointHeader(BaseModel):
    """The first line of a file. The job's pickled state follows."""

    format: int
    fingerprint: str  # of the code, the configuration and the namespace's generation
    sequence: int  # the last change batch that the job has applied


@cache
def _compute_code_digest() -> str:
    sources = sorted(Path(stream_processor.__file__).parent.rglob("*.py"))
    digest = hashlib.blake2b(b"".join(map(Path.read_bytes, sources)))
    digest.update(" ".join(map(version, PICKLED_LIBRARIES)).encode())
    return digest.hexdigest()


class CheckpointStore:
    """Every call blocks, so make it on a thread."""

    def __init__(self, directory: HistoryDirectory, configuration: str) -> None:
        """A checkpoint is valid for one `configuration`, and for one version of the code."""
        self._directory, self._path = directory, directory.path / CHECKPOINTS
        described = f"{_compute_code_digest()} {configuration}"
        self._fingerprint = hashlib.blake2b(described.encode(), digest_size=16).hexdigest()

    def save_state(self, name: str, sequence: int, state: object) -> None:
        """Store `state`, which must hold nothing of the devices that were erased by `sequence`."""
        create_directory(self._path)
        path = self._path / f"{name}.pickle"
        for abandoned in self._path.glob(f"{path.name}.*{PARTIAL_SUFFIX}"):
            abandoned.unlink(missing_ok=True)
        header = CheckpointHeader(
            format=FORMAT_VERSION, fingerprint=self._fingerprint, sequence=sequence
        )
        try:
            with open_atomically(path) as file:
                file.write(header.model_dump_json().encode() + b"\n")
                pickle.dump(state, file, pickle.HIGHEST_PROTOCOL)
        except FileNotFoundError:  # an erasure has deleted the partial file
            return
        # The archive records an erasure and then deletes checkpoints, so one of the two sees it.
        self.delete_outdated(lambda other: other == path)

    def load_state(self, name: str) -> Any:
        """Return the stored state, or None if there is none that this process can continue."""
        try:
            with (self._path / f"{name}.pickle").open("rb") as file:
                header = CheckpointHeader.model_validate_json(file.readline())
                if (header.format, header.fingerprint) == (FORMAT_VERSION, self._fingerprint):
                    return pickle.load(file)
        except FileNotFoundError, ValidationError:
            pass
        return None

    def delete_outdated(self, is_candidate: Callable[[Path], bool] = lambda _: True) -> None:
        """Delete the checkpoints, complete or not, that may hold an erased device's data."""
        erased_at = max(self._directory.read_manifest().erasures.values(), default=0)
        for path in filter(is_candidate, list(self._path.glob("*"))):
            try:
                with path.open("rb") as file:
                    header = CheckpointHeader.model_validate_json(file.readline())
                is_outdated = header.sequence < erased_at or header.fingerprint != self._fingerprint
            except FileNotFoundError, ValidationError:
                is_outdated = path.suffix != PARTIAL_SUFFIX  # which has no state before its header
            if is_outdated:
                path.unlink(missing_ok=True)
