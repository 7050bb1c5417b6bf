"""The time zone of positions, for a `timezone` setting that is unset."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import polars as pl
lazy from tzfpy import get_tz

MAX_LOOKUP_COUNT = 1000


def find_timezone(samples: pl.DataFrame) -> str | None:
    """Return the IANA zone of most `lat` and `lon` in `samples`, or None if none has a position."""
    positions = samples.select("lon", "lat").drop_nulls().drop_nans()
    positions = positions.gather_every(len(positions) // MAX_LOOKUP_COUNT + 1)
    counts = Counter(filter(None, (get_tz(lon, lat) for lon, lat in positions.iter_rows())))
    return max(sorted(counts), key=counts.__getitem__, default=None)


def find_message_timezone(items: Iterable[Any]) -> str:
    """Return the zone of the first raw sample with a position and a textual time, or UTC."""
    for item in items:
        match item:
            case {"time": str(), "lat": int() | float() as lat, "lon": int() | float() as lon}:
                if abs(lat) <= 90 and abs(lon) <= 180 and (lat or lon):
                    return get_tz(lon, lat) or "UTC"
    return "UTC"
