"""Every kind of OpenStreetMap extract gives the same frames, and a bad file gives a reason."""

import bz2
import gzip
import json
from pathlib import Path

import osmium
import pytest

from edge_agent.errors import HubbubError
from stream_processor.formats.osm import read_osm
from stream_processor.settings import Settings

NODES = """
<node id="1" lat="46.2" lon="6.1"/><node id="2" lat="46.2" lon="6.101"/>
<node id="3" lat="46.201" lon="6.101"/><node id="4" lat="46.201" lon="6.1"/>
<node id="5" lat="46.202" lon="6.1"><tag k="amenity" v="cafe"/><tag k="name" v="Café"/></node>
<node id="6" lat="46.203" lon="6.1"><tag k="amenity" v="bench"/><tag k="name" v="Bench"/></node>
"""
WAYS = """
<way id="10"><nd ref="1"/><nd ref="2"/><tag k="highway" v="primary"/><tag k="name" v="Rue A"/>
<tag k="lanes" v="2;3"/><tag k="maxspeed" v="30 mph"/><tag k="oneway" v="-1"/></way>
<way id="11"><nd ref="1"/><nd ref="2"/><nd ref="99"/><nd ref="3"/><nd ref="4"/>
<tag k="highway" v="motorway"/><tag k="tunnel" v="yes"/><tag k="maxspeed" v="none"/></way>
<way id="12"><nd ref="1"/><nd ref="3"/><tag k="highway" v="proposed"/></way>
<way id="13"><nd ref="2"/><nd ref="4"/><tag k="railway" v="tram"/></way>
<way id="14"><nd ref="1"/><nd ref="2"/><nd ref="3"/><nd ref="4"/><nd ref="1"/>
<tag k="building" v="school"/><tag k="amenity" v="school"/><tag k="name" v="École"/></way>
"""
XML = f'<osm version="0.6">{NODES}{WAYS}</osm>'.encode()
LINE = {"type": "LineString", "coordinates": [[6.1, 46.2], [6.101, 46.2]]}


def make_feature(geometry=LINE, **properties):
    return {"type": "Feature", "properties": properties, "geometry": geometry}


def encode_collection(*features):
    return json.dumps({"type": "FeatureCollection", "features": features}).encode()


def convert_to_pbf(directory):
    with osmium.SimpleWriter(directory / "converted.osm.pbf") as writer:
        osmium.apply(osmium.io.Reader(osmium.io.FileBuffer(XML, "osm")), writer)
    return (directory / "converted.osm.pbf").read_bytes()


def read_content(directory, content):
    (directory / "extract").write_bytes(content)
    return read_osm(directory / "extract")


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress])
@pytest.mark.parametrize("kind", ["xml", "overpass", "pbf"])
def test_osm_files_give_all_frames(tmp_path, kind, compress):
    unsorted = f'<osm version="0.6">{WAYS}{NODES}</osm>'.encode()
    content = {"xml": XML, "overpass": unsorted, "pbf": convert_to_pbf(tmp_path)}[kind]
    extract = read_content(tmp_path, compress(content))
    assert extract.streets.drop("lat", "lon", "is_bridge").rows() == [
        (10, "Rue A", "primary", 2, pytest.approx(48.28, abs=0.01), True, False, True),
        *[(11, None, "motorway", None, None, False, True, False)] * 2,
    ]
    assert extract.streets["lat"].to_list() == [[46.2] * 2, [46.2] * 2, [46.201] * 2]
    assert extract.railways.select("way", "railway").rows() == [(13, "tram")]
    assert extract.buildings["lat"].list.len().to_list() == [5]
    assert extract.venues.select("name", "category", "lat").rows() == [
        ("Café", "cafe", 46.202),
        ("École", "school", pytest.approx(46.2005)),
    ]


@pytest.mark.parametrize("is_sequence", [False, True])
def test_geojson_with_geofabrik_codes_and_invalid_features(tmp_path, is_sequence):
    features = [
        make_feature(osm_id="7", highway="track_grade2", name="", oneway="B", tunnel="F"),
        make_feature(None, highway="primary"),
        make_feature({"type": "LineString", "coordinates": [[6, 46]]}, highway="primary"),
        make_feature(highway="primary", name="Rue A", oneway="F", tunnel="T", maxspeed=50),
    ]
    sequence = "".join(f"\x1e{json.dumps(feature)}\n" for feature in features).encode()
    content = sequence if is_sequence else encode_collection(*features)
    streets = read_content(tmp_path, content).streets
    assert streets.drop("lanes", "is_bridge", "is_walkable", "lat", "lon").rows() == [
        (7, None, "track", None, False, False),
        (4, "Rue A", "primary", 50, True, True),
    ]


def test_the_cache_follows_the_file(tmp_path):
    first = read_content(tmp_path, XML)
    assert read_osm(tmp_path / "extract") is first
    assert len(read_content(tmp_path, encode_collection(make_feature(highway="path"))).streets) == 1


PROJECTED = {"type": "LineString", "coordinates": [[2500000, 1117000], [2500100, 1117000]]}


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "not an .osm.pbf"),
        (b"lat,lon\n1,2\n", "not an .osm.pbf"),
        (XML[:200], "XML"),
        (b"<html></html>", "html"),
        (gzip.compress(XML)[:100], "ended before"),
        (b'{"features": [', "not valid JSON"),
        (encode_collection(make_feature(fclass="primary")), "no line with a `highway` tag"),
        (encode_collection(make_feature(PROJECTED, highway="path")), "EPSG:4326"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_refused_with_a_reason(tmp_path, content, reason):
    with pytest.raises(HubbubError, match=f"cannot read osm_path .*extract: .*{reason}"):
        read_content(tmp_path, content)


def test_a_missing_or_truncated_pbf_is_refused(tmp_path):
    with pytest.raises(HubbubError, match="No such file"):
        read_osm(tmp_path / "missing.osm.pbf")
    with pytest.raises(HubbubError, match="PBF"):
        read_content(tmp_path, convert_to_pbf(tmp_path)[:-20])


def test_the_setting_is_absolute_but_a_summary_has_only_the_file_name():
    settings = Settings(osm_path="maps/city.osm.pbf")
    assert settings.get_namespace_config().osm_path == Path.cwd() / "maps/city.osm.pbf"
    assert settings.get_analysis_settings()["osm_path"] == "city.osm.pbf"
    assert Settings(osm_path="").osm_path is None
    assert "osm_path" not in Settings().get_analysis_settings()
