"""The incremental index of residences, for consumers that need no POIs."""

import sys
from collections.abc import Iterable

import numpy as np

from stream_processor.analytics.poi.residential import (
    LONG_STAY_DTYPE,
    LongStayArray,
    classify_stays,
    is_long_stay,
    list_residences,
    select_long_stays,
)
from stream_processor.analytics.poi.visits import convert_stays_to_visits
from stream_processor.analytics.residences import NO_RESIDENCES, RESIDENCE_DTYPE, ResidenceArray
from stream_processor.model.arrays import BoolArray
from stream_processor.model.records import (
    RecordArray,
    StayArray,
    anti_join_records,
    concatenate_records,
    select_records,
)

# Residences are found in the stays of this many days before the oldest noise readings.
LOOKBACK_DAYS = 7


class ResidenceIndex:
    """Stores each device's long stays. `residences` equals their `find_residences`."""

    def __init__(self, timezone: str) -> None:
        self.residences: ResidenceArray = NO_RESIDENCES
        self._timezone = timezone
        self._encoded_stays: dict[int, bytes] = {}  # by device key, in order of start

    def update_stays(self, stays: StayArray, removed_stays: StayArray) -> None:
        """Remove `removed_stays`, then insert or replace `stays`, by device and start."""
        long_stays = select_long_stays(convert_stays_to_visits(stays, self._timezone))
        encoded = long_stays.view(f"V{LONG_STAY_DTYPE.itemsize}").tolist()
        # An open stay is rounded, so most of its versions are already stored.
        changed_keys = {
            key
            for key, row in zip(long_stays["device"].tolist(), encoded, strict=True)
            if not self._encoded_stays.get(key, b"").endswith(row)
        }
        changed_keys.update(  # These have become short.
            key
            for key, start_ms in stays[~is_long_stay(stays)][["device", "start"]].tolist()
            if start_ms.to_bytes(8, sys.byteorder, signed=True) in self._encoded_stays.get(key, b"")
        )
        changed_keys.update(removed_stays["device"].tolist())
        if not changed_keys:
            return
        stored = self._pop_stays(changed_keys)
        for replaced in (stays, removed_stays):
            stored = anti_join_records(stored, replaced, "start")
        added = select_records(long_stays, _is_in(long_stays, changed_keys))
        self._store_stays(changed_keys, concatenate_records([stored, added], LONG_STAY_DTYPE))

    def erase_devices(self, device_keys: Iterable[int]) -> None:
        if device_keys := set(device_keys):
            self._store_stays(device_keys, self._pop_stays(device_keys)[:0])

    def expire_stays(self, before_received_day: int) -> None:
        device_keys = set(self._encoded_stays)
        stays = self._pop_stays(device_keys)
        self._store_stays(
            device_keys, select_records(stays, stays["received_day"] >= before_received_day)
        )

    def _pop_stays(self, device_keys: set[int]) -> LongStayArray:
        encoded = b"".join(self._encoded_stays.pop(key, b"") for key in device_keys)
        return np.frombuffer(encoded, LONG_STAY_DTYPE)

    def _store_stays(self, device_keys: set[int], stays: LongStayArray) -> None:
        stays = select_records(stays, np.lexsort((stays["start"], stays["device"])))
        owners, starts = np.unique(stays["device"], return_index=True)
        for key, rows in zip(owners.tolist(), np.split(stays, starts)[1:], strict=True):
            self._encoded_stays[key] = rows.tobytes()
        is_replaced = _is_in(self.residences, device_keys)
        updated = list_residences(stays, classify_stays(stays))
        if updated.tobytes() != select_records(self.residences, is_replaced).tobytes():
            unchanged = select_records(self.residences, ~is_replaced)
            merged = concatenate_records([unchanged, updated], RESIDENCE_DTYPE)
            self.residences = select_records(merged, np.argsort(merged["device"], kind="stable"))


def _is_in(records: RecordArray, device_keys: set[int]) -> BoolArray:
    return np.isin(records["device"], np.fromiter(device_keys, np.uint64, len(device_keys)))
