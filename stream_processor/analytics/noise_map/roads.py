"""The street network as segments and points, and the traffic noise that roads predict there.

A road is a line of sources. Their energy falls with the square of the distance, and by a further
factor for the buildings in between. Each road class has a default level, which the fit corrects.
"""

import functools
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray
lazy import shapely
lazy from scipy.spatial import KDTree

from stream_processor.analytics.geo.cartesian import convert_to_cartesian
from stream_processor.analytics.geo.projection import project_to_degrees, project_to_meters
from stream_processor.analytics.noise.filters import compute_h3_cells
from stream_processor.analytics.noise_map.grid import (
    compute_spot_centers,
    compute_spots,
)
from stream_processor.analytics.noise_map.runs import CellIndex, sort_by_keys, sum_by_index
from stream_processor.model.arrays import FloatArray, IntArray
from stream_processor.model.osm import OsmExtract

# The default daytime level at the curb of each class, and the `highway` values that belong to it.
ROAD_CLASSES = (
    (76.0, ("motorway", "trunk")),
    (72.0, ("primary",)),
    (69.0, ("secondary",)),
    (65.0, ("tertiary",)),
    (58.0, ("unclassified", "residential", "busway")),
    (53.0, ("living_street", "service")),
)
BACKGROUND_DB = 53.0
SOURCE_COUNT = len(ROAD_CLASSES) + 1  # the background is the last source
CURB_DISTANCE_M, SCREENING_LENGTH_M = 7.0, 100.0
INAUDIBLE_DB = 25.0  # one point of a road is ignored where it contributes less

MAX_SEGMENT_M, MAX_POINT_SPACING_M = 100.0, 12.5
MAX_SNAP_DISTANCE_M = 100.0
POINTS_PER_QUERY = 20_000


@dataclass(frozen=True, eq=False)
class StreetNetwork:
    """Points along all streets, sorted by cell, and the `segments` that they belong to.

    Attributes:
        segments: The columns `street`, `name`, `lat`, `lon`, `path_lat` and `path_lon`.
        source_energy: For each point, the default energy from each of `SOURCE_COUNT` sources.
        walkable_m: The length of walkable street that each point represents.
    """

    segments: pl.DataFrame
    segment_indices: IntArray
    cells: NDArray[np.uint64]
    spots: IntArray
    walkable_m: FloatArray
    source_energy: FloatArray
    cell_index: CellIndex
    tree: KDTree

    @functools.cached_property
    def _typical_energy(self) -> FloatArray:
        return np.asarray(np.median(self.source_energy, axis=0))

    def find_source_energy(self, spots: IntArray) -> FloatArray:
        """Return the nearest point's `source_energy`, or a typical one outside the network."""
        positions_m = convert_to_cartesian(*compute_spot_centers(spots))
        distances_m, indices = self.tree.query(
            positions_m, distance_upper_bound=MAX_SNAP_DISTANCE_M
        )
        energy = self.source_energy.take(indices, axis=0, mode="clip")
        energy[np.isinf(distances_m)] = self._typical_energy
        return np.asarray(energy)


def compute_road_levels_db(source_energy: FloatArray, gains_db: FloatArray) -> FloatArray:
    """Return the level of each row of `source_energy`, with `gains_db` added to its sources."""
    return np.asarray(10 * np.log10((source_energy * 10 ** (gains_db / 10)).sum(axis=1)))


