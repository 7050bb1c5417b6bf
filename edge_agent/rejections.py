"""Why a message or a sample is rejected. A code never changes, whereas its message may."""

from enum import StrEnum
from typing import Self

from edge_agent import limits


class RejectionCode(StrEnum):
    """The value is the code in acks, dead letters, counters and metrics."""

    message: str

    def __new__(cls, code: str, message: str = "") -> Self:
        member = str.__new__(cls, code)
        member._value_, member.message = code, message
        return member

    MESSAGE_TOO_LARGE = (
        "message_too_large",
        f"message is larger than {limits.MAX_MESSAGE_BYTES} bytes",
    )
    MESSAGE_TOO_DEEP = (
        "message_too_deep",
        f"message is nested more than {limits.MAX_NESTING} levels deep",
    )
    TOO_MANY_SAMPLES = (
        "too_many_samples",
        f"message holds more than {limits.MAX_BATCH_SAMPLES} samples",
    )
    INVALID_MESSAGE = "invalid_message", "message is not valid JSON, or not of the expected shape"
    NOT_AN_OBJECT = "not_an_object", "a sample must be a JSON object"
    INVALID_DEVICE = "invalid_device", "device must be 1 to 64 characters, without /, + or #"
    INVALID_TIME = "invalid_time", "time is missing, or is neither ISO 8601 nor Unix seconds"
    TIME_TOO_EARLY = "time_too_early", "time is before the year 2000"
    TIME_IN_FUTURE = "time_in_future", "time is more than a day in the future"
    INCOMPLETE_POSITION = "incomplete_position", "lat and lon must come together"
    INVALID_LAT = "invalid_lat", "lat must be a number from -90 to 90"
    INVALID_LON = "invalid_lon", "lon must be a number from -180 to 180"
    NULL_POSITION = "null_position", "position (0, 0) is what a phone reports when it has no fix"
    INVALID_ACCURACY_M = "invalid_accuracy_m", "accuracy_m must be a finite number"
    INVALID_NOISE_DB = "invalid_noise_db", "noise_db must be a finite number"
    INVALID_LIGHT_LUX = "invalid_light_lux", "light_lux must be a finite number"
    INVALID_SPEED_MPS = "invalid_speed_mps", "speed_mps must be a finite number"
    INVALID_CHARGING = "invalid_charging", "charging must be true or false"
    INVALID_ACTIVITY = (
        "invalid_activity",
        "activity must be one of still, walking, cycling, vehicle",
    )
    INVALID_MODE = "invalid_mode", "mode must be one of walking, cycling, road, rail, air"
    INVALID_LABEL = "invalid_label", "label must be valid text"
    LABEL_TOO_LONG = "label_too_long", f"label is longer than {limits.MAX_LABEL_LENGTH} characters"
    INVALID_SITE = "invalid_site", "site must be 1 to 64 characters, without control characters"
    INVALID_X_M = "invalid_x_m", f"x_m must be a number within {limits.MAX_INDOOR_M:g} of 0"
    INVALID_Y_M = "invalid_y_m", f"y_m must be a number within {limits.MAX_INDOOR_M:g} of 0"
    INVALID_FLOOR = "invalid_floor", "floor must be an integer, or a name of 1 to 64 characters"
    NO_RECOGNIZED_MEASUREMENT = "no_recognized_measurement", "no measurement is recognized"
    INVALID_INDOOR = "invalid_indoor", "indoor must be true or false"
    INVALID_PUBLIC = "invalid_public", "public must be true or false"
    INVALID_UNDO = "invalid_undo", "undo must be true or false"
    EMPTY_CORRECTION = (
        "empty_correction",
        "a correction needs indoor or public, as true or false, or mode",
    )
    INVALID_PRICE = "invalid_price", "price must be a number from 0, or null"
    INVALID_CAMPAIGN = "invalid_campaign", "campaign must be a campaign's name"
    INVALID_LOG_RECORD = "invalid_log_record", "the log record cannot be read"
    SAMPLE_EXPIRED = "sample_expired", "the sample is older than the device's oldest retained one"
    DEVICE_ERASED = "device_erased", "the device was erased after this time"
    UNKNOWN_DEVICE = "unknown_device", "the device has no stay to correct"

    @property
    def counter_name(self) -> str:
        return f"rejected:{self.value}"


def get_rejection_message(code: str) -> str:
    """Return the message of `code`, or `code` itself if this release does not know it."""
    return RejectionCode(code).message if code in RejectionCode else code
