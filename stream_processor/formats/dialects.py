"""The conventions of apps and loggers whose tables do not state their units or time zone."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Dialect:
    """The conventions of one source.

    Attributes:
        signature: Normalized headers. A table that has all of them is from this source.
        fields: Maps a normalized header to its field, in place of the synonyms.
        is_utc: Whether times without an offset are in UTC.
        has_short_dates: Whether a date of 6 digits is YYMMDD.
    """

    signature: tuple[str, ...] = ()
    fields: Mapping[str, str] = field(default_factory=dict)
    is_utc: bool = False
    has_short_dates: bool = False


_TRACCAR_FIELDS = {"speed": "speed_knots", "valid": "is_valid"}
_DIALECTS = {
    "Traccar": Dialect(("fixtime", "devicetime"), _TRACCAR_FIELDS),
    "Traccar without the device's time": Dialect(("fixtime", "protocol"), _TRACCAR_FIELDS),
    "GPSLogger CSV": Dialect(("satellites", "provider"), {"provider": "provider"}),
    "GPSLogger GeoJSON": Dialect(("bearing", "provider"), {"provider": "provider"}),
    "BasicAirData GPS Logger": Dialect(("type", "datetime", "satused", "satinview"), is_utc=True),
    "Sensor.Community": Dialect(("sensorid", "sensortype", "location", "timestamp"), is_utc=True),
    "Columbus": Dialect(
        ("index", "date", "time", "latitudens", "heading"),
        {"speed": "speed_kmh"},
        is_utc=True,
        has_short_dates=True,
    ),
    "NoiseCapture": Dialect(("leqmean", "tags"), {"tags": "tags"}),
}


def detect_dialect(names: Collection[str]) -> Dialect:
    """Return the dialect of a table with the normalized headers `names`, or an empty one."""
    matches = (dialect for dialect in _DIALECTS.values() if set(dialect.signature) <= set(names))
    return next(matches, Dialect())
