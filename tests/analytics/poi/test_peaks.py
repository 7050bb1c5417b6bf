"""Tests that the default settings handle a crowded street, a sparse town and a large venue."""

import numpy as np
import pytest
from sklearn.cluster import DBSCAN

from stream_processor.analytics.geo.distance import compute_haversine_m
from tests.analytics.poi.factories import (
    compute_pois,
    draw_gaussian_positions,
    make_stays,
    to_degrees,
)


def make_one_stay_per_device(positions_m, **options):
    return make_stays(range(len(positions_m)), positions_m, **options)


def draw_uniform_positions(rng, count, side_m):
    return rng.uniform(0, side_m, count) + 1j * rng.uniform(0, side_m, count)


def compute_f1(table, venues, max_distance_m):
    centers = table.select("lat", "lon").rows()
    hit_count = sum(
        any(compute_haversine_m(*venue, *center_m) <= max_distance_m for center_m in centers)
        for venue in np.c_[to_degrees(venues)]
    )
    return 2 * hit_count / (len(venues) + len(table))


def test_a_crowded_street_is_split_into_its_venues():
    rng = np.random.default_rng(0)
    venues = []
    for position_m in draw_uniform_positions(rng, 400, 600):
        if all(abs(position_m - venue) >= 45 for venue in venues) and len(venues) < 80:
            venues.append(position_m)
    visitor_venues = np.repeat(venues, (20 + rng.lognormal(3.5, 0.8, len(venues))).astype(int))
    street = make_one_stay_per_device(
        np.r_[
            draw_gaussian_positions(rng, len(visitor_venues), 10, visitor_venues),
            draw_uniform_positions(rng, 600, 600),
        ]
    )
    assert compute_f1(compute_pois(street), venues, 15) >= 0.97
    assert compute_f1(compute_pois(street, pois={"preset": "paper"}), venues, 15) < 0.2


def test_isolated_venues_with_five_devices_are_detected():
    venues = np.arange(50) * (200 + 90j)
    positions_m = draw_gaussian_positions(np.random.default_rng(0), 250, 8, np.repeat(venues, 5))
    assert compute_f1(compute_pois(make_one_stay_per_device(positions_m)), venues, 15) >= 0.97


def test_background_stays_give_fewer_false_pois_than_dbscan():
    scattered = make_one_stay_per_device(
        draw_uniform_positions(np.random.default_rng(0), 1500, 2000)
    )
    assert len(compute_pois(scattered)) < len(compute_pois(scattered, pois={"preset": "paper"})) / 2


@pytest.mark.parametrize("devices", [150, 500, 5000])
@pytest.mark.parametrize("shape", ["gaussian", "square", "rectangle"])
def test_isolated_large_venue_is_one_poi(shape, devices):
    rng = np.random.default_rng(devices)
    square = draw_uniform_positions(rng, devices, 150)
    positions_m = {
        "gaussian": draw_gaussian_positions(rng, devices, 40),
        "square": square,
        "rectangle": square.real + 0.25j * square.imag,
    }
    (device_count,) = compute_pois(make_one_stay_per_device(positions_m[shape]))["devices"]
    assert device_count > devices / 2


@pytest.mark.parametrize("origin", [(90, 0), (-89.9998, 77), (87, 10), (0, 180), (-40, -180)])
def test_pois_are_found_anywhere_on_earth(origin):
    positions_m = draw_gaussian_positions(np.random.default_rng(0), 80, 6, np.repeat([0, 60], 40))
    table = compute_pois(make_one_stay_per_device(positions_m, origin=origin))
    assert table["devices"].to_list() == [40, 40]
    for venue in np.c_[to_degrees([0, 60], origin)]:
        assert (
            min(compute_haversine_m(*venue, *poi) for poi in table.select("lat", "lon").rows()) < 4
        )


def test_the_paper_preset_is_plain_dbscan():
    positions_m = draw_uniform_positions(np.random.default_rng(1), 900, 1000)
    expected_labels = (
        DBSCAN(30, min_samples=5).fit(np.c_[positions_m.real, positions_m.imag]).labels_
    )
    table = compute_pois(
        make_one_stay_per_device(positions_m), pois={"preset": "paper"}, privacy={"min_devices": 1}
    )
    assert table["visits"].sum() == len(positions_m)  # `min_samples` defaults to `min_devices`.
    table = compute_pois(
        make_one_stay_per_device(positions_m),
        pois={"preset": "paper", "min_samples": 5},
        privacy={"min_devices": 1},
    )
    assert (len(table), table["visits"].sum()) == (
        expected_labels.max() + 1,
        (expected_labels >= 0).sum(),
    )
