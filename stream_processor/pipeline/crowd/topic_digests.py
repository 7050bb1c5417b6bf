"""What a result topic holds, in 16 bytes for each row."""

import hashlib
from collections.abc import Mapping

import numpy as np

ROW_DTYPE = np.dtype([("id", "<i8"), ("digest", "<u8")])


def compute_digest(value: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(value, digest_size=8).digest())


class TopicDigests:
    """The digest of each value up to `next_offset`, by group and row id.

    A group is the unit of recomputation, such as one device.

    Attributes:
        start_offset: The topic's first offset. If it changes, records were deleted.
        last_record: The offset and digest of the newest record, which identify the topic.
    """

    def __init__(self, start_offset: int = 0) -> None:
        self.start_offset = self.next_offset = start_offset
        self.last_record: tuple[int, int] | None = None
        self._rows: dict[str, bytes] = {}

    def list_groups(self) -> list[str]:
        return list(self._rows)

    def count_rows(self, group: str) -> int:
        return len(self._rows.get(group, b"")) // ROW_DTYPE.itemsize

    def find_changes(self, group: str, values: Mapping[int, bytes]) -> dict[int, bytes | None]:
        """Return the upserts, and None for each tombstone, after which `group` has `values`."""
        digests = self._unpack_rows(group)
        upserts = {
            row_id: value
            for row_id, value in values.items()
            if digests.pop(row_id, None) != compute_digest(value)
        }
        return dict.fromkeys(digests) | upserts

    def apply_changes(self, group: str, changes: Mapping[int, bytes | None]) -> None:
        digests = self._unpack_rows(group)
        for row_id, value in changes.items():
            if value is None:
                digests.pop(row_id, None)
            else:
                digests[row_id] = compute_digest(value)
        if digests:
            self._rows[group] = np.array(list(digests.items()), ROW_DTYPE).tobytes()
        else:
            self._rows.pop(group, None)

    def _unpack_rows(self, group: str) -> dict[int, int]:
        rows = np.frombuffer(self._rows.get(group, b""), ROW_DTYPE)
        return dict(zip(rows["id"].tolist(), rows["digest"].tolist(), strict=True))
