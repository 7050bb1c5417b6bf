"""Generates the samples and the ground truth of a simulated city for any period.

Each hour's samples depend only on the seed and that hour, so periods are independent.
"""

from collections.abc import Iterator
from datetime import date, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from edge_agent.errors import HubbubError
from simulator.city import City
from simulator.geometry import FloatArray, IntArray, PointArray
from simulator.indoor import BuildingSimulation
from simulator.meters import simulate_meters
from simulator.people import SHIFT_NAMES, People
from simulator.plan import CityPlan
from simulator.schedules import (
    HOUR_S,
    DaySchedule,
    generate_day_schedule,
    get_day_start_s,
    get_schedule_date,
)
from simulator.sensors import compute_local_hour, compute_true_states, simulate_sensors
from simulator.soundscape import Soundscape
from simulator.street_truth import TIME_STEP_MS, StreetTruth, compute_street_truth
from simulator.venue_types import HOME, OFFICE, PLACE_KIND_NAMES

MAX_SAMPLES_PER_HOUR = 5_000_000  # an hour is generated at once
MIN_STAY_MS = 15 * 60_000
OFFLINE_INTERVAL_MS, OFFLINE_SHARE = 2 * HOUR_S * 1000, 0.03
TRUTH_COLUMNS = ("venue", "stayed_s", "indoor", "pocketed", "true_lat", "true_lon", "true_db")
SOURCE_NUMBER_COLUMNS = ("lat", "lon", "level_db", "size_m", "from_hour", "to_hour")
_TIME_DTYPE = pl.Datetime("ms", "UTC")


