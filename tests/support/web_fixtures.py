"""Fixtures for a web server whose store and log are those of a `PipelineHarness`."""

import pytest

from stream_processor.settings import Settings
from tests.support.pipeline_harness import PipelineHarness
from tests.support.web_server import TOKEN, start_web_server


@pytest.fixture
def harness():
    return PipelineHarness(Settings(operator_token=TOKEN, timezone="Europe/Paris"))


@pytest.fixture
async def http(harness):
    async with start_web_server(harness.store, harness.log, harness.settings) as client:
        yield client
