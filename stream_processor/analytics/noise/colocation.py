"""Colocations: groups of devices that were together in one slot and measured the same sound."""

import numpy as np

from stream_processor.analytics.noise.device_windows import (
    SLOT_MS,
    aggregate_by_device_window,
    select_usable_readings,
)
from stream_processor.analytics.noise.outliers import cluster_by_position, find_first_indices
from stream_processor.model.localtime import HOUR_MS
from stream_processor.model.records import ColocationArray, ReadingArray
from stream_processor.settings import Settings

# There is one row per device. `colocation_id` has the slot in its high 32 bits and, in the low
# bits, the rank of the colocation's first device in that slot. `level_cdb` is in 0.01 dB.
COLOCATION_DTYPE = np.dtype([("colocation_id", "<u8"), ("device", "<u8"), ("level_cdb", "<i2")])

TARGET_ROWS_PER_SLOT = 500


def find_colocations(
    readings: ReadingArray, start_ms: int, end_ms: int, settings: Settings
) -> ColocationArray:
    """Find the colocations in the whole slots from `start_ms` up to `end_ms`.

    The rows contain device keys, so they are private. Consecutive slots are largely redundant, so
    slots with more than `TARGET_ROWS_PER_SLOT` rows are subsampled, down to one slot per hour.
    """
    readings = select_usable_readings(readings, start_ms, end_ms, settings.noise)
    device_windows, _ = aggregate_by_device_window(readings, readings["time"] // SLOT_MS)
    member_indices, cluster_ids = cluster_by_position(device_windows, settings.noise)
    device_windows = device_windows.take(member_indices)
    slot = device_windows["window"]
    slot_start, slot_end = np.searchsorted(slot, slot), np.searchsorted(slot, slot + 1)
    colocations = np.empty(len(device_windows), COLOCATION_DTYPE)
    colocations["colocation_id"] = (
        (slot << 32) + find_first_indices(cluster_ids)[cluster_ids] - slot_start
    )
    colocations["device"] = device_windows["device"]
    colocations["level_cdb"] = np.rint(device_windows["level_db"] * 100)
    slot_stride = np.ceil((slot_end - slot_start) / TARGET_ROWS_PER_SLOT)
    return colocations.compress(slot % (HOUR_MS // SLOT_MS) % slot_stride == 0)
