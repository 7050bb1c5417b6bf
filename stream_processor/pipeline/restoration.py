"""Fills Redis from the history's files, after it has lost a namespace or the end of it."""

import asyncio
import logging
from itertools import batched

import numpy as np

from stream_processor.messaging.log import EventLog
from stream_processor.model.log_positions import get_partition
from stream_processor.model.records import select_records
from stream_processor.model.time_range import TimeRange
from stream_processor.pipeline.snapshot_runs import (
    run_devices,
    select_later_rows,
    sort_samples,
)
from stream_processor.settings import NamespaceConfig, Settings
from stream_processor.storage.base import CommitConflictError, Store, WriteBatch
from stream_processor.storage.history.directory import HistoryDirectory
from stream_processor.storage.history.tables import SAMPLES, STATE_SNAPSHOTS
from stream_processor.storage.history.view import ALL_DAYS, HistoryView, Selection
from stream_processor.storage.repositories.bundle import Repositories
from stream_processor.storage.repositories.device_states import NamedStates, build_stored_states
from stream_processor.storage.repositories.durable_hashes import (
    forget_log_positions,
    get_meta_fields,
)
from stream_processor.storage.repositories.namespace import (
    MISSING_NAMESPACE_CHECK,
    NamespaceRepository,
    decode_namespace,
)

DEVICES_PER_COMMIT = 5000

logger = logging.getLogger(__name__)


async def restore_namespace(store: Store, log: EventLog, directory: HistoryDirectory) -> bool:
    """Restore the namespace, which must be missing. Returns False if the files hold none.

    The namespace exists only after the last commit, so an interrupted run can be repeated. The
    stages then continue from the offsets that the files belong to.

    Raises:
        CommitConflictError: Another process has created or restored the namespace.
        HubbubError: It was stored by a newer release, or its log is of another kind.
    """
    manifest = await asyncio.to_thread(directory.read_manifest)
    try:
        hashes = await asyncio.to_thread(directory.read_hashes, manifest)
    except FileNotFoundError:
        if await asyncio.to_thread(directory.read_manifest) == manifest:
            raise
        raise CommitConflictError from None
    if not (meta := get_meta_fields(hashes)):
        return False
    stored = decode_namespace(meta)
    if not manifest.is_backup:
        stored.check_log_backend(log.backend)
    if manifest.is_backup or stored.partition_count != log.partitions:
        hashes = forget_log_positions(hashes)
    logger.warning("Redis lacks the namespace; restoring it from %s", directory.path)

    async def commit_writes(writes: WriteBatch) -> None:
        if not await store.commit(writes, [MISSING_NAMESPACE_CHECK]):
            raise CommitConflictError

    repositories, view = Repositories(store, log.partitions), HistoryView(directory, manifest, [])
    names = await asyncio.to_thread(view.read_device_names, STATE_SNAPSHOTS)
    for device_keys in batched(sorted(names), DEVICES_PER_COMMIT, strict=False):
        chunk = {key: names[key] for key in device_keys}
        states, writes = (
            await asyncio.to_thread(_rebuild_states, view, chunk, stored.config),
            WriteBatch(),
        )
        partitions = [get_partition(device, log.partitions) for device in states.devices]
        repositories.states.set_states(writes, states, partitions)
        await commit_writes(writes)
    writes = WriteBatch()
    await repositories.durable.restore_hashes(writes, hashes, manifest.sequence)
    NamespaceRepository(store).restore_meta(
        writes, meta, directory.path, log.backend, log.partitions
    )
    await commit_writes(writes)
    return True


def _rebuild_states(
    view: HistoryView, names: dict[int, str], config: NamespaceConfig
) -> NamedStates:
    """Continue each device's last snapshot with the samples that follow it."""
    snapshots = sort_samples(view.read_rows(STATE_SNAPSHOTS, Selection(device_keys=names)))
    if not len(snapshots):
        return NamedStates([], build_stored_states(snapshots["state"], 0))
    is_last = np.append(snapshots["device"][1:] != snapshots["device"][:-1], True)
    snapshots = select_records(snapshots, is_last)
    selection = Selection(
        period=TimeRange(int(snapshots["time"].min())),
        device_keys=names,
        received_days=ALL_DAYS[int(snapshots["oldest_sample_day"].min()) :],
    )
    samples = sort_samples(select_later_rows(view.read_rows(SAMPLES, selection), snapshots, "time"))
    states = run_devices(snapshots, samples, Settings().model_copy(update=dict(config))).states
    received_days = snapshots["received_day"].copy()
    owners = np.searchsorted(snapshots["device"], samples["device"])
    np.maximum.at(received_days, owners, samples["received_day"])
    devices = [names[key] for key in states["device"].tolist()]
    return NamedStates(devices, build_stored_states(states, received_days.tolist()))
