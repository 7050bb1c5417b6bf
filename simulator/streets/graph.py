"""A network of arbitrary streets, such as an OpenStreetMap extract's, with road closures.

Lines that share a vertex are connected, and one-way rules are ignored. Traffic is rasterized and
convolved with the traffic kernel. A closure takes vehicles and their noise off its edges, and adds
that noise to the shortest detour.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import shapely
from scipy.ndimage import map_coordinates
from scipy.signal import fftconvolve
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree

from edge_agent.errors import HubbubError
from simulator.geometry import (
    BoolArray,
    FloatArray,
    IntArray,
    LocalProjection,
    PointArray,
    from_coordinates,
    to_coordinates,
)
from simulator.plan import RoadClosure
from simulator.streets.network import (
    AUDIBLE_DISTANCE_M,
    HIGHWAY_DB,
    Router,
    StreetLines,
    Trips,
    build_traffic_kernel,
)
from simulator.streets.route_trees import RouteTrees, select_hubs

MAX_EDGE_M = 25.0
MIN_SETBACK_M, MAX_SETBACK_M = 10.0, 80.0
MIN_RASTER_STEP_M, MAX_RASTER_CELLS = 4.0, 4_000_000
MAIN_ROAD_DB = HIGHWAY_DB["tertiary"]
# Multiples of an edge's length. They are finite, so that every place remains reachable.
SIDE_STREET_COST, FORBIDDEN_COST, CLOSED_COST = 1.6, 20.0, 1000.0

type ClosureSet = tuple[int, ...]  # the indices of the closures that are in force


class GraphNetwork:
    """The `StreetNetwork` of the `streets` within AUDIBLE_DISTANCE_M of the projected `outline`.

    Raises:
        HubbubError: No walkable street is near `outline`, or a closure matches no road.
    """

    def __init__(
        self,
        streets: StreetLines,
        outline: shapely.Geometry,
        projection: LocalProjection,
        closures: Sequence[RoadClosure] = (),
    ) -> None:
        extent = outline.convex_hull.buffer(AUDIBLE_DISTANCE_M)
        parts, rows = shapely.get_parts(
            shapely.clip_by_rect(streets.lines, *extent.bounds), return_index=True
        )
        is_kept = shapely.intersects(parts, extent) & (shapely.length(parts) > 0)
        self._streets = StreetLines(parts[is_kept], streets.attributes[rows[is_kept]])
        if not self._streets.attributes["is_walkable"].any():
            raise HubbubError("osm_path has no walkable street in the simulated area")
        self._build_edges()
        self._closures = closures
        self._closed_edges = [
            self._find_closed_edges(closure, index, projection)
            for index, closure in enumerate(closures)
        ]
        self._get_raster = cache(self._rasterize_traffic)

        coordinates = to_coordinates(self.vertices)
        self._raster_origin = coordinates.min(axis=0) - AUDIBLE_DISTANCE_M
        size_m = np.ptp(coordinates, axis=0) + 2 * AUDIBLE_DISTANCE_M
        self._raster_step_m = max(MIN_RASTER_STEP_M, math.sqrt(size_m.prod() / MAX_RASTER_CELLS))
        self._raster_shape = tuple((size_m / self._raster_step_m).astype(int))

    def get_lines(self) -> StreetLines:
        return self._streets

    def select_plots(self, plots: PointArray) -> PointArray:
        roads = KDTree(to_coordinates(self.vertices[self._edges[self._is_road]].mean(axis=1)))
        is_clear = roads.query(to_coordinates(plots))[0] >= MIN_SETBACK_M
        has_access = np.abs(self.vertices[self.find_access(plots)] - plots) <= MAX_SETBACK_M
        return np.asarray(plots[is_clear & has_access])

    def build_router(self, places: PointArray, venue_count: int) -> Router:
        return _GraphRouter(self, places, venue_count)

    def compute_traffic_energy(self, points: PointArray, time_s: FloatArray) -> FloatArray:
        energy = np.zeros(len(points))
        for closure_set, rows in self.group_by_closures(time_s):
            indices = (to_coordinates(points[rows]) - self._raster_origin) / self._raster_step_m
            energy[rows] = map_coordinates(self._get_raster(closure_set), indices.T, order=1)
        return energy

    def find_access(self, points: PointArray) -> IntArray:
        """Return the nearest vertex to each of `points` that is walkable and connected."""
        return np.asarray(self._access_vertices[self._access_tree.query(to_coordinates(points))[1]])

    def group_by_closures(self, time_s: FloatArray) -> Iterator[tuple[ClosureSet, BoolArray]]:
        """Yield each set of closures that is in force at any of `time_s`, with its rows."""
        if not self._closures:
            yield (), np.full(len(time_s), True)
            return
        is_closed = np.array([closure.is_active(time_s) for closure in self._closures]).T
        patterns, pattern_indices = np.unique(is_closed, axis=0, return_inverse=True)
        for index, pattern in enumerate(patterns):
            yield tuple(np.flatnonzero(pattern).tolist()), pattern_indices == index

    def build_cost_matrix(self, is_driving: bool, closure_set: ClosureSet) -> csr_array:
        """Return the graph with the edges' costs for vehicles, or for walkers and cyclists."""
        if is_driving:
            is_class = [self._merge_closures(closure_set), self._is_main_road, self._is_road]
            factors = np.select(is_class, [CLOSED_COST, 1, SIDE_STREET_COST], FORBIDDEN_COST)
        else:
            factors = np.where(self._is_walkable, 1, FORBIDDEN_COST)
        shape = len(self.vertices), len(self.vertices)
        return csr_array((self._lengths_m * factors, tuple(self._edges.T)), shape)

    def _build_edges(self) -> None:
        lines, attributes = self._streets
        coordinates, line_indices = shapely.get_coordinates(
            shapely.segmentize(lines, MAX_EDGE_M), return_index=True
        )
        self.vertices, indices = np.unique(
            from_coordinates(coordinates).round(2), return_inverse=True
        )
        is_edge = (np.diff(line_indices) == 0) & (np.diff(indices) != 0)
        edges = np.sort(np.column_stack([indices[:-1], indices[1:]])[is_edge])
        _, first_rows = np.unique(edges @ [len(self.vertices), 1], return_index=True)
        self._edges, self._edge_lines = edges[first_rows], line_indices[1:][is_edge][first_rows]
        self._lengths_m = np.abs(np.diff(self.vertices[self._edges])[:, 0])

        highways = attributes["highway"].str.strip_suffix("_link")
        class_db = highways.replace_strict(HIGHWAY_DB, default=0.0).to_numpy()[self._edge_lines]
        self._is_road, self._is_main_road = class_db > 0, class_db >= MAIN_ROAD_DB
        self._is_walkable = attributes["is_walkable"].to_numpy()[self._edge_lines]
        self._energy = 10 ** (attributes["traffic_db"].to_numpy()[self._edge_lines] / 10)

        _, components = connected_components(self.build_cost_matrix(False, ()), directed=False)
        walkable = np.unique(self._edges[self._is_walkable])
        largest = np.bincount(components[walkable]).argmax()
        self._access_vertices = walkable[components[walkable] == largest]
        self._access_tree = KDTree(to_coordinates(self.vertices[self._access_vertices]))

    def _find_closed_edges(
        self, closure: RoadClosure, index: int, projection: LocalProjection
    ) -> BoolArray:
        midpoints = self.vertices[self._edges].mean(axis=1)
        distance_m = np.abs(midpoints - projection.to_points(closure.lat, closure.lon))
        is_closed = self._is_road & (distance_m <= closure.radius_m)
        if closure.street:
            names = self._streets.attributes["name"].str.to_lowercase()
            is_closed &= names.eq_missing(closure.street.lower()).to_numpy()[self._edge_lines]
        if not is_closed.any():
            name = f" named {closure.street!r}" if closure.street else ""
            raise HubbubError(
                f"closures[{index}]: there is no road{name} within {closure.radius_m:g} m of "
                f"{closure.lat:.5f},{closure.lon:.5f}"
            )
        return np.asarray(is_closed)

    def _merge_closures(self, closure_set: ClosureSet) -> BoolArray:
        is_closed = np.full(len(self._edges), False)
        for index in closure_set:
            is_closed |= self._closed_edges[index]
        return is_closed

    def _find_detour(self, is_closed: BoolArray, closure_set: ClosureSet) -> BoolArray:
        """Return the edges of the best route between the two ends of the edges `is_closed`."""
        closed_vertices = np.unique(self._edges[is_closed])
        positions = self.vertices[closed_vertices]
        start = np.abs(positions - positions.mean()).argmax()
        route = [closed_vertices[np.abs(positions - positions[start]).argmax()]]
        _, predecessors = dijkstra(
            self.build_cost_matrix(True, closure_set),
            directed=False,
            indices=closed_vertices[start],
            return_predecessors=True,
        )
        while predecessors[route[-1]] >= 0:
            route.append(predecessors[route[-1]])
        return np.asarray(np.isin(self._edges, route).all(axis=1) & self._is_road)

    def _rasterize_traffic(self, closure_set: ClosureSet) -> FloatArray:
        energy = self._energy.copy()
        for index in closure_set:
            is_closed = self._closed_edges[index]
            energy[self._find_detour(is_closed, closure_set)] += self._energy[is_closed].mean()
        energy[self._merge_closures(closure_set)] = 0

        step_m = self._raster_step_m
        point_count = math.ceil(2 * MAX_EDGE_M / step_m)
        ends = self.vertices[self._edges]
        points = ends[:, :1] + np.diff(ends) * (np.arange(point_count) + 0.5) / point_count
        indices = np.rint((to_coordinates(points.ravel()) - self._raster_origin) / step_m)
        emission = np.zeros(self._raster_shape)
        weights = energy * self._lengths_m / (step_m * point_count)
        np.add.at(emission, tuple(indices.astype(int).T), weights.repeat(point_count))
        return np.asarray(fftconvolve(emission, build_traffic_kernel(step_m), "same").clip(0))


