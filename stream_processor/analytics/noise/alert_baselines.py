"""The usual levels of one location, against which an alert's rise is measured.

A location has a window of recent slot levels for each hour of the day, on weekdays and on weekends.
An hour's levels enter it after the hour ends, so that an event is not compared with itself. The
hours of an alert are held out for up to `MAX_EVENT_HOURS`, so that a long event keeps alerting.
"""

from typing import NamedTuple

WINDOW_SLOTS = 14 * 12
MIN_SLOTS = 9
STEPS_PER_DB = 2  # A level is stored in one byte.
MAX_EVENT_HOURS = 30 * 24
WEEKEND_LEAD_HOURS = 5  # The weekend lasts from Friday 19:00 to Sunday 19:00.
WEEKEND_BIT = 1


class UsualLevel(NamedTuple):
    median_db: float
    percentile_90_db: float

    def compute_threshold_db(self, rise_db: float) -> float:
        """Return the level that is `rise_db` above the median, and beyond the usual variation."""
        margin_db = max(rise_db / 2, self.percentile_90_db - self.median_db)
        return max(self.median_db + rise_db, self.percentile_90_db + margin_db)


def _get_window_key(local_hour: int) -> int:
    """Return twice the hour of the day, plus `WEEKEND_BIT` on a weekend."""
    weekday = ((local_hour + WEEKEND_LEAD_HOURS) // 24 + 3) % 7  # 1970-01-01 was a Thursday.
    return 2 * (local_hour % 24) + WEEKEND_BIT * (weekday >= 5)


class Baseline:
    """Holds no device. Hours are counted from the epoch in local time, and must not decrease."""

    __slots__ = ("_event_start_hours", "_public_keys", "_windows")

    def __init__(self) -> None:
        self._windows: dict[int, bytes] = {}
        self._public_keys: set[int] = set()
        self._event_start_hours: dict[int, int] = {}

    @property
    def is_empty(self) -> bool:
        return not self._windows

    @property
    def is_ready(self) -> bool:
        """Whether any hour has a usual level."""
        return any(map(self._is_window_ready, self._windows))

    def get_usual_level(self, local_hour: int) -> UsualLevel | None:
        """Return the level of this hour, of this hour on the other days, or of the hour before."""
        key = _get_window_key(local_hour)
        for candidate in (key, key ^ WEEKEND_BIT, _get_window_key(local_hour - 1)):
            if self._is_window_ready(candidate):
                steps = sorted(self._windows[candidate])
                return UsualLevel(
                    steps[len(steps) // 2] / STEPS_PER_DB,
                    steps[len(steps) * 9 // 10] / STEPS_PER_DB,
                )
        return None

    def add_hour(
        self, local_hour: int, levels_db: list[float], has_min_devices: bool, has_rise: bool
    ) -> None:
        """Add the slot levels of an hour that has ended.

        Args:
            local_hour: The hour.
            levels_db: Its slot levels.
            has_min_devices: Whether they rest on `privacy.min_devices` devices. A window gives a
                usual level only after one such hour.
            has_rise: Whether an alert exceeded the usual level in this hour.
        """
        key = _get_window_key(local_hour)
        # A rise above a borrowed level may be normal for this window, so it is learned, unless it
        # continues an event of the other days.
        is_event = self._is_window_ready(key) or key ^ WEEKEND_BIT in self._event_start_hours
        if not (has_rise and is_event):
            self._event_start_hours.pop(key, None)
        elif local_hour - self._event_start_hours.setdefault(key, local_hour) < MAX_EVENT_HOURS:
            return
        steps = bytes(min(255, max(0, round(level_db * STEPS_PER_DB))) for level_db in levels_db)
        self._windows[key] = (self._windows.get(key, b"") + steps)[-WINDOW_SLOTS:]
        if has_min_devices:
            self._public_keys.add(key)

    def _is_window_ready(self, key: int) -> bool:
        return key in self._public_keys and len(self._windows[key]) >= MIN_SLOTS
