"""The calibration record of a microphone, and its lookup by device."""

import numpy as np
from numpy.typing import NDArray

from stream_processor.model.records import CalibrationArray

MICROPHONE_STD_DB = 4.0  # This is the standard deviation between uncalibrated devices.
READING_STD_DB = 2.0  # This is the standard deviation between colocated, calibrated devices.

# Calibration arrays are sorted by device.
CALIBRATION_DTYPE = np.dtype(
    [
        ("device", "<u8"),
        ("offset_db", "<f4"),  # It is added to readings, and is 0 unless `is_calibrated`.
        # This is the standard uncertainty relative to the device's component.
        ("individual_error_db", "<f4"),
        # This is the standard uncertainty of the component's reference level.
        ("shared_error_db", "<f4"),
        ("is_calibrated", "?"),
        ("has_override", "?"),
        # The remaining fields are the prior of the next fit. Overrides do not change them, so an
        # override can be removed.
        ("component_id", "<u8"),  # This is the lowest device key linked to it by colocations.
        ("relative_db", "<f4"),
        # This is the number of colocations, each weighted by its information.
        ("colocation_weight", "<f4"),
    ]
)
NO_CALIBRATIONS = np.empty(0, CALIBRATION_DTYPE)

DEFAULT_CALIBRATION = np.zeros(1, CALIBRATION_DTYPE)
DEFAULT_CALIBRATION["individual_error_db"] = MICROPHONE_STD_DB


def get_calibrations(
    devices: NDArray[np.uint64], calibrations: CalibrationArray
) -> CalibrationArray:
    """Return the calibration of each of `devices`, or `DEFAULT_CALIBRATION` if it has none."""
    if not len(calibrations):
        return DEFAULT_CALIBRATION.repeat(len(devices))
    matches = calibrations.take(np.searchsorted(calibrations["device"], devices), mode="clip")
    matches[matches["device"] != devices] = DEFAULT_CALIBRATION
    return matches
