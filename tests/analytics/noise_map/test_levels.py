"""The levels of cells that stationary phones measure: exact values for known inputs."""

import h3
import numpy as np
import pytest

from stream_processor.model.localtime import HOUR_MS
from stream_processor.model.records import INDOORS, OUTDOORS
from stream_processor.settings import Settings
from tests.analytics.noise.factories import (
    NO_THRESHOLD_SETTINGS,
    ORIGIN,
    compute_noise_map,
    make_readings,
)

DAY_SLOTS = range(288)


def make_five_device_readings(levels_db):
    return make_readings(np.array(levels_db)[:, None].repeat(5, axis=1), range(len(levels_db)))


def test_laeq_is_energy_mean_of_slots():
    (cell,) = compute_noise_map(make_five_device_readings([50, 70] * 6)).to_dicts()
    assert cell["laeq_db"] == 67.03
    assert cell["cell"] == h3.latlng_to_cell(*ORIGIN, 9)


def test_one_loud_slot_raises_laeq_but_not_percentiles():
    table = compute_noise_map(make_five_device_readings([50] * 40 + [90] + [50] * 59))
    assert table.select("laeq_db", "l10_db", "l50_db", "l90_db").row(0) == (70.04, 50, 50, 50)


def test_percentiles_are_exceedance_levels():
    table = compute_noise_map(make_five_device_readings(range(1, 101)))
    assert table.select("l10_db", "l50_db", "l90_db").row(0) == (90, 50, 10)


def test_constant_level_gives_expected_lden_and_lnight():
    assert compute_noise_map(make_five_device_readings([60] * 288)).select(
        "lden_db", "lnight_db"
    ).row(0) == (66.4, 60)


def test_no_lden_if_a_period_has_no_data():
    table = compute_noise_map(make_readings([60] * 5, range(19 * 12)))
    assert table.select("lden_db", "lnight_db").row(0) == (None, 60)


def test_hours_and_periods_are_local():
    levels_db = np.roll(np.repeat([45, 65, 55, 45], [7 * 12, 12 * 12, 4 * 12, 12]), -66)
    (cell,) = compute_noise_map(
        make_five_device_readings(levels_db), Settings(timezone="Asia/Kolkata")
    ).to_dicts()
    assert cell["hourly_db"] == [45] * 7 + [65] * 12 + [55] * 4 + [45]
    lden_db = 10 * np.log10((12 * 10**6.5 + 4 * 10**6 + 8 * 10**5.5) / 24)
    assert (cell["lden_db"], cell["lnight_db"]) == (round(lden_db, 2), 45)


def test_cell_counts_devices_across_slots():
    visits = [make_readings([60], 12 * device, first_device=device) for device in range(5)]
    assert compute_noise_map(np.concatenate(visits[:4])).is_empty()
    (cell,) = compute_noise_map(np.concatenate(visits)).to_dicts()
    assert (cell["devices"], cell["laeq_db"], cell["hourly_db"]) == (5, 60, [None] * 24)


def test_an_hour_or_period_has_no_level_without_a_group_of_its_own():
    readings = np.concatenate(
        [make_readings([60] * 4, DAY_SLOTS), make_readings([60], [8 * 12, 20 * 12], first_device=9)]
    )
    (cell,) = compute_noise_map(readings).to_dicts()
    assert [hour for hour, level in enumerate(cell["hourly_db"]) if level] == []
    assert (cell["lden_db"], cell["lnight_db"]) == (None, None)
    assert compute_noise_map(readings, NO_THRESHOLD_SETTINGS)["lden_db"].item() == 66.4


def test_slot_weight_is_independent_of_device_count():
    assert (
        compute_noise_map(np.concatenate([make_readings([50] * 40), make_readings([70] * 5, 1)]))[
            "laeq_db"
        ].item()
        == 67.03
    )


def test_device_weight_is_independent_of_sample_rate():
    high_rate_readings = make_readings([66], np.arange(20) / 25, first_device=9)
    table = compute_noise_map(np.concatenate([high_rate_readings, make_readings([60] * 4, 0.9)]))
    assert table["laeq_db"].item() == pytest.approx(10 * np.log10((4e6 + 10**6.6) / 5), abs=0.01)


