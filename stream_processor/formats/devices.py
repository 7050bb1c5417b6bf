"""Derives device names from the paths of files whose rows name no device.

A device is named by the last part of the path that is more than a date, a counter or a default
name. Counting one person as several devices would publish their home, so files share a device
unless their paths or their fixes show that they do not.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum
from functools import lru_cache
from itertools import takewhile
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import polars as pl

from stream_processor.formats import path_names
from stream_processor.formats.apps import build_owntracks_device_name
from stream_processor.model.earth import METERS_PER_DEGREE

FALLBACK_NAME = "device"
MAX_NAME_LENGTH = 64
# Two files conflict if their fixes in the same slots are too far apart for one device.
SLOT_MS = 300_000
CONFLICT_DISTANCE_M, CONFLICT_SPEED_MPS = 300.0, 30.0
MIN_CONFLICT_COUNT, MIN_CONFLICT_SHARE = 3, 0.2

_INVALID_CHARACTER_PATTERN = re.compile(r"[/+#\x00-\x1f\x7f-\x9f]")
_MONTHLY_FILE_PATTERN = re.compile(r"\d{4}-\d\d\.rec")
_CONTAINER_SUFFIX_PATTERN = re.compile(r"(?i)(?<=.)(?:\.(?:zip|kmz|xls[xmb]?|ods|gz))+$")
# GeoLife, Garmin, Strava and Apple Health generate the names of the files in these directories.
_GENERATED_NAME_DIRECTORIES = {"trajectory", "activity", "activities", "workout-routes"}
_ACTIVITY_ID_PATTERN = re.compile(r"[-_]?\d{9,12}(?!\d)|^[\dA-Z]{4}\d{4}$")

type _Fixes = dict[int, tuple[float, float, float]]  # the time, lat and lon by slot


class DeviceSource(StrEnum):
    """Where a device's name comes from. The value completes "N devices, named by ..."."""

    CONTENT = "the files' content"
    FILE_NAME = "file name"
    DIRECTORY_NAME = "directory name"
    TRACK_ID = "track id"
    OPTION = "--device"


class DeviceName(NamedTuple):
    """A derived name. `is_exact` if no other file can conflict with it, or the format fixes it."""

    name: str
    source: DeviceSource
    is_exact: bool = False


class _Identity(NamedTuple):
    """The parts of a path that may identify a device."""

    parents: tuple[str, ...]
    name: str
    suffix: str | None  # the file's suffix, or None if `name` is a directory's
    long_name: str  # `name` with its generic words


@lru_cache(maxsize=4096)
def _shorten_name(name: str) -> tuple[str, str]:
    """Return `name` without dates and counters, and also without generic words."""
    long_name = path_names.remove_dates_and_counters(name)
    return long_name, path_names.remove_generic_words(long_name)


