"""The basemap is exact to a meter, bounded in size, and lists each street once."""

import json

import numpy as np
import pytest

from stream_processor.views import basemap


def load_lines(directory, lines):
    features = [
        {
            "properties": {"highway": highway, "name": name},
            "geometry": {"type": "LineString", "coordinates": coordinates},
        }
        for highway, name, coordinates in lines
    ]
    (directory / "lines.json").write_text(json.dumps(features))
    return basemap.load_basemap(directory / "lines.json")


def get_names(encoded):
    return [name for _, name, _ in json.loads(encoded)["lines"]]


def test_connected_ways_of_one_street_become_one_simplified_line(tmp_path):
    ways = [[[4.8, 45.7], [4.801, 45.7]], [[4.801, 45.7], [4.802, 45.7], [4.802, 45.701]]]
    encoded = load_lines(tmp_path, [("primary", "A", way) for way in ways]).encode_lines()
    ((line_class, name, deltas),) = json.loads(encoded)["lines"]
    assert (line_class, name) == ("major", "A")
    positions = np.reshape(deltas, (-1, 2)).cumsum(axis=0) / basemap.UNITS_PER_DEGREE
    assert positions.tolist() == [[4.8, 45.7], [4.802, 45.7], [4.802, 45.701]]


def test_a_name_is_listed_once_for_each_town(tmp_path):
    lines = [
        ("residential", "High Street", [[lon, 45], [lon + 0.001, 45]]) for lon in (4, 4.002, 5)
    ]
    names = load_lines(tmp_path, [*lines, ("path", None, [[4, 45], [4, 46]])]).street_names
    assert sorted(names["lon"]) == pytest.approx([4, 5], abs=0.003)


def test_an_extract_without_names_has_an_empty_index(tmp_path):
    assert load_lines(tmp_path, [("path", None, [[4, 45], [4, 46]])]).street_names.is_empty()


def test_a_large_extract_gives_the_most_important_lines_in_the_bounds(tmp_path, monkeypatch):
    lines = [
        (highway, highway, [[lon, 45], [lon, 45.1]])
        for highway, lon in [("path", 4), ("residential", 4), ("primary", 4), ("trunk", -179.9)]
    ]
    streets = load_lines(tmp_path, lines)
    assert len(get_names(streets.encode_lines([3, 44, 5, 46]))) == 4
    monkeypatch.setattr(basemap, "MAX_POINTS", 4)
    assert not json.loads(streets.encode_lines())["is_complete"]
    assert get_names(streets.encode_lines([3, 44, 5, 46])) == ["primary", "residential"]
    assert get_names(streets.encode_lines([179, 44, -179, 46])) == ["trunk"]
