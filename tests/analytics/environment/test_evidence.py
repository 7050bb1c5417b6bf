"""Tests of the evidence beyond a stay's sensors: its duration and role, the crowd and buildings."""

import json
import math

import polars as pl
import pytest

import hubbub
from stream_processor.model.earth import METERS_PER_DEGREE
from tests.analytics.device.factories import (
    LONDON,
    POSITION_A,
    POSITION_B,
    build_tables,
    make_fixes,
    make_fixes_with_levels,
    make_frame,
)
from tests.support.environment import NOON, make_museum_visits

NIGHT = range(22 * 60, 31 * 60, 5)
LUNCH_HOUR = range(NOON, NOON + 60, 5)
PAPER_ENVIRONMENT = hubbub.Settings(environment={"preset": "paper"})


def classify_stay(rows, settings=None):
    """Return the first stay of `rows`, as a dictionary."""
    return hubbub.analyze(make_frame(rows), settings).stays.row(0, named=True)


@pytest.mark.parametrize("accuracy_m", [None, 4, 8, 12, 30, 65])
def test_night_at_home_is_indoor_with_accuracy_as_the_only_sensor(accuracy_m):
    stay = classify_stay(make_fixes(NIGHT, accuracy_m=accuracy_m))
    assert stay["environment"] == "indoor private"
    assert stay["indoor"] == pytest.approx(1 - stay["outdoor"])


@pytest.mark.parametrize("accuracy_m", [8, 12, 15])
def test_typical_accuracy_alone_leaves_a_short_stay_unclassified(accuracy_m):
    stay = build_tables(make_fixes(LUNCH_HOUR, accuracy_m=accuracy_m)).stays.row(0, named=True)
    assert (stay["environment"], 0.3 <= stay["indoor"] <= 0.7) == ("unclassified", True)


def test_confidences_are_missing_without_any_evidence():
    stays = build_tables(make_fixes(LUNCH_HOUR, accuracy_m=None)).stays
    assert stays.select("indoor", "public", "environment").rows() == [(None, None, "unclassified")]


@pytest.mark.parametrize(
    ("sensors", "expected"),
    [({}, "indoor private"), ({"light_lux": 20_000, "accuracy_m": 4}, "outdoor private")],
)
def test_role_classifies_a_short_stay_at_home_unless_sensors_contradict_it(sensors, expected):
    rows = make_fixes(NIGHT) + make_fixes(range(32 * 60, 35 * 60, 5), POSITION_B)
    rows += make_fixes(range(36 * 60, 37 * 60, 5), **sensors)
    assert build_tables(rows).stays["environment"][-1] == expected


def test_quiet_museum_with_many_visitors_is_public():
    analysis = hubbub.analyze(make_museum_visits(20))
    assert analysis.pois.select("indoor_share", "public_share").rows() == [(1, 1)]
    assert set(analysis.stays["environment"]) == {"indoor public"}


@pytest.mark.parametrize(("visitor_count", "min_devices"), [(1, 1), (4, 5)])
def test_no_crowd_is_inferred_from_one_visitor_or_from_hidden_ones(visitor_count, min_devices):
    settings = hubbub.Settings(privacy={"min_devices": min_devices})
    analysis = hubbub.analyze(make_museum_visits(visitor_count), settings)
    assert set(analysis.stays["environment"]) == {"indoor private"}


def test_crowd_classifies_a_visitor_without_sensors():
    rows = make_frame(make_fixes(LUNCH_HOUR, accuracy_m=None))
    stays = hubbub.analyze(pl.concat([make_museum_visits(20), rows])).stays
    assert stays.filter(device="ana")["environment"].item() == "indoor public"


def test_quiet_office_with_many_workers_is_private():
    analysis = hubbub.analyze(make_museum_visits(20, duration_min=220))
    assert analysis.pois["public_share"].item() == 0
    assert set(analysis.stays["environment"]) == {"indoor private"}


def test_weak_stays_do_not_count_toward_a_poi():
    samples = make_museum_visits(20).with_columns(accuracy_m=8, light_lux=None)
    assert hubbub.analyze(samples).pois["indoor_share"].item() is None


def test_paper_preset_uses_only_the_sensors():
    stay = classify_stay(make_fixes(NIGHT, accuracy_m=24), PAPER_ENVIRONMENT)
    assert (stay["indoor"], stay["outdoor"], stay["environment"]) == (0, 0.18, "outdoor")
    analysis = hubbub.analyze(make_museum_visits(20), PAPER_ENVIRONMENT)
    assert analysis.pois["public_share"].item() is None
    assert analysis.stays["public"].count() == 0


def write_building(path, kind, east_m):
    """Write an extract with a street, and a building of 60 m by 60 m at `east_m`."""
    corners = [(-30, -30), (30, -30), (30, 30), (-30, 30)]
    nodes = [
        f'<node id="{number}" lat="{LONDON[0] + north / METERS_PER_DEGREE:.7f}" lon="'
        f"{LONDON[1] + (east + east_m) / METERS_PER_DEGREE / math.cos(math.radians(LONDON[0])):.7f}"
        '"/>'
        for number, (east, north) in enumerate(corners, 1)
    ]
    ways = [
        f'<way id="{number}">{"".join(f"<nd ref={json.dumps(node)}/>" for node in node_ids)}'
        f'<tag k="{key}" v="{value}"/></way>'
        for number, (node_ids, key, value) in enumerate(
            [("12341", "building", kind), ("12", "highway", "residential")], 1
        )
    ]
    path.write_text(f'<osm version="0.6">{"".join(nodes + ways)}</osm>')
    return hubbub.Settings(osm_path=path)


@pytest.mark.parametrize(
    ("kind", "east_m", "accuracy_m", "expected"),
    [
        ("yes", 0, 8, "indoor"),
        ("museum", 0, 8, "indoor public"),
        ("house", 0, None, "indoor private"),
        ("yes", 100, 8, "outdoor"),
        ("yes", 1000, 8, "unclassified"),  # beyond the mapped area
        ("roof", 0, 8, "unclassified"),
    ],
)
def test_buildings_decide_a_stay_with_weak_sensors(kind, east_m, accuracy_m, expected, tmp_path):
    settings = write_building(tmp_path / "city.osm", kind, east_m)
    stay = classify_stay(make_fixes(LUNCH_HOUR, accuracy_m=accuracy_m), settings)
    assert stay["environment"] == expected


def test_buildings_give_no_evidence_for_coarse_fixes(tmp_path):
    rows = make_fixes(LUNCH_HOUR, accuracy_m=150)
    settings = write_building(tmp_path / "city.osm", "yes", 100)
    assert classify_stay(rows, settings)["indoor"] == classify_stay(rows)["indoor"]


def test_buildings_count_toward_a_poi(tmp_path):
    samples = make_museum_visits(20).with_columns(accuracy_m=8, light_lux=None)
    settings = write_building(tmp_path / "city.osm", "yes", 0)
    assert hubbub.analyze(samples, settings).pois["indoor_share"].item() == 1


@pytest.mark.parametrize(("minutes", "is_indoor"), [(NIGHT, True), (LUNCH_HOUR, False)])
def test_exposure_follows_the_class_of_the_stay(minutes, is_indoor):
    exposure = build_tables(make_fixes_with_levels(POSITION_A, minutes, 40, accuracy_m=8)).exposure
    assert exposure["outdoor_db"].count() == 0
    assert set(exposure["indoor_db"]) == {40 if is_indoor else None}
