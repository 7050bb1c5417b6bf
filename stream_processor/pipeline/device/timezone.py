"""Fixes the time zone of a namespace that was created without one."""

import logging

from stream_processor.messaging.log import LogBatch
from stream_processor.model.timezones import find_timezone
from stream_processor.pipeline.device.decoding import decode_log_records
from stream_processor.settings import Settings
from stream_processor.settings.timezone import apply_default_timezone, has_timezone
from stream_processor.storage.repositories.namespace import Namespace, NamespaceRepository

logger = logging.getLogger(__name__)


async def decide_timezone(
    repository: NamespaceRepository,
    namespace: Namespace,
    settings: Settings,
    batches: list[LogBatch],
) -> bool:
    """Store the zone of `settings`, or else of the positions in `batches`, if none is stored.

    Returns:
        Whether `namespace` is outdated, so that `batches` must be read again with the new zone.
    """
    if has_timezone(namespace.config):
        return False
    timezone = settings.timezone if has_timezone(settings) else None
    if timezone is None and batches:
        samples, *_ = decode_log_records([record for batch in batches for record in batch.records])
        timezone = find_timezone(samples)
    if timezone is None:
        return False
    if await repository.replace_config(
        namespace, apply_default_timezone(namespace.config, timezone)
    ):
        logger.info("The namespace's time zone is %s", timezone)
    return True
