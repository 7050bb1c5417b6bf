"""Converts OwnTracks, Overland and GPSLogger messages to samples of the wire schema.

Values are not validated here: an invalid value is passed on, and the schema rejects it with a
reason. Samples have no `device` field, because in live ingestion the credentials determine it.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from pydantic_core import from_json

from edge_agent import limits, schema
from edge_agent.errors import HubbubError
from stream_processor.formats import segments

type Fields = dict[str, Any]

KMH_PER_MPS = 3.6
STALE_FIX_S = 60

# Maps the travel modes of Google's Timeline and of travel surveys to Hubbub's modes.
_MODE_SYNONYMS: dict[schema.Mode, str] = {
    "walking": "walking walk running on_foot hiking walking_nordic",
    "cycling": "cycling bike bicycle on_bicycle",
    "road": "road car bus taxi driving motorcycle motorcycling in_car in_bus in_taxi"
    " in_passenger_vehicle in_road_vehicle",
    "rail": "rail train tram subway metro in_train in_tram in_subway in_funicular in_rail_vehicle",
    "air": "air airplane plane flying",
}
MODE_NAMES = {name: mode for mode, names in _MODE_SYNONYMS.items() for name in names.split()}
_ACTIVITY_BY_MODE: dict[str, schema.Activity] = {"walking": "walking", "cycling": "cycling"}
# Maps the activity names of Android, iOS and Google's Timeline to Hubbub's activities.
ACTIVITY_NAMES: dict[str, schema.Activity | None] = {
    **{name: _ACTIVITY_BY_MODE.get(mode, "vehicle") for name, mode in MODE_NAMES.items()},
    **dict.fromkeys(["vehicle", "automotive", "in_vehicle", "in_ferry", "boating"], "vehicle"),
    **dict.fromkeys(["sailing", "in_cablecar", "in_gondola_lift"], "vehicle"),
    **dict.fromkeys(["still", "stationary"], "still"),
    **dict.fromkeys(["unknown", "unknown_activity_type", "tilting", "exiting_vehicle"]),
}
SATELLITE_PROVIDER = "gps"  # GPSLogger writes speed 0 for a fix from any other provider
_OWNTRACKS_IOS_KEYS = {"p", "motionactivities"}  # Android sends neither


class ParsedPayload(NamedTuple):
    """The samples that one payload contains."""

    samples: list[Fields]
    skipped: int  # the number of messages that are not locations


def parse_owntracks(payload: bytes) -> ParsedPayload:
    """Parse one message or an array of messages. An empty payload clears a retained message.

    Raises:
        HubbubError: `payload` is too long or is not JSON.
    """
    messages = _decode_json(payload) if payload.strip() else {}
    return _parse_messages(
        messages if isinstance(messages, list) else [messages], convert_owntracks_message
    )


def parse_overland(payload: bytes) -> ParsedPayload:
    """Parse one batch. Its `current` location is omitted, because a later batch repeats it.

    Raises:
        HubbubError: `payload` is too long, is not JSON or has no `locations` array.
    """
    features = get_nested(_decode_json(payload), "locations")
    if not isinstance(features, list):
        raise HubbubError('an Overland message is a JSON object with a "locations" array')
    return _parse_messages(features, convert_overland_feature)


def parse_gpslogger(query: str | Mapping[str, str]) -> ParsedPayload:
    """Parse one fix from a query string or form with the names of the app's `%ALL` placeholder."""
    pairs = parse_qsl(query) if isinstance(query, str) else query.items()
    parameters = {name.lower(): text.strip() for name, text in pairs if text.strip()}
    speed_mps = coerce_float(parameters.get("spd") or parameters.get("s"))
    if speed_mps == 0 and parameters.get("prov", "").lower() != SATELLITE_PROVIDER:
        speed_mps = None
    sample = build_position_sample(
        coerce_float(parameters.get("time") or parameters.get("timestamp")),
        parameters.get("lat"),
        parameters.get("lon") or parameters.get("longitude"),
        accuracy_m=coerce_float(parameters.get("acc")),
        speed_mps=speed_mps,
        charging={"true": True, "false": False}.get(parameters.get("ischarging", "").lower()),
        activity=select_activity([parameters.get("act")]),
    )
    return ParsedPayload([sample], 0)


def build_owntracks_device_name(user: str, device: str) -> str:
    """Return the device name for the phone that publishes to `owntracks/<user>/<device>`."""
    return user if user == device else f"{user}-{device}"


