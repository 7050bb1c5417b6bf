"""The application state that routes receive through FastAPI's dependency injection."""

import asyncio
import contextlib
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from limits.storage import MemoryStorage
from limits.strategies import MovingWindowRateLimiter

from edge_agent.rejections import RejectionCode
from edge_agent.schema import is_valid_device_name
from stream_processor.ingest import RateLimiter
from stream_processor.messaging.log import EventLog
from stream_processor.runtime.clock import SYSTEM_CLOCK, Clock
from stream_processor.runtime.errors import ServiceUnavailableError
from stream_processor.runtime.playback_clock import PlaybackClock
from stream_processor.settings import Settings, SettingsResolver
from stream_processor.storage.base import Store
from stream_processor.storage.repositories.namespace import NamespaceRepository
from stream_processor.views.client import Client
from stream_processor.web.view_cache import ViewCache

POLL_INTERVAL_S = 2


class AppState:
    """The connections, settings and caches that all requests share.

    Attributes:
        settings: The effective settings, which `poll_namespace` keeps current.
        is_playback: Whether `clock` is that of a recording, which only the demo plays.
        heartbeat_s: The Unix time of the processors' last heartbeat, or None if there is none.
        recompute_lock: Held while a request recomputes results, so that only one does at a time.
    """

    def __init__(
        self, store: Store, log: EventLog, settings: Settings, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        self.store, self.log, self.settings, self.clock = store, log, settings, clock
        self.is_playback = isinstance(clock, PlaybackClock)
        self._client = Client(store)
        self.view_cache = ViewCache(self._client)
        self.heartbeat_s: int | None = None
        self.recompute_lock = asyncio.Lock()
        self.rate_limiter = RateLimiter(settings.intake)
        self.enrollment_limiter = MovingWindowRateLimiter(MemoryStorage())

    async def poll_namespace(self) -> None:
        """Refresh `heartbeat_s` and `settings` until canceled. The namespace may be created later.

        Raises:
            ConfigConflictError: The stored configuration contradicts an explicitly given setting.
        """
        resolver, namespaces = SettingsResolver(self.settings), NamespaceRepository(self.store)
        while True:
            with contextlib.suppress(ServiceUnavailableError):
                self.heartbeat_s = int((await self._client.read_meta()).get("updated", 0)) or None
                namespace = await namespaces.find_namespace()
                self.settings = resolver.apply_config(namespace.config if namespace else None)
            await asyncio.sleep(POLL_INTERVAL_S)


async def _get_app_state(request: Request) -> AppState:
    state: AppState = request.app.state.app_state
    return state


AppStateDependency = Annotated[AppState, Depends(_get_app_state)]


async def _validate_device_name(device: str) -> str:
    if not is_valid_device_name(device):
        raise HTTPException(422, RejectionCode.INVALID_DEVICE.message)
    return device


ValidDevice = Annotated[str, Depends(_validate_device_name)]