def test_spike_on_one_device_is_excluded():
    assert compute_noise_map(make_readings([60] * 5 + [100]))["laeq_db"].item() == 60


def test_a_level_that_no_other_device_confirms_is_limited():
    street, concert = make_readings([60] * 5, range(99)), make_readings([105], 50.5, first_device=9)
    concert["time"] += 10 * HOUR_MS
    later = make_readings([60] * 5, 200)
    assert compute_noise_map(np.concatenate([street, concert, later]))["laeq_db"].item() < 61.5
    single_device = make_readings([[50]] * 99 + [[90]], range(100))
    assert compute_noise_map(single_device, NO_THRESHOLD_SETTINGS)["laeq_db"].item() == 70.04


def test_slots_of_single_devices_are_averaged_by_energy():
    visits = [
        make_readings([50 + 10 * (index % 2)], index, first_device=index) for index in range(10)
    ]
    assert compute_noise_map(np.concatenate(visits))["laeq_db"].item() == 57.4


def test_indoor_readings_are_excluded():
    bar = make_readings([84] * 8, range(12), first_device=20, surroundings=INDOORS)
    table = compute_noise_map(np.concatenate([bar, make_readings([55] * 5, 3)]))
    assert table.select("devices", "laeq_db").row(0) == (5, 55)


def test_an_override_calibrates_the_phones_next_to_its_device():
    readings = make_readings([64] * 5, range(12), surroundings=OUTDOORS)
    table = compute_noise_map(readings, overrides_db={1: -4.0})
    assert table["laeq_db"].item() == pytest.approx(60, abs=0.2)


def test_periods_are_configurable():
    settings = Settings(noise={"day_start_h": 6, "evening_start_h": 18, "night_start_h": 22})
    levels_db = np.repeat([45, 65, 55, 45], [6 * 12, 12 * 12, 4 * 12, 2 * 12])
    (cell,) = compute_noise_map(make_five_device_readings(levels_db), settings).to_dicts()
    lden_db = 10 * np.log10((12 * 10**6.5 + 4 * 10**6 + 8 * 10**5.5) / 24)
    assert (cell["lden_db"], cell["lnight_db"]) == (round(lden_db, 2), 45)


def test_a_night_that_was_measured_only_at_six_has_no_level():
    assert compute_noise_map(make_readings([60] * 5, range(72, 276)))["lnight_db"].item() is None


def test_an_hour_that_was_measured_more_often_has_no_more_weight():
    nights = [make_readings([50] * 5, range(84)), make_readings([50] * 5, range(276, 288))]
    mornings = [make_readings([70] * 5, np.arange(72, 84) + 288 * day) for day in range(1, 20)]
    hourly_db = 10 * np.log10((19 * 1e7 + 1e5) / 20)
    expected_db = 10 * np.log10((7 * 1e5 + 10 ** (hourly_db / 10)) / 8)
    (cell,) = compute_noise_map(np.concatenate(nights + mornings)).to_dicts()
    assert (cell["lnight_db"], cell["laeq_db"]) == pytest.approx([expected_db] * 2, abs=0.01)


@pytest.mark.parametrize("device_count", [5, 6, 9])
def test_an_event_counts_in_full_however_the_groups_divide_its_slot(device_count):
    levels_db = np.array([50] * 40 + [90] + [50] * 59)[:, None].repeat(device_count, axis=1)
    (cell,) = compute_noise_map(make_readings(levels_db, range(100))).to_dicts()
    assert (cell["laeq_db"], cell["l50_db"]) == (pytest.approx(70.04, abs=0.02), 50)


@pytest.mark.parametrize(
    ("levels_db", "column", "expected_db"),
    [
        ([50, 70] * 6, "laeq_db", 67.03),
        ([50] * 40 + [90] + [50] * 59, "laeq_db", 70.04),
        ([60] * 288, "lden_db", 66.4),
    ],
)
def test_a_passing_crowd_gives_the_same_levels_as_a_stationary_one(levels_db, column, expected_db):
    readings = make_five_device_readings(levels_db)
    readings["is_moving"] = True
    assert compute_noise_map(readings)[column].item() == pytest.approx(expected_db, abs=0.02)
