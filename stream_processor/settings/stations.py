"""The devices that are fixed reference meters."""

import json
from typing import Self

from pydantic import Field, field_validator, model_validator

from edge_agent.schema import is_valid_device_name
from stream_processor.settings.section import Section


class StationSettings(Section):
    private: tuple[str, ...] = Field(
        (),
        description="The devices that are fixed outdoor reference meters, as a list or separated "
        "by commas. They calibrate the phones that pass them",
    )
    public: tuple[str, ...] = Field(
        (),
        description="More such meters, whose names, positions and levels are published without "
        "the privacy threshold",
    )

    @field_validator("private", "public", mode="before")
    @classmethod
    def _split_text(cls, value: object) -> object:
        if isinstance(value, int):  # the environment's source decodes a number as JSON
            value = str(value)
        if not isinstance(value, str):
            return value
        if value.startswith("["):
            return json.loads(value)
        return [name.strip() for name in value.split(",") if name.strip()]

    @field_validator("private", "public")
    @classmethod
    def _check_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if not is_valid_device_name(name):
                raise ValueError(f"{name!r} is not a valid device name")
        return tuple(sorted(set(names)))

    @model_validator(mode="after")
    def _check_disjoint(self) -> Self:
        if names := set(self.private) & set(self.public):
            raise ValueError(f"{min(names)!r} is in both stations.private and stations.public")
        return self
