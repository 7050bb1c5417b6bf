"""Authentication of the private routes, by the operator's token or a device's secret."""

import hmac
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from stream_processor.storage.repositories.credentials import CredentialRepository
from stream_processor.web.dependencies import AppState, AppStateDependency

_bearer_scheme = HTTPBearer(
    auto_error=False, description="The operator's token, or a device's secret"
)


async def _get_bearer_token(
    authorization: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer_scheme)],
) -> str:
    return authorization.credentials if authorization else ""


BearerToken = Annotated[str, Depends(_get_bearer_token)]


def is_operator_token(state: AppState, token: str) -> bool:
    """Compare `token` in constant time. No token matches if `operator_token` is not set."""
    expected = state.settings.operator_token
    if not token or expected is None:
        return False
    return hmac.compare_digest(token.encode(), expected.get_secret_value().encode())


async def can_access_device(state: AppState, device: str, token: str) -> bool:
    """Return whether `token` is the operator's token or the secret of `device`."""
    return is_operator_token(state, token) or bool(
        token and await CredentialRepository(state.store).verify_secret(device, token)
    )


async def is_request_authorized(state: AppState, request: Request) -> bool:
    """Return whether `request` may use its route, before the route's dependencies have run."""
    tags, token = (
        request.scope["route"].tags,
        await _get_bearer_token(await _bearer_scheme(request)),
    )
    if "participant" in tags:
        return await can_access_device(state, request.path_params["device"], token)
    return "enrollment" in tags or is_operator_token(state, token)


def build_unauthorized_error(scheme: str = "Bearer") -> HTTPException:
    """Return a 401 error. It is the same for a missing token, a wrong one and an unknown device."""
    challenge = {"WWW-Authenticate": f'{scheme} realm="hubbub"'}
    return HTTPException(401, "this route requires a valid token", challenge)


async def require_operator(state: AppStateDependency, token: BearerToken) -> None:
    """Reject the request with 401 unless `token` is the operator's."""
    if not is_operator_token(state, token):
        raise build_unauthorized_error()


async def require_device(device: str, state: AppStateDependency, token: BearerToken) -> None:
    """Reject the request with 401 unless `token` gives access to the path's `device`."""
    if not await can_access_device(state, device, token):
        raise build_unauthorized_error()
