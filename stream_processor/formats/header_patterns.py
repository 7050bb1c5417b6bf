"""Classifies headers that are not exact synonyms by the words that they contain."""

import re

_CAMEL_CASE_PATTERN = re.compile(r"(?<=[a-z]{2})(?=[A-Z])")
_WORD_PATTERN = re.compile(r"[^\W\d_]+|\d+")

# These words do not change a header's meaning: `gps_speed` and `coords.speed` are speeds.
_QUALIFIER_WORDS = frozenset(
    [
        "gps",
        "gnss",
        "location",
        "loc",
        "position",
        "pos",
        "coord",
        "coords",
        "coordinate",
        "coordinates",
        "geo",
        "wgs",
        "84",
        "deg",
        "degree",
        "degrees",
        "decimal",
        "dd",
        "double",
        "value",
        "properties",
        "payload",
        "data",
        "txt",
        "current",
        "logging",
    ]
)
_WORDS_BY_AXIS = {
    "lat": frozenset(["lat", "latitude", "latitud", "latitudine", "breitengrad"]),
    "lon": frozenset(
        ["lon", "lng", "long", "longitude", "longitud", "longitudine", "längengrad", "laengengrad"]
    ),
}
# A header with one of these words holds another position, or a property of the position.
_OTHER_POSITION_WORDS = frozenset(
    [
        "start",
        "end",
        "from",
        "to",
        "origin",
        "destination",
        "dest",
        "pickup",
        "dropoff",
        "home",
        "work",
        "next",
        "prev",
        "previous",
        "min",
        "max",
        "err",
        "error",
        "acc",
        "accel",
        "accuracy",
        "std",
        "sd",
        "sigma",
        "delta",
        "diff",
        "offset",
        "ref",
        "rad",
        "radians",
    ]
)
_POINT_WORDS = frozenset(
    [
        "location",
        "loc",
        "position",
        "pos",
        "point",
        "coord",
        "coords",
        "coordinate",
        "coordinates",
        "gps",
        "geo",
        "geopoint",
        "geolocation",
        "koordinaten",
        "standort",
        "coordonnées",
    ]
)
_UNSUPPORTED_POSITION_WORDS = frozenset(
    ["easting", "northing", "utm", "mgrs", "geohash", "pluscode"]
)

_INTERVAL_PATTERN = re.compile(r"\b\d+ (?:ms|s|sec|m|min|mn|h|hr)\b")
_SHORT_INTERVAL_PATTERN = re.compile(r"\b(?:dt|\d+ ms|1 s|1 sec)\b")
_EQUIVALENT_LEVEL_WORDS = frozenset(["laeq", "laeqt", "leq", "leqa"])
_A_WEIGHTED_WORDS = frozenset(["laf", "las", "lpa", "dba"])
_LEVEL_WORDS = frozenset(
    [
        "db",
        "decibel",
        "decibels",
        "spl",
        "noise",
        "sound",
        "loudness",
        "pegel",
        "schallpegel",
        "lärm",
        "laerm",
        "bruit",
        "sonore",
        "ruido",
        "rumore",
        "geluid",
    ]
)
_LEVEL_QUALIFIER_WORDS = _QUALIFIER_WORDS | frozenset(
    [
        "level",
        "pressure",
        "a",
        "weighted",
        "avg",
        "average",
        "mean",
        "equivalent",
        "fast",
        "slow",
        "ambient",
        "environmental",
        "mic",
        "microphone",
        "audio",
        "volume",
        "reading",
        "measured",
        "measurement",
        "inst",
        "instant",
        "time",
        "rms",
        "in",
        "niveau",
        "nivel",
        "de",
        "livello",
    ]
)
# Maxima, percentiles, running averages, other weightings and bands are not an interval's LAeq.
_OTHER_LEVEL_PATTERN = re.compile(
    r"\b(?:max|min|maximum|minimum|peak|pk|running|cumulative|total|overall|dbc|dbz|dbfs|hz|khz"
    r"|lden|ldn|lday|lnight|l[acz][fsi]?(?:max|min|peak|pk)|l[cz](?:eq|f|s)|lmax|lmin"
    r"|db [cz]|leq [cz]|(?:l|la|laf|las|leq|laeq) \d+)\b"
)
_NOT_A_LEVEL_WORDS = frozenset(
    [
        "id",
        "utc",
        "date",
        "signal",
        "snr",
        "rssi",
        "gain",
        "offset",
        "calibration",
        "threshold",
        "limit",
        "std",
        "count",
    ]
)


def split_words(header: str) -> list[str]:
    """Return the lower-case words and numbers of `header`, which may be in camel case."""
    return _WORD_PATTERN.findall(_CAMEL_CASE_PATTERN.sub(" ", header).casefold())


def remove_qualifiers(header: str) -> str:
    """Return the joined words of `header`, without those that do not change its meaning."""
    return "".join(word for word in split_words(header) if word not in _QUALIFIER_WORDS)


def is_coordinate(header: str, axis: str) -> bool:
    """Return whether `header` names the sample's own `axis`, which is "lat" or "lon"."""
    words = set(split_words(header))
    axes = [name for name, axis_words in _WORDS_BY_AXIS.items() if words & axis_words]
    return axes == [axis] and words.isdisjoint(_OTHER_POSITION_WORDS)


def resembles_position(header: str) -> bool:
    """Return whether `header` names any coordinate, usable or not."""
    words = set(split_words(header)) - {"long"}
    return not words.isdisjoint(_UNSUPPORTED_POSITION_WORDS.union(*_WORDS_BY_AXIS.values()))


def may_hold_point(header: str) -> bool:
    """Return whether `header` suits a column with both coordinates, or with a place's name."""
    words = set(split_words(header))
    return not words.isdisjoint(_POINT_WORDS) and words <= _POINT_WORDS | _QUALIFIER_WORDS


def rank_level(header: str) -> int | None:
    """Rank `header` as the source of `noise_db`, or return None if it is not a usable level.

    Returns:
        0 for the LAeq of each logging interval, which meters write beside a running LAeq; 1 for
        any other LAeq; 2 for an A-weighted level; 3 for a level of unstated weighting.
    """
    text = " ".join(split_words(header))
    words = _INTERVAL_PATTERN.sub("", text).split()
    if _OTHER_LEVEL_PATTERN.search(" ".join(words)) or _NOT_A_LEVEL_WORDS.intersection(words):
        return None
    if _EQUIVALENT_LEVEL_WORDS.intersection(words):
        return 0 if _SHORT_INTERVAL_PATTERN.search(text) else 1
    if _A_WEIGHTED_WORDS.intersection(words) or "db a " in f"{text} ":
        return 2
    subject_words = set(words) - _LEVEL_QUALIFIER_WORDS
    return 3 if subject_words and subject_words <= _LEVEL_WORDS else None


def resembles_level(header: str) -> bool:
    """Return whether `header` names any sound level, usable or not."""
    words = split_words(header)
    if _NOT_A_LEVEL_WORDS.intersection(words):
        return False
    statistics = _OTHER_LEVEL_PATTERN.findall(" ".join(words))
    return (
        words in (["level"], ["value"], ["volume"])
        or not (_LEVEL_WORDS | _A_WEIGHTED_WORDS | _EQUIVALENT_LEVEL_WORDS).isdisjoint(words)
        or any(name.startswith(("l", "db")) for name in statistics)
    )
