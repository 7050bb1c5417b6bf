"""The `hubbub invite` commands: create, list and revoke."""

import json
from collections.abc import Awaitable, Callable
lazy import asyncio

import click

from edge_agent.errors import HubbubError
from edge_agent.limits import DEFAULT_INVITATION_DAYS, MAX_INVITATION_DAYS
from hubbub.options import add_settings_options, pass_settings
from hubbub.param_types import FiniteFloatRange
lazy from stream_processor.services.invitations import InvitationService
lazy from stream_processor.settings import Settings
lazy from stream_processor.storage.redis import open_store

DEFAULT_URL = "http://127.0.0.1:8000"


@click.group()
@add_settings_options
def command() -> None:
    """Invite volunteers to the sensing page. The operator's view prints QR codes too.

    \b
    Examples:
      hubbub invite create --count 30 --set web.public_url=https://noise.example.org
      hubbub invite list
      hubbub invite revoke phone-3fa2c19e
    """


@command.command("create")
@click.option("--count", default=1, show_default=True, type=click.IntRange(1, 10_000))
@click.option(
    "--valid-days",
    default=DEFAULT_INVITATION_DAYS,
    show_default=True,
    type=FiniteFloatRange(0, MAX_INVITATION_DAYS, min_open=True),
    help="Days until an unused invitation expires.",
)
@pass_settings("mqtt", "kafka", "redis")
def create_invitations(settings: Settings, count: int, valid_days: float) -> None:
    """Print each new single-use invitation, only once, as a line of JSON.

    \b
    Example:
      hubbub invite create --count 30 > invitations.jsonl
    """
    for invitation in _run_with_service(
        settings, lambda service: service.create_invitations(count, valid_days, DEFAULT_URL)
    ):
        click.echo(json.dumps(invitation))
    if not settings.web.public_url:
        click.echo(
            f"The URLs start with {DEFAULT_URL}, which works only on the server itself."
            " For phones, set web.public_url to the dashboard's HTTPS address.",
            err=True,
        )


@command.command("list")
@pass_settings("mqtt", "kafka", "redis")
def list_invitations(settings: Settings) -> None:
    """Print each invitation's device name and state, as a line of JSON.

    \b
    Example:
      hubbub invite list
    """
    for invitation in _run_with_service(settings, lambda service: service.list_invitations()):
        click.echo(json.dumps(invitation))


@command.command("revoke")
@click.argument("devices", nargs=-1, required=True, metavar="DEVICE...")
@pass_settings("mqtt", "kafka", "redis")
def revoke_invitations(settings: Settings, devices: tuple[str, ...]) -> None:
    """Revoke unused invitations, by their device names.

    \b
    Example:
      hubbub invite revoke phone-3fa2c19e
    """
    revoked = _run_with_service(settings, lambda service: service.revoke_invitations(devices))
    click.echo(f"Revoked {len(revoked)}.")
    if unknown := sorted(set(devices) - revoked):
        raise HubbubError(
            f"there is no unused invitation for {', '.join(map(repr, unknown))};"
            " `hubbub device revoke` revokes a phone that has joined"
        )


def _run_with_service[Result](
    settings: Settings, action: Callable[[InvitationService], Awaitable[Result]]
) -> Result:
    async def run_action() -> Result:
        async with open_store(settings) as store:
            return await action(InvitationService(store, settings.web))

    return asyncio.run(run_action())
