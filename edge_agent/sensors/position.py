"""Position sensors: a fixed position, and a GPS receiver behind gpsd."""

import json
import socket
import time
from dataclasses import dataclass

GPSD_PORT = 2947
MODE_2D_FIX = 2
FIELD_NAMES = {"lat": "lat", "lon": "lon", "eph": "accuracy_m", "speed": "speed_mps"}


@dataclass(frozen=True)
class FixedPosition:
    """Reports a stationary device at `lat` and `lon`, in WGS 84 degrees."""

    lat: float
    lon: float

    def read(self) -> dict[str, float]:
        return {"lat": self.lat, "lon": self.lon, "accuracy_m": 3.0, "speed_mps": 0.0}


@dataclass(frozen=True)
class Gpsd:
    """Waits up to `timeout_s` for a new fix, so a lost signal never repeats a stale position."""

    host: str = "127.0.0.1"
    port: int = GPSD_PORT
    timeout_s: float = 10

    def read(self) -> dict[str, float]:
        deadline = time.monotonic() + self.timeout_s
        with (
            socket.create_connection((self.host, self.port), self.timeout_s) as connection,
            connection.makefile("rb") as lines,
        ):
            connection.sendall(b'?WATCH={"enable":true,"json":true};\n')
            while time.monotonic() < deadline and (line := lines.readline(65_536)):
                try:
                    report = dict(json.loads(line))
                except ValueError, TypeError:
                    raise OSError(f"{self.host}:{self.port} is not a gpsd server") from None
                if (
                    report.get("class") == "TPV"
                    and report.get("mode", 0) >= MODE_2D_FIX
                    and "lat" in report
                ):
                    return {
                        name: report[gpsd_name]
                        for gpsd_name, name in FIELD_NAMES.items()
                        if gpsd_name in report
                    }
        raise OSError("the receiver has no fix")
