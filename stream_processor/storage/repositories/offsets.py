"""Each partition's position in the log. They fence the device stage's commits."""

from collections.abc import Collection, Mapping, Sequence

from stream_processor.model.log_positions import Position
from stream_processor.storage import keys
from stream_processor.storage.base import CommitConflictError, Store, VersionCheck, WriteBatch


class OffsetRepository:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def read_positions(self, partitions: Collection[int]) -> dict[int, Position]:
        return _decode_positions(await self._store.read_hash(keys.OFFSETS), partitions)

    async def open_committer(
        self, partitions: Collection[int], checks: Sequence[VersionCheck]
    ) -> PartitionCommitter:
        """Call this before loading any state: a commit by another owner then fails the next one.

        Every commit also makes `checks`.
        """
        (stored,) = await self._store.read_hashes([keys.OFFSETS])
        epochs = {partition: int(stored.get(f"{partition}:sweep", 0)) for partition in partitions}
        return PartitionCommitter(
            self._store, _decode_positions(stored, partitions), epochs, checks
        )


def _decode_positions(
    stored: Mapping[str, bytes], partitions: Collection[int]
) -> dict[int, Position]:
    return {
        partition: Position(
            int(stored.get(str(partition), 0)),
            int(checksum) if (checksum := stored.get(f"{partition}:checksum")) else None,
        )
        for partition in partitions
    }


class PartitionCommitter:
    """Commits for the owner of some partitions. After any exception, open a new one."""

    def __init__(
        self,
        store: Store,
        positions: dict[int, Position],
        epochs: dict[int, int],
        checks: Sequence[VersionCheck],
    ) -> None:
        self.positions = positions
        self._store, self._epochs, self._checks = store, epochs, checks

    async def commit(
        self, writes: WriteBatch, positions: Mapping[int, Position], *, new_epoch: bool = False
    ) -> None:
        """Store `writes` and `positions` together.

        Args:
            writes: The changes to the data of these partitions.
            positions: The new position of each partition that the writes concern.
            new_epoch: Set it if the writes change data without advancing the offsets, which alone
                would not fence out another owner.

        Raises:
            CommitConflictError: Another owner has committed to one of the partitions.
        """
        checks = list(self._checks)
        for partition, (offset, checksum) in positions.items():
            previous_offset, epoch = self.positions[partition].offset, self._epochs[partition]
            self._epochs[partition] += new_epoch
            checks += [
                VersionCheck(keys.OFFSETS, str(partition), previous_offset, offset),
                VersionCheck(keys.OFFSETS, f"{partition}:sweep", epoch, epoch + new_epoch),
            ]
            encoded_checksum = "" if checksum is None else checksum
            writes.set_fields(keys.OFFSETS, {f"{partition}:checksum": encoded_checksum})
        if not await self._store.commit(writes, checks):
            raise CommitConflictError
        self.positions.update(positions)
