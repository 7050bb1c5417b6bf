"""Tests of the privacy threshold and of the suppression of homes in POIs."""

import numpy as np
import pytest
import shapely

from stream_processor.analytics.poi import PoiIndex
from stream_processor.settings import Settings
from tests.analytics.poi.factories import (
    compute_pois,
    draw_gaussian_positions,
    insert_batches,
    make_check_ins,
    make_stays,
    to_degrees,
)

TOKYO = (35.7, 139.7)


@pytest.fixture(params=["field", "paper"])
def compute_with_preset(request):
    return lambda *batches, **options: compute_pois(
        *batches, pois={"preset": request.param}, **options
    )


def make_sleep_stays(devices, positions_m=0, **options):
    return make_stays(devices, positions_m, hour=22, hours=9, **options)


def test_repeated_visits_of_one_device_create_no_poi(compute_with_preset):
    positions_m, hours = (
        draw_gaussian_positions(np.random.default_rng(0), 10_000, 10),
        12 + 24 * np.arange(10_000),
    )
    assert compute_with_preset(make_stays([1] * 10_000, positions_m, hours)).is_empty()
    assert compute_with_preset(make_check_ins([1] * 10_000, "Cafe", positions_m, hours)).is_empty()


def test_poi_requires_five_devices(compute_with_preset):
    repeated_stays = make_stays(np.arange(40) % 4, hour=12 + 24 * np.arange(40))
    assert compute_with_preset(repeated_stays, make_check_ins(range(4), "Cafe")).is_empty()
    assert compute_with_preset(repeated_stays, make_stays([4]))["devices"].to_list() == [5]


def test_a_low_min_samples_does_not_lower_the_threshold():
    assert compute_pois(make_stays(range(4)), pois={"min_samples": 2}).is_empty()
    assert len(compute_pois(make_stays(range(2)), privacy={"min_devices": 2})) == 1


def test_daytime_visits_at_sleep_location_create_no_poi(compute_with_preset):
    daytime_visits = make_stays(range(6), 20), make_check_ins(range(6), "Home", 10j, hour=18)
    assert len(compute_with_preset(*daytime_visits)) == 1
    assert compute_with_preset(*daytime_visits, make_sleep_stays(range(6))).is_empty()


def test_visits_away_from_sleep_location_are_counted(compute_with_preset):
    assert compute_with_preset(make_sleep_stays(range(5)), make_stays(range(5), 150))[
        "devices"
    ].to_list() == [5]


def test_one_resident_suppresses_poi_of_five_guests(compute_with_preset):
    assert compute_with_preset(make_sleep_stays([9], 10), make_stays(range(5))).is_empty()


def test_snapping_does_not_bypass_home_suppression():
    assert compute_pois(
        make_sleep_stays([9]), make_stays(range(5), 5), make_check_ins([8], "Bar", 48)
    ).is_empty()


def test_one_resident_does_not_suppress_busy_poi(compute_with_preset):
    guests = make_stays(range(30), draw_gaussian_positions(np.random.default_rng(0), 30, 6))
    assert compute_with_preset(guests, make_sleep_stays([99], 12), make_stays([99]))[
        "devices"
    ].to_list() == [30]


def test_sleep_is_detected_in_local_or_solar_time(compute_with_preset):
    solar_night_stays = make_stays(range(6), hour=15, hours=4, origin=TOKYO)
    utc_night_stays = make_stays(range(6), hour=0, hours=4, origin=TOKYO)
    assert compute_with_preset(solar_night_stays).is_empty()
    assert compute_with_preset(utc_night_stays).is_empty()
    assert len(compute_with_preset(utc_night_stays, timezone="Asia/Tokyo")) == 1


def test_open_stays_create_no_poi(compute_with_preset):
    assert compute_with_preset(make_stays(range(6), open=True)).is_empty()
    assert len(compute_with_preset(make_stays(range(6)))) == 1


