"""Reads a city's districts from GeoJSON."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

lazy import shapely

from edge_agent.errors import HubbubError
from stream_processor.formats import geojson
from stream_processor.model.districts import District

# Words for "name", and for a district, in the keys of open data portals.
NAME_KEY_PATTERN = re.compile(r"name|nom|naam|navn|namn|nimi|naz[ew]|label|libel|title")
DISTRICT_KEY_PATTERN = re.compile(r"distri|ward|bor|quart|bezirk|teil|barri|wijk|neigh|arrond")
NON_NAME_KEY_PATTERN = re.compile(r"^(stroke|fill|marker|style)|url|date|uuid|guid|globalid")
FORMAT_SIGNATURES = {
    b"PK\x03\x04": "a zip archive",
    b"\x00\x00\x27\x0a": "a shapefile",
    b"SQLite format 3": "a GeoPackage",
    b"<": "XML, such as KML or GML",
}


def read_districts(path: Path) -> list[District]:
    """Return the polygons of the GeoJSON file `path`. Features of one name form one district.

    Raises:
        HubbubError: The file cannot be read, is not GeoJSON, or has a damaged polygon or none.
    """
    try:
        features = _read_polygon_features(geojson.read_decompressed(path))
    except ValueError as error:
        raise HubbubError(f"cannot read the districts in {path}: {error}") from None
    name_key = _select_name_key(features)
    shapes_by_name = defaultdict(list)
    for feature in features:
        name = _get_text(feature, name_key) or f"District {feature.number}"
        shapes_by_name[name].append(feature.geometry)
    return [District(name, shapely.union_all(shapes)) for name, shapes in shapes_by_name.items()]


def _read_polygon_features(content: bytes) -> list[geojson.Feature]:
    if not geojson.is_json(content):
        for signature, format_name in FORMAT_SIGNATURES.items():
            if content.lstrip(b"\xef\xbb\xbf \r\n").startswith(signature):
                raise ValueError(
                    f"it is {format_name}, not GeoJSON: convert it with `ogr2ogr -t_srs EPSG:4326"
                    " districts.geojson FILE`"
                )
        raise ValueError("it is not GeoJSON" if content.strip() else "the file is empty")
    features, other_types = [], set()
    for feature in geojson.read_features(content):
        if feature.error:
            raise ValueError(f"feature {feature.number} is damaged: {feature.error}")
        if feature.geometry is None:
            continue
        if (area := _extract_area(feature.geometry)).is_empty:
            other_types.add(feature.geometry.geom_type)
        else:
            features.append(feature._replace(geometry=area))
    if not features:
        found = f", only {' and '.join(sorted(other_types))}" if other_types else ""
        raise ValueError(f"it contains no polygon with an area{found}")
    return features


def _extract_area(geometry: Any) -> Any:
    """Return the valid union of the polygons and the closed lines in `geometry`."""
    polygons = [
        shapely.Polygon(part) if part.geom_type == "LineString" else part
        for part in shapely.get_parts(shapely.get_parts(geometry))
        if part.geom_type == "Polygon" or (part.is_closed and len(part.coords) > 3)
    ]
    return shapely.union_all(
        [shapely.make_valid(part, method="structure", keep_collapsed=False) for part in polygons]
    )


def _get_text(feature: geojson.Feature, key: str | None) -> str:
    """Return the property `key`, in any case, as one line of text. It is empty if missing."""
    value = next((v for k, v in feature.properties.items() if k.lower() == key), None)
    if isinstance(value, list) and len(value) == 1:  # as Opendatasoft portals write names
        (value,) = value
    text = str(value) if isinstance(value, str | int | float) else ""
    return " ".join(text.encode(errors="replace").decode().split())


def _select_name_key(features: Sequence[geojson.Feature]) -> str | None:
    """Return `name` if it distinguishes the features, or else the key that is most like a name."""
    ranks = {}
    for key in dict.fromkeys(key.lower() for feature in features for key in feature.properties):
        texts = {_get_text(feature, key) for feature in features} - {""}
        is_name_key = bool(NAME_KEY_PATTERN.search(key))
        has_words = any(re.search(r"[^\W\d_]{3}|^[^\W\d_]+$", text) for text in texts)
        is_distinct = len(texts) > len(features) / 2
        is_candidate = (
            is_name_key or DISTRICT_KEY_PATTERN.search(key) or (has_words and is_distinct)
        )
        if texts and is_candidate and not NON_NAME_KEY_PATTERN.search(key):
            is_plain_name = key == "name" and (is_distinct or len(texts) > 1)
            ranks[key] = (is_plain_name, has_words, is_distinct, is_name_key, len(texts))
    return max(ranks, key=ranks.__getitem__, default=None)
