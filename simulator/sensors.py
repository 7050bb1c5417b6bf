"""Computes each phone's true state at given times, and simulates its sensor values."""

from typing import NamedTuple

import numpy as np
import polars as pl

from edge_agent.schema import ACTIVITIES
from simulator.city import City
from simulator.geometry import BoolArray, FloatArray, IntArray, PointArray, draw_normal_points
from simulator.people import People
from simulator.plan import Sensor
from simulator.schedules import DAY_START_H, HOUR_S, STILL, VEHICLE, DaySchedule, VisitArray
from simulator.soundscape import Soundscape
from simulator.streets.network import Trips
from simulator.venue_types import HOME, OFFICE

VEHICLE_DB, SLEEP_DB = 70.0, 32.0
DOZE_DELAY_S = 15 * 60
APPROACH_M = 30.0
CHECK_IN_DELAY_S = 300
SENSOR_COLUMNS: dict[Sensor, str] = {
    "noise": "noise_db",
    "light": "light_lux",
    "speed": "speed_mps",
    "charging": "charging",
    "activity": "activity",
}
TUNNEL_RANGE = (0.15, 0.85)  # the fractions of a trip between which it is underground


class TrueStates(NamedTuple):
    """The ground truth, with one row for each requested phone and time."""

    phone: IntArray
    time_s: FloatArray
    hour: FloatArray
    visit: VisitArray  # the current visit, or the destination of the current trip
    is_moving: BoolArray
    position: PointArray
    tunnel_entrance: PointArray  # NaN unless underground
    speed_mps: FloatArray
    is_indoor: BoolArray
    is_pocketed: BoolArray
    is_asleep: BoolArray
    level_db: FloatArray


def compute_true_states(
    city: City,
    people: People,
    soundscape: Soundscape,
    day: DaySchedule,
    phone: IntArray,
    time_s: FloatArray,
) -> TrueStates:
    """Return the true state of each `phone` at the corresponding `time_s` within `day`."""
    span_s = day.end_s - day.start_s
    departures = day.visits["phone"] * span_s + (day.visits["departure_s"] - day.start_s)
    row = departures.searchsorted(phone * span_s + (time_s - day.start_s), side="right") - 1
    visit = day.visits[row]
    is_moving = time_s < visit["arrival_s"]
    trip_s = np.maximum(visit["arrival_s"] - visit["departure_s"], 1)
    progress = (time_s - visit["departure_s"]) / trip_s

    position = visit["position"].copy()
    position[is_moving] = _locate_on_route(city, day.visits, row[is_moving], progress[is_moving])
    is_underground = (
        is_moving
        & visit["has_tunnel"]
        & (progress > TUNNEL_RANGE[0])
        & (progress < TUNNEL_RANGE[1])
    )
    tunnel_entrance = np.full(len(phone), np.nan, np.complex128)
    tunnel_entrance[is_underground] = _locate_on_route(
        city, day.visits, row[is_underground], TUNNEL_RANGE[0]
    )

    hour = compute_local_hour(day.start_s, time_s)
    is_indoor = ~is_moving & visit["indoor"]
    is_in_vehicle = is_moving & (visit["mode"] == VEHICLE)
    is_asleep = ~is_moving & (city.kind[visit["place"]] == HOME) & people.is_sleep_time(phone, hour)
    level_db = np.select(
        [is_in_vehicle, is_asleep], [VEHICLE_DB, SLEEP_DB], city.level_db[visit["place"]]
    )
    is_outdoors = ~is_indoor & ~is_in_vehicle
    level_db[is_outdoors] = soundscape.compute_level_db(
        position[is_outdoors], time_s[is_outdoors], hour[is_outdoors]
    )
    return TrueStates(
        phone=phone,
        time_s=time_s,
        hour=hour,
        visit=visit,
        is_moving=is_moving,
        position=position,
        tunnel_entrance=tunnel_entrance,
        speed_mps=is_moving * visit["length_m"] / trip_s,
        is_indoor=is_indoor,
        is_pocketed=np.where(is_moving, visit["pocketed_on_trip"], visit["pocketed"]),
        is_asleep=is_asleep,
        level_db=level_db,
    )


def compute_local_hour(day_start_s: int | FloatArray, time_s: FloatArray) -> FloatArray:
    """Return the local hour, from 0 to 24, of `time_s` in the day that starts at `day_start_s`."""
    return ((time_s - day_start_s) / HOUR_S + DAY_START_H) % 24


def _locate_on_route(
    city: City, visits: VisitArray, rows: IntArray, progress: FloatArray | float
) -> PointArray:
    """Return the position at `progress`, from 0 to 1, of the trip to each visit in `rows`."""
    origin, destination = visits[rows - 1], visits[rows]
    is_driving = destination["mode"] == VEHICLE
    trips = Trips(origin["place"], destination["place"], is_driving, destination["departure_s"])
    traveled_m = progress * destination["length_m"]
    position = city.router.compute_positions(trips, traveled_m)
    # A route joins two places, whereas a visit is a few meters from its place.
    for visit, distance_m in (
        (origin, traveled_m),
        (destination, destination["length_m"] - traveled_m),
    ):
        weight = np.maximum(1 - distance_m / APPROACH_M, 0)
        position += weight * (visit["position"] - city.position[visit["place"]])
    return position


