"""The `process` role."""

import asyncio
from collections.abc import Collection

from stream_processor.messaging.log import EventLog
from stream_processor.model.jobs import JOB_NAMES
from stream_processor.pipeline.crowd.stage import CrowdStage
from stream_processor.pipeline.device.stage import DeviceStage
from stream_processor.runtime.clock import SYSTEM_CLOCK, Clock
from stream_processor.runtime.concurrency import run_concurrently
from stream_processor.settings import Settings
from stream_processor.storage.base import Store


async def run_processor(
    log: EventLog,
    store: Store,
    settings: Settings,
    stop: asyncio.Event,
    clock: Clock = SYSTEM_CLOCK,
    stages: Collection[str] = ("device", "crowd"),
) -> None:
    """Run the named `stages` until `stop` is set, retrying through outages.

    A stage is "device", one of JOB_NAMES, or "crowd" for all of those. The device stage takes a
    share of the partitions. A job stands by if another processor holds its lease.

    Raises:
        HubbubError: A server rejects the processor, or `settings` conflict with the namespace.
    """
    job_names = [name for name in JOB_NAMES if name in stages or "crowd" in stages]
    coroutines = [CrowdStage(log, store, settings, clock, job_names).run(stop)]
    if "device" in stages:
        coroutines.append(DeviceStage(log, store, settings, clock).run(stop))
    await run_concurrently(*coroutines)
