"""The options that select settings and servers, shared by most commands."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import click

lazy from stream_processor.settings import load_settings

Function = TypeVar("Function", bound=Callable[..., Any])

SERVER_HELP = {
    "mqtt": "The broker, as mqtt[s]://user:password@host:port.",
    "kafka": "Kafka, as HOST:PORT or kafka[s]://user:password@host:port.",
    "redis": "Redis, as redis[s]://user:password@host:port/db.",
}


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Split each KEY=VALUE. Raises `click.BadParameter` if one has no separator sign."""
    values = {}
    for assignment in assignments:
        key, separator, value = assignment.partition("=")
        if not separator:
            raise click.BadParameter(f"{assignment!r} is not KEY=VALUE")
        values[key.strip()] = value.strip()
    return values


def _store_option(ctx: click.Context, option: click.Parameter, value: Any) -> None:
    """Store an option's `value` in `ctx.meta`, which a group shares with its subcommands."""
    overrides = ctx.meta.setdefault("overrides", {})
    if option.name == "set":
        overrides.update(parse_assignments(value))
    elif value is not None:
        (ctx.meta if option.name == "config" else overrides)[str(option.name)] = value


def _create_settings_option(*names: str, **attributes: Any) -> Callable[[Function], Function]:
    return click.option(*names, callback=_store_option, expose_value=False, **attributes)


def add_settings_options[Function: Callable[..., Any]](function: Function) -> Function:
    """Add `--set` and `--config`, which are accepted before or after a subcommand."""
    config_option = _create_settings_option(
        "--config",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="The settings file.  [default: hubbub.toml]",
    )
    set_option = _create_settings_option(
        "--set", multiple=True, metavar="KEY=VALUE", help="Override a setting."
    )
    return set_option(config_option(function))


def pass_settings(*servers: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return a decorator that loads the settings and passes them to a command as `settings`.

    Args:
        servers: The keys of `SERVER_HELP` for which the command gets a URL option.
    """

    def add_options(function: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(function)
        def command(**arguments: Any) -> None:
            meta = click.get_current_context().meta
            function(settings=load_settings(meta["overrides"], meta.get("config")), **arguments)

        decorated: Callable[..., None] = add_settings_options(command)
        for server in reversed(servers):
            option = _create_settings_option(f"--{server}", metavar="URL", help=SERVER_HELP[server])
            decorated = option(decorated)
        return decorated

    return add_options


def is_server_option_given(server: str) -> bool:
    """Return whether the command line, not a file or a variable, sets the URL of `server`."""
    return server in click.get_current_context().meta["overrides"]
