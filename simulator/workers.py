"""Simulates the phones that offer to work for campaigns, and their behavior when recruited.

A careful worker checks in at each venue in the task's area with the correct category. A careless
worker omits, mislabels or duplicates some check-ins, and sends some without a position. A dishonest
worker offers a low price and labels each venue with another category.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from edge_agent.spool import DeviceSample
from edge_agent.tasks import Task, get_sampling_interval_s
from simulator.sensors import CHECK_IN_DELAY_S
from simulator.simulation import TRUTH_COLUMNS, Simulation

MAX_WORKERS = 200
BEHAVIORS = ("careful", "careless", "careful", "dishonest", "careful")


def to_device_samples(samples: pl.DataFrame) -> Iterator[DeviceSample]:
    """Yield each row as a device name and a wire-format sample without null fields."""
    for row in samples.with_columns(pl.col("time").cast(pl.Int64) / 1000).iter_rows(named=True):
        yield row.pop("device"), {name: value for name, value in row.items() if value is not None}


class Workers:
    """The campaign workers of a simulation, with each one's behavior and price."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._rng = np.random.default_rng([simulation.seed, 6])
        names = simulation.people.names
        self._phone_indices = {
            name: index for index, name in enumerate(names[: min(MAX_WORKERS, len(names) // 2)])
        }
        self.behaviors = {
            name: BEHAVIORS[index % len(BEHAVIORS)] for name, index in self._phone_indices.items()
        }
        self.prices = {
            name: round(self._rng.uniform(2, 6) * (0.6 if behavior == "dishonest" else 1), 2)
            for name, behavior in self.behaviors.items()
        }

    def generate_samples(
        self, start_ms: int, end_ms: int, tasks: Mapping[str, Sequence[Task]]
    ) -> Iterator[DeviceSample]:
        """Yield the whole fleet's samples for a period, modified by each device's `tasks`."""
        active_tasks = {
            device: current
            for device in self.behaviors.keys() & tasks.keys()
            if (
                current := [
                    task
                    for task in tasks[device]
                    if start_ms / 1000 < task.end and task.start < end_ms / 1000
                ]
            )
        }
        frame = self._simulation.samples(start_ms, end_ms, truth=True)
        is_recruited = pl.col("device").is_in(list(active_tasks))
        yield from to_device_samples(frame.filter(~is_recruited).drop(TRUTH_COLUMNS))
        for device, sample in to_device_samples(frame.filter(is_recruited)):
            sample = dict(sample)
            truth = {name: sample.pop(name, None) for name in TRUTH_COLUMNS}
            time_and_position = sample["time"], truth["true_lat"], truth["true_lon"]
            if truth["venue"] is not None and any(
                task.asks_for == "pois" and task.covers(*time_and_position)
                for task in active_tasks[device]
            ):
                interval_s = self._simulation.people.interval_s[self._phone_indices[device]]
                sample_index = 1 + (truth["stayed_s"] - CHECK_IN_DELAY_S) // interval_s
                self._set_check_in_label(
                    sample, self.behaviors[device], truth["venue"], sample_index
                )
            yield device, sample
        yield from self._generate_extra_noise_samples(start_ms, end_ms, active_tasks)
        for building in self._simulation.buildings:
            for frame in building.iterate_hours(start_ms, end_ms):
                yield from to_device_samples(frame)

    def _set_check_in_label(
        self, sample: dict[str, Any], behavior: str, venue: int, sample_index: int
    ) -> None:
        """Set or remove the label of `sample`. A check-in at `venue` is due at `sample_index` 1."""
        sample.pop("label", None)
        categories, draw_random = self._simulation.city.category, self._rng.random
        label = categories[venue]
        if behavior == "careless":
            should_send = (sample_index == 1 and draw_random() < 0.7) or (
                sample_index == 2 and draw_random() < 0.3
            )
        else:
            should_send = sample_index == 1
        if not should_send:
            return
        if behavior == "dishonest" or (behavior == "careless" and draw_random() < 0.2):
            label = self._rng.choice(sorted(set(categories) - {label}) or ["Shop"]).item()
        if behavior == "careless" and draw_random() < 0.15:
            del sample["lat"], sample["lon"], sample["accuracy_m"]
        sample["label"] = label

    def _generate_extra_noise_samples(
        self, start_ms: int, end_ms: int, tasks: Mapping[str, Sequence[Task]]
    ) -> Iterator[DeviceSample]:
        requests = {
            (task.interval_s, device)
            for device in tasks
            for task in tasks[device]
            if task.asks_for == "noise"
        }
        for interval_s in sorted({interval_s for interval_s, _ in requests}):
            phones = np.array(
                sorted(
                    self._phone_indices[device]
                    for requested_s, device in requests
                    if requested_s == interval_s
                )
            )
            step_ms = round(interval_s * 1000)
            # The 1 ms offset avoids collisions with regular samples, which are on whole seconds.
            times_ms = np.arange(start_ms + (1 - start_ms) % step_ms, end_ms, step_ms)
            if not len(times_ms):
                continue
            for frame in self._simulation.generate_extra_samples(phones, times_ms):
                for device, sample in to_device_samples(frame):
                    time_and_position = sample["time"], sample["lat"], sample["lon"]
                    if (
                        get_sampling_interval_s(tasks[device], np.inf, *time_and_position)
                        == interval_s
                    ):
                        yield device, sample
