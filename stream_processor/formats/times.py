"""Parses times in many formats to Unix milliseconds. An unparsable time becomes null.

Formats are tried from the most likely to the most general, each on the rows that remain unparsed.
"""

import re
from functools import lru_cache
from typing import NamedTuple, cast

import polars as pl

from edge_agent.errors import HubbubError
from stream_processor.formats import values
from stream_processor.formats.options import DateOrder, ReadOptions
from stream_processor.formats.wall_times import MAX_TIME_MS, WallTimeLocalizer, localize_in_zones
from stream_processor.model.localtime import DAY_MS, HOUR_MS

# Maps each format to whether it includes a UTC offset.
_TIME_FORMATS = {
    # The first three have a fixed width, so polars parses them much faster.
    "%Y-%m-%d %H:%M:%S": False,
    "%Y-%m-%dT%H:%M:%SZ": True,
    "%Y-%m-%dT%H:%M:%S+00:00": True,
    "%+": True,
    "%Y-%m-%dT%H:%M:%S%.f": False,
    "%Y-%m-%d %H:%M:%S%.f": False,
    "%a %b %d %H:%M:%S %z %Y": True,
    "%Y%m%dT%H%M%S%#z": True,
    "%Y%m%dT%H%M%S": False,
}
# The hours east of UTC. Abbreviations with several meanings, such as CST and IST, are absent.
_ZONE_ABBREVIATIONS = {
    **{"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "MEZ": 1},
    **{"MESZ": 2, "EET": 2, "EEST": 3, "MSK": 3, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9},
    **{"AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "EST": -5, "EDT": -4, "MST": -7, "MDT": -6},
    **{"PST": -8, "PDT": -7},
}
# Rewrites other notations to one that `_DATETIME_PATTERN` matches.
_TIME_REWRITES = {
    r"^'| ?[(\[][A-Za-z][^)\]]*[)\]]$": "",  # a spreadsheet's text marker, or a zone's name
    r"^(20\d\d)(\d\d)(\d\d)[ _-]?(\d\d)(\d\d)(\d\d(?:\.\d+)?)$": "$1-$2-$3 $4:$5:$6",
    r"^\w{3} (\w{3} +\d\d?) ([\d:]{8}(?: [A-Z]+)?) (\d{4})$": "$1 $3 $2",  # C's and Java's
}
_COMPACT_TIME_RANGE = (2e13, 2.1e13)  # YYYYMMDDhhmmss, which as Unix milliseconds is after 2600
_DATETIME_PATTERN = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?<a>\d{1,4}|[a-z]{3,9})(?<separator>[-/. ]) ?(?<b>\d\d?|[a-z]{3,9})[-/., ]+(?<c>\d{1,4})"
    r"(?:(?:[T_, ]+| at )(?<hour>\d\d?)[:.h](?<minute>[0-5]\d)"
    r"(?:[:.](?<second>[0-5]\d(?:[.,:]\d+)?))?"
    rf" ?(?<meridiem>[ap]m)? ?(?<zone>{'|'.join(_ZONE_ABBREVIATIONS)})?"
    r"(?:(?<sign>[-+])(?<hours_east>[01]?\d)(?::?(?<minutes_east>[0-5]\d))?)?)?$"
)
# A spreadsheet serial date after 2000, or Unix time rounded to six significant digits.
_SPREADSHEET_NUMBER_PATTERN = r"^(?:[345]\d{4}[.,]\d+|1[.,]\d{1,5}E\+(?:09|12))$"
LOSSY_TIME_MESSAGE = (
    "is a spreadsheet's day number or rounded number; format the column as a date or as text"
)


class AmbiguousDateError(HubbubError):
    """A date is valid with either the day or the month first, so the user must give the order."""


class TimeConventions(NamedTuple):
    """What a file's format, headers and name imply about its times.

    Attributes:
        utc_offset_ms: The offset of times without one, if the file states it.
        is_utc: Whether the app writes UTC by default.
        has_short_dates: Whether a date of 6 digits is YYMMDD.
        file_name: A date in it resolves the order of day and month.
    """

    utc_offset_ms: int | None = None
    is_utc: bool = False
    has_short_dates: bool = False
    file_name: str = ""


UTC_TIMES = TimeConventions(utc_offset_ms=0)


