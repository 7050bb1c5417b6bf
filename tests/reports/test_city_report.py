"""Tests of the content and size limits of the city report and the district report."""

import json
import re
import subprocess
import sys
from datetime import timedelta

import h3
import pytest
import shapely

from stream_processor.reports import city, write_city_report
from stream_processor.reports.districts import summarize_districts
from stream_processor.settings import Settings
from stream_processor.views import map_snapshot
from tests.support.pipeline_harness import make_sample_table, run_replay
from tests.support.result_factories import (
    LAT,
    LON,
    NOON,
    get_cells_around,
    make_alert,
    make_cell,
    make_cluster,
    make_districts,
    make_poi,
    make_two_stays,
    replace_tables,
)

DEVICE = "<script>ada"


@pytest.fixture(scope="module")
def single_device_results():
    return run_replay(make_sample_table(make_two_stays(DEVICE)))


def render_report(results, directory, settings=None, **options):
    """Write a report, and return its static body HTML and its embedded JSON."""
    path = directory / "report.html"
    write_city_report(results, path, settings or Settings(), **options)
    html = path.read_text()
    data = re.search(r'<script type="application/json" id="data">(.*?)</script>', html)[1]
    return html.partition("<body")[2].partition("<script")[0], json.loads(data)


def test_single_device_report_includes_stays_and_explains_empty_public_results(
    single_device_results, tmp_path
):
    body_html, data = render_report(single_device_results, tmp_path)
    assert "holds personal data" in body_html
    assert "at least 5 devices" in body_html
    (timeline,) = data["diaries"]
    assert (timeline["device"], len(timeline["stays"]), len(timeline["trips"])) == (DEVICE, 2, 1)


def test_public_reports_contain_no_device_data(single_device_results, tmp_path):
    districts = make_districts(tmp_path, all=shapely.box(4, 45, 5, 46))
    for options in ({"public_only": True}, {"districts": districts}):
        body_html, data = render_report(single_device_results, tmp_path, **options)
        assert "No personal data" in body_html
        assert "ada" not in json.dumps(data)
        assert str(LAT) not in json.dumps(data)


def test_report_without_privacy_threshold_warns_of_personal_data(single_device_results, tmp_path):
    body_html, _ = render_report(
        single_device_results, tmp_path, Settings().without_threshold(), public_only=True
    )
    assert "may hold personal data" in body_html


def test_report_is_written_for_empty_input(tmp_path):
    assert render_report(run_replay(make_sample_table([])), tmp_path)[1]["diaries"] == []


def test_large_results_are_truncated_with_a_notice(tmp_path, monkeypatch):
    monkeypatch.setattr(city, "MAX_DEVICES", 2)
    monkeypatch.setattr(city, "MAX_TOTAL_STAYS", 2)
    for view in map_snapshot.MAX_FEATURES:
        monkeypatch.setitem(map_snapshot.MAX_FEATURES, view, 10)
    results = replace_tables(
        run_replay(make_sample_table([row for device in "abc" for row in make_two_stays(device)])),
        noise_map=[make_cell(name) for name in get_cells_around(3)],
        pois=[make_poi(str(number)) for number in range(30)],
        noise=[make_cluster(NOON + timedelta(hours=7 * (number % 8))) for number in range(80)],
    )
    body_html, data = render_report(results, tmp_path)
    assert all(0 < len(data["atlas"][view]) <= 10 for view in ("cells", "pois", "noise"))
    assert len({feature["properties"]["start"] for feature in data["atlas"]["noise"]}) == 4
    assert [len(timeline["stays"]) for timeline in data["diaries"]] == [1, 1]
    for expected_notice in (
        "first 2 of 3 devices",
        "newest 1 stays",
        "merges 37 cells",
        "of 30 POIs",
    ):
        assert expected_notice in body_html


def test_district_statistics_match_expected_values(single_device_results, tmp_path):
    loud, quiet, new, unmeasured, *_ = cell_ids = get_cells_around(1)
    measured = h3.cells_to_geo(cell_ids)
    shapes = make_districts(
        tmp_path, old=shapely.geometry.shape(measured), far=shapely.box(0, 0, 1, 1)
    )
    previous = replace_tables(
        single_device_results, noise_map=[make_cell(loud, 67.0), make_cell(quiet, 47.0)]
    )
    current = replace_tables(
        single_device_results,
        noise_map=[
            make_cell(loud, 70.0),
            make_cell(quiet, 50.0),
            make_cell(new, 50.0),
            make_cell(unmeasured, lden_db=None, lnight_db=None),
        ],
        alerts=[make_alert("inside", NOON), make_alert("outside", NOON, lon=LON + 1)],
    )
    report = summarize_districts(shapes, current, previous, Settings().web)
    old, far = report["districts"]
    assert old["lden_db"] == pytest.approx(65.31)  # 10 log((10^7 + 2 * 10^5) / 3)
    assert old["lden_change_db"] == 3  # The newly measured cell does not affect the change.
    assert (old["lden_above"], old["lden_cells"], old["lnight_above"]) == (1, 3, 1)
    assert old["coverage"] == pytest.approx(
        3 / 7, rel=0.01
    )  # A cell without a level is unmeasured.
    assert (far["lden_db"], far["lden_change_db"], far["coverage"]) == (None, None, 0)
    assert [(row["cell"], row["district"]) for row in report["loudest"]] == [(loud, "old")]
    assert [row["alert"] for row in report["alerts"]] == ["inside"]


def test_a_change_has_an_interval_that_narrows_with_more_cells(single_device_results, tmp_path):
    districts = make_districts(tmp_path, all=shapely.box(4, 45, 5, 46))
    intervals_db = []
    for ring_count in (0, 8):
        current, previous = (
            replace_tables(
                single_device_results,
                noise_map=[make_cell(cell, level_db) for cell in get_cells_around(ring_count)],
            )
            for level_db in (63.0, 60.0)
        )
        summary = summarize_districts(districts, current, previous, Settings().web)
        intervals_db.append(summary["city"]["lden_change_interval_db"])
    assert intervals_db[0] == [-2.5, 8.5]  # 3 ± 1.96 * sqrt(2² + 2²)
    assert 0 < intervals_db[1][0] < 3 < intervals_db[1][1] < 6


def test_reports_package_does_not_import_slow_dependencies():
    loaded = "{'fastapi', 'plotly', 'shapely', 'numba'} & set(sys.modules)"
    script = f"import sys, stream_processor.reports; sys.exit(str({loaded}) if {loaded} else 0)"
    subprocess.run([sys.executable, "-c", script], check=True)
