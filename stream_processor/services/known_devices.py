"""Finds the devices for which a namespace has any data."""

import asyncio
import json
from collections.abc import Sequence
from contextlib import suppress

from stream_processor.messaging.cursor import LogCursor
from stream_processor.messaging.log import EventLog
from stream_processor.model.log_positions import Position, get_partition
from stream_processor.model.records import compute_device_key
from stream_processor.runtime.errors import ServiceUnavailableError
from stream_processor.storage.base import Store
from stream_processor.storage.history.tables import INDOOR_SAMPLES
from stream_processor.storage.history.view import Selection
from stream_processor.storage.history_reader import open_history
from stream_processor.storage.repositories.bundle import Repositories
from stream_processor.storage.repositories.credentials import CredentialRepository
from stream_processor.storage.repositories.namespace import NamespaceRepository
from stream_processor.storage.repositories.offsets import OffsetRepository

POLL_TIMEOUT_S = 0.2
MAX_EMPTY_POLLS = 150


async def find_known_devices(store: Store, log: EventLog, devices: Sequence[str]) -> set[str]:
    """Return the `devices` that are in the store or the unprocessed log, or were once removed."""
    await NamespaceRepository(store).check_log_backend(log.backend)
    # Read first, so that a record which is processed meanwhile is in the store or in the scan.
    stored_positions = await OffsetRepository(store).read_positions(range(log.partitions))
    known = await (await Repositories.open(store)).find_devices(devices)
    credentials = CredentialRepository(store)
    known |= (await credentials.read_credentials()).keys() & devices
    known |= await credentials.find_invalid_accounts(devices)
    known |= await _find_in_log(log, stored_positions, set(devices) - known)
    return known | await _find_indoor_devices(store, set(devices) - known)


async def _find_indoor_devices(store: Store, devices: set[str]) -> set[str]:
    """Return the `devices` that have indoor samples. A restored Redis has no trace of those."""
    if not devices:
        return set()
    selection = Selection(device_keys=list(map(compute_device_key, devices)))
    view = await open_history(store)
    names = await asyncio.to_thread(view.read_device_names, INDOOR_SAMPLES, selection)
    return devices.intersection(names.values())


async def _find_in_log(
    log: EventLog, stored_positions: dict[int, Position], devices: set[str]
) -> set[str]:
    """Return the `devices` that have a record between `stored_positions` and the log's end."""
    logged_devices: set[str] = set()
    if not devices:
        return logged_devices
    end_offsets = [bounds.end for bounds in await log.get_bounds()]
    positions = {partition: Position(end) for partition, end in enumerate(end_offsets)}
    for partition in {get_partition(device, log.partitions) for device in devices}:
        positions[partition] = stored_positions[partition]
    consumer = await log.open_consumer(shared=False)
    cursor = LogCursor(log, consumer)  # restarts at the oldest record if the log was replaced
    try:
        empty_poll_count = 0
        while empty_poll_count < MAX_EMPTY_POLLS:
            polled = await cursor.poll(POLL_TIMEOUT_S)
            if polled is None:
                cursor.seek(positions)
                continue
            for record in (record for batch in polled.batches for record in batch.records):
                with suppress(ValueError, TypeError, KeyError):  # a malformed record
                    logged_devices |= devices & {json.loads(record)["device"]}
            positions |= polled.positions
            if logged_devices == devices or all(
                positions[p].offset >= end for p, end in enumerate(end_offsets)
            ):
                return logged_devices
            empty_poll_count = 0 if polled.positions else empty_poll_count + 1
    finally:
        await consumer.close()
    raise ServiceUnavailableError("the log stopped returning records before its end")