class TimeReader:
    """Parses one file's times, and retains the date order that it has detected."""

    def __init__(
        self,
        timezone: str = "UTC",
        date_order: DateOrder | None = None,
        conventions: TimeConventions | None = None,
    ) -> None:
        self._date_order, self._conventions = date_order, conventions or TimeConventions()
        self._localizer = WallTimeLocalizer(timezone)

    @classmethod
    def from_options(cls, options: ReadOptions, conventions: TimeConventions) -> TimeReader:
        timezone = options.input_timezone or ("UTC" if conventions.is_utc else options.timezone)
        return cls(timezone, options.date_order, conventions)

    def join_dates(self, dates: pl.Series, times: pl.Series) -> pl.Series:
        """Return `times`, with the cell of `dates` before each one that is only a time of day."""
        if times.dtype.is_integer() and cast(int, times.max() or 0) < 240_000:
            times = times.cast(pl.String).str.zfill(6)
        if times.dtype not in (pl.String, pl.Time):
            return times
        time_of_day = values.parse_text(times).str.replace(r"^(\d\d)(\d\d)(\d\d)\b", "$1:$2:$3")
        century = "(?:20)?" if self._conventions.has_short_dates else "20"
        date = (
            values.parse_text(dates)
            .str.replace(rf"^{century}(\d\d)(\d\d)(\d\d)$", "20$1-$2-$3")
            .str.replace(r"[T ]00:00:00(?:\.0+)?$", "")
        )
        is_time_of_day = time_of_day.str.contains(r"^\d\d?[:h]").fill_null(False)
        return (date + " " + time_of_day).zip_with(is_time_of_day, time_of_day)

    def parse_times(
        self, cells: pl.Series, devices: pl.Series | None = None, zones: pl.Series | None = None
    ) -> pl.Series:
        """Return `cells` as Unix milliseconds, with null for each unparsable cell.

        `devices` separates the tracks in the hour that repeats when daylight saving time ends.
        `zones` gives each row's own zone, as an IANA name or an offset such as +01:00.

        Raises:
            AmbiguousDateError: `date_order` is unset and the dates do not determine it.
        """
        if cells.dtype.is_numeric() and cells.is_between(*_COMPACT_TIME_RANGE).any():
            cells = cells.cast(pl.Int64, strict=False).cast(pl.String)
        if cells.dtype.is_numeric():
            return _convert_unix_times(cells)
        if isinstance(cells.dtype, pl.Datetime):
            time_ms = cells.dt.epoch("ms")
            return (
                time_ms
                if cells.dtype.time_zone
                else self._convert_wall_times(time_ms, devices, zones)
            )
        text = cells.cast(pl.String)
        time_ms = _convert_unix_times(text.cast(pl.Float64, strict=False))
        wall_ms = time_ms.clear(len(text))
        example = next((cell for cell in text.head(8) if cell), "")
        for time_format in (*_rank_formats(re.sub(r"\d", "1", example[:40])), None):
            if time_ms.count() + wall_ms.count() == text.count():
                break
            row_indexes = (time_ms.is_null() & wall_ms.is_null()).arg_true()
            unparsed = text if len(row_indexes) == len(text) else text.gather(row_indexes)
            if time_format is None:
                utc_ms, wall = self._parse_with_regex(unparsed)
                time_ms.scatter(row_indexes, utc_ms)
                wall_ms.scatter(row_indexes, wall)
            elif (parsed := _parse_with_format(unparsed, time_format)).count():
                (time_ms if _TIME_FORMATS[time_format] else wall_ms).scatter(row_indexes, parsed)
        if wall_ms.count():
            return time_ms.fill_null(self._convert_wall_times(wall_ms, devices, zones))
        return time_ms

    def _parse_with_regex(self, text: pl.Series) -> tuple[pl.Series, pl.Series]:
        """Return Unix milliseconds for times with an offset, and wall-clock ones for the others."""
        text = text.str.normalize("NFKC").str.strip_chars()
        for pattern, replacement in _TIME_REWRITES.items():
            text = text.str.replace(pattern, replacement)
        parts = text.str.extract_groups(_DATETIME_PATTERN).struct.unnest()
        hour = pl.col("hour").cast(pl.Int64, strict=False).fill_null(0)
        is_pm = pl.col("meridiem").str.to_lowercase() == "pm"
        hour = (
            pl.when(is_pm.is_null() & (hour <= 24))
            .then(hour)
            .when(hour <= 12)
            .then(hour % 12 + 12 * is_pm)
        )
        clock_s = hour * 3600 + _parse_numeric_group("minute") * 60 + _parse_numeric_group("second")
        wall = (
            self._build_date_expression(parts, text).cast(pl.Int64) * DAY_MS
            + (clock_s * 1000).round()
        )
        east_ms = (
            _parse_numeric_group("hours_east") * 60 + _parse_numeric_group("minutes_east")
        ) * 60_000
        zone_hours = (
            pl.col("zone")
            .str.to_uppercase()
            .replace_strict(_ZONE_ABBREVIATIONS, default=0, return_dtype=pl.Int64)
        )
        has_offset = pl.col("zone").is_not_null() | pl.col("sign").is_not_null()
        offset_ms = (
            pl.when(pl.col("sign").is_null())
            .then(zone_hours * HOUR_MS)
            .when(pl.col("sign") == "-")
            .then(-east_ms)
            .otherwise(east_ms)
        )
        parsed = parts.select(
            utc=pl.when(has_offset).then(wall - offset_ms), wall=pl.when(~has_offset).then(wall)
        ).cast(pl.Int64)
        unix_ms = _convert_unix_times(values.parse_numbers([text])[0])
        return parsed["utc"].fill_null(unix_ms), parsed["wall"]

    def _build_date_expression(self, parts: pl.DataFrame, text: pl.Series) -> pl.Expr:
        def parse_date(time_format: str, *components: pl.Expr | str) -> pl.Expr:
            return pl.concat_str(components, separator="-").str.to_date(time_format, strict=False)

        year = pl.col("c").str.replace(r"^\d\d$", "20$0")
        year = pl.when(year.str.len_bytes() == 4).then(year)
        dates_by_order = {
            "dmy": parse_date("%Y-%m-%d", year, "b", "a"),
            "mdy": parse_date("%Y-%m-%d", year, "a", "b"),
        }
        unambiguous_date = pl.coalesce(
            pl.when(pl.col("a").str.len_bytes() == 4).then(parse_date("%Y-%m-%d", "a", "b", "c")),
            parse_date("%Y-%B-%d", year, "b", "a"),
            parse_date("%Y-%B-%d", year, "a", "b"),
        )
        if self._date_order is None:
            self._date_order = _detect_date_order(
                parts.select("separator", text=text, **dates_by_order),
                self._conventions.file_name,
            )
        return unambiguous_date.fill_null(dates_by_order[self._date_order or "dmy"])

    def _convert_wall_times(
        self, wall_ms: pl.Series, devices: pl.Series | None, zones: pl.Series | None
    ) -> pl.Series:
        if self._conventions.utc_offset_ms is not None:
            return wall_ms - self._conventions.utc_offset_ms
        time_ms = self._localizer.localize_times(wall_ms, devices)
        if zones is None:
            return time_ms
        return localize_in_zones(wall_ms, devices, zones).fill_null(time_ms)


