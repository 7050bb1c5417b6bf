"""Simulated POIs with their true venue types. Run this module to score the POI types."""

import numpy as np
import polars as pl
from scipy.spatial import KDTree
from sklearn.metrics import adjusted_rand_score

from simulator import Simulation
from stream_processor.batch.replay import replay_batches
from stream_processor.formats import SampleBatch
from stream_processor.model.localtime import DAY_MS
from stream_processor.settings import Settings

MONDAY_MS = 1_767_571_200_000
NO_REJECTED_ROWS = pl.DataFrame(schema={"file": pl.String, "line": pl.Int64, "reason": pl.String})


def replay_simulated_pois(device_count, day_count, seed):
    """Return the POIs of a simulation, each with the `true_kind` of the nearest venue."""
    simulation = Simulation(device_count, seed, MONDAY_MS)
    starts = range(MONDAY_MS, MONDAY_MS + day_count * DAY_MS, DAY_MS)
    batches = (
        SampleBatch(simulation.samples(start, start + DAY_MS), NO_REJECTED_ROWS) for start in starts
    )
    pois, venues = replay_batches(batches, Settings()).pois, simulation.get_venues()
    axis_scales = [1, np.cos(np.radians(venues["lat"][0]))]
    tree = KDTree(venues.select("lat", "lon").to_numpy() * axis_scales)
    nearest = tree.query(pois.select("lat", "lon").to_numpy() * axis_scales)[1]
    return pois.with_columns(true_kind=venues["kind"].gather(nearest))


def compute_rand_index(pois):
    return adjusted_rand_score(pois["true_kind"], pois["kind"].fill_null(""))


if __name__ == "__main__":
    for device_count, day_count in [(100, 7), (200, 3), (500, 7), (1000, 3)]:
        scores = [
            compute_rand_index(replay_simulated_pois(device_count, day_count, seed))
            for seed in (31, 32, 33)
        ]
        print(
            f"{device_count} phones, {day_count} days: ARI", *(f"{score:.2f}" for score in scores)
        )
