"""A device's membership of the study: its consent, offer and tasks, and its withdrawal."""

from typing import Any

from fastapi import APIRouter, Depends

from stream_processor.services.campaigns.service import CampaignService
from stream_processor.services.invitations import InvitationService
from stream_processor.services.withdrawal import withdraw_device
from stream_processor.storage.repositories.invitations import InvitationRepository
from stream_processor.web.auth import require_device
from stream_processor.web.dependencies import AppStateDependency, ValidDevice
from stream_processor.web.routes.enrollment import ConsentRequest

router = APIRouter(
    prefix="/devices/{device}",
    tags=["participant"],
    dependencies=[Depends(require_device)],
    responses={401: {}},
)


@router.get("", name="membership")
async def get_membership(device: ValidDevice, state: AppStateDependency) -> dict[str, Any]:
    """Return the device's `consent`, `offer` and `tasks`, and the open `campaigns`."""
    consent = (await InvitationRepository(state.store).find_consents([device])).get(device)
    return {
        "device": device,
        "consent": consent and consent.model_dump(exclude={"v"}),
        **await CampaignService(state.store, state.settings).query_worker(device),
    }


@router.put("/consent", status_code=204, name="consent")
async def record_consent(
    device: ValidDevice, body: ConsentRequest, state: AppStateDependency
) -> None:
    """Record that the participant accepts the current consent text."""
    body.check_acceptance(state.settings.web)
    await InvitationService(state.store, state.settings.web).record_consent(device)


@router.delete("", status_code=202, name="withdraw")
async def withdraw_participant(
    device: ValidDevice, state: AppStateDependency
) -> dict[str, str | None]:
    """Revoke the device's secret at once, and erase its data when a processor reads the request."""
    return {"warning": await withdraw_device(state.store, state.log, state.settings, device)}
