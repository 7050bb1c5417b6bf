"""Enrolls, revokes and erases devices, in the store and on the broker together."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import UTC, datetime

from edge_agent import schema
from edge_agent.errors import HubbubError
from edge_agent.rejections import RejectionCode
from stream_processor.messaging.log import EventLog
from stream_processor.runtime.clock import SYSTEM_CLOCK
from stream_processor.services.broker_accounts import BrokerAccounts
from stream_processor.storage.base import Store
from stream_processor.storage.repositories.credentials import (
    BrokerHash,
    Credential,
    CredentialRepository,
    generate_secret,
    hash_secret,
)
from stream_processor.storage.repositories.namespace import NamespaceRepository
lazy from stream_processor.model.commands import ErasureCommand, encode_command
lazy from stream_processor.queries.status import is_crowd_stage_caught_up
lazy from stream_processor.storage.repositories.erasures import ErasureRepository

RESERVED_PREFIX = "hubbub-"  # of Hubbub's MQTT client ids; a phone's client id is its name


async def add_devices(
    store: Store,
    broker: BrokerAccounts | None,
    devices: Sequence[str],
    *,
    replace: bool = False,
    output_secrets: Callable[[Mapping[str, str]], None] = lambda _: None,
) -> dict[str, str]:
    """Enroll all `devices` or none, and return each one's secret, which cannot be read back later.

    The credentials are stored last, in one commit, after `output_secrets` has returned. So an
    interrupted call enrolls no device, and repeating it replaces the accounts that it left.

    Args:
        store: The namespace's store.
        broker: The broker's accounts, or None to create secrets for HTTP only.
        devices: The device names.
        replace: Whether a device that is already enrolled gets a new secret.
        output_secrets: Called with the secrets, by device, before they are stored.

    Raises:
        HubbubError: A name is invalid, reserved or in use, or the broker rejects a command.
    """
    repository = CredentialRepository(store)
    existing = await repository.read_credentials()
    for device in devices:
        if not schema.is_valid_device_name(device):
            raise HubbubError(f"{device!r}: {RejectionCode.INVALID_DEVICE.message}")
        if device.startswith(RESERVED_PREFIX):
            raise HubbubError(f"{device!r}: names that start with {RESERVED_PREFIX!r} are reserved")
        if device in existing and not replace:
            raise HubbubError(f"{device!r} has a secret already; --replace gives it a new one")
    secrets = {device: generate_secret() for device in devices}
    added = datetime.now(UTC).replace(microsecond=0)
    new_credentials = {
        device: Credential(
            sha256=hash_secret(secret),
            added=added,
            broker_hash=BrokerHash.from_secret(secret) if broker else None,
        )
        for device, secret in secrets.items()
    }
    if broker:
        await broker.check_names_available(devices, existing)
        is_claim_owner = await broker.claim_unscoped_topics()
        await broker.set_unscoped_access(is_claim_owner)
        await repository.save_unscoped_access(is_claim_owner)
        await repository.invalidate_accounts(devices)
        await broker.grant_accounts(secrets)
    output_secrets(secrets)
    await repository.save_credentials(new_credentials)
    return secrets


async def revoke_devices(
    store: Store, broker: BrokerAccounts | None, devices: Sequence[str]
) -> set[str]:
    """Revoke the secrets of `devices`, and return the devices that had one.

    The store is changed first, so that a broker which crashes is restored without the accounts.
    """
    repository = CredentialRepository(store)
    enrolled = await repository.read_credentials()
    with_account = await broker.find_accounts(devices, enrolled) if broker else set()
    revoked = with_account | (enrolled.keys() & devices)
    if revoked:
        await repository.delete_credentials(list(revoked))
    if broker:
        await broker.revoke_accounts(with_account)
    return revoked


async def request_erasures(
    store: Store, log: EventLog, devices: Sequence[str]
) -> list[ErasureCommand]:
    """Store an erasure command for each of `devices`, append it to `log`, and return them all.

    Raises:
        HubbubError: `log` is not the namespace's log.
    """
    await NamespaceRepository(store).check_log_backend(log.backend)
    requested_ms = SYSTEM_CLOCK.get_time_ms()
    commands = [ErasureCommand(device=device, received_ms=requested_ms) for device in devices]
    await ErasureRepository(store).add_pending(commands)
    await log.append([encode_command(command) for command in commands])
    return commands


async def erase_devices(
    store: Store, log: EventLog, devices: Sequence[str], timeout_s: float
) -> bool:
    """Request the erasure of `devices`, and wait until a processor applies it.

    Returns:
        Whether the public results were also recomputed within `timeout_s`, which may take longer
            under load.

    Raises:
        HubbubError: `log` is not the namespace's log, or no processor applied the commands within
            `timeout_s`. After a timeout they stay pending.
    """
    deadline_s = time.monotonic() + timeout_s
    repository, commands = ErasureRepository(store), await request_erasures(store, log, devices)
    if not await _wait_until(lambda: repository.are_applied(commands), deadline_s):
        raise HubbubError(
            f"the erasure is stored, but no processor applied it within {timeout_s:g} s;"
            " is one running, with the same --kafka, --redis and namespace?"
        )
    return await _wait_until(lambda: is_crowd_stage_caught_up(store), deadline_s)


async def _wait_until(condition: Callable[[], Awaitable[bool]], deadline_s: float) -> bool:
    while not (is_met := await condition()) and time.monotonic() < deadline_s:  # noqa: ASYNC110
        await asyncio.sleep(0.1)
    return is_met
