"""The residence record, and the matching of devices' positions against their residences.

`poi.residential` finds the residences. No public result may reveal their locations.
"""

import numpy as np
from numpy.typing import NDArray
lazy from scipy.spatial import KDTree

from stream_processor.analytics.geo.cartesian import convert_to_cartesian
from stream_processor.analytics.geo.distance import compute_haversine_m
from stream_processor.analytics.kernels import compile_kernel
from stream_processor.model.arrays import FloatArray, IntArray
from stream_processor.model.records import E7, RecordArray

RESIDENCE_RADIUS_M = 60.0
# A possible residence is a long stay of a device whose residence is not known yet.
NO_RESIDENCE, POSSIBLE_RESIDENCE, KNOWN_RESIDENCE = range(3)

type ResidenceArray = RecordArray  # sorted by device
RESIDENCE_DTYPE = np.dtype(
    [
        ("device", "<u8"),
        ("lat_e7", "<i4"),
        ("lon_e7", "<i4"),
        ("status", "u1"),
    ]
)
NO_RESIDENCES: ResidenceArray = np.empty(0, RESIDENCE_DTYPE)


def match_residences(
    device_keys: NDArray[np.uint64], lat: FloatArray, lon: FloatArray, residences: ResidenceArray
) -> IntArray:
    """Return the highest status of each device's residences within `RESIDENCE_RADIUS_M`."""
    owners = np.ascontiguousarray(residences["device"])
    bounds = np.stack([owners.searchsorted(device_keys, side) for side in ("left", "right")])
    return _match_positions(np.stack([lat, lon]), bounds, np.ascontiguousarray(residences))


def find_nearby_pairs(
    lat: FloatArray, lon: FloatArray, residences: ResidenceArray, radius_m: float
) -> tuple[IntArray, IntArray]:
    """Return the indices of each pair of a position and a residence within `radius_m`."""
    if not len(lat) or not len(residences):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    residence_points = convert_to_cartesian(residences["lat_e7"] / E7, residences["lon_e7"] / E7)
    pairs = KDTree(convert_to_cartesian(lat, lon)).sparse_distance_matrix(
        KDTree(residence_points), radius_m, output_type="ndarray"
    )
    return pairs["i"], pairs["j"]


def count_residents(lat: FloatArray, lon: FloatArray, residences: ResidenceArray) -> IntArray:
    """Return the number of devices with a known residence near each position."""
    residences = residences[residences["status"] == KNOWN_RESIDENCE]
    rows, residence_rows = find_nearby_pairs(lat, lon, residences, RESIDENCE_RADIUS_M)
    pairs = np.unique(np.stack([rows, residences["device"][residence_rows].view(np.int64)]), axis=1)
    return np.bincount(pairs[0], minlength=len(lat))


@compile_kernel
def _match_positions(
    positions: FloatArray, bounds: IntArray, residences: ResidenceArray
) -> IntArray:
    statuses = np.full(positions.shape[1], NO_RESIDENCE, np.int64)
    for row in range(len(statuses)):
        for residence in residences[bounds[0, row] : bounds[1, row]]:
            lat, lon = residence["lat_e7"] / E7, residence["lon_e7"] / E7
            distance_m = compute_haversine_m(lat, lon, positions[0, row], positions[1, row])
            if distance_m <= RESIDENCE_RADIUS_M:
                statuses[row] = max(statuses[row], residence["status"])
    return statuses
