"""Fixed-size NumPy records. Their bytes are stored, so a change of layout needs a migration."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type RecordArray = NDArray[np.void]
type Record = Any  # one record inside a kernel, where fields are attributes

# Each dtype's arrays have their own name. The last five dtypes are defined in `analytics`.
type SampleArray = RecordArray
type ReadingArray = RecordArray
type StayArray = RecordArray
type CheckInArray = RecordArray
type DeviceStateArray = RecordArray
type DailyExposureArray = RecordArray
type CalibrationArray = RecordArray
type ColocationArray = RecordArray
type ClusterArray = RecordArray

E7 = 10_000_000  # positions are stored in units of 1e-7 degrees, about a centimeter
NO_FIX = np.iinfo(np.int32).min

# A missing number is NaN, and a missing one-byte field is -1. `activity` and `mode` are indices
# into ACTIVITIES and MODES. `mode` and `indoor` are stated by the person or the app.
SAMPLE_DTYPE = np.dtype(
    [
        ("time", "<i8"),
        ("lat_e7", "<i4"),
        ("lon_e7", "<i4"),
        ("accuracy_m", "<f4"),
        ("noise_db", "<f4"),
        ("light_lux", "<f4"),
        ("speed_mps", "<f4"),
        ("charging", "i1"),
        ("activity", "i1"),
        ("mode", "i1"),
        ("indoor", "i1"),
    ]
)

# A sample in the history: with its device's key, and its receive day.
DEVICE_SAMPLE_DTYPE = np.dtype([("device", "<u8"), *SAMPLE_DTYPE.descr, ("received_day", "<u2")])
_OWNED_SAMPLE_DTYPE = np.dtype(
    [("device", "<u8"), ("sample", f"V{SAMPLE_DTYPE.itemsize}"), ("received_day", "<u2")]
)

# A sample with a label. Its position is NaN if it has none.
CHECK_IN_DTYPE = np.dtype(
    [
        ("device", "<u8"),
        ("time", "<i8"),
        ("lat", "<f8"),
        ("lon", "<f8"),
        ("label", "O"),
        ("received_day", "<u2"),
    ]
)

# `indoor`, `public` and `mode` are -1 if the participant left them out. `received` is Unix
# milliseconds.
CORRECTION_DTYPE = np.dtype(
    [
        ("device", "<u8"),
        ("time", "<i8"),
        ("indoor", "i1"),
        ("public", "i1"),
        ("undone", "?"),
        ("received", "<i8"),
        ("received_day", "<u2"),
        ("mode", "i1"),
    ]
)

# The values of a reading's `surroundings`, as stated or as inferred from the phone's sensors.
UNKNOWN, OUTDOORS, INDOORS, IN_VEHICLE = range(4)

# A usable noise level with a position. `accuracy_m` is 0 if the phone gave none.
READING_DTYPE = np.dtype(
    [
        ("device", "<u8"),
        ("time", "<i8"),
        ("lat_e7", "<i4"),
        ("lon_e7", "<i4"),
        ("level_db", "<f4"),
        ("accuracy_m", "<u2"),
        ("surroundings", "u1"),
        ("near_sleep_location", "?"),
        ("is_moving", "?"),  # on foot or by bicycle, by its sample's activity, mode or speed
    ]
)

# `device` and `start` identify a stay. Confidences and the level are NaN without evidence.
STAY_DTYPE = np.dtype(
    [
        ("device", "<u8"),
        ("start", "<i8"),
        ("end", "<i8"),
        ("lat_e7", "<i4"),
        ("lon_e7", "<i4"),
        ("accuracy_m", "<f4"),  # the typical accuracy of its fixes
        ("samples", "<i4"),
        ("inferred_s", "<i4"),
        ("indoor", "<f4"),
        ("outdoor", "<f4"),
        ("private", "<f4"),
        ("public", "<f4"),
        ("laeq_db", "<f4"),
        ("light_lux", "<f4"),  # the typical light level of its five-minute slots
        # NaN if no trip leads here from a stay. Otherwise 0, or the length of a trip that was
        # recorded without travel points.
        ("trip_m", "<f4"),
        ("trip_activity", "i1"),  # the most frequent activity on that trip, or -1
        ("received_day", "<u2"),  # for retention; set by the device stage
        ("open", "?"),
        ("closed_ms", "<i8"),  # the time of the sample that closed it; 0 if it is open or unknown
    ]
)


def compute_device_key(device: str) -> int:
    """Return the 64-bit hash that identifies `device` in records."""
    return int.from_bytes(hashlib.blake2b(device.encode(), digest_size=8).digest(), "little")


def select_records(
    records: RecordArray, rows: NDArray[np.integer] | NDArray[np.bool_]
) -> RecordArray:
    """Return `records[rows]`, several times faster than NumPy, which copies field by field."""
    if records.dtype.hasobject:
        return records[rows]
    return records.view(f"V{records.itemsize}")[rows].view(records.dtype)


def concatenate_records(parts: Iterable[RecordArray], dtype: np.dtype[np.void]) -> RecordArray:
    """Concatenate `parts` of `dtype`, faster than `np.concatenate`. There may be none."""
    if dtype.hasobject:
        return np.concatenate([np.empty(0, dtype), *parts])
    opaque = np.dtype(f"V{dtype.itemsize}")
    return np.concatenate([np.empty(0, opaque), *(part.view(opaque) for part in parts)]).view(dtype)


def compute_row_keys(records: RecordArray, field: str) -> NDArray[np.uint64]:
    """Return a 64-bit hash of each record's device and integer `field`."""
    multiplier = np.uint64(0x9E3779B97F4A7C15)  # odd, so one device's rows never collide
    keys: NDArray[np.uint64] = records["device"] + records[field].astype(np.uint64) * multiplier
    return keys


def anti_join_records(records: RecordArray, others: RecordArray, field: str) -> RecordArray:
    """Return the `records` for which `others` has none with the same device and `field`."""
    keys, other_keys = (compute_row_keys(part, field) for part in (records, others))
    return select_records(records, ~np.isin(keys, other_keys))


def add_sample_owners(
    samples: SampleArray, device_keys: int | NDArray[np.uint64], received_day: int
) -> RecordArray:
    """Return `samples` as records of DEVICE_SAMPLE_DTYPE."""
    owned = np.empty(len(samples), _OWNED_SAMPLE_DTYPE)
    owned["device"], owned["received_day"] = device_keys, received_day
    owned["sample"] = samples.view(_OWNED_SAMPLE_DTYPE["sample"])
    return owned.view(DEVICE_SAMPLE_DTYPE)


def remove_sample_owners(records: RecordArray) -> SampleArray:
    """Invert `add_sample_owners`."""
    return records.view(_OWNED_SAMPLE_DTYPE)["sample"].copy().view(SAMPLE_DTYPE)
