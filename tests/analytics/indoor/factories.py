"""Synthetic tracks in a hall with two zones, whose border is at x = 20."""

import numpy as np
import polars as pl
import shapely

from stream_processor.analytics.indoor.zones import Zone

START_S = 1_767_600_000
HALL_ZONES = [
    Zone("west", None, shapely.box(-20, -20, 20, 40)),
    Zone("east", None, shapely.box(20, -20, 60, 40)),
]


def make_track(device, route, step_s=1.0, floor=None):
    """Return positions sampled every `step_s` along a route of (seconds, x, y) waypoints."""
    seconds, x, y = np.array(route, float).T
    times = np.arange(seconds[0], seconds[-1] + step_s / 2, step_s)
    return pl.select(
        device=pl.lit(str(device)),
        time=pl.Series(((START_S + times) * 1000).round()).cast(pl.Datetime("ms", "UTC")),
        x_m=pl.Series(np.interp(times, seconds, x)),
        y_m=pl.Series(np.interp(times, seconds, y)),
        floor=pl.lit(floor, pl.String),
    )


def add_position_error(tracks, error_m=2.0, seed=0):
    rows = pl.concat(tracks)
    dx, dy = np.random.default_rng(seed).normal(0, error_m, (2, len(rows)))
    return rows.with_columns(pl.col("x_m") + dx, pl.col("y_m") + dy)


def make_crossing_tracks(count, step_s=1.0, speed_mps=1.2):
    route = [(0, 2, 10), (36 / speed_mps, 38, 10)]
    return [make_track(f"crossing-{n}", route, step_s) for n in range(count)]


def make_stationary_tracks(count, step_s=1.0, border_distance_m=4.0):
    x_positions = [20 + border_distance_m * (-1) ** n for n in range(count)]
    return [
        make_track(f"stationary-{n}", [(0, x, 5), (600, x, 5)], step_s)
        for n, x in enumerate(x_positions)
    ]


def make_turning_tracks(count):
    """Return tracks that cross the hall with one turn."""
    rng = np.random.default_rng(0)
    tracks = []
    for device in range(count):
        waypoints = np.c_[[5, rng.uniform(20, 40), 55], rng.uniform(0, 30, 3)][
            :: rng.choice([-1, 1])
        ]
        steps_s = np.linalg.norm(np.diff(waypoints, axis=0), axis=1) / rng.uniform(0.8, 1.6)
        tracks.append(
            make_track(device, np.c_[np.cumsum([device, *steps_s]), waypoints], step_s=0.8)
        )
    return tracks


def get_flow_counts(analysis):
    return {(start, end): people for start, end, people, _ in analysis.flows.iter_rows()}
