"""Applies the inputs of a generation to the state that earlier generations left.

The inputs are samples, erasures, corrections, check-ins, calibration overrides, offers, campaigns
and credentials. Samples are stored as deferred ones, so the device stage drops their duplicates
and computes their results once it runs.
"""

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from deploy.redis_recovery.aof import Transaction
from deploy.redis_recovery.campaigns import merge_worker, update_campaign_totals
from deploy.redis_recovery.devices import DeviceUpdater
from deploy.redis_recovery.image import NamespaceImage, decode_fields
from stream_processor.model.localtime import DAY_MS
from stream_processor.storage import keys
from stream_processor.storage.base import WriteBatch
from stream_processor.storage.keys import CAMPAIGNS, CREDENTIALS, OFFERS, WORKERS


class LogPosition(NamedTuple):
    """A partition's next offset, and the latest receive time of the records before it."""

    offset: int = 0
    received_ms: int = 0


class InputMerger:
    """Merges generations into `image`. `base_offsets` is the base snapshot's hash of offsets."""

    def __init__(self, image: NamespaceImage, base_offsets: Mapping[str, bytes]) -> None:
        self._image = image
        self._base_offsets = {int(p): int(base_offsets[p]) for p in base_offsets if p.isdigit()}
        self._positions = {p: LogPosition(offset) for p, offset in self._base_offsets.items()}

    async def copy_generation(self, transactions: Iterable[Transaction]) -> None:
        """Apply every command of a generation that continues the base snapshot."""
        for transaction in transactions:
            if transaction.is_multi:
                self._advance_positions(self._read_positions(transaction))
            for command in transaction.commands:
                await self._image.apply_command(command)

    async def merge_generation(self, transactions: Iterable[Transaction]) -> None:
        """Apply only the inputs of a generation, and recompute the device results from them."""
        image, start_offsets = self._image, dict(self._base_offsets)
        devices = await DeviceUpdater.from_image(image)
        for transaction in transactions:
            if not transaction.is_multi:  # Redis loaded these at every start
                await image.apply_command(transaction.commands[0])
            elif positions := self._read_positions(transaction):
                await self._merge_batch(devices, transaction, positions, start_offsets)
                start_offsets |= {p: position.offset for p, position in positions.items()}
            else:
                await self._merge_operator_commands(devices, transaction)
        await devices.flush_samples()
        await update_campaign_totals(image)
        writes = WriteBatch()
        writes.set_fields(
            keys.OFFSETS, {str(p): position.offset for p, position in self._positions.items()}
        )
        await image.apply_writes(writes)

    def _read_positions(self, transaction: Transaction) -> dict[int, LogPosition]:
        """Return, by partition, the end of the log batch that `transaction` commits, if any."""
        written: dict[str, dict[str, bytes]] = {keys.OFFSETS: {}, keys.PROGRESS: {}}
        for command in transaction.commands:
            if command[0] == b"HSET" and (key := self._image.get_key(command)) in written:
                written[key] |= decode_fields(command)
        return {
            int(field): LogPosition(
                int(written[keys.OFFSETS][field]), json.loads(progress)["received_ms"]
            )
            for field, progress in written[keys.PROGRESS].items()
            if field.isdigit()
        }

    def _advance_positions(self, positions: Mapping[int, LogPosition]) -> set[int]:
        """Record `positions`, and return the partitions in which they cover unmerged records."""
        advanced = set()
        for partition, (offset, received_ms) in positions.items():
            merged = self._positions.get(partition, LogPosition())
            # A lower offset with a later receive time belongs to a log that was recreated.
            if offset > merged.offset or received_ms > merged.received_ms:
                self._positions[partition] = LogPosition(
                    offset, max(received_ms, merged.received_ms)
                )
                advanced.add(partition)
        return advanced

    async def _merge_batch(
        self,
        devices: DeviceUpdater,
        transaction: Transaction,
        positions: Mapping[int, LogPosition],
        start_offsets: Mapping[int, int],
    ) -> None:
        image = self._image
        # Counters cannot be split, so those of a batch that may overlap merged records are lost.
        is_disjoint = all(
            start_offsets.get(p, 0) >= self._positions.get(p, LogPosition()).offset
            for p in positions
        )
        new_partitions = self._advance_positions(positions)
        received_day = max(position.received_ms for position in positions.values()) // DAY_MS
        await devices.set_received_day(received_day)
        for command in transaction.commands:
            name, key = command[0], image.get_key(command)
            match name, key.split(":", 3):
                case b"HSET", _ if key == keys.ERASURE_CUTOFFS:
                    for device_key, cutoff_ms in decode_fields(command).items():
                        await devices.erase_device(int(device_key), int(cutoff_ms))
                case b"RPUSH", ["private", "samples", _, device]:
                    if devices.get_partition(device) in new_partitions:
                        devices.add_samples(device, command[2])
                case b"HSET", ["private", "check-ins" | "corrections", *device_parts]:
                    # The field is a time in milliseconds, or a JSON array that starts with one.
                    device, time_ms = ":".join(device_parts), command[2].lstrip(b"[").split(b",")[0]
                    is_new = devices.get_partition(device) in new_partitions
                    if is_new and int(time_ms) > devices.get_cutoff_ms(device):
                        await image.apply_command(command)
                case b"HSET" | b"HDEL", _ if key == OFFERS:
                    if devices.get_partition(command[2].decode()) in new_partitions:
                        await image.apply_command(command)
                case b"HSET" | b"HDEL", _ if key == keys.CALIBRATION_OVERRIDES:
                    device_name = await devices.find_name(int(command[2]))
                    if device_name is None or devices.get_partition(device_name) in new_partitions:
                        await image.apply_command(command)
                case b"HINCRBY", _ if key == keys.COUNTERS:
                    if is_disjoint and command[2] != b"accepted":
                        await image.apply_command(command)

    async def _merge_operator_commands(
        self, devices: DeviceUpdater, transaction: Transaction
    ) -> None:
        for command in transaction.commands:
            key = self._image.get_key(command)
            if key in (CREDENTIALS, CAMPAIGNS):
                await self._image.apply_command(command)
            elif key == WORKERS and command[0] == b"HSET":
                for device, record in decode_fields(command).items():
                    was_erased = devices.get_cutoff_ms(device) > 0
                    await merge_worker(self._image, device, record, was_erased=was_erased)
