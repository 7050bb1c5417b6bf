"""Generates one day of movements for all residents.

A day runs from 04:00 to 04:00, when everyone is at home or on a night shift, so it depends only on
the seed and its date. Each person has planned visits: work, and at most one venue of each type.
They make them in time order, skip those that they would reach too late, and go home during long
gaps. The result is a table of visits, each with the trip that led to it.
"""

from datetime import date, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from edge_agent.schema import ACTIVITIES
from simulator.city import City
from simulator.geometry import BoolArray, FloatArray, IntArray, draw_normal_points
from simulator.people import DAY_SHIFT, NIGHT_SHIFT, SHIFT_DURATION_H, People
from simulator.plan import Concert
from simulator.streets.network import Trips
from simulator.venue_types import CONCERT, LUNCH, VENUE_TYPES

HOUR_S = 3600
DAY_START_H = 4
MIN_VISIT_S = 20 * 60
MAX_TRIP_S = HOUR_S
MIN_HOME_BREAK_S = 40 * 60
MAX_DELAY_S = 40 * 60
SHIFTS_PER_WEEK = 5
CONCERT_LEAD_H, CONCERT_EXIT_H = 0.5, 0.25  # over which its crowd arrives, and leaves
STILL, WALKING, CYCLING, VEHICLE = map(ACTIVITIES.index, ("still", "walking", "cycling", "vehicle"))
SPEED_MPS = np.array([0, 1.35, 4.2, 8.0])

VISIT_DTYPE = np.dtype(
    [
        ("phone", "i8"),
        ("departure_s", "f8"),  # Unix seconds; the visit ends at the phone's next departure
        ("arrival_s", "f8"),
        ("place", "i8"),
        ("mode", "i8"),
        ("length_m", "f8"),
        ("position", "c16"),
        ("indoor", "?"),
        ("has_tunnel", "?"),
        ("pocketed_on_trip", "?"),
        ("pocketed", "?"),
        ("has_check_in", "?"),
    ]
)
VisitArray = NDArray[np.void]
# For each person: a place (-1 for none), and the local hours of arrival and departure.
PlannedVisits = tuple[IntArray, FloatArray, FloatArray]


class DaySchedule(NamedTuple):
    """One day's `visits`, sorted by phone and time. Each phone has a visit at `start_s`."""

    date: date
    start_s: int
    end_s: int
    visits: VisitArray


def get_schedule_date(time_s: float, zone: ZoneInfo) -> date:
    """Return the date of the schedule that contains the Unix time `time_s`."""
    return (datetime.fromtimestamp(time_s, zone) - timedelta(hours=DAY_START_H)).date()


def get_day_start_s(day: date, zone: ZoneInfo) -> int:
    """Return the Unix time at which the schedule of `day` starts."""
    return int(datetime.combine(day, time(DAY_START_H), zone).timestamp())


def generate_day_schedule(
    city: City, people: People, day: date, zone: ZoneInfo, seed: int
) -> DaySchedule:
    """Generate every resident's visits for `day`."""
    rng = np.random.default_rng([seed, 2, day.toordinal()])
    start_s, end_s = get_day_start_s(day, zone), get_day_start_s(day + timedelta(days=1), zone)
    midnight_s = start_s - DAY_START_H * HOUR_S
    plans = _draw_planned_visits(city, people, day, rng)
    for venue, concert in city.concerts.items():
        if start_s <= concert.start.timestamp() < end_s:
            plans = _add_concert(plans, people, venue, concert, midnight_s, rng)
    places, arrive_h, leave_h = (np.stack(column, axis=1) for column in zip(*plans, strict=True))
    order = np.arange(len(places))[:, None], np.argsort(arrive_h, axis=1)
    places, arrive_h, leave_h = places[order], arrive_h[order], leave_h[order]
    last_leave_s = end_s - MAX_TRIP_S - MIN_VISIT_S

    is_night_worker = people.shift == NIGHT_SHIFT
    starts_at_work = is_night_worker & _is_on_shift(people, day - timedelta(days=1))
    movements = _MovementBuilder(
        city, people, start_s, np.where(starts_at_work, people.work, people.home)
    )
    shift_end_h = people.work_start_h[starts_at_work] + SHIFT_DURATION_H - 24
    movements.earliest_departure_s[starts_at_work] = midnight_s + shift_end_h * HOUR_S
    movements.move_people(starts_at_work, people.home)
    for place, planned_h, planned_end_h in zip(places.T, arrive_h.T, leave_h.T, strict=True):
        planned_s = midnight_s + planned_h * HOUR_S
        via_home_s = movements.estimate_trip_s(
            movements.place, people.home
        ) + movements.estimate_trip_s(people.home, place)
        idle_s = planned_s - movements.earliest_departure_s - via_home_s
        movements.move_people(
            (place >= 0) & (place != movements.place) & (idle_s > MIN_HOME_BREAK_S), people.home
        )

        trip_s = movements.estimate_trip_s(movements.place, place)
        is_at_home = movements.place == people.home
        depart_s = np.where(
            is_at_home,
            np.maximum(movements.earliest_departure_s, planned_s - trip_s),
            movements.earliest_departure_s,
        )
        arrive_s = depart_s + trip_s
        has_fixed_end = (place == people.work) | (city.kind[place] == CONCERT)
        leave_s = (planned_end_h - planned_h) * HOUR_S + np.where(
            has_fixed_end, planned_s, arrive_s
        )
        leave_s = np.minimum(leave_s, last_leave_s)
        is_going = (place >= 0) & (has_fixed_end | (arrive_s < planned_s + MAX_DELAY_S))
        is_going &= leave_s - arrive_s >= MIN_VISIT_S
        movements.earliest_departure_s = np.where(
            is_going, depart_s, movements.earliest_departure_s
        )
        movements.move_people(is_going, place)
        movements.earliest_departure_s = np.maximum(
            is_going * leave_s, movements.earliest_departure_s
        )
    ends_at_work = is_night_worker & _is_on_shift(people, day)
    movements.move_people(
        np.full(len(people.home), True), np.where(ends_at_work, people.work, people.home)
    )

    visits = np.concatenate(movements.visits)
    visits = visits[np.argsort(visits["phone"], kind="stable")]
    _draw_visit_attributes(visits, city, people, rng)
    return DaySchedule(day, start_s, end_s, visits)


