"""A generated network: a curved grid of residential streets, of which every fifth is a main road.

Routes and traffic have closed forms in the coordinates in which the grid is straight, so their
cost does not grow with the city.
"""

import itertools

import numpy as np
import polars as pl
import shapely

from simulator.geometry import BoolArray, FloatArray, IntArray, PointArray, to_coordinates
from simulator.streets.network import (
    AUDIBLE_DISTANCE_M,
    HIGHWAY_DB,
    STREET_DEVIATION_DB,
    Router,
    StreetLines,
    Trips,
    build_traffic_kernel,
)

BLOCK_M = 120.0
BLOCKS_PER_MAIN_ROAD, BLOCKS_PER_PRIMARY_ROAD = 5, 15
MAIN_ROAD_SPACING_M = BLOCKS_PER_MAIN_ROAD * BLOCK_M
FIRST_ROAD_M = 300.0  # the coordinate of street number 0 on each axis, which is a primary road
MARGIN_M = MAIN_ROAD_SPACING_M / 2 + 1.5 * BLOCK_M  # the furthest that a route leaves the city
SETBACK_M = 8.0
CURVE_AMPLITUDE_M, CURVE_EAST_SCALE_M, CURVE_NORTH_SCALE_M = 45.0, 510.0, 420.0
PROFILE_STEP_M = 4.0
TREE_NAMES = (
    *("Alder", "Beech", "Cedar", "Damson", "Elm", "Fir", "Ginkgo", "Hazel", "Ivy", "Juniper"),
    *("Larch", "Maple", "Nutmeg", "Oak", "Poplar", "Quince", "Rowan", "Spruce", "Teak", "Willow"),
)
STREET_SUFFIXES = ("Avenue", "Street")  # north to south, and east to west


def _straighten_points(points: PointArray) -> PointArray:
    east = points.real - CURVE_AMPLITUDE_M * np.sin(points.imag / CURVE_NORTH_SCALE_M)
    north = points.imag - CURVE_AMPLITUDE_M * np.sin(east / CURVE_EAST_SCALE_M)
    return np.asarray(east + 1j * north)


def _curve_points(points: PointArray) -> PointArray:
    """The inverse of `_straighten_points`."""
    north = points.imag + CURVE_AMPLITUDE_M * np.sin(points.real / CURVE_EAST_SCALE_M)
    east = points.real + CURVE_AMPLITUDE_M * np.sin(north / CURVE_NORTH_SCALE_M)
    return np.asarray(east + 1j * north)


def _snap_to_street(coordinate_m: FloatArray, spacing_m: float = BLOCK_M) -> FloatArray:
    return np.asarray(FIRST_ROAD_M + spacing_m * np.rint((coordinate_m - FIRST_ROAD_M) / spacing_m))


def _classify_streets(numbers: IntArray) -> list[str]:
    is_class = [numbers % BLOCKS_PER_PRIMARY_ROAD == 0, numbers % BLOCKS_PER_MAIN_ROAD == 0]
    return list(map(str, np.select(is_class, ["primary", "secondary"], "residential")))