class Simulation:
    """A deterministic simulation. Times are Unix milliseconds, and periods exclude their end.

    Args:
        phones: The number of phones, from 1 to `city.MAX_PHONES`.
        seed: The seed of all random values.
        start_ms: The time before which there are no samples.
        plan: The city's layout. By default it is generated.

    Raises:
        HubbubError: `phones` is out of range, or `plan` has an invalid area or closure, or
            its phones would send more than MAX_SAMPLES_PER_HOUR.
    """

    def __init__(self, phones: int, seed: int, start_ms: int, plan: CityPlan | None = None) -> None:
        plan = plan or CityPlan()
        self.plan, self.seed, self.start_ms = plan, seed, start_ms
        self.city = City(plan, phones, seed)
        self.people = People(self.city, plan, phones, seed)
        self.soundscape = Soundscape(self.city, plan.sources)
        self.devices = pl.Series("device", self.people.names)
        self.samples_per_hour = float((HOUR_S / self.people.interval_s).sum())
        if self.samples_per_hour > MAX_SAMPLES_PER_HOUR:
            raise HubbubError(
                f"phone_types: interval_s gives {self.samples_per_hour:,.0f} samples an hour, "
                f"and the maximum is {MAX_SAMPLES_PER_HOUR:,}"
            )
        self._zone = ZoneInfo(plan.timezone)
        self.buildings = [
            BuildingSimulation(building, seed, start_ms, self._zone) for building in plan.buildings
        ]
        self._get_schedule = lru_cache(2)(self._plan_day)
        self._get_hour_samples = lru_cache(2)(self._sample_hour)

    def samples(self, start_ms: int, end_ms: int, *, truth: bool = False) -> pl.DataFrame:
        """Return the period's samples, sorted by time and device. `truth` adds TRUTH_COLUMNS."""
        return pl.concat(self.hours(start_ms, end_ms, truth=truth))

    def hours(self, start_ms: int, end_ms: int, *, truth: bool = False) -> Iterator[pl.DataFrame]:
        """Yield the rows of `samples` in one or more frames of up to an hour, possibly empty."""
        start_ms = max(start_ms, self.start_ms)
        while True:
            day = self._get_schedule(get_schedule_date(start_ms // 1000, self._zone))
            hour = (start_ms // 1000 - day.start_s) // HOUR_S
            frame = self._get_hour_samples(day.date, hour)
            first, last = frame["time"].to_physical().to_numpy().searchsorted([start_ms, end_ms])
            yield frame.slice(first, max(last - first, 0)).drop(() if truth else TRUTH_COLUMNS)
            start_ms = min(day.start_s + (hour + 1) * HOUR_S, day.end_s) * 1000
            if start_ms >= end_ms:
                return

    def generate_extra_samples(
        self, phones: IntArray, times_ms: IntArray
    ) -> Iterator[pl.DataFrame]:
        """Yield an unscheduled sample for each of `phones` at each time, one frame per day."""
        for schedule_date in self._list_dates(times_ms.min() / 1000, times_ms.max() / 1000):
            day = self._get_schedule(schedule_date)
            time_s = (
                times_ms[(times_ms >= day.start_s * 1000) & (times_ms < day.end_s * 1000)] / 1000
            )
            rng = np.random.default_rng([self.seed, 4, int(times_ms.min()), day.start_s])
            frame = self._generate_samples(
                day, np.tile(phones, len(time_s)), time_s.repeat(len(phones)), rng
            )
            yield frame.drop(TRUTH_COLUMNS).with_columns(label=pl.lit(None, pl.String))

    def get_offline_devices(self, time_ms: int) -> set[str]:
        """Return the devices without a connection at `time_ms`. They buffer their samples."""
        interval_index = time_ms // OFFLINE_INTERVAL_MS
        random_values = np.random.default_rng([self.seed, 5, interval_index]).random(
            len(self.devices)
        )
        is_offline = random_values < OFFLINE_SHARE
        for outage in self.plan.outages:
            if outage.is_active(np.array(time_ms / 1000)):
                is_offline |= self.people.outage_rank < outage.share
        return set(self.devices.filter(is_offline))

    def find_next_outage_change(self, time_ms: int) -> float:
        """Return the first start or end of an outage after `time_ms`, or infinity."""
        bounds = (bound for outage in self.plan.outages for bound in (outage.start, outage.end))
        bounds_ms = (round(bound.timestamp() * 1000) for bound in bounds if bound)
        return min((bound_ms for bound_ms in bounds_ms if bound_ms > time_ms), default=np.inf)

    def level_db(self, lat: ArrayLike, lon: ArrayLike, time_ms: ArrayLike) -> FloatArray:
        """Return the true outdoor level. The arguments broadcast against each other."""
        points, time_s = np.broadcast_arrays(
            self.city.projection.to_points(lat, lon), np.divide(time_ms, 1000)
        )
        shape, time_s = points.shape, time_s.ravel()
        if not len(time_s):
            return np.empty(shape)
        hour = self._compute_local_hour(time_s)
        return self.soundscape.compute_level_db(points.ravel(), time_s, hour).reshape(shape)

    def compute_street_truth(self, start_ms: int, end_ms: int) -> StreetTruth:
        """Return the true levels of the streets and cells over a period."""
        step_count = max(round((end_ms - start_ms) / TIME_STEP_MS), 1)
        times_s = np.linspace(start_ms, end_ms, 2 * step_count + 1)[1::2] / 1000
        return compute_street_truth(
            self.city, times_s, self._compute_local_hour(times_s), self.soundscape.compute_level_db
        )

    def stays(self, start_ms: int, end_ms: int) -> pl.DataFrame:
        """Return each phone's `span` and true stays. One clipped below MIN_STAY_MS is a `pause`."""
        start_ms = max(start_ms, self.start_ms)
        dates = self._list_dates(start_ms // 1000, end_ms // 1000)
        visits = np.concatenate([self._get_schedule(day).visits for day in dates])
        visits = visits[np.argsort(visits["phone"], kind="stable")]
        # Drop each day's initial visit, which continues the previous day's last.
        is_first = np.diff(visits["phone"], prepend=-1) != 0
        visits = visits[is_first | (np.diff(visits["place"], prepend=-1) != 0)]
        kind, place = self.city.kind[visits["place"]], visits["place"]
        stays = pl.DataFrame(
            {
                "device": self.devices.gather(visits["phone"]),
                "start": (visits["arrival_s"] * 1000).astype(np.int64),
                "end": (visits["departure_s"] * 1000).astype(np.int64),
                **self._build_position_columns(visits["position"]),
                "place_kind": pl.Series(PLACE_KIND_NAMES).gather(kind),
                "venue": pl.Series(place).set(pl.Series(kind == HOME), None),
                "indoor": visits["indoor"],
                "public": (kind != HOME) & (kind != OFFICE),
            }
        )
        length_ms = pl.col("end") - pl.col("start")
        stays = (
            stays.with_columns(pl.col("end").shift(-1, fill_value=end_ms).over("device"))
            .with_columns(pl.col("start", "end").clip(start_ms, end_ms))
            .filter(length_ms > 0)
            .with_columns(
                kind=pl.when(length_ms < MIN_STAY_MS)
                .then(pl.lit("pause"))
                .otherwise(pl.lit("stay"))
            )
        )
        spans = self.devices.to_frame().with_columns(
            kind=pl.lit("span"), start=pl.lit(start_ms, pl.Int64), end=pl.lit(end_ms, pl.Int64)
        )
        table = pl.concat([spans, stays], how="diagonal").sort("device", maintain_order=True)
        return table.with_columns(pl.col("start", "end").cast(_TIME_DTYPE))

    def get_phones(self) -> pl.DataFrame:
        """Return each phone's home, workplace (if any), microphone offset, household and so on."""
        people, position = self.people, self.city.position
        work = np.where(people.work >= 0, position[people.work], complex(np.nan, np.nan))
        columns = {
            "device": self.devices,
            **self._build_position_columns(position[people.home], "home_"),
            **self._build_position_columns(work, "work_"),
            "offset_db": people.offset_db,
            "sleeps": people.has_doze_mode,
            "phone_type": pl.Series(
                [item.name or None for item in people.phone_types], dtype=pl.String
            ).gather(people.type_index),
            "interval_s": people.interval_s,
            "household": self.city.household,
            "shift": pl.Series(SHIFT_NAMES)
            .gather(people.shift)
            .set(pl.Series(people.work < 0), None),
        }
        return pl.DataFrame(columns, nan_to_null=True)

    def get_venues(self) -> pl.DataFrame:
        """Return every place except homes. Only offices have `public` false."""
        city, venues = self.city, slice(self.city.venue_count)
        return pl.DataFrame(
            {
                "venue": np.arange(city.venue_count),
                **self._build_position_columns(city.position[venues]),
                "category": city.category,
                "kind": pl.Series(PLACE_KIND_NAMES).gather(city.kind[venues]),
                "public": city.kind[venues] != OFFICE,
                "indoor_share": city.indoor_share[venues],
                "level_db": city.level_db[venues].round(2),
                "name": city.name,
            }
        )

    def get_sources(self) -> pl.DataFrame:
        """Return the point noise sources: the crowds of open-air venues, then those of the plan."""
        schema = dict.fromkeys(SOURCE_NUMBER_COLUMNS, pl.Float64()) | dict.fromkeys(
            ("start", "end"), _TIME_DTYPE
        )
        return pl.DataFrame([dict(source) for source in self.soundscape.sources], schema)

    def _build_position_columns(
        self, points: PointArray, prefix: str = ""
    ) -> dict[str, FloatArray]:
        lat, lon = self.city.projection.to_degrees(points)
        return {f"{prefix}lat": lat, f"{prefix}lon": lon}

    def _compute_local_hour(self, time_s: FloatArray) -> FloatArray:
        dates = self._list_dates(time_s.min(), time_s.max())
        starts_s = np.array([get_day_start_s(day, self._zone) for day in dates])
        return compute_local_hour(starts_s[starts_s.searchsorted(time_s, "right") - 1], time_s)

    def _list_dates(self, first_s: float, last_s: float) -> list[date]:
        first, last = (
            get_schedule_date(first_s, self._zone),
            get_schedule_date(max(first_s, last_s), self._zone),
        )
        return [first + timedelta(days=days) for days in range((last - first).days + 1)]

    def _plan_day(self, day: date) -> DaySchedule:
        return generate_day_schedule(self.city, self.people, day, self._zone, self.seed)

    def _sample_hour(self, schedule_date: date, hour: int) -> pl.DataFrame:
        day, people, meters = self._get_schedule(schedule_date), self.people, self.plan.meters
        start_s = day.start_s + hour * HOUR_S
        end_s = min(start_s + HOUR_S, day.end_s)
        rng = np.random.default_rng([self.seed, 3, start_s])
        phone, time_s = _list_sample_times(people.interval_s, people.phase_s, start_s, end_s)
        samples = self._generate_samples(day, phone, time_s, rng)
        if not meters:
            return samples
        lat, lon, interval_s = np.array(
            [(item.lat, item.lon, item.interval_s) for item in meters]
        ).T
        meter, time_s = _list_sample_times(
            interval_s.astype(np.int64), np.zeros(len(meters), np.int64), start_s, end_s
        )
        true_db = self.level_db(lat[meter], lon[meter], time_s * 1000)
        readings = simulate_meters(meters, meter, time_s, true_db, rng)
        return pl.concat([samples, readings], how="diagonal").sort("time", "device")

    def _generate_samples(
        self, day: DaySchedule, phone: IntArray, time_s: FloatArray, rng: np.random.Generator
    ) -> pl.DataFrame:
        true_states = compute_true_states(
            self.city, self.people, self.soundscape, day, phone, time_s
        )
        frame = simulate_sensors(self.city, self.people, true_states, rng)
        return frame.select(
            self.devices.gather(frame["phone"]),
            pl.col("time").cast(_TIME_DTYPE),
            pl.exclude("phone", "time"),
        )


def _list_sample_times(
    interval_s: IntArray, phase_s: IntArray, start_s: int, end_s: int
) -> tuple[IntArray, FloatArray]:
    """Return the device index and the time of each periodic sample, sorted by time and index."""
    first_s = (phase_s - start_s) % interval_s
    counts = -((first_s - (end_s - start_s)) // interval_s)
    devices = np.arange(len(counts)).repeat(counts)
    steps = np.arange(len(devices)) - (counts.cumsum() - counts)[devices]
    elapsed_s = (first_s[devices] + steps * interval_s[devices]).astype(np.int16)  # radix-sorted
    order = np.argsort(elapsed_s, kind="stable")
    return devices[order], elapsed_s[order].astype(float) + start_s
