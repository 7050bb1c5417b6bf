"""The health check and the metrics. Neither contains a device name or a server address."""

import asyncio
import time
from collections.abc import Awaitable, Mapping
from types import SimpleNamespace
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import PROCESS_COLLECTOR, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from edge_agent.errors import HubbubError
from edge_agent.rejections import get_rejection_message
from stream_processor.model.views import VIEWS
from stream_processor.queries.status import measure_backlog, read_pipeline_status
from stream_processor.storage.repositories.public_views import PublicViewRepository
from stream_processor.web.dependencies import AppState, AppStateDependency

TIMEOUT_S = 2
STAGES = ("device", "crowd")

router = APIRouter(tags=["monitoring"])


async def _try_request(request: Awaitable[Any]) -> Any:
    """Return the result of `request`, or None if it fails or takes longer than `TIMEOUT_S`."""
    try:
        return await asyncio.wait_for(request, TIMEOUT_S)
    except HubbubError, TimeoutError:
        return None


async def try_measure_backlog(state: AppState) -> dict[str, Any] | None:
    """Return `measure_backlog`'s result, or None if the store or the log does not answer."""
    store, log, settings = state.store, state.log, state.settings
    backlog = await _try_request(measure_backlog(store, log, settings, time.time()))
    if backlog and state.is_playback:  # heartbeats have the recording's time, so they have no age
        backlog = backlog._replace(lag_s=0, stalled=[])
    return backlog._asdict() if backlog else None


@router.get(
    "/healthz",
    responses={503: {"description": "A server is down or a stage is stalled"}},
    name="health",
)
async def check_health(state: AppStateDependency) -> JSONResponse:
    """Return 200 if Redis and the log respond and no stage is stalled, and 503 otherwise."""
    meta, log_bounds, backlog = await asyncio.gather(
        _try_request(PublicViewRepository(state.store).read_meta()),
        _try_request(state.log.get_bounds()),
        try_measure_backlog(state),
    )
    checks = {
        "store": meta is not None and state.view_cache.is_connected,
        "log": log_bounds is not None,
    }
    stalled = backlog["stalled"] if backlog else []
    is_healthy = all(checks.values()) and backlog is not None and not stalled
    return JSONResponse(
        {"status": "ok" if is_healthy else "failing", **checks, "stalled": stalled},
        200 if is_healthy else 503,
    )


@router.get("/metrics", response_class=Response, name="metrics")
async def get_metrics(state: AppStateDependency) -> Response:
    """Return metrics in Prometheus's text format. Those from Redis are omitted while it is down."""
    status, backlog = await asyncio.gather(
        _try_request(read_pipeline_status(state.store)), try_measure_backlog(state)
    )
    cache = state.view_cache
    families: list[Metric] = [
        Gauge("hubbub_store_up", "1 if Redis is reachable", status is not None)
    ]
    if status and cache.is_connected:
        heartbeats_s = {stage: status[f"{stage}_stage_at"] or 0 for stage in STAGES}
        item_counts = {view: len(cache.get_rows(view)) for view in VIEWS}
        families += [
            _build_metric_family(
                "outcome", status["counters"], Counter, "hubbub_samples", "Samples by outcome"
            ),
            _build_rejection_family(status["rejected_by_code"]),
            _build_metric_family(
                "cause", status["gaps"], Counter, "hubbub_log_gaps", "Gaps found in the log"
            ),
            Counter("hubbub_log_lost_offsets", "Offsets deleted unread", status["lost_offsets"]),
            _build_metric_family(
                "stage",
                heartbeats_s,
                Gauge,
                "hubbub_heartbeat_timestamp_seconds",
                "Unix time of the stage's last heartbeat",
            ),
            _build_metric_family(
                "view", item_counts, Gauge, "hubbub_public_items", "Published results"
            ),
        ]
    if backlog:
        stalled = {stage: stage in backlog["stalled"] for stage in STAGES}
        families += [
            Gauge("hubbub_log_behind", "Log offsets still to read", backlog["behind"]),
            Gauge("hubbub_lag_seconds", "Delay from the bridge to Redis", backlog["lag_s"]),
            _build_metric_family(
                "stage",
                stalled,
                Gauge,
                "hubbub_stage_stalled",
                "1 if pending work makes no progress",
            ),
        ]
    collector = SimpleNamespace(collect=lambda: [*PROCESS_COLLECTOR.collect(), *families])
    return Response(generate_latest(collector), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _build_rejection_family(counts: Mapping[str, int]) -> Metric:
    family = Counter("hubbub_rejected", "Rejected samples", labels=["code", "reason"])
    for code, count in counts.items():
        family.add_metric([code, get_rejection_message(code)], count)
    return family


def _build_metric_family(
    label: str, values: Mapping[Any, float], family_class: Any, name: str, description: str
) -> Any:
    family = family_class(name, description, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
