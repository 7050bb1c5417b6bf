"""A POI's center and outline, which show only the mean and covariance of its visits."""

import math

import numpy as np

from stream_processor.analytics.kernels import compile_kernel
from stream_processor.analytics.poi.visits import VisitArray, VisitRecord
from stream_processor.model.arrays import FloatArray, IntArray
from stream_processor.model.earth import EARTH_RADIUS_M, METERS_PER_DEGREE

OUTLINE_VERTICES = 12
MIN_SPREAD_M = 5.0  # It is added to the spread, so that an outline never shrinks to a point.


@compile_kernel
def compute_geometry(
    visits: VisitArray, slots: IntArray, weights: FloatArray
) -> tuple[float, float, float, FloatArray]:
    """Return `lat`, `lon`, `radius_m` and an `outline` of two standard deviations."""
    vectors, x, y, z, total_weight = np.empty((len(slots), 3)), 0.0, 0.0, 0.0, 0.0
    for index, slot in enumerate(slots):
        visit: VisitRecord = visits[slot]
        lat_rad, lon_rad = math.radians(visit.lat), math.radians(visit.lon)
        equatorial_radius = math.cos(lat_rad)
        a = equatorial_radius * math.cos(lon_rad)
        b = equatorial_radius * math.sin(lon_rad)
        c = math.sin(lat_rad)
        vectors[index, 0], vectors[index, 1], vectors[index, 2] = a, b, c
        x, y, z = x + weights[index] * a, y + weights[index] * b, z + weights[index] * c
        total_weight += weights[index]
    lat_rad, lon_rad = math.atan2(z, math.hypot(x, y)), math.atan2(y, x)
    lat, lon = math.degrees(lat_rad), math.degrees(lon_rad)

    cos_lat, sin_lat = math.cos(lat_rad), math.sin(lat_rad)
    cos_lon, sin_lon = math.cos(lon_rad), math.sin(lon_rad)
    xx, xy, yy = MIN_SPREAD_M**2, 0.0, MIN_SPREAD_M**2
    for index in range(len(slots)):
        a, b, c = vectors[index, 0], vectors[index, 1], vectors[index, 2]
        x = b * cos_lon - a * sin_lon
        y = c * cos_lat - (a * cos_lon + b * sin_lon) * sin_lat
        scaled_weight = weights[index] / total_weight * EARTH_RADIUS_M**2
        xx = xx + scaled_weight * x * x
        xy = xy + scaled_weight * x * y
        yy = yy + scaled_weight * y * y
    radius_m = np.rint(2 * math.sqrt((xx + yy) / 2 + math.hypot((xx - yy) / 2, xy)))

    cholesky_xx = math.sqrt(xx)
    cholesky_yx = xy / math.sqrt(xx)
    cholesky_yy = math.sqrt(yy - xy * xy / xx)
    outline = np.empty((OUTLINE_VERTICES + 1, 2))
    for vertex in range(OUTLINE_VERTICES + 1):
        angle = 2 * math.pi * (vertex % OUTLINE_VERTICES) / OUTLINE_VERTICES
        x = 2 * cholesky_xx * math.cos(angle) / METERS_PER_DEGREE / cos_lat
        y = 2 * (cholesky_yx * math.cos(angle) + cholesky_yy * math.sin(angle)) / METERS_PER_DEGREE
        outline[vertex, 0] = round(lon + min(max(x, -180.0), 180.0), 6)
        outline[vertex, 1] = round(min(max(lat + y, -90.0), 90.0), 6)
    return round(lat, 6), round(lon, 6), radius_m, outline
