"""A districts file gives the clean result in its messy forms, or a message with the cause."""

import gzip
import json

import pyproj
import pytest
import shapely

from edge_agent.errors import HubbubError
from stream_processor.formats.districts import read_districts

SHAPES = {
    "Prés-Hauts": shapely.box(4.8, 45.7, 4.9, 45.8),
    "Gare": shapely.box(4.9, 45.7, 5.0, 45.8),
}


def make_features(get_properties=lambda name: {"name": name}, get_geometry=lambda shape: shape):
    return [
        {
            "type": "Feature",
            "properties": get_properties(name),
            "geometry": json.loads(shapely.to_geojson(get_geometry(shape))),
        }
        for name, shape in SHAPES.items()
    ]


def format_collection(features, **members):
    collection = {"type": "FeatureCollection", "features": features, **members}
    return json.dumps(collection, ensure_ascii=False, indent=1)


def project_to_lambert(shape):
    transformer = pyproj.Transformer.from_crs(4326, 2154, always_xy=True)
    return shapely.transform(shape, transformer.transform, interleaved=False)


def make_unclosed_features():
    features = make_features()
    for feature in features:
        feature["geometry"]["coordinates"][0].pop()
    return features


def read_content(directory, content):
    (directory / "districts").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_districts(directory / "districts")


CLEAN = format_collection(make_features())
LAMBERT_FEATURES = make_features(get_geometry=project_to_lambert)
WEST, EAST = shapely.box(-1, 0, 4.95, 90), shapely.box(4.85, 0, 9, 90)
MESSY_FORMS = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "array": json.dumps(make_features()),
    "lines": "\n".join(map(json.dumps, make_features())),
    "unclosed rings": format_collection(make_unclosed_features()),
    "null geometry": format_collection([{"geometry": None, "properties": None}, *make_features()]),
    "label points": format_collection(
        make_features() + make_features(get_geometry=shapely.centroid)
    ),
    "altitudes": format_collection(make_features(get_geometry=shapely.force_3d)),
    "boundary lines": format_collection(make_features(get_geometry=shapely.boundary)),
    "collections": format_collection(
        make_features(
            get_geometry=lambda shape: shapely.GeometryCollection([shape, shape.centroid])
        )
    ),
    "parts": format_collection(
        make_features(get_geometry=WEST.intersection)
        + make_features(get_geometry=EAST.intersection)
    ),
    "projected": format_collection(
        LAMBERT_FEATURES, crs={"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::2154"}}
    ),
    "nom": format_collection(make_features(lambda name: {"code": f"Q{len(name)}", "nom": name})),
    "parent's name": format_collection(
        make_features(lambda name: {"nom_commune": "Lyon", "L_QU": f" {name}\n", "n": len(name)})
    ),
    "list": format_collection(make_features(lambda name: {"com_name": [name]})),
}


@pytest.mark.parametrize("form", MESSY_FORMS)
def test_a_messy_form_gives_the_clean_districts(tmp_path, form):
    districts = read_content(tmp_path, MESSY_FORMS[form])
    assert [district.name for district in districts] == list(SHAPES)
    for name, shape in districts:
        assert shape.symmetric_difference(SHAPES[name]).area < 1e-9


def test_features_without_a_name_are_numbered(tmp_path):
    features = make_features(lambda name: {"area": len(name), "fill": f"#abc{len(name)}"})
    districts = read_content(tmp_path, format_collection(features))
    assert [district.name for district in districts] == ["District 1", "District 2"]


BAD_FILES = {
    "line 2, column 15: Illegal trailing comma": '{\n"features": [],\n}',
    "the file ends too early": CLEAN[:-30],
    "the file is empty": "",
    "it is not GeoJSON": "name,lat",
    "it is a zip archive": b"PK\x03\x04",
    "such as KML": "<?xml version='1.0'?><kml/>",
    "it is TopoJSON": '{"type": "Topology"}',
    "no polygon with an area$": "[]",
    "only Point": format_collection(make_features(get_geometry=shapely.centroid)),
    "feature 1 is not in degrees": format_collection(LAMBERT_FEATURES),
    "'Mars' is unknown": format_collection([], crs={"properties": {"name": "Mars"}}),
    "feature 3 is damaged": format_collection(
        [*make_features(), {"geometry": {"type": "Polygon", "coordinates": [[[1, 2]]]}}]
    ),
    "no GeoJSON geometry": format_collection([{"geometry": {"rings": []}}]),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, cause):
    with pytest.raises(HubbubError, match=f"cannot read the districts in .*{cause}"):
        read_content(tmp_path, BAD_FILES[cause])
