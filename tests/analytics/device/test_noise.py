"""Tests of stay levels, daily exposure and noise readings."""

from datetime import date

import numpy as np
import pytest

from stream_processor.analytics.device import (
    LOOKBACK_MS,
    create_device_states,
    update_device_states,
)
from stream_processor.model.records import E7, IN_VEHICLE, INDOORS
from stream_processor.model.samples import to_sample_records
from stream_processor.settings import Settings
from tests.analytics.device.factories import (
    FIELD_SETTINGS,
    PAPER_SETTINGS,
    POSITION_A,
    POSITION_B,
    build_tables,
    make_fixes,
    make_fixes_with_levels,
    make_frame,
    make_levels,
    process_samples,
    to_time,
)


def compute_exposure(rows, settings=FIELD_SETTINGS):
    return build_tables(rows, settings).exposure.to_dicts()


@pytest.mark.parametrize("steps", [(5, 5), (1, 1), (5, 0.1)])
@pytest.mark.parametrize("start", [0, 600])
def test_equal_durations_have_equal_weight_at_any_sample_rate(steps, start):
    rows = make_fixes_with_levels(POSITION_A, start + np.arange(0, 60, steps[0]), 50)
    rows += make_fixes_with_levels(POSITION_A, start + np.arange(60, 120, steps[1]), 70)
    result = build_tables(rows)
    assert result.stays["laeq_db"].to_list() == [67.03]
    assert result.exposure.select("laeq_db", "hours").rows() == [(67.03, 2)]


@pytest.mark.parametrize(("start", "step"), [(0, 5), (3, 1)])
def test_loud_event_is_included_in_laeq(start, step):
    minutes = range(start, start + 100 * step, step)
    assert (
        compute_exposure(make_levels(minutes[:99], 50) + make_levels(minutes[99:], 90))[0][
            "laeq_db"
        ]
        == 70.04
    )


def test_constant_level_gives_the_expected_lden():
    (day,) = compute_exposure(make_levels(range(0, 1440, 5), 60))
    assert (day["laeq_db"], day["lden_db"], day["hours"]) == (60, 66.4, 24)
    assert (day["noise_share"], day["position_share"]) == (1, 0)


def test_lden_weighs_each_period_by_the_directive():
    intervals = [(0, 7, 45), (7, 19, 65), (19, 23, 58), (23, 24, 45)]
    rows = [
        row
        for start_h, end_h, level_db in intervals
        for row in make_levels(range(60 * start_h, 60 * end_h, 5), level_db)
    ]
    expected = 10 * np.log10((12 * 10**6.5 + 4 * 10**6.3 + 8 * 10**5.5) / 24)
    assert compute_exposure(rows)[0]["lden_db"] == pytest.approx(expected, abs=0.006)


def test_lden_is_null_if_a_period_has_no_data():
    assert compute_exposure(make_levels(range(0, 19 * 60, 5), 60))[0]["lden_db"] is None


def test_days_are_local():
    result = build_tables(
        make_fixes_with_levels(POSITION_A, range(90, 120, 5), 60),
        Settings(timezone="America/Los_Angeles"),
    )
    assert result.exposure["date"].to_list() == [date(2026, 3, 1)]
    assert result.stays["start"][0].isoformat() == "2026-03-01T17:30:00-08:00"


def test_dst_start_day_has_23_hours():
    rows = make_levels(range(6 * 1440 + 8 * 60, 7 * 1440 + 7 * 60, 5), 60)
    (day,) = compute_exposure(rows, Settings(timezone="America/Los_Angeles"))
    assert (day["date"], day["hours"], day["lden_db"]) == (date(2026, 3, 8), 23, 66.4)


def test_exposure_is_split_by_surroundings():
    rows = make_fixes_with_levels(
        POSITION_A, range(0, 60, 5), 40, accuracy_m=40, light_lux=150, charging=True
    )
    rows += make_fixes_with_levels(lambda minute: (100 * (minute - 55), 0), range(60, 75, 5), 75)
    rows += make_fixes_with_levels(
        POSITION_B, range(75, 140, 5), 60, accuracy_m=5, light_lux=20_000
    )
    (day,) = compute_exposure(rows)
    assert (day["indoor_db"], day["travel_db"], day["outdoor_db"]) == (40, 75, 60)
    assert build_tables(rows).stays["laeq_db"].to_list() == [40, 60]


@pytest.mark.parametrize("level_db", [-160, 0, 42])
def test_invalid_or_stuck_levels_are_treated_as_missing(level_db):
    rows = make_fixes(range(0, 180, 5), noise_db=level_db) + make_fixes_with_levels(
        POSITION_A, range(180, 240, 5), 60
    )
    assert [(day["laeq_db"], day["hours"]) for day in compute_exposure(rows)] == [(60, 1)]
    assert len(process_samples(rows).readings) == 12


def test_short_or_intermittent_constant_level_is_not_stuck():
    assert (
        compute_exposure(make_fixes([*range(0, 61, 5), *range(120, 900, 60)], noise_db=42))[0][
            "laeq_db"
        ]
        == 42
    )


