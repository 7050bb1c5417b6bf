"""Tests of microphone calibration from colocations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_processor.analytics import noise
from stream_processor.model.records import INDOORS
from tests.analytics.noise.factories import (
    ALL_TIME,
    DEFAULT_SETTINGS,
    MIDNIGHT_MS,
    compute_cluster_table,
    fit_calibrations,
    make_biased_fleet,
    make_readings,
)


def make_colocated_readings(levels_db, slots=range(24), **options):
    jitter_db = np.random.default_rng(0).normal(0, 0.5, (len(slots), len(levels_db)))
    return make_readings(levels_db + jitter_db, slots, **options)


def test_constant_bias_is_corrected_to_median_device():
    calibrations = fit_calibrations(make_colocated_readings([60, 60, 72]))
    np.testing.assert_allclose(calibrations["offset_db"], [0, 0, -12], atol=0.4)


def test_offsets_match_least_squares_when_nothing_is_muffled():
    rng = np.random.default_rng(3)
    bias_db = rng.normal(0, 3, 12)
    site = rng.integers(3, size=(200, 12))
    levels_db = rng.uniform(50, 80, (200, 3))[np.arange(200)[:, None], site]
    levels_db += bias_db + rng.normal(0, 1, levels_db.shape)
    colocation_ids = (np.arange(200)[:, None] * 3 + site).ravel()
    design = np.hstack([np.tile(np.eye(12), (200, 1)), np.eye(600)[colocation_ids]])
    expected = -np.linalg.lstsq(design, levels_db.ravel())[0][:12]
    actual = fit_calibrations(make_readings(levels_db, range(200), 500 * site))["offset_db"]
    np.testing.assert_allclose(actual, expected - np.median(expected), atol=0.06)


@pytest.mark.parametrize("muffled_share", [0.15, 0.35])
def test_offsets_are_robust_to_muffling_and_spikes(muffled_share):
    readings, bias_db, _ = make_biased_fleet(5, slots=144, muffled_share=muffled_share)
    error_db = fit_calibrations(readings)["offset_db"] + bias_db
    assert np.quantile(np.abs(error_db - np.median(error_db)), 0.95) < 0.6


def test_mostly_muffled_device_is_calibrated_from_unmuffled_slots():
    readings = make_colocated_readings([60] * 6, range(100))
    readings["level_db"][: 6 * 65 : 6] -= 14
    assert fit_calibrations(readings)["offset_db"][0] == pytest.approx(0, abs=0.3)


def test_override_propagates_to_indirectly_linked_devices():
    readings = np.concatenate(
        [
            make_colocated_readings([60, 65]),
            make_colocated_readings([75, 74, 77, 75, 76], range(24, 48), first_device=2),
        ]
    )
    calibrations = fit_calibrations(readings, overrides={1: 0.0})
    np.testing.assert_allclose(calibrations["offset_db"], [0, -5, -4, -7, -5, -6], atol=0.4)
    table = compute_cluster_table(readings, calibrations=calibrations)
    assert table["calibrated_db"].mean() == pytest.approx(70, abs=0.4)
    assert table["level_db"].mean() == pytest.approx(75.4, abs=0.2)


def test_override_does_not_affect_other_components():
    readings = np.concatenate(
        [
            make_colocated_readings([60] * 3),
            make_colocated_readings([60] * 3, positions_m=900, first_device=4),
        ]
    )
    calibrations = fit_calibrations(readings, overrides={1: 3.0, 99: -2.0})
    np.testing.assert_allclose(calibrations["offset_db"], [3, 3, 3, 0, 0, 0, -2], atol=0.3)


def test_override_applies_to_prior_and_can_be_removed():
    readings, no_readings = make_colocated_readings([60, 64, 65]), make_readings([])
    prior = fit_calibrations(readings, overrides={1: 0.0})
    assert fit_calibrations(no_readings, {1: 0.0}, prior).tobytes() == prior.tobytes()
    assert (
        fit_calibrations(no_readings, prior=prior).tobytes() == fit_calibrations(readings).tobytes()
    )


def test_new_colocations_improve_on_prior():
    readings, bias_db, _ = make_biased_fleet(2, slots=96)
    is_early = readings["time"] < MIDNIGHT_MS + 48 * noise.SLOT_MS
    prior = fit_calibrations(readings[is_early])
    later = fit_calibrations(readings[~is_early], prior=prior)
    assert np.std(later["offset_db"] + bias_db) < np.std(prior["offset_db"] + bias_db)
    assert later["individual_error_db"].mean() < prior["individual_error_db"].mean()


@pytest.mark.parametrize(
    ("level_db", "slots", "offset_db"),
    [(72, 30, -12), (48, 250, 12), (48, 60, 0)],
    ids=["louder", "permanently quieter", "temporarily muffled"],
)
def test_offset_follows_changed_microphone(level_db, slots, offset_db):
    prior = fit_calibrations(make_colocated_readings([60] * 5, range(1000)))
    calibrations = fit_calibrations(
        make_colocated_readings([level_db] + [60] * 4, range(slots)), prior=prior
    )
    np.testing.assert_allclose(calibrations["offset_db"], [offset_db, 0, 0, 0, 0], atol=0.4)


@pytest.mark.parametrize(
    "readings",
    [
        make_colocated_readings([60, 66], range(1)),
        make_colocated_readings([60, 66], positions_m=[0, 200]),
        make_colocated_readings([60, 66], surroundings=INDOORS),
    ],
    ids=["one colocation", "far apart", "indoors"],
)
def test_too_little_evidence_gives_no_offset(readings):
    calibrations = fit_calibrations(readings)
    assert not calibrations["is_calibrated"].any()
    assert not calibrations["offset_db"].any()


@given(st.integers(0, 1000), st.integers(1, 23))
def test_offsets_are_independent_of_order_and_batching(seed, split_slot):
    readings, _, _ = make_biased_fleet(seed, device_count=20, site_count=6, slots=24)
    shuffled = np.random.default_rng(seed).permutation(readings)
    split_ms = MIDNIGHT_MS + split_slot * noise.SLOT_MS
    blocks = [
        noise.find_colocations(shuffled, *period, DEFAULT_SETTINGS)
        for period in [(split_ms, 2**53), (0, split_ms)]
    ]
    calibrations = noise.solve_calibrations(
        np.concatenate(blocks), noise.NO_CALIBRATIONS, {}, DEFAULT_SETTINGS
    )
    assert calibrations.tobytes() == fit_calibrations(readings).tobytes()


def test_subsampled_colocations_cover_almost_all_devices():
    readings, _, _ = make_biased_fleet(0, device_count=6000, site_count=300, slots=12)
    colocations = noise.find_colocations(readings, *ALL_TIME, DEFAULT_SETTINGS)
    assert len(colocations) <= 6000
    assert len(np.unique(colocations["device"])) > 5950


def test_calibration_table_lists_devices_by_id():
    calibrations = fit_calibrations(make_colocated_readings([60, 60, 72]), overrides={1: 0.0})
    table = noise.build_calibration_table(calibrations, {1: "meter", 3: "loud"})
    assert table.select("device", "pinned").rows() == [("loud", False), ("meter", True)]
    assert table["offset_db"].to_list() == pytest.approx([-12, 0], abs=0.4)
