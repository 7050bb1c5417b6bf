"""Structured concurrency for long-running roles."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any


async def run_concurrently(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Run `coroutines` to completion. The first exception cancels the rest, and is raised as is."""
    try:
        async with asyncio.TaskGroup() as group:
            for coroutine in coroutines:
                group.create_task(_reject_stray_cancellation(coroutine))
    except BaseExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__


async def _reject_stray_cancellation(coroutine: Coroutine[Any, Any, object]) -> None:
    """A task group ignores a cancelled task, so a library's leaked cancellation would be silent."""
    try:
        await coroutine
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and not task.cancelling():
            raise RuntimeError("a task was cancelled by something that it awaited") from error
        raise


async def wait_for_stop(stop: asyncio.Event, timeout_s: float) -> None:
    """Return when `stop` is set, or after `timeout_s`."""
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(stop.wait(), timeout_s)
