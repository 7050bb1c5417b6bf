"""Samples whose results are timed from their publication until they are in Redis."""

import asyncio
import itertools
import json
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

import h3
import numpy as np

from benchmarks.traffic import connect_client
from edge_agent.topics import UNSCOPED
from stream_processor.model.log_positions import get_partition
from stream_processor.model.views import View
from stream_processor.settings import Settings
from stream_processor.storage import keys
from stream_processor.storage.base import Store

type Check = Callable[[], Awaitable[bool]]

SLOT_S, ALERT_DELAY_S = 300, 60
POLL_INTERVAL_S = 0.01
TIMEOUT_S = 300


class Probes:
    """Each `probe_*` method publishes new devices' samples, and returns a check for their result.

    A probe has a location of its own, far from the city. `run_id` keeps those of two runs apart.
    """

    def __init__(self, store: Store, settings: Settings, run_id: int = 0) -> None:
        self.store, self.settings = store, settings
        self.client = connect_client(settings.mqtt, "probes")
        self.latencies_s: dict[str, list[float]] = defaultdict(list)
        self._indices = itertools.count(run_id * 10_000)

    def send_samples(self, device: str, *samples: dict[str, Any]) -> None:
        topic = UNSCOPED.build_device_topic(device, "samples")
        self.client.publish(topic, json.dumps(samples), qos=1)

    def _create_location(self) -> tuple[str, dict[str, float]]:
        index = next(self._indices)
        row, column = divmod(index, 1000)
        return f"probe-{index}", {"lat": round(-20 - row / 8, 3), "lon": round(column / 8 + 1, 3)}

    def probe_state(self) -> Check:
        device, position = self._create_location()
        self.send_samples(device, {"time": time.time(), **position})
        key = keys.build_states_key(get_partition(device, self.settings.partitions))

        async def is_stored() -> bool:
            return any(await self.store.read_fields(key, [device]))

        return is_stored

    def probe_cluster(self) -> Check:
        (name, position), now_s = self._create_location(), int(time.time())
        for phone in range(5):
            sample = {"time": now_s, **position, "noise_db": 60 + phone / 2}
            self.send_samples(f"{name}-{phone}", sample)
        return self._build_view_check("noise", "[{lon},{lat}]".format(**position))

    def probe_cell(self) -> Check:
        (name, position), now_s = self._create_location(), int(time.time())
        for phone in range(5):
            sample = {"time": now_s, **position, "noise_db": 60 + phone / 2, "activity": "walking"}
            self.send_samples(f"{name}-{phone}", sample | {"indoor": False, "accuracy_m": 5})
        cell = h3.latlng_to_cell(*position.values(), self.settings.noise.h3_resolution)
        return self._build_view_check("cells", cell)

    def probe_poi(self) -> Check:
        """Five phones have stayed for 20 minutes, and have been elsewhere for longer since."""
        (name, position), now_s = self._create_location(), int(time.time())
        # The fixes vary, because identical ones count as a frozen fix.
        lats = [position["lat"] + (index > 4) / 100 + index % 3 * 1e-5 for index in range(11)]
        samples = [
            position | {"time": now_s - 300 * (10 - index), "lat": lat}
            for index, lat in enumerate(lats)
        ]
        for phone in range(5):
            self.send_samples(f"{name}-{phone}", *samples)
        return self._build_view_check("pois", "[{lon},".format(**position))

    async def measure_alert(self, last_slot: int) -> None:
        """Send two slots above the limit now, and time the alert from when it may be raised."""
        name, position = self._create_location()
        for phone in range(5):
            samples = (
                {
                    "time": slot * SLOT_S + phone,
                    **position,
                    "noise_db": 95 + slot % 2,
                    "indoor": False,
                }
                for slot in (last_slot - 1, last_slot)
            )
            self.send_samples(f"{name}-{phone}", *samples)
        await asyncio.sleep((last_slot + 1) * SLOT_S + ALERT_DELAY_S - time.time())
        cell = h3.latlng_to_cell(*position.values(), max(self.settings.noise.h3_resolution, 10))
        await self.measure_latency("alert", lambda: self._build_view_check("alerts", cell, 1000))

    def _build_view_check(self, view: View, expected_text: str, lookback_ms: int = 0) -> Check:
        last_event_id = f"{int(time.time() * 1000) - lookback_ms}-0"

        async def is_published() -> bool:
            nonlocal last_event_id
            changed: set[str] = set()
            for event_id, event in await self.store.read_stream(keys.CHANGES, last_event_id, 0):
                last_event_id = event_id
                if (change := json.loads(event))["view"] == view:
                    changed.update(change["put"])
            ids = (
                [expected_text]
                if view == "cells"
                else sorted(changed)[-3 if view == "noise" else 0 :]
            )
            items = await self.store.read_fields(keys.build_view_key(view), ids if changed else [])
            if not any(expected_text.encode() in item for item in items if item):
                await asyncio.sleep(5 * POLL_INTERVAL_S)
                return False
            return True

        return is_published

    async def measure_latency(self, name: str, probe: Callable[[], Check]) -> None:
        start_s, has_arrived = time.monotonic(), probe()
        while not await has_arrived():
            if time.monotonic() > start_s + TIMEOUT_S:
                raise TimeoutError(f"the {name} probe has no result after {TIMEOUT_S} s")
            await asyncio.sleep(POLL_INTERVAL_S)
        self.latencies_s[name].append(time.monotonic() - start_s)

    async def repeat_probe(
        self, name: str, probe: Callable[[], Check], interval_s: float, end_s: float
    ) -> None:
        async with asyncio.TaskGroup() as group:
            while time.time() < end_s:
                group.create_task(self.measure_latency(name, probe))
                await asyncio.sleep(interval_s)

    def print_latencies(self) -> None:
        for name, latencies_s in self.latencies_s.items():
            median_s, p99_s = np.percentile(latencies_s, [50, 99])
            print(
                f"  {name}: median {median_s:.3f} s, p99 {p99_s:.3f} s, of {len(latencies_s)}",
                flush=True,
            )
