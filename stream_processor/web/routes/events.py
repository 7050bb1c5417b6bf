"""Server-sent events from the view cache's buffer. A subscriber needs no Redis connection."""

import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Header
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic_core import to_json

from stream_processor.web.dependencies import AppStateDependency

STATUS_INTERVAL_S, POLL_INTERVAL_S = 10, 1
RECONNECT_DELAY_MS = 2000

router = APIRouter(tags=["public"])


@router.get("/events", response_class=EventSourceResponse, name="events")
async def stream_events(
    state: AppStateDependency, last_event_id: Annotated[str | None, Header()] = None
) -> AsyncIterator[ServerSentEvent]:
    """Stream changes of the public views. Send `Last-Event-ID` to resume.

    `change` lists a view's updated and deleted ids, `reset` tells the client to fetch all views
    again, and `status` reports whether Redis is reachable and when the newest window starts.
    """
    cache = state.view_cache
    events = cache.events
    yield ServerSentEvent(retry=RECONNECT_DELAY_MS)
    if state.is_playback:
        yield ServerSentEvent(event="playback", raw_data="{}")
    last_sequence = next((e.sequence for e in events if e.position == last_event_id), None)
    last_status, status_due_s = None, 0.0
    while not cache.is_closed:
        now_s, newest_start_s = time.time(), cache.window_levels["start"].max()
        status = cache.is_connected, state.heartbeat_s is None, newest_start_s
        if status != last_status or now_s > status_due_s:
            last_status, status_due_s = status, now_s + STATUS_INTERVAL_S
            payload = {
                "connected": cache.is_connected,
                "updated": state.heartbeat_s,
                "newest_window": newest_start_s,
                "window_s": state.settings.noise.window_s,
                "now": now_s,
            }
            yield ServerSentEvent(event="status", raw_data=to_json(payload).decode())
        elif not events or last_sequence == events[-1].sequence:
            await cache.wait_for_event(POLL_INTERVAL_S)
        elif last_sequence is None or last_sequence + 1 < events[0].sequence:
            last_sequence, position, _, _ = events[-1]
            yield ServerSentEvent(id=position, event="reset", raw_data="{}")
        else:
            last_sequence, position, name, data = events[last_sequence + 1 - events[0].sequence]
            yield ServerSentEvent(id=position, event=name, raw_data=data)
