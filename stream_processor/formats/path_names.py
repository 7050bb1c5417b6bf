"""Removes from a file or directory name the parts that cannot identify a device."""

import re

_SEPARATORS = " _-.,+()[]"
_YEAR = r"20[1-3]\d"
_MONTH, _DAY = r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"


def _join_words(words: str) -> str:
    """Return a pattern for any of `words`, in which a hyphen stands for an optional separator."""
    alternatives = sorted(words.split(), key=len, reverse=True)
    return rf"(?<![^\W\d_])(?:{'|'.join(alternatives).replace('-', '[-_ .]?')})(?![^\W\d_])"


_MONTH_NAMES = (
    "january february march july september october november december feb mar apr jun jul aug sep"
    " sept oct nov dec januar februar märz maerz oktober dezember janvier février juin juillet août"
    " septembre octobre novembre décembre enero febrero marzo septiembre octubre diciembre"
)
_GIVEN_NAME_MONTHS = "jan april may june august mai juni juli mars avril abril mayo junio julio"
_ANY_MONTH = _join_words(f"{_MONTH_NAMES} {_GIVEN_NAME_MONTHS}")
_CALENDAR_WORDS = (
    "monday tuesday wednesday thursday friday saturday sunday mon tue wed thu fri sat sun montag"
    " dienstag mittwoch donnerstag freitag samstag sonntag lundi mardi mercredi jeudi vendredi"
    " samedi dimanche morning lunch afternoon evening night today yesterday weekend spring autumn"
    f" winter {_MONTH_NAMES}"
)
_TIME_OF_DAY = (
    r"(?:(?:[01]\d|2[0-4])(?:[-_.:hm]?[0-5]\d){0,2}|\d(?:[-_.:h][0-5]\d){0,2})(?:[._]?\d{3,6})?"
    r"(?!\d)(?: ?(?:[ap]m|[hs]|z|utc)(?![a-z]))*(?:[-+]\d\d[_:]?\d\d(?!\d))?"
)
_DATES = (
    rf"20\d\d{_MONTH}{_DAY}",
    r"20\d\d[-_. ]\d\d?[-_. ]\d\d?(?!\d)",
    r"\d\d?[-_. ]\d\d?[-_. ]20\d\d",
    rf"{_DAY}{_DAY}{_YEAR}",
    r"\d\d(?P<separator>[-.])\d\d(?P=separator)\d\d(?!\d)",
    rf"(?:{_YEAR}[-_. ]*)?(?:\d\d?(?:st|nd|rd|th)?[-_. ]*)?{_ANY_MONTH}"
    rf"(?:[-_. ]*\d\d?(?:st|nd|rd|th)?)?[-_., ]*{_YEAR}",
    rf"{_YEAR}[-_. ]*{_ANY_MONTH}(?:[-_. ]*\d\d?(?!\d))?",
    rf"(?:\d\d?[-_. ]*)?{_join_words(_MONTH_NAMES)}(?:[-_. ]*\d\d?(?!\d))?",
    rf"(?:1[5-9]|[23]\d){_MONTH}{_DAY}",
    rf"{_DAY}{_MONTH}2\d",
)
_DATE_PATTERN = re.compile(
    rf"(?i)(?<!\d)(?:(?:{'|'.join(_DATES)})(?:(?:[T_ .-]*|[_ ]at[_ ]){_TIME_OF_DAY})?"
    r"|1[2-9]\d{8}(?:\d{3})?"  # Unix seconds or milliseconds
    rf"|{_YEAR}(?:[-_.]?(?:{_MONTH}|w\d\d?|q[1-4])|[-_.]\d{{3}})?|{_MONTH}[-_.]{_YEAR}"
    r"|\d\d?(?::\d\d){1,2}|(?<![a-z])\d\d?(?:h(?:\d\d)?|[ap]m))(?![\da-f]{4}|\d)"
)
_SHORT_DATE_PATTERN = re.compile(r"\d\d(?:[-_.]\d\d){1,2}|(?:[01]\d|2[0-3])[0-5]\d00")
_DATE_PART_PATTERN = re.compile(r"[0-3]?\d|(?:[01]\d|2[0-3])(?:[0-5]\d){1,2}")
_UUID = r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}"
# A number after one of these words counts recordings, not devices.
_COUNTED_WORDS = (
    "track tracks trk tracklog gpslog log logs route trip tour activity workout walk run ride hike"
    " drive recording rec record records measurement session file part chunk segment export dump"
    " backup download takeout timeline location-history history day week month hour wave round"
    " batch copy untitled sheet tag woche messung tabelle jour semaine feuil zeitachse slm"
    " data running walking hiking cycling biking"
)
_COUNTER_PATTERN = re.compile(
    rf"(?i)(?<![^\W_])(?:\d+_)?(?:123|rta_3rd|rta_oct)_(?:log|report)|{_join_words(_COUNTED_WORDS)}"
    rf"[-_ .#]*(?:{_UUID}|\d+(?:[-_]\d+)*(?![^\W_]))|\(\d+\)|{_join_words(_CALENDAR_WORDS)}"
    rf"|{_join_words('copy kopie copie')}$|^(?:gps|noise)[-_]?0\d{{3,}}$"
)
# Apps' default names, the names of the data that a file holds, and common directories.
_GENERIC_WORDS = (
    f"{_COUNTED_WORDS} my new old raw clean cleaned processed original final all current latest"
    " before after train daten doc gps gnss gpx csv json kml fit nmea location locations"
    " position positions point points trace traces trajectory trajectories samples routes trips"
    " activities workouts walks recordings measurements files exports downloads archive noise sound"
    " audio levels laeq spl light daily hourly monthly semantic edits google maps gps-logger"
    " owntracks overland osmand opentracks strava garmin rk dawarich openoise noisecapture"
    " apple-health health xl2 snappy standortverlauf chronologie historique-des-positions"
    " vos-trajets cronología cronologia historial-de-ubicaciones linha-do-tempo tijdlijn"
    " locatiegeschiedenis tidslinje aikajana oś-czasu хронология タイムライン"
    " 时间轴 時間軸 타임라인 mic mics microphone phones meters sensors"
    " desktop documents tmp temp home users"
)
_GENERIC = rf"(?:{_join_words(_GENERIC_WORDS)}[{re.escape(_SEPARATORS)}]*)"
_GENERIC_AFFIX_PATTERN = re.compile(rf"(?i)^{_GENERIC}++|{_GENERIC}++$")
_SEPARATOR_RUN_PATTERN = re.compile(rf"[{re.escape(_SEPARATORS)}]*\0[\0{re.escape(_SEPARATORS)}]*")
_TITLED_EXPORT_PATTERN = re.compile(r"20\d\d-\d\d-\d\d_\d{8,10}_\D")  # Komoot: date, id and title
_PARTITION_KEY_PATTERN = re.compile(r"(?i)^(?:(?:year|month|day|hour|date|dt)=.*|\w+=)")


