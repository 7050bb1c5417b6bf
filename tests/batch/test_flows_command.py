"""Tests of `hubbub flows`."""

import json

import polars as pl
import pytest
import shapely
from click.testing import CliRunner

from edge_agent.errors import HubbubError
from hubbub.cli import hubbub
from tests.analytics.indoor.factories import (
    add_position_error,
    make_crossing_tracks,
    make_stationary_tracks,
)

UNSAFE_ZONE_NAME = "=</script><img src=x>"


def make_plan_json(*zones):
    features = [
        {
            "type": "Feature",
            "properties": properties,
            "geometry": shapely.box(*box).__geo_interface__,
        }
        for properties, box in zones
    ]
    return json.dumps({"type": "FeatureCollection", "features": features})


PLAN_IN_METERS = make_plan_json(
    ({"name": "west"}, (0, 0, 20, 20)), ({"name": UNSAFE_ZONE_NAME}, (20, 0, 40, 20))
)
PLAN_IN_DEGREES = make_plan_json(
    ({"name": "west"}, (120, 30, 120.0002, 30.0002)),
    ({"name": UNSAFE_ZONE_NAME}, (120.0002, 30, 120.0004, 30.0002)),
)


@pytest.fixture
def run_flows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = add_position_error(make_crossing_tracks(30) + make_stationary_tracks(4)).with_columns(
        floor=pl.lit("F1")
    )
    (tmp_path / "tracks.csv").write_text(rows.write_csv() + "late,,1,1,F1\n")
    (tmp_path / "info.json").write_text('{"map_info": {"width": 40, "height": 20}}')

    def invoke_command(plan_json, *options):
        (tmp_path / "plan.json").write_text(plan_json)
        arguments = ["flows", "tracks.csv", "--zones", "plan.json", "--out", "out", *options]
        result = CliRunner().invoke(hubbub, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return tmp_path / "out"

    return invoke_command


@pytest.mark.parametrize(
    "arguments",
    [[PLAN_IN_METERS], [PLAN_IN_DEGREES, "--floor-info", "info.json"]],
    ids=["meters", "degrees"],
)
def test_writes_tables_and_report(run_flows, arguments):
    output_directory = run_flows(*arguments, "--set", "timezone=Asia/Tokyo", "--compact")
    assert pl.read_csv(output_directory / "flows.csv").rows() == [
        ("west", f"'{UNSAFE_ZONE_NAME}", 30, 30)
    ]
    zones = pl.read_csv(output_directory / "zones.csv")
    assert zones.columns[:7] == ["zone", "start", "end", "entered", "left", "present", "linger_s"]
    assert zones["start"][0] == "2026-01-05T17:00:00+09:00"
    assert len(pl.read_csv(output_directory / "rejected.csv")) == 1
    assert pl.read_csv(output_directory / "compact.csv")["device"].n_unique() == 34
    page = (output_directory / "report.html").read_text("utf-8")
    assert "34 people made 30 moves among 2 zones" in page
    assert "<img src=x" not in page
    assert "crossing-" not in page


def test_flows_file_has_only_a_header_without_transitions(run_flows):
    output_directory = run_flows(make_plan_json(({"name": "hall"}, (-99, -99, 99, 99))))
    assert (output_directory / "flows.csv").read_text() == "from_zone,to_zone,people,devices\n"


@pytest.mark.parametrize(
    ("plan_json", "message"),
    [
        (PLAN_IN_DEGREES, "is in degrees; give its size with --floor-info"),
        (PLAN_IN_METERS[:-9], "not a GeoJSON FeatureCollection .invalid json"),
        (make_plan_json(), "no polygons"),
        ('{"features": [{"geometry": {"type": "Polygon", "coordinates": [[1]]}}]}', "feature 1"),
        (make_plan_json(({}, (500, 500, 600, 600))), "no position is in any zone"),
        (
            make_plan_json(({"floor": 2}, (0, 0, 9, 9))),
            r"floors \(2\) do not match the positions' floors \(F1\)",
        ),
    ],
    ids=range(6),
)
def test_rejects_invalid_plan_with_reason(run_flows, plan_json, message):
    with pytest.raises(HubbubError, match=message):
        run_flows(plan_json)


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--grid-m", "nan"], "not a number"), (["--grid-m", "5", "--zones", __file__], "not both")],
)
def test_rejects_invalid_options(tmp_path, options, message):
    result = CliRunner().invoke(hubbub, ["flows", __file__, "--out", str(tmp_path), *options])
    assert (result.exit_code, message in result.output) == (2, True)
