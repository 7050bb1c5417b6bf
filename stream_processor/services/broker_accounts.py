"""Manages one namespace's accounts on Mosquitto, through its dynamic security plugin.

The broker hashes the secret, and disconnects a phone whose account is deleted or changed. User
names are global, so an account of another namespace is never changed.
"""

import json
import uuid
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

from edge_agent.errors import HubbubError
from edge_agent.mqtt_connection import create_mqtt_client
from stream_processor.messaging.mqtt_session import (
    RESPONSE_TIMEOUT_S,
    MqttSession,
    open_mqtt_session,
)
from stream_processor.messaging.topic_claim import claim_unscoped_topics, read_claim_owner
from stream_processor.services import broker_roles
from stream_processor.services.broker_roles import (
    Client,
    Role,
    get_account_namespace,
    is_phone_account,
)

CONTROL_TOPIC = "$CONTROL/dynamic-security/v1"
MAX_COMMANDS_PER_MESSAGE = 20  # the broker blocks to rewrite its accounts file after each command
IGNORED_ERRORS = (None, "Client not found", "Role not found", "Role already exists")

Command = dict[str, Any]


class BrokerAccounts:
    """A client of the plugin's control API, for one namespace.

    The parameter `enrolled` is always the devices that have a credential in the namespace. Methods
    raise `HubbubError` if the broker rejects a command or does not reply.
    """

    def __init__(self, session: MqttSession, url: str, namespace: str) -> None:
        self._session, self._url, self._namespace = session, url, namespace

    async def check_names_available(
        self, devices: Sequence[str], enrolled: Collection[str]
    ) -> None:
        """Raise `HubbubError` if a name in `devices` is used by another owner's account."""
        clients = await self._get_clients(devices)
        owned = await self._select_owned(clients.values(), enrolled)
        for name, client in clients.items():
            if not is_phone_account(client):
                raise HubbubError(f"the broker's account {name!r} is not a phone's")
            if name not in owned:
                owner = get_account_namespace(client)
                raise HubbubError(
                    f"the broker's account {name!r} belongs to"
                    f" {f'namespace {owner!r}' if owner else 'another namespace'};"
                    " namespaces on one broker need distinct device names"
                )

    async def claim_unscoped_topics(self) -> bool:
        """Claim the unscoped topics if no namespace has; return whether they feed this one."""
        return await claim_unscoped_topics(self._url, self._namespace)

    async def set_unscoped_access(self, is_allowed: bool) -> None:
        """Create or update the namespace's role, which must exist before any of its accounts."""
        expected = broker_roles.build_namespace_role(self._namespace, allow_unscoped=is_allowed)
        (reply,) = await self._execute_commands(
            [{"command": "getRole", "rolename": expected["rolename"]}]
        )
        # Modifying a role disconnects all its clients.
        if "data" not in reply or bool(reply["data"]["role"]["acls"]) != bool(expected["acls"]):
            await self._put_roles([expected])

    async def grant_accounts(self, secrets: Mapping[str, str]) -> None:
        """Create accounts or replace their secrets, after `check_names_available`."""
        logins = {device: {"password": secret} for device, secret in secrets.items()}
        await self._put_clients(logins, await self._get_clients(list(secrets)))

    async def upgrade_accounts(self, enrolled: Collection[str]) -> None:
        """Give the namespace's roles to the `enrolled` accounts of release 0.1.0."""
        clients = {
            client["username"]: client
            for client in await self._list_clients()
            if client["username"] in enrolled
            and is_phone_account(client)
            and get_account_namespace(client) is None
        }
        await self._put_clients({device: {} for device in clients}, clients)

    async def find_accounts(self, devices: Sequence[str], enrolled: Collection[str]) -> set[str]:
        """Return those of `devices` that have an account in the namespace."""
        return await self._select_owned((await self._get_clients(devices)).values(), enrolled)

    async def revoke_accounts(self, devices: Collection[str]) -> None:
        """Delete the accounts of `devices`, which `find_accounts` has returned."""
        await self._execute_commands(
            [{"command": "deleteClient", "username": device} for device in devices]
        )
        await self._delete_roles(broker_roles.DEVICE_ROLE_PREFIX + device for device in devices)

    async def revoke_all_accounts(self, enrolled: Collection[str]) -> int:
        """Delete every account and role of the namespace, and return the number of accounts."""
        devices = await self._select_owned(await self._list_clients(), enrolled)
        await self.revoke_accounts(devices)
        await self._delete_roles([broker_roles.NAMESPACE_ROLE_PREFIX + self._namespace])
        return len(devices)

    async def _select_owned(self, clients: Iterable[Client], enrolled: Collection[str]) -> set[str]:
        owners = {
            client["username"]: get_account_namespace(client)
            for client in filter(is_phone_account, clients)
        }
        owned = {device for device, owner in owners.items() if owner == self._namespace}
        # An account of release 0.1.0 has only unscoped topics, so by default it is their owner's.
        unassigned = {device for device, owner in owners.items() if owner is None}
        if unassigned and await read_claim_owner(self._url) != self._namespace:
            unassigned.intersection_update(enrolled)
        return owned | unassigned

    async def _get_clients(self, devices: Sequence[str]) -> dict[str, Client]:
        replies = await self._execute_commands(
            [{"command": "getClient", "username": name} for name in devices]
        )
        clients = [reply["data"]["client"] for reply in replies if "data" in reply]
        return {client["username"]: client for client in clients}

    async def _list_clients(self) -> list[Client]:
        (reply,) = await self._execute_commands([{"command": "listClients", "verbose": True}])
        return list(reply["data"]["clients"])

    async def _put_clients(
        self, fields_by_device: Mapping[str, Mapping[str, str]], existing: Mapping[str, Client]
    ) -> None:
        await self._put_roles(
            [broker_roles.build_device_role(self._namespace, name) for name in fields_by_device]
        )
        commands = []
        for device, fields in fields_by_device.items():
            client = existing.get(device, {"username": device})
            roles = broker_roles.build_role_assignments(self._namespace, client)
            command = "modifyClient" if device in existing else "createClient"
            commands.append({"command": command, "username": device, "roles": roles, **fields})
        await self._execute_commands(commands)

    async def _put_roles(self, roles: Sequence[Role]) -> None:
        replies = await self._execute_commands(
            [{"command": "createRole", **role} for role in roles]
        )
        existing = [role for role, reply in zip(roles, replies, strict=True) if "error" in reply]
        await self._execute_commands([{"command": "modifyRole", **role} for role in existing])

    async def _delete_roles(self, role_names: Iterable[str]) -> None:
        await self._execute_commands(
            [{"command": "deleteRole", "rolename": name} for name in role_names]
        )

    async def _execute_commands(self, commands: Sequence[Command]) -> list[dict[str, Any]]:
        replies = []
        for start in range(0, len(commands), MAX_COMMANDS_PER_MESSAGE):
            replies += await self._send_request(commands[start : start + MAX_COMMANDS_PER_MESSAGE])
        for reply in replies:
            if reply.get("error") not in IGNORED_ERRORS:
                raise HubbubError(f"the broker refused {reply['command']}: {reply['error']}")
        return replies

    async def _send_request(self, commands: Sequence[Command]) -> list[dict[str, Any]]:
        correlation_id = uuid.uuid4().hex  # every administrator receives every reply
        correlated_commands = [
            {**command, "correlationData": correlation_id} for command in commands
        ]
        self._session.publish(
            CONTROL_TOPIC, json.dumps({"commands": correlated_commands}, ensure_ascii=False)
        )
        while messages := await self._session.receive_messages(RESPONSE_TIMEOUT_S):
            for message in messages:
                self._session.acknowledge_message(message)
                replies: list[dict[str, Any]] = json.loads(message.payload)["responses"]
                if replies and replies[0].get("correlationData") == correlation_id:
                    return replies
        raise _build_permission_error(self._session)


def _build_permission_error(session: MqttSession) -> HubbubError:
    return HubbubError(
        f"{session.name} does not let this account manage others through the dynamic security"
        " plugin; if you manage its accounts yourself, add --no-broker"
    )


def has_accounts(url: str) -> bool:
    """Return whether the broker `url` has a user name, which implies a broker with accounts."""
    return bool(create_mqtt_client(url, "").username)


@asynccontextmanager
async def open_accounts(url: str, namespace: str) -> AsyncIterator[BrokerAccounts | None]:
    """Connect to the broker at `url`, and yield the accounts of `namespace`.

    Yields None if `url` has no user name.

    Raises:
        HubbubError: The broker is unreachable, or the user may not manage accounts.
    """
    if not has_accounts(url):
        yield None
        return
    session = await open_mqtt_session(url)
    try:
        if await session.subscribe([f"{CONTROL_TOPIC}/response"]):
            raise _build_permission_error(session)
        yield BrokerAccounts(session, url, namespace)
    finally:
        session.close()
