"""The public routes that the city view needs for its background, its search and its links."""

import polars as pl
from fastapi import APIRouter, HTTPException, Response

from stream_processor.views import map_layers
from stream_processor.views.basemap import load_basemap
from stream_processor.views.name_index import POI_SCHEMA, encode_name_index
from stream_processor.web.dependencies import AppStateDependency
from stream_processor.web.filters import Bbox
from stream_processor.web.routes.public import Feature

router = APIRouter(tags=["public"])


@router.get("/basemap", responses={404: {}}, name="basemap")
def get_basemap(state: AppStateDependency, bbox: Bbox) -> Response:
    """Return the streets and railways of `osm_path`. `bbox` applies only to a large extract."""
    if state.settings.osm_path is None:
        raise HTTPException(404, "osm_path is not set")
    body = load_basemap(state.settings.osm_path).encode_lines(bbox)
    return Response(body, media_type="application/json")


@router.get("/names", name="names")
def list_names(state: AppStateDependency) -> Response:
    """List the name and position of each street, and of each POI that has a name or a category."""
    bodies = state.view_cache.get_rows("pois")["body"]
    features = bodies.str.json_decode(pl.Struct({"properties": pl.Struct(POI_SCHEMA)}))
    body = encode_name_index(features.struct[0].struct.unnest(), state.settings)
    return Response(body, media_type="application/json")


@router.get("/cells/{cell}", response_model=Feature, responses={404: {}}, name="cell")
def get_cell(state: AppStateDependency, cell: str) -> Response:
    """Return one cell of the noise map."""
    rows = state.view_cache.get_rows("cells").filter(cell=cell)
    if rows.is_empty():
        raise HTTPException(404, "no published cell has this id")
    body = map_layers.encode_geojson("cells", rows)[1:-1]
    return Response(body, media_type="application/geo+json")
