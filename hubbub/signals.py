"""Runs a long-lived coroutine until a signal stops it."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from typing import Any

DRAIN_TIMEOUT_S = 10


def run_until_signal(main: Callable[[asyncio.Event], Coroutine[Any, Any, None]]) -> None:
    """Run `main(stop)` in a new event loop. SIGINT or SIGTERM sets the event `stop`.

    `main` is canceled by a second signal, or if it still runs DRAIN_TIMEOUT_S after the first.
    """

    async def supervise_task() -> None:
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        task = asyncio.create_task(main(stop))

        def handle_signal() -> None:
            loop.call_later(0 if stop.is_set() else DRAIN_TIMEOUT_S, task.cancel)
            stop.set()

        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: loop.call_soon_threadsafe(handle_signal))
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    asyncio.run(supervise_task())
