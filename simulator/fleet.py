"""Delivers a simulation's samples as its phones would: late after an outage, or twice."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Protocol

from edge_agent.delivery import ACK_TIMEOUT_S, DeliveryResult, open_operator_agent
from edge_agent.spool import DeviceSample
from edge_agent.tasks import Task
from simulator.simulation import Simulation
from simulator.workers import Workers

HOUR_MS = 3_600_000
STEP_SAMPLES = 100_000  # the approximate size of a backfill step, with one batch per phone
TICK_S = 0.25
RESEND_MODULUS = 200


class Publisher(Protocol):
    """Sends many devices' samples until they are acknowledged. `Agent` documents each member."""

    stored_count: int

    @property
    def tasks(self) -> Mapping[str, Sequence[Task]]: ...
    @property
    def backlog(self) -> int: ...
    def add_samples(self, samples: Iterable[DeviceSample]) -> object: ...
    def set_offline(self, devices: Set[str]) -> None: ...
    def poll_connection(self, timeout_s: float) -> None: ...
    def check_progress(self, timeout_s: float) -> None: ...


def run_fleet(
    simulation: Simulation,
    mqtt_url: str,
    *,
    namespace: str | None = None,
    stop: threading.Event | None = None,
    end_ms: int | None = None,
    speed: float | None = None,
    on_progress: Callable[[int], None] = lambda simulated_ms: None,
    timeout_s: float = ACK_TIMEOUT_S,
) -> DeliveryResult:
    """Publish the samples of `simulation` from its start time, on one connection.

    Args:
        simulation: The source of the samples.
        mqtt_url: The broker, with the operator's credentials.
        namespace: The namespace of the topics. None selects the unscoped topics.
        stop: Ends the run when set.
        end_ms: Return once every sample before this time is acknowledged. If None, backfill to the
            present and continue in real time, through any outage after the first acknowledgment.
        speed: A multiple of real time. None publishes as fast as samples are acknowledged.
        on_progress: Receives the simulated time in Unix milliseconds after each step.
        timeout_s: How long to wait for an acknowledgment before failing.

    Returns:
        The counts of stored and rejected samples.
    """
    with open_operator_agent(mqtt_url, namespace) as agent:
        for device, price in Workers(simulation).prices.items():
            agent.submit_offer(device, price)
        agent.poll_connection(0)  # receives the retained tasks
        publish_samples(simulation, agent, end_ms, speed, on_progress, stop, timeout_s)
        return DeliveryResult(agent.stored_count, agent.rejection_counts)


def publish_samples(
    simulation: Simulation,
    publisher: Publisher,
    end_ms: int | None,
    speed: float | None,
    on_progress: Callable[[int], None],
    stop: threading.Event | None = None,
    timeout_s: float = ACK_TIMEOUT_S,
) -> None:
    """Feed the samples of `simulation` to `publisher`. `run_fleet` describes the arguments."""
    stop, workers = stop or threading.Event(), Workers(simulation)
    # A step of at least an hour gives a large fleet batches of several samples.
    step_ms = HOUR_MS * max(STEP_SAMPLES / simulation.samples_per_hour, 1)
    simulated_ms, started_s, next_tick_s = simulation.start_ms, time.monotonic(), 0.0
    resends: list[DeviceSample] = []
    while not stop.is_set() and (simulated_ms != end_ms or resends or publisher.backlog):
        now_s = time.monotonic()
        if now_s >= next_tick_s and publisher.backlog < STEP_SAMPLES // 10:
            due_ms = simulation.start_ms + (now_s - started_s) * 1000 * speed if speed else math.inf
            due_ms = min(due_ms, time.time() * 1000 if end_ms is None else end_ms)
            limit_ms = min(simulated_ms + step_ms, simulation.find_next_outage_change(simulated_ms))
            until_ms = max(simulated_ms, int(min(due_ms, limit_ms)))
            samples = list(workers.generate_samples(simulated_ms, until_ms, publisher.tasks))
            publisher.add_samples(resends + samples)
            publisher.set_offline(_get_offline_devices(simulation, until_ms, end_ms))
            resends = [s for s in samples if round(s[1]["time"]) % RESEND_MODULUS == 0]
            next_tick_s = now_s + TICK_S if until_ms == int(due_ms) else now_s
            simulated_ms = until_ms
            on_progress(simulated_ms)
        publisher.poll_connection(TICK_S / 5)
        if end_ms is not None or not publisher.stored_count:
            publisher.check_progress(timeout_s)


def _get_offline_devices(simulation: Simulation, until_ms: int, end_ms: int | None) -> set[str]:
    """Return the devices that hold back their samples from before `until_ms`."""
    return set() if until_ms == end_ms else simulation.get_offline_devices(until_ms - 1)


class SimulatedFeed:
    """The samples that a simulation's devices deliver before `end_ms`, without a broker."""

    def __init__(self, simulation: Simulation, end_ms: int) -> None:
        self.start_ms, self.end_ms = simulation.start_ms, end_ms
        self._simulation, self._workers = simulation, Workers(simulation)
        self._position_ms = self.start_ms
        self._backlogs: dict[str, list[DeviceSample]] = {}

    def get_next_time_ms(self) -> int:
        """Return the earliest time at which a sample may still be delivered."""
        return self._position_ms

    def read_samples(self, until_ms: int) -> list[DeviceSample]:
        """Return the samples that are delivered from the previous call until `until_ms`."""
        for sample in self._workers.generate_samples(self._position_ms, until_ms, {}):
            self._backlogs.setdefault(sample[0], []).append(sample)
        self._position_ms = until_ms
        offline = _get_offline_devices(self._simulation, until_ms, self.end_ms)
        online = [device for device in self._backlogs if device not in offline]
        return [sample for device in online for sample in self._backlogs.pop(device)]
