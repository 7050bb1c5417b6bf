"""An alert's id is its location and its start. A location is an H3 cell or a station's key."""

from collections.abc import Iterable
from typing import NamedTuple, Self


class AlertId(NamedTuple):
    location: str
    start_s: int

    @classmethod
    def from_string(cls, text: str) -> Self:
        location, _, start_s = text.partition("-")
        return cls(location, int(start_s))

    def __str__(self) -> str:
        return f"{self.location}-{self.start_s}"


def format_station_location(device_key: int) -> str:
    """Return 16 hexadecimal digits, which differ from the 15 of any cell."""
    return f"{device_key:016x}"


def sort_alert_ids(alert_ids: Iterable[str]) -> list[str]:
    """Return `alert_ids` from the oldest to the newest."""
    return sorted(alert_ids, key=lambda text: (AlertId.from_string(text).start_s, text))
