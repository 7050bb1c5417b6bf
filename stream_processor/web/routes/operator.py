"""Routes that require the operator's token: pipeline status, devices and calibration."""

import asyncio
import time
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from stream_processor.model.commands import CalibrationOverrideCommand, encode_command
from stream_processor.queries.export import has_many_readings, query_results
from stream_processor.queries.noise_map import query_unfiltered_views
from stream_processor.queries.status import read_pipeline_status
from stream_processor.runtime.clock import SYSTEM_CLOCK
from stream_processor.services.device_directory import DeviceOrder, DeviceQuery, query_device_page
from stream_processor.storage.history_reader import open_history
from stream_processor.storage.repositories.noise import NoiseRepository
from stream_processor.views.map_snapshot import build_map_snapshot, encode_map_snapshot
from stream_processor.web.auth import require_operator
from stream_processor.web.dependencies import AppStateDependency, ValidDevice
from stream_processor.web.routes.monitoring import try_measure_backlog

MAX_OFFSET_DB = 60

router = APIRouter(tags=["operator"], dependencies=[Depends(require_operator)], responses={401: {}})


@router.get("/operator/status", name="status")
async def get_status(state: AppStateDependency) -> dict[str, Any]:
    """Return counters, rejections by reason and by code, log gaps, lag and the stages' heartbeats.

    `behind`, `lag_s` and `stalled` are null while the log is unreachable.
    """
    backlog = await try_measure_backlog(state) or dict.fromkeys(["behind", "lag_s", "stalled"])
    status = await read_pipeline_status(state.store) | backlog | {"now": time.time()}
    if state.is_playback:  # the stages run in this process, and stamp the recording's time
        status["device_stage_at"] = status["crowd_stage_at"] = status["now"]
    return status


@router.get("/operator/devices", name="devices")
async def list_devices(
    state: AppStateDependency,
    name: Annotated[str, Query(description="Only devices whose names contain this text")] = "",
    offset: Annotated[int, Query(ge=0, lt=2**32)] = 0,
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
    days: Annotated[int, Query(ge=1, le=400)] = 7,
    silent_s: Annotated[
        int, Query(ge=0, lt=2**32, description="Only devices silent for this long")
    ] = 0,
    sort: DeviceOrder = "name",
) -> dict[str, Any]:
    """List devices with their silence, rejections, calibration and daily completeness."""
    query = DeviceQuery(
        name=name, min_silence_s=silent_s, order=sort, offset=offset, limit=limit, day_count=days
    )
    return await query_device_page(state.store, state.settings, query, SYSTEM_CLOCK.get_time_ms())


@router.get("/operator/map", name="unfiltered_map")
async def get_unfiltered_map(state: AppStateDependency) -> Response:
    """Return the map's views without the privacy threshold.

    A small namespace's are computed on request. A large one's are precomputed with each refit of
    the noise map, and have only the newest POIs and clusters.
    """
    store, settings = state.store, state.settings.without_threshold()
    async with state.recompute_lock:
        if views := await query_unfiltered_views(store, settings):
            now_s = state.clock.get_time_ms() / 1000
            body = await asyncio.to_thread(encode_map_snapshot, views, settings, now_s)
            return Response(body, media_type="application/json")
        if has_many_readings(await open_history(store), await NoiseRepository(store).read_state()):
            raise HTTPException(503, "the map has not been computed yet", {"Retry-After": "30"})
        results = await query_results(state.store, settings)
        body = await asyncio.to_thread(build_map_snapshot, results, settings)
    return Response(body, media_type="application/json")


class CalibrationOverride(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False, extra="forbid")

    offset_db: float | None = Field(
        ge=-MAX_OFFSET_DB,
        le=MAX_OFFSET_DB,
        description="Added to the readings: 0 for a reference meter. Null removes the override.",
    )


@router.put("/devices/{device}/calibration", status_code=202, name="pin")
async def set_calibration_override(
    device: ValidDevice, override: CalibrationOverride, state: AppStateDependency
) -> CalibrationOverride:
    """Override a microphone's offset. Colocated phones are calibrated against this device."""
    command = CalibrationOverrideCommand(
        device=device, received_ms=SYSTEM_CLOCK.get_time_ms(), offset_db=override.offset_db
    )
    await state.log.append([encode_command(command)])
    return override
