"""Collects the changes that one commit of the device stage makes."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from edge_agent.rejections import RejectionCode
from stream_processor.model.commands import (
    CalibrationOverrideCommand,
    Command,
    CorrectionCommand,
    CounterIncrement,
    ErasureCommand,
    OfferCommand,
    apply_command,
    apply_erasures,
)
from stream_processor.model.corrections import encode_correction
from stream_processor.model.erasures import ErasureIndex
from stream_processor.model.records import compute_device_key
from stream_processor.pipeline.device.batch_processor import BatchProcessor
from stream_processor.pipeline.device.deferred_queue import DeferredQueue
from stream_processor.pipeline.device.indoor import read_future_times, store_indoor_samples
from stream_processor.pipeline.device.reprocessing import Reprocessing
from stream_processor.pipeline.device.state_cache import DeviceStateCache
from stream_processor.settings import Settings
from stream_processor.storage.base import WriteBatch
from stream_processor.storage.history.changes import ChangeBatch
from stream_processor.storage.history.tables import CORRECTIONS, REJECTIONS
from stream_processor.storage.history_reader import HistoryReader
from stream_processor.storage.repositories.bundle import Repositories
from stream_processor.storage.repositories.deferred_samples import DeferredSamples
from stream_processor.storage.repositories.device_states import extract_states


@dataclass
class DeviceTransaction:
    """The device stage's `CommandTarget`. It changes the cached state before the commit."""

    repositories: Repositories
    cache: DeviceStateCache
    deferred: DeferredQueue
    erasures: ErasureIndex
    settings: Settings
    changes: ChangeBatch
    history: HistoryReader
    writes: WriteBatch = field(default_factory=WriteBatch)
    counts: Counter[str] = field(default_factory=Counter)
    _future_indoor_times_ms: dict[str, int] = field(default_factory=dict)

    async def apply_records(self, samples: pl.DataFrame, commands: Iterable[Command]) -> None:
        """Apply erasures, then `samples`, then the other `commands`."""
        commands = list(commands)
        requests = [command for command in commands if isinstance(command, ErasureCommand)]
        if requests:
            self._future_indoor_times_ms = await read_future_times(self.history, requests)
        other_commands = apply_erasures(commands, samples, self.erasures, self)
        self.repositories.erasures.write_cutoffs(self.writes, self.erasures)
        self.repositories.erasures.mark_applied(self.writes, requests)

        is_erased = self.erasures.find_erased_samples(samples)
        if erased_count := int(is_erased.sum()):  # no dead letter keeps a copy of these
            self.counts[RejectionCode.DEVICE_ERASED.counter_name] += erased_count
            samples = samples.filter(~is_erased)
        remaining = samples
        if "x_m" in samples.columns:
            remaining = await store_indoor_samples(samples, self.history, self.changes, self.counts)
        if not remaining.is_empty():
            await self._create_processor().process_table(remaining)
        for command in other_commands:
            apply_command(command, self.erasures, self)
        self._record_receipts(samples, other_commands)

    def _record_receipts(self, samples: pl.DataFrame, commands: Sequence[Command]) -> None:
        """Record when each device was last heard, and what ingestion has rejected or skipped."""
        newest = samples.group_by("device").agg(pl.max("received"))
        times_ms = dict(zip(newest["device"].to_list(), newest["received"].to_list(), strict=True))
        for command in commands:
            device, received_ms = command.device, command.received_ms
            # A participant may send a correction from any browser, so it is no sign of the phone.
            if not isinstance(command, CounterIncrement | OfferCommand) or not device:
                continue
            if self.erasures.is_erased(device, received_ms, None):
                continue
            times_ms[device] = max(times_ms.get(device, 0), received_ms)
            if isinstance(command, CounterIncrement):
                outcome, _, code = command.counter.partition(":")
                if outcome in ("rejected", "skipped"):
                    count, reason = command.count, command.reason
                    self.add_rejection(device, received_ms, code or outcome, count, reason)
        self.repositories.activity.set_receipt_times(self.writes, times_ms)

    def add_rejection(
        self, device: str, time_ms: int, code: str, count: int, reason: str | None = None
    ) -> None:
        """Add a row to the device's recent rejections. It changes no counter."""
        key = compute_device_key(device)
        self.changes.names[key] = device
        row = np.array([(key, time_ms, code, reason, count)], REJECTIONS.dtype)
        self.changes.upsert_rows(REJECTIONS, row)

    async def apply_reprocessing(
        self, entries: Mapping[str, Sequence[DeferredSamples]], result: Reprocessing
    ) -> None:
        """Adopt the `result` of `entries`, and apply the samples that have been deferred since.

        The transaction must have been created with `result.changes`.
        """
        rows = self.cache.get_or_create_rows(result.states.devices)
        self.cache.set_states(self.writes, rows, result.states.stored)
        self.counts.update(accepted=result.accepted_count, duplicates=result.duplicate_count)
        self.counts[RejectionCode.SAMPLE_EXPIRED.counter_name] += len(result.expired)
        later_entries = [
            entry
            for device, applied in entries.items()
            for entry in self.deferred.pop_entries(self.writes, device)[len(applied) :]
        ]
        if later_entries:
            # A batch of their own, because a batch's deletions precede its upserts.
            self.repositories.changes.append_batch(self.writes, self.changes)
            self.changes = ChangeBatch(max(entry.received_day for entry in later_entries))
            await self._create_processor().process_entries(later_entries)

    def _create_processor(self) -> BatchProcessor:
        return BatchProcessor(
            self.cache, self.deferred, self.settings, self.writes, self.changes, self.counts
        )

    def finish_writes(self) -> WriteBatch:
        """Add the counters and the change batch to the writes, and return them."""
        self.repositories.status.increment_counters(self.writes, self.counts)
        self.repositories.changes.append_batch(self.writes, self.changes)
        return self.writes

    def erase_device(self, command: ErasureCommand) -> int:
        device = command.device
        times_ms = [
            entry.samples["time"] for entry in self.deferred.pop_entries(self.writes, device)
        ]
        self.counts[RejectionCode.DEVICE_ERASED.counter_name] += sum(map(len, times_ms))
        times_ms.append(extract_states(self.cache.get_state(device))["last_time_ms"])
        self.cache.remove_device(device)
        self.repositories.erase_device(self.writes, device)
        self.changes.erased_keys.append(compute_device_key(device))
        return max(int(np.concatenate(times_ms).max()), self._future_indoor_times_ms.get(device, 0))

    def add_correction(self, command: CorrectionCommand) -> None:
        """Repeating a correction replaces it, and makes it the most recent one."""
        if command.device not in self.cache:
            self.counts[RejectionCode.UNKNOWN_DEVICE.counter_name] += 1
            return
        self.changes.names[compute_device_key(command.device)] = command.device
        self.changes.upsert_rows(CORRECTIONS, encode_correction(command, self.changes.received_day))

    def set_calibration_override(self, command: CalibrationOverrideCommand) -> None:
        self.repositories.noise.set_override(self.writes, command.device, command.offset_db)

    def set_offer(self, command: OfferCommand) -> None:
        self.repositories.campaigns.set_offer(self.writes, command)

    def increment_counter(self, counter: str, count: int) -> None:
        self.counts[counter] += count
