"""Settings of the per-device methods."""

from typing import Literal

from pydantic import Field

from stream_processor.settings.section import Section


class StaySettings(Section):
    preset: Literal["field", "paper"] = Field(
        "field",
        description="The stay detector: `paper` is VSPD as published, and `field` is adapted to "
        "real phones",
    )
    min_duration_s: float = Field(
        720, ge=60, le=86_400, description="The minimum duration of a stay"
    )
    radius_m: float | None = Field(
        None,
        ge=0,
        le=5_000,
        description="The radius of a stay, before the error of its fixes is added. If unset, "
        "the preset decides",
    )
    max_silence_s: float = Field(
        86_400,
        ge=600,
        le=604_800,
        description="The longest gap between fixes that a stay or a trip can span",
    )
    place_radius_m: float = Field(
        80,
        ge=1,
        le=5_000,
        description="The maximum distance from a stay to the place that it is assigned to",
    )


class EnvironmentSettings(Section):
    preset: Literal["field", "paper"] = Field(
        "field",
        description="The environment classifier: `paper` is SFEC as published, and `field` is a "
        "fitted model",
    )
