"""The state of one monitored location, a cell or a public station, and the rule for a loud slot."""

from collections.abc import Callable
from typing import NamedTuple

from stream_processor.analytics.noise.alert_baselines import Baseline, UsualLevel
from stream_processor.analytics.noise.alert_episodes import Episode, LoudSlot
from stream_processor.analytics.noise.device_windows import SLOT_MS
from stream_processor.settings.noise import NoiseSettings

# A station's hourly report counts as this many slots, so that a baseline needs three days of them.
MAX_BASELINE_WEIGHT = 3
# A source above the limit is within this margin in most of its cell, so a lower level refutes it.
QUIET_MARGIN_DB = 10.0


class SlotLevel(NamedTuple):
    start_ms: int
    duration_ms: int
    local_hour: int  # counted from the epoch
    level_db: float
    get_devices: Callable[[], list[int]]
    is_confirmed: bool = True  # Enough devices agree for a comparison with the baseline.
    may_be_indoors: bool = False  # It is then not compared with the limit.


def get_hourly_limits_db(noise_settings: NoiseSettings) -> list[float]:
    """Return the absolute limit of each hour of the day."""
    limits_db = (
        noise_settings.alert_day_db,
        noise_settings.alert_evening_db,
        noise_settings.alert_night_db,
    )
    return [limits_db[period] for period in noise_settings.period_of_hour]


class Location:
    """Takes slots in time order. Only its open hour and its `episode` hold device keys."""

    def __init__(self, min_devices: int) -> None:
        self.baseline = Baseline()
        self.episode: Episode | None = None
        self._min_devices = min_devices
        self._hour: int | None = None
        self._usual_level: UsualLevel | None = None
        self._hour_levels_db: list[float] = []
        self._hour_devices: set[int] = set()
        self._has_rise = False

    @property
    def is_idle(self) -> bool:
        return self._hour is None and self.episode is None

    def add_slot(self, slot: SlotLevel, rise_db: float, limit_db: float) -> bool:
        """Add `slot`, and return whether `episode` has a new public state.

        A slot is loud if it reaches `limit_db`, or is confirmed and reaches the threshold of
        its usual level for `rise_db`.
        """
        if slot.local_hour != self._hour:
            self._close_hour()
            self._hour = slot.local_hour
            self._usual_level = self.baseline.get_usual_level(slot.local_hour)
        usual, is_rise = self._usual_level, False
        if slot.is_confirmed:
            weight = min(slot.duration_ms // SLOT_MS, MAX_BASELINE_WEIGHT)
            self._hour_levels_db += [slot.level_db] * weight
            if len(self._hour_devices) < self._min_devices:
                self._hour_devices.update(slot.get_devices()[: self._min_devices])
            is_rise = usual is not None and slot.level_db >= usual.compute_threshold_db(rise_db)
        exceeds_limit = slot.level_db >= limit_db and not slot.may_be_indoors
        if not (is_rise or exceeds_limit):
            if self.episode and (slot.may_be_indoors or slot.level_db < limit_db - QUIET_MARGIN_DB):
                self.episode.add_quiet_slot()
            return False

        if not self.episode or not self.episode.can_continue(slot.start_ms, exceeds_limit):
            self._close_episode()
            self.episode = Episode()
        loud_slot = LoudSlot(
            slot.start_ms,
            slot.duration_ms,
            slot.level_db,
            frozenset(slot.get_devices()),
            usual_db=usual.median_db if usual else None,
            limit_db=limit_db if exceeds_limit else None,
        )
        is_updated = self.episode.add_loud_slot(loud_slot, self._min_devices)
        self._has_rise |= is_rise and self.episode.duration_ms > 0
        return is_updated

    def expire_state(self, time_ms: int, local_hour: int) -> None:
        """Close the hour and the episode if no slot from `time_ms` on can belong to them."""
        if self._hour is not None and self._hour < local_hour:
            self._close_hour()
        if self.episode and not self.episode.can_continue(time_ms, exceeds_limit=True):
            self._close_episode()

    def erase_devices(self, device_keys: frozenset[int]) -> None:
        self._hour_devices -= device_keys
        if self.episode:
            self.episode.erase_devices(device_keys)

    def _close_episode(self) -> None:
        if self.episode:
            self.episode.close()
        self.episode = None

    def _close_hour(self) -> None:
        if self._hour is not None and self._hour_levels_db:
            has_min_devices = len(self._hour_devices) >= self._min_devices
            self.baseline.add_hour(
                self._hour, self._hour_levels_db, has_min_devices, self._has_rise
            )
        self._hour, self._hour_levels_db, self._hour_devices = None, [], set()
        self._has_rise = False
