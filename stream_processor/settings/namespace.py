"""The settings that belong to a namespace, and that all its roles must share."""

import os
from pathlib import Path
from zoneinfo import ZoneInfo

from pydantic import Field, field_validator

from stream_processor.settings.device import EnvironmentSettings, StaySettings
from stream_processor.settings.noise import NoiseSettings
from stream_processor.settings.pois import PoiSettings
from stream_processor.settings.section import Section
from stream_processor.settings.stations import StationSettings

# Stored device states are computed with these sections, so they cannot change afterwards.
FIXED_SECTIONS = ("timezone", "stays", "environment")


class PrivacySettings(Section):
    min_devices: int = Field(
        5, ge=1, description="The minimum number of distinct devices behind any public result"
    )


class RetentionSettings(Section):
    samples_days: int = Field(
        8, ge=1, description="Days for which noise readings are kept, and a sample may be late"
    )
    archive_days: int = Field(90, ge=1, description="Days for which samples are kept on disk")
    poi_days: int = Field(90, ge=1, description="Days for which a stay counts toward a live POI")
    results_days: int = Field(
        400, ge=1, description="Days for which stays, exposure and noise results are kept"
    )

    @property
    def late_sample_days(self) -> int:
        """The days after receipt for which a sample can be processed again with a late one."""
        return min(self.samples_days, self.archive_days)


class NamespaceConfig(Section):
    """Stored with the namespace. A section that is unset in a stored copy is still undecided."""

    timezone: str = Field(
        "UTC",
        description="The IANA time zone of local days, and of times that have no UTC offset. If "
        "unset, that of the first positions",
    )
    osm_path: Path | None = Field(
        None,
        description="An OpenStreetMap extract of the city: `.osm.pbf`, `.osm`, or GeoJSON lines "
        "with a `highway` property, plain or gzipped",
    )
    privacy: PrivacySettings = PrivacySettings()
    retention: RetentionSettings = RetentionSettings()
    stays: StaySettings = StaySettings()
    environment: EnvironmentSettings = EnvironmentSettings()
    noise: NoiseSettings = NoiseSettings()
    stations: StationSettings = StationSettings()
    pois: PoiSettings = PoiSettings()

    @field_validator("osm_path", mode="before")
    @classmethod
    def _make_path_absolute(cls, path: object) -> object:
        """Roles have different working directories. An empty string unsets the path."""
        if not isinstance(path, str | Path):
            return path
        return os.path.abspath(os.path.expanduser(path)) if path else None

    @field_validator("timezone")
    @classmethod
    def _check_timezone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except KeyError, ValueError, OSError:
            raise ValueError(f"{name!r} is not an IANA time zone, such as Europe/Paris") from None
        return name
