"""The operator's routes for invitations and revocations."""

import asyncio
from typing import Any

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, ConfigDict, Field
lazy import segno

from edge_agent.limits import DEFAULT_INVITATION_DAYS, MAX_INVITATION_DAYS
from stream_processor.services.invitations import InvitationService
from stream_processor.services.withdrawal import revoke_device
from stream_processor.web.auth import require_operator
from stream_processor.web.dependencies import AppStateDependency, ValidDevice

MAX_INVITATION_COUNT = 500

router = APIRouter(tags=["operator"], dependencies=[Depends(require_operator)], responses={401: {}})


class InvitationRequest(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, extra="forbid")

    count: int = Field(1, ge=1, le=MAX_INVITATION_COUNT)
    valid_days: float = Field(DEFAULT_INVITATION_DAYS, gt=0, le=MAX_INVITATION_DAYS)


def _add_qr_codes(invitations: list[dict[str, str]]) -> list[dict[str, str]]:
    return [
        invitation
        | {"qr_code": segno.make_qr(invitation["url"], "m").svg_data_uri(scale=4, light="#fff")}
        for invitation in invitations
    ]


@router.post("/invitations", status_code=201, name="invite")
async def create_invitations(
    body: InvitationRequest, request: Request, state: AppStateDependency
) -> list[dict[str, str]]:
    """Create single-use invitations. `qr_code` is an SVG data URL. Codes are returned only once."""
    service = InvitationService(state.store, state.settings.web)
    created = await service.create_invitations(body.count, body.valid_days, str(request.base_url))
    return await asyncio.to_thread(_add_qr_codes, created)


@router.get("/invitations", name="invitations")
async def list_invitations(state: AppStateDependency) -> list[dict[str, Any]]:
    """List the invitations, newest first, each with its `device` name and its `state`."""
    return await InvitationService(state.store, state.settings.web).list_invitations()


@router.post("/devices/{device}/revoke", name="revoke")
async def revoke_secret(device: ValidDevice, state: AppStateDependency) -> dict[str, str | None]:
    """Revoke a device's secret, or its unused invitation. Its data is kept."""
    return {"warning": await revoke_device(state.store, state.settings, device)}
