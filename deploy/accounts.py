"""Rebuilds Mosquitto's accounts file before each start of the broker.

The dynamic security plugin overwrites the file in place, so a crash can leave it empty or
truncated. Its control API accepts no password hash, so only a stopped broker can be restored.

1. Read the file, or the complete accounts in a damaged one.
2. Import into Redis each phone's hash that Redis lacks, unless the account is marked invalid.
3. Write the operator and the phones in Redis. Other accounts, roles and groups are preserved.

Usage, with the operator's environment: `python -m deploy.accounts FILE`
"""

import asyncio
import json
import logging
import re
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from deploy.files import write_atomically
from deploy.servers import Mosquitto
from edge_agent.errors import HubbubError
from edge_agent.mqtt_connection import create_mqtt_client
from stream_processor.runtime.errors import ServiceUnavailableError
from stream_processor.runtime.retry import retry_while_unavailable
from stream_processor.services import broker_roles
from stream_processor.services.broker_accounts import CONTROL_TOPIC
from stream_processor.services.broker_roles import Client, get_account_namespace, is_phone_account
from stream_processor.settings import Settings, load_settings
from stream_processor.storage.base import Store
from stream_processor.storage.redis import find_namespaces_with_credentials, open_store
from stream_processor.storage.repositories.credentials import (
    BrokerHash,
    Credential,
    CredentialRepository,
)

OPERATOR = "hubbub-operator"
DEFAULT_ACL_ACCESS = {
    "publishClientSend": False,
    "publishClientReceive": False,
    "subscribe": False,
    "unsubscribe": True,
}

AccountsDocument = dict[str, Any]  # the content of the accounts file

logger = logging.getLogger(__name__)


class RestoringMosquitto(Mosquitto):
    """A broker that restores `accounts_path` at each start, as the operator of `settings`."""

    def __init__(
        self, accounts_path: Path, settings: Settings, port: int, config: str, host: str
    ) -> None:
        super().__init__(accounts_path.parent, port, config, host)
        self._accounts_path, self._settings = accounts_path, settings

    def start(self) -> None:
        with ThreadPoolExecutor(1) as executor:  # the calling thread may run an event loop
            restoration = restore_accounts(self._accounts_path, self._settings, wait=False)
            executor.submit(asyncio.run, restoration).result()
        super().start()


async def restore_accounts(path: Path, settings: Settings, *, wait: bool) -> None:
    """Rebuild the accounts file at `path` from its readable content and from Redis.

    If Redis is unavailable, only the file's accounts are written, unless `wait` is true and the
    file is damaged: then the call waits for Redis.
    """
    document, is_intact = _read_accounts_file(path)
    if not is_intact:
        logger.warning("%s is missing or damaged; restoring the accounts from Redis", path)
    try:
        if wait and not is_intact:
            document = await retry_while_unavailable(
                lambda: _merge_stored_accounts(document, settings)
            )
        else:
            document = await _merge_stored_accounts(document, settings)
    except ServiceUnavailableError as error:
        logger.warning("%s; phones' accounts are restored at the broker's next start", error)
    write_accounts_file(path, document, create_mqtt_client(settings.mqtt, "").password or "")


def write_accounts_file(path: Path, document: AccountsDocument, operator_secret: str) -> None:
    """Write `document` with the operator's account and role added or replaced."""
    topics = ["hubbub/#", broker_roles.OWNTRACKS_FILTER, f"{CONTROL_TOPIC}/#"]
    operator = {
        "username": OPERATOR,
        **BrokerHash.from_secret(operator_secret).model_dump(),
        "roles": [{"rolename": OPERATOR}],
    }
    clients = [client for client in document.get("clients", []) if client["username"] != OPERATOR]
    roles = [role for role in document.get("roles", []) if role["rolename"] != OPERATOR]
    updated = {
        "clients": [operator, *clients],
        "roles": [broker_roles.build_role(OPERATOR, topics, [*topics, "$SYS/#"]), *roles],
    }
    content = {"defaultACLAccess": DEFAULT_ACL_ACCESS} | document | updated
    write_atomically(path, json.dumps(content, ensure_ascii=False))


def _read_accounts_file(path: Path) -> tuple[AccountsDocument, bool]:
    """Return the readable content of the file at `path`, and whether the file is intact."""
    text = path.read_text("utf-8", errors="replace") if path.exists() else ""
    with suppress(ValueError):
        if isinstance(document := json.loads(text), dict) and document.get("clients"):
            return document, True
    clients = []
    for match in re.finditer(r'\{\s*"username"', text):
        with suppress(ValueError):
            clients.append(json.JSONDecoder().raw_decode(text, match.start())[0])
    return {"clients": list(filter(is_phone_account, clients))}, False


