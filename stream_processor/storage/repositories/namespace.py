"""What a namespace was created with: its format, its log and its configuration."""

import json
import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from edge_agent.errors import HubbubError
from stream_processor.settings import NamespaceConfig, Settings, SettingsResolver
from stream_processor.storage import keys
from stream_processor.storage.base import Store, VersionCheck, WriteBatch
from stream_processor.storage.versions import FORMAT_VERSION, STATE_PART_VERSIONS

REVISION_FIELD = "config_revision"
MISSING_NAMESPACE_CHECK = VersionCheck(keys.META, "format", 0, 0)


@dataclass(frozen=True)
class Namespace:
    format_version: int
    partition_count: int
    log_backend: str | None  # None until a processor has opened a namespace of format 1
    config: NamespaceConfig
    config_revision: int
    history_id: str | None  # None until a processor has created the history
    history_path: Path | None  # on that processor's machine
    generation: int  # changes whenever the namespace is restored from its history

    def build_checks(self) -> list[VersionCheck]:
        """Return checks that fail once the configuration changes, or Redis loses the namespace."""
        values = {REVISION_FIELD: self.config_revision, "generation": self.generation}
        return [VersionCheck(keys.META, name, value, value) for name, value in values.items()]

    def check_log_backend(self, backend: str) -> None:
        """Raise `HubbubError` if the namespace's processors read another kind of log."""
        if self.log_backend not in (None, backend):
            advice = "give --kafka" if self.log_backend == "kafka" else "leave out --kafka"
            raise HubbubError(
                f"the namespace's log is on {self.log_backend}, not on {backend}: {advice}"
            )


def decode_namespace(meta: Mapping[str, bytes]) -> Namespace:
    """Raises `HubbubError` if the fields of META were stored by a newer release."""
    if meta["format"] not in [b"%d" % version for version in range(1, FORMAT_VERSION + 1)]:
        raise HubbubError(
            f"the namespace is stored in format {meta['format'].decode()}, and this release"
            f" reads formats up to {FORMAT_VERSION}: upgrade Hubbub"
        )
    for part, version in json.loads(meta.get("state_versions", "{}")).items():
        if version > STATE_PART_VERSIONS.get(part, 0):
            raise HubbubError(
                f"the devices' {part} state has the unknown version {version}: upgrade Hubbub"
            )
    return Namespace(
        partition_count=int(meta["partitions"]),
        log_backend=meta["log"].decode() if "log" in meta else None,
        config=NamespaceConfig.model_validate_json(meta["settings"]),
        config_revision=int(meta.get(REVISION_FIELD, 0)),
        format_version=int(meta["format"]),
        history_id=meta["history_id"].decode() if "history_id" in meta else None,
        history_path=Path(os.fsdecode(meta["history_path"])) if "history_path" in meta else None,
        generation=int(meta.get("generation", 0)),
    )


def _create_generation() -> int:
    return 1 + secrets.randbits(40)


class NamespaceRepository:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def find_namespace(self) -> Namespace | None:
        """Return the namespace, or None if no processor has created it.

        Raises:
            HubbubError: It was stored by a newer release.
        """
        (meta,) = await self._store.read_hashes([keys.META])
        return decode_namespace(meta) if meta else None

    async def require_namespace(self, name: str) -> Namespace:
        """Return the namespace, or raise a `HubbubError` that mentions its `name`."""
        if (namespace := await self.find_namespace()) is None:
            raise HubbubError(f"this Redis holds no namespace {name!r}")
        return namespace

    async def resolve_settings(self, given: Settings) -> Settings:
        """Return `given` with the stored configuration. Raises `ConfigConflictError`."""
        namespace = await self.find_namespace()
        return SettingsResolver(given).apply_config(namespace.config if namespace else None)

    async def check_log_backend(self, backend: str) -> None:
        """Raise `HubbubError` if the namespace exists and has another kind of log."""
        if namespace := await self.find_namespace():
            namespace.check_log_backend(backend)

    async def create_namespace(
        self, config: NamespaceConfig, log_backend: str, partition_count: int
    ) -> None:
        """Create the namespace, unless another process has just done so."""
        writes = WriteBatch()
        meta: dict[str, str | int] = {
            "partitions": partition_count,
            "state_versions": json.dumps(STATE_PART_VERSIONS),
        }
        writes.set_fields(keys.META, meta)
        check = self.write_config(writes, config, log_backend, revision=0)
        await self._store.commit(
            writes, [check, VersionCheck(keys.META, "format", 0, FORMAT_VERSION)]
        )

    async def attach_history(self, history_id: str, path: Path) -> None:
        """Record the namespace's history, unless another process has just recorded one."""
        writes = WriteBatch()
        writes.set_fields(keys.META, {"history_id": history_id, "history_path": os.fsencode(path)})
        (format_version,) = await self._store.read_fields(keys.META, ["format"])
        checks = [
            VersionCheck(keys.META, "format", int(format_version or 1), int(format_version or 1)),
            VersionCheck(keys.META, "generation", 0, _create_generation()),
        ]
        await self._store.commit(writes, checks)

    def restore_meta(
        self,
        writes: WriteBatch,
        meta: Mapping[str, bytes],
        history_path: Path,
        log_backend: str,
        partition_count: int,
    ) -> None:
        """Write the archived fields of META, as a new generation on the given log."""
        current: dict[str, bytes | str | int] = {
            "history_path": os.fsencode(history_path),
            "generation": _create_generation(),
            "log": log_backend,
            "partitions": partition_count,
        }
        writes.set_fields(keys.META, {**meta, **current})

    async def replace_config(self, namespace: Namespace, config: NamespaceConfig) -> bool:
        """Store `config`, and return whether the stored one was still that of `namespace`."""
        writes = WriteBatch()
        backend, revision = namespace.log_backend or "", namespace.config_revision
        return await self._store.commit(
            writes, [self.write_config(writes, config, backend, revision)]
        )

    def write_config(
        self, writes: WriteBatch, config: NamespaceConfig, log_backend: str, revision: int
    ) -> VersionCheck:
        """Replace the configuration of `revision`. The commit must include the returned check."""
        encoded = config.model_dump_json(exclude_unset=True)
        writes.set_fields(keys.META, {"settings": encoded, "log": log_backend})
        return VersionCheck(keys.META, REVISION_FIELD, revision, revision + 1)
