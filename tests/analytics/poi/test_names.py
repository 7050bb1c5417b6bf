import polars as pl
import pytest

from stream_processor.analytics.poi.names import add_poi_names
from stream_processor.model.osm import VENUE_SCHEMA, OsmExtract
from tests.analytics.poi.factories import compute_pois, make_stays, to_degrees


def make_extract(*venues):
    rows = [
        dict(zip(("lat", "lon"), map(float, to_degrees(position_m)), strict=True), name=name)
        for name, position_m in venues
    ]
    return OsmExtract(*[pl.DataFrame()] * 3, venues=pl.DataFrame(rows, VENUE_SCHEMA))


@pytest.mark.parametrize(
    ("venues", "expected"),
    [
        ([("Café Léman", 8), ("Pharmacie", -30)], "Café Léman"),
        ([("Café Léman", 8), ("CAFÉ LÉMAN", 12j)], "Café Léman"),
        ([("Café Léman", 8), ("Pharmacie", -18)], None),
        ([("Café Léman", 30)], None),
        ([], None),
    ],
    ids=["one venue", "mapped twice", "two venues", "too far", "no venue"],
)
def test_a_poi_is_named_only_after_an_unambiguous_venue(venues, expected):
    table = add_poi_names(compute_pois(make_stays(range(5))), make_extract(*venues))
    assert table["name"].to_list() == [expected]


def test_the_column_exists_without_an_extract():
    assert add_poi_names(compute_pois(make_stays(range(5))), None)["name"].to_list() == [None]
    assert add_poi_names(compute_pois(), make_extract()).schema["name"] == pl.String
