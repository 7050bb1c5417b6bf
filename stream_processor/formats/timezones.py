"""Finds the time zone of recordings before they are read, because their times may depend on it."""

import contextlib
import logging
from collections.abc import Iterable, Iterator
from itertools import islice

from edge_agent.errors import HubbubError
from stream_processor.formats.rows import SampleBatch
from stream_processor.model.timezones import find_timezone

MAX_BATCH_COUNT = 4


def find_recording_timezone(batches: Iterable[SampleBatch]) -> str | None:
    """Return the zone of the first positions in `batches`, or None if they start with none.

    It reports no warning or error, because the caller reads the recording again.
    """
    with _suppress_reader_logs(), contextlib.suppress(HubbubError):
        for batch in islice(batches, MAX_BATCH_COUNT):
            if timezone := find_timezone(batch.samples):
                return timezone
    return None


@contextlib.contextmanager
def _suppress_reader_logs() -> Iterator[None]:
    logger = logging.getLogger(__package__)
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
