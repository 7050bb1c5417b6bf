"""Creates single-use invitations, exchanges them for credentials, and records consent."""

import hmac
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from edge_agent.errors import HubbubError
from stream_processor.runtime.clock import SYSTEM_CLOCK, Clock
from stream_processor.settings.web import WebSettings
from stream_processor.storage.base import Store, WriteBatch
from stream_processor.storage.repositories.credentials import (
    Credential,
    CredentialRepository,
    generate_secret,
    hash_secret,
)
from stream_processor.storage.repositories.invitations import (
    Consent,
    Invitation,
    InvitationRepository,
)

CODE_ALPHABET = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"  # Crockford's base 32
CODE_GROUP_COUNT = CODE_GROUP_LENGTH = 4  # 80 random bits
AMBIGUOUS_CHARACTERS = str.maketrans("OIL", "011")

type InvitationProblem = Literal["unknown", "used", "expired", "revoked"]
PROBLEM_MESSAGES: dict[InvitationProblem, str] = {
    "unknown": "there is no invitation with this code",
    "used": "this invitation has already been used",
    "expired": "this invitation has expired",
    "revoked": "this invitation was revoked",
}


class InvitationError(HubbubError):
    """A code cannot enroll a device, because of `problem`."""

    def __init__(self, problem: InvitationProblem) -> None:
        super().__init__(PROBLEM_MESSAGES[problem])
        self.problem = problem


def _generate_code() -> str:
    return "-".join(
        "".join(secrets.choice(CODE_ALPHABET) for _ in range(CODE_GROUP_LENGTH))
        for _ in range(CODE_GROUP_COUNT)
    )


def _hash_code(code: str) -> str:
    """Ignore case, separators and quotes, because a code may be typed or pasted."""
    return hash_secret(re.sub(r"[^0-9A-Z]", "", code.upper()).translate(AMBIGUOUS_CHARACTERS))


def _derive_device_name(code: str) -> str:
    return f"phone-{_hash_code(code)[:8]}"


@dataclass(frozen=True)
class InvitationService:
    """Each change commits against the credentials' revision, so a code enrolls at most once."""

    store: Store
    settings: WebSettings
    clock: Clock = SYSTEM_CLOCK

    @property
    def _invitations(self) -> InvitationRepository:
        return InvitationRepository(self.store)

    @property
    def _credentials(self) -> CredentialRepository:
        return CredentialRepository(self.store)

    def _get_time(self) -> datetime:
        return datetime.fromtimestamp(self.clock.get_time_ms() // 1000, UTC)

    async def create_invitations(
        self, count: int, valid_days: float, default_url: str
    ) -> list[dict[str, str]]:
        """Store `count` invitations that expire after `valid_days`.

        Returns:
            The `code`, `url`, `device` and `expires` of each. A code cannot be read back later.
            The URL starts with `web.public_url`, or with `default_url` if that is not set.
        """
        created = self._get_time()
        expires = created + timedelta(days=valid_days)
        while True:
            revision = await self._credentials.read_revision()
            codes = {_derive_device_name(c): c for c in (_generate_code() for _ in range(count))}
            if len(codes) < count or await self._has_name_in_use(list(codes)):
                continue
            invitations = {
                device: Invitation(sha256=_hash_code(code), created=created, expires=expires)
                for device, code in codes.items()
            }
            if await self._commit_changes(revision, invitations):
                break
        base_url = (self.settings.public_url or default_url).rstrip("/")
        return [
            # Browsers never send the fragment, so a proxy's access log cannot contain the code.
            {"code": code, "url": f"{base_url}/sense#code={code}"}
            | {"device": device, "expires": expires.isoformat()}
            for device, code in codes.items()
        ]

    async def list_invitations(self) -> list[dict[str, Any]]:
        """Return each invitation's `device`, `state`, `created` and `expires`, newest first."""
        now = self._get_time()
        rows = [
            {"device": device, "state": invitation.get_state(now)}
            | invitation.model_dump(mode="json", include={"created", "expires"})
            for device, invitation in sorted((await self._invitations.read_invitations()).items())
        ]
        return sorted(rows, key=lambda row: row["created"], reverse=True)

    async def revoke_invitations(self, devices: Sequence[str]) -> set[str]:
        """Revoke the unused invitations of `devices`, and return the devices that had one."""
        while True:
            revision = await self._credentials.read_revision()
            revoked = {
                device: invitation.model_copy(update={"outcome": "revoked"})
                for device, invitation in (
                    await self._invitations.find_invitations(devices)
                ).items()
                if invitation.outcome is None
            }
            if not revoked or await self._commit_changes(revision, revoked):
                return set(revoked)

    async def get_open_invitation(self, code: str) -> Invitation:
        """Return the invitation of `code`. Raises `InvitationError` unless it is open."""
        device = _derive_device_name(code)
        invitation = (await self._invitations.find_invitations([device])).get(device)
        if invitation is None or not hmac.compare_digest(invitation.sha256, _hash_code(code)):
            raise InvitationError("unknown")
        state = invitation.get_state(self._get_time())
        if state != "open":
            raise InvitationError(state)
        if await self._credentials.find_credentials([device]):  # from `hubbub device add`
            raise InvitationError("used")
        return invitation

    async def enroll_device(self, code: str) -> dict[str, str]:
        """Use the invitation, record consent, and return the new `device` and its `secret`.

        Raises:
            InvitationError: The invitation of `code` is not open.
        """
        device, secret = _derive_device_name(code), generate_secret()
        credential = Credential(sha256=hash_secret(secret), added=self._get_time(), is_invited=True)
        while True:
            revision = await self._credentials.read_revision()
            invitation = await self.get_open_invitation(code)
            invitation.outcome = "used"
            writes = self._build_consent_writes(device)
            self._invitations.set_invitations(writes, {device: invitation})
            if await self._credentials.save_credentials({device: credential}, revision, writes):
                return {"device": device, "secret": secret}

    async def record_consent(self, device: str) -> None:
        """Record that `device` has accepted the current consent text."""
        await self.store.commit(self._build_consent_writes(device))

    def _build_consent_writes(self, device: str) -> WriteBatch:
        writes = WriteBatch()
        consent = Consent(version=self.settings.consent_version, time=self._get_time())
        self._invitations.set_consent(writes, device, consent, self.settings.consent_text)
        return writes

    async def _has_name_in_use(self, devices: Sequence[str]) -> bool:
        return bool(
            await self._invitations.find_invitations(devices)
            or await self._credentials.find_credentials(devices)
            or await self._credentials.find_invalid_accounts(devices)
        )

    async def _commit_changes(self, revision: int, invitations: dict[str, Invitation]) -> bool:
        writes = WriteBatch()
        self._invitations.set_invitations(writes, invitations)
        return await self._credentials.save_credentials({}, revision, writes)
