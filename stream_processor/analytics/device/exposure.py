"""A device's noise exposure and sensor coverage for one local day."""

import numpy as np

from stream_processor.analytics.environment.slots import MEAN_DTYPE, Slot, clear_mean, merge_means
from stream_processor.analytics.kernels import compile_kernel
from stream_processor.model.records import Record

SENSORS = ("position", "noise", "light", "speed", "charging", "activity")

# Means are of sound energy, weighted by seconds.
DAILY_EXPOSURE_DTYPE = np.dtype(
    [
        ("device", "<u8"),
        ("day", "<i4"),  # local days since 1970
        ("received_day", "<u2"),  # for retention; set by the device stage
        ("periods", MEAN_DTYPE, 3),  # day, evening and night
        ("indoor", MEAN_DTYPE),
        ("outdoor", MEAN_DTYPE),
        ("travel", MEAN_DTYPE),
        ("slots", "<u2", len(SENSORS)),  # the number of slots with each sensor
    ]
)

# Exposure at a stay candidate that is not yet classified as a stay or as part of a trip.
PENDING_EXPOSURE_DTYPE = np.dtype(
    [("indoor", MEAN_DTYPE), ("outdoor", MEAN_DTYPE), ("all", MEAN_DTYPE)]
)


@compile_kernel
def count_sensors(day: Record, slot: Slot, activity: int) -> None:
    """Increment the slot count in `day` of each sensor that reported in `slot`."""
    presence_flags = (
        slot.has_fix,
        slot.energy.weight > 0,
        slot.light_lux.weight > 0,
        slot.has_speed,
        slot.charging.weight > 0,
        activity >= 0,
    )
    for sensor, is_present in enumerate(presence_flags):
        day.slots[sensor] += is_present


@compile_kernel
def assign_pending_exposure(day: Record, pending_exposure: Record, is_stay: bool) -> None:
    """Move `pending_exposure` to the indoor and outdoor means of `day`, or to its travel mean."""
    if is_stay:
        merge_means(day.indoor, pending_exposure.indoor)
        merge_means(day.outdoor, pending_exposure.outdoor)
    else:
        merge_means(day.travel, pending_exposure.all)
    for mean in (pending_exposure.indoor, pending_exposure.outdoor, pending_exposure.all):
        clear_mean(mean)
