"""Tests of alert detection and source localization."""

import pickle

import h3
import numpy as np
import polars as pl
import pytest

from stream_processor.analytics import noise
from stream_processor.analytics.noise.alert_residences import correct_alerts
from stream_processor.analytics.residences import (
    KNOWN_RESIDENCE,
    POSSIBLE_RESIDENCE,
    RESIDENCE_DTYPE,
)
from stream_processor.model.records import INDOORS, compute_device_key
from stream_processor.settings import Settings
from tests.analytics.noise.factories import (
    DEFAULT_SETTINGS,
    MIDNIGHT_MS,
    draw_complex_normal,
    make_readings,
    to_meters,
)

SOURCE_M = 20 + 15j
NOON_SLOT = 3 * 288 + 144


def make_site_readings(modify_levels, device_count=12, slot_count=4 * 288):
    """Make readings at 60 dB, and 65 dB from 17:00 to 18:00, edited by `modify_levels`."""
    rng = np.random.default_rng(0)
    positions_m = 10 * draw_complex_normal(rng, device_count)
    levels_db = np.full((slot_count, device_count), 60.0)
    levels_db[np.arange(slot_count) % 288 // 12 == 17] += 5
    modify_levels(levels_db, positions_m)
    fixes = positions_m + 4 * draw_complex_normal(rng, slot_count, device_count)
    return make_readings(levels_db + rng.normal(0, 1.2, levels_db.shape), range(slot_count), fixes)


def add_roadworks(levels_db, positions_m):
    levels_db[NOON_SLOT : NOON_SLOT + 30] = 10 * np.log10(
        10**6 + 9 * 10**6 * (25 / np.abs(positions_m - SOURCE_M)) ** 2
    )


def make_level_increase(slots, devices=slice(None)):
    def modify_levels(levels_db, _):
        levels_db[slots, devices] += 12

    return modify_levels


def detect_alerts(readings, block_slots=4 * 288, settings=DEFAULT_SETTINGS):
    detector, step_ms = noise.AlertDetector(settings), block_slots * noise.SLOT_MS
    return pl.concat(
        detector.detect_alerts(readings, start_ms, start_ms + step_ms, noise.NO_CALIBRATIONS)
        for start_ms in range(MIDNIGHT_MS, readings["time"].max() + 1, step_ms)
    )


def to_slots(times):
    return ((times.dt.epoch("ms") - MIDNIGHT_MS) // noise.SLOT_MS).to_list()


def test_roadworks_raise_one_alert_and_are_located():
    table = detect_alerts(make_site_readings(add_roadworks))
    (alert,) = table.to_dicts()
    assert to_slots(table["start"]) + to_slots(table["end"]) == [NOON_SLOT, NOON_SLOT + 30]
    assert alert["usual_db"] == pytest.approx(60, abs=0.5)
    assert alert["level_db"] == pytest.approx(70, abs=2)
    assert abs(to_meters(alert["source_lat"], alert["source_lon"]) - SOURCE_M) < 10


def test_alert_starts_at_second_slot_and_keeps_its_id():
    readings = make_site_readings(add_roadworks)
    readings = readings[abs((readings["time"] - MIDNIGHT_MS) // noise.SLOT_MS % 288 - 160) < 24]
    incremental = detect_alerts(readings, block_slots=1)
    assert to_slots(incremental["end"]) == list(range(NOON_SLOT + 2, NOON_SLOT + 31))
    assert incremental.unique("alert", keep="last").equals(detect_alerts(readings))


def test_uniform_level_increase_has_no_source():
    assert detect_alerts(make_site_readings(make_level_increase(slice(NOON_SLOT, NOON_SLOT + 6))))[
        "source_lat"
    ].to_list() == [None]


def test_first_day_uses_baseline_of_previous_hour():
    assert to_slots(
        detect_alerts(make_site_readings(make_level_increase(slice(30, 36)), slot_count=48))[
            "start"
        ]
    ) == [30]


def test_daily_event_alerts_only_on_first_day():
    slot = np.arange(4 * 288)
    assert to_slots(
        detect_alerts(make_site_readings(make_level_increase(slot % 288 // 12 == 20)))["start"]
    ) == [240]


@pytest.mark.parametrize(
    "readings",
    [
        make_site_readings(make_level_increase([])),
        make_site_readings(make_level_increase([NOON_SLOT])),
        make_site_readings(make_level_increase(slice(NOON_SLOT, None), slice(2))),
        make_site_readings(add_roadworks, device_count=4),
    ],
    ids=["ordinary days", "one loud slot", "two loud phones", "too few devices"],
)
def test_insufficient_evidence_raises_no_alert(readings):
    assert detect_alerts(readings).is_empty()


def detect_daily_alerts(readings):
    return detect_alerts(readings, 288).unique("alert", keep="last", maintain_order=True)


def test_long_roadworks_alert_every_day_until_they_are_usual():
    slot = np.arange(50 * 288)
    is_working = (slot >= 3 * 288) & (slot % 288 // 12 >= 8) & (slot % 288 // 12 < 12)
    readings = make_site_readings(make_level_increase(is_working), 6, len(slot))
    alerts = detect_daily_alerts(readings[readings["time"] // 3_600_000 % 24 // 7 == 1])
    days = [start // 288 for start in to_slots(alerts["start"])]
    assert days[:30] == list(range(3, 33))
    assert days[-1] < 45
    assert alerts["usual_db"][:30].max() <= 60.5


def test_a_louder_weekend_is_usual_from_its_second_day():
    day = np.arange(21 * 288) // 288
    is_market = (day % 7 >= 5) & (np.arange(len(day)) % 288 // 12 == 10)
    alerts = detect_daily_alerts(make_site_readings(make_level_increase(is_market), 6, len(day)))
    assert [start // 288 for start in to_slots(alerts["start"])] == [5]


def test_the_limit_needs_no_baseline_and_follows_the_period():
    alerts = detect_daily_alerts(make_readings(np.full((3 * 288, 6), 82.0), range(3 * 288)))
    assert to_slots(alerts["start"]) == [0, 276, 564, 852]  # 23:00
    assert to_slots(alerts["end"]) == [84, 372, 660, 864]  # 07:00
    assert alerts.select("limit_db", "usual_db").rows() == [(80, None), *[(80, 82)] * 3]


def make_passers_by(levels_db):
    """Make one reading every 15 minutes, each of another device."""
    return np.concatenate(
        [
            make_readings(level, 3 * index, first_device=index)
            for index, level in enumerate(levels_db)
        ]
    )


def test_single_passers_by_raise_an_alert_together():
    readings = make_passers_by([95.0] * 12)
    states = detect_alerts(readings, block_slots=1)
    assert list(zip(to_slots(states["end"]), states["devices"], strict=True)) == [(13, 5), (28, 10)]
    assert states.tail(1).equals(detect_alerts(readings))
    assert detect_alerts(make_passers_by([95.0, 55, 55, 55] * 6)).is_empty()


@pytest.mark.parametrize(("indoor_db", "alert_count"), [(90.0, 0), (70.0, 1)])
def test_arriving_guests_of_a_loud_venue_raise_no_alert(indoor_db, alert_count):
    indoors = make_readings([indoor_db] * 3, range(36), first_device=100, surroundings=INDOORS)
    readings = np.concatenate([make_passers_by([90.0] * 12), indoors])
    assert len(detect_alerts(readings)) == alert_count


def test_two_public_states_differ_by_the_minimum_number_of_devices():
    rng = np.random.default_rng(1)
    readings = make_readings(rng.normal(95, 1, (84, 30)), range(84))
    readings = readings[rng.random(len(readings)) < 0.06]
    states = detect_alerts(readings, block_slots=1)
    assert len(states) > 10
    assert states["alert"].n_unique() == 1
    assert set(states["devices"].diff().drop_nulls()).isdisjoint(range(1, 5))
    groups = np.searchsorted(states["end"].dt.epoch("ms"), readings["time"], side="right")
    for group in range(len(states)):
        assert len(np.unique(readings["device"][groups == group])) >= 5


def test_an_alert_at_a_residence_has_a_wide_cell_and_no_source():
    readings = make_site_readings(add_roadworks)
    readings["near_sleep_location"] = True
    (alert,) = detect_alerts(readings).to_dicts()
    assert (h3.get_resolution(alert["cell"]), alert["source_lat"]) == (9, None)

    readings["near_sleep_location"] = readings["device"] <= 2  # the hosts of ten guests
    assert detect_alerts(readings)["source_lat"].to_list() == [None]


@pytest.mark.parametrize(
    ("status", "resident_count", "is_blurred"),
    [(KNOWN_RESIDENCE, 12, True), (KNOWN_RESIDENCE, 2, False), (POSSIBLE_RESIDENCE, 12, False)],
)
def test_a_residence_hides_the_source_of_later_and_earlier_alerts(
    status, resident_count, is_blurred
):
    readings = make_site_readings(add_roadworks)
    residences = np.zeros(resident_count, RESIDENCE_DTYPE)
    for name in ("device", "lat_e7", "lon_e7"):
        residences[name] = readings[name][:resident_count]
    residences["status"] = status
    period = MIDNIGHT_MS, readings["time"].max() + 1
    informed, uninformed = (noise.AlertDetector(DEFAULT_SETTINGS) for _ in range(2))
    informed.update_residences(residences)
    (expected,) = informed.detect_alerts(readings, *period, noise.NO_CALIBRATIONS).to_dicts()
    assert (expected["source_lat"], h3.get_resolution(expected["cell"])) == (None, 10 - is_blurred)

    alerts = uninformed.detect_alerts(readings, *period, noise.NO_CALIBRATIONS)
    assert uninformed.update_residences(residences[:1]) == ([], [])
    corrections = uninformed.update_residences(residences)
    assert corrections.unlocated_ids == alerts.drop_nulls("source_lat")["alert"].to_list() != []
    corrected = correct_alerts(alerts, corrections.blurred_ids)
    for name in ("alert", "cell", "lat", "source_lat"):
        assert corrected[name].item() == expected[name]


def test_the_state_forgets_an_erased_device_and_past_days():
    def contains_key(key):
        return int(key).to_bytes(8, "little") in pickle.dumps(detector)

    first_key, detector = 0x1234_5678_9ABC_DE00, noise.AlertDetector(DEFAULT_SETTINGS)
    readings = np.concatenate(
        [
            make_readings([95.0] * 6, range(3), first_device=first_key),
            make_readings([95.0] * 2, 3, first_device=first_key),
        ]
    )
    detector.detect_alerts(readings, 0, MIDNIGHT_MS + 4 * noise.SLOT_MS, noise.NO_CALIBRATIONS)
    assert contains_key(first_key)
    detector.erase_devices([first_key])
    assert (contains_key(first_key), contains_key(first_key + 1)) == (False, True)
    detector.expire_state(MIDNIGHT_MS + 3 * 288 * noise.SLOT_MS)
    assert not contains_key(first_key + 1)


STATION_SETTINGS = Settings(stations={"public": ["meter"]})


def test_an_hourly_station_alerts_alone():
    levels_db = np.random.default_rng(0).normal(60, 1, (10 * 24, 1))
    levels_db[[200, 201, 202, 210]] += 12  # One loud report is no rise.
    levels_db[230] = 90  # It is above the limit.
    readings = make_readings(levels_db, 12 * np.arange(len(levels_db)), 7 + 7j)
    readings["device"] = compute_device_key("meter")
    detector = noise.AlertDetector(STATION_SETTINGS)
    alerts = detector.detect_station_alerts(readings, 2**53, noise.NO_CALIBRATIONS)
    assert to_slots(alerts["start"]) + to_slots(alerts["end"]) == [2400, 2760, 2436, 2772]
    assert alerts.select("station", "devices", "limit_db").rows() == [
        ("meter", 1, None),
        ("meter", 1, 85),
    ]
    assert abs(to_meters(alerts["lat"][0], alerts["lon"][0]) - (7 + 7j)) < 0.2
    assert detector.detect_station_alerts(readings, 2**53, noise.NO_CALIBRATIONS).is_empty()

    private = noise.AlertDetector(Settings(stations={"private": ["meter"]}))
    assert private.detect_station_alerts(readings, 2**53, noise.NO_CALIBRATIONS).is_empty()


def test_a_public_station_does_not_complete_a_group_of_phones():
    readings = make_readings([95.0] * 5, range(6))
    readings["device"][readings["device"] == 1] = compute_device_key("meter")
    assert len(detect_alerts(readings)) == 1
    assert detect_alerts(readings, settings=STATION_SETTINGS).is_empty()
