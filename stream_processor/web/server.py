"""The web role: builds the FastAPI application and serves it with uvicorn."""

import asyncio
import contextlib
import functools
import json
import logging
import re
import socket
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any
from urllib.parse import urlencode

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import JSONResponse

from edge_agent.errors import HubbubError
from edge_agent.limits import MAX_MESSAGE_BYTES
from stream_processor.messaging.log import EventLog
from stream_processor.runtime.cancellation import run_until_stopped
from stream_processor.runtime.clock import SYSTEM_CLOCK, Clock
from stream_processor.runtime.errors import ServiceUnavailableError
from stream_processor.runtime.playback_clock import PlaybackClock
from stream_processor.settings import Settings
from stream_processor.storage.base import Store
from stream_processor.web.auth import build_unauthorized_error, is_request_authorized
from stream_processor.web.dependencies import AppState
from stream_processor.web.pages import add_page_routes
from stream_processor.web.routes import (
    campaigns,
    city,
    devices,
    enrollment,
    events,
    ingest,
    invitations,
    membership,
    monitoring,
    noise_map,
    operator,
    pois,
    public,
    zones,
)
from stream_processor.web.routes.playback import create_playback_router

PUBLISHED_SCHEMA_NAMES = {
    "CalibrationOverride": "Pin",
    "CampaignRequest": "Brief",
    "Rejection": "Refusal",
}
INITIAL_LOAD_TIMEOUT_S, SHUTDOWN_TIMEOUT_S = 3, 3
RESPONSE_HEADERS = [("X-Content-Type-Options", "nosniff"), ("Cache-Control", "private, no-cache")]

logger = logging.getLogger(__name__)


def build_operator_url(host: str, port: int, token: str) -> str:
    """Return the operator view's URL. `token` is in the fragment, which browsers never send."""
    return f"http://{host}:{port}/#{urlencode({'view': 'operator', 'token': token})}"


def _customize_openapi(app: FastAPI) -> None:
    """Keep the OpenAPI document stable for generated clients, whatever the class names are."""
    generate_document = app.openapi

    @functools.cache
    def get_document() -> dict[str, Any]:
        text = json.dumps(generate_document())
        for class_name, published_name in PUBLISHED_SCHEMA_NAMES.items():
            text = re.sub(rf'(["/]){class_name}"', rf'\1{published_name}"', text)
        document: dict[str, Any] = json.loads(text)
        # FastAPI adds a generic `itemSchema`, which OpenAPI 3.1 does not define.
        event_response = document["paths"]["/api/v1/events"]["get"]["responses"]["200"]
        event_response["content"]["text/event-stream"].pop("itemSchema", None)
        return document

    app.openapi = get_document  # type: ignore[method-assign]


def _create_app(state: AppState) -> FastAPI:
    # FastAPI's documentation pages are disabled, because they load scripts from a CDN.
    app = FastAPI(
        title="Hubbub",
        version=version("hubbub"),
        docs_url=None,
        redoc_url=None,
        max_body_size=MAX_MESSAGE_BYTES,
    )
    app.state.app_state, app.state.map_queries = state, noise_map.MapQueries()
    if isinstance(state.clock, PlaybackClock):
        app.include_router(create_playback_router(state.clock), prefix="/api/v1")
    _customize_openapi(app)
    app.add_middleware(GZipMiddleware, compresslevel=1)
    for route_module in (
        pois,
        public,
        city,
        noise_map,
        events,
        devices,
        ingest,
        operator,
        campaigns,
        enrollment,
        invitations,
        membership,
        zones,
    ):
        app.include_router(route_module.router, prefix="/api/v1")
    app.include_router(monitoring.router)
    add_page_routes(app, state.settings)

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(
        request: Request, error: RequestValidationError
    ) -> JSONResponse:
        first_error = error.errors()[0]
        # FastAPI parses a JSON body before it checks the token.
        if first_error["type"] == "json_invalid" and not await is_request_authorized(
            state, request
        ):
            raise build_unauthorized_error()
        location = ".".join(map(str, first_error["loc"][1:])) or "body"
        reason = first_error["msg"].removeprefix("Value error, ")
        return JSONResponse({"detail": f"{location}: {reason}"}, 422)

    @app.exception_handler(HubbubError)
    async def handle_hubbub_error(request: Request, error: HubbubError) -> JSONResponse:
        if not isinstance(error, ServiceUnavailableError):  # the view cache logs an outage once
            logger.error("%s", error)
        # The error's message may contain server addresses, which must not be public.
        detail = "a server that Hubbub needs is not available"
        return JSONResponse({"detail": detail}, 503, {"Retry-After": "2"})

    return app


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Install no signal handlers. The command owns them, because it may run other roles too."""
        yield


def _open_listener(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise HubbubError(f"cannot serve the dashboard on {host}:{port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def serve_dashboard(
    store: Store,
    log: EventLog,
    settings: Settings,
    host: str,
    port: int,
    stop: asyncio.Event,
    clock: Clock = SYSTEM_CLOCK,
) -> None:
    """Serve the dashboard and the HTTP API on `host` and `port` until `stop` is set.

    Requests in progress then have `SHUTDOWN_TIMEOUT_S` to finish. `clock` gives the time that the
    dashboard treats as current.

    Raises:
        HubbubError: The address cannot be bound, or `settings` conflicts with the namespace's
            stored configuration.
    """
    state = AppState(store, log, settings, clock)
    # The access log is disabled, because URLs contain device names and GPSLogger's positions.
    server = _Server(
        uvicorn.Config(
            _create_app(state),
            log_config=None,
            log_level="error",
            access_log=False,
            lifespan="off",
            ws="none",
            headers=RESPONSE_HEADERS,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_S,
        )
    )

    async def serve_requests(listener: socket.socket) -> None:
        # Requests wait in the listener's backlog until the views are loaded.
        await state.view_cache.wait_for_event(INITIAL_LOAD_TIMEOUT_S)
        try:
            await server.serve([listener])
        finally:
            state.view_cache.close()  # ends the event streams, which would delay the shutdown
            if server.started:
                await server.shutdown([listener])

    with _open_listener(host, port) as listener:
        await run_until_stopped(
            stop,
            serve_requests(listener),
            state.poll_namespace(),
            state.view_cache.follow_updates(),
        )