def make_daily_stays(positions_m, hour, hours, day_count=5):
    days = np.arange(day_count).repeat(5)
    return make_stays(np.tile(range(5), day_count), positions_m, hour + 24 * days, hours)


@pytest.mark.parametrize("day_count", [1, 5])
def test_night_workers_flat_is_no_poi(compute_with_preset, day_count):
    flat = make_daily_stays(0, 6.5, 9, day_count), make_daily_stays(0, 18, 3.5, day_count)
    shop, work = make_daily_stays(500, 16, 1, day_count), make_daily_stays(900, 22, 8, day_count)
    assert compute_with_preset(*flat, shop, work)["lon"].to_list() == [
        pytest.approx(to_degrees(500)[1], abs=2e-6)
    ]


def test_office_is_a_poi_once_the_home_is_known():
    index = insert_batches(PoiIndex(Settings()), make_daily_stays(0, 9, 8, day_count=1))
    assert index.build_table().is_empty()
    index.put_stays(make_stays(range(5), 1000 * np.arange(1, 6), hour=18, hours=14, open=True))
    assert index.build_table()["dwell_s"].to_list() == [8 * 3600]


def test_repeated_short_recordings_at_a_venue_create_a_poi(compute_with_preset):
    assert compute_with_preset(make_daily_stays(0, 18, 3, day_count=30))["visits"].to_list() == [
        150
    ]


@pytest.mark.parametrize("hour", [21, 32], ids=["night", "day"])
def test_poi_is_removed_when_an_open_stay_shows_a_residence(hour):
    index = insert_batches(PoiIndex(Settings()), make_stays(range(5), hour=17))
    (poi_id,) = index.collect_changes()[0]["poi"]
    index.put_stays(make_stays(range(5), hour=hour, hours=4, open=True))
    assert index.collect_changes()[1] == []
    index.put_stays(make_stays(range(5), hour=hour, hours=7, open=True))
    assert index.collect_changes()[1] == [poi_id]


def test_each_hour_and_each_share_needs_enough_devices():
    noon = make_stays(range(5), laeq_db=60, indoor=0.9, outdoor=0.1)
    noon["public"][:4], noon["private"][:4] = 0.9, 0.1
    evenings = make_stays(np.arange(20) % 4, hour=18 + 24 * np.arange(20), laeq_db=80)
    (row,) = compute_pois(noon, evenings).to_dicts()
    assert row["popular_hours"] == [None] * 12 + [5] + [None] * 11
    assert row["hourly_db"] == [None] * 12 + [60] + [None] * 11
    assert (row["indoor_share"], row["public_share"]) == (1, None)


def test_category_requires_min_devices_with_that_label():
    table = compute_pois(
        make_stays(range(20)), make_check_ins(range(6), ["Clinic"] * 4 + ["Shop"] * 2)
    )
    assert table.select("category", "category_confidence").rows() == [(None, None)]


def test_one_check_in_does_not_determine_center(compute_with_preset):
    (lon,) = compute_with_preset(make_stays(range(9)), make_check_ins([9], "Cafe", 40))["lon"]
    assert lon == pytest.approx(to_degrees(4)[1], abs=2e-6)


def test_outline_reveals_no_individual_position():
    positions_m = np.array([5, 9j, -7, -4j, 14 + 14j])
    (outline,) = compute_pois(make_stays(range(5), positions_m))["outline"].to_list()
    visitor_points = shapely.MultiPoint(np.c_[to_degrees(positions_m)][:, ::-1])
    assert shapely.MultiPoint(outline).distance(visitor_points) > 1e-5
    # Other positions with the same mean and covariance give the same outline.
    (mirrored,) = compute_pois(make_stays(range(5), 2 * positions_m.mean() - positions_m))[
        "outline"
    ].to_list()
    np.testing.assert_allclose(mirrored, outline, atol=2e-6, rtol=0)
