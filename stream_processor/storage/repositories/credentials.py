"""Device credentials. Secrets are 128 random bits, so one round of SHA-256 protects them.

A credential also has the hash in Mosquitto's format, from which a broker account is restored.
"""

import base64
import hashlib
import hmac
import secrets
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Literal, Self

from pydantic import BaseModel

from stream_processor.storage import keys
from stream_processor.storage.base import Store, VersionCheck, WriteBatch
from stream_processor.storage.repositories.json_models import read_all_models, read_models

REVISION_FIELD = "revision"  # incremented by every change, to fence an import
UNSCOPED_ACCESS_FIELD = "unscoped"
PBKDF2_ITERATIONS = 101  # the dynamic security plugin's default


class BrokerHash(BaseModel):
    """PBKDF2-SHA512 in base64, with the field names of the dynamic security plugin's file."""

    password: str
    salt: str
    iterations: int

    @classmethod
    def from_secret(cls, secret: str) -> Self:
        salt = base64.b64encode(secrets.token_bytes(12)).decode()
        password = _derive_key(secret, salt, PBKDF2_ITERATIONS)
        return cls(password=password, salt=salt, iterations=PBKDF2_ITERATIONS)

    def verify_secret(self, secret: str) -> bool:
        return hmac.compare_digest(self.password, _derive_key(secret, self.salt, self.iterations))


def _derive_key(secret: str, salt: str, iterations: int) -> str:
    password = secret.encode(errors="replace")
    key = hashlib.pbkdf2_hmac("sha512", password, base64.b64decode(salt), iterations)
    return base64.b64encode(key).decode()


class Credential(BaseModel):
    """The hashes of one device's secret. The field names are the keys of the stored JSON."""

    v: Literal[1, 2] = 2  # version 1 always has `sha256`, and never `broker_hash`
    sha256: str | None  # None if the credential was imported from the broker
    added: datetime
    broker_hash: BrokerHash | None = None
    is_invited: bool = False  # enrolled by the sensing page, so it does not use the broker

    def verify_secret(self, secret: str) -> bool:
        if self.sha256 is not None:
            return hmac.compare_digest(self.sha256, hash_secret(secret))
        return self.broker_hash is not None and self.broker_hash.verify_secret(secret)


def generate_secret() -> str:
    return secrets.token_hex(16)


def hash_secret(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class CredentialRepository:
    """A namespace's credentials, and the state needed to restore its broker accounts.

    Methods that read credentials raise `HubbubError` if one has an unsupported version.
    """

    def __init__(self, store: Store) -> None:
        self._store = store

    async def verify_secret(self, device: str, secret: str) -> bool:
        """Return whether `device` is enrolled with `secret`."""
        credential = (await self.find_credentials([device])).get(device)
        return credential is not None and credential.verify_secret(secret)

    async def read_credentials(self) -> dict[str, Credential]:
        """Return all credentials, sorted by device name."""
        stored = await read_all_models(self._store, keys.CREDENTIALS, Credential)
        return dict(sorted(stored.items()))

    async def find_credentials(self, devices: Sequence[str]) -> dict[str, Credential]:
        """Return the credentials of those `devices` that are enrolled."""
        return await read_models(self._store, keys.CREDENTIALS, Credential, devices)

    async def find_revoked_devices(self, devices: Sequence[str]) -> set[str]:
        """Return those `devices` that were revoked and not enrolled again."""
        invalid = await self.find_invalid_accounts(devices)
        return invalid - (await self.find_credentials(list(invalid))).keys()

    async def read_revision(self) -> int:
        (revision,) = await self._store.read_fields(keys.CREDENTIAL_META, [REVISION_FIELD])
        return int(revision or 0)

    async def save_credentials(
        self,
        credentials: Mapping[str, Credential],
        expected_revision: int | None = None,
        writes: WriteBatch | None = None,
    ) -> bool:
        """Commit `credentials` by device, with any other `writes`.

        Returns False, and writes nothing, if `expected_revision` is outdated.
        """
        writes = writes or WriteBatch()
        encoded = {device: item.model_dump_json() for device, item in credentials.items()}
        writes.set_fields(keys.CREDENTIALS, encoded)
        confirmed = (device for device, credential in credentials.items() if credential.broker_hash)
        writes.delete_fields(keys.INVALID_ACCOUNTS, map(hash_secret, confirmed))
        if expected_revision is None:
            writes.increment_field(keys.CREDENTIAL_META, REVISION_FIELD, 1)
            return await self._store.commit(writes)
        check = VersionCheck(
            keys.CREDENTIAL_META, REVISION_FIELD, expected_revision, expected_revision + 1
        )
        return await self._store.commit(writes, [check])

    async def delete_credentials(self, devices: Sequence[str]) -> None:
        """Delete the credentials of `devices`, and mark their broker accounts invalid."""
        writes = _build_invalidation(devices)
        writes.delete_fields(keys.CREDENTIALS, devices)
        await self._store.commit(writes)

    async def invalidate_accounts(self, devices: Iterable[str]) -> None:
        """Mark the broker accounts of `devices` invalid until `save_credentials` confirms them."""
        await self._store.commit(_build_invalidation(devices))

    async def find_invalid_accounts(self, devices: Sequence[str]) -> set[str]:
        """Return those of `devices` whose broker accounts are marked invalid."""
        name_hashes = [hash_secret(device) for device in devices]
        markers = await self._store.read_fields(keys.INVALID_ACCOUNTS, name_hashes)
        return {device for device, marker in zip(devices, markers, strict=True) if marker}

    async def save_unscoped_access(self, is_allowed: bool) -> None:
        """Record whether the namespace's phones may use the unscoped topics."""
        writes = WriteBatch()
        writes.set_fields(keys.CREDENTIAL_META, {UNSCOPED_ACCESS_FIELD: int(is_allowed)})
        await self._store.commit(writes)

    async def read_unscoped_access(self) -> bool | None:
        """Return the value from `save_unscoped_access`, or None if it was never called."""
        (stored,) = await self._store.read_fields(keys.CREDENTIAL_META, [UNSCOPED_ACCESS_FIELD])
        return None if stored is None else stored == b"1"


def _build_invalidation(devices: Iterable[str]) -> WriteBatch:
    writes = WriteBatch()
    writes.set_fields(keys.INVALID_ACCOUNTS, dict.fromkeys(map(hash_secret, devices), 1))
    writes.increment_field(keys.CREDENTIAL_META, REVISION_FIELD, 1)
    return writes
