"""Cancels background coroutines when a role's stop event is set."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any

from stream_processor.runtime.concurrency import run_concurrently


class _StopRequestedError(Exception):
    """Makes the task group cancel its other tasks."""


async def run_until_stopped(stop: asyncio.Event, *coroutines: Coroutine[Any, Any, object]) -> None:
    """Run `coroutines` until `stop` is set, then cancel them and wait for their cleanup.

    An exception in one coroutine cancels the others, and is raised as is.
    """

    async def raise_on_stop() -> None:
        await stop.wait()
        raise _StopRequestedError

    with contextlib.suppress(_StopRequestedError):
        await run_concurrently(*coroutines, raise_on_stop())
