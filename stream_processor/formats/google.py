"""Reads Google's location history, as Takeout and the phones' Timeline export it."""

import re
from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl

from stream_processor.formats import segments
from stream_processor.formats.apps import (
    ACTIVITY_NAMES,
    MODE_NAMES,
    Fields,
    build_position_sample,
    coerce_float,
    get_nested,
    select_activity,
)

MIN_CONFIDENCE_PERCENT = 50
_POSITION_PATTERN = re.compile(r"(?:geo:)?\s*([-+\d.eE]+)°?\s*,\s*([-+\d.eE]+)°?")


def parse_location(record: Fields) -> list[Fields]:
    """Parse a record of Records.json. A record with only a Wi-Fi scan has no sample."""
    if record.get("latitudeE7") is None and record.get("longitudeE7") is None:
        return []
    sample = {
        "device": record.get("deviceTag"),
        "time": record.get("timestamp") or record.get("timestampMs"),
        "lat_e7": record.get("latitudeE7"),
        "lon_e7": record.get("longitudeE7"),
        "accuracy_m": record.get("accuracy"),
        "speed_mps": record.get("velocity"),
        "charging": record.get("batteryCharging"),
    }
    if "activity" in record:
        top_activity = get_nested(record, "activity", 0, "activity", 0)
        confidence = get_nested(top_activity, "confidence")
        if isinstance(confidence, int) and confidence >= MIN_CONFIDENCE_PERCENT:
            sample["activity"] = select_activity([top_activity.get("type")])
    return [sample]


def parse_raw_signal(signal: Any) -> list[Fields]:
    """Parse a raw signal of the Timeline or of Timeline Edits. Only a position has a sample."""
    fix = get_nested(signal, "position")
    if not isinstance(fix, dict):
        return []
    accuracy_mm = coerce_float(fix.get("accuracyMm"))
    sample = _build_sample(
        fix.get("timestamp"),
        fix.get("LatLng") or fix.get("latLng") or fix.get("point"),
        accuracy_m=accuracy_mm / 1000
        if isinstance(accuracy_mm, float)
        else fix.get("accuracyMeters"),
        speed_mps=fix.get("speedMetersPerSecond"),
    )
    return [sample]


def parse_timeline_edit(record: Fields) -> list[Fields]:
    """Parse a record of Timeline Edits.json, whose `deviceId` is Records.json's `deviceTag`."""
    samples = parse_raw_signal(get_nested(record, "rawSignal", "signal"))
    return [sample | {"device": record.get("deviceId")} for sample in samples]


