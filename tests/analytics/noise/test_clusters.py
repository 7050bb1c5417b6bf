"""Tests of noise clusters, for the `field` and `paper` presets."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from sklearn.cluster import DBSCAN

from stream_processor.analytics import noise
from stream_processor.model.records import IN_VEHICLE, INDOORS, OUTDOORS
from stream_processor.settings import Settings
from tests.analytics.noise.factories import (
    DEFAULT_SETTINGS,
    MIDNIGHT_MS,
    NO_THRESHOLD_SETTINGS,
    compute_cluster_table,
    compute_noise_map,
    draw_complex_normal,
    fit_calibrations,
    make_biased_fleet,
    make_readings,
    to_meters,
)

PAPER_SETTINGS = Settings(noise={"preset": "paper"}).without_threshold()
# Fifteen devices are in a room, eight in its corridor and two at the far wall.
ROOM_POSITIONS_M = np.array(
    [1.2 * (x + 1j * y) for x in range(5) for y in range(3)]
    + [-5 + x + 1j * y for x in range(2) for y in range(4)]
    + [2 + 5j, 2.4 + 5j]
)


def test_paper_room_forms_three_clusters():
    table = compute_cluster_table(
        make_readings(np.full(25, 60), positions_m=ROOM_POSITIONS_M, surroundings=INDOORS),
        PAPER_SETTINGS,
    )
    assert sorted(table["devices"]) == [2, 8, 15]


@given(st.floats(-70, 70), st.floats(-180, 180))
def test_rounding_never_joins_clusters_just_outside_radius(lat, lon):
    positions_m = np.array([-1.9, 0, 2.002, 3.9]) * np.exp(0.2j)
    assert (
        compute_cluster_table(
            make_readings([60] * 4, positions_m=positions_m, origin=(lat, lon)), PAPER_SETTINGS
        ).height
        == 2
    )


def test_paper_preset_drops_level_outliers_per_cluster():
    levels_db = np.repeat([70.0, 55.0, 62.0], [15, 8, 2])
    levels_db[[0, 2, 7, 16]] = 85, 78, 55, 70
    table = compute_cluster_table(
        make_readings(levels_db, positions_m=ROOM_POSITIONS_M), PAPER_SETTINGS
    ).sort("devices")
    assert table.select("devices", "outliers", "level_db").rows() == [
        (2, 0, 62),
        (7, 1, 55),
        (12, 3, 70),
    ]


@given(st.integers(0, 10_000))
def test_paper_preset_equals_two_dbscan_passes(seed):
    rng = np.random.default_rng(seed)
    readings = make_readings(rng.normal(60, 8, 30), positions_m=5 * draw_complex_normal(rng, 30))
    positions_m = to_meters(readings["lat_e7"] / 1e7, readings["lon_e7"] / 1e7)
    cluster_ids = DBSCAN(1.98, min_samples=2, algorithm="kd_tree").fit_predict(
        np.c_[positions_m.real, positions_m.imag]
    )
    expected = []
    for cluster_id in range(cluster_ids.max() + 1):
        levels_db = readings["level_db"][cluster_ids == cluster_id].astype(float)
        is_inlier = (
            DBSCAN(3, min_samples=2, algorithm="kd_tree").fit_predict(levels_db[:, None]) >= 0
        )
        if is_inlier.any():
            expected.append((is_inlier.sum(), (~is_inlier).sum(), levels_db[is_inlier].mean()))
    actual = (
        compute_cluster_table(readings, PAPER_SETTINGS)
        .select("devices", "outliers", "level_db")
        .rows()
    )
    np.testing.assert_allclose(sorted(actual), sorted(expected), atol=0.006)


@pytest.mark.parametrize("muffled_count", [10, 30, 50])
def test_group_of_muffled_devices_is_dropped(muffled_count):
    rng = np.random.default_rng(1)
    levels_db = rng.normal(70, 2, 100) - 15 * (np.arange(100) < muffled_count)
    (cluster,) = compute_cluster_table(
        make_readings(levels_db, positions_m=6 * draw_complex_normal(rng, 100))
    ).to_dicts()
    assert cluster["outliers"] == pytest.approx(muffled_count, abs=1)
    assert cluster["level_db"] == pytest.approx(70, abs=0.6)


def test_a_loud_minority_is_dropped():
    table = compute_cluster_table(make_readings([75, 76, 60, 61, 59, 60, 60]))
    assert table.select("devices", "outliers", "level_db").rows() == [(5, 2, 60)]


def test_event_measured_by_all_devices_is_kept():
    table = compute_cluster_table(make_readings([[50] * 6, [90] * 6, [50] * 6], [0, 1, 2]))
    assert table.select("outliers", "level_db").rows() == [(0, 50), (0, 90), (0, 50)]


def test_device_weight_is_independent_of_sample_rate():
    high_rate_readings = make_readings([66], np.arange(200) / 200, first_device=9)
    table = compute_cluster_table(
        np.concatenate([make_readings([60] * 4, 0.9), high_rate_readings])
    )
    assert table.select("devices", "level_db").rows() == [(5, 61.2)]


def test_device_readings_are_averaged_by_energy():
    assert (
        compute_cluster_table(make_readings([[50] * 5, [70] * 5], [0, 0.5]))["level_db"].item()
        == 67.03
    )


def test_moving_device_contributes_only_nearby_readings():
    cyclist = make_readings([[85], [60], [85]], [0, 0.4, 0.8], [[-500], [0], [500]], first_device=9)
    table = compute_cluster_table(np.concatenate([make_readings([60] * 4, 0.5), cyclist]))
    assert table.select("devices", "level_db").rows() == [(5, 60)]


@pytest.mark.parametrize(
    "readings",
    [
        make_readings([60], np.arange(10_000) / 100),
        make_readings([60] * 4, range(288)),
        make_readings([30] * 6, range(96), surroundings=INDOORS),
        make_readings([70] * 6, range(12), surroundings=IN_VEHICLE),
        make_readings([]),
    ],
    ids=["one device", "four devices", "indoors", "in a vehicle", "empty"],
)
def test_too_few_usable_devices_publish_no_results(readings):
    assert compute_cluster_table(readings).is_empty()
    assert compute_noise_map(readings).is_empty()


def test_four_inliers_of_five_devices_are_no_cluster():
    assert compute_cluster_table(make_readings([60, 60, 60, 60, 35], range(288))).is_empty()


def test_inaccurate_fixes_are_excluded():
    readings = make_readings([60] * 6, surroundings=OUTDOORS)
    readings["accuracy_m"][0] = 800
    assert compute_cluster_table(readings)["devices"].item() == 5


def test_wide_cluster_is_split():
    along_m = np.arange(0, 1000, 5)
    table = compute_cluster_table(make_readings(50 + along_m / 30, positions_m=along_m))
    east_m = to_meters(table["lat"].to_numpy(), table["lon"].to_numpy()).real
    assert table["devices"].sum() == 200
    np.testing.assert_allclose(table["level_db"], 50 + east_m / 30, atol=0.1)


def test_cluster_spans_antimeridian():
    table = compute_cluster_table(
        make_readings([60] * 5, positions_m=[-9, -6, 2, 4, 9], origin=(-16.8, 180))
    )
    assert table["devices"].item() == 5
    assert abs(table["lon"].item()) == pytest.approx(180, abs=1e-5)


@pytest.mark.parametrize(("window_s", "step_s"), [(900, 300), (600, 420), (300, 900)])
def test_rolling_windows_average_their_readings(window_s, step_s):
    settings = Settings(noise={"window_s": window_s, "step_s": step_s})
    levels_db = np.random.default_rng(0).uniform(50, 80, 24)
    table = compute_cluster_table(
        make_readings(levels_db[:, None].repeat(5, axis=1), range(24)), settings
    )
    times_s = MIDNIGHT_MS // 1000 + 300 * np.arange(24)
    expected = {}
    for start_s in range((times_s[0] - 3600) // step_s * step_s, times_s[-1] + 1, step_s):
        if len(covered := levels_db[(times_s >= start_s) & (times_s < start_s + window_s)]):
            expected[start_s] = 10 * np.log10(np.mean(10 ** (covered / 10)))
    actual = dict(table.select(pl.col("start").dt.epoch("s"), "level_db").rows())
    assert actual == pytest.approx(expected, abs=0.006)
    assert set((table["end"] - table["start"]).dt.total_seconds()) == {window_s}


def test_step_far_shorter_than_window_is_rejected():
    with pytest.raises(ValidationError, match="at most 60 times step_s"):
        Settings(noise={"window_s": 3600, "step_s": 1})


@given(st.integers(0, 1000), st.integers(1, 23))
def test_clusters_are_independent_of_order_and_batching(seed, split_slot):
    readings, _, _ = make_biased_fleet(seed, device_count=30, site_count=3, slots=24)
    settings, calibrations = Settings(noise={"window_s": 600}), fit_calibrations(readings)
    shuffled = np.random.default_rng(seed).permutation(readings)
    split_ms = MIDNIGHT_MS + split_slot * noise.SLOT_MS
    blocks = [
        noise.find_clusters(shuffled, *period, calibrations, settings)
        for period in [(0, split_ms), (split_ms, 2**53)]
    ]
    expected = noise.find_clusters(readings, 0, 2**53, calibrations, settings)
    assert np.concatenate(blocks).tobytes() == expected.tobytes()


def test_offsets_change_only_the_calibrated_columns():
    readings, _, _ = make_biased_fleet(0)
    raw, calibrated = (
        compute_cluster_table(readings),
        compute_cluster_table(readings, calibrations=fit_calibrations(readings)),
    )
    assert raw[:, :"level_db"].equals(calibrated[:, :"level_db"])
    assert raw["calibrated_db"].equals(raw["level_db"])
    assert raw["calibrated_devices"].max() == 0
    assert calibrated["calibrated_devices"].min() >= DEFAULT_SETTINGS.privacy.min_devices


@pytest.mark.parametrize("seed", range(3))
def test_calibration_reduces_error_and_uncertainty_covers_it(seed):
    readings, _, true_db = make_biased_fleet(seed)
    table = compute_cluster_table(readings, calibrations=fit_calibrations(readings))
    site = np.rint(to_meters(table["lat"].to_numpy(), table["lon"].to_numpy()).real / 500).astype(
        int
    )
    error_db = table["calibrated_db"].to_numpy() - true_db[site]
    assert len(table) >= 0.8 * 12 * 48
    assert np.sqrt(np.mean(error_db**2)) < 1.35
    assert np.mean(np.abs(error_db) < 2 * table["uncertainty_db"].to_numpy()) > 0.9
    assert table["uncertainty_db"].median() < 1


def test_single_device_is_no_cluster_without_privacy_threshold():
    assert compute_cluster_table(
        make_readings([60, 60], positions_m=[0, 500]), NO_THRESHOLD_SETTINGS
    ).is_empty()
