"""Tests that incremental updates equal a full recomputation, and that POI ids are stable."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from stream_processor.analytics.poi import PoiIndex, peaks, resolve_poi_id
from stream_processor.model.records import STAY_DTYPE, concatenate_records
from stream_processor.settings import Settings
from tests.analytics.poi.factories import (
    LONDON,
    compute_pois,
    draw_gaussian_positions,
    insert_batches,
    make_check_ins,
    make_stays,
)

VENUE_POSITIONS_M = np.array([0, 45, 90 + 10j, 40 + 50j, 150 + 150j, 400])


def to_rows_without_ids(table):
    return table.drop("poi").sort("lat", "lon").to_dicts()


def make_random_visits(rng, origin):
    """Use few devices and times, so that visits replace, suppress and snap to each other."""
    count = rng.choice([1, 3, 40])
    devices = rng.integers(2**64 - 60, 2**64, count, np.uint64)
    positions_m = draw_gaussian_positions(
        rng, count, rng.choice([6, 12, 40]), rng.choice(VENUE_POSITIONS_M, count)
    )
    hours, days = 9 + 3 * rng.integers(3, size=count), rng.integers(6, size=count)
    if rng.random() < 0.25:
        return make_check_ins(
            devices, rng.choice(["Cafe", "cafe", "Bar"], count), positions_m, hours, origin, days
        )
    duration_hours = rng.random(count) * rng.choice([1, 8, 40], count, p=[0.94, 0.03, 0.03])
    levels_db = rng.normal(60, 5, count)
    return make_stays(
        devices,
        positions_m,
        hours,
        duration_hours,
        origin,
        received_day=days,
        laeq_db=levels_db,
        open=rng.random(count) < 0.1,
    )


@pytest.mark.parametrize("preset", ["field", "paper"])
@hypothesis_settings(max_examples=20)
@given(seed=st.integers(0, 10**6), origin=st.sampled_from([LONDON, (-17, 180), (90, 0)]))
def test_incremental_equals_batch(preset, seed, origin):
    rng = np.random.default_rng(seed)
    timezone = "Pacific/Fiji" if origin[0] < 0 else "UTC"
    settings = {"pois": {"preset": preset}, "privacy": {"min_devices": 3}, "timezone": timezone}
    index, stored, client_rows, max_poi_count = PoiIndex(Settings(**settings)), {}, {}, 0
    for step in range(40):
        stored_stays = [visit for _, visit in stored.values() if isinstance(visit, np.ndarray)]
        action = rng.random() if step > 8 else 1
        if action < 0.08:
            day = rng.integers(3)
            index.expire_visits(day)
            stored = {key: entry for key, entry in stored.items() if entry[0] >= day}
        elif action < 0.2:
            device = 2**64 - int(rng.integers(1, 60))
            index.erase_device(device)
            stored = {key: entry for key, entry in stored.items() if key[0] != device}
        elif action < 0.4 and stored_stays:
            stay = stored_stays[rng.integers(len(stored_stays))]
            index.drop_stays(stay)
            del stored[stay["device"].item(), stay["start"].item(), "stay"]
        else:
            batch = make_random_visits(rng, origin)
            insert_batches(index, batch)
            for row in range(len(batch)):
                visit = batch[row : row + 1]
                kind, time_field = (
                    ("stay", "start") if isinstance(visit, np.ndarray) else ("check_in", "time")
                )
                key = visit["device"].item(), visit[time_field].item(), kind
                stored[key] = visit["received_day"].item(), visit
        if rng.random() < 0.2:
            index.build_table()  # This call must not consume a pending change.
        changed, removed_ids = index.collect_changes()
        for poi in removed_ids:
            del client_rows[poi]
        for row in changed.to_dicts():
            assert client_rows.get(row["poi"]) != row
            client_rows[row["poi"]] = row
        assert index.build_table().to_dicts() == [client_rows[poi] for poi in sorted(client_rows)]
        max_poi_count = max(max_poi_count, len(client_rows))

        if step % 5 == 4:
            keys = sorted(stored, key=lambda _: rng.random())
            batches = [
                concatenate_records(
                    (stored[key][1] for key in keys if key[2] == "stay"), STAY_DTYPE
                )
            ]
            if check_ins := [stored[key][1] for key in keys if key[2] == "check_in"]:
                batches.insert(rng.integers(2), pl.concat(check_ins))
            assert to_rows_without_ids(index.build_table()) == to_rows_without_ids(
                compute_pois(*batches, **settings)
            )
    assert max_poi_count or preset == "paper"


@pytest.mark.parametrize("seed", range(3))
def test_single_stay_updates_every_dependent_peak(seed):
    """Among background stays, one stay can create or remove a POI 100 m away."""
    rng = np.random.default_rng(seed)
    positions_m = np.r_[
        draw_gaussian_positions(
            rng, 250, 10, rng.choice(draw_gaussian_positions(rng, 20, 130), 250)
        ),
        draw_gaussian_positions(rng, 150, 130),
    ]
    stays, is_stored = (
        make_stays(range(len(positions_m)), positions_m),
        np.zeros(len(positions_m), bool),
    )
    index = PoiIndex(Settings())
    for row in np.r_[rng.permutation(len(positions_m)), rng.permutation(len(positions_m))[:200]]:
        (index.drop_stays if is_stored[row] else index.put_stays)(stays[row : row + 1])
        is_stored[row] = not is_stored[row]
        assert to_rows_without_ids(index.build_table()) == to_rows_without_ids(
            compute_pois(stays[is_stored])
        )


def test_update_evaluates_only_nearby_peaks(monkeypatch):
    rng = np.random.default_rng(0)
    street = np.repeat(np.arange(200) * 50, 60)
    index = insert_batches(
        PoiIndex(Settings()),
        make_stays(range(len(street)), draw_gaussian_positions(rng, len(street), 8, street)),
    )
    assert len(index.collect_changes()[0]) == 200

    evaluated_peaks, extract_regions = [], peaks.extract_regions
    monkeypatch.setattr(
        peaks,
        "extract_regions",
        lambda *arguments: evaluated_peaks.extend(arguments[1]) or extract_regions(*arguments),
    )
    index.put_stays(make_stays(range(10**6, 10**6 + 5), 5000))
    assert 1 <= len(index.collect_changes()[0]) <= len(evaluated_peaks) <= 6


def test_index_grows_its_arrays_and_expires_all_visits():
    rng = np.random.default_rng(0)
    stays = make_stays(
        range(3000), draw_gaussian_positions(rng, 3000, 5, np.repeat(np.arange(500) * 200j, 6))
    )
    index = PoiIndex(Settings())
    for part in np.array_split(stays, 7):
        index.put_stays(part)
    table, _ = index.collect_changes()
    assert table.equals(compute_pois(stays))
    assert len(table) == 500
    index.expire_visits(1)
    assert index.collect_changes()[1] == table["poi"].to_list()


def test_id_is_stable_across_drift_and_restart():
    first_stays, later_stays = make_stays(range(10)), make_stays(range(10, 60), 20)
    index = insert_batches(PoiIndex(Settings()), first_stays)
    (poi_id,) = index.build_table()["poi"]
    assert insert_batches(index, later_stays).build_table()["poi"].to_list() == [poi_id]
    assert compute_pois(first_stays, later_stays)["poi"].to_list() != [poi_id]

    (distant_id,) = compute_pois(make_stays(range(10), 900))["poi"]
    restarted = insert_batches(PoiIndex(Settings(), [poi_id, distant_id]), first_stays, later_stays)
    changed, removed_ids = restarted.collect_changes()
    assert (changed["poi"].to_list(), removed_ids) == ([poi_id], [distant_id])


def test_ids_of_merged_and_split_pois_resolve():
    ends, between = make_stays(range(40), np.repeat([0, 50], 20)), make_stays(range(40, 70), 25)
    index = insert_batches(PoiIndex(Settings()), ends, make_stays(range(100, 110), 200))
    separate = index.build_table().sort("lon")
    merged = insert_batches(index, between).build_table().sort("lon")
    assert (len(separate), len(merged)) == (3, 2)
    assert [resolve_poi_id(poi_id, merged) for poi_id in separate["poi"]] == merged["poi"][
        [0, 0, 1]
    ].to_list()

    (merged_id,) = compute_pois(ends, between)["poi"]
    assert resolve_poi_id(merged_id, separate) in separate["poi"][:2]


@pytest.mark.parametrize("poi_id", ["", "cafe", "f" * 15, "f" * 40, "8c2a100d2c0a1ff"])
def test_unknown_id_resolves_to_none(poi_id):
    assert resolve_poi_id(poi_id, compute_pois(make_stays(range(5)))) is None
    assert resolve_poi_id(poi_id, compute_pois()) is None


def test_pois_in_one_cell_get_distinct_ids():
    table = compute_pois(
        make_stays(range(500), np.repeat(np.arange(100) * 8, 5)), pois={"radius_m": 3}
    )
    assert table["poi"].n_unique() == len(table) == 100
