"""Settings of noise clustering, the noise map and alerts."""

from typing import Literal, Self

from pydantic import Field, model_validator

from stream_processor.settings.section import Section

PRESET_RADIUS_M = {"field": 30.0, "paper": 2.0}
PRESET_TOLERANCE_DB = {"field": 8.0, "paper": 3.0}
MAX_OVERLAPPING_WINDOWS = 60


class NoiseSettings(Section):
    preset: Literal["field", "paper"] = Field(
        "field",
        description="The clustering parameters: `field` is for GPS and mixed phones, and "
        "`paper` for a surveyed room",
    )
    radius_m: float | None = Field(
        None,
        ge=0.1,
        le=1000,
        description="The distance within which phones form one cluster. If unset, 30 for "
        "`field` and 2 for `paper`",
    )
    tolerance_db: float | None = Field(
        None,
        gt=0,
        le=100,
        description="The deviation from a cluster's level above which a phone is an outlier. If "
        "unset, 8 for `field` and 3 for `paper`",
    )
    window_s: int = Field(300, ge=1, le=3600, description="The length of a clustering window")
    step_s: int = Field(
        300, ge=1, le=3600, description="The interval between the starts of consecutive windows"
    )
    max_accuracy_m: float = Field(
        100, gt=0, le=10_000, description="Readings whose `accuracy_m` is larger are excluded"
    )
    h3_resolution: int = Field(
        9,
        ge=5,
        le=12,
        description="The H3 resolution of the noise map: cells are 400 m across at 9, and 150 m "
        "at 10",
    )
    day_start_h: int = Field(7, ge=0, le=23, description="The local hour at which the day starts")
    evening_start_h: int = Field(
        19, ge=1, le=23, description="The local hour at which the evening starts"
    )
    night_start_h: int = Field(
        23, ge=2, le=24, description="The local hour at which the night starts"
    )
    alert_db: float = Field(
        6, gt=0, le=60, description="The rise above a cell's baseline level that raises an alert"
    )
    alert_day_db: float = Field(
        85, gt=0, le=200, description="The level that raises an alert in the day, however usual"
    )
    alert_evening_db: float = Field(85, gt=0, le=200, description="The same in the evening")
    alert_night_db: float = Field(80, gt=0, le=200, description="The same in the night")

    @model_validator(mode="after")
    def _check_overlap(self) -> Self:
        if self.window_s > MAX_OVERLAPPING_WINDOWS * self.step_s:
            raise ValueError(f"window_s must be at most {MAX_OVERLAPPING_WINDOWS} times step_s")
        return self

    @model_validator(mode="after")
    def _check_periods(self) -> Self:
        day, evening, night = self.day_start_h, self.evening_start_h, self.night_start_h
        if not day < evening <= night < day + 24:
            raise ValueError("day_start_h, evening_start_h and night_start_h must be in that order")
        return self

    @property
    def period_of_hour(self) -> tuple[int, ...]:
        """For each local hour: 0 in the day, 1 in the evening and 2 in the night."""
        starts = (self.day_start_h, self.evening_start_h, self.night_start_h)
        return tuple((sum(hour >= start for start in starts) - 1) % 3 for hour in range(24))

    @property
    def effective_radius_m(self) -> float:
        """`radius_m`, or the preset's value if it is unset."""
        return self.radius_m or PRESET_RADIUS_M[self.preset]

    @property
    def effective_tolerance_db(self) -> float:
        """`tolerance_db`, or the preset's value if it is unset."""
        return self.tolerance_db or PRESET_TOLERANCE_DB[self.preset]