class Timeline:
    """Parses the visits, trips and paths of one file, and retains each trip's stated mode."""

    def __init__(self) -> None:
        self.has_segments = False
        self._trips: list[tuple[float, float, str | None, str | None]] = []

    def parse_segment(self, record: Fields) -> list[Fields]:
        """Parse a segment of the Timeline that Android or iOS exports."""
        self.has_segments = True
        start, end = record.get("startTime"), record.get("endTime")
        samples = [
            _build_sample(
                get_nested(point, "time")
                or _add_minutes(start, get_nested(point, "durationMinutesOffsetFromStartTime")),
                get_nested(point, "point"),
            )
            for point in _to_list(record.get("timelinePath"))
        ]
        samples += _parse_visit(
            start, end, get_nested(record, "visit", "topCandidate", "placeLocation")
        )
        trip = record.get("activity")
        positions = [get_nested(trip, "start"), get_nested(trip, "end")]
        return samples + self._parse_trip(
            start,
            end,
            positions,
            get_nested(trip, "topCandidate", "type"),
            get_nested(trip, "distanceMeters"),
        )

    def parse_semantic_object(self, record: Fields) -> list[Fields]:
        """Parse a visit or a trip of Takeout's Semantic Location History."""
        self.has_segments = True
        segment = record.get("placeVisit") or record.get("activitySegment")
        start, end = (
            get_nested(segment, "duration", key) or get_nested(segment, "duration", f"{key}Ms")
            for key in ("startTimestamp", "endTimestamp")
        )
        if "placeVisit" in record:
            position = get_nested(segment, "location")
            if get_nested(position, "latitudeE7") is None:
                center = {
                    f"{axis}E7": get_nested(segment, f"center{axis.title()}E7")
                    for axis in ("lat", "lng")
                }
                position = center if center["latE7"] is not None else None
            return _parse_visit(start, end, position)
        samples = [
            _build_sample(
                get_nested(point, "timestamp") or get_nested(point, "timestampMs"),
                point,
                accuracy_m=get_nested(point, "accuracyMeters"),
            )
            for point in _to_list(get_nested(segment, "simplifiedRawPath", "points"))
        ]
        positions = [get_nested(segment, "startLocation"), get_nested(segment, "endLocation")]
        return samples + self._parse_trip(
            start,
            end,
            positions,
            get_nested(segment, "activityType"),
            get_nested(segment, "distance"),
        )

    def add_modes(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the typed `rows` with the `mode` and `activity` of the trip that contains each."""
        if not self._trips or "time" not in rows:
            return rows
        starts_ms, ends_ms, modes, activities = zip(
            *sorted(self._trips, key=lambda trip: trip[0]), strict=True
        )
        times_ms = rows["time"].to_physical().fill_null(0).to_numpy()
        indexes = np.searchsorted(starts_ms, times_ms) - 1
        is_in_trip = (indexes >= 0) & (times_ms < np.array(ends_ms)[indexes])
        trip_indexes = pl.Series(indexes).set(pl.Series(~is_in_trip), None)
        return rows.with_columns(
            mode=pl.Series(modes, dtype=pl.String).gather(trip_indexes),
            activity=pl.Series(activities, dtype=pl.String).gather(trip_indexes),
        )

    def _parse_trip(
        self, start: Any, end: Any, positions: list[Any], kind: Any, distance_m: Any
    ) -> list[Fields]:
        start_time, end_time = segments.parse_time(start), segments.parse_time(end)
        if isinstance(kind, str) and start_time and end_time:
            name = kind.lower().replace(" ", "_")
            bounds_ms = (round(time.timestamp() * 1000) for time in (start_time, end_time))
            self._trips.append(
                (next(bounds_ms), next(bounds_ms), MODE_NAMES.get(name), ACTIVITY_NAMES.get(name))
            )
        times = segments.list_trip_times(start, end)
        # With its mean speed at both ends, a trip that has no path keeps its length.
        speed_mps = segments.compute_mean_speed_mps(times, distance_m)
        return [
            _build_sample(time, position, speed_mps=speed_mps)
            for time, position in zip(times, positions, strict=True)
            if position
        ]


def _parse_visit(start: Any, end: Any, position: Any) -> list[Fields]:
    times = (segments.list_visit_times(start, end) or [None]) if position else []
    return [_build_sample(time, position) for time in times]


def _build_sample(time: Any, position: Any, **sensors: Any) -> Fields:
    """Build a sample at `position`: "1.5°, 2.5°", "geo:1.5,2.5", or an object with E7 values."""
    for lat_key, lon_key in (("latE7", "lngE7"), ("latitudeE7", "longitudeE7")):
        if (lat_e7 := get_nested(position, lat_key)) is not None:
            return {"time": time, "lat_e7": lat_e7, "lon_e7": position.get(lon_key), **sensors}
    match = _POSITION_PATTERN.match(str(get_nested(position, "latLng") or position))
    lat, lon = match.groups() if match else (None, None)
    return build_position_sample(time, lat, lon, **sensors)


def _to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _add_minutes(start: Any, minutes: Any) -> str | None:
    if (start_time := segments.parse_time(start)) is None:
        return None
    try:
        return (start_time + timedelta(minutes=float(minutes))).isoformat()
    except TypeError, ValueError, OverflowError:
        return None
