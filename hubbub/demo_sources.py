"""The sources of a demo's samples: a live simulated fleet, a scenario or a recording."""

import asyncio
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Protocol

import click

from edge_agent.errors import HubbubError
from edge_agent.topics import UNSCOPED
from hubbub.playback_input import read_playback
from hubbub.simulation_options import build_simulation
from simulator import CityPlan, Scenario, Simulation, run_fleet
from simulator.fleet import SimulatedFeed
from stream_processor.batch.playback import Playback
from stream_processor.batch.player import RecordedFeed, SampleFeed, play_feed
from stream_processor.formats import ReadOptions
from stream_processor.messaging.log import EventLog
from stream_processor.model.localtime import DAY_MS
from stream_processor.model.time_range import TimeRange
from stream_processor.runtime.clock import SYSTEM_CLOCK, Clock
from stream_processor.runtime.playback_clock import PlaybackClock
from stream_processor.storage.base import Store

EVENT_LEAD = timedelta(minutes=30)  # a scenario is shown from this long before its first event
DEFAULT_SHOWN_DURATION = timedelta(hours=14)  # or else for this long before its end


class DemoSource(Protocol):
    """`clock` is the time of every role. `simulation` gives the streets and meters, if any."""

    @property
    def clock(self) -> Clock: ...
    @property
    def simulation(self) -> Simulation | None: ...

    async def send_samples(self, mqtt_url: str, log: EventLog, store: Store) -> None:
        """Announce the source, and send its samples until they end or the task is canceled."""


@dataclass(frozen=True)
class LiveFleet:
    """A fleet that publishes its past 24 hours through the broker, and continues in real time."""

    simulation: Simulation | None
    clock: Clock = SYSTEM_CLOCK

    async def send_samples(self, mqtt_url: str, log: EventLog, store: Store) -> None:
        phone_count = len(self.simulation.devices) if self.simulation else 0
        click.echo(
            f"Publish to:    {mqtt_url} on {UNSCOPED.build_device_topic('<device>', 'samples')}\n"
            f"Simulating the past 24 hours of {phone_count:,} phones, then live. Ctrl-C stops."
        )
        if not self.simulation:
            return
        stop = threading.Event()
        fleet = asyncio.create_task(
            asyncio.to_thread(run_fleet, self.simulation, mqtt_url, stop=stop)
        )
        try:
            await asyncio.shield(fleet)
        finally:
            stop.set()
            await fleet  # it disconnects before the broker stops


@dataclass(frozen=True)
class PlayedFeed:
    """A `feed` that is appended to the log on its own `clock`, and shown from `seek_ms`."""

    feed: SampleFeed
    clock: PlaybackClock
    seek_ms: int
    description: str
    simulation: Simulation | None = None
    recording: Playback | None = None

    async def send_samples(self, mqtt_url: str, log: EventLog, store: Store) -> None:
        click.echo(f"{self.description}\nThe page pauses it and sets its speed. Ctrl-C stops.")
        if self.recording:
            await self.recording.append_commands(log, self.clock.time_ms)
        await play_feed(self.feed, self.clock, log, store, self.seek_ms)
        click.echo("The playback has ended. The dashboard stays up until Ctrl-C.")


def create_live_fleet(phone_count: int, seed: int, plan: CityPlan) -> LiveFleet:
    """Return a fleet of `phone_count` phones, which may be 0."""
    start_ms = int(time.time()) * 1000 - DAY_MS
    return LiveFleet(Simulation(phone_count, seed, start_ms, plan) if phone_count else None)


def create_scenario_feed(scenario: Scenario, plan: CityPlan, speed: float) -> PlayedFeed:
    """Return `scenario`, shown from shortly before its first event."""
    start = scenario.get_default_start(plan.timezone)
    simulation, end_ms = build_simulation(scenario, plan, start)
    seek_s = end_ms / 1000 - DEFAULT_SHOWN_DURATION.total_seconds()
    if first_event := scenario.find_first_event(start):
        seek_s = (first_event - EVENT_LEAD).timestamp()
    return PlayedFeed(
        SimulatedFeed(simulation, end_ms),
        PlaybackClock(simulation.start_ms, end_ms, speed),
        min(round(seek_s * 1000), end_ms),
        f"Playing a scenario of {scenario.phones:,} phones. {scenario.description}".strip(),
        simulation=simulation,
    )


def create_recording_feed(
    paths: Sequence[Path], options: ReadOptions, period: TimeRange, speed: float
) -> PlayedFeed:
    """Read the recordings at `paths`; raise `HubbubError` if they have no sample in `period`."""
    recording = read_playback(paths, options, period, speed)
    if recording.samples.is_empty():
        raise HubbubError("the recording has no sample to play; check --from and --to")
    feed = RecordedFeed(recording)
    return PlayedFeed(
        feed,
        PlaybackClock(feed.start_ms, feed.end_ms, speed),
        feed.start_ms,
        f"Playing {len(recording.samples):,} samples.",
        recording=recording,
    )
