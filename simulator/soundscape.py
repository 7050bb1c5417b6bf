"""The true outdoor level: a background, the traffic on the streets and point sources.

Energies are summed. A point source's energy falls with the square of the distance.
Traffic depends on the hour of the day, and the whole field fluctuates by about 1 dB.
"""

import math
from collections.abc import Sequence

import numpy as np

from simulator.city import City
from simulator.geometry import FloatArray, PointArray
from simulator.plan import NoiseSource
from simulator.venue_types import VENUE_TYPES

BACKGROUND_DB = 47.0
TRAFFIC_HOURS = (0, 3, 5, 8, 11, 15, 18, 21, 24)
TRAFFIC_DB = (-7, -11, -8, 1, -1, -1, 1, -3, -7)
CROWD_SIZE_M = 30.0
INAUDIBLE_DB = 32.0


def _to_energy(level_db: float) -> float:
    return float(10 ** (level_db / 10))


class Soundscape:
    """The outdoor noise field of a city."""

    def __init__(self, city: City, sources: Sequence[NoiseSource]) -> None:
        self._streets = city.streets
        self.sources = [*_build_crowd_sources(city), *sources]
        self._positions = city.projection.to_points(
            [source.lat for source in self.sources], [source.lon for source in self.sources]
        )

    def compute_level_db(
        self, points: PointArray, time_s: FloatArray, hour: FloatArray
    ) -> FloatArray:
        """Return the level at each of `points`, at its Unix time `time_s` and local `hour`."""
        roads = self._streets.compute_traffic_energy(points, time_s)
        traffic = 10 ** (np.interp(hour, TRAFFIC_HOURS, TRAFFIC_DB) / 10)
        energy = traffic * (_to_energy(BACKGROUND_DB) + roads)

        # With the points sorted by easting, those in a source's range form one slice.
        order = np.argsort(points.real)
        east = points.real[order]
        for source, position in zip(self.sources, self._positions, strict=True):
            power = _to_energy(source.level_db) * (10**2 + source.size_m**2)
            audible_radius_m = math.sqrt(power / _to_energy(INAUDIBLE_DB))
            first, last = east.searchsorted(
                [position.real - audible_radius_m, position.real + audible_radius_m]
            )
            rows = order[first:last]
            rows = rows[np.abs(points.imag[rows] - position.imag) < audible_radius_m]
            received_energy = power / (np.abs(points[rows] - position) ** 2 + source.size_m**2)
            is_active = source.is_daily_period(hour[rows]) & source.is_active(time_s[rows])
            energy[rows] += is_active * np.maximum(received_energy - _to_energy(INAUDIBLE_DB), 0)

        fluctuation_db = np.sin(time_s / 610 + points.real / 310) + np.sin(
            time_s / 1370 + points.imag / 430
        )
        return np.asarray(10 * np.log10(energy) + 0.6 * fluctuation_db)


def _build_crowd_sources(city: City) -> list[NoiseSource]:
    """Return a source for each open-air venue, active from its first to its last visitor."""
    lat, lon = city.projection.to_degrees(city.position[: city.venue_count])
    return [
        NoiseSource.model_construct(
            lat=lat[venue],
            lon=lon[venue],
            level_db=city.level_db[venue],
            size_m=CROWD_SIZE_M,
            from_hour=kind.arrivals_h[0] - 0.5,
            to_hour=(kind.arrivals_h[1] + 2) % 24,
        )
        for venue in range(city.venue_count)
        if venue not in city.concerts and (kind := VENUE_TYPES[city.kind[venue]]).is_open_air
    ] + [
        NoiseSource(**concert.model_dump(), size_m=CROWD_SIZE_M)
        for concert in city.concerts.values()
    ]
