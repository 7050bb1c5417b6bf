"""The operator over time: what one more reading reveals, updates, periods and finalization."""

import pickle

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from stream_processor.analytics.noise_map import inputs
from stream_processor.analytics.noise_map.cells import build_hourly_series, build_period_table
from stream_processor.analytics.noise_map.refit import run_steps
from stream_processor.analytics.operators.noise_map import NoiseMapOperator
from stream_processor.model.events import (
    BlocksRemoved,
    DevicesErased,
    ReadingBlock,
    StatisticsAdded,
)
from stream_processor.model.localtime import DAY_MS, HOUR_MS
from stream_processor.model.records import OUTDOORS
from stream_processor.model.time_range import TimeRange
from tests.analytics.noise.factories import (
    DEFAULT_SETTINGS,
    MIDNIGHT_MS,
    compute_whole_map,
    make_readings,
)
from tests.analytics.noise_map.walks import make_extract, make_walks

READINGS, _ = make_walks(0)
EXTRACT = make_extract()
FIRST_HOUR = MIDNIGHT_MS // HOUR_MS


def load_hours(readings, extract=None, operator=None):
    operator = operator or NoiseMapOperator(DEFAULT_SETTINGS, extract)
    hours = np.unique(readings["time"] // HOUR_MS).tolist()
    operator.apply(ReadingBlock(TimeRange.from_hour(hour), readings) for hour in reversed(hours))
    return operator


def finalize_day(operator, day):
    hours = range(FIRST_HOUR + 24 * day, FIRST_HOUR + 24 * day + 24)
    statistics = run_steps(operator.plan_finalization(hours, MIDNIGHT_MS // DAY_MS + day))
    operator.apply(
        [BlocksRemoved(list(map(TimeRange.from_hour, hours))), StatisticsAdded(statistics)]
    )
    return statistics


def list_public_values(readings):
    whole = compute_whole_map(readings, extract=EXTRACT)
    return whole.cells.rows(), whole.streets.rows(), whole.intervals.tobytes()


def select_period(whole, first_hour, end_hour):
    period = TimeRange(MIDNIGHT_MS + first_hour * HOUR_MS, MIDNIGHT_MS + end_hour * HOUR_MS)
    return build_period_table(whole.intervals, whole.city, DEFAULT_SETTINGS, period)


def test_blocks_and_chunks_do_not_affect_the_result(monkeypatch):
    expected = compute_whole_map(READINGS, extract=EXTRACT)
    monkeypatch.setattr(inputs, "MAX_ROWS_PER_CHUNK", 500)
    actual = load_hours(np.random.default_rng(0).permutation(READINGS), EXTRACT).compute()
    assert_frame_equal(actual.cells, expected.cells, check_exact=True)
    assert_frame_equal(actual.streets, expected.streets, check_exact=True)


def test_one_phones_walk_changes_nothing_public_unless_it_completes_a_group():
    def make_walk(device):
        slots, positions_m = 600 + 2 * device + np.arange(4) / 5, 60 * np.arange(-2, 2)[:, None]
        return make_readings(67.0, slots, positions_m, 100 + device, OUTDOORS)

    states = [
        list_public_values(np.concatenate([READINGS, *map(make_walk, range(count))]))
        for count in range(9)
    ]
    changes = [count for count in range(1, 9) if states[count] != states[count - 1]]
    # A walk's first reading joins the cell's stationary groups, and the next two its passing ones.
    # The last member of a passing group also begins the next one.
    assert changes == sorted({1, 5} | {4})


@pytest.mark.parametrize("delay_s", [1, 20, 400])
def test_another_reading_of_a_phone_in_the_last_group_changes_nothing_public(delay_s):
    crowd = make_readings([60] * 5, surroundings=OUTDOORS)
    extra = make_readings([67], delay_s / 300, first_device=5, surroundings=OUTDOORS)
    before, after = list_public_values(crowd), list_public_values(np.concatenate([crowd, extra]))
    assert len(before[0]) == 1
    assert after == before


def test_overlapping_periods_do_not_isolate_the_one_phone_of_an_hour():
    first, last = make_readings([60] * 5, range(12)), make_readings([60] * 5, range(24, 36))
    quiet, loud = (
        compute_whole_map(
            np.concatenate([first, make_readings([level_db], 18, first_device=9), last])
        )
        for level_db in (55, 70)
    )
    for whole in (quiet, loud):
        assert select_period(whole, 1, 2).is_empty()
        assert_frame_equal(select_period(whole, 0, 2), select_period(whole, 0, 1))
        series = build_hourly_series(whole.intervals, whole.city, DEFAULT_SETTINGS, TimeRange())
        assert series.select("start", "laeq_db").rows() == [
            (MIDNIGHT_MS, 60),
            (MIDNIGHT_MS + 2 * HOUR_MS, 60),
        ]
    assert quiet.cells["hourly_db"].equals(loud.cells["hourly_db"])
    assert quiet.cells["laeq_db"].item() < loud.cells["laeq_db"].item()


def test_a_period_shows_its_own_level():
    readings = READINGS.copy()
    readings["level_db"] += 4 * (readings["time"] >= MIDNIGHT_MS + DAY_MS)
    whole = compute_whole_map(readings)
    days = select_period(whole, 0, 24).join(select_period(whole, 24, 48), "cell")
    assert len(days) >= 10
    assert (days["laeq_db_right"] - days["laeq_db"]).median() == pytest.approx(4, abs=1)


def test_an_update_computes_only_the_changed_cells_and_agrees_with_a_refit():
    operator = load_hours(READINGS)
    before = operator.compute().cells
    assert not operator.is_stale
    load_hours(READINGS, operator=operator)
    assert not operator.has_changed_cells

    load_hours(make_readings([70] * 5, 600, 5000, first_device=100), operator=operator)
    update = operator.update_cells()
    assert (len(update.cells), operator.has_changed_cells) == (1, False)
    assert_frame_equal(pl.concat([before, update.table]).sort("cell"), operator.compute().cells)


def test_a_refit_reports_the_cells_that_were_updated_meanwhile():
    operator = load_hours(READINGS)
    steps = operator.plan_refit()
    next(steps)
    load_hours(make_readings([70] * 5, 600, 5000, first_device=100), operator=operator)
    (cell,) = operator.update_cells().cells.tolist()
    whole, newer_cells = run_steps(steps)
    assert newer_cells == {cell}
    assert f"{cell:x}" not in whole.cells["cell"]
    assert operator.is_stale


def test_an_erased_device_leaves_no_trace_in_the_operator():
    device = 0x1122334455667788
    readings = READINGS.copy()
    readings["device"][readings["device"] == 1] = device
    operator = load_hours(readings)
    finalize_day(operator, 0)
    operator.compute()
    assert device.to_bytes(8, "little") in pickle.dumps(operator)
    operator.apply([DevicesErased([device])])
    assert device.to_bytes(8, "little") not in pickle.dumps(operator)


def test_finalized_days_give_nearly_the_same_map_and_name_no_device():
    operator = load_hours(READINGS, EXTRACT)
    expected = operator.compute()
    for day in (0, 1):
        statistics = finalize_day(operator, day)
        actual = operator.compute()
        columns = ["cell", "laeq_db", "lnight_db", "uncertainty_db"]
        assert_frame_equal(actual.cells[columns], expected.cells[columns], abs_tol=0.5)
        assert (actual.streets["laeq_db"] - expected.streets["laeq_db"]).abs().max() < 1
    assert len(statistics.pending) == operator.observation_count < len(READINGS) / 10
    assert not any(
        "device" in part.dtype.names
        for part in (statistics.spots, statistics.city, statistics.intervals)
    )


def test_an_incomplete_group_is_completed_after_its_day_has_been_finalized():
    operator = load_hours(make_readings([60] * 4, range(20)))
    assert len(finalize_day(operator, 0).intervals) == 0
    load_hours(make_readings([60] * 4, 300), operator=operator)
    finalize_day(operator, 1)
    assert operator.compute().cells.is_empty()
    load_hours(make_readings([60], 600, first_device=5), operator=operator)
    assert operator.compute().cells.select("devices", "laeq_db").rows() == [(5, 60)]
