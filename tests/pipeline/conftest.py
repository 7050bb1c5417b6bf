import pytest

from stream_processor.pipeline.crowd import inputs
from stream_processor.pipeline.device import session


@pytest.fixture(autouse=True, scope="package")
def short_intervals():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(session, "POLL_TIMEOUT_S", 0.01)
        patch.setattr(inputs, "IDLE_AFTER_S", 0.1)
        yield