@functools.lru_cache(2)
def build_street_network(extract: OsmExtract, h3_resolution: int) -> StreetNetwork:
    """Split the streets of `extract` that are above ground. It blocks for seconds on a city."""
    streets = extract.streets.filter(~pl.col("is_tunnel"))
    vertices = streets.select("lat", "lon").with_row_index("street").explode("lat", "lon")
    street_indices = vertices["street"].to_numpy().astype(np.int64)
    origins = streets.select(pl.col("lat", "lon").list.first()).to_numpy()
    vertices_m = project_to_meters(
        *vertices.select("lat", "lon").to_numpy().T, *origins[street_indices].T
    )
    lines = shapely.linestrings(vertices_m.real, vertices_m.imag, indices=street_indices)
    lengths_m = shapely.length(lines)

    def locate_points(indices: IntArray, fractions: FloatArray) -> tuple[FloatArray, FloatArray]:
        points = shapely.line_interpolate_point(lines[indices], fractions, normalized=True)
        points_m = shapely.get_x(points) + 1j * shapely.get_y(points)
        return project_to_degrees(points_m, *origins[indices].T)

    segment_counts = np.ceil(lengths_m / MAX_SEGMENT_M).astype(np.int64)
    segment_streets, segment_ranks = _expand_counts(segment_counts)
    segment_m = lengths_m[segment_streets] / segment_counts[segment_streets]
    point_counts = np.ceil(segment_m / MAX_POINT_SPACING_M).astype(np.int64)

    def locate_in_segments(indices: IntArray, steps: FloatArray) -> tuple[FloatArray, FloatArray]:
        fractions = segment_ranks[indices] + steps / point_counts[indices]
        streets_of_points = segment_streets[indices]
        return locate_points(streets_of_points, fractions / segment_counts[streets_of_points])

    path_segments, path_ranks = _expand_counts(point_counts + 1)
    path_lat, path_lon = locate_in_segments(path_segments, path_ranks.astype(float))
    paths = pl.DataFrame({"segment": path_segments, "path_lat": path_lat, "path_lon": path_lon})
    paths = paths.group_by("segment", maintain_order=True).agg(pl.all().round(6))
    middle_lat, middle_lon = locate_in_segments(np.arange(len(point_counts)), point_counts / 2)
    segments = streets[segment_streets].select(
        street=pl.format("{}-{}", "way", pl.int_range(pl.len()).over("way")),
        name="name",
        lat=middle_lat.round(6),
        lon=middle_lon.round(6),
        path_lat=paths["path_lat"],
        path_lon=paths["path_lon"],
    )

    point_segments, point_ranks = _expand_counts(point_counts)
    lat, lon = locate_in_segments(point_segments, point_ranks.astype(float) + 0.5)
    cells = compute_h3_cells(lat, lon, h3_resolution)
    order = sort_by_keys(cells)
    point_segments, lat, lon, cells = point_segments[order], lat[order], lon[order], cells[order]
    point_m = (segment_m / point_counts)[point_segments]
    point_streets = streets.select("highway", "is_walkable")[segment_streets[point_segments]]
    positions_m = convert_to_cartesian(lat, lon)
    return StreetNetwork(
        segments,
        point_segments,
        cells,
        compute_spots(lat, lon),
        point_m * point_streets["is_walkable"].to_numpy(),
        _compute_source_energy(positions_m, point_m, point_streets["highway"]),
        CellIndex(cells),
        KDTree(positions_m),
    )


def _expand_counts(counts: IntArray) -> tuple[IntArray, IntArray]:
    """Return each index as often as its count, and the rank of each repetition."""
    indices = np.arange(len(counts)).repeat(counts)
    return indices, np.arange(len(indices)) - (counts.cumsum() - counts)[indices]


def _compute_propagation(distance_m: FloatArray) -> FloatArray:
    """Return the share of the curb's energy that one meter of road gives at `distance_m`."""
    spreading = CURB_DISTANCE_M / np.pi / (distance_m**2 + CURB_DISTANCE_M**2)
    return np.asarray(spreading * np.exp(-distance_m / SCREENING_LENGTH_M))


def _compute_source_energy(
    positions_m: FloatArray, lengths_m: FloatArray, highways: pl.Series
) -> FloatArray:
    energy = np.full((len(positions_m), SOURCE_COUNT), 10 ** (BACKGROUND_DB / 10))
    highways, distances_m = highways.str.strip_suffix("_link"), np.arange(1000.0)
    for source, (level_db, values) in enumerate(ROAD_CLASSES):
        rows = np.flatnonzero(highways.is_in(values).to_numpy())
        sources, power = KDTree(positions_m[rows]), 10 ** (level_db / 10)
        received = power * MAX_POINT_SPACING_M * _compute_propagation(distances_m)
        range_m = distances_m[received >= 10 ** (INAUDIBLE_DB / 10)].max()
        for start in range(0, len(positions_m), POINTS_PER_QUERY):
            receivers = KDTree(positions_m[start : start + POINTS_PER_QUERY])
            pairs = receivers.sparse_distance_matrix(sources, range_m, output_type="ndarray")
            shares = lengths_m[rows[pairs["j"]]] * _compute_propagation(pairs["v"])
            energy[start : start + receivers.n, source] = power * sum_by_index(
                pairs["i"], shares, receivers.n
            )
    return energy