def is_month(name: str, may_be_given_name: bool = False) -> bool:
    """Return whether `name` is a month. `may_be_given_name` includes those such as Jan and May."""
    months = f"{_MONTH_NAMES} {_GIVEN_NAME_MONTHS}" if may_be_given_name else _MONTH_NAMES
    return name.casefold() in months.split()


def is_date(name: str, follows_date: bool) -> bool:
    """Return whether all of `name` is a date or a time.

    `follows_date` is whether the parent directory's name is a date, as in `2026/03/02`.
    """
    return bool(
        _SHORT_DATE_PATTERN.fullmatch(name)
        or _DATE_PATTERN.fullmatch(name)
        or (follows_date and (_DATE_PART_PATTERN.fullmatch(name) or is_month(name, True)))
    )


def remove_dates_and_counters(name: str) -> str:
    """Return `name` without dates, times, weekdays and counters such as `day 2` or `(1)`."""
    if re.fullmatch(_UUID, name, re.IGNORECASE):
        return name
    if _TITLED_EXPORT_PATTERN.match(name):
        return ""
    marked = _DATE_PATTERN.sub("\0", _PARTITION_KEY_PATTERN.sub("", name))
    # A counter may be separated from its word by a date, as in takeout-20260302T101500Z-001.
    marked = _COUNTER_PATTERN.sub("\0", _SEPARATOR_RUN_PATTERN.sub("-", marked))
    return name if marked == name else _SEPARATOR_RUN_PATTERN.sub("-", marked).strip(_SEPARATORS)


def remove_generic_words(name: str) -> str:
    """Return `name` without leading and trailing words such as `track`, `gps` and `Timeline`."""
    shortened = _GENERIC_AFFIX_PATTERN.sub("", name)
    return name if shortened == name else shortened.strip(_SEPARATORS)