def _build_street_name(number: int, axis: int) -> str:
    repeat_index, name_index = divmod(number + len(TREE_NAMES) // 2, len(TREE_NAMES))
    name = f"{TREE_NAMES[name_index]} {STREET_SUFFIXES[axis]}"
    side = (("East", "West"), ("North", "South"))[axis][repeat_index < 0]
    return f"{name} {side} {abs(repeat_index)}" if repeat_index else name


class GridNetwork:
    """The generated `StreetNetwork` of a city with the projected `outline`."""

    def __init__(self, outline: shapely.Geometry, rng: np.random.Generator) -> None:
        self._outline = outline
        self._radius_m = np.hypot(*shapely.get_coordinates(outline).T).max()
        half_count = int((self._radius_m + MARGIN_M + FIRST_ROAD_M) / BLOCK_M) + 1
        self._numbers = np.arange(-half_count, half_count + 1)
        self._coordinates_m = FIRST_ROAD_M + BLOCK_M * self._numbers
        self._highways = _classify_streets(self._numbers)
        class_db = np.array([HIGHWAY_DB[highway] for highway in self._highways])
        self._traffic_db = class_db + rng.normal(0, STREET_DEVIATION_DB, (2, len(class_db)))

        # The energy of one axis's parallel streets depends only on the coordinate across them.
        steps_per_block = round(BLOCK_M / PROFILE_STEP_M)
        impulses = np.zeros((2, (len(class_db) - 1) * steps_per_block + 1))
        impulses[:, ::steps_per_block] = 10 ** (self._traffic_db / 10)
        street_profile = build_traffic_kernel(PROFILE_STEP_M).sum(axis=0)
        self._profiles = [np.convolve(row, street_profile) for row in impulses]
        self._profile_coordinates_m = (
            self._coordinates_m[0]
            - AUDIBLE_DISTANCE_M
            + PROFILE_STEP_M * np.arange(len(self._profiles[0]))
        )

    def get_lines(self) -> StreetLines:
        # A route stays within the bounding box of its ends, and turns at the more central corner.
        extent = self._outline.envelope & shapely.Point(0, 0).buffer(self._radius_m)
        crossings = _curve_points(self._coordinates_m[:, None] + 1j * self._coordinates_m)
        is_included = shapely.contains_xy(extent.buffer(MARGIN_M), crossings.real, crossings.imag)
        lines, rows = [], []
        for axis, index in itertools.product(range(2), range(len(self._numbers))):
            vertices = crossings.take(index, axis)[is_included.take(index, axis)]
            if len(vertices) > 1:
                lines.append(shapely.linestrings(to_coordinates(vertices)))
                rows.append(
                    {
                        "way": len(lines),
                        "name": _build_street_name(int(self._numbers[index]), axis),
                        "highway": self._highways[index],
                        "is_walkable": True,
                        "traffic_db": self._traffic_db[axis, index],
                    }
                )
        return StreetLines(np.array(lines), pl.DataFrame(rows))

    def select_plots(self, plots: PointArray) -> PointArray:
        coordinates = _straighten_points(plots).view(float)
        streets = _snap_to_street(coordinates)
        offsets = coordinates - streets
        offsets = np.copysign(np.maximum(np.abs(offsets), SETBACK_M), offsets)
        moved = _curve_points((streets + offsets).view(np.complex128))
        return np.where(shapely.contains_xy(self._outline, moved.real, moved.imag), moved, plots)

    def build_router(self, places: PointArray, venue_count: int) -> Router:
        return _GridRouter(_straighten_points(places))

    def compute_traffic_energy(self, points: PointArray, time_s: FloatArray) -> FloatArray:
        straight = _straighten_points(points)
        avenues, streets = (
            np.interp(coordinate_m, self._profile_coordinates_m, profile)
            for coordinate_m, profile in zip(
                (straight.real, straight.imag), self._profiles, strict=True
            )
        )
        return np.asarray(avenues + streets)


class _GridRouter:
    """Routes with one turn, at the more central corner. Vehicles detour along the main roads."""

    def __init__(self, straightened_places: PointArray) -> None:
        self._places = straightened_places

    def compute_length_m(self, trips: Trips) -> FloatArray:
        along, across, _ = self._build_waypoints(trips)
        return np.asarray((np.abs(np.diff(along, axis=0)) + np.abs(np.diff(across, axis=0))).sum(0))

    def compute_positions(self, trips: Trips, traveled_m: FloatArray) -> PointArray:
        along, across, starts_east = self._build_waypoints(trips)
        waypoints = np.where(starts_east, along + 1j * across, across + 1j * along)
        steps = np.diff(waypoints, axis=0)
        lengths_m = np.abs(steps)
        starts_m = lengths_m.cumsum(axis=0) - lengths_m
        fractions = np.clip((traveled_m - starts_m) / np.maximum(lengths_m, 1e-9), 0, 1)
        return _curve_points(waypoints[0] + (fractions * steps).sum(axis=0))

    def _build_waypoints(self, trips: Trips) -> tuple[FloatArray, FloatArray, BoolArray]:
        """Return coordinates along and across the first street, and whether it runs east or west.

        The coordinates have a row for each waypoint and a column for each trip.
        """
        ends = self._places[np.stack([trips.origin, trips.destination])]
        east, north = ends.real, ends.imag
        starts_east = east[1] ** 2 + north[0] ** 2 < east[0] ** 2 + north[1] ** 2
        along, across = np.where(starts_east, east, north), np.where(starts_east, north, east)
        first_street, last_street = _snap_to_street(across[0]), _snap_to_street(along[1])
        first_turn = np.where(
            trips.is_driving, _snap_to_street(along[0], MAIN_ROAD_SPACING_M), last_street
        )
        second_turn = np.where(
            trips.is_driving, _snap_to_street(across[1], MAIN_ROAD_SPACING_M), first_street
        )
        along_waypoints = [along[0], first_turn, last_street]
        across_waypoints = [first_street, second_turn, across[1]]
        return (
            np.stack([*np.repeat(along_waypoints, 2, axis=0), along[1]]),
            np.stack([across[0], *np.repeat(across_waypoints, 2, axis=0)]),
            starts_east,
        )
