"""The MQTT payloads: samples, acknowledgements and corrections."""

import re
import time
from datetime import UTC, datetime
from typing import Annotated, Literal, Self, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from edge_agent.limits import MAX_INDOOR_M, MAX_LABEL_LENGTH
from edge_agent.rejections import RejectionCode

Activity = Literal["still", "walking", "cycling", "vehicle"]
ACTIVITIES: tuple[Activity, ...] = get_args(Activity)
Mode = Literal["walking", "cycling", "road", "rail", "air"]
MODES: tuple[Mode, ...] = get_args(Mode)

MIN_TIME_S = 946_684_800  # 2000-01-01
MAX_FUTURE_OFFSET_S = 86_400
PROBE_PAYLOAD = b"[]"  # an empty batch of samples
DEVICE_PATTERN = r"[^/+#\x00-\x1f\x7f-\x9f]{1,64}"
INDOOR_NAME_PATTERN = r"^[^\x00-\x1f\x7f-\x9f]{1,64}$"  # of a site or a floor

is_valid_device_name = re.compile(DEVICE_PATTERN).fullmatch


def _build_error(code: RejectionCode) -> PydanticCustomError:
    return PydanticCustomError(code.value, code.message)


class TimedMessage(BaseModel):
    """A message with a `time`, normalized to Unix seconds with millisecond precision.

    The validation context may give `now_s`, and the `timezone` of times that have no UTC offset.
    """

    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    time: float

    @field_validator("time", mode="before")
    @classmethod
    def _parse_time(cls, value: object, info: ValidationInfo) -> float:
        context = info.context or {}
        if isinstance(value, str):
            try:
                timestamp = datetime.fromisoformat(value)
            except ValueError:
                raise _build_error(RejectionCode.INVALID_TIME) from None
            zone = timestamp.tzinfo or context.get("timezone", UTC)
            value = timestamp.replace(tzinfo=zone).timestamp()
        if isinstance(value, bool) or not isinstance(value, int | float) or value != value:
            raise _build_error(RejectionCode.INVALID_TIME)
        if value < MIN_TIME_S:
            raise _build_error(RejectionCode.TIME_TOO_EARLY)
        if value > (context.get("now_s") or time.time()) + MAX_FUTURE_OFFSET_S:
            raise _build_error(RejectionCode.TIME_IN_FUTURE)
        return round(value * 1000) / 1000


class Sample(TimedMessage):
    """One device's measurements at one time. The topic names the device; the payload does not."""

    lat: float | None = None
    lon: float | None = None
    accuracy_m: float | None = None
    noise_db: float | None = None
    light_lux: float | None = None
    speed_mps: float | None = None
    charging: bool | None = None
    activity: Activity | None = None
    mode: Mode | None = None
    indoor: bool | None = None
    label: Annotated[str, Field(max_length=MAX_LABEL_LENGTH)] | None = None

    @model_validator(mode="after")
    def _check_position(self) -> Self:
        lat, lon = self.lat, self.lon
        if lat is None or lon is None:
            if lat is not lon:
                raise _build_error(RejectionCode.INCOMPLETE_POSITION)
        elif not -90 <= lat <= 90:
            raise _build_error(RejectionCode.INVALID_LAT)
        elif not -180 <= lon <= 180:
            raise _build_error(RejectionCode.INVALID_LON)
        elif lat == lon == 0:
            raise _build_error(RejectionCode.NULL_POSITION)
        return self


class IndoorSample(Sample):
    """A sample whose position is in the coordinates of a building, instead of `lat` and `lon`."""

    site: Annotated[str, Field(pattern=INDOOR_NAME_PATTERN)]
    x_m: Annotated[float, Field(ge=-MAX_INDOOR_M, le=MAX_INDOOR_M)]
    y_m: Annotated[float, Field(ge=-MAX_INDOOR_M, le=MAX_INDOOR_M)]
    floor: Annotated[str, Field(pattern=INDOOR_NAME_PATTERN)] | None = None

    @field_validator("floor", mode="before", json_schema_input_type=int | str | None)
    @classmethod
    def _format_floor_number(cls, value: object) -> object:
        if type(value) is int or (type(value) is float and value.is_integer()):
            return str(int(value))
        return value


def select_sample_model(item: object) -> type[Sample]:
    """Return `IndoorSample` for an `item` with `x_m` or `y_m` and without `lat`, else `Sample`."""
    if not isinstance(item, dict) or item.get("lat") is not None:
        return Sample
    return Sample if item.get("x_m") is None and item.get("y_m") is None else IndoorSample


class Correction(TimedMessage):
    """A participant's correction of the stay, or the `mode` of the leg, that contains `time`."""

    indoor: bool | None = None
    public: bool | None = None
    mode: Mode | None = None
    undo: bool | None = None  # true removes the earlier correction with the same other fields

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if self.indoor is None and self.public is None and self.mode is None:
            raise _build_error(RejectionCode.EMPTY_CORRECTION)
        return self


class Rejection(BaseModel):
    """A sample that will never be stored. `time` is null if it had none that could be read."""

    time: float | None
    reason: str
    code: str | None = None  # a `RejectionCode`; an agent also accepts codes that it does not know


class Ack(BaseModel):
    """The bridge's response to one message. A sample whose time is in neither list is resent."""

    stored: list[float] = []
    refused: list[Rejection] = []
    retry_after_s: float | None = None


class ProbeAck(Ack):
    """The ack of `PROBE_PAYLOAD`, which names the namespace that the topic feeds."""

    namespace: str
