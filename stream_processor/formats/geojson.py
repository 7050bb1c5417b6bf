"""Reads the features of a GeoJSON file of shapes, in the forms that GIS programs write.

Every function raises `ValueError` with a reason that continues "cannot read FILE: ".
"""

import bz2
import codecs
import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
lazy import pyproj
lazy import shapely
lazy import shapely.geometry

_VALUE_START = re.compile(r"[^\s\x1e]")  # RFC 8142 puts 0x1E before each feature


class Feature(NamedTuple):
    number: int  # the position in the file, from 1
    identifier: object
    properties: dict[str, Any]
    geometry: Any  # a 2D shapely geometry in WGS 84 degrees, or None
    error: str | None  # why `geometry` is None, unless the file gives it as null


def read_decompressed(path: Path) -> bytes:
    """Return the content of `path`, which may be compressed with gzip or bzip2."""
    try:
        content = path.read_bytes()
        if content.startswith(b"\x1f\x8b"):
            return gzip.decompress(content)
        return bz2.decompress(content) if content.startswith(b"BZh") else content
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(getattr(error, "strerror", None) or str(error)) from None


def is_json(content: bytes) -> bool:
    """Return whether `content` starts with a JSON object or array, in any Unicode encoding."""
    return content[:1024].lstrip(b" \t\r\n\x1e\0\xef\xbb\xbf\xff\xfe")[:1] in (b"{", b"[")


def read_features(content: bytes) -> Iterator[Feature]:
    """Yield the features of a collection, an array or a sequence of features or geometries.

    Coordinates are converted from the system that the document's `crs` member names, if any.
    """
    number = 0
    for document in _parse_documents(_decode_text(content)):
        items, transformer = document, None
        if isinstance(document, dict):
            if document.get("type") == "Topology":
                raise ValueError("it is TopoJSON, not GeoJSON")
            items = document.get("features", [document])
            transformer = _create_transformer(document.get("crs"))
        for item in items if isinstance(items, list) else [items]:
            number += 1
            yield _parse_feature(number, item, transformer)


def _decode_text(content: bytes) -> str:
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        return content.removeprefix(codecs.BOM_UTF8).decode("cp1252", "replace")


def _parse_documents(text: str) -> Iterator[Any]:
    decoder, position = json.JSONDecoder(strict=False), 0
    while match := _VALUE_START.search(text, position):
        try:
            document, position = decoder.raw_decode(text, match.start())
        except json.JSONDecodeError as error:
            is_truncated = not text[error.pos :].strip() or error.msg.startswith("Unterminated")
            cause = "the file ends too early" if is_truncated else error.msg
            raise ValueError(
                f"it is not valid JSON at line {error.lineno}, column {error.colno}: {cause}"
            ) from None
        except RecursionError:
            raise ValueError("its JSON is nested too deeply") from None
        yield document


def _create_transformer(crs: Any) -> Any:
    """Return a `pyproj.Transformer` from a 2008 GeoJSON `crs`, or None if none is needed."""
    try:
        name = str(crs["properties"]["name"])
    except TypeError, KeyError:
        return None
    if name.endswith(("CRS84", ":4326")):
        return None
    try:
        return pyproj.Transformer.from_crs(name, "EPSG:4326", always_xy=True)
    except pyproj.exceptions.ProjError:
        raise ValueError(f"its coordinate system {name!r} is unknown") from None


def _parse_feature(number: int, item: Any, transformer: Any) -> Feature:
    if not isinstance(item, dict):
        return Feature(number, None, {}, None, "it is not an object")
    properties = item.get("properties")
    feature = Feature(
        number, item.get("id"), properties if isinstance(properties, dict) else {}, None, None
    )
    member = item.get("geometry", item)
    if member is None:
        return feature
    if not isinstance(member, dict) or "type" not in member:
        return feature._replace(error="it has no GeoJSON geometry")
    try:
        geometry = shapely.force_2d(shapely.geometry.shape(member))
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        shapely.errors.ShapelyError,
    ) as error:
        return feature._replace(error=f"its geometry is invalid ({str(error).strip()})")
    if transformer:
        geometry = shapely.transform(geometry, transformer.transform, interleaved=False)
    if not (np.abs(shapely.get_coordinates(geometry)) <= (180, 90)).all():
        raise ValueError(
            f"feature {number} is not in degrees of longitude and latitude, in that order: export"
            " it as EPSG:4326"
        )
    return feature._replace(geometry=geometry)
