"""The interface of a street network, and the traffic model that every network shares."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl
import shapely
from numpy.typing import NDArray

from simulator.geometry import (
    BoolArray,
    FloatArray,
    IntArray,
    LocalProjection,
    PointArray,
    to_coordinates,
)
from simulator.plan import Street

# The typical daytime level on the center line. Other classes carry no motor traffic.
HIGHWAY_DB = {
    "motorway": 77.0,
    "trunk": 74.0,
    "primary": 71.0,
    "secondary": 67.0,
    "tertiary": 63.0,
    "busway": 60.0,
    "unclassified": 57.0,
    "residential": 54.0,
    "living_street": 49.0,
    "service": 47.0,
}
STREET_DEVIATION_DB = 2.0  # the standard deviation of a street about its class's level
CARRIAGEWAY_HALF_WIDTH_M = 10.0
SHIELDING_DISTANCE_M = 120.0  # over which buildings reduce the energy by a factor of e
AUDIBLE_DISTANCE_M = 600.0


class StreetLines(NamedTuple):
    """Projected shapely `lines`, and a row of `attributes` for each.

    The columns are `way`, `name`, `highway`, `is_walkable` and `traffic_db` (-inf for none).
    """

    lines: NDArray[np.object_]
    attributes: pl.DataFrame


class Trips(NamedTuple):
    """Trips between places, by index. At least one end of each is a venue."""

    origin: IntArray
    destination: IntArray
    is_driving: BoolArray
    departure_s: FloatArray


class Router(Protocol):
    """The routes between a city's places."""

    def compute_length_m(self, trips: Trips) -> FloatArray:
        """Return the length of each trip's route."""

    def compute_positions(self, trips: Trips, traveled_m: FloatArray) -> PointArray:
        """Return the position after `traveled_m` along each trip's route."""


class StreetNetwork(Protocol):
    """A city's streets."""

    def get_lines(self) -> StreetLines:
        """Return the streets in and around the city."""

    def select_plots(self, plots: PointArray) -> PointArray:
        """Return positions for buildings, beside the streets, from the candidates `plots`."""

    def build_router(self, places: PointArray, venue_count: int) -> Router:
        """Return the router between `places`, of which the first `venue_count` are venues."""

    def compute_traffic_energy(self, points: PointArray, time_s: FloatArray) -> FloatArray:
        """Return the energy of daytime traffic at `points`, on the streets open at `time_s`."""


def build_traffic_kernel(step_m: float) -> FloatArray:
    """Return the energy around `step_m` meters of street, on a square grid of `step_m`.

    It is scaled so that a long, straight street has an energy of 1 on its center line.
    """
    radius = int(AUDIBLE_DISTANCE_M / step_m)
    offsets_m = step_m * np.arange(-radius, radius + 1)
    distance_m = np.hypot(offsets_m, offsets_m[:, None])
    kernel = np.exp(-distance_m / SHIELDING_DISTANCE_M) / (
        distance_m**2 + CARRIAGEWAY_HALF_WIDTH_M**2
    )
    return np.asarray(kernel / kernel[radius].sum())


def project_streets(
    streets: Sequence[Street], projection: LocalProjection, rng: np.random.Generator
) -> StreetLines:
    """Project `streets`, and draw their traffic. Ways with the same name deviate together."""
    points = projection.to_points(
        np.concatenate([street.lat for street in streets]),
        np.concatenate([street.lon for street in streets]),
    )
    line_indices = np.arange(len(streets)).repeat([len(street.lat) for street in streets])
    _, deviation_indices = np.unique(
        [street.name or f"way {index}" for index, street in enumerate(streets)], return_inverse=True
    )
    class_db = [
        -np.inf
        if street.is_tunnel
        else HIGHWAY_DB.get(street.highway.removesuffix("_link"), -np.inf)
        for street in streets
    ]
    deviation_db = rng.normal(0, STREET_DEVIATION_DB, len(streets))[deviation_indices]
    attributes = pl.DataFrame(
        {
            "way": [street.way or index for index, street in enumerate(streets, 1)],
            "name": pl.Series([street.name for street in streets], dtype=pl.String),
            "highway": [street.highway for street in streets],
            "is_walkable": [street.is_walkable for street in streets],
            "traffic_db": class_db + deviation_db,
        }
    )
    return StreetLines(
        shapely.linestrings(to_coordinates(points), indices=line_indices), attributes
    )
