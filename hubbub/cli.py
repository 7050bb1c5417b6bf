"""The `hubbub` command, which dispatches to a subcommand and reports errors without a traceback."""

import atexit
import gc
import logging
import pkgutil
import sys
from importlib import import_module

import click

from edge_agent.errors import HubbubError
from hubbub.options import add_settings_options

INTERRUPTED_EXIT_CODE = 130


class ModuleGroup(click.Group):
    """A group with one subcommand for each module of `package`. Each module defines `command`."""

    package = "hubbub.commands"

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [
            module.name for module in pkgutil.iter_modules(import_module(self.package).__path__)
        ]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"{self.package}.{cmd_name}").command
        command.name = cmd_name
        return command


@click.group(cls=ModuleGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hubbub")
@add_settings_options
def hubbub() -> None:
    """Map a city's noise levels and points of interest live, from crowdsourced phone samples.

    \b
    Examples:
      hubbub demo
      hubbub replay my-phone.gpx --out results
      hubbub serve --mqtt mqtt://localhost --redis redis://localhost
    """


def configure_gc() -> None:
    """Run the garbage collector less often, and skip its final collection at exit.

    Imports and batches allocate many small objects, and a full collection traverses the objects
    of every imported library.
    """
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def main() -> None:
    """Run the command line, and exit with the command's status."""
    configure_gc()
    logging.basicConfig(format="%(message)s", level=logging.CRITICAL)
    for package in ("edge_agent", "hubbub", "simulator", "stream_processor"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        sys.exit(hubbub.main(prog_name="hubbub", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        click.echo("Interrupted.", err=True)
        sys.exit(INTERRUPTED_EXIT_CODE)
    except (HubbubError, OSError) as error:
        sys.exit(f"Error: {error}")
