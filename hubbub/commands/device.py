"""The `hubbub device` commands: add, list, revoke and erase."""

import functools
import json
from collections.abc import Callable, Coroutine, Mapping
from contextlib import AsyncExitStack
from typing import Any, TextIO
lazy import asyncio

import click

from edge_agent.errors import HubbubError
from hubbub.options import add_settings_options, pass_settings
from hubbub.param_types import FiniteFloatRange
lazy from edge_agent.schema import is_valid_device_name
lazy from stream_processor.app.connections import open_log
lazy from stream_processor.messaging.retained_messages import delete_device_messages
lazy from stream_processor.services import enrollment
lazy from stream_processor.services.broker_accounts import (
    BrokerAccounts,
    has_accounts,
    open_accounts,
)
lazy from stream_processor.services.known_devices import find_known_devices
lazy from stream_processor.settings import Settings
lazy from stream_processor.storage.base import Store
lazy from stream_processor.storage.redis import open_store
lazy from stream_processor.storage.repositories.credentials import CredentialRepository


@click.group()
@add_settings_options
def command() -> None:
    """Manage phones' credentials and data.

    \b
    Examples:
      hubbub device add ana ben
      hubbub device add --from volunteers.txt > secrets.jsonl
      hubbub device list
      hubbub device revoke ben
      hubbub device erase ben
    """


# This is not a dataclass, which would evaluate its annotations and so load the lazy imports.
class DeviceContext:
    """A subcommand's connections, and the `errors` that it reports when it exits."""

    def __init__(
        self, settings: Settings, store: Store, use_broker: bool, exit_stack: AsyncExitStack
    ) -> None:
        self.settings, self.store, self.use_broker = settings, store, use_broker
        self.exit_stack = exit_stack
        self.errors: list[str] = []

    async def open_accounts(self) -> BrokerAccounts | None:
        if not self.use_broker:
            return None
        accounts = open_accounts(self.settings.mqtt, self.settings.namespace)
        return await self.exit_stack.enter_async_context(accounts)

    async def delete_retained_messages(self, devices: list[str]) -> set[str]:
        """Delete the retained messages of `devices`, and return the devices that had any.

        A failure is an error if the broker has accounts, and otherwise only a warning.
        """
        if not self.use_broker:
            return set()
        try:
            return await delete_device_messages(
                self.settings.mqtt, self.settings.namespace, devices
            )
        except HubbubError as error:
            message = f"{error}. Any retained positions and tasks were not deleted."
            if has_accounts(self.settings.mqtt):
                self.errors.append(message)
            else:
                click.echo(message, err=True)
            return set()

    def report_unknown(self, problem: str, devices: list[str], known: set[str]) -> None:
        """Add an error that states `problem` for the `devices` that are not in `known`."""
        if unknown := [device for device in devices if device not in known]:
            names = ", ".join(map(repr, unknown))
            self.errors.append(f"namespace {self.settings.namespace!r} has {problem} {names}")


def with_device_context(function: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., None]:
    """Convert a coroutine that takes a `DeviceContext` and device names to a click callback."""

    @click.argument("names", nargs=-1, metavar="DEVICE...")
    @click.option(
        "--from",
        "file",
        type=click.File(encoding="utf-8-sig"),
        help="A file with one name per line.",
    )
    @click.option("--no-broker", is_flag=True, help="Do not change the broker or its accounts.")
    @pass_settings("mqtt", "kafka", "redis")
    @functools.wraps(function)
    def run_command(
        settings: Settings, names: tuple[str], file: TextIO | None, no_broker: bool, **options: Any
    ) -> None:
        devices = list(dict.fromkeys([*names, *filter(None, map(str.strip, file or []))]))
        if not devices:
            raise click.UsageError("Name at least one device.")

        async def call_function() -> None:
            async with open_store(settings) as store, AsyncExitStack() as exit_stack:
                context = DeviceContext(settings, store, not no_broker, exit_stack)
                try:
                    await function(context, devices, **options)
                except HubbubError as error:
                    context.errors.append(str(error))
            if context.errors:
                raise HubbubError("\n".join(context.errors))

        asyncio.run(call_function())

    return run_command


@command.command("add")
@click.option("--replace", is_flag=True, help="Give a new secret to a device that has one.")
@with_device_context
async def add_devices(context: DeviceContext, devices: list[str], replace: bool) -> None:
    """Give each device a secret, printed only once as a line of JSON.

    A phone logs in to the broker, and to the HTTP routes, with its name and its secret.
    If the command is interrupted, run it again: it prints every device's secret.

    \b
    Examples:
      hubbub device add ana
      hubbub device add --from volunteers.txt > secrets.jsonl
    """

    def print_secrets(secrets: Mapping[str, str]) -> None:
        for device, secret in secrets.items():
            click.echo(json.dumps({"device": device, "secret": secret}, ensure_ascii=False))

    broker = await context.open_accounts()
    await enrollment.add_devices(
        context.store, broker, devices, replace=replace, output_secrets=print_secrets
    )
    if broker is None:
        click.echo("No broker account was created: the secrets are valid for HTTP only.", err=True)


@command.command("revoke")
@with_device_context
async def revoke_devices(context: DeviceContext, devices: list[str]) -> None:
    """Revoke each device's secret and disconnect it. Its data is kept.

    \b
    Example:
      hubbub device revoke ben
    """
    valid_names = list(filter(is_valid_device_name, devices))
    try:
        broker = await context.open_accounts()
    except HubbubError as error:
        broker = None
        context.errors.append(f"{error}. No account was deleted on the broker.")
    if revoked := await enrollment.revoke_devices(context.store, broker, valid_names):
        scope = "on the broker and for HTTP" if broker else "for HTTP only"
        click.echo(f"Revoked {len(revoked)} {scope}.")
    context.report_unknown("no secret to revoke for", devices, revoked)
    if with_messages := await context.delete_retained_messages(valid_names):
        click.echo(f"Deleted the retained messages of {len(with_messages)}.")


@command.command("erase")
@click.option(
    "--timeout",
    "timeout_s",
    type=FiniteFloatRange(0),
    default=60,
    show_default=True,
    help="Seconds to wait for the processors.",
)
@with_device_context
async def erase_devices(context: DeviceContext, devices: list[str], timeout_s: float) -> None:
    """Permanently delete each device's samples and results. Its secret stays valid.

    \b
    Example:
      hubbub device erase ben
    """
    valid_names = list(filter(is_valid_device_name, devices))
    async with open_log(context.settings) as log:
        known = await find_known_devices(context.store, log, valid_names)
        known |= await context.delete_retained_messages(valid_names)
        context.report_unknown("no device named", devices, known)
        if not known:
            return
        if not await enrollment.erase_devices(context.store, log, sorted(known), timeout_s):
            click.echo("The public results are still being recomputed.", err=True)
    click.echo(f"Erased {len(known)}. To stop new samples too, use `hubbub device revoke`.")


@command.command("list")
@pass_settings("mqtt", "kafka", "redis")
def list_devices(settings: Settings) -> None:
    """Print each device that has a secret, as a line of JSON.

    \b
    Example:
      hubbub device list --redis redis://localhost
    """

    async def print_devices() -> None:
        async with open_store(settings) as store:
            for device, credential in (
                await CredentialRepository(store).read_credentials()
            ).items():
                row = {"device": device, "added": credential.added.isoformat()}
                click.echo(json.dumps(row, ensure_ascii=False))

    asyncio.run(print_devices())
