"""Converts wall-clock times to Unix milliseconds, through the changes of daylight saving time."""

import re
from functools import cache
from zoneinfo import available_timezones

import polars as pl

from stream_processor.model.localtime import DAY_MS, HOUR_MS

MAX_TIME_MS = 8e12  # later than any valid time, and representable in every library
CONTEXT_ROWS = 10_000
_OFFSET_PATTERN = re.compile(r"(?:UTC|GMT)? ?([-+])(0?\d|1[0-4])(?::?([0-5]\d))?")
_WALL, _IS_REPEATED = pl.col("wall"), pl.col("is_repeated")


class WallTimeLocalizer:
    """Localizes the consecutive blocks of one file, whose rows may be oldest or newest first."""

    def __init__(self, timezone: str) -> None:
        self._timezone = timezone
        # The last rows of earlier blocks, because a block may end in or near a repeated hour.
        self._context = pl.DataFrame(
            schema={"wall": pl.Int64, "device": pl.String, "is_repeated": pl.Boolean}
        )

    def localize_times(self, wall_ms: pl.Series, devices: pl.Series | None) -> pl.Series:
        """Return `wall_ms` as Unix milliseconds. `devices` separates the tracks."""
        if self._timezone == "UTC":
            return wall_ms
        table = pl.DataFrame({"wall": wall_ms, "device": "" if devices is None else devices})
        time_ms = table.select(self._apply_timezone(_WALL, "null")).to_series()
        is_unresolved = time_ms.is_null() & wall_ms.is_not_null()
        if not is_unresolved.any():
            self._context = table.tail(CONTEXT_ROWS).with_columns(is_repeated=False)
            return time_ms
        table = table.with_row_index().with_columns(
            earliest=self._apply_timezone(_WALL, "earliest")
        )
        table = table.with_columns(is_repeated=is_unresolved & table["earliest"].is_not_null())
        skipped_hour_ms = self._apply_timezone(_WALL - HOUR_MS, "earliest") + HOUR_MS
        time_ms = table.select(pl.col("earliest").fill_null(skipped_hour_ms)).to_series()
        bounds = table.filter(_IS_REPEATED).group_by(_WALL // DAY_MS)
        rows = pl.concat([self._context, table], how="diagonal")
        windows = [
            rows.filter(_WALL.is_between(start_ms - HOUR_MS, end_ms + HOUR_MS))
            for _, start_ms, end_ms in bounds.agg(start=_WALL.min(), end=_WALL.max()).iter_rows()
        ]
        for window in windows:
            second = window.filter(_is_second_occurrence().over("device")).drop_nulls("index")
            time_ms.scatter(
                second["index"], second.select(self._apply_timezone(_WALL, "latest"))[:, 0]
            )
        self._context = pl.concat([rows.clear(), *windows]).select(self._context.columns)
        return time_ms

    def _apply_timezone(self, wall: pl.Expr, ambiguous: str) -> pl.Expr:
        clock = wall.clip(0, int(MAX_TIME_MS)).cast(pl.Datetime("ms"))
        zoned = clock.dt.replace_time_zone(
            self._timezone, ambiguous=pl.lit(ambiguous), non_existent="null"
        )
        return zoned.cast(pl.Int64)


def localize_in_zones(wall_ms: pl.Series, devices: pl.Series | None, zones: pl.Series) -> pl.Series:
    """Return `wall_ms` as Unix milliseconds in each row's zone, or null if that is unknown."""
    time_ms = wall_ms.clear(len(wall_ms))
    rows = zones.cast(pl.String).str.strip_chars().to_frame("zone").with_row_index().drop_nulls()
    for zone, indexes in rows.group_by("zone").agg("index").iter_rows():
        if offset := _OFFSET_PATTERN.fullmatch(zone):
            sign, hours, minutes = offset.groups("0")
            offset_ms = int(f"{sign}{int(hours) * 60 + int(minutes)}") * 60_000
            time_ms.scatter(indexes, wall_ms.gather(indexes) - offset_ms)
        elif zone in _list_timezones():
            zone_devices = None if devices is None else devices.gather(indexes)
            localizer = WallTimeLocalizer(zone)
            time_ms.scatter(
                indexes, localizer.localize_times(wall_ms.gather(indexes), zone_devices)
            )
    return time_ms


@cache
def _list_timezones() -> set[str]:
    return available_timezones() - {"Factory", "localtime"}


def _is_second_occurrence() -> pl.Expr:
    """Return whether each of a track's rows around a repeated hour is in its second occurrence.

    The occurrences meet at the track's only step against its direction. Without such a step, the
    rows are in the second occurrence if the track continues after the hour but not before it.
    """
    is_ascending = _WALL.diff().sign().sum() >= 0
    repeated = pl.when(_IS_REPEATED).then(_WALL)
    step_ms = repeated - repeated.forward_fill().shift()
    is_reversal = (
        pl.when(is_ascending).then(step_ms < 0).otherwise(step_ms > 0)
        | (step_ms == 0) & (_IS_REPEATED.sum() == 2)
    ).fill_null(False)
    continues_after = (_WALL.max() > repeated.max()) & (_WALL.min() == repeated.min())
    return _IS_REPEATED & (
        pl.when(is_reversal.sum() == 1)
        .then((is_reversal.cum_sum() > 0) == is_ascending)
        .otherwise(continues_after)
    )
