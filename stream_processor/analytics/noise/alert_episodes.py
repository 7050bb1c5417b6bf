"""An episode of loud slots at one location, and the part of it that may be public.

Slots are pending until they hold `privacy.min_devices` distinct devices, and are then published
together. Any two public states of an alert therefore differ by at least that many devices.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from stream_processor.analytics.noise.device_windows import SLOT_MS, DeviceWindowArray
from stream_processor.model.localtime import HOUR_MS
from stream_processor.model.records import READING_DTYPE, ReadingArray

MIN_SLOTS = 2
MAX_GAP_MS = 2 * SLOT_MS
# Few phones pass at night, so slots above the limit can be far apart, unless quiet ones intervene.
MAX_LIMIT_GAP_MS, MAX_QUIET_SLOTS = 3 * HOUR_MS, 2
MAX_POSITIONS = 40  # enough to estimate the share of residents
MAX_PENDING_SLOTS = 6 * 12  # Too few devices that stay for days must not grow the state.


class LoudSlot(NamedTuple):
    start_ms: int
    duration_ms: int  # longer than `SLOT_MS` only for a station that reports less often
    level_db: float
    devices: frozenset[int]
    usual_db: float | None
    limit_db: float | None  # the limit that the slot exceeds, if any


@dataclass
class Episode:
    """The public attributes describe the published slots.

    Attributes:
        duration_ms: The total duration of the slots, without gaps. It is 0 before publication.
        limit_db: The lowest limit that a slot exceeded.
        device_count: The distinct devices. It grows by at least `min_devices` at a time.
        last_end_ms: The private end of the last loud slot, which may be pending.
        positions: The private latitude and longitude of its first devices, by device key.
        nearby_readings: The private input of the source localization, which lasts until
            `localization_end_ms`.
    """

    start_ms: int = 0
    end_ms: int = 0
    duration_ms: int = 0
    usual_db: float | None = None
    limit_db: float | None = None
    device_count: int = 0
    source: tuple[float, float] | None = None
    last_end_ms: int = 0
    positions: dict[int, tuple[float, float]] = field(default_factory=dict)
    nearby_readings: ReadingArray = field(default_factory=lambda: np.empty(0, READING_DTYPE))
    localization_end_ms: int = 0
    _energy_ms: float = 0
    _pending_slots: list[LoudSlot] = field(default_factory=list)
    _counted_devices: set[int] = field(default_factory=set)
    _uncounted_devices: set[int] = field(default_factory=set)
    _can_span_long_gap: bool = False
    _quiet_slot_count: int = 0

    @property
    def level_db(self) -> float:
        return 10 * math.log10(self._energy_ms / self.duration_ms)

    def can_continue(self, start_ms: int, exceeds_limit: bool) -> bool:
        """Return whether a loud slot that starts at `start_ms` would belong to this episode."""
        is_long_gap_allowed = exceeds_limit and self._can_span_long_gap
        max_gap_ms = MAX_LIMIT_GAP_MS if is_long_gap_allowed else MAX_GAP_MS
        return start_ms - self.last_end_ms <= max_gap_ms

    def add_positions(self, device_windows: DeviceWindowArray) -> None:
        if len(self.positions) < MAX_POSITIONS:
            rows = device_windows[["device", "lat", "lon"]][:MAX_POSITIONS].tolist()
            self.positions |= {key: (lat, lon) for key, lat, lon in rows}

    def close(self) -> None:
        """Drop the private state but for `positions`, after the last slot."""
        self._pending_slots, self._counted_devices, self._uncounted_devices = [], set(), set()
        self.nearby_readings = np.empty(0, READING_DTYPE)

    def add_quiet_slot(self) -> None:
        self._quiet_slot_count += 1
        self._can_span_long_gap &= self._quiet_slot_count <= MAX_QUIET_SLOTS

    def add_loud_slot(self, slot: LoudSlot, min_devices: int) -> bool:
        """Add `slot`, and return whether it completed a group, which is then published."""
        self.last_end_ms = slot.start_ms + slot.duration_ms
        self._can_span_long_gap, self._quiet_slot_count = slot.limit_db is not None, 0
        slots = self._pending_slots
        slots.append(slot)
        devices = frozenset[int]().union(*(pending.devices for pending in slots))
        # An alert needs two slots, or one long report of a station above the limit.
        is_long_excess = slot.limit_db is not None and slot.duration_ms >= MIN_SLOTS * SLOT_MS
        is_sustained = self.duration_ms or len(slots) >= MIN_SLOTS or is_long_excess
        if len(devices) < min_devices or not is_sustained:
            del slots[:-MAX_PENDING_SLOTS]
            return False

        if not self.duration_ms:
            self.start_ms, self.usual_db = slots[0].start_ms, slot.usual_db
        self.end_ms = self.last_end_ms
        for pending in slots:
            self.duration_ms += pending.duration_ms
            self._energy_ms += 10 ** (pending.level_db / 10) * pending.duration_ms
            if pending.limit_db is not None:
                self.limit_db = min(pending.limit_db, self.limit_db or math.inf)
        slots.clear()
        self._uncounted_devices |= devices - self._counted_devices
        if len(self._uncounted_devices) >= min_devices:
            self.device_count += len(self._uncounted_devices)
            self._counted_devices |= self._uncounted_devices
            self._uncounted_devices.clear()
        return True

    def erase_devices(self, device_keys: frozenset[int]) -> None:
        """Forget the devices. Published totals stay, because removing a device would reveal it."""
        self._pending_slots = [
            slot for slot in self._pending_slots if slot.devices.isdisjoint(device_keys)
        ]
        self.positions = {key: self.positions[key] for key in self.positions.keys() - device_keys}
        self._counted_devices -= device_keys
        self._uncounted_devices -= device_keys
        is_erased = np.isin(self.nearby_readings["device"], np.fromiter(device_keys, np.uint64))
        self.nearby_readings = self.nearby_readings.compress(~is_erased)
