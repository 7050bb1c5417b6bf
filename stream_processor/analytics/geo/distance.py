"""Distance kernels on a sphere with the papers' Earth radius. Other kernels can call them."""

import math

from stream_processor.analytics.kernels import compile_kernel
from stream_processor.model.earth import EARTH_RADIUS_M


@compile_kernel
def compute_haversine_m(lat1: float, lon1: float, lat2: float, lon2: float) -> float:
    """Return the great-circle distance in meters between two positions in degrees."""
    lat_term = math.sin(math.radians(lat2 - lat1) / 2)
    lon_term = math.sin(math.radians(lon2 - lon1) / 2)
    lon_scale = math.cos(math.radians(lat1)) * math.cos(math.radians(lat2))
    return (
        2 * EARTH_RADIUS_M * math.asin(min(1.0, math.sqrt(lat_term**2 + lon_scale * lon_term**2)))
    )


@compile_kernel
def wrap_degrees(lon: float) -> float:
    """Wrap a longitude, or a difference of two, to the range from -180 to 180 degrees."""
    if lon > 180:
        return lon - 360
    return lon + 360 if lon < -180 else lon
