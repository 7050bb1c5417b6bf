"""Settings of the crowd's points of interest."""

from typing import Literal

from pydantic import Field

from stream_processor.settings.section import Section


class PoiSettings(Section):
    preset: Literal["field", "paper"] = Field(
        "field",
        description="The POI method: `field` finds density peaks, and `paper` is haversine DBSCAN",
    )
    radius_m: float | None = Field(
        None,
        ge=3,
        le=1000,
        description="The radius of a visit's density kernel, or of DBSCAN. If unset, 20 for "
        "`field` and 30 for `paper`",
    )
    min_samples: int | None = Field(
        None,
        ge=1,
        le=1_000_000,
        description="The minimum number of devices at a POI, or DBSCAN's MinPts. If unset, "
        "`privacy.min_devices`",
    )
    contrast: float = Field(
        1.5,
        ge=0,
        le=100,
        description="The minimum prominence of a density peak, in square roots of devices. A "
        "higher value merges neighbors, and a lower one splits large venues",
    )
    sleeper_share: float = Field(
        0.1,
        gt=0,
        le=0.5,
        description="If at least this share of a location's devices reside there, it has no POI "
        "and its noise clusters are blurred",
    )

    @property
    def effective_radius_m(self) -> float:
        return self.radius_m or {"field": 20.0, "paper": 30.0}[self.preset]
