"""Tests of `detect_stays` and `classify_environment` on polars and pandas frames."""

import doctest

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from hubbub import HubbubError, classify_environment, detect_stays
from stream_processor.analytics.device import frames
from tests.analytics.device.factories import (
    PAPER_SETTINGS,
    POSITION_B,
    make_fixes,
    make_frame,
    to_time,
)

ANA_ROWS = make_fixes(range(0, 61, 5)) + make_fixes(range(70, 131, 5), POSITION_B)
BO_ROWS = make_fixes(range(1, 200, 2), (500, 500), device="bo")
VALID_SAMPLES = make_frame(BO_ROWS + ANA_ROWS)


def test_docstring_examples_pass():
    assert doctest.testmod(frames) == (0, 6)


@given(st.permutations(range(len(VALID_SAMPLES))))
def test_row_order_does_not_matter(order):
    assert_frame_equal(detect_stays(VALID_SAMPLES[order]), detect_stays(VALID_SAMPLES))


def test_grouped_and_interleaved_devices_give_the_same_stays():
    rows = make_frame(make_fixes(range(700), device="bo") + make_fixes(range(700), POSITION_B))
    assert detect_stays(rows)["device"].to_list() == ["ana", "bo"]
    assert_frame_equal(detect_stays(rows), detect_stays(rows.sort("time")))


@pytest.mark.parametrize("convert_frame", [lambda rows: rows, pl.DataFrame.to_pandas])
def test_invalid_rows_and_later_duplicates_are_ignored(convert_frame):
    valid_row = ANA_ROWS[3] | {"time": to_time(7)}
    faults = [{"lat": 999}, {"lat": np.nan}, {"lon": None}, {"lat": 0, "lon": 0}]
    faults += [{"time": None}, {"device": None}, {"time": to_time(5), "lat": 50}]
    with_invalid_rows = make_frame(BO_ROWS + ANA_ROWS + [valid_row | fault for fault in faults])
    assert detect_stays(convert_frame(with_invalid_rows)).equals(
        detect_stays(convert_frame(VALID_SAMPLES))
    )


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize("zone", [None, "UTC", "Asia/Tokyo"])
@pytest.mark.parametrize("device_dtype", [object, "str", "string[python]", "category"])
def test_pandas_input_returns_a_pandas_frame(unit, zone, device_dtype):
    samples = VALID_SAMPLES.to_pandas().astype({"device": device_dtype})
    samples["time"] = samples["time"].dt.tz_convert(zone).dt.as_unit(unit)
    stays = detect_stays(samples.set_axis(samples.index[::-1]))
    assert stays["device"].tolist() == ["ana", "ana", "bo"]
    assert stays["start"].tolist() == [
        pd.Timestamp(to_time(m)).tz_convert(zone) for m in (0, 70, 1)
    ]
    assert stays.index.tolist() == [0, 1, 2]


@pytest.mark.parametrize("zone", [None, "America/Los_Angeles"])
def test_result_keeps_the_input_time_zone(zone):
    samples = VALID_SAMPLES.with_columns(
        pl.col("time").dt.cast_time_unit("ns").dt.replace_time_zone(zone)
    )
    assert detect_stays(samples)["start"][0] == samples.filter(device="ana")["time"][0]


def test_integer_devices_and_unix_seconds_are_accepted():
    samples = VALID_SAMPLES.with_columns(
        pl.col("time").dt.epoch("s"), pl.col("device").str.len_chars()
    )
    assert detect_stays(samples).select("device", "start").rows() == [
        (2, to_time(1)),
        (3, to_time(0)),
        (3, to_time(70)),
    ]


def test_only_time_and_position_are_needed():
    assert detect_stays(make_frame(ANA_ROWS).select("time", "lat", "lon"))["start"].to_list() == [
        to_time(0),
        to_time(70),
    ]


