"""Fixtures for the tests of the stack's accounts."""

import pytest

from tests.support.process_harness import create_stack_config


@pytest.fixture(scope="session")
def stack_config(tmp_path_factory):
    """Mosquitto and Redis as `make stack` configures them."""
    stack = create_stack_config(tmp_path_factory.mktemp("stack_config"), uses_kafka=False)
    with stack.mosquitto, stack.redis:
        yield stack
