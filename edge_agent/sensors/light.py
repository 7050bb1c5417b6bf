"""A light sensor that Linux exposes as a file."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class LightFile:
    """Reads a value in lux from `path`, such as an IIO device's `in_illuminance_input`."""

    path: Path

    def read(self) -> dict[str, float]:
        try:
            return {"light_lux": float(self.path.read_bytes())}
        except ValueError:
            raise OSError(f"{self.path} does not contain a number") from None