def test_late_stuck_detection_requests_one_reprocessing_from_the_run_start():
    samples = to_sample_records(make_frame(make_fixes(range(0, 300, 29), noise_db=42)))
    states, bounds = create_device_states(np.ones(1, np.uint64)), np.array([0, 1])
    needs_reprocessing = [
        update_device_states(states, bounds, batch, FIELD_SETTINGS).needs_reprocessing[0]
        for batch in samples.reshape(-1, 1)
    ]
    assert np.flatnonzero(needs_reprocessing).tolist() == [5]
    assert samples["time"][5] - LOOKBACK_MS <= samples["time"][0]


def test_reading_uses_an_earlier_or_later_fix_of_its_slot():
    rows = (
        make_fixes([1], POSITION_B)
        + make_levels([3], 50)
        + make_levels([11, 12], 60)
        + make_fixes([14])
        + make_levels([21], 70)
    )
    readings = process_samples(rows).readings
    assert readings["level_db"] == pytest.approx([50, 60], abs=0.01)
    assert readings["lon_e7"] / E7 == pytest.approx([rows[0]["lon"], rows[4]["lon"]])


def test_reading_uses_the_open_stay_position_unless_moving():
    rows = (
        make_fixes(range(0, 30, 5))
        + make_levels([100], 50)
        + make_levels([110], 70, activity="cycling")
    )
    result = process_samples(rows)
    assert result.readings["lat_e7"].tolist() == result.stays["lat_e7"].tolist()
    assert result.readings["time"].tolist() == [to_time(100).timestamp() * 1000]


@pytest.mark.parametrize("settings", [FIELD_SETTINGS, PAPER_SETTINGS])
@pytest.mark.parametrize(
    ("sensors", "excluded_as"),
    [
        *(({"accuracy_m": accuracy_m}, set()) for accuracy_m in (None, 4, 10, 15, 30, 45)),
        ({"accuracy_m": 6, "light_lux": 9000, "activity": "still", "charging": False}, set()),
        ({"accuracy_m": 6, "light_lux": 4, "activity": "walking", "speed_mps": 1.4}, set()),
        ({"accuracy_m": 150}, {INDOORS}),
        ({"accuracy_m": 50, "light_lux": 0, "charging": True}, {INDOORS}),
        ({"activity": "vehicle"}, {IN_VEHICLE}),
        ({"speed_mps": 20}, {IN_VEHICLE}),
        ({"accuracy_m": 4, "light_lux": 9000, "indoor": True}, {INDOORS}),
        ({"accuracy_m": 150, "light_lux": 0, "charging": True, "indoor": False}, set()),
        ({"speed_mps": 20, "indoor": False}, {IN_VEHICLE}),
        ({"mode": "rail"}, {IN_VEHICLE}),
        ({"speed_mps": 11, "mode": "cycling"}, set()),
    ],
)
def test_reading_is_marked_indoors_or_in_vehicle_only_with_evidence(sensors, excluded_as, settings):
    surroundings = set(
        process_samples(
            make_fixes_with_levels(POSITION_A, range(0, 120, 5), 60, **sensors), settings
        ).readings["surroundings"]
    )
    assert surroundings == excluded_as if excluded_as else not surroundings & {INDOORS, IN_VEHICLE}


@pytest.mark.parametrize("batch_size", [None, 1])
def test_meter_at_its_floor_is_not_stuck(batch_size):
    night = [{"time": to_time(minute), "noise_db": 30} for minute in range(0, 420, 5)]
    days = process_samples(night + make_levels(range(420, 1440, 5), 65), batch_size=batch_size).days
    assert days["periods"]["weight"].sum() == 86_400


@pytest.mark.parametrize(
    ("earlier_db", "constant_db", "is_floor"),
    [
        ([28, 31] * 6, 33, False),
        ([50, 55] * 6, 50, True),
        ([55, 56] * 6, 50, False),
        ([60] * 12, 10, False),
    ],
)
def test_floor_is_the_lowest_level_and_is_typical_or_recurs(earlier_db, constant_db, is_floor):
    levels_db = earlier_db + [constant_db] * 36
    rows = [{"time": to_time(5 * index), "noise_db": db} for index, db in enumerate(levels_db)]
    assert compute_exposure(rows)[0]["hours"] == (4 if is_floor else 1)


@pytest.mark.parametrize("step", [10, 15, 60])
def test_level_of_a_slow_log_covers_its_interval(step):
    rows = make_levels([0], 80) + make_levels(range(step, 2880, step), 50)
    first, second = compute_exposure(rows)
    expected_db = 10 * np.log10((step * 1e8 + (1440 - step) * 1e5) / 1440)
    assert (first["hours"], first["laeq_db"]) == (24, pytest.approx(expected_db, abs=0.006))
    assert second["hours"] == 24


def test_gaps_of_a_slow_log_and_irregular_levels_are_not_covered():
    with_gap = make_levels([*range(0, 120, 15), *range(300, 420, 15)], 50)
    assert compute_exposure(with_gap)[0]["hours"] == 4
    assert compute_exposure(make_levels([0, 20, 70, 100, 110, 160], 50))[0]["hours"] == 0.5
