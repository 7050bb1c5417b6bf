"""Tests of POI statistics, categories and snapping to check-ins."""

import time

import numpy as np
import pytest
import shapely

from stream_processor.analytics.poi import POI_COLUMNS, PoiIndex
from stream_processor.analytics.poi.visit_store import MAX_CHECK_INS_PER_DEVICE
from stream_processor.settings import Settings
from tests.analytics.poi.factories import (
    compute_pois,
    draw_gaussian_positions,
    insert_batches,
    make_check_ins,
    make_stays,
    to_degrees,
)

UNGROUPED_SETTINGS = [{"pois": {"preset": "paper"}}, {"privacy": {"min_devices": 1}}]


def get_single_row(table):
    (row,) = table.to_dicts()
    return row


def test_an_empty_table_has_its_columns():
    assert (
        compute_pois().schema
        == compute_pois(make_stays([]), make_check_ins([], "")).schema
        == POI_COLUMNS
    )


def test_levels_combine_by_energy_in_local_hours():
    lunch = make_stays(range(10), hour=11, hours=2, laeq_db=[50, 70] * 5)
    dinner = make_stays(range(10, 15), hour=18.5, hours=0.25, laeq_db=80)
    row = get_single_row(compute_pois(lunch, dinner, timezone="Europe/Paris"))
    assert {hour: db for hour, db in enumerate(row["hourly_db"]) if db} == {
        12: 67.03,
        13: 67.03,
        19: 80,
    }
    assert [visits for visits in row["popular_hours"] if visits] == [10, 10, 5]
    assert row["laeq_db"] == round(10 * np.log10((1e5 + 1e7 + 1e8) / 3), 2)
    # This is the geometric mean of ten stays of 2 h and five of 0.25 h.
    assert row["dwell_s"] == 3600


def test_a_frequent_visitor_counts_once_in_each_group():
    frequent_stays = make_stays([9] * 50, 10, 12 + 24 * np.arange(50), indoor=0.1, outdoor=0.8)
    others = make_stays(range(4), hour=12 + 24 * 50, indoor=0.8, outdoor=0.1)
    row = get_single_row(compute_pois(frequent_stays, others))
    assert (row["devices"], row["visits"], row["indoor_share"]) == (5, 54, 0.8)
    assert row["lon"] == pytest.approx(to_degrees(2)[1], abs=2e-6)


@pytest.mark.parametrize("settings", UNGROUPED_SETTINGS)
def test_ungrouped_device_weight_is_independent_of_visit_count(settings):
    frequent_stays = make_stays([9] * 50, 12, 12 + 24 * np.arange(50), indoor=0.1, outdoor=0.8)
    row = get_single_row(
        compute_pois(frequent_stays, make_stays(range(5), indoor=0.8, outdoor=0.1), **settings)
    )
    assert (row["devices"], row["visits"], row["indoor_share"]) == (6, 55, 0.833)
    assert row["lon"] == pytest.approx(to_degrees(2)[1], abs=2e-6)


def test_outline_follows_position_covariance():
    rng = np.random.default_rng(0)
    positions_m = (rng.normal(0, 25, 500) + 1j * rng.normal(0, 6, 500)) * np.exp(0.7j)
    outline = shapely.Polygon(
        get_single_row(compute_pois(make_stays(range(500), positions_m)))["outline"]
    )
    lat, lon = to_degrees(positions_m)
    assert outline.is_valid
    assert outline.exterior.is_ccw
    assert 0.8 < shapely.contains_xy(outline, lon, lat).mean() < 0.97


def test_check_ins_create_poi_and_labels_ignore_case_and_spacing():
    labels = ["Ramen shop", "ramen  SHOP", " Ramen shop ", "RamenShop", "Ramen\u3000shop", "Bar"]
    labels += ["Ramen shop"] * 4
    row = get_single_row(compute_pois(make_check_ins(range(10), labels), make_check_ins([17], " ")))
    assert (row["category"], row["category_confidence"]) == ("Ramen shop", 0.9)
    assert (row["devices"], row["dwell_s"]) == (10, None)


