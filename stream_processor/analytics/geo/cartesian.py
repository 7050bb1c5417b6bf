"""Earth-centered coordinates, in which short distances are Euclidean anywhere on the sphere."""

import numpy as np

from stream_processor.model.arrays import FloatArray
from stream_processor.model.earth import EARTH_RADIUS_M


def convert_to_cartesian(lat: FloatArray, lon: FloatArray) -> FloatArray:
    """Return one row of x, y and z in meters for each position in degrees."""
    lat_rad, lon_rad = np.radians(lat), np.radians(lon)
    axes = np.cos(lat_rad) * np.cos(lon_rad), np.cos(lat_rad) * np.sin(lon_rad), np.sin(lat_rad)
    return np.asarray(EARTH_RADIUS_M * np.column_stack(axes))