async def _merge_stored_accounts(
    document: AccountsDocument, settings: Settings
) -> AccountsDocument:
    """Return `document` with the phones' accounts and roles reconciled with Redis."""
    clients = {client["username"]: client for client in document["clients"]}
    phones = {name: client for name, client in clients.items() if is_phone_account(client)}
    roles = {
        role["rolename"]: role
        for role in document.get("roles", [])
        if not role["rolename"].startswith(broker_roles.DEVICE_ROLE_PREFIX)
    }
    namespaces = {settings.namespace, *filter(None, map(get_account_namespace, phones.values()))}
    namespaces |= await find_namespaces_with_credentials(settings)
    async with AsyncExitStack() as stack:
        stores = {
            name: await stack.enter_async_context(
                open_store(settings.model_copy(update={"namespace": name}))
            )
            for name in sorted(namespaces, key=lambda name: (name != settings.namespace, name))
        }
        owners = await _find_owners(phones, stores, settings.namespace)
        for namespace, store in stores.items():
            owned = {name: phones[name] for name, owner in owners.items() if owner == namespace}
            for device in owned:
                del clients[device]
            accounts = await _reconcile_namespace(store, owned)
            for device, client in accounts.items():
                if device in clients:
                    logger.warning(
                        "Device %r of namespace %r has no account: the user name is in use",
                        device,
                        namespace,
                    )
                    continue
                assignments = broker_roles.build_role_assignments(namespace, client)
                clients[device] = client | {"roles": assignments}
                role = broker_roles.build_device_role(namespace, device)
                roles[role["rolename"]] = role
            if accounts:
                allow_unscoped = await CredentialRepository(store).read_unscoped_access()
                if allow_unscoped is None:
                    allow_unscoped = namespace == settings.namespace
                role = broker_roles.build_namespace_role(namespace, allow_unscoped=allow_unscoped)
                roles.setdefault(role["rolename"], role)
    return document | {"clients": list(clients.values()), "roles": list(roles.values())}


async def _find_owners(
    phones: dict[str, Client], stores: Mapping[str, Store], default_namespace: str
) -> dict[str, str]:
    """Return each account's namespace. An unassigned one gets the first that has its device."""
    owners = {name: get_account_namespace(client) for name, client in phones.items()}
    for namespace, store in stores.items():
        unassigned = [name for name, owner in owners.items() if owner is None]
        repository = CredentialRepository(store)
        enrolled = (await repository.read_credentials()).keys() & unassigned
        invalid = await repository.find_invalid_accounts(unassigned)
        owners |= dict.fromkeys(enrolled | invalid, namespace)
    return {name: owner or default_namespace for name, owner in owners.items()}


async def _reconcile_namespace(store: Store, clients: dict[str, Client]) -> dict[str, Client]:
    """Import the hashes of `clients` that `store` lacks, and return the valid accounts."""
    repository = CredentialRepository(store)
    imported_at = datetime.now(UTC).replace(microsecond=0)
    while True:
        revision = await repository.read_revision()
        stored = await repository.read_credentials()
        invalid = await repository.find_invalid_accounts(list(clients))
        imported = {}
        for device in clients.keys() - invalid:
            credential = stored.get(device)
            if credential is None or credential.broker_hash is None:
                with suppress(ValidationError):  # an account without a password has no hash
                    imported[device] = Credential(
                        sha256=credential.sha256 if credential else None,
                        added=credential.added if credential else imported_at,
                        broker_hash=BrokerHash.model_validate(clients[device]),
                    )
        if not imported or await repository.save_credentials(imported, revision):
            break
    accounts = {device: client for device, client in clients.items() if device not in invalid}
    for device, credential in stored.items():
        if credential.broker_hash:
            client = clients.get(device, {"username": device})
            accounts[device] = client | credential.broker_hash.model_dump()
    expected = {device for device, credential in stored.items() if not credential.is_invited}
    if without_account := sorted(expected - accounts.keys()):
        logger.warning(
            "These devices have a secret for HTTP only; `hubbub device add --replace` gives them"
            " a broker account: %s",
            ", ".join(without_account),
        )
    return accounts


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    try:
        asyncio.run(restore_accounts(Path(sys.argv[1]), load_settings(), wait=True))
    except HubbubError as error:
        sys.exit(f"Error: {error}")
