"""The records of the noise map: observations, and the statistics that replace them when finalized.

Statistics are sums, so that days can be added in any order, and weights are precisions in 1/dB².
Only `DEVICE_STATISTIC_DTYPE` has a device, and it has no position or level. A statistic's `time` is
the start of the receive day that was finalized.
"""

from dataclasses import dataclass, field

import numpy as np

from stream_processor.model.records import RecordArray

type ObservationArray = RecordArray
type SpotStatisticArray = RecordArray
type CityStatisticArray = RecordArray
type DeviceStatisticArray = RecordArray
type IntervalArray = RecordArray

# The values of `kind`. A passing phone is outdoors, whereas a stationary one may be in a building.
PASSING, PRIVATE_STATION, STATIONARY, STATIONARY_OUTDOORS, PUBLIC_STATION = range(5)

OBSERVATION_DTYPE = np.dtype(
    [
        ("cell", "<u8"),
        ("device", "<u8"),
        ("time", "<i8"),  # of its first reading, which also gives the position
        ("spot", "<i8"),
        ("level_db", "<f4"),  # the energy mean of its readings
        ("first_level_db", "<f4"),
        ("delay_ms", "<u4"),  # until the reading that decided its kind
        ("kind", "u1"),
    ]
)

# Levels are corrected for microphones, pockets and the hour. The `street_...` sums hold only the
# observations that were in a complete group of their bin. Those groups ended at `street_until_ms`.
SPOT_STATISTIC_DTYPE = np.dtype(
    [
        ("cell", "<u8"),
        ("spot", "<i8"),
        ("time", "<i8"),
        ("street_until_ms", "<i8"),
        ("weight", "<f4"),
        ("weighted_db", "<f4"),
        ("street_weight", "<f4"),
        ("street_weighted_db", "<f4"),
    ]
)
CITY_STATISTIC_DTYPE = np.dtype(
    [
        ("time", "<i8"),
        ("profile_weight", "<f8", 24),
        ("profile_weighted_db", "<f8", 24),
        ("reference_weight", "<f8"),
        ("reference_weighted_db", "<f8"),
        ("device_count", "<u4"),
        # The cells that have both passing and stationary phones, and their squared differences.
        ("site_count", "<f8"),
        ("site_squared_db", "<f8"),
    ]
)
DEVICE_STATISTIC_DTYPE = np.dtype(
    [("device", "<u8"), ("time", "<i8"), ("weight", "<f4"), ("weighted_offset_db", "<f4")]
)

# The values of an interval's `basis`. `AVERAGED` comes from the totals of stored format 1.
ESTIMATED, STATIONARY_PHONES, STATIONS, AVERAGED = range(4)

# The complete groups of one cell that start in one slot and end in one slot.
INTERVAL_DTYPE = np.dtype(
    [
        ("cell", "<u8"),
        ("start", "<i8"),
        ("end", "<i8"),
        ("basis", "u1"),
        ("hour", "u1"),  # the local hour of its middle
        ("is_within_hour", "?"),
        ("devices", "<u4"),
        ("new_devices", "<u4"),  # those that had no earlier group in the cell on that UTC day
        ("spells", "<f4"),  # the slots with an observation; groups that share a slot divide it
        ("level_db", "<f4"),  # the cell's level in those slots
        # The time in slots for which the cell's level was measured directly, and that level.
        ("measured_slots", "<f4"),
        ("measured_db", "<f4"),
        # If `ESTIMATED`: the cell's level less the hour's effect, according to these groups.
        ("base_db", "<f4"),
        ("weight", "<f4"),
        ("field_variance", "<f4"),
    ]
)


@dataclass(frozen=True)
class MapStatistics:
    """The result of finalizing days. `pending` holds their observations of incomplete groups."""

    spots: SpotStatisticArray = field(default_factory=lambda: np.empty(0, SPOT_STATISTIC_DTYPE))
    city: CityStatisticArray = field(default_factory=lambda: np.empty(0, CITY_STATISTIC_DTYPE))
    devices: DeviceStatisticArray = field(
        default_factory=lambda: np.empty(0, DEVICE_STATISTIC_DTYPE)
    )
    intervals: IntervalArray = field(default_factory=lambda: np.empty(0, INTERVAL_DTYPE))
    pending: ObservationArray = field(default_factory=lambda: np.empty(0, OBSERVATION_DTYPE))
