"""Decides which of a device's stays are at its residence, whatever hours it keeps.

A stay is residential if it covers the night (see `sleep`), or if it is long and its location is
where the device spends most time in the days around it. Until a device has been observed for most
of a day, any long stay is residential, because a day's sleep looks like a day's work.
"""

import numpy as np

from stream_processor.analytics.geo.distance import compute_haversine_m
from stream_processor.analytics.kernels import compile_kernel
from stream_processor.analytics.poi.visits import VISIT_DTYPE, VisitArray, convert_stays_to_visits
from stream_processor.analytics.residences import (
    KNOWN_RESIDENCE,
    NO_RESIDENCE,
    POSSIBLE_RESIDENCE,
    RESIDENCE_DTYPE,
    RESIDENCE_RADIUS_M,
    ResidenceArray,
)
from stream_processor.analytics.sleep import is_sleep
from stream_processor.model.arrays import BoolArray, IntArray
from stream_processor.model.earth import METERS_PER_DEGREE
from stream_processor.model.localtime import DAY_MS, HOUR_MS
from stream_processor.model.records import E7, Record, RecordArray, StayArray, select_records

MIN_RESIDENTIAL_STAY_MS = 5 * HOUR_MS
MIN_LONG_STAY_MS = 2 * HOUR_MS
MIN_OBSERVED_MS = 18 * HOUR_MS
CONTEXT_MS = 7 * DAY_MS  # A stay is compared with the stays this long before and after it.
LOCATION_RADIUS_M = 100.0


# Only stays of `MIN_LONG_STAY_MS` count. The fields are those of a visit.
type LongStayArray = RecordArray
LONG_STAY_DTYPE = np.dtype(
    [("device", "u8")]
    + [
        (name, VISIT_DTYPE[name])
        for name in ("start", "end", "lat", "lon", "utc_offset_ms", "received_day")
    ]
)


def find_residences(stays: StayArray, timezone: str) -> ResidenceArray:
    """Return the known and possible residences of the devices of `stays`, open ones included."""
    stays = select_records(stays, is_long_stay(stays))
    stays = select_records(stays, np.lexsort((stays["start"], stays["device"])))
    long_stays = select_long_stays(convert_stays_to_visits(stays, timezone))
    return list_residences(long_stays, classify_stays(long_stays))


def is_long_stay(stays: RecordArray) -> BoolArray:
    return np.asarray(stays["end"] - stays["start"] >= MIN_LONG_STAY_MS)


def select_long_stays(visits: VisitArray) -> LongStayArray:
    visits = select_records(visits, is_long_stay(visits))
    stays = np.empty(len(visits), LONG_STAY_DTYPE)
    for name in LONG_STAY_DTYPE.names or ():
        stays[name] = visits[name]
    return stays


def list_residences(stays: LongStayArray, statuses: IntArray) -> ResidenceArray:
    """Return a record for each distinct location of the `stays` that have a status.

    `stays` must be sorted by device and start, and `statuses` is their `classify_stays`.
    """
    rows = _find_distinct_rows(stays, statuses)
    residences = np.zeros(len(rows), RESIDENCE_DTYPE)
    residences["device"] = stays["device"][rows]
    residences["lat_e7"] = np.rint(stays["lat"][rows] * E7)
    residences["lon_e7"] = np.rint(stays["lon"][rows] * E7)
    residences["status"] = statuses[rows]
    return residences


@compile_kernel
def classify_stays(stays: LongStayArray) -> IntArray:
    """Return the residence status of each of `stays`, which are sorted by device and start."""
    statuses, first = np.full(len(stays), NO_RESIDENCE, np.int64), 0
    for end in range(1, len(stays) + 1):
        if end == len(stays) or stays[end]["device"] != stays[first]["device"]:
            _classify_device_stays(stays[first:end], statuses[first:end])
            first = end
    return statuses


@compile_kernel
def _classify_device_stays(stays: LongStayArray, statuses: IntArray) -> None:
    observed_ms, has_night, has_residence = 0, False, False
    for row in range(len(stays)):
        stay: Record = stays[row]
        observed_ms += stay.end - stay.start
        is_night = is_sleep(stay.start, stay.end, stay.utc_offset_ms + 0, stay.lon)
        has_night |= is_night
        if is_night or (
            stay.end - stay.start >= MIN_RESIDENTIAL_STAY_MS and _is_main_location(stays, row)
        ):
            statuses[row], has_residence = KNOWN_RESIDENCE, True
    if not (has_night or (has_residence and observed_ms >= MIN_OBSERVED_MS)):
        for row in range(len(stays)):
            statuses[row] = max(statuses[row], POSSIBLE_RESIDENCE)


@compile_kernel
def _is_main_location(stays: LongStayArray, row: int) -> bool:
    """Return whether no other location is known to have more time around the stay in `row`."""
    first, end = row, row + 1
    while first and stays[first - 1]["end"] > stays[row]["start"] - CONTEXT_MS:
        first -= 1
    while end < len(stays) and stays[end]["start"] < stays[row]["end"] + CONTEXT_MS:
        end += 1
    context, observed_ms = stays[first:end], 0
    for stay in context:
        observed_ms += stay["end"] - stay["start"]
    own_ms = _sum_time_near(context, stays[row])
    if observed_ms < MIN_OBSERVED_MS or 2 * own_ms >= observed_ms:
        return True
    for stay in context:
        if (
            not _is_within(stay, stays[row], LOCATION_RADIUS_M)
            and _sum_time_near(context, stay) > own_ms
        ):
            return False
    return True


@compile_kernel
def _sum_time_near(stays: LongStayArray, center: Record) -> int:
    total_ms = 0
    for stay in stays:
        if _is_within(stay, center, LOCATION_RADIUS_M):
            total_ms += stay["end"] - stay["start"]
    return total_ms


@compile_kernel
def _is_within(a: Record, b: Record, radius_m: float) -> bool:
    if abs(a.lat - b.lat) * METERS_PER_DEGREE > radius_m:
        return False
    return compute_haversine_m(a.lat, a.lon, b.lat, b.lon) <= radius_m


@compile_kernel
def _find_distinct_rows(stays: LongStayArray, statuses: IntArray) -> IntArray:
    """Omit a stay if an earlier one of its device with at least its status is close to it."""
    rows, count = np.empty(len(stays), np.int64), 0
    for row in range(len(stays)):
        is_distinct, index = statuses[row] != NO_RESIDENCE, count - 1
        while is_distinct and index >= 0 and stays[rows[index]]["device"] == stays[row]["device"]:
            is_distinct = statuses[rows[index]] < statuses[row] or not _is_within(
                stays[rows[index]], stays[row], RESIDENCE_RADIUS_M / 2
            )
            index -= 1
        if is_distinct:
            rows[count] = row
            count += 1
    return rows[:count]
