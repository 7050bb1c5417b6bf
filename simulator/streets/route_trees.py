"""Shortest-path trees, on which the routes of many trips are followed at once.

Each tree is rooted at a hub, and a trip runs from its origin to a hub and on to its destination.
Every venue is a hub, which gives shortest routes, unless the trees would exceed MAX_TREE_ENTRIES.
Nearby venues then share a hub.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from simulator.geometry import FloatArray, IntArray, PointArray

MAX_TREE_ENTRIES = 20_000_000  # hubs times vertices, at 8 bytes each


def select_hubs(vertices: PointArray, venue_vertices: IntArray) -> tuple[IntArray, IntArray]:
    """Return the hubs' vertices, by farthest-point sampling, and the index of each venue's hub."""
    positions = vertices[venue_vertices]
    distance_m, venue_hubs = np.full(len(positions), np.inf), np.zeros(len(positions), np.int64)
    hubs: list[int] = []
    while distance_m.any() and len(hubs) < max(MAX_TREE_ENTRIES // len(vertices), 1):
        venue = distance_m.argmax()
        hub_distance_m = np.abs(positions - positions[venue])
        venue_hubs[hub_distance_m < distance_m] = len(hubs)
        distance_m = np.minimum(distance_m, hub_distance_m)
        hubs.append(venue_vertices[venue])
    return np.array(hubs), venue_hubs


class RouteTrees:
    """For each hub and vertex: the next vertex on the cheapest route to the hub, and its length.

    A route starts at a position off the network, and joins it at that position's `access` vertex.
    """

    def __init__(self, vertices: PointArray, costs: csr_array, hubs: IntArray) -> None:
        self._vertices = vertices
        self._parents = np.empty((len(hubs), len(vertices)), np.int32)
        self._lengths_m = np.empty(self._parents.shape, np.float32)
        for index, hub in enumerate(hubs):
            _, parents = dijkstra(costs, directed=False, indices=hub, return_predecessors=True)
            ancestors = np.where(parents < 0, np.arange(len(vertices)), parents)
            self._parents[index] = ancestors
            # Pointer jumping: each pass doubles the number of edges that a length covers.
            length_m = np.abs(vertices - vertices[ancestors])
            while (ancestor_length_m := length_m[ancestors]).any():
                length_m, ancestors = length_m + ancestor_length_m, ancestors[ancestors]
            self._lengths_m[index] = length_m

    def compute_length_m(self, hubs: IntArray, starts: PointArray, access: IntArray) -> FloatArray:
        """Return the length of the route from each of `starts` to its hub."""
        return np.asarray(np.abs(self._vertices[access] - starts) + self._lengths_m[hubs, access])

    def compute_positions(
        self, hubs: IntArray, starts: PointArray, access: IntArray, to_hub_m: FloatArray
    ) -> PointArray:
        """Return the position `to_hub_m` before the hub, on the route from each of `starts`."""
        passed, ahead = starts.copy(), access.copy()
        rows = np.arange(len(starts))
        while len(rows := rows[self._lengths_m[hubs[rows], ahead[rows]] > to_hub_m[rows]]):
            passed[rows] = self._vertices[ahead[rows]]
            ahead[rows] = self._parents[hubs[rows], ahead[rows]]
        edge = passed - self._vertices[ahead]
        fraction = (to_hub_m - self._lengths_m[hubs, ahead]) / np.maximum(np.abs(edge), 1e-9)
        return np.asarray(self._vertices[ahead] + np.minimum(fraction, 1) * edge)