def _is_on_shift(people: People, day: date) -> BoolArray:
    """Return who starts a shift on `day`. Each shift worker has two consecutive days off a week."""
    rota_day = (day.toordinal() + np.arange(len(people.home))) % 7
    return np.asarray((people.shift != DAY_SHIFT) & (rota_day < SHIFTS_PER_WEEK))


def _draw_planned_visits(
    city: City, people: People, day: date, rng: np.random.Generator
) -> list[PlannedVisits]:
    count, is_weekday, has_shifts = len(people.home), day.weekday() < 5, people.shift != DAY_SHIFT
    is_working = (people.work >= 0) & is_weekday & (rng.random(count) < 0.95)
    is_working = np.where(has_shifts, _is_on_shift(people, day), is_working)
    starts_h = people.work_start_h + rng.normal(0, 0.15, count)
    ends_h = starts_h + rng.normal(8.4, 0.4, count)
    break_h = rng.uniform(*VENUE_TYPES[LUNCH].arrivals_h, count)
    office = np.where(is_working, people.work, -1)
    ends_h = np.where(has_shifts, people.work_start_h + SHIFT_DURATION_H, ends_h)
    plans = [
        (office, starts_h, np.where(has_shifts, ends_h, break_h)),
        (np.where(has_shifts, -1, office), break_h + 0.01, ends_h),
    ]

    origins = city.position[np.where(is_working, people.work, people.home)]
    for type_index, venue_type in enumerate(VENUE_TYPES):
        arrive_h = rng.uniform(*venue_type.arrivals_h, count)
        dwell_h = np.maximum(venue_type.dwell_min * rng.lognormal(0, 0.2, count), 21) / 60
        is_planned = rng.random(count) < (
            venue_type.weekday_probability if is_weekday else venue_type.weekend_probability
        )
        if type_index == LUNCH:
            arrive_h = break_h
        is_free = ~is_working | (arrive_h + dwell_h < starts_h + 0.3) | (arrive_h > ends_h - 0.5)
        is_planned &= np.where(
            has_shifts,
            is_free & ~people.is_sleep_time(np.arange(count), arrive_h + dwell_h),
            is_free | (type_index == LUNCH),
        )
        is_planned &= ~(has_shifts & people.is_sleep_time(np.arange(count), arrive_h))
        venue = city.choose_venues(type_index, origins, 6 if type_index == LUNCH else 2, rng)
        plans.append((np.where(is_planned, venue, -1), arrive_h, arrive_h + dwell_h))

    return plans