class _GraphRouter:
    """Routes along the shortest-path tree of each trip's venue. Trees are built on first use."""

    def __init__(self, network: GraphNetwork, places: PointArray, venue_count: int) -> None:
        self._network, self._places, self._venue_count = network, places, venue_count
        self._access = network.find_access(places)
        self._hubs, self._venue_hubs = select_hubs(network.vertices, self._access[:venue_count])
        self._get_trees = cache(self._build_trees)

    def compute_length_m(self, trips: Trips) -> FloatArray:
        length_m = np.zeros(len(trips.origin))
        for trees, hubs, rows in self._group_trips(trips):
            for places in (trips.origin[rows], trips.destination[rows]):
                length_m[rows] += trees.compute_length_m(
                    hubs, self._places[places], self._access[places]
                )
        return length_m

    def compute_positions(self, trips: Trips, traveled_m: FloatArray) -> PointArray:
        position = np.zeros(len(traveled_m), np.complex128)
        for trees, hubs, rows in self._group_trips(trips):
            origin, destination = trips.origin[rows], trips.destination[rows]
            to_hub_m = trees.compute_length_m(hubs, self._places[origin], self._access[origin])
            to_hub_m -= traveled_m[rows]
            places = np.where(to_hub_m > 0, origin, destination)
            position[rows] = trees.compute_positions(
                hubs, self._places[places], self._access[places], np.abs(to_hub_m)
            )
        return position

    def _group_trips(self, trips: Trips) -> Iterator[tuple[RouteTrees, IntArray, BoolArray]]:
        venues = np.where(trips.destination < self._venue_count, trips.destination, trips.origin)
        groups = [(False, (), ~trips.is_driving)] + [
            (True, closure_set, rows & trips.is_driving)
            for closure_set, rows in self._network.group_by_closures(trips.departure_s)
        ]
        for is_driving, closure_set, rows in groups:
            if rows.any():
                yield self._get_trees(is_driving, closure_set), self._venue_hubs[venues[rows]], rows

    def _build_trees(self, is_driving: bool, closure_set: ClosureSet) -> RouteTrees:
        costs = self._network.build_cost_matrix(is_driving, closure_set)
        return RouteTrees(self._network.vertices, costs, self._hubs)
