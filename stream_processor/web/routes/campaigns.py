"""The campaign routes, which require the operator's token."""

import json
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException

from stream_processor.analytics.recruitment import Method
from stream_processor.model.campaigns import CampaignRequest
from stream_processor.services.campaigns.service import CampaignService, TaskDeliveryError
from stream_processor.storage.repositories.campaigns import CampaignError, UnknownCampaignError
from stream_processor.views.features import encode_features
from stream_processor.web.auth import require_operator
from stream_processor.web.dependencies import AppStateDependency

router = APIRouter(
    prefix="/campaigns",
    tags=["campaigns"],
    dependencies=[Depends(require_operator)],
    responses={401: {}},
)


async def _provide_campaign_service(state: AppStateDependency) -> AsyncIterator[CampaignService]:
    """Yield the service, and convert its errors to HTTP statuses."""
    try:
        yield CampaignService(state.store, state.settings)
    except CampaignError as error:
        raise HTTPException(
            404 if isinstance(error, UnknownCampaignError) else 409, str(error)
        ) from None
    except TaskDeliveryError as error:
        raise HTTPException(503, str(error)) from None


CampaignServiceDependency = Annotated[CampaignService, Depends(_provide_campaign_service)]


@router.get("", name="campaigns")
async def list_campaigns(service: CampaignServiceDependency) -> list[dict[str, Any]]:
    """List all campaigns, each with its state and the amount spent."""
    return await service.list_campaigns()


@router.post("", status_code=201, name="create")
async def create_campaign(
    campaign_request: CampaignRequest, service: CampaignServiceDependency
) -> dict[str, Any]:
    """Create a campaign. No worker is hired until `recruit` is called."""
    return await service.create_campaign(campaign_request)


@router.get("/{name}", name="status")
async def get_campaign_status(name: str, service: CampaignServiceDependency) -> dict[str, Any]:
    """Return one campaign, with each worker's contract and submission counts."""
    return await service.query_status(name)


@router.post("/{name}/recruit", name="recruit")
async def recruit_workers(
    name: str, service: CampaignServiceDependency, method: Method = "exact"
) -> dict[str, Any]:
    """Hire workers from the open offers with the remaining budget, and send their tasks."""
    return await service.recruit_workers(name, method)


@router.post("/{name}/cancel", name="cancel")
async def cancel_campaign(name: str, service: CampaignServiceDependency) -> dict[str, Any]:
    """End the campaign early, and withdraw its tasks. The amount spent does not change."""
    return await service.cancel_campaign(name)


@router.get("/{name}/results", name="results")
async def get_campaign_results(
    name: str, service: CampaignServiceDependency, state: AppStateDependency
) -> dict[str, Any]:
    """Return the `campaign`, and its POIs or noise cells as GeoJSON without device names."""
    async with state.recompute_lock:
        campaign, table = await service.query_campaign_results(name)
    features = encode_features(table, "poi" if campaign["asks_for"] == "pois" else "cell").values()
    return {
        "type": "FeatureCollection",
        "campaign": campaign,
        "features": [*map(json.loads, features)],
    }