def convert_owntracks_message(message: Any) -> list[Fields]:
    """Return the sample in an OwnTracks `message`, or none if it is not a location."""
    if get_nested(message, "_type") != "location":
        return []
    time, created_at = coerce_float(message.get("tst")), coerce_float(message.get("created_at"))
    if isinstance(time, float) and isinstance(created_at, float):
        # A stationary phone repeats its last fix to report that it has not moved.
        lag_s = 0 if message.get("t") == "p" else STALE_FIX_S
        time = created_at if created_at > time + lag_s else time
    speed_kmh = coerce_float(message.get("vel"))
    if speed_kmh == 0 and _OWNTRACKS_IOS_KEYS.isdisjoint(message):
        speed_kmh = None  # Android sends 0 for a fix without a speed
    battery_state = message.get("bs")
    sample = build_position_sample(
        time,
        message.get("lat"),
        message.get("lon"),
        accuracy_m=coerce_float(message.get("acc")),
        speed_mps=speed_kmh / KMH_PER_MPS
        if isinstance(speed_kmh, float) and speed_kmh >= 0
        else None,
        charging=battery_state != 1 if battery_state in (1, 2, 3) else None,
        activity=select_activity(message.get("motionactivities")),
    )
    return [sample]


def convert_overland_feature(feature: Any) -> list[Fields]:
    """Return the samples in an Overland GeoJSON `feature`: a fix, a visit's ends, or none."""
    position, properties = (
        get_nested(feature, "geometry", "coordinates"),
        get_nested(feature, "properties"),
    )
    # A trip summary also has a position, but it is not a fix.
    if position is None or not isinstance(properties, dict) or properties.get("type") == "trip":
        return []
    lat, lon = get_nested(position, 1), get_nested(position, 0)
    accuracy_m = coerce_float(properties.get("horizontal_accuracy"))
    # The `timestamp` of a visit or another event is its delivery time, and its position is older.
    if properties.get("action"):
        times = segments.list_visit_times(
            properties.get("arrival_date"), properties.get("departure_date")
        )
        return [build_position_sample(time, lat, lon, accuracy_m=accuracy_m) for time in times]
    battery_state = properties.get("battery_state")
    sample = build_position_sample(
        properties.get("timestamp"),
        lat,
        lon,
        accuracy_m=accuracy_m,
        speed_mps=coerce_float(properties.get("speed")),
        charging=battery_state != "unplugged"
        if battery_state in ("charging", "full", "unplugged")
        else None,
        activity=select_activity(properties.get("motion")),
    )
    return [sample]


def build_position_sample(time: Any, lat: Any, lon: Any, **sensors: Any) -> Fields:
    """Build a sample that requires a position. A missing coordinate becomes NaN and is rejected."""
    sample = {name: value for name, value in sensors.items() if value is not None}
    sample["time"] = time
    sample["lat"] = math.nan if lat is None else coerce_float(lat)
    sample["lon"] = math.nan if lon is None else coerce_float(lon)
    return sample


def coerce_float(value: Any) -> Any:
    """Return `value` as a float if possible, as some apps quote numbers; otherwise unchanged."""
    if type(value) not in (int, str):
        return value
    try:
        return float(value)
    except ValueError, OverflowError:
        return value


def select_activity(reported_names: Any) -> schema.Activity | None:
    """Return the fastest known activity in the list `reported_names`, or None."""
    if not isinstance(reported_names, list):
        return None
    activities = {
        ACTIVITY_NAMES.get(name.lower()) for name in reported_names if isinstance(name, str)
    }
    # A stationary phone in a vehicle reports two activities.
    for candidate in reversed(schema.ACTIVITIES):
        if candidate in activities:
            return candidate
    return None


def get_nested(value: Any, *path: str | int) -> Any:
    """Return the element at `path` in the decoded JSON `value`, or None if it does not exist."""
    for key in path:
        if isinstance(value, dict):
            value = value.get(key)
        elif isinstance(value, list) and isinstance(key, int) and key < len(value):
            value = value[key]
        else:
            return None
    return value


def _decode_json(payload: bytes) -> Any:
    if len(payload) > limits.MAX_MESSAGE_BYTES:
        raise HubbubError(f"the message is longer than {limits.MAX_MESSAGE_BYTES} bytes")
    try:
        return from_json(payload)
    except ValueError as error:
        raise HubbubError(f"the message is not JSON: {error}") from None


def _parse_messages(messages: list[Any], parse: Callable[[Any], list[Fields]]) -> ParsedPayload:
    sample_lists = list(map(parse, messages))
    samples = [sample for sample_list in sample_lists for sample in sample_list]
    return ParsedPayload(samples, sample_lists.count([]))
