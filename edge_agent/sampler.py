"""Reads a device's sensors at intervals."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from pydantic import ValidationError

from edge_agent.agent import Agent
from edge_agent.schema import select_sample_model
from edge_agent.tasks import Task, get_sampling_interval_s

DEFAULT_INTERVAL_S = 300.0
TICK_S = 0.2

logger = logging.getLogger(__name__)


class Sensor(Protocol):
    """A source of measurements."""

    def read(self) -> Mapping[str, Any]:
        """Return fields of a sample, or raise `OSError` if no reading is available."""


def read_sample(sensors: Sequence[Sensor]) -> dict[str, Any]:
    """Return the current time and the fields of `sensors`, logging and skipping failed ones."""
    sample = {"time": round(time.time(), 3)}
    for sensor in sensors:
        try:
            fields = sensor.read()
            merged = {**sample, **fields}
            select_sample_model(merged).model_validate(merged)
        except ValidationError as error:
            logger.warning("%s: %s", type(sensor).__name__, error.errors()[0]["msg"])
        except OSError as error:
            logger.warning("%s: %s", type(sensor).__name__, error)
        else:
            sample.update(fields)
    return sample


def run_sampler(
    agent: Agent,
    device: str,
    sensors: Sequence[Sensor],
    stop: threading.Event,
    interval_s: float = DEFAULT_INTERVAL_S,
) -> None:
    """Sample and publish until `stop` is set. Unacknowledged samples remain in the spool.

    Args:
        agent: The agent from `open_agent`.
        device: The name under which the samples are sent.
        sensors: Read in order; a later sensor overwrites an earlier one's field.
        stop: Ends the loop.
        interval_s: The sampling interval, which an active noise task can shorten.

    Raises:
        HubbubError: The broker rejects the account, or the spool cannot be written.
    """
    sample: dict[str, Any] = {}
    sampled_at_s = 0.0
    known_tasks: list[Task] = []
    while not stop.is_set():
        tasks = agent.tasks.get(device, [])
        for task in tasks:
            if task not in known_tasks:
                logger.info("Recruited for %s, which asks for %s", task.campaign, task.asks_for)
        known_tasks = tasks

        position = sample.get("lat"), sample.get("lon")
        due_at_s = sampled_at_s + get_sampling_interval_s(tasks, interval_s, time.time(), *position)
        if not sample or time.monotonic() >= due_at_s:
            if sample and agent.has_backlog:
                cause = (
                    "no ack was received"
                    if agent.connection.is_connected
                    else agent.connection.last_error
                )
                logger.warning("%d samples are pending in the spool: %s", agent.backlog, cause)
            sampled_at_s, sample = time.monotonic(), read_sample(sensors)
            if len(sample) > 1:
                agent.add_samples([(device, sample)])
        agent.poll_connection(min(TICK_S, due_at_s - time.monotonic()))
