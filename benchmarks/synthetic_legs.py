"""Generates labeled tracks from typical speeds, stops and turns of each mode, for training.

The recorded sets come from two regions with free-flowing traffic. These tracks add congestion, slow
cycling, running, subways without fixes and high-speed trains. Their ranges are set by hand.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from stream_processor.analytics.geo.projection import project_to_degrees

STEP_S = 2
START_S = 1_772_000_000
STAY_S = 900
MEAN_TIME_TO_JAM_S, JAM_S, JAM_MPS = 12_000, (300, 2_400), (0.1, 0.6)


class Profile(NamedTuple):
    """A way to travel, as links between junctions or stations. A pair is a range."""

    mode: str
    share: float
    cruise_mps: tuple[float, float]
    speed_spread: float  # the standard deviation of a link's log speed
    link_m: tuple[float, float]
    stop_probability: float
    stop_s: tuple[float, float]
    turn_probability: float
    bend_radians: float  # the standard deviation of a link's change of heading
    acceleration_mps2: float
    duration_min: tuple[float, float]
    tunnel_probability: float = 0  # that the leg has fixes only near some of its stops


WALK = Profile("walking", 0.08, (0.8, 1.7), 0.15, (30, 200), 0.2, (5, 90), 0.4, 0.4, 1, (4, 40))
PROFILES = (
    WALK,
    Profile("walking", 0.15, (2.2, 3), 0.06, (80, 400), 0.05, (5, 30), 0.4, 0.6, 1, (15, 40)),
    Profile("cycling", 0.25, (2.6, 6.2), 0.25, (150, 700), 0.25, (5, 80), 0.25, 0.2, 0.5, (5, 40)),
    # A bus, city traffic, congestion, an urban expressway and a highway.
    Profile("road", 0.14, (6, 13), 0.45, (200, 900), 0.75, (10, 80), 0.18, 0.15, 0.7, (8, 50)),
    Profile("road", 0.13, (9, 19), 0.3, (200, 1200), 0.4, (5, 90), 0.25, 0.25, 1.2, (6, 40)),
    Profile("road", 0.05, (5, 11), 0.8, (100, 800), 0.4, (10, 100), 0.1, 0.2, 0.7, (10, 50)),
    Profile("road", 0.10, (10, 23), 0.45, (400, 2500), 0.1, (10, 90), 0.07, 0.15, 0.6, (15, 70)),
    Profile("road", 0.05, (20, 34), 0.15, (500, 2500), 0.02, (10, 60), 0.03, 0.25, 0.8, (10, 90)),
    # A subway, a regional, a long-distance and a high-speed train.
    Profile("rail", 0.13, (15, 24), 0.06, (900, 3800), 1, (25, 60), 0, 0.4, 0.8, (8, 45), 0.4),
    Profile("rail", 0.03, (25, 45), 0.1, (3000, 12_000), 0.6, (40, 120), 0, 0.3, 0.4, (20, 60)),
    Profile("rail", 0.035, (16, 42), 0.12, (2000, 7000), 0.06, (120, 400), 0, 0.35, 0.1, (35, 200)),
    Profile("rail", 0.015, (42, 90), 0.08, (8000, 30_000), 0.15, (60, 180), 0, 0.2, 0.4, (20, 60)),
)
# Planned routes and simulators give a constant speed on straight lines.
STEADY_PROFILES = tuple(
    Profile(mode, share, cruise_mps, 0, (500, 5000), 0, (0, 0), 0.1, 0, 10, (5, 40))
    for mode, share, cruise_mps in (
        ("walking", 0.01, (0.5, 2)),
        ("cycling", 0.22, (3, 6.5)),
        ("road", 0.4, (7.5, 20)),
        ("road", 0.16, (20, 32)),
        ("rail", 0.07, (42, 90)),
    )
)


def generate_tracks(
    profiles: Sequence[Profile], trip_count: int, accuracy_share: float
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the fixes and the true legs of `trip_count` devices, each with one trip.

    `accuracy_share` is the share of devices that report an accuracy.
    """
    rng = np.random.default_rng(0)
    shares = np.array([profile.share for profile in profiles])
    fix_tables, true_legs = [], []
    for index in rng.choice(len(profiles), trip_count, p=shares / shares.sum()):
        device, profile = f"synthetic{len(fix_tables)}", profiles[index]
        access = WALK._replace(duration_min=(1, 10))
        legs = [leg for leg in (access, profile, access) if leg is profile or rng.random() < 0.6]
        if rng.random() < 0.15:  # a transfer
            legs += [access, profiles[rng.choice(len(profiles), p=shares / shares.sum())]]
        parts = [_generate_leg(leg, rng) for leg in legs]
        stay = np.zeros(STAY_S // STEP_S, complex), np.ones(STAY_S // STEP_S, bool)
        velocities, has_fix = map(np.concatenate, zip(stay, *parts, stay, strict=True))
        bounds_s = START_S + STAY_S + STEP_S * np.cumsum([0, *(len(part[0]) for part in parts)])
        true_legs += [
            (device, *bounds_s[row : row + 2].tolist(), leg.mode) for row, leg in enumerate(legs)
        ]
        lat, lon = project_to_degrees(
            velocities.cumsum() * STEP_S + _generate_errors(len(velocities), rng), 45, 10
        )
        times_s = START_S + STEP_S * np.arange(len(lat))
        if rng.random() < 0.3:  # the phone notices the departure late
            has_fix &= abs(times_s - bounds_s[0]) > rng.uniform(60, 300)
        if rng.random() < 0.5:
            has_fix &= _generate_reception(len(lat), rng)
        accuracies_m = np.exp(rng.normal(rng.uniform(1.5, 3.5), 0.3, len(lat)))
        table = pl.DataFrame({"device": device, "time": times_s, "lat": lat, "lon": lon})
        table = table.with_columns(
            accuracy_m=accuracies_m * (rng.random() < accuracy_share)
        )  # 0 is missing
        fix_tables.append(table.filter(has_fix))
    truth = pl.DataFrame(true_legs, ["device", "start", "end", "mode"], orient="row")
    return pl.concat(fix_tables), truth


def _generate_leg(profile: Profile, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return a velocity for each STEP_S, as east + i * north, and whether it has a fix."""
    step_count = int(60 * np.exp(rng.uniform(*np.log(profile.duration_min))) / STEP_S)
    cruise_mps, heading, speed_mps = rng.uniform(*profile.cruise_mps), rng.uniform(0, 7), 0.0
    is_underground, bend_scale = rng.random() < profile.tunnel_probability, rng.uniform(0.1, 1.5)
    velocities, has_fix, deviation = [], [], 0.0
    while sum(map(len, velocities)) < step_count:
        deviation = 0.7 * deviation + 0.7 * rng.normal(0, profile.speed_spread)  # jams persist
        link_mps = cruise_mps * np.exp(np.clip(deviation, -2, 0.3))
        times_s = np.arange(0, max(rng.uniform(*profile.link_m) / link_mps, 10), STEP_S)
        max_change = profile.acceleration_mps2 * times_s
        speeds = speed_mps + np.clip(link_mps - speed_mps, -max_change, max_change)
        waves = rng.normal(0, profile.speed_spread / 2, len(times_s) // 12 + 2)  # other traffic
        speeds *= np.exp(
            np.interp(np.arange(len(speeds)) / 12, np.arange(len(waves)), np.minimum(waves, 0.15))
        )
        if profile.mode == "road" and rng.random() < len(speeds) * STEP_S / MEAN_TIME_TO_JAM_S:
            crawl = np.full(int(rng.uniform(*JAM_S) / STEP_S), rng.uniform(*JAM_MPS))
            speeds, step_count = np.r_[speeds, crawl], step_count + len(crawl)
        if rng.random() < profile.stop_probability:
            braking = np.arange(speeds[-1], 0, -profile.acceleration_mps2 * STEP_S)
            speeds = np.r_[speeds, braking, np.zeros(int(rng.uniform(*profile.stop_s) / STEP_S))]
        bend = rng.normal(0, profile.bend_radians * bend_scale)
        velocities.append(speeds * np.exp(1j * (heading + np.linspace(0, bend, len(speeds)))))
        has_fix.append((speeds < 3) & (rng.random() < 0.4) if is_underground else speeds >= 0)
        heading += bend + (rng.random() < profile.turn_probability) * rng.choice([-1.57, 1.57])
        speed_mps = speeds[-1]
    return np.concatenate(velocities), np.concatenate(has_fix)


def _generate_reception(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return a mask with dropouts of up to eight minutes, as under bridges or among buildings."""
    has_fix = np.ones(count, bool)
    for start in rng.integers(count, size=rng.poisson(count * STEP_S / 900)):
        has_fix[start : start + int(np.exp(rng.uniform(3, 6.2)) / STEP_S)] = False
    return has_fix


def _generate_errors(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return position errors in meters: a slow drift plus white noise."""
    drift, noise = (rng.normal(size=(size, 2)) @ [1, 1j] for size in (count // 15 + 2, count))
    drift = np.interp(np.arange(count) / 15, np.arange(len(drift)), drift)
    return drift * rng.uniform(0, 12) + noise * np.exp(rng.uniform(-1, 2))
