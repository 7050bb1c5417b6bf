import numpy as np
import pytest

from stream_processor.analytics.contribution_groups import (
    INCOMPLETE,
    compute_completion_times,
    number_groups,
    number_sorted_groups,
)


def test_group_ends_at_its_last_distinct_device_and_never_spans_items():
    item_ids = np.array([1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3])
    device_keys = np.array([7, 7, 8, 9, 7, 8, 9, 2**64 - 1, 2**64 - 2, 9, 7], np.uint64)
    expected = [0, 0, 0, 0, -1, -1, 1, 1, 1, -1, -1]
    assert number_sorted_groups(item_ids, device_keys, 3).tolist() == expected
    assert number_sorted_groups(item_ids, device_keys, 1).tolist() == list(range(11))
    assert number_sorted_groups(item_ids[:0], device_keys[:0], 3).tolist() == []


@pytest.mark.parametrize("min_devices", [2, 5])
def test_successive_states_differ_by_enough_devices(min_devices):
    rng = np.random.default_rng(1)
    device_keys = rng.integers(8, size=200)
    published_counts = {
        np.count_nonzero(
            number_sorted_groups(np.zeros(count, int), device_keys[:count], min_devices) >= 0
        )
        for count in range(201)
    }
    groups = np.split(device_keys, sorted(published_counts))[1:-1]
    assert len(groups) > 15
    assert {len(set(group)) for group in groups} == {min_devices}


def test_groups_do_not_depend_on_the_row_order():
    rng = np.random.default_rng(2)
    rows = np.unique(rng.integers([3, 20, 9], size=(300, 3)), axis=0)
    order = rng.permutation(len(rows))
    assert (number_groups(*rows[order].T, 4) == number_groups(*rows.T, 4)[order]).all()


def test_completion_time_is_the_latest_time_of_the_group():
    group_numbers = np.array([1, 0, INCOMPLETE, 0, 1])
    completion_ms = compute_completion_times(group_numbers, np.array([40, 10, 50, 20, 30]))
    assert completion_ms.tolist() == [40, 20, np.iinfo(np.int64).max, 20, 40]
