"""Options of the commands that read or write files. Apply the decorators below `pass_settings`."""

import functools
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import click

from edge_agent.errors import HubbubError
lazy from stream_processor.formats import ReadOptions, read_batches
lazy from stream_processor.formats.timezones import find_recording_timezone
lazy from stream_processor.model.time_range import TimeRange
lazy from stream_processor.settings import Settings
lazy from stream_processor.settings.timezone import apply_default_timezone, has_timezone

type Command = Callable[..., None]


def _parse_columns(
    ctx: click.Context, option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str]:
    columns = {}
    for pair in pairs:
        field, separator, header = pair.partition("=")
        if not separator:
            raise click.BadParameter(f"{pair!r} is not FIELD=HEADER")
        columns[field.strip().lower()] = header.strip()
    return columns


def parse_datetime(text: str, timezone: str) -> datetime:
    """Parse an ISO 8601 date or time, which is in the IANA zone `timezone` if it has no offset.

    Raises:
        HubbubError: `text` is not in ISO 8601 format.
    """
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise HubbubError(f"{text!r} is not like 2026-03-04 or 2026-03-04T18:30") from None
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=ZoneInfo(timezone))


def show_inferred_timezone(timezone: str) -> None:
    click.echo(f"Time zone: {timezone}, from the positions (see the setting timezone).", err=True)


def add_read_options(function: Command) -> Command:
    """Add the options that a command receives as `options`, a `ReadOptions`.

    If `timezone` is unset, it is taken from the recordings in the argument `paths` or `path`.
    """

    @click.option("--device", metavar="NAME", help="Assign every sample to this device.")
    @click.option(
        "--column",
        "columns",
        multiple=True,
        metavar="FIELD=HEADER",
        callback=_parse_columns,
        help="Read a field from this column, as in time=recorded_at; FIELD= ignores it.",
    )
    @click.option(
        "--date-order",
        type=click.Choice(["dmy", "mdy"]),
        help="Whether 03/04/2026 has the day or the month first.",
    )
    @click.option(
        "--encoding",
        metavar="NAME",
        help="The encoding of tables that are not UTF-8, such as cp1252.",
    )
    @click.option(
        "--input-timezone",
        metavar="ZONE",
        help="The zone of the input's times without an offset, if it is not that of the results.",
    )
    @functools.wraps(function)
    def command(settings: Settings, **arguments: Any) -> None:
        names = ("device", "columns", "date_order", "input_timezone")
        values = {name: arguments.pop(name) for name in names}
        encoding = arguments.pop("encoding") or ReadOptions.encoding
        options = ReadOptions(settings.timezone, encoding=encoding, **values)
        paths = arguments.get("paths") or [arguments.get("path")]
        timezone = None
        # A pipe cannot be read twice.
        if not has_timezone(settings) and all(path and not path.is_fifo() for path in paths):
            timezone = find_recording_timezone(read_batches(paths, options))
        settings = apply_default_timezone(settings, timezone)
        function(
            settings=settings, options=replace(options, timezone=settings.timezone), **arguments
        )
        if timezone:
            show_inferred_timezone(timezone)

    return command


def add_period_options(function: Command) -> Command:
    """Add the options that a command receives as `period`. Naive times are in `timezone`."""

    @click.option("--from", "start", metavar="TIME", help="Include results from this date or time.")
    @click.option("--to", "end", metavar="TIME", help="Include results before this date or time.")
    @functools.wraps(function)
    def command(settings: Settings, start: str | None, end: str | None, **arguments: Any) -> None:
        click.get_current_context().meta["period"] = {"start_ms": start, "end_ms": end}
        function(settings=settings, period=parse_period(settings.timezone), **arguments)

    return command


def parse_period(timezone: str) -> TimeRange:
    """Return the command's period. One that reads a namespace calls this with that one's zone."""
    texts = click.get_current_context().meta["period"]
    bounds = {
        name: round(parse_datetime(text, timezone).timestamp() * 1000)
        for name, text in texts.items()
        if text is not None
    }
    period = TimeRange(**bounds)
    if period.end_ms <= period.start_ms:
        raise click.UsageError("--to must be later than --from; the end time is exclusive")
    return period
