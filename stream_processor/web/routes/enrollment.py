"""The routes with which the sensing page joins a study. An invitation's code authorizes them."""

import math
import time
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Request
from limits import RateLimitItemPerMinute
from pydantic import BaseModel, Field, StrictBool

from stream_processor.services.invitations import InvitationError, InvitationService
from stream_processor.settings.web import WebSettings
from stream_processor.web.dependencies import AppStateDependency

# Only failures count, so that a group behind one address can join at the same time.
FAILURE_LIMIT = RateLimitItemPerMinute(10)
STATUS_BY_PROBLEM = {"unknown": 404, "used": 409, "expired": 410, "revoked": 410}
INVITATION_RESPONSES: dict[int | str, dict[str, Any]] = {
    404: {"description": "The code is unknown"},
    409: {"description": "The invitation has been used"},
    410: {"description": "The invitation has expired or was revoked"},
    429: {"description": "Too many failed attempts from this address"},
}

router = APIRouter(tags=["enrollment"])


class InvitationCode(BaseModel):
    code: str = Field(max_length=200)


class ConsentRequest(BaseModel):
    consent: StrictBool
    consent_version: str | None = Field(None, description="The version that was shown")

    def check_acceptance(self, settings: WebSettings) -> None:
        """Raise `HTTPException` unless this accepts the current consent text."""
        if not self.consent:
            raise HTTPException(422, "consent: must be true")
        if self.consent_version not in (None, settings.consent_version):
            raise HTTPException(412, "the consent text has changed; read it again")


class EnrollmentRequest(InvitationCode, ConsentRequest):
    pass


async def _provide_limited_service(
    request: Request, state: AppStateDependency
) -> AsyncIterator[InvitationService]:
    """Yield the service unless the client's address has reached `FAILURE_LIMIT`."""
    limiter, address = state.enrollment_limiter, request.client.host if request.client else ""
    if not limiter.test(FAILURE_LIMIT, address):
        delay_s = limiter.get_window_stats(FAILURE_LIMIT, address).reset_time - time.time()
        headers = {"Retry-After": str(max(math.ceil(delay_s), 1))}
        raise HTTPException(429, "too many failed attempts; try again in a minute", headers)
    try:
        yield InvitationService(state.store, state.settings.web)
    except InvitationError as error:
        limiter.hit(FAILURE_LIMIT, address)
        raise HTTPException(STATUS_BY_PROBLEM[error.problem], str(error)) from None


LimitedService = Annotated[InvitationService, Depends(_provide_limited_service)]


@router.get("/study", name="study")
async def get_study(state: AppStateDependency) -> dict[str, Any]:
    """Return the consent text with its version, and the sensing page's settings."""
    web = state.settings.web
    fields = {"consent_text", "sample_interval_s", "tiles_url", "tiles_credit"}
    return web.model_dump(include=fields) | {
        "consent_version": web.consent_version,
        "has_basemap": state.settings.osm_path is not None,
    }


@router.post("/enrollments/check", responses=INVITATION_RESPONSES, name="check_invitation")
async def check_invitation(body: InvitationCode, service: LimitedService) -> dict[str, datetime]:
    """Return when an open invitation `expires`, without using it."""
    return {"expires": (await service.get_open_invitation(body.code)).expires}


@router.post("/enrollments", responses=INVITATION_RESPONSES, name="enroll")
async def enroll_device(body: EnrollmentRequest, service: LimitedService) -> dict[str, str]:
    """Exchange an invitation for a `device` name and a `secret`, and record the consent."""
    body.check_acceptance(service.settings)
    return await service.enroll_device(body.code)
