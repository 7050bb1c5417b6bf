"""The visit record, which represents a stay or a check-in, and the hash chains that index it."""

import math
from typing import cast

import numpy as np
import polars as pl

from stream_processor.analytics.kernels import compile_kernel
from stream_processor.analytics.poi.grid import combine_keys, hash_integer
from stream_processor.analytics.sleep import is_sleep
from stream_processor.model.arrays import IntArray
from stream_processor.model.earth import EARTH_RADIUS_M
from stream_processor.model.localtime import to_local_ms
from stream_processor.model.records import E7, Record, RecordArray, StayArray

CHAIN_COUNT = 5
# These are NumPy integers, so that numba compiles each kernel once and not once per constant.
BY_IDENTITY, BY_OWNER, BY_DEVICE, BY_DAY, BY_CELL = cast("list[int]", np.arange(CHAIN_COUNT))
NULL_SLOT = cast(int, np.int64(0))  # Slot 0 holds no visit and terminates each chain.
# An open stay changes with each sample. It is rounded, so that most samples cause no update.
OPEN_STAY_STEP_MS, OPEN_STAY_STEP_E7 = 900_000, 1_000

type VisitArray = RecordArray
type VisitRecord = Record
VISIT_DTYPE = np.dtype(
    [
        # `BY_OWNER` links all visits of a device, and `BY_DEVICE` those in one area.
        # The `BY_CELL` key is the cell where the visit is counted, after snapping.
        ("keys", "i8", CHAIN_COUNT),
        ("next", "i4", CHAIN_COUNT),
        ("previous", "i4", CHAIN_COUNT),
        ("device", "i8"),
        ("start", "i8"),
        ("end", "i8"),
        ("completed_ms", "i8"),  # the time of the sample that completed the visit
        ("lat", "f8"),
        ("lon", "f8"),
        ("utc_offset_ms", "i4"),
        ("indoor", "f4"),  # This and `public` are 1, 0 or NaN (unknown).
        ("public", "f4"),
        ("laeq_db", "f4"),
        ("residential_stay_count", "i4"),  # This counts its device's residential stays nearby.
        ("anchor_slot", "i4"),  # This is the check-in that a stay is snapped to.
        ("received_day", "u2"),
        ("is_check_in", "?"),
        ("is_residential", "?"),
        ("is_excluded", "?"),  # It is open or outside the period, and can only show a residence.
        ("is_dormant", "?"),  # It is stored, but affects neither the density nor other visits.
        ("is_active", "?"),
    ],
    align=True,
)


def convert_stays_to_visits(stays: StayArray, timezone: str) -> VisitArray:
    """Convert `stays` to visits. Only those that cover a night are marked as residential."""
    visits = np.zeros(len(stays), VISIT_DTYPE)
    _fill_from_stays(visits, stays, to_local_ms(stays["start"], timezone))
    return visits


def convert_check_ins_to_visits(check_ins: pl.DataFrame, timezone: str) -> VisitArray:
    """Convert `check_ins` to visits of zero duration, with the UTC offset of `timezone`."""
    visits = np.zeros(len(check_ins), VISIT_DTYPE)
    for name in ("device", "lat", "lon", "received_day"):
        visits[name] = check_ins[name].to_numpy()
    visits["start"] = visits["end"] = visits["completed_ms"] = check_ins["time"].to_numpy()
    visits["utc_offset_ms"] = to_local_ms(visits["start"], timezone) - visits["start"]
    visits["is_check_in"] = visits["is_dormant"] = True
    return visits


@compile_kernel
def _fill_from_stays(visits: VisitArray, stays: StayArray, local_starts: IntArray) -> None:
    for row in range(len(stays)):
        visit: VisitRecord = visits[row]
        stay: Record = stays[row]
        visit.device, visit.start, visit.end = stay.device, stay.start, stay.end
        visit.lat, visit.lon = stay.lat_e7 / E7, stay.lon_e7 / E7
        visit.completed_ms, visit.is_excluded = max(stay.end, stay.closed_ms), stay.open
        if stay.open:
            visit.end -= (stay.end - stay.start) % OPEN_STAY_STEP_MS
            visit.lat = round(stay.lat_e7 / OPEN_STAY_STEP_E7) * OPEN_STAY_STEP_E7 / E7
            visit.lon = round(stay.lon_e7 / OPEN_STAY_STEP_E7) * OPEN_STAY_STEP_E7 / E7
        visit.utc_offset_ms = local_starts[row] - stay.start
        visit.indoor = _compare_confidences(stay.indoor, stay.outdoor)
        visit.public = _compare_confidences(stay.public, stay.private)
        visit.laeq_db, visit.received_day = stay.laeq_db, stay.received_day
        visit.is_residential = is_sleep(
            visit.start, visit.end, local_starts[row] - stay.start, visit.lon
        )
        visit.is_dormant = visit.is_excluded and not visit.is_residential


@compile_kernel
def _compare_confidences(positive: float, negative: float) -> float:
    return 1.0 if positive > negative else 0.0 if negative > positive else math.nan