def find_lossy_times(cells: pl.Series) -> pl.Series:
    """Return the indexes of times that a spreadsheet saved in a lossy cell format.

    A cell format applies to a whole column, so the first 3 cells determine whether to check the
    rest.
    """
    if not any(re.match(_SPREADSHEET_NUMBER_PATTERN, str(cell)) for cell in cells.head(3)):
        return pl.Series(dtype=pl.UInt32)
    return cells.cast(pl.String).str.contains(_SPREADSHEET_NUMBER_PATTERN).arg_true()


@lru_cache(maxsize=256)
def _rank_formats(template: str) -> list[str]:
    """Return all formats, starting with those that match `template`, whose digits are all 1."""
    example = pl.Series([template])
    return sorted(
        _TIME_FORMATS,
        key=lambda time_format: example.str.to_datetime(time_format, strict=False).has_nulls(),
    )


def _parse_with_format(text: pl.Series, time_format: str) -> pl.Series:
    parsed = text.str.to_datetime(time_format, time_unit="ms", strict=False, cache=False)
    time_ms = parsed.cast(pl.Int64)
    if cast(int, time_ms.min() or 0) < -MAX_TIME_MS:  # %Y parsed the 03 of 03-04-26 as a year
        return time_ms.set(time_ms < -MAX_TIME_MS, None)
    return time_ms


def _parse_numeric_group(name: str) -> pl.Expr:
    return pl.col(name).str.replace("[,:]", ".").cast(pl.Float64, strict=False).fill_null(0)


def _convert_unix_times(cells: pl.Series) -> pl.Series:
    """Convert Unix times after 2000 to milliseconds. Their magnitude determines their unit."""
    if not cells.count():
        return cells.cast(pl.Int64)
    timestamp = pl.first().cast(pl.Float64).fill_nan(None)
    time_ms = (
        pl.when(timestamp < 1e11)
        .then(timestamp * 1e3)
        .when(timestamp.is_between(*_COMPACT_TIME_RANGE))
        .then(None)
        .when(timestamp < 1e14)
        .then(timestamp)
        .when(timestamp < 1e17)
        .then(timestamp / 1e3)
        .otherwise(timestamp / 1e6)
    )
    return cells.to_frame().select(time_ms.clip(0, MAX_TIME_MS).round().cast(pl.Int64)).to_series()


def _detect_date_order(dates: pl.DataFrame, file_name: str) -> DateOrder | None:
    """Return the order that `dates` imply, or None if both orders give the same dates."""
    differing = dates.filter(pl.col("dmy").ne_missing(pl.col("mdy")))
    if differing.is_empty():
        return None
    is_day_first = differing["mdy"].has_nulls() or (differing["separator"] == ".").all()
    if is_day_first != differing["dmy"].has_nulls():
        return "dmy" if is_day_first else "mdy"
    name_digits = re.sub(r"\D", "", file_name)
    for order in ("dmy", "mdy"):
        if differing[order].dt.strftime("%Y%m%d").fill_null("-")[0] in name_digits:
            return order
    raise AmbiguousDateError(
        f"the date in {differing['text'][0]!r} may have the day or the month first;"
        " specify the order with --date-order dmy or --date-order mdy"
    )