def _add_concert(
    plans: list[PlannedVisits],
    people: People,
    venue: int,
    concert: Concert,
    midnight_s: int,
    rng: np.random.Generator,
) -> list[PlannedVisits]:
    """Send a share of the people who are not at work to `venue`, instead of their other plans."""
    count = len(people.home)
    start_h, end_h = ((at.timestamp() - midnight_s) / HOUR_S for at in (concert.start, concert.end))
    arrive_h = start_h - rng.uniform(0, CONCERT_LEAD_H, count)
    leave_h = end_h + rng.uniform(0, CONCERT_EXIT_H, count)
    is_attending = rng.random(count) < concert.attendance_share
    conflicts = [
        (place >= 0) & (first_h < leave_h) & (last_h > arrive_h) for place, first_h, last_h in plans
    ]
    for (place, _, _), is_conflict in zip(plans, conflicts, strict=True):
        is_attending &= ~(is_conflict & (place == people.work))
    return [
        (np.where(is_attending & is_conflict, -1, place), first_h, last_h)
        for (place, first_h, last_h), is_conflict in zip(plans, conflicts, strict=True)
    ] + [(np.where(is_attending, venue, -1), arrive_h, leave_h)]


class _MovementBuilder:
    """Tracks each person's place, earliest departure time and visits."""

    def __init__(self, city: City, people: People, start_s: int, place: IntArray) -> None:
        self._city, self._people = city, people
        self.place = place
        self.earliest_departure_s: FloatArray = np.full(
            len(self.place), float(start_s + MIN_VISIT_S)
        )
        initial_visits = np.zeros(len(self.place), VISIT_DTYPE)
        initial_visits["phone"], initial_visits["place"] = (
            np.arange(len(initial_visits)),
            self.place,
        )
        initial_visits["departure_s"] = initial_visits["arrival_s"] = start_s
        self.visits = [initial_visits]

    def estimate_trip_s(self, origin: IntArray, destination: IntArray) -> FloatArray:
        """Return each person's expected trip duration, from the Manhattan distance."""
        displacement = self._city.position[destination] - self._city.position[origin]
        length_m = np.abs(displacement.real) + np.abs(displacement.imag)
        return _compute_trip_s(_choose_mode(self._people.is_cyclist, length_m), length_m)

    def move_people(self, mask: BoolArray, destination: IntArray) -> None:
        """Send the people in `mask` to `destination` at their earliest departure, unless there."""
        phones = np.flatnonzero(mask & (destination != self.place))
        departure_s = self.earliest_departure_s[phones].round()
        walks = Trips(
            self.place[phones], destination[phones], np.full(len(phones), False), departure_s
        )
        router = self._city.router
        mode = _choose_mode(self._people.is_cyclist[phones], router.compute_length_m(walks))
        length_m = router.compute_length_m(walks._replace(is_driving=mode == VEHICLE))
        visits = np.zeros(len(phones), VISIT_DTYPE)
        visits["phone"], visits["place"] = phones, walks.destination
        visits["mode"], visits["length_m"] = mode, length_m
        visits["departure_s"] = departure_s
        visits["arrival_s"] = departure_s + _compute_trip_s(mode, length_m).round()
        self.visits.append(visits)
        self.place = np.where(mask, destination, self.place)
        self.earliest_departure_s[phones] = visits["arrival_s"] + MIN_VISIT_S


def _choose_mode(is_cyclist: BoolArray, length_m: FloatArray) -> IntArray:
    is_cycling = is_cyclist & (length_m > 700) & (length_m < 7000)
    return np.select([is_cycling, length_m < 1800], [CYCLING, WALKING], VEHICLE)


def _compute_trip_s(mode: IntArray, length_m: FloatArray) -> FloatArray:
    waiting_s = np.where(mode == VEHICLE, 300, 30) * (length_m > 0)
    return np.asarray(np.minimum(waiting_s + length_m / SPEED_MPS[mode], MAX_TRIP_S))


def _draw_visit_attributes(
    visits: VisitArray, city: City, people: People, rng: np.random.Generator
) -> None:
    count, place, phone = len(visits), visits["place"], visits["phone"]
    is_at_home = place == people.home[phone]
    is_at_venue = ~is_at_home & (place != people.work[phone])
    visits["indoor"] = rng.random(count) < city.indoor_share[place]
    # A visit that spans two days must have the same position in both.
    is_overnight = is_at_home | (~is_at_venue & (people.shift[phone] == NIGHT_SHIFT))
    spread_m = np.select([is_overnight, visits["indoor"]], [0, 3], 7)
    visits["position"] = city.position[place] + spread_m * draw_normal_points(rng, count)
    visits["has_tunnel"] = (visits["mode"] == VEHICLE) & (rng.random(count) < 0.3)
    visits["pocketed_on_trip"] = rng.random(count) < 1.5 * people.pocket_probability[phone]
    visits["pocketed"] = is_at_venue & (rng.random(count) < people.pocket_probability[phone])
    visits["has_check_in"] = is_at_venue & (rng.random(count) < 0.4)
