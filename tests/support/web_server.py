"""Runs the real web server on loopback for tests."""

import asyncio
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import httpx

from deploy.servers import LOOPBACK, find_free_port
from stream_processor.runtime.clock import SYSTEM_CLOCK
from stream_processor.storage.repositories.credentials import (
    Credential,
    CredentialRepository,
    hash_secret,
)
from stream_processor.web.server import serve_dashboard
from tests.support.pipeline_harness import wait_until

TOKEN = "the-operators-token"


def build_auth_header(token=TOKEN):
    return {"Authorization": f"Bearer {token}"}


@asynccontextmanager
async def start_web_server(store, log, settings, clock=SYSTEM_CLOCK):
    """Yield an HTTP client for a server that has passed its health check."""
    port, stop = find_free_port(), asyncio.Event()
    server_task = asyncio.create_task(
        serve_dashboard(store, log, settings, LOOPBACK, port, stop, clock)
    )
    await asyncio.sleep(0)
    try:
        base_url = f"http://{LOOPBACK}:{port}"
        async with httpx.AsyncClient(base_url=base_url, timeout=120, trust_env=False) as client:
            await wait_for_response(client, "/healthz", lambda response: response.is_success)
            yield client
    finally:
        stop.set()
        await server_task


async def wait_for_response(client, path, predicate):
    """Request `path` until `predicate` is true of the response."""

    async def is_satisfied():
        return predicate(await client.get(path))

    await wait_until(is_satisfied, 30)


async def enroll_device(store, device, secret):
    credential = Credential(sha256=hash_secret(secret), added=datetime.now(UTC))
    await CredentialRepository(store).save_credentials({device: credential})