def simulate_sensors(
    city: City, people: People, truth: TrueStates, rng: np.random.Generator
) -> pl.DataFrame:
    """Return the samples of phones that are not in doze mode, with ground truth columns.

    Slowly varying errors, such as drift, are drawn once for each phone in a call.
    """
    count, phone = len(truth.phone), truth.phone
    kind = city.kind[truth.visit["place"]]
    is_private = ~truth.is_moving & ((kind == HOME) | (kind == OFFICE))
    fix, accuracy_m = _simulate_fixes(people, truth, rng)
    lat, lon = city.projection.to_degrees(fix)
    true_lat, true_lon = city.projection.to_degrees(truth.position)

    jitter_db = np.where(truth.is_indoor, 2.5, 1.2) * rng.standard_normal(count)
    attenuation_db = truth.is_pocketed * rng.uniform(6, 16, count)
    noise_db = truth.level_db + people.offset_db[phone] + jitter_db - attenuation_db
    speed_mps = np.abs(truth.speed_mps * rng.normal(1, 0.15, count) + rng.normal(0, 0.15, count))
    speed_mps[(truth.is_indoor & (rng.random(count) < 0.5)) | ~np.isnan(truth.tunnel_entrance)] = (
        np.nan
    )
    is_charging = rng.random(len(people.home))[phone] < np.where(
        truth.is_asleep, 0.85, 0.15 * is_private
    )
    activity = np.where(truth.is_moving, truth.visit["mode"], STILL)
    activity = np.where(rng.random(count) < 0.02, rng.integers(0, len(ACTIVITIES), count), activity)

    stayed_s = truth.time_s - truth.visit["arrival_s"]
    is_dozing = (
        people.has_doze_mode[phone]
        & is_private
        & (stayed_s > DOZE_DELAY_S)
        & (rng.random(count) > 0.06)
    )
    frame = pl.DataFrame(
        {
            "phone": phone,
            "time": pl.Series((truth.time_s * 1000).round().astype(np.int64)),
            "lat": lat,
            "lon": lon,
            "accuracy_m": accuracy_m.round(1),
            "noise_db": noise_db.round(1),
            "light_lux": _simulate_light_lux(people, truth, rng).round(),
            "speed_mps": speed_mps.round(2),
            "charging": is_charging,
            "activity": pl.Series(ACTIVITIES).gather(activity),
            "label": _simulate_labels(city, people, truth, rng),
            "venue": pl.Series(truth.visit["place"]).set(
                pl.Series(truth.is_moving | is_private), None
            ),
            "stayed_s": np.where(truth.is_moving, np.nan, stayed_s),
            "indoor": truth.is_indoor,
            "pocketed": truth.is_pocketed,
            "true_lat": true_lat,
            "true_lon": true_lon,
            "true_db": truth.level_db.round(2),
        },
        nan_to_null=True,
    )
    return frame.with_columns(
        pl.when(pl.Series(people.has_sensor[sensor][phone])).then(column)
        for sensor, column in SENSOR_COLUMNS.items()
        if not people.has_sensor[sensor].all()
    ).filter(~is_dozing)


def _simulate_fixes(
    people: People, truth: TrueStates, rng: np.random.Generator
) -> tuple[PointArray, FloatArray]:
    count = len(truth.phone)
    accuracy_m = np.where(truth.is_indoor, 19, 6.5) * rng.lognormal(0, 0.5, count)
    accuracy_m *= people.accuracy_gain[truth.phone]
    is_coarse = rng.random(count) < np.where(truth.is_indoor, 0.04, 0.01)
    accuracy_m[is_coarse] = rng.uniform(150, 1500, is_coarse.sum())
    # The reported radius contains two thirds of fixes: 1.5 standard deviations on each axis.
    error = accuracy_m / 1.5 * draw_normal_points(rng, count)
    drift = 6 * draw_normal_points(rng, len(people.home))[truth.phone]
    is_jump = rng.random(count) < 0.003
    error[is_jump] = 3000 * draw_normal_points(rng, int(is_jump.sum()))
    is_underground = ~np.isnan(truth.tunnel_entrance)
    fix = np.where(
        is_underground, truth.tunnel_entrance, truth.position + error + truth.is_indoor * drift
    )
    return fix, np.where(is_underground, 12.0, accuracy_m)


def _simulate_light_lux(people: People, truth: TrueStates, rng: np.random.Generator) -> FloatArray:
    count = len(truth.phone)
    daylight = np.maximum(np.sin((truth.hour - 6) / 13 * np.pi), 0) * (truth.hour > 6)
    is_in_vehicle = truth.is_moving & (truth.visit["mode"] == VEHICLE)
    lux = np.select(
        [truth.is_pocketed | truth.is_asleep, truth.is_indoor, is_in_vehicle],
        [0.3, 70 + 90 * daylight, 30 + 400 * daylight],
        6 + 5000 * daylight,
    )
    lux *= people.light_gain[truth.phone] * rng.lognormal(0, 0.8, count)
    return lux


def _simulate_labels(
    city: City, people: People, truth: TrueStates, rng: np.random.Generator
) -> pl.Series:
    """Label the first sample after CHECK_IN_DELAY_S of a visit. Some are lowercase or incorrect."""
    overdue_s = truth.time_s - truth.visit["arrival_s"] - CHECK_IN_DELAY_S
    is_due = overdue_s // people.interval_s[truth.phone] == 0
    rows = np.flatnonzero(truth.visit["has_check_in"] & is_due)
    random_values = rng.random(len(rows))
    venues = np.where(
        random_values < 0.05,
        rng.integers(0, city.venue_count, len(rows)),
        truth.visit["place"][rows],
    )
    labels = [
        city.category[venue].lower() if is_lowercase else city.category[venue]
        for venue, is_lowercase in zip(venues, random_values > 0.85, strict=True)
    ]
    null_labels = pl.repeat(None, len(truth.phone), dtype=pl.String, eager=True)
    return null_labels.scatter(rows, pl.Series(labels, dtype=pl.String))
