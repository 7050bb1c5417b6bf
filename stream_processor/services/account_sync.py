"""Keeps the broker's ACLs consistent with the claim on the unscoped topics."""

import asyncio
import logging

from edge_agent.errors import HubbubError
from stream_processor.messaging.topic_claim import read_claim_owner
from stream_processor.runtime.cancellation import run_until_stopped
from stream_processor.runtime.retry import retry_while_unavailable
from stream_processor.services.broker_accounts import has_accounts, open_accounts
from stream_processor.settings import Settings
from stream_processor.storage.redis import open_store
from stream_processor.storage.repositories.credentials import CredentialRepository

SYNC_INTERVAL_S = 30

logger = logging.getLogger(__name__)


async def run_account_sync(
    settings: Settings, stop: asyncio.Event, subscribed: asyncio.Event
) -> None:
    """Update the ACLs every `SYNC_INTERVAL_S`, from when `subscribed` is set until `stop` is set.

    The bridge sets `subscribed`. This returns at once if the broker has no accounts.
    """
    if has_accounts(settings.mqtt):
        await run_until_stopped(stop, _sync_periodically(settings, subscribed))


async def _sync_periodically(settings: Settings, subscribed: asyncio.Event) -> None:
    await subscribed.wait()
    previous_status = ""
    needs_upgrade = True

    async def sync_accounts() -> str:
        nonlocal needs_upgrade
        async with open_store(settings) as store:
            credentials = CredentialRepository(store)
            enrolled = await credentials.read_credentials() if needs_upgrade else {}
            if needs_upgrade and not enrolled:
                return ""
            if owner := await read_claim_owner(settings.mqtt):
                is_owner = owner == settings.namespace
            else:
                is_owner = await credentials.read_unscoped_access() is not False
            async with open_accounts(settings.mqtt, settings.namespace) as broker:
                assert broker is not None
                await broker.set_unscoped_access(is_owner)
                await credentials.save_unscoped_access(is_owner)
                if needs_upgrade:
                    await broker.upgrade_accounts(enrolled)
                    needs_upgrade = False
        topics = "the unscoped and OwnTracks topics too" if is_owner else "its own topics only"
        return f"The phones of namespace {settings.namespace!r} may use {topics}"

    while True:
        try:
            status = await retry_while_unavailable(sync_accounts)
        except HubbubError as error:
            status = f"The phones' broker accounts were not updated: {error}"
        if status and status != previous_status:
            logger.info("%s", status)
        previous_status = status
        await asyncio.sleep(SYNC_INTERVAL_S)
