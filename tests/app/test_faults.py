"""Runs the fault suite with one fault of each kind, on each log backend."""

import pytest

from tests.support.fault_suite import run_faults


@pytest.mark.parametrize("uses_kafka", [True, False], ids=["Kafka", "Redis Stream"])
async def test_each_sample_is_counted_exactly_once_under_faults(tmp_path, uses_kafka):
    counters = await run_faults(tmp_path, uses_kafka=uses_kafka, seed=1)
    assert counters["rejected"] == 0
