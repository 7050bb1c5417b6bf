"""Routes that append samples, corrections and offers to the log, validated as for MQTT."""

import asyncio
import base64
import json
import math
from collections.abc import AsyncIterator
from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Depends, HTTPException, Query, Request
from pydantic import BaseModel, Field

from edge_agent.rejections import RejectionCode
from edge_agent.schema import Ack, Correction, Sample, is_valid_device_name
from edge_agent.tasks import Offer
from stream_processor.formats import apps
from stream_processor.ingest import RateLimiter, append_to_log, validate_message
from stream_processor.ingest.validation import Parser, ValidationResult
from stream_processor.model.commands import CorrectionCommand, parse_command
from stream_processor.model.log_records import RecordKind
from stream_processor.queries.corrections import find_changed_stays
from stream_processor.runtime.clock import SYSTEM_CLOCK
from stream_processor.storage.history_reader import open_history
from stream_processor.views.device_timeline import encode_json_rows
from stream_processor.web.auth import (
    BearerToken,
    build_unauthorized_error,
    can_access_device,
    is_operator_token,
    require_device,
)
from stream_processor.web.dependencies import AppState, AppStateDependency, ValidDevice

AUTH_RETRY_AFTER_S = 60

router = APIRouter(responses={401: {}, 429: {"description": "Rate limit exceeded"}})


class _Sender(NamedTuple):
    device: str
    token: str


async def _authenticate_sender(
    request: Request,
    state: AppStateDependency,
    token: BearerToken,
    device: Annotated[str, Query(description="The device, if a bearer token is used")] = "",
) -> _Sender:
    """Accept HTTP Basic credentials, or a bearer token with the `device` query parameter."""
    scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "basic":
        try:
            # A device's name may contain a colon, but a secret cannot.
            device, _, token = base64.b64decode(encoded).decode().rpartition(":")
        except ValueError:
            raise build_unauthorized_error("Basic") from None
    if not await can_access_device(state, device, token):
        raise build_unauthorized_error("Basic")
    if not is_valid_device_name(device):
        raise HTTPException(422, f"{RejectionCode.INVALID_DEVICE.message}; name it with ?device=")
    return _Sender(device, token)


Sender = Annotated[_Sender, Depends(_authenticate_sender)]


async def _append_validated(state: AppState, result: ValidationResult) -> Ack:
    """Append `result` to the log. If this raises, the sender must keep its message."""
    await append_to_log(state.log, [result])
    if retry_after_s := result.ack.retry_after_s:
        raise HTTPException(
            429, "past the rate limit", {"Retry-After": str(math.ceil(retry_after_s))}
        )
    if any(rejection.code == RejectionCode.TOO_MANY_SAMPLES for rejection in result.ack.refused):
        raise HTTPException(413, RejectionCode.TOO_MANY_SAMPLES.message)
    return result.ack


async def _ingest_app_message(
    state: AppState, sender: _Sender, payload: bytes, parse: Parser
) -> None:
    """Apps resend after any error status, so a permanently rejected sample is not an error."""
    limiter = _get_rate_limiter(state, sender.token)
    result = validate_message(
        sender.device,
        payload,
        SYSTEM_CLOCK.get_time_ms(),
        state.settings,
        limiter,
        parse,
        atomic=True,
    )
    await _append_validated(state, result)


def _get_rate_limiter(state: AppState, token: str) -> RateLimiter | None:
    """Return None for the operator, who has no rate limit."""
    return None if is_operator_token(state, token) else state.rate_limiter


async def _map_recoverable_errors_to_503(request: Request) -> AsyncIterator[None]:
    """Answer 503 with the original `detail` if a retry of the same message can succeed.

    OwnTracks for iOS deletes its queued message on any 4xx status. It sends X-Limit-U with every
    request, so a client without that header and without credentials still gets the 401 challenge.
    """
    try:
        yield
    except HTTPException as error:
        expects_challenge = not any(map(request.headers.get, ("Authorization", "X-Limit-U")))
        if expects_challenge or error.status_code not in (401, 422, 429):
            raise
        retry_after = (error.headers or {}).get("Retry-After", str(AUTH_RETRY_AFTER_S))
        raise HTTPException(503, error.detail, {"Retry-After": retry_after}) from None