@pytest.mark.parametrize("convert_frame", [lambda rows: rows, pl.DataFrame.to_pandas])
@pytest.mark.parametrize("row_count", [0, 1])
def test_too_few_rows_give_an_empty_table(convert_frame, row_count):
    samples = convert_frame(VALID_SAMPLES.head(row_count))
    stays = detect_stays(samples)
    assert (len(stays), list(stays.columns)) == (0, detect_stays(VALID_SAMPLES).columns)
    assert len(classify_environment(samples)) == row_count


@pytest.mark.parametrize(
    ("samples", "reason"),
    [
        (VALID_SAMPLES.drop("lon"), "no column called 'lon'"),
        (VALID_SAMPLES.with_columns(time=pl.lit("noon")), "time must hold datetimes"),
        (ANA_ROWS, "polars or pandas"),
    ],
)
def test_invalid_input_raises_with_a_reason(samples, reason):
    with pytest.raises(HubbubError, match=reason):
        detect_stays(samples)


def make_sensor_rows(row_count=60, **sensors):
    return make_frame([{"time": to_time(5 * step), **sensors} for step in range(row_count)])


@pytest.mark.parametrize(
    ("sensors", "is_indoor"),
    [
        ({"accuracy_m": 40, "light_lux": 200, "speed_mps": 0, "charging": False}, True),
        ({"accuracy_m": 15, "light_lux": 0, "charging": True, "activity": "still"}, True),
        ({"accuracy_m": 120}, True),
        ({"light_lux": 150}, True),
        ({"accuracy_m": 5, "light_lux": 20_000, "speed_mps": 1.4, "activity": "walking"}, False),
        ({"accuracy_m": 4, "light_lux": 5, "speed_mps": 5, "activity": "cycling"}, False),
        ({"accuracy_m": 5}, False),
        ({"light_lux": 10_000}, False),
    ],
)
def test_unambiguous_cases_are_classified_with_missing_sensors(sensors, is_indoor):
    assert ((classify_environment(make_sensor_rows(**sensors))["indoor"] > 0.5) == is_indoor).all()


def test_missing_or_expired_evidence_gives_probability_one_half():
    rows = make_frame(
        [{"time": to_time(0), "light_lux": 30_000}, {"time": to_time(5)}, {"time": to_time(90)}, {}]
    )
    first, soon, late, untimed = classify_environment(rows)["indoor"]
    assert max(first, soon) < 0.5
    assert late == untimed == 0.5


@given(st.integers(0, 2**32 - 1))
def test_probability_depends_only_on_the_rows_of_the_device(seed):
    rng = np.random.default_rng(seed)
    rows = make_sensor_rows().with_columns(
        device=rng.choice(["ana", "bo"], 60),
        accuracy_m=rng.lognormal(3, 1, 60),
        charging=rng.random(60) < 0.3,
    )
    expected, order = classify_environment(rows), rng.permutation(60)
    assert_frame_equal(
        classify_environment(rows.filter(device="ana")), expected.filter(device="ana")
    )
    shuffled = classify_environment(rows[order].to_pandas())
    assert shuffled["indoor"].tolist() == expected["indoor"].gather(order).to_list()


@pytest.mark.parametrize(("interval_s", "is_indoor"), [(60, False), (1, True)])
def test_neighbors_overrule_one_coarse_fix_unless_sampling_is_dense(interval_s, is_indoor):
    rows = pl.DataFrame({"time": np.arange(41) * interval_s, "accuracy_m": 4.0, "speed_mps": 1.4})
    rows[20, "accuracy_m"], rows[20, "speed_mps"] = 100, None
    assert (classify_environment(rows)["indoor"][20] > 0.5) == is_indoor


def test_accuracy_that_a_phone_reports_all_day_is_weaker_evidence():
    hour, day = (
        classify_environment(make_sensor_rows(count, accuracy_m=5))["indoor"][6]
        for count in (12, 288)
    )
    assert hour + 0.1 < day < 0.5


def test_paper_preset_has_a_30_m_accuracy_threshold():
    rows = make_sensor_rows(3).with_columns(accuracy_m=pl.Series([15, 30, 45]))
    assert classify_environment(rows, PAPER_SETTINGS)["indoor"].to_list() == pytest.approx(
        [0.275, 0.5, 0.725]
    )
