"""The map's background: the streets and railways of `osm_path`, in a compact encoding."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from pydantic_core import to_json
lazy import shapely
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from stream_processor.formats.osm import read_osm
from stream_processor.model.arrays import FloatArray
from stream_processor.model.earth import METERS_PER_DEGREE
from stream_processor.model.osm import OsmExtract

# In order of importance. basemap-lines.js has a style for each class.
LINE_CLASSES = {
    "major": ("motorway", "trunk", "primary"),
    "secondary": ("secondary", "tertiary", "motorway_link", "trunk_link", "primary_link"),
    "rail": ("rail", "light_rail", "narrow_gauge", "subway"),
    "local": (
        *("residential", "unclassified", "living_street", "pedestrian", "road", "busway"),
        *("secondary_link", "tertiary_link"),
    ),
    "path": (),  # every other highway
}
MAX_POINTS = 100_000  # about 1 MB of JSON
UNITS_PER_DEGREE = 100_000
SIMPLIFICATION_DEGREES = 1.5 / METERS_PER_DEGREE
SAME_STREET_DEGREES = 500 / METERS_PER_DEGREE  # the largest gap within one street


class Basemap:
    """The lines of one extract.

    Attributes:
        street_names: The `name`, `lat` and `lon` of each named street, for the search.
    """

    def __init__(self, extract: OsmExtract) -> None:
        attributes, lines = _merge_ways(extract)
        order = np.lexsort((-shapely.length(lines), attributes["rank"]))
        attributes, lines = attributes[order], lines[order]
        self._credit = extract.credit
        self._tree = shapely.STRtree(lines)
        self._point_counts = shapely.get_num_coordinates(lines)
        self._encoded_lines = _encode_lines(attributes, lines)
        self.street_names = _locate_streets(attributes["name"], self._tree)

    def encode_lines(self, bounds: Sequence[float] | None = None) -> str:
        """Return a JSON object with `credit`, `is_complete` and `lines`.

        An extract of at most `MAX_POINTS` points is complete. A larger one gives its most important
        lines within `bounds` (west, south, east, north). A line is its class, its name and the
        result of `encode_positions`.
        """
        indexes = np.arange(len(self._point_counts))
        is_complete = bool(self._point_counts.sum() <= MAX_POINTS)
        if bounds and not is_complete:
            west, south, east, north = bounds
            east += 360 * (east < west)
            boxes = [shapely.box(west + shift, south, east + shift, north) for shift in (0, -360)]
            indexes = np.unique(self._tree.query(boxes)[1])
        indexes = indexes[self._point_counts[indexes].cumsum() <= MAX_POINTS]
        envelope = to_json({"credit": self._credit, "is_complete": is_complete}).decode()
        return f'{envelope[:-1]},"lines":[{",".join(self._encoded_lines[indexes])}]}}'


def load_basemap(osm_path: Path) -> Basemap:
    """Return the cached basemap of `osm_path`. Raises `HubbubError` like `read_osm`."""
    return _build_basemap(read_osm(osm_path))


_build_basemap = functools.lru_cache(1)(Basemap)


def _merge_ways(extract: OsmExtract) -> tuple[pl.DataFrame, np.ndarray]:
    """Join the surface ways of equal class and name. Return each line's `rank` and `name`."""
    ranks = {tag: rank for rank, tags in enumerate(LINE_CLASSES.values()) for tag in tags}
    streets = extract.streets.select("name", "lat", "lon", "is_tunnel", tag="highway")
    railways = extract.railways.select("lat", "lon", "is_tunnel", tag="railway")
    ways = (
        pl.concat([streets, railways.filter(pl.col("tag").is_in(ranks))], how="diagonal")
        .filter(~pl.col("is_tunnel"))
        .with_columns(rank=pl.col("tag").replace_strict(ranks, default=len(LINE_CLASSES) - 1))
        .sort("rank", "name", maintain_order=True)
        .with_columns(group=pl.struct("rank", "name").rle_id())
    )
    groups = ways.unique("group", keep="first", maintain_order=True).select("rank", "name")
    if ways.is_empty():
        return groups, np.empty(0, object)
    points = ways.select("lon", "lat").with_row_index().explode("lon", "lat")
    way_lines = shapely.linestrings(points.select("lon", "lat").to_numpy(), indices=points["index"])
    merged = shapely.line_merge(shapely.multilinestrings(way_lines, indices=ways["group"]))
    lines, group_indexes = shapely.get_parts(merged, return_index=True)
    return groups[group_indexes], shapely.simplify(lines, SIMPLIFICATION_DEGREES)


def encode_positions(coordinates: FloatArray) -> list[int]:
    """Encode rows of longitude and latitude as differences in 1 / `UNITS_PER_DEGREE` degrees."""
    units = np.rint(coordinates * UNITS_PER_DEGREE).astype(np.int64)
    return list(np.diff(units, axis=0, prepend=0).ravel().tolist())


def _encode_lines(attributes: pl.DataFrame, lines: np.ndarray) -> np.ndarray:
    class_names, encoded = list(LINE_CLASSES), []
    for (rank, name), line in zip(attributes.iter_rows(), lines, strict=True):
        deltas = encode_positions(shapely.get_coordinates(line))
        encoded.append(to_json([class_names[rank], name, deltas]).decode())
    return np.array(encoded, object)


def _locate_streets(names: pl.Series, tree: shapely.STRtree) -> pl.DataFrame:
    """Return the midpoint of the first line of each group of nearby lines that share a name."""
    lines = names.to_frame().with_row_index().drop_nulls()
    named_lines = tree.geometries[lines["index"]]
    # Each name is moved to its own range of longitudes, so that only its lines can intersect.
    shifts = 720.0 * lines["name"].rank("dense").to_numpy()
    west, south, east, north = shapely.bounds(named_lines).reshape(-1, 4).T
    margin = SAME_STREET_DEGREES / 2
    boxes = shapely.box(
        west + shifts - margin, south - margin, east + shifts + margin, north + margin
    )
    pairs = shapely.STRtree(boxes).query(boxes)
    graph = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(len(boxes),) * 2)
    first_indexes = np.unique(connected_components(graph)[1], return_index=True)[1]
    midpoints = shapely.line_interpolate_point(named_lines[first_indexes], 0.5, normalized=True)
    lon, lat = shapely.get_coordinates(midpoints).round(5).T
    return pl.DataFrame({"name": lines["name"][first_indexes], "lat": lat, "lon": lon})
