"""Invitations and consent records, both stored by device name.

An invitation's code determines the name of the device that it enrolls. Only its hash is stored.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from stream_processor.storage import keys
from stream_processor.storage.base import Store, WriteBatch
from stream_processor.storage.repositories.json_models import read_all_models, read_models

type InvitationState = Literal["open", "used", "expired", "revoked"]


class Invitation(BaseModel):
    """The field names are the keys of the stored JSON."""

    v: Literal[1] = 1
    sha256: str  # of the normalized code
    created: datetime
    expires: datetime
    outcome: Literal["used", "revoked"] | None = None

    def get_state(self, now: datetime) -> InvitationState:
        return self.outcome or ("open" if now < self.expires else "expired")


class Consent(BaseModel):
    """A participant's acceptance of one version of the consent text."""

    v: Literal[1] = 1
    version: str
    time: datetime


class InvitationRepository:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def read_invitations(self) -> dict[str, Invitation]:
        return await read_all_models(self._store, keys.INVITATIONS, Invitation)

    async def find_invitations(self, devices: Sequence[str]) -> dict[str, Invitation]:
        return await read_models(self._store, keys.INVITATIONS, Invitation, devices)

    def set_invitations(self, writes: WriteBatch, invitations: Mapping[str, Invitation]) -> None:
        encoded = {device: item.model_dump_json() for device, item in invitations.items()}
        writes.set_fields(keys.INVITATIONS, encoded)

    async def find_consents(self, devices: Sequence[str]) -> dict[str, Consent]:
        return await read_models(self._store, keys.CONSENTS, Consent, devices)

    def set_consent(self, writes: WriteBatch, device: str, consent: Consent, text: str) -> None:
        """Record `consent`, and the `text` of its version, which outlasts a change of settings."""
        writes.set_fields(keys.CONSENTS, {device: consent.model_dump_json()})
        writes.set_fields(keys.CONSENT_TEXTS, {consent.version: text})

    async def read_consent_text(self, version: str) -> str | None:
        (text,) = await self._store.read_fields(keys.CONSENT_TEXTS, [version])
        return text.decode() if text else None

    async def find_devices(self, devices: Sequence[str]) -> Iterable[str]:
        """Return those `devices` that have an invitation or a consent record."""
        return await self.find_invitations(devices) | await self.find_consents(devices)

    def erase_device(self, writes: WriteBatch, device: str) -> None:
        writes.delete_fields(keys.INVITATIONS, [device])
        writes.delete_fields(keys.CONSENTS, [device])
