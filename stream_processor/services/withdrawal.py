"""Revokes or withdraws one device for a caller that cannot wait for the processors."""

import logging

from edge_agent.errors import HubbubError
from stream_processor.messaging.log import EventLog
from stream_processor.messaging.retained_messages import delete_device_messages
from stream_processor.services import enrollment
from stream_processor.services.broker_accounts import open_accounts
from stream_processor.services.invitations import InvitationService
from stream_processor.settings import Settings
from stream_processor.storage.base import Store
from stream_processor.storage.repositories.credentials import CredentialRepository
from stream_processor.storage.repositories.invitations import InvitationRepository

BROKER_WARNING = (
    "the MQTT broker was not updated, so it may still have the device's account and retained"
    " messages; the operator can repeat the revocation"
)

logger = logging.getLogger(__name__)


async def revoke_device(store: Store, settings: Settings, device: str) -> str | None:
    """Revoke the device's secret or invitation, and delete its broker account and messages.

    Returns:
        A warning if only the store was changed, and otherwise None.
    """
    is_invited = await _revoke_in_store(store, settings, device)
    return None if is_invited else await _try_revoke_on_broker(store, settings, device)


async def withdraw_device(
    store: Store, log: EventLog, settings: Settings, device: str
) -> str | None:
    """Revoke the device as `revoke_device` does, and request the erasure of its data."""
    # A participant cannot repeat the request once the secret is revoked, so the erasure is stored
    # first. The second erasure covers the samples that arrive before the revocation.
    await enrollment.request_erasures(store, log, [device])
    is_invited = await _revoke_in_store(store, settings, device)
    warning = None if is_invited else await _try_revoke_on_broker(store, settings, device)
    await enrollment.request_erasures(store, log, [device])
    return warning


async def _revoke_in_store(store: Store, settings: Settings, device: str) -> bool:
    """Return whether the device came from an invitation, and so has never used the broker."""
    await InvitationService(store, settings.web).revoke_invitations([device])
    credentials = CredentialRepository(store)
    credential = (await credentials.find_credentials([device])).get(device)
    await credentials.delete_credentials([device])
    if credential:
        return credential.is_invited
    return bool(await InvitationRepository(store).find_invitations([device]))


async def _try_revoke_on_broker(store: Store, settings: Settings, device: str) -> str | None:
    try:
        async with open_accounts(settings.mqtt, settings.namespace) as broker:
            await enrollment.revoke_devices(store, broker, [device])
        await delete_device_messages(settings.mqtt, settings.namespace, [device])
    except HubbubError as error:
        logger.warning("Device %r is revoked for HTTP only: %s", device, error)
        return BROKER_WARNING
    return None
