"""A local equirectangular projection. A point is a complex number: east + i * north, in meters."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream_processor.model.arrays import FloatArray
from stream_processor.model.earth import METERS_PER_DEGREE

PointArray = NDArray[np.complex128]


def _wrap_longitude(lon: FloatArray) -> FloatArray:
    return (lon + 180) % 360 - 180


def project_to_meters(
    lat: ArrayLike, lon: ArrayLike, origin_lat: ArrayLike, origin_lon: ArrayLike
) -> PointArray:
    """Project positions in degrees to points relative to the origin. The arguments broadcast."""
    east = _wrap_longitude(np.subtract(lon, origin_lon)) * np.cos(np.radians(origin_lat))
    return np.asarray((east + 1j * np.subtract(lat, origin_lat)) * METERS_PER_DEGREE)


def project_to_degrees(
    points: PointArray, origin_lat: ArrayLike, origin_lon: ArrayLike
) -> tuple[FloatArray, FloatArray]:
    """Return the latitudes and longitudes of `points`, which are relative to the origin."""
    east = points.real / METERS_PER_DEGREE / np.cos(np.radians(origin_lat))
    return np.add(origin_lat, points.imag / METERS_PER_DEGREE), _wrap_longitude(
        np.add(origin_lon, east)
    )
