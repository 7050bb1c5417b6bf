"""Residences, single devices and erased devices, through the live pipeline and a replay."""

import math
import pickle

import numpy as np
import polars as pl
import pytest

from simulator import CityPlan, Simulation
from stream_processor.analytics.geo.projection import project_to_meters
from stream_processor.model.localtime import HOUR_MS
from stream_processor.model.records import compute_device_key
from stream_processor.model.time_range import TimeRange
from stream_processor.pipeline.crowd import runner
from stream_processor.storage import keys
from tests.support.pipeline_harness import (
    START_MS,
    PipelineHarness,
    assert_published,
    assert_same_results,
    make_sample_table,
    run_replay,
)

VIEWS = ("pois", "noise")
HOUSE, CAFE, FACTORY = (51.5003, -0.1), (51.51, -0.1), (51.52, -0.1)


def make_household(*visits, device_count=6):
    """Return a sample every five minutes of each visit: a position, a first and a last hour."""
    return make_sample_table(
        {
            "device": f"p{n}",
            "time": 300 * slot + n,
            "lat": lat + 1e-5 * math.sin(slot + n),
            "lon": lon,
            "noise_db": 55 + math.sin(7 * slot + n),
        }
        for (lat, lon), first_hour, last_hour in visits
        for slot in range(round(12 * first_hour), round(12 * last_hour))
        for n in range(device_count)
    )


def count_near(table, lat, lon, radius_m=25):
    """Count the rows of `table` within `radius_m` of any of the positions."""
    points = project_to_meters(*table.select("lat", "lon").to_numpy().T[:, :, None], lat, lon)
    return int((np.abs(points) < radius_m).any(axis=1).sum())


async def test_a_households_first_evening_is_corrected():
    harness, samples = PipelineHarness(), make_household((CAFE, 17, 18), (HOUSE, 18.5, 31))
    async with harness.run_crowd_stage():
        for hour, exposed_count in [(20, 18), (21, 0), (31, 0)]:
            sent = samples.filter(pl.col("time").dt.epoch("ms") < START_MS + hour * HOUR_MS)
            await harness.send(sent)
            await harness.wait_until_caught_up()
            expected = run_replay(sent)
            await assert_published(harness.store, expected)
            assert count_near(expected.noise, *HOUSE) == exposed_count
            assert count_near(expected.noise, *CAFE) == 12
            assert count_near(expected.pois, *CAFE) == len(expected.pois) == 1


async def test_night_workers_flat_is_in_no_result_after_finalization_or_for_a_period():
    day = [
        (FACTORY, 0, 6),
        (HOUSE, 6.5, 16),
        (CAFE, 16.5, 17.5),
        (HOUSE, 18, 19.5),
        (FACTORY, 21, 24),
    ]
    samples = make_household(
        *((place, a + shift, b + shift) for shift in (0, 24) for place, a, b in day)
    )
    harness, expected = PipelineHarness(), run_replay(samples)
    assert count_near(expected.pois, *CAFE) == len(expected.pois) == 1
    assert count_near(expected.noise, *HOUSE) == 0 < count_near(expected.noise, *CAFE)
    evening = run_replay(
        samples, period=TimeRange(START_MS + 18 * HOUR_MS, START_MS + 20 * HOUR_MS)
    )
    assert evening.pois.is_empty()
    assert evening.noise["blurred"].to_list() == [True] * 18

    await harness.send(samples)
    await harness.query_caught_up_results()
    await harness.advance_days(10)
    assert_same_results(await harness.query_caught_up_results(), expected, ["pois", "noise"])


@pytest.mark.parametrize("seed", range(4))
def test_no_residence_of_a_simulated_city_is_public(seed):
    rng = np.random.default_rng(seed)
    center = [(51.5, -0.1), (35.7, 139.7), (40.7, -74), (-33.9, 151.2)][seed % 4]
    plan = CityPlan(center, household_size=(5, 8), shift_worker_share=rng.uniform(0.3, 1))
    start_ms = START_MS + int(rng.integers(7 * 24)) * HOUR_MS
    simulation = Simulation(90, seed, start_ms, plan)
    samples = simulation.samples(start_ms, start_ms + int(rng.integers(30, 60)) * HOUR_MS)
    # Without these sensors, readings at home are not recognized as indoor.
    sensors = ("light_lux", "charging", "activity")
    results = run_replay(samples.with_columns(pl.col(sensors).shift(len(samples))))
    homes = simulation.get_phones().select("home_lat", "home_lon").to_numpy().T
    exact_clusters = results.noise.filter(~pl.col("blurred"))
    assert len(results.pois) >= 3
    assert len(exact_clusters) > 0
    assert results.noise["blurred"].sum() > 100
    assert count_near(results.pois, *homes) == count_near(exact_clusters, *homes) == 0
    sources = results.alerts.select(lat="source_lat", lon="source_lon").drop_nulls()
    assert count_near(sources, *homes) == 0


