"""The controls of a demo that plays a recording. No other server has these routes."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from stream_processor.runtime.playback_clock import MAX_SPEED, PlaybackClock
from stream_processor.web.dependencies import AppStateDependency


def create_playback_router(clock: PlaybackClock) -> APIRouter:
    """Return the routes that read and control `clock`. The demo listens only on loopback."""
    router = APIRouter(tags=["playback"])

    @router.get("/playback", name="playback")
    async def get_playback(state: AppStateDependency) -> dict[str, Any]:
        """Return the recording's `time` in Unix seconds, its `speed`, and its `state`."""
        states = {"ended": clock.has_ended, "loading": clock.is_seeking, "paused": clock.is_paused}
        return {
            "time": clock.time_ms / 1000,
            "timezone": state.settings.timezone,
            "speed": clock.speed,
            "state": next((name for name, is_current in states.items() if is_current), "playing"),
        }

    @router.put("/playback", name="set_playback")
    async def set_playback(
        state: AppStateDependency,
        paused: bool | None = None,
        speed: Annotated[float | None, Query(gt=0, le=MAX_SPEED)] = None,
    ) -> dict[str, Any]:
        """Pause or resume, or change the speed, and return the new state."""
        clock.is_paused = clock.is_paused if paused is None else paused
        clock.speed = speed or clock.speed
        return await get_playback(state)

    return router
