"""Reads the zones of a floor plan from GeoJSON."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import shapely
from pydantic import BaseModel, Field, ValidationError

from edge_agent.errors import HubbubError
from stream_processor.analytics.indoor.zones import Zone

PositiveLength = Annotated[float, Field(gt=0, allow_inf_nan=False)]

# A plan with a smaller extent is assumed to be in degrees.
MIN_PLAN_EXTENT_M = 0.5


class _Feature(BaseModel):
    geometry: dict[str, Any] | None
    properties: dict[str, Any] | None = None


class _Plan(BaseModel):
    features: list[_Feature]


class _Size(BaseModel):
    width: PositiveLength
    height: PositiveLength


class _FloorInfo(BaseModel):
    map_info: _Size


def read_plan(path: Path, floor_info_path: Path | None = None) -> list[Zone]:
    """Return the polygons of a GeoJSON file as zones in meters.

    Args:
        path: A GeoJSON FeatureCollection. Features other than polygons are ignored.
        floor_info_path: A JSON file with the floor's width and height in meters. If it is given,
            the plan's bounding box is scaled to that size and moved to the origin.

    Raises:
        HubbubError: A file is malformed, the plan has no polygons, or it is in degrees and
            `floor_info_path` is None.
    """
    size_m = None
    if floor_info_path:
        expected = 'like {"map_info": {"width": 80, "height": 50}}'
        content = floor_info_path.read_bytes()
        size = _parse_json(content, str(floor_info_path), _FloorInfo, expected).map_info
        size_m = size.width, size.height
    return parse_plan(path.read_bytes(), str(path), size_m, "--floor-info")


def parse_plan(
    content: bytes, source: str, size_m: tuple[float, float] | None, size_option: str
) -> list[Zone]:
    """Like `read_plan`, for the `content` of a file and the floor's width and height in `size_m`.

    Error messages start with `source`, and name `size_option` as the way to give `size_m`.
    """
    zones = []
    features = _parse_json(content, source, _Plan, "a GeoJSON FeatureCollection").features
    for number, feature in enumerate(features, 1):
        if not feature.geometry or feature.geometry.get("type") not in ("Polygon", "MultiPolygon"):
            continue
        try:
            shape = shapely.force_2d(shapely.geometry.shape(feature.geometry))
            shape = shapely.make_valid(shape, method="structure", keep_collapsed=False)
        except KeyError, TypeError, ValueError, shapely.errors.ShapelyError:
            raise HubbubError(f"{source}: feature {number} is not a well-formed polygon") from None
        properties = {
            k: str(v) for k, v in (feature.properties or {}).items() if v not in (None, "")
        }
        if not shape.is_empty:
            floor = properties.get("floor", properties.get("level"))
            zones.append(Zone(properties.get("name", f"feature {number}"), floor, shape))
    if not zones:
        raise HubbubError(f"{source}: the plan has no polygons")

    min_corner, max_corner = shapely.total_bounds([zone.shape for zone in zones]).reshape(2, 2)
    if size_m is None:
        if max(max_corner - min_corner) < MIN_PLAN_EXTENT_M:
            raise HubbubError(f"{source}: the plan is in degrees; give its size with {size_option}")
        return zones
    scale = size_m / (max_corner - min_corner)
    return [
        replace(zone, shape=shapely.transform(zone.shape, lambda xy: (xy - min_corner) * scale))
        for zone in zones
    ]


def _parse_json[Model: BaseModel](
    content: bytes, source: str, model: type[Model], expected: str
) -> Model:
    """Parse `content` as `model`. `expected` describes the format in the error message."""
    try:
        return model.model_validate_json(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise HubbubError(f"{source}: the file is not UTF-8 text") from None
    except ValidationError as error:
        first_error = error.errors()[0]
        cause = " ".join([*map(str, first_error["loc"]), first_error["msg"].lower()])
        raise HubbubError(f"{source}: the file is not {expected} ({cause})") from None
