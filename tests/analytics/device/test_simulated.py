"""Tests against the ground truth of a simulated week. Run with -s to print the accuracies."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_agent.schema import Correction
from simulator import Simulation
from stream_processor.analytics.device import (
    build_device_tables,
    create_device_states,
    get_open_records,
    update_device_states,
)
from stream_processor.analytics.device.frames import detect_stays
from stream_processor.analytics.geo.distance import compute_haversine_m
from stream_processor.evaluation.stays import find_overlaps, score_stays
from stream_processor.model.localtime import DAY_MS
from stream_processor.model.records import compute_device_key
from stream_processor.model.samples import to_sample_records
from stream_processor.settings import Settings
from tests.analytics.device.factories import (
    FIELD_SETTINGS,
    MONDAY,
    PAPER_SETTINGS,
    build_tables,
    process_samples,
)

START_MS = int(MONDAY.timestamp() * 1000)
WEEK = START_MS, START_MS + 7 * DAY_MS
TIMES_AS_MS = pl.col("start", "end").dt.epoch("ms")


@pytest.fixture(scope="module")
def simulation():
    return Simulation(100, 7, START_MS)


@pytest.fixture(scope="module")
def samples(simulation):
    return simulation.samples(*WEEK).sort("device", "time")


@pytest.mark.parametrize("preset_settings", [FIELD_SETTINGS, PAPER_SETTINGS])
def test_detect_stays_matches_incremental_processing(samples, preset_settings):
    direct = detect_stays(samples.sample(fraction=1, shuffle=True, seed=0), preset_settings)
    assert build_tables(samples, preset_settings).stays.select(direct.columns).equals(direct)


@settings(max_examples=10)
@given(st.integers(1, 400), st.integers(0, 99), st.sampled_from(["UTC", "Asia/Kathmandu"]))
def test_any_batching_gives_the_same_bytes(samples, batch_size, phone, zone):
    track = samples.partition_by("device")[phone].head(700)
    lacks_position = pl.int_range(pl.len()) % 3 == 0
    track = track.with_columns(pl.when(~lacks_position).then(pl.col("lat", "lon")))
    unbatched, batched = (
        process_samples(track, Settings(timezone=zone), size) for size in (None, batch_size)
    )
    assert [part.tobytes() for part in unbatched[1:]] == [part.tobytes() for part in batched[1:]]


def test_resuming_from_a_checkpoint_gives_the_same_state(samples):
    track = to_sample_records(samples.partition_by("device")[0])
    states = create_device_states(np.ones(1, np.uint64))
    update = update_device_states(states, np.array([0, len(track)]), track, FIELD_SETTINGS)
    assert len(update.checkpoints) == 7
    assert len(update.days) == 6
    for checkpoint in update.checkpoints.reshape(-1, 1):
        remaining = track[track["time"] > checkpoint["last_time_ms"]]
        update_device_states(checkpoint, np.array([0, len(remaining)]), remaining, FIELD_SETTINGS)
        get_open_records(checkpoint, FIELD_SETTINGS)
        assert checkpoint.tobytes() == states.tobytes()


def test_stay_f1_exceeds_98_percent(simulation, samples):
    assert (
        score_stays(detect_stays(samples), simulation.stays(*WEEK).with_columns(TIMES_AS_MS))["f1"]
        > 0.98
    )


@pytest.mark.parametrize("role", ["home", "work"])
def test_homes_and_workplaces_are_at_least_90_percent_correct(simulation, samples, role):
    places = build_tables(samples).places.filter(role=role)
    pairs = (
        simulation.get_phones()
        .join(places, "device", "left")
        .select("lat", "lon", f"{role}_lat", f"{role}_lon")
    )
    is_correct = [
        compute_haversine_m(*pair) < 50 if None not in pair else set(pair) == {None}
        for pair in pairs.rows()
    ]
    print(f"{role}: correct for {np.mean(is_correct):.0%} of phones")
    assert np.mean(is_correct) >= 0.9


@pytest.mark.parametrize(
    ("sensor", "gain"), [("light_lux", 30), ("light_lux", 0.01), ("accuracy_m", 0.25)]
)
def test_ten_corrections_improve_accuracy_for_a_biased_sensor(simulation, samples, sensor, gain):
    result = process_samples(
        samples.filter(pl.col("light_lux") >= 0).with_columns(pl.col(sensor) * gain)
    )
    truth = simulation.stays(*WEEK).filter(kind="stay").with_columns(TIMES_AS_MS)

    def score_stays(corrections):
        stays = build_device_tables(
            result.names, result.stays, result.days, corrections, FIELD_SETTINGS
        ).stays
        pairs = find_overlaps(stays.with_columns(TIMES_AS_MS), truth).sort("shared")
        pairs = pairs.unique(["device", "start"], keep="last").sort("device", "start")
        is_correct = (pl.col("indoor") > 0.5) == pl.col("indoor_true")
        return pairs.with_columns(
            is_correct=is_correct, later=pl.int_range(pl.len()).over("device") >= 10
        )

    # Each phone's first ten stays are corrected, and its later stays are scored.
    before, corrections = score_stays({}), {}
    for device, start, indoor in before.filter(~pl.col("later"))[
        "device", "start", "indoor_true"
    ].rows():
        correction = Correction(time=start / 1000, indoor=indoor)
        corrections.setdefault(compute_device_key(device), []).append(correction)
    after = score_stays(corrections)
    for subset, rows in (("later", after["later"]), ("elsewhere", ~after["corrected"])):
        accuracy_before, accuracy_after = (
            table.filter(rows)["is_correct"].mean() for table in (before, after)
        )
        print(
            f"{sensor} x {gain}, stays {subset}: "
            f"{accuracy_before:.0%} correct, then {accuracy_after:.0%}"
        )
        assert accuracy_after > accuracy_before
