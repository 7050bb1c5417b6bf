"""The base class of every group of settings."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """An immutable model that rejects unknown keys and non-finite numbers."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def flatten_values(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the values of `nested` by dotted key, such as `privacy.min_devices`."""
    values: dict[str, Any] = {}
    for name, value in nested.items():
        is_section = isinstance(value, dict)
        values |= (
            flatten_values(value, f"{prefix}{name}.") if is_section else {prefix + name: value}
        )
    return values
