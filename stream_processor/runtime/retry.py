"""Retrying an operation while a server is unavailable."""

import logging
from collections.abc import Awaitable, Callable

import tenacity

from stream_processor.runtime.errors import ServiceUnavailableError

MIN_RETRY_DELAY_S = 0.1
MAX_RETRY_DELAY_S = 2.0

logger = logging.getLogger(__name__)


async def retry_while_unavailable[Result](operation: Callable[[], Awaitable[Result]]) -> Result:
    """Call `operation` until it does not raise `ServiceUnavailableError`, and return its result.

    The delay between attempts doubles up to MAX_RETRY_DELAY_S. The first failure and the recovery
    are each logged once. Any other exception propagates.
    """
    retrying = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(ServiceUnavailableError),
        wait=tenacity.wait_exponential(MIN_RETRY_DELAY_S, MAX_RETRY_DELAY_S),
        before_sleep=_log_first_failure,
    )
    async for attempt in retrying:
        with attempt:
            result = await operation()
    if attempt.retry_state.attempt_number > 1:
        logger.info("The server is available again")
    return result


def _log_first_failure(state: tenacity.RetryCallState) -> None:
    if state.attempt_number == 1 and state.outcome:
        logger.warning("%s; retrying", state.outcome.exception())
