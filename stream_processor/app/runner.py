"""Runs every role in one event loop."""

import asyncio

from stream_processor.ingest import run_bridge
from stream_processor.messaging.log import EventLog
from stream_processor.pipeline.processor import run_processor
from stream_processor.runtime.clock import SYSTEM_CLOCK, Clock
from stream_processor.runtime.concurrency import run_concurrently
from stream_processor.services.account_sync import run_account_sync
from stream_processor.settings import Settings
from stream_processor.storage.base import Store
from stream_processor.web.server import serve_dashboard


async def run_roles(
    log: EventLog,
    store: Store,
    settings: Settings,
    host: str,
    port: int,
    stop: asyncio.Event,
    subscribed: asyncio.Event | None = None,
    clock: Clock = SYSTEM_CLOCK,
) -> None:
    """Run the dashboard, the bridge, the account sync and a processor until `stop` is set.

    The dashboard listens on `host` and `port`. The bridge sets `subscribed` once it has subscribed
    to the broker. If one role raises an exception, the others are canceled. `clock` gives the time
    of the processor and the dashboard.
    """
    subscribed = subscribed or asyncio.Event()
    await run_concurrently(
        serve_dashboard(store, log, settings, host, port, stop, clock),
        run_bridge(log, settings, stop, subscribed),
        run_account_sync(settings, stop, subscribed),
        run_processor(log, store, settings, stop, clock),
    )
