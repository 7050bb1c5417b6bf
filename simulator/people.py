"""The city's residents, and the properties of their phones."""

from typing import get_args

import numpy as np

from simulator.city import City
from simulator.geometry import BoolArray, FloatArray, IntArray
from simulator.plan import PHONE_NAME_PREFIX, SAMPLE_INTERVAL_S, CityPlan, PhoneType, Sensor
from simulator.venue_types import OFFICE

SHIFT_NAMES = ("day", "early", "late", "night")
DAY_SHIFT, NIGHT_SHIFT = SHIFT_NAMES.index("day"), SHIFT_NAMES.index("night")
SHIFT_START_H = np.array([np.nan, 6, 14, 22])  # each day worker has a start time of their own
SHIFT_DURATION_H = 8
SLEEP_START_H = np.array([23.3, 21.5, 0.5, 7.5])
SLEEP_DURATION_H = 7.2


class People:
    """Per-phone attributes. Each has one value for each phone."""

    def __init__(self, city: City, plan: CityPlan, phone_count: int, seed: int) -> None:
        rng = np.random.default_rng([seed, 1])
        self.names = [f"{PHONE_NAME_PREFIX}{index:05d}" for index in range(phone_count)]
        self.home: IntArray = city.venue_count + np.arange(phone_count)
        office = city.choose_venues(OFFICE, city.position[self.home], 2, rng)
        self.work: IntArray = np.where(rng.random(phone_count) < 0.62, office, -1)
        self.work_start_h: FloatArray = rng.uniform(7.8, 9.6, phone_count)
        self.is_cyclist: BoolArray = rng.random(phone_count) < 0.2

        self.phase_s: IntArray = rng.integers(0, SAMPLE_INTERVAL_S, phone_count)
        self.offset_db: FloatArray = rng.normal(0, 3, phone_count).round(2)
        self.pocket_probability: FloatArray = rng.beta(2, 8, phone_count)
        self.has_doze_mode: BoolArray = rng.random(phone_count) < 0.25
        has_light_sensor = rng.random(phone_count) < 0.85
        self.light_gain: FloatArray = rng.lognormal(0, 0.4, phone_count)
        self.accuracy_gain: FloatArray = rng.lognormal(0, 0.2, phone_count)

        has_shifts = (self.work >= 0) & (rng.random(phone_count) < plan.shift_worker_share)
        self.shift: IntArray = has_shifts * rng.integers(1, len(SHIFT_NAMES), phone_count)
        self.work_start_h[has_shifts] = SHIFT_START_H[self.shift[has_shifts]]

        self.phone_types = plan.phone_types or [PhoneType()]
        shares = np.array([phone_type.share for phone_type in self.phone_types])
        self.type_index: IntArray = rng.choice(len(shares), phone_count, p=shares / shares.sum())
        self.interval_s: IntArray = np.array([item.interval_s for item in self.phone_types])[
            self.type_index
        ]
        self.phase_s = self.phase_s * self.interval_s // SAMPLE_INTERVAL_S
        self.has_sensor: dict[Sensor, BoolArray] = {
            sensor: np.array([sensor in item.sensors for item in self.phone_types])[self.type_index]
            for sensor in get_args(Sensor)
        }
        if not plan.phone_types:
            self.has_sensor["light"] = has_light_sensor
        self.outage_rank: FloatArray = rng.random(phone_count)  # affected if below the `share`

    def is_sleep_time(self, phone: IntArray, hour: FloatArray) -> BoolArray:
        """Return whether the local `hour` is within the usual sleep period of each `phone`."""
        return np.asarray((hour - SLEEP_START_H[self.shift[phone]]) % 24 < SLEEP_DURATION_H)
