"""Two states of a POI, or two periods, differ by whole groups of devices."""

from collections import Counter, defaultdict
from itertools import combinations

import numpy as np
import pytest

from stream_processor.analytics.contribution_groups import INCOMPLETE, number_sorted_groups
from stream_processor.analytics.poi import PoiIndex
from stream_processor.analytics.poi.profiles import summarize_groups
from stream_processor.model.localtime import HOUR_MS
from stream_processor.model.time_range import ALL_TIME, TimeRange
from stream_processor.settings import Settings
from stream_processor.storage.history.directory import HistoryDirectory
from stream_processor.storage.history.poi_groups import read_poi_groups, write_poi_groups
from tests.analytics.poi.factories import (
    LONDON,
    MIDNIGHT_MS,
    draw_gaussian_positions,
    insert_batches,
    make_check_ins,
    make_stays,
)


def generate_visits(seed):
    """Yield each visit to one venue in order of completion, with the fields that it can affect."""
    rng = np.random.default_rng(seed)
    for number in range(150):
        device, end_hour = int(rng.integers(14)), 24 * (number // 10) + 12 + number % 10 * 0.6
        position_m = draw_gaussian_positions(rng, 1, 4)
        fields = {"lat", "lon", "radius_m", "outline", "devices", "visits", "weekend_share"}
        hours = 0 if rng.random() < 0.3 else rng.uniform(0.2, 0.55)
        local_hours = range(int(end_hour - hours) % 24, int(end_hour - 1e-9 * hours) % 24 + 1)
        fields |= {("popular_hours", hour) for hour in local_hours}
        if not hours:
            label = rng.choice(["Cafe", "Bar"], p=[0.8, 0.2])
            visit = make_check_ins([device], label, position_m, end_hour)
            yield device, visit, fields | {"category", "category_confidence"}
            continue
        values = {}
        if rng.random() < 0.5:
            values["laeq_db"] = rng.normal(65, 6)
            fields |= {"laeq_db", *(("hourly_db", hour) for hour in local_hours)}
        if rng.random() < 0.5:
            values |= {
                "indoor": rng.random(),
                "outdoor": 0.5,
                "public": rng.random(),
                "private": 0.5,
            }
            fields |= {"indoor_share", "public_share"}
        stay = make_stays([device], position_m, end_hour - hours, hours, **values)
        yield device, stay, fields | {"dwell_s"}


def flatten_row(row):
    hourly = {
        (name, hour): row[name][hour]
        for name in ("popular_hours", "hourly_db")
        for hour in range(24)
    }
    return hourly | {name: row[name] for name in row.keys() - {"poi", "popular_hours", "hourly_db"}}


def list_changes(seed, settings):
    """Yield each changed field, with the devices of all visits so far that can affect it."""
    index, previous, devices = PoiIndex(settings), {}, defaultdict(list)
    for device, visit, fields in generate_visits(seed):
        for field in fields:
            devices[field].append(device)
        for row in insert_batches(index, visit).build_table().to_dicts():
            current = flatten_row(row)
            yield from ((key, devices[key]) for key in current if current[key] != previous.get(key))
            previous = current


@pytest.mark.parametrize("seed", range(3))
def test_each_change_of_a_field_needs_another_complete_group(seed):
    change_counts = Counter()
    for field, devices in list_changes(seed, Settings()):
        change_counts[field] += 1
        group_numbers = number_sorted_groups(np.zeros(len(devices)), np.array(devices), 5)
        assert change_counts[field] <= group_numbers.max() + 1, field
        if field in ("lat", "lon", "outline", "visits"):
            assert group_numbers[-1] != INCOMPLETE
    assert min(change_counts[field] for field in ("lat", "laeq_db", "indoor_share")) > 5


def test_the_paper_preset_changes_with_each_visit():
    changes = list_changes(0, Settings(pois={"preset": "paper"}))
    assert Counter(field for field, _ in changes)["lon"] > 50


def test_a_visit_at_the_edge_does_not_shift_public_groups():
    positions_m = np.where(np.arange(12) == 6, 28, 0)
    index = insert_batches(
        PoiIndex(Settings()), make_stays(range(12), positions_m, 6 + np.arange(12))
    )
    table = index.build_table()
    assert table["lon"].item() == LONDON[1]
    index.put_stays(make_stays([20], 14, hour=20))
    assert index.build_table().equals(table)
    index.put_stays(make_stays(range(21, 23), 14, hour=21))
    assert index.build_table()["visits"].item() == 15


def test_one_level_in_a_group_of_visits_changes_no_level():
    index = insert_batches(PoiIndex(Settings()), make_stays(range(5), laeq_db=60))
    levels_db = [67, np.nan, np.nan, np.nan, np.nan]
    index.put_stays(make_stays(range(5, 10), hour=[36, 40, 40, 40, 40], laeq_db=levels_db))
    (row,) = index.build_table().to_dicts()
    assert (row["visits"], row["laeq_db"], row["hourly_db"][12], row["popular_hours"][12]) == (
        10,
        60,
        60,
        5,
    )


def test_overlapping_periods_differ_by_whole_groups(tmp_path):
    directory, hours = HistoryDirectory(tmp_path), 6 + np.arange(17)
    index = insert_batches(
        PoiIndex(Settings()), make_stays(range(17), hour=hours, hours=0.5, laeq_db=50 + hours)
    )
    (row,) = index.build_table().to_dicts()
    write_poi_groups(directory, index.groups)
    columns = summarize_groups(read_poi_groups(directory, ALL_TIME)[row["poi"]])
    assert (columns["devices"], columns["laeq_db"]) == (15, row["laeq_db"])

    device_counts = {}
    for start, end in combinations(range(5, 24), 2):
        period = TimeRange(MIDNIGHT_MS + start * HOUR_MS, MIDNIGHT_MS + end * HOUR_MS)
        for columns in map(summarize_groups, read_poi_groups(directory, period).values()):
            assert columns["devices"] <= np.count_nonzero((hours >= start) & (hours < end))
            device_counts[columns["laeq_db"]] = columns["devices"]
    # Three groups give six runs of consecutive groups.
    assert sorted(device_counts.values()) == [5, 5, 5, 10, 10, 15]
