"""Reads an OpenStreetMap extract: PBF, XML or GeoJSON, plain or compressed.

The content decides the format, not the file's name. Each reader yields `_Feature`s, from which
`_build_extract` makes the frames.
"""

import functools
import itertools
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import polars as pl
lazy import osmium
lazy import shapely

from edge_agent.errors import HubbubError
from stream_processor.formats import geojson, osm_tags
from stream_processor.model.osm import (
    BUILDING_SCHEMA,
    OSM_CREDIT,
    RAILWAY_SCHEMA,
    SIMULATED_CREDIT,
    STREET_SCHEMA,
    VENUE_SCHEMA,
    OsmExtract,
)

CACHED_EXTRACT_COUNT = 2

type _Kind = Literal["point", "line", "area"]
_GEOMETRY_KINDS: dict[str, _Kind] = {"Point": "point", "LineString": "line", "Polygon": "area"}


class _Feature(NamedTuple):
    kind: _Kind
    osm_id: int
    tags: osm_tags.Tags
    geometry: Any  # a shapely Point, LineString or Polygon, by `kind`


def read_osm(path: Path | str) -> OsmExtract:
    """Return the streets, railways, buildings and named venues of the extract at `path`.

    The result is cached until the file changes. The first call blocks for seconds on a city.

    Raises:
        HubbubError: The file is missing, damaged, in another format, or has no street.
    """
    path = Path(path).absolute()
    try:
        status = path.stat()
        return _read_cached(path, status.st_mtime_ns, status.st_size)
    except OSError as error:
        reason = error.strerror or str(error)
    except (ValueError, RuntimeError) as error:  # osmium: RuntimeError
        reason = str(error)
    raise HubbubError(f"cannot read osm_path {path}: {reason}")


@functools.lru_cache(CACHED_EXTRACT_COUNT)
def _read_cached(path: Path, modified_ns: int, size: int) -> OsmExtract:
    content = geojson.read_decompressed(path)
    if b"OSMHeader" in content[:20]:
        features = _read_osm_features(osmium.io.FileBuffer(content, "pbf"))
    elif content[:1024].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        features = _read_xml_features(content)
    elif geojson.is_json(content):
        features = _read_geojson_features(content)
    else:
        raise ValueError("it is not an .osm.pbf, .osm or GeoJSON file")
    extract = _build_extract(features)
    if extract.streets.is_empty():
        raise ValueError("it has no line with a `highway` tag and at least two known positions")
    return extract


def _read_xml_features(content: bytes) -> Iterator[_Feature]:
    """Sort the objects first: Overpass writes ways before their nodes, which osmium cannot use."""
    reader = osmium.MergeInputReader()
    reader.add_buffer(content, "osm")
    with tempfile.TemporaryDirectory() as directory:
        sorted_path = Path(directory, "sorted.osm.pbf")
        with osmium.SimpleWriter(sorted_path) as writer:
            reader.apply(writer)
        yield from _read_osm_features(osmium.io.File(sorted_path))


def _read_osm_features(source: Any) -> Iterator[_Feature]:
    key_filter = osmium.filter.KeyFilter(*osm_tags.FEATURE_KEYS)
    processor = osmium.FileProcessor(source).with_areas(key_filter).with_filter(key_filter)
    factory = osmium.geom.WKBFactory()
    for item in processor:
        if isinstance(item, osmium.osm.Node):
            if "name" in item.tags and item.location.valid():
                point = shapely.Point(item.location.lon, item.location.lat)
                yield _Feature("point", item.id, dict(item.tags), point)
        elif isinstance(item, osmium.osm.Way):
            if "highway" in item.tags or "railway" in item.tags:
                for line in _build_way_lines(item):
                    yield _Feature("line", item.id, dict(item.tags), line)
        elif isinstance(item, osmium.osm.Area) and item.num_rings()[0]:
            for polygon in shapely.from_wkb(factory.create_multipolygon(item)).geoms:
                yield _Feature("area", item.orig_id(), dict(item.tags), polygon)


def _build_way_lines(way: Any) -> Iterator[Any]:
    """Yield each run of located nodes. A clipped extract lacks the nodes outside its bounds."""
    locations = [node.location for node in way.nodes]
    for is_valid, run in itertools.groupby(locations, lambda location: location.valid()):
        if is_valid and len(positions := [(item.lon, item.lat) for item in run]) > 1:
            yield shapely.linestrings(positions)


def _read_geojson_features(content: bytes) -> Iterator[_Feature]:
    """Skip invalid geometries, because one damaged way must not cost a city's map."""
    for number, identifier, properties, geometry, _ in geojson.read_features(content):
        tags = {key: str(value) for key, value in properties.items() if value not in (None, "")}
        identifier = tags.get("osm_id") or tags.get("@id") or identifier or tags.get("id")
        digits = re.search(r"\d{1,18}$", str(identifier))
        for part in shapely.get_parts(geometry):
            kind = _GEOMETRY_KINDS.get(part.geom_type)
            if kind and not part.is_empty:
                yield _Feature(kind, int(digits[0]) if digits else number, tags, part)


def _build_extract(features: Iterable[_Feature]) -> OsmExtract:
    streets, railways, buildings, venues = [], [], [], []
    is_simulated = True
    for kind, osm_id, tags, geometry in features:
        if kind == "line":
            if street := osm_tags.parse_street(tags):
                is_simulated &= tags.get("simulated") == "yes"
                streets.append({"way": osm_id} | street | _list_coordinates(geometry))
            if railway := osm_tags.parse_railway(tags):
                railways.append({"way": osm_id} | railway | _list_coordinates(geometry))
            continue
        if kind == "area" and (building := osm_tags.parse_building(tags)):
            buildings.append(building | _list_coordinates(geometry.exterior))
        if venue := osm_tags.parse_venue(tags):
            center = geometry.centroid
            outline = _list_coordinates(geometry.exterior, "outline_") if kind == "area" else {}
            venues.append(venue | {"lat": center.y, "lon": center.x} | outline)
    return OsmExtract(
        streets=pl.DataFrame(streets, STREET_SCHEMA),
        railways=pl.DataFrame(railways, RAILWAY_SCHEMA),
        buildings=pl.DataFrame(buildings, BUILDING_SCHEMA),
        venues=pl.DataFrame(venues, VENUE_SCHEMA),
        credit=SIMULATED_CREDIT if is_simulated else OSM_CREDIT,
    )


def _list_coordinates(line: Any, prefix: str = "") -> dict[str, list[float]]:
    lon, lat = shapely.get_coordinates(line).T.tolist()
    return {f"{prefix}lat": lat, f"{prefix}lon": lon}