def test_category_counts_each_device_once():
    frequent_check_ins = make_check_ins(np.arange(100) % 5, "Bar", hour=12 + 24 * np.arange(100))
    assert (
        get_single_row(compute_pois(frequent_check_ins, make_check_ins(range(5, 11), "Cafe")))[
            "category"
        ]
        == "Cafe"
    )


def test_check_in_during_stay_is_not_a_separate_visit():
    row = get_single_row(
        compute_pois(make_stays(range(5), hours=2), make_check_ins(range(5), "Cafe", hour=13))
    )
    assert (row["visits"], row["popular_hours"][12:15]) == (5, [5, 5, None])


@pytest.mark.parametrize(
    ("distance_m", "hour", "devices"), [(48, 13.9, [25]), (48, 14.1, [20, 5]), (55, 12, [20, 5])]
)
def test_stays_snap_to_check_ins_within_50_m_and_an_hour(distance_m, hour, devices):
    table = compute_pois(
        make_stays(range(20)), make_check_ins(range(20, 25), "Cafe", distance_m, hour)
    ).sort("lon")
    assert table["devices"].to_list() == devices


@pytest.mark.parametrize("settings", UNGROUPED_SETTINGS)
def test_ungrouped_center_is_at_the_check_ins(settings):
    table = compute_pois(
        make_stays(range(20)), make_check_ins(range(20, 25), "Cafe", 48), **settings
    )
    assert table["lon"].item() == pytest.approx(to_degrees(48)[1], abs=2e-6)


def test_snapped_stays_take_the_label_of_their_check_in():
    check_ins = make_check_ins(range(5), "Cafe"), make_check_ins(range(25, 35), "Bar", hour=20)
    assert get_single_row(compute_pois(*check_ins))["category"] == "Bar"
    row = get_single_row(
        compute_pois(
            *check_ins,
            make_stays(range(11, 21), draw_gaussian_positions(np.random.default_rng(0), 10, 8)),
        )
    )
    assert (row["category"], row["category_confidence"]) == ("Cafe", 0.6)


def test_weekend_share_uses_local_time():
    friday_evening = make_stays(range(5), hour=4 * 24 + 20, origin=(0, 0))  # Day 0 is a Monday.
    assert get_single_row(compute_pois(friday_evening))["weekend_share"] == 0
    assert (
        get_single_row(compute_pois(friday_evening, timezone="Pacific/Auckland"))["weekend_share"]
        == 1
    )


def test_one_devices_many_labels_are_cheap_and_cast_one_vote():
    count = 100_000
    positions_m = draw_gaussian_positions(np.random.default_rng(0), count, 300)
    labels = [f"label {number}" for number in range(count)]
    check_ins = make_check_ins([99] * count, labels, positions_m, 13 + np.arange(count) / 3600)
    index = insert_batches(PoiIndex(Settings()), make_check_ins(range(20), "Cafe"))
    index.collect_changes()
    start_s = time.thread_time()
    assert insert_batches(index, check_ins).build_table()["category"].to_list() == ["Cafe"]
    index.erase_device(99)
    assert index.build_table()["devices"].to_list() == [20]
    assert time.thread_time() - start_s < 2


def test_check_ins_above_the_limit_count_when_earlier_ones_expire():
    hours = np.arange(MAX_CHECK_INS_PER_DEVICE)
    index = insert_batches(
        PoiIndex(Settings()),
        make_check_ins([0] * len(hours), "Home", 900, hours),
        make_check_ins(range(5), "Cafe", hour=len(hours), received_day=1),
    )
    assert index.build_table().is_empty()
    index.expire_visits(1)
    assert index.build_table()["category"].to_list() == ["Cafe"]