@compile_kernel
def is_counted(visit: VisitRecord) -> bool:
    """Return whether `visit` adds to the density: its device has no residential stay nearby."""
    return not visit.is_residential and visit.residential_stay_count == 0


@compile_kernel
def count_chains(visit: VisitRecord) -> int:
    """Return the number of chains, from the first, that `visit` is linked into."""
    return BY_OWNER + 1 if visit.is_dormant else CHAIN_COUNT


@compile_kernel
def link_visit(visits: VisitArray, heads: IntArray, chain: int, slot: int, key: int) -> None:
    """Insert the visit in `slot` at the head of the bucket of `key` in `chain`."""
    bucket = hash_integer(key) & heads.shape[1] - 1
    visit: VisitRecord = visits[slot]
    visit.keys[chain] = key
    visit.next[chain] = heads[chain, bucket]
    visit.previous[chain] = NULL_SLOT
    visits[heads[chain, bucket]]["previous"][chain] = slot
    heads[chain, bucket] = slot


@compile_kernel
def unlink_visit(visits: VisitArray, heads: IntArray, chain: int, slot: int) -> None:
    """Remove the visit in `slot` from `chain`."""
    visit: VisitRecord = visits[slot]
    visits[visit.next[chain]]["previous"][chain] = visit.previous[chain]
    if visit.previous[chain]:
        visits[visit.previous[chain]]["next"][chain] = visit.next[chain]
    else:
        heads[chain, hash_integer(visit.keys[chain]) & heads.shape[1] - 1] = visit.next[chain]


@compile_kernel
def relink_visits(visits: VisitArray, heads: IntArray) -> None:
    """Link all active visits into the empty bucket table `heads`."""
    for slot in range(len(visits)):
        if visits[slot]["is_active"]:
            for chain in range(count_chains(visits[slot])):
                link_visit(visits, heads, chain, slot, visits[slot]["keys"][chain])


@compile_kernel
def find_first_visit(visits: VisitArray, heads: IntArray, chain: int, key: int) -> int:
    """Return the slot of the first visit with `key` in `chain`, or `NULL_SLOT`."""
    return _advance_to_key(visits, chain, key, heads[chain, hash_integer(key) & heads.shape[1] - 1])


@compile_kernel
def find_next_visit(visits: VisitArray, chain: int, slot: int) -> int:
    """Return the slot of the next visit with the same key in `chain`, or `NULL_SLOT`."""
    return _advance_to_key(
        visits, chain, visits[slot]["keys"][chain], visits[slot]["next"][chain] + 0
    )


@compile_kernel
def _advance_to_key(visits: VisitArray, chain: int, key: int, slot: int) -> int:
    while slot and visits[slot]["keys"][chain] != key:
        slot = visits[slot]["next"][chain]
    return slot


@compile_kernel
def compute_identity(visit: VisitRecord) -> int:
    """Return the `BY_IDENTITY` key, which a later version of `visit` shares."""
    return combine_keys(visit.device, 2 * visit.start + visit.is_check_in)


@compile_kernel
def find_stored_slots(visits: VisitArray, heads: IntArray, batch: VisitArray) -> IntArray:
    """Return the slot of the stored version of each visit in `batch`, or `NULL_SLOT`."""
    slots = np.empty(len(batch), np.int64)
    for row in range(len(batch)):
        slots[row] = find_first_visit(visits, heads, BY_IDENTITY, compute_identity(batch[row]))
    return slots


@compile_kernel
def find_device_slots(visits: VisitArray, heads: IntArray, device_keys: IntArray) -> IntArray:
    """Return the slots of all visits of `device_keys`."""
    slots = [0][:0]
    for device_key in device_keys:
        slot = find_first_visit(visits, heads, BY_OWNER, device_key)
        while slot:
            slots.append(slot)
            slot = find_next_visit(visits, BY_OWNER, slot)
    return np.array(slots)


@compile_kernel
def compute_cube_keys(visit: VisitRecord, radius_m: float) -> list[int]:
    """Return the keys of the spatial hash cubes within `radius_m`. The first contains `visit`."""
    lat_rad, lon_rad = math.radians(visit.lat), math.radians(visit.lon)
    scale = EARTH_RADIUS_M / (8 * radius_m)
    equatorial_radius = math.cos(lat_rad) * scale
    cube_keys = [0]
    for coordinate in (
        equatorial_radius * math.cos(lon_rad),
        equatorial_radius * math.sin(lon_rad),
        math.sin(lat_rad) * scale,
    ):
        own_index = math.floor(coordinate)
        adjacent_index = math.floor(coordinate + math.copysign(1 / 8, coordinate - own_index - 0.5))
        for index in range(len(cube_keys)):
            if adjacent_index != own_index:
                cube_keys.append(combine_keys(cube_keys[index], adjacent_index))
            cube_keys[index] = combine_keys(cube_keys[index], own_index)
    return cube_keys
