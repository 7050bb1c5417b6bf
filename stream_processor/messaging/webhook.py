"""Posts JSON to a URL that may hold a secret, so that no message or log line contains it."""

import asyncio
import logging
from collections.abc import Mapping
from types import TracebackType
from typing import Any, Self

from pydantic import SecretStr
lazy import httpx

TIMEOUT_S = 10

# httpx logs each request's URL at the level INFO, and httpcore its host at DEBUG.
for _name in ("httpx", "httpcore"):
    logging.getLogger(_name).setLevel(logging.WARNING)


class WebhookError(Exception):
    """The receiver did not accept a message. The text is safe to log."""


class WebhookClient:
    """An async context manager. It follows no redirect, which would turn the POST into a GET."""

    def __init__(self, url: SecretStr) -> None:
        self._url = url

    async def __aenter__(self) -> Self:
        # Creating the client loads the CA certificates, which would block the event loop.
        self._client = await asyncio.to_thread(lambda: httpx.AsyncClient(timeout=None))
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        await self._client.aclose()

    async def post_json(self, message_id: str, body: Mapping[str, Any]) -> None:
        """Post `body`. Raises `WebhookError` unless the status is 2xx within `TIMEOUT_S`."""
        url, headers = self._url.get_secret_value(), {"Idempotency-Key": message_id}
        try:
            async with (
                asyncio.timeout(TIMEOUT_S),
                self._client.stream("POST", url, json=body, headers=headers) as response,
            ):
                if not response.is_success:
                    raise WebhookError(f"status {response.status_code}")
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError, TimeoutError) as error:
            raise WebhookError(type(error).__name__) from None