@router.post(
    "/apps/owntracks",
    tags=["apps"],
    dependencies=[Depends(_map_recoverable_errors_to_503)],
    responses={503: {"description": "Invalid credentials, rate limit, or a server is down"}},
    name="owntracks",
)
async def ingest_owntracks(
    request: Request, state: AppStateDependency, sender: Sender
) -> list[None]:
    """Accept a message from OwnTracks in HTTP mode. The reply is an empty list of commands."""
    await _ingest_app_message(state, sender, await request.body(), apps.parse_owntracks)
    return []


@router.post("/apps/overland", tags=["apps"], name="overland")
async def ingest_overland(
    request: Request, state: AppStateDependency, sender: Sender
) -> dict[str, str]:
    """Accept a batch from Overland, which deletes its own copy on this reply."""
    await _ingest_app_message(state, sender, await request.body(), apps.parse_overland)
    return {"result": "ok"}


@router.post("/apps/gpslogger", tags=["apps"], name="gpslogger")
@router.get("/apps/gpslogger", tags=["apps"], operation_id="gpslogger_by_get", name="gpslogger")
async def ingest_gpslogger(
    request: Request, state: AppStateDependency, sender: Sender
) -> dict[str, str]:
    """Accept one fix from GPSLogger's custom URL, with its fields in the query or in a form."""
    fields = request.scope["query_string"] + b"&" + await request.body()
    await _ingest_app_message(
        state, sender, fields, lambda form: apps.parse_gpslogger(form.decode())
    )
    return {"result": "ok"}


class CorrectionAck(Ack):
    changed_stays: list[dict[str, Any]] = Field(
        description="Each stay's `start`, `end`, `place`, and environment `before` and `after`"
    )


def _describe_request_body(model: type[BaseModel]) -> dict[str, Any]:
    return {"requestBody": {"content": {"application/json": {"schema": model.model_json_schema()}}}}


async def _validate_request(
    state: AppState, device: str, token: str, request: Request, kind: RecordKind
) -> ValidationResult:
    payload, limiter = await request.body(), _get_rate_limiter(state, token)
    return validate_message(
        device, payload, SYSTEM_CLOCK.get_time_ms(), state.settings, limiter, kind=kind
    )


async def _append_commands(state: AppState, result: ValidationResult) -> Ack:
    """Append corrections or offers. The status is 422 if all of them are rejected."""
    ack = await _append_validated(state, result)
    if ack.refused and not ack.stored:
        raise HTTPException(422, ack.refused[0].reason)
    return ack


@router.post(
    "/devices/{device}/samples",
    tags=["participant"],
    dependencies=[Depends(require_device)],
    openapi_extra=_describe_request_body(Sample),
    name="send_samples",
)
async def submit_samples(
    device: ValidDevice, request: Request, state: AppStateDependency, token: BearerToken
) -> Ack:
    """Accept one sample or an array. Send again each sample whose time the ack does not list."""
    result = await _validate_request(state, device, token, request, "sample")
    await append_to_log(state.log, [result])
    return result.ack


@router.post(
    "/devices/{device}/corrections",
    tags=["participant"],
    status_code=202,
    dependencies=[Depends(require_device)],
    openapi_extra=_describe_request_body(Correction),
    name="correct",
)
async def submit_correction(
    device: str, request: Request, state: AppStateDependency, token: BearerToken
) -> CorrectionAck:
    """Set `indoor`, `public` or both for the stay that contains `time`, or `undo` that."""
    result = await _validate_request(state, device, token, request, "correction")
    view = await open_history(state.store)  # from before the corrections
    ack = await _append_commands(state, result)
    commands = (parse_command(record) for _, record in result.entries)
    corrections = [command for command in commands if isinstance(command, CorrectionCommand)]
    changed = await asyncio.to_thread(find_changed_stays, view, state.settings, device, corrections)
    return CorrectionAck(**dict(ack), changed_stays=json.loads(encode_json_rows(changed)))


@router.post(
    "/devices/{device}/offers",
    tags=["participant"],
    status_code=202,
    dependencies=[Depends(require_device)],
    openapi_extra=_describe_request_body(Offer),
    name="offer",
)
async def submit_offer(
    device: ValidDevice, request: Request, state: AppStateDependency, token: BearerToken
) -> Ack:
    """Replace the device's offer for campaign work. A null `price` withdraws it."""
    result = await _validate_request(state, device, token, request, "offer")
    return await _append_commands(state, result)
