"""Reads NoiseCapture's exported tracks and its open-data dump, with the metadata beside them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from stream_processor.formats.apps import Fields
from stream_processor.formats.sources import Source

# These tags mean that a track does not describe the street, so its samples are marked `indoor`.
EXCLUDING_TAGS_PATTERN = r"(?i)\b(?:indoor|test)\b"
LAST_SWAPPED_VERSION = 27  # the app wrote the speed as the bearing, and the reverse
TRACK_DEVICE_PREFIX = "noisecapture-track-"

_PROPERTY_PATTERN = re.compile(r"^(\w+)[ \t]*=[ \t]*(.*?)\s*$", re.MULTILINE)
_UUID_PATTERN = re.compile(r"[\w-]{1,64}")


@dataclass
class NoiseCaptureMetadata:
    """The metadata that has been read so far. It must precede the points that it describes."""

    _exports: dict[PurePath, dict[str, str]] = field(default_factory=dict)  # by track file
    _tags_by_track: dict[str, Any] = field(default_factory=dict)
    has_untagged_points: bool = False  # whether a dump's point had no track

    def read_properties(self, source: Source) -> bool:
        """Return whether `source` is an export's `meta.properties`, and if so store it."""
        path = source.unpacked_name
        if path.name != "meta.properties":
            return False
        properties = dict(_PROPERTY_PATTERN.findall(source.head.decode("latin-1")))
        if not _UUID_PATTERN.fullmatch(properties.get("uuid", "")):
            return False
        self._exports[path.with_name("track.geojson")] = properties
        return True

    def convert_feature(self, path: PurePath, properties: Fields) -> Iterator[Fields]:
        """Yield the sample, without its position, of a feature of the file `path`.

        A dump's tracks and hexagons have none. Its points name no phone, so a track is a device.
        """
        if "leq_utc" in properties:
            export = self._exports.get(path, {})
            version = export.get("version_number", "")
            is_swapped = version.isdecimal() and int(version[:9]) <= LAST_SWAPPED_VERSION
            yield {
                "device": export.get("uuid"),
                "time": properties["leq_utc"],
                "noise_db": properties.get("leq_mean"),
                "accuracy_m": properties.get("accuracy"),
                "speed_mps": properties.get("bearing" if is_swapped else "speed"),
                "indoor": _is_excluded(export.get("tags")),
            }
        elif "time_length" in properties or "track_uuid" in properties:
            self._tags_by_track[str(properties.get("pk_track"))] = properties.get("tags")
        elif "pk_track" in properties:
            track = str(properties["pk_track"])
            self.has_untagged_points |= track not in self._tags_by_track
            yield {
                "device": f"{TRACK_DEVICE_PREFIX}{track}",
                "time": properties.get("time_epoch") or properties.get("time_ISO8601"),
                "noise_db": properties.get("noise_level"),
                "accuracy_m": properties.get("accuracy"),
                "speed_mps": properties.get("speed"),
                "indoor": _is_excluded(self._tags_by_track.get(track)),
            }


def is_noisecapture_feature(properties: Fields) -> bool:
    """Return whether `properties` are those of an export's point, or of any feature of a dump."""
    return (
        {"leq_utc", "leq_mean"} <= properties.keys()
        or {"cell_q", "cell_r"} <= properties.keys()
        or ("pk_track" in properties and "noise_level" in properties)
        or ("pk_track" in properties and "tags" in properties)
    )


def _is_excluded(tags: Any) -> bool | None:
    return True if tags and re.search(EXCLUDING_TAGS_PATTERN, str(tags)) else None
