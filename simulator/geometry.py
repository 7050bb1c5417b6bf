"""The simulator's plane. A position is a complex number: east + i * north, in meters."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

PointArray = NDArray[np.complex128]
FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]

METERS_PER_DEGREE = 6_371_000 * math.pi / 180


@dataclass(frozen=True)
class LocalProjection:
    """An equirectangular projection around the center `lat`, `lon`."""

    lat: float
    lon: float

    def to_points(self, lat: ArrayLike, lon: ArrayLike) -> PointArray:
        east = _wrap_longitude(np.asarray(lon, float) - self.lon) * math.cos(math.radians(self.lat))
        return np.asarray((east + 1j * (np.asarray(lat, float) - self.lat)) * METERS_PER_DEGREE)

    def to_degrees(self, points: PointArray) -> tuple[FloatArray, FloatArray]:
        east = points.real / math.cos(math.radians(self.lat)) / METERS_PER_DEGREE
        lat = self.lat + points.imag / METERS_PER_DEGREE
        return lat.round(6), _wrap_longitude(self.lon + east).round(6)


def _wrap_longitude(lon: FloatArray) -> FloatArray:
    return (lon + 180) % 360 - 180


def to_coordinates(points: PointArray) -> FloatArray:
    """Return `points` as rows of east and north, which shapely and SciPy take."""
    return np.stack([points.real, points.imag], axis=-1)


def from_coordinates(coordinates: FloatArray) -> PointArray:
    """Return rows of east and north as points."""
    return np.asarray(coordinates[..., 0] + 1j * coordinates[..., 1])


def draw_normal_points(rng: np.random.Generator, count: int) -> PointArray:
    """Draw `count` points from a standard normal distribution on each axis."""
    return rng.standard_normal(2 * count).view(np.complex128)
