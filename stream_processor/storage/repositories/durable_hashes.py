"""Copies of the hashes that must outlive Redis, and their way back after it has lost them."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

from stream_processor.storage import keys
from stream_processor.storage.base import LAST_SEQUENCE_FIELD, Store, WriteBatch


class StoreVersion(NamedTuple):
    """It changes with every change batch, and with every write to a durable hash."""

    sequence: int
    revisions: Mapping[str, str]  # by key

    @classmethod
    def from_hashes(
        cls, sequence: Mapping[str, bytes], revisions: Mapping[str, bytes]
    ) -> StoreVersion:
        """The arguments are the hashes SEQUENCE and REVISIONS, read together."""
        decoded = {key: revision.decode() for key, revision in revisions.items()}
        return cls(int(sequence.get(LAST_SEQUENCE_FIELD, 0)), decoded)

    def compute_digest(self) -> str:
        described = repr((self.sequence, sorted(self.revisions.items())))
        return hashlib.blake2b(described.encode(), digest_size=8).hexdigest()

    def list_changed_keys(self, known_revisions: Mapping[str, str]) -> list[str]:
        return [
            key
            for key in keys.DURABLE_HASHES
            if known_revisions.get(key) != self.revisions.get(key, "")
        ]


class HashSnapshot(NamedTuple):
    """Hashes as they were at one `version` of the store."""

    version: StoreVersion
    generation: int
    hashes: dict[str, dict[str, bytes]]


class DurableHashRepository:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def read_version(self) -> StoreVersion:
        return StoreVersion.from_hashes(*await self._store.read_hashes(keys.VERSION_HASHES))

    async def read_snapshot(self, known_revisions: Mapping[str, str]) -> HashSnapshot:
        """Return the hashes whose revision differs from the known one, and those that have none."""
        names, version = set(keys.FENCED_HASHES), await self.read_version()
        while True:
            names.update(version.list_changed_keys(known_revisions))
            sequence, revisions, *values = await self._store.read_hashes(
                [*keys.VERSION_HASHES, *sorted(names)]
            )
            version = StoreVersion.from_hashes(sequence, revisions)
            if names.issuperset(version.list_changed_keys(known_revisions)):
                hashes = dict(zip(sorted(names), values, strict=True))
                return HashSnapshot(version, int(hashes[keys.META].get("generation", 0)), hashes)

    async def restore_hashes(
        self, writes: WriteBatch, hashes: Mapping[str, Mapping[str, bytes]], sequence: int
    ) -> None:
        """Write `hashes` but for META, keeping what operators have added since Redis lost them."""
        for key, fields in hashes.items():
            if key in keys.OPERATOR_HASHES:
                existing = await self._store.read_hash(key)
                writes.set_fields(key, {name: fields[name] for name in fields.keys() - existing})
            elif key != keys.META:
                writes.delete_keys(key)
                writes.set_fields(key, fields)
        writes.delete_keys(keys.CHANGE_BATCHES)
        writes.set_fields(keys.SEQUENCE, {LAST_SEQUENCE_FIELD: sequence})

    def delete_namespace_state(self, writes: WriteBatch, partition_count: int) -> None:
        """Delete all that a restore writes, so that the namespace counts as missing."""
        state_keys = map(keys.build_states_key, range(partition_count))
        writes.delete_keys(*keys.DURABLE_HASHES, *keys.FENCED_HASHES, *state_keys)


def get_meta_fields(hashes: Mapping[str, Mapping[str, bytes]]) -> Mapping[str, bytes]:
    return hashes.get(keys.META, {})


def forget_log_positions[Value](hashes: Mapping[str, Value]) -> dict[str, Value]:
    """Return `hashes` without those that are valid only for the log that they were read from."""
    return {key: hashes[key] for key in hashes.keys() - {keys.OFFSETS, keys.RETENTION_DAYS}}
