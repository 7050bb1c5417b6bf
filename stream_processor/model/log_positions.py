"""Partitions of the log, positions in them, and gaps between positions."""

import zlib
from typing import Literal, NamedTuple

GapCause = Literal["expired", "replaced"]


class Position(NamedTuple):
    """The next offset to read, and the CRC-32 of the record before it, if known."""

    offset: int = 0
    checksum: int | None = None


class Gap(NamedTuple):
    """A discontinuity at `offset` of a partition, after which reading resumes at `resume_offset`.

    `expired`: the offsets in between were deleted unread.
    `replaced`: the log does not hold the last record read, so any number of records may be lost.
    """

    partition: int
    cause: GapCause
    offset: int
    resume_offset: int

    @property
    def lost_offset_count(self) -> int:
        """The number of offsets that are known to be lost."""
        return self.resume_offset - self.offset if self.cause == "expired" else 0

    def __str__(self) -> str:
        if self.cause == "expired":
            return (
                f"Gap in the log: partition {self.partition} lost {self.lost_offset_count:,} unread"
                f" offsets, from {self.offset} to {self.resume_offset - 1}"
            )
        return (
            f"Gap in the log: partition {self.partition} was truncated or replaced before offset"
            f" {self.offset}, and its unread records are lost; reading again from offset"
            f" {self.resume_offset}"
        )


def get_partition(device: str, partition_count: int) -> int:
    return zlib.crc32(device.encode()) % partition_count
