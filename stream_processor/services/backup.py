"""Writes a namespace to one tar file, and restores it from that."""

import asyncio
import contextlib
import io
import tarfile
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from edge_agent.errors import HubbubError
from edge_agent.topics import NAMESPACE_PATTERN
from stream_processor.messaging.log import EventLog
from stream_processor.pipeline.restoration import restore_namespace
from stream_processor.runtime.files import create_directory, open_atomically
from stream_processor.storage.base import CommitConflictError, Store
from stream_processor.storage.history.directory import HistoryDirectory
from stream_processor.storage.history.manifest import Manifest
from stream_processor.storage.history_reader import find_directory
from stream_processor.storage.history_writer import archive_changes
from stream_processor.storage.repositories.namespace import NamespaceRepository
from stream_processor.storage.versions import FORMAT_VERSION

DESCRIPTION_NAME = "backup.json"
COPY_BUFFER_BYTES = 2**20


class BackupDescription(BaseModel):
    """The last member of a backup. The others are the files of `manifest`, under `namespace`."""

    format: Literal[1] = 1
    namespace: str = Field(pattern=f"^{NAMESPACE_PATTERN}$")
    manifest: Manifest


async def write_backup(store: Store, name: str, path: Path) -> Manifest:
    """Write everything that the namespace `name` has processed to `path`.

    Raises:
        HubbubError: The namespace does not exist, or no processor of this release has opened it.
    """
    while True:
        namespace = await NamespaceRepository(store).require_namespace(name)
        directory = await asyncio.to_thread(find_directory, store, namespace)
        if directory is None or namespace.format_version < FORMAT_VERSION:
            raise HubbubError("the namespace has no history yet: run `hubbub process` first")
        # A running archive job may commit first, or replace a file before it is opened.
        with contextlib.suppress(CommitConflictError):
            await archive_changes(store, namespace, directory)
            return await asyncio.to_thread(_write_tar_file, directory, name, path)


def _write_tar_file(directory: HistoryDirectory, name: str, path: Path) -> Manifest:
    """Files are immutable, so it copies those of the newest manifest until it has them all."""
    copied_paths: set[str] = set()
    erasures = directory.read_manifest().erasures
    with open_atomically(path) as file, tarfile.open(fileobj=file, mode="w") as archive:
        manifest = directory.read_manifest()
        while pending_paths := sorted(manifest.list_paths() - copied_paths, reverse=True):
            try:
                for file_path in pending_paths:
                    archive.add(directory.path / file_path, f"{name}/{file_path}")
                    copied_paths.add(file_path)
            except FileNotFoundError:
                if directory.read_manifest() == manifest:
                    raise
                manifest = directory.read_manifest()
        if manifest.erasures != erasures:  # a file that was copied earlier may have erased rows
            raise CommitConflictError
        description = (
            BackupDescription(namespace=name, manifest=manifest).model_dump_json().encode()
        )
        member = tarfile.TarInfo(DESCRIPTION_NAME)
        member.size = len(description)
        archive.addfile(member, io.BytesIO(description))
    return manifest


def read_description(path: Path) -> BackupDescription:
    """Raises `HubbubError` if `path` is not a complete backup that this release can read."""
    try:
        with tarfile.open(path) as archive:
            member = archive.extractfile(DESCRIPTION_NAME)
            return BackupDescription.model_validate_json(member.read() if member else b"")
    except tarfile.TarError, KeyError, EOFError:
        raise HubbubError(f"{path} is not a Hubbub backup, or is truncated") from None
    except ValidationError:
        raise HubbubError(f"{path} is damaged, or needs a newer Hubbub") from None


async def restore_backup(store: Store, log: EventLog, path: Path) -> Manifest:
    """Copy the backup at `path` to the store's history directory, and fill Redis from that.

    Raises:
        HubbubError: The backup is unreadable, or Redis or the directory has the namespace already.
    """
    description = await asyncio.to_thread(read_description, path)
    directory = HistoryDirectory(store.history_path)
    if await NamespaceRepository(store).find_namespace():
        raise HubbubError(
            "this Redis has the namespace already: delete it with `hubbub drop` first"
        )
    manifest = await asyncio.to_thread(_extract_files, path, description, directory)
    with contextlib.suppress(CommitConflictError):  # a processor has restored it from the files
        await restore_namespace(store, log, directory)
    return manifest


def _extract_files(
    path: Path, description: BackupDescription, directory: HistoryDirectory
) -> Manifest:
    manifest = description.manifest.model_copy(update={"is_backup": True})
    existing = directory.read_manifest()
    if existing.version and existing.model_copy(update={"version": manifest.version}) != manifest:
        raise HubbubError(
            f"{directory.path} holds a history already: choose another data_directory, or delete"
            " it with `hubbub drop`"
        )
    if existing.version:  # an earlier run was interrupted after copying
        return existing
    with tarfile.open(path) as archive:
        members = {member.name: member for member in archive.getmembers() if member.isfile()}
        for file_path in manifest.list_paths():
            member, target = (
                members.get(f"{description.namespace}/{file_path}"),
                directory.path / file_path,
            )
            source = member and archive.extractfile(member)
            if not source or not target.resolve().is_relative_to(directory.path.resolve()):
                raise HubbubError(f"{path} is damaged: it lacks {file_path}")
            create_directory(target.parent)
            with open_atomically(target) as file:
                while chunk := source.read(COPY_BUFFER_BYTES):
                    file.write(chunk)
    # Files are named after the version that added them, so the numbering continues.
    return directory.commit_manifest(Manifest(version=manifest.version), manifest)