class DeviceNamer:
    """Assigns device names to files. `paths` lists the files that are known before reading."""

    def __init__(self, paths: Iterable[PurePath] = ()) -> None:
        self._listed_paths = paths = set(paths)
        self._has_month_names = any(
            path_names.is_month(name) for path in paths for name in (path.parent.name, path.stem)
        )
        self._identities: dict[str, set[_Identity]] = defaultdict(set)
        self._names: dict[_Identity, str] = {}
        self._fixes: dict[str, _Fixes] = defaultdict(dict)
        self._paths_by_name: dict[str, set[PurePath]] = defaultdict(set)
        self._file_kinds: dict[str, set[tuple[str, str]]] = defaultdict(set)
        identities = {path: self._find_identity(path) for path in paths}
        for identity in identities.values():
            self._identities[identity.name].add(identity)
        for path, identity in identities.items():
            self._register_file(path, identity)

    def has_several_file_kinds(self, name: str) -> bool:
        """Return whether the device `name` has files that differ in more than a date."""
        return len(self._file_kinds[name]) > 1

    def derive_name(self, path: PurePath) -> DeviceName:
        """Return the device name for the decompressed file `path`, which may be in an archive."""
        directories = PurePath(os.path.abspath(path)).parent.parts
        if directories[-1] == "Trajectory" and len(directories) > 2:  # GeoLife
            return DeviceName(_sanitize_name(directories[-2]), DeviceSource.DIRECTORY_NAME, True)
        if len(path.parent.parts) > 1 and _MONTHLY_FILE_PATTERN.fullmatch(path.name):
            name = build_owntracks_device_name(*directories[-2:])  # the Recorder's <user>/<device>
            return DeviceName(_sanitize_name(name), DeviceSource.DIRECTORY_NAME, True)
        identity = self._find_identity(path)
        self._identities[identity.name].add(identity)
        name = self._register_file(path, identity)
        is_file_name = identity.suffix is not None and identity.name in name
        source = DeviceSource.FILE_NAME if is_file_name else DeviceSource.DIRECTORY_NAME
        is_only_file = path in self._listed_paths and len(self._paths_by_name[name]) == 1
        return DeviceName(name, source, is_only_file)

    def resolve_conflict(self, name: str, rows: pl.DataFrame) -> str:
        """Return `name`, with a numeric suffix if its earlier files conflict with `rows`."""
        fixes = _select_slot_fixes(rows)
        candidate, number = name, 1
        while _is_conflict(self._fixes[candidate], fixes):
            number += 1
            candidate = _sanitize_name(f"{name}-{number}")
        self._fixes[candidate] |= fixes
        return candidate

    def record_fixes(self, name: str, rows: pl.DataFrame) -> None:
        """Store the fixes of a file's further `rows`, as `resolve_conflict` does for its first."""
        self._fixes[name] |= _select_slot_fixes(rows)

    def _register_file(self, path: PurePath, identity: _Identity) -> str:
        name = self._choose_name(identity)
        self._paths_by_name[name].add(path)
        kind = re.sub(r"[\W\d]", "", f"{path.parent.name}{_shorten_name(path.stem)[0]}")
        self._file_kinds[name].add((kind, path.suffix))
        return name

    def _find_identity(self, path: PurePath) -> _Identity:
        *directories, _ = PurePath(os.path.abspath(path)).parts[1:]
        parts = [*(_CONTAINER_SUFFIX_PATTERN.sub("", name) for name in directories), path.stem]
        if directories and directories[-1].casefold() in _GENERATED_NAME_DIRECTORIES:
            parts[-1] = ""
        elif path.suffix.lower() in (".fit", ".tcx"):
            parts[-1] = _ACTIVITY_ID_PATTERN.sub("", path.stem)
        names: list[str] = []
        identity, follows_date = _Identity((), FALLBACK_NAME, None, FALLBACK_NAME), False
        for index, part in enumerate(parts):
            follows_date = path_names.is_date(part, follows_date) or (
                self._has_month_names and path_names.is_month(part, may_be_given_name=True)
            )
            long_name, name = ("", "") if follows_date else _shorten_name(part)
            if name:
                suffix = path.suffix.lower() if index == len(directories) else None
                identity = _Identity(tuple(names), name, suffix, long_name)
                names.append(name)
        return identity

    def _choose_name(self, identity: _Identity) -> str:
        if identity not in self._names:
            namesakes = self._identities[identity.name]
            is_only_spelling = all(other.long_name == identity.long_name for other in namesakes)
            name = identity.long_name if is_only_spelling else identity.name
            owner = _find_distinguishing_parents(identity, namesakes)
            # A file name that several people use does not identify them, unless it is a code.
            is_code = identity.suffix is None or any(map(str.isdigit, name))
            self._names[identity] = _sanitize_name(
                "-".join([*owner, name] if is_code or not owner else owner)
            )
        return self._names[identity]


def _find_distinguishing_parents(identity: _Identity, namesakes: set[_Identity]) -> tuple[str, ...]:
    """Return the directories that distinguish `identity` from `namesakes` in other directories."""
    branches = {other.parents for other in namesakes if other.suffix == identity.suffix}
    branches -= {parents[:length] for parents in branches for length in range(len(parents))}
    if identity.parents not in branches:
        return ()
    common_levels = takewhile(lambda names: len(set(names)) == 1, zip(*branches, strict=False))
    return identity.parents[len(list(common_levels)) :]


def _sanitize_name(name: str) -> str:
    return _INVALID_CHARACTER_PATTERN.sub("_", name)[-MAX_NAME_LENGTH:]


def _select_slot_fixes(rows: pl.DataFrame) -> _Fixes:
    if not {"time", "lat", "lon"} <= set(rows.columns):
        return {}
    columns = [rows[name].to_physical().to_numpy() for name in ("time", "lat", "lon")]
    is_slot_start = np.diff(columns[0] // SLOT_MS, prepend=-1) != 0
    fixes = np.column_stack([column[is_slot_start] for column in columns])
    fixes = fixes[np.isfinite(fixes).all(axis=1) & fixes[:, 1:].any(axis=1)]
    return {int(time_ms // SLOT_MS): (time_ms, lat, lon) for time_ms, lat, lon in fixes.tolist()}


def _is_conflict(known_fixes: _Fixes, fixes: _Fixes) -> bool:
    pairs = [(fix, known_fixes[slot]) for slot, fix in fixes.items() if slot in known_fixes]
    if len(pairs) < MIN_CONFLICT_COUNT:
        return False
    new, known = np.array(pairs).transpose(1, 2, 0)
    time_ms, north_deg, east_deg = new - known
    east_deg = ((east_deg + 180) % 360 - 180) * np.cos(np.radians(new[1]))
    max_distance_m = CONFLICT_DISTANCE_M + CONFLICT_SPEED_MPS * abs(time_ms) / 1000
    conflict_count = np.sum(np.hypot(north_deg, east_deg) * METERS_PER_DEGREE > max_distance_m)
    return bool(conflict_count >= max(MIN_CONFLICT_COUNT, MIN_CONFLICT_SHARE * len(pairs)))
