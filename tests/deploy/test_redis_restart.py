"""The stack's Redis keeps its data through a restart, with no log to rebuild it from."""

from datetime import UTC, datetime

import pytest
import redis

from deploy.redis_config import create_redis_server
from deploy.servers import LOOPBACK, Redis, find_free_port
from stream_processor.model.campaigns import CampaignRequest
from stream_processor.services import enrollment
from stream_processor.services.campaigns.service import CampaignService
from stream_processor.storage.redis import RedisStore
from stream_processor.storage.repositories.credentials import CredentialRepository
from tests.support.pipeline_harness import (
    PipelineHarness,
    assert_published,
    assert_same_results,
    export_results,
    simulate_samples,
)

pytestmark = pytest.mark.skipif(not Redis.is_installed(), reason="redis-server is not installed")
SECRETS = {"redis": "operator-secret", "public": "public-secret"}


@pytest.fixture
def server(tmp_path):
    with create_redis_server(tmp_path, LOOPBACK, find_free_port(), "hubbub", SECRETS) as server:
        yield server


@pytest.mark.parametrize("terminate", [Redis.stop, Redis.kill], ids=["SIGTERM", "SIGKILL"])
async def test_restart_keeps_results_campaigns_and_credentials(server, terminate):
    url = f"redis://hubbub:{SECRETS['redis']}@{LOOPBACK}:{server.port}"
    harness = PipelineHarness(store=RedisStore(url, "hubbub"))
    await harness.send(simulate_samples(12, 1))
    expected = await harness.query_caught_up_results()
    request = CampaignRequest(
        name="cafes",
        area={"lat": 51.5, "lon": -0.13, "radius_m": 500},
        start=datetime(2026, 3, 1, tzinfo=UTC),
        end=datetime(2026, 4, 1, tzinfo=UTC),
        budget=10,
    )
    campaign = await CampaignService(
        harness.store, harness.settings, harness.clock
    ).create_campaign(request)
    # More than 1,000 credentials need two commands, which Redis logs as a transaction.
    secrets = await enrollment.add_devices(harness.store, None, [f"phone-{n}" for n in range(1001)])
    await harness.store.close()

    terminate(server)
    server.start()

    store = RedisStore(url, "hubbub")
    results = await export_results(store, harness.settings)
    assert len(expected.stays) > 0
    assert_same_results(results, expected)
    assert results.summary == expected.summary
    await assert_published(store, expected)
    assert await CampaignService(store, harness.settings, harness.clock).list_campaigns() == [
        campaign
    ]
    assert (await CredentialRepository(store).read_credentials()).keys() == secrets.keys()
    assert await CredentialRepository(store).verify_secret("phone-0", secrets["phone-0"])
    await store.close()


@pytest.mark.parametrize("login", [{}, {"username": "default", "password": "anything"}])
def test_default_user_is_rejected(server, login):
    with (
        redis.Redis(LOOPBACK, server.port, retry=None, **login) as client,
        pytest.raises(redis.AuthenticationError),
    ):
        client.dbsize()