async def read_views(store):
    return {view: await store.read_hash(keys.build_view_key(view)) for view in VIEWS}


async def test_public_views_change_only_after_enough_devices_have_sent_a_sample():
    rng, harness = np.random.default_rng(0), PipelineHarness()
    devices = [0, 1, 2, 3, 4, 5, 0, 0, 5, 6, 1, 2, 7, 7, 3, 4, 8, 0, 1]
    previous, senders, change_counts = (
        None,
        {view: set() for view in VIEWS},
        dict.fromkeys(VIEWS, 0),
    )
    async with harness.run_crowd_stage():
        for number, device in enumerate(devices):
            lat, lon = rng.normal(CAFE, 2e-5)
            sample = {"device": f"p{device}", "time": 43_200 + 10 * number, "lat": lat, "lon": lon}
            await harness.send(
                make_sample_table([sample | {"noise_db": rng.normal(62, 2), "label": "Cafe"}])
            )
            await harness.wait_until_caught_up()
            current = await read_views(harness.store)
            for view in VIEWS:
                senders[view].add(device)
                if previous and current[view] != previous[view]:
                    assert len(senders[view]) >= 5, (view, number)
                    senders[view].clear()
                    change_counts[view] += 1
            previous = current
    assert change_counts["pois"] == change_counts["noise"] == 3


def find_traces(harness, needles):
    """Return the keys of the store and the files of the history that contain one of `needles`."""
    stored = harness.store._hashes | harness.store._lists | harness.store._streams
    contents = {key: pickle.dumps(value) for key, value in stored.items() if value}
    for path in harness.store.history_path.rglob("*.*"):
        is_table = path.suffix == ".parquet"
        contents[path] = (
            pl.read_parquet(path).write_ipc(None).getvalue() if is_table else path.read_bytes()
        )
    return {
        name
        for name, content in contents.items()
        if any(needle in content or needle in str(name).encode() for needle in needles)
    }


async def test_nothing_stored_is_linkable_to_an_erased_device(monkeypatch):
    monkeypatch.setattr(runner, "FIRST_CHECKPOINT_DELAY_S", 0)
    monkeypatch.setattr(runner, "CHECKPOINT_INTERVAL_S", 0)
    name, harness = "erased-volunteer", PipelineHarness()
    key = compute_device_key(name)
    needles = [
        name.encode(),
        b"Secret clinic",
        str(key).encode(),
        *(key.to_bytes(8, order) for order in ("little", "big")),
    ]
    samples = make_household(
        (HOUSE, 0, 7), (CAFE, 8, 10), (FACTORY, 11, 12), device_count=7
    ).with_columns(
        pl.col("device").replace("p0", name),
        label=pl.when(pl.col("device") == "p0", pl.col("time").dt.minute() == 0).then(
            pl.lit("Secret clinic")
        ),
    )
    # The first day is finalized before the erasure, and the second is not.
    for day in (0, 10):
        await harness.advance_days(day)
        await harness.send(samples.with_columns(pl.col("time") + pl.duration(days=day)))
        await harness.query_caught_up_results()
    traces = find_traces(harness, needles)
    assert {"pois.pickle", "clusters.pickle"} <= {getattr(trace, "name", "") for trace in traces}

    async with harness.run_crowd_stage():
        await harness.send_command("erasure", name)
        await harness.wait_until_caught_up()
    assert list(harness.store.history_path.glob("checkpoints/*"))
    # The records of the erasure itself, and their copies on disk, have only the key and a time.
    traces = find_traces(harness, needles)
    copies = {trace for trace in traces if "/hashes/" in str(trace) or "/manifests/" in str(trace)}
    assert traces - copies == {"private:erased", "private:erasures:applied"}
    assert sum("/hashes/" in str(trace) for trace in copies) == 2
    assert find_traces(harness, needles[:2]) == set()


def test_a_stay_that_ends_in_silence_does_not_shift_a_public_group():
    """The silent phone leaves first, but its stay closes last."""
    others = make_household((CAFE, 12, 15), (FACTORY, 15, 17)).filter(pl.col("device") != "p0")
    silent = make_household((CAFE, 12, 13), ((53.5, -0.1), 15.5, 17), device_count=1)
    samples = pl.concat([others, silent])
    stays = run_replay(samples).stays.filter(~pl.col("open"))
    assert stays.sort("end")["device"][0] == "p0"
    assert run_replay(samples).pois.equals(run_replay(others).pois)
    assert len(run_replay(others).pois) == 1
